//! What a scan found, as tables or as JSON, and the progress on the way there.

use std::collections::HashMap;
use std::fmt;
use std::ops::AddAssign;
use std::time::Duration;

use bytesize::ByteSize;
use colcache::arrow_schema::{DataType, Field};
use colcache::{Encoding, Stats};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::input::{Input, Part};

/// A bar on standard error, if that is a terminal. It goes away when it is dropped.
pub fn progress(title: String, len: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:20} {bar:40} {percent:>3}%")
        .expect("the template is valid");
    ProgressBar::new(len)
        .with_style(style)
        .with_message(title)
        .with_finish(ProgressFinish::AndClear)
}

/// Escapes what would break a line or drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// A column's figures, or one part's share of them.
#[derive(Clone, Copy, Default)]
pub struct Column {
    pub logical_bytes: u64,
    pub largest_chunk_bytes: u64,
    pub compressed_bytes: u64,
    pub encoding: Encoding,
}

impl AddAssign for Column {
    fn add_assign(&mut self, other: Self) {
        self.logical_bytes += other.logical_bytes;
        self.largest_chunk_bytes = self.largest_chunk_bytes.max(other.largest_chunk_bytes);
        self.compressed_bytes += other.compressed_bytes;
        self.encoding = self.encoding | other.encoding;
    }
}

impl Column {
    fn ratio(&self) -> Option<f64> {
        (self.compressed_bytes > 0)
            .then(|| self.logical_bytes as f64 / self.compressed_bytes as f64)
    }
}

/// The columns of all the files. Those with the same place, name and type are one.
pub struct Columns<'a> {
    totals: Vec<(&'a Field, Column)>,
    places: HashMap<(usize, &'a str, &'a DataType), usize>,
}

impl<'a> Columns<'a> {
    pub fn new(inputs: &'a [Input]) -> Self {
        let (mut totals, mut places) = (Vec::new(), HashMap::new());
        for (index, field) in
            inputs.iter().flat_map(|input| input.schema.fields().iter().enumerate())
        {
            places.entry((index, field.name().as_str(), field.data_type())).or_insert_with(|| {
                totals.push((&**field, Column::default()));
                totals.len() - 1
            });
        }
        Self { totals, places }
    }

    pub fn add(&mut self, input: &'a Input, part: &Part, shares: Vec<Column>) {
        for (index, share) in part.columns.clone().zip(shares) {
            let field = input.schema.field(index);
            self.totals[self.places[&(index, field.name().as_str(), field.data_type())]].1 += share;
        }
    }

    pub fn logical_bytes(&self) -> u64 {
        self.total().logical_bytes
    }

    fn total(&self) -> Column {
        let mut total = Column::default();
        self.totals.iter().for_each(|&(_, column)| total += column);
        total
    }
}

#[derive(Serialize)]
pub struct Report {
    logical_bytes: u64,
    largest_chunk_bytes: u64,
    budget_bytes: usize,
    peak_cache_bytes: usize,
    /// Logical bytes over compressed bytes. Absent without a cache.
    ratio: Option<f64>,
    verified: bool,
    columns: Vec<ColumnRow>,
    passes: Vec<Pass>,
}

#[derive(Serialize)]
struct ColumnRow {
    name: String,
    data_type: String,
    logical_bytes: u64,
    encoding: Option<String>,
    ratio: Option<f64>,
}

#[derive(Serialize)]
pub struct Pass {
    seconds: f64,
    gb_per_s: f64,
    hit_rate: f64,
    plain_hit_rate: f64,
    compressed_hit_rate: f64,
    disk_hit_rate: f64,
    disk_bytes: u64,
    cache_bytes: usize,
    plain_bytes: u64,
    compressed_bytes: u64,
    compressions: u64,
    evictions: u64,
    heap_fallbacks: u64,
}

