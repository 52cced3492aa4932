//! The README's chart: scan speed against budget.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use plotters::prelude::*;

use crate::job::Line;
use crate::{Case, Options};

const GREY: RGBColor = RGBColor(130, 130, 130);
const SERIES: [(&str, RGBColor); 9] = [
    ("plain", GREY),
    ("colcache", RGBColor(213, 62, 0)),
    ("liquid-cache", RGBColor(0, 114, 178)),
    ("quick_cache+vortex", RGBColor(0, 158, 115)),
    ("quick_cache+lz4", RGBColor(204, 121, 167)),
    ("quick_cache", RGBColor(86, 180, 233)),
    ("moka", RGBColor(230, 159, 0)),
    ("foyer", RGBColor(120, 94, 240)),
    ("no-cache", BLACK),
];

/// Draws the `Utf8` figures. Several runs in one file are joined by their geometric mean.
pub fn draw(options: &Options) -> Result<()> {
    let path = options.data.as_ref().context("chart needs --data, the output of scan --json")?;
    let mut logs: BTreeMap<(String, u32), Vec<f64>> = BTreeMap::new();
    for line in fs::read_to_string(path).with_context(|| path.display().to_string())?.lines() {
        let Line { case, contender, variant, metric, value } = serde_json::from_str(line)
            .with_context(|| format!("{} is not the output of scan --json", path.display()))?;
        if let (Case::Scan, "gb_per_s", Some(percent)) =
            (case, &*metric, variant.strip_suffix("%/utf8"))
        {
            logs.entry((contender, percent.parse()?)).or_default().push(value.ln());
        }
    }
    let mean = |logs: &[f64]| (logs.iter().sum::<f64>() / logs.len() as f64).exp();
    let points = |name: &str| -> Vec<_> {
        let own = logs.iter().filter(|((contender, _), _)| contender == name);
        own.map(|((_, percent), logs)| (f64::from(*percent), mean(logs))).collect()
    };
    let top =
        logs.values().map(|logs| mean(logs)).reduce(f64::max).context("no scan is in the file")?;
    let budgets: Vec<_> = points("colcache").iter().map(|&(percent, _)| percent).collect();
    let (least, most) =
        budgets.first().zip(budgets.last()).context("colcache is not in the file")?;

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (820, 420)).into_drawing_area();
        page.fill(&WHITE)?;
        let (plot, legend) = page.split_horizontally(630);
        let across = (least * 0.9..most * 1.1).log_scale().with_key_points(budgets.clone());
        let mut chart = ChartBuilder::on(&plot)
            .margin(14)
            .x_label_area_size(44)
            .y_label_area_size(52)
            .build_cartesian_2d(across, 0.0..top * 1.05)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .label_style(("sans-serif", 16))
            .x_label_formatter(&|percent| format!("{percent}%"))
            .y_label_formatter(&|speed| format!("{speed}"))
            .x_desc("Memory budget, as a share of the table")
            .y_desc("Scan speed, GB/s")
            .draw()?;
        for ((name, colour), y) in SERIES.into_iter().zip((30..).step_by(26)) {
            let style = colour.filled().stroke_width(if name == "colcache" { 4 } else { 2 });
            let mut points = points(name);
            // These two have no budget.
            let flat = matches!(name, "plain" | "no-cache") && !points.is_empty();
            if flat {
                let speed = mean(&points.iter().map(|point| point.1.ln()).collect::<Vec<_>>());
                points = vec![(*least, speed), (*most, speed)];
            }
            chart.draw_series(LineSeries::new(points, style).point_size(if flat {
                0
            } else {
                3
            }))?;
            legend.draw(&PathElement::new([(0, y + 6), (24, y + 6)], style))?;
            let label = if name == "plain" { "plain, with no budget" } else { name };
            legend.draw(&Text::new(label, (32, y), ("sans-serif", 16)))?;
        }
    }
    print!("{svg}");
    Ok(())
}
