//! A report as one HTML page, which loads nothing and runs no script. `html!` escapes all text.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use colcache::Stats;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tempfile::NamedTempFile;

use crate::chart::{Axis, Chart, Series};
use crate::report::{CurveRow, Report};
use crate::tables::{Table, size};
use crate::timeline::Moment;

/// A page's file, which takes its name only once it is whole.
pub struct PageFile(PathBuf);

impl PageFile {
    /// Fails now, and not after a long scan, if the page could not be written.
    pub fn create(path: &Path) -> Result<Self> {
        let is_html =
            |name: &str| ["html", "htm"].iter().any(|html| name.eq_ignore_ascii_case(html));
        // `--report a.parquet b.parquet` must not cost anyone their data.
        ensure!(
            !path.exists() || path.extension().and_then(|name| name.to_str()).is_some_and(is_html),
            "{} exists and is not an .html file, so --report will not replace it",
            path.display()
        );
        let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(!is_folder, "{}: it is a folder", cannot_write(path));
        let file = Self(path.into());
        // This draft is deleted at once, so that an interrupted scan leaves none.
        file.draft().with_context(|| cannot_write(path))?;
        Ok(file)
    }

    pub fn write(self, report: &Report) -> Result<()> {
        let write = |mut draft: NamedTempFile| {
            draft.write_all(page(report).0.as_bytes())?;
            draft.persist(&self.0).map(drop).map_err(|failed| failed.error)
        };
        self.draft().and_then(write).with_context(|| cannot_write(&self.0))
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let create = |draft: &Path| File::create_new(draft);
        tempfile::Builder::new().make_in(self.0.parent().unwrap_or(&self.0), create)
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn page(report: &Report) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "colcache scan" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "colcache scan" }
                @for line in report.summary() { p { (line) } }
                (hit_rates(report))
                (memory(report))
                (curve(report))
                p { "The middle point is counted, and the others are estimated from a sample of the keys. \
                     What a disk tier serves is a miss here." }
                (table("Passes", &report.pass_table()))
                (table("Memory by file, at the end", &report.file_table()))
                (table("Columns", &report.column_table()))
            }
        }
    }
}

fn over_time(report: &Report, title: &'static str, y: Axis) -> Chart {
    let ends = report.passes.iter().scan(0.0, |end, pass| {
        *end += pass.seconds;
        Some(*end)
    });
    let marks = ends.zip(1..).map(|(end, number)| (end, number.to_string())).collect();
    let end = report.timeline.last().map_or(0.0, |last| last.seconds);
    Chart { title, x: Axis::rounded(end, 1.0, " s"), y, marks }
}

fn hit_rates(report: &Report) -> Markup {
    let requests = |stats: &Stats| stats.hits() + stats.misses;
    let mut moments = report.timeline.clone();
    moments.dedup_by_key(|moment| requests(&moment.stats));
    let series = |name, class, count: fn(&Stats) -> u64| {
        let step = |[from, to]: &[Moment; 2]| {
            let gained = |count: fn(&Stats) -> u64| (count(&to.stats) - count(&from.stats)) as f64;
            [from, to].map(|end| (end.seconds, gained(count) / gained(requests)))
        };
        Series { name, class, points: moments.array_windows().flat_map(step).collect() }
    };
    over_time(
        report,
        "Requests by tier (dotted lines end the passes)",
        Axis::rounded(1.0, 0.01, "%"),
    )
    .stacked(&[
        series("plain", "plain", |stats| stats.plain_hits),
        series("compressed", "compressed", |stats| stats.compressed_hits),
        series("disk", "disk", |stats| stats.disk_hits),
        series("missed", "rest", |stats| stats.misses),
    ])
}

fn memory(report: &Report) -> Markup {
    let series = |name, class, bytes: fn(&Stats) -> u64| {
        let points = report.timeline.iter().map(|at| (at.seconds, bytes(&at.stats) as f64));
        Series { name, class, points: points.collect() }
    };
    let top = report.budget_bytes.min(2 * report.peak_cache_bytes).max(1024);
    let power = (top.ilog2() / 10).min(4);
    let unit = [" B", " KiB", " MiB", " GiB", " TiB"][power as usize];
    over_time(report, "Memory by form", Axis::rounded(top as f64, 1024f64.powi(power as i32), unit))
        .stacked(&[
            series("plain", "plain", |stats| stats.plain_bytes),
            series("compressed", "compressed", |stats| stats.compressed_bytes),
            series("bookkeeping, working space and free pages", "rest", |stats| {
                (stats.memory.resident_bytes as u64)
                    .saturating_sub(stats.plain_bytes + stats.compressed_bytes)
            }),
        ])
}

fn curve(report: &Report) -> Markup {
    let places = || (0..).map(f64::from).zip(&report.curve);
    let series = |name, class, ratio: fn(&CurveRow) -> f64| Series {
        name,
        class,
        points: places().map(|(x, point)| (x, ratio(point))).collect(),
    };
    let ticks = places().map(|(x, point)| (x, size(point.budget_bytes as u64))).collect();
    let (x, y) = (Axis { end: 4.0, ticks }, Axis::rounded(1.0, 0.01, "%"));
    Chart { title: "Misses with less memory, or more", x, y, marks: Vec::new() }.lines(&[
        series("all passes", "rest", |point| point.miss_ratio),
        series("the last pass", "plain", |point| point.last_pass_miss_ratio),
    ])
}

fn table(title: &str, table: &Table) -> Markup {
    let is_text = |column| column < table.text_columns;
    html! {
        h2 { (title) }
        div.table { table {
            tr { @for (column, name) in table.header.iter().enumerate() { th.text[is_text(column)] { (name) } } }
            @for row in &table.rows {
                tr { @for (column, cell) in row.iter().enumerate() { td.text[is_text(column)] { (cell) } } }
            }
        } }
    }
}