impl Pass {
    pub fn new(elapsed: Duration, logical_bytes: u64, before: &Stats, after: &Stats) -> Self {
        let gained = |count: fn(&Stats) -> u64| count(after) - count(before);
        let requests = gained(|stats| stats.hits() + stats.misses).max(1) as f64;
        Self {
            seconds: elapsed.as_secs_f64(),
            gb_per_s: logical_bytes as f64 / elapsed.as_nanos().max(1) as f64,
            hit_rate: gained(Stats::hits) as f64 / requests,
            plain_hit_rate: gained(|stats| stats.plain_hits) as f64 / requests,
            compressed_hit_rate: gained(|stats| stats.compressed_hits) as f64 / requests,
            disk_hit_rate: gained(|stats| stats.disk_hits) as f64 / requests,
            disk_bytes: after.disk.file_bytes,
            cache_bytes: after.memory.resident_bytes,
            plain_bytes: after.plain_bytes,
            compressed_bytes: after.compressed_bytes,
            compressions: gained(|stats| stats.compressions_replaced),
            evictions: gained(|stats| stats.evictions),
            heap_fallbacks: gained(|stats| stats.heap_fallbacks),
        }
    }
}

impl Report {
    pub fn new(
        columns: Columns<'_>,
        budget_bytes: usize,
        peak_cache_bytes: usize,
        verified: bool,
        passes: Vec<Pass>,
    ) -> Self {
        let total = columns.total();
        let rows = columns.totals.into_iter().map(|(field, column)| ColumnRow {
            name: field.name().clone(),
            data_type: field.data_type().to_string(),
            logical_bytes: column.logical_bytes,
            encoding: column.ratio().map(|_| column.encoding.to_string()),
            ratio: column.ratio(),
        });
        Self {
            logical_bytes: total.logical_bytes,
            largest_chunk_bytes: total.largest_chunk_bytes,
            budget_bytes,
            peak_cache_bytes,
            ratio: total.ratio(),
            verified,
            columns: rows.collect(),
            passes,
        }
    }
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

fn ratio(ratio: Option<f64>) -> String {
    ratio.map_or("-".into(), |ratio| format!("{ratio:.1}x"))
}

/// A table whose first `text_columns` are aligned left, and the rest right.
fn table<const N: usize>(
    header: [&str; N],
    text_columns: usize,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table
        .column_iter_mut()
        .skip(text_columns)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_TYPE_CHARS: usize = 40;
        let columns = self.columns.iter().map(|column| {
            let data_type = format!("{:.MAX_TYPE_CHARS$}", printable(&column.data_type));
            let encoding = column.encoding.clone().unwrap_or("-".into());
            [
                printable(&column.name),
                data_type,
                encoding,
                size(column.logical_bytes),
                ratio(column.ratio),
            ]
        });
        writeln!(f, "{}\n", table(["column", "type", "encoding", "logical", "ratio"], 3, columns))?;

        let percent = |rate: f64| format!("{:.1}%", 100.0 * rate);
        let passes = self.passes.iter().zip(1..).map(|(pass, number)| {
            [
                format!("{number}"),
                format!("{:.3}", pass.seconds),
                format!("{:.1}", pass.gb_per_s),
                percent(pass.plain_hit_rate),
                percent(pass.compressed_hit_rate),
                percent(pass.disk_hit_rate),
                size(pass.plain_bytes),
                size(pass.compressed_bytes),
                size(pass.cache_bytes as u64),
                size(pass.disk_bytes),
            ]
        });
        let header = [
            "pass",
            "seconds",
            "GB/s",
            "plain hits",
            "compressed hits",
            "disk hits",
            "plain",
            "compressed",
            "memory",
            "disk",
        ];
        writeln!(f, "{}\n", table(header, 0, passes))?;

        write!(f, "{} logical", size(self.logical_bytes))?;
        if self.ratio.is_some() {
            let (budget, peak) =
                (size(self.budget_bytes as u64), size(self.peak_cache_bytes as u64));
            write!(f, ", ratio {}; budget {budget}, peak {peak}", ratio(self.ratio))?;
        }
        f.write_str(if self.verified { "; every read verified" } else { "" })?;
        let enough = (20 * self.largest_chunk_bytes).min(self.logical_bytes);
        if self.ratio.is_some() && (self.budget_bytes as u64) < enough {
            let largest = size(self.largest_chunk_bytes);
            write!(
                f,
                "\nChunks of up to {largest} leave this budget little room. Try {} or more.",
                size(enough)
            )?;
        }
        Ok(())
    }
}
