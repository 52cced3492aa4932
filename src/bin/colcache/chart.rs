//! Charts as inline SVG.

use maud::{Markup, html};

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 200.0;

/// An axis that runs from 0 to `end`, with labels at some values.
pub struct Axis {
    pub end: f64,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    /// With about five ticks at round multiples of `unit`.
    pub fn rounded(end: f64, unit: f64, suffix: &str) -> Self {
        let end = end.max(unit / 1000.0);
        let magnitude = 10f64.powf((end / unit / 5.0).log10().floor());
        let steps = [1.0, 2.0, 5.0, 10.0].map(|digit| digit * magnitude);
        let step = steps.into_iter().find(|step| end / unit / step <= 6.0).unwrap_or(steps[3]);
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let values = (0..=(end / unit / step + 1e-9) as usize).map(|tick| tick as f64 * step);
        Self { end, ticks: values.map(|v| (v * unit, format!("{v:.decimals$}{suffix}"))).collect() }
    }
}

pub struct Series {
    pub name: &'static str,
    /// The style sheet's class for its colour.
    pub class: &'static str,
    pub points: Vec<(f64, f64)>,
}

pub struct Chart {
    pub title: &'static str,
    pub x: Axis,
    pub y: Axis,
    /// Upright lines, each with a label for what lies to its left.
    pub marks: Vec<(f64, String)>,
}

impl Chart {
    /// Each series lies on those before it, and has points at the same places.
    pub fn stacked(&self, series: &[Series]) -> Markup {
        let mut floor: Vec<_> =
            series.iter().take(1).flat_map(|s| &s.points).map(|&(x, _)| (x, 0.0)).collect();
        let areas = series.iter().map(|series| {
            let below = floor.clone();
            floor.iter_mut().zip(&series.points).for_each(|(top, (_, y))| top.1 += y);
            html! { polygon class=(series.class) points=(self.path(floor.iter().chain(below.iter().rev()))) {} }
        });
        self.frame(series, areas.collect())
    }

    pub fn lines(&self, series: &[Series]) -> Markup {
        let lines = series.iter().map(|series| {
            html! {
                polyline class=(series.class) points=(self.path(series.points.iter())) {}
                @for &(x, y) in &series.points {
                    circle class=(series.class) cx=(self.across(x)) cy=(self.down(y)) r="4" {}
                }
            }
        });
        self.frame(series, lines.collect())
    }

    fn frame(&self, series: &[Series], shapes: Vec<Markup>) -> Markup {
        const MAX_MARKS: usize = 20;
        let marks = self.marks.iter().step_by(self.marks.len().div_ceil(MAX_MARKS).max(1));
        html! {
            h2 { (self.title) }
            p.legend { @for series in series { span { i class=(series.class) {} (series.name) } } }
            svg role="img" aria-label=(self.title) viewBox={"-70 -22 " (WIDTH + 120.0) " " (HEIGHT + 46.0)} {
                @for (value, label) in &self.y.ticks {
                    line.grid x2=(WIDTH) y1=(self.down(*value)) y2=(self.down(*value)) {}
                    text x="-8" y=(self.down(*value)) dy="4" text-anchor="end" { (label) }
                }
                @for (value, label) in &self.x.ticks {
                    text x=(self.across(*value)) y=(HEIGHT + 18.0) text-anchor="middle" { (label) }
                }
                @for shape in shapes { (shape) }
                @for (value, label) in marks {
                    line.mark x1=(self.across(*value)) x2=(self.across(*value)) y1="-16" y2=(HEIGHT) {}
                    text x=(self.across(*value)) dx="-3" y="-6" text-anchor="end" { (label) }
                }
            }
        }
    }

    fn across(&self, x: f64) -> String {
        format!("{:.1}", x / self.x.end * WIDTH)
    }

    fn down(&self, y: f64) -> String {
        format!("{:.1}", (1.0 - y / self.y.end) * HEIGHT)
    }

    fn path<'a>(&self, points: impl Iterator<Item = &'a (f64, f64)>) -> String {
        points.map(|&(x, y)| format!("{},{} ", self.across(x), self.down(y))).collect()
    }
}
