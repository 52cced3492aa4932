//! What a scan found. Its JSON is these fields.

use std::collections::HashMap;
use std::ops::AddAssign;
use std::time::Duration;

use colcache::arrow_schema::{DataType, Field};
use colcache::{Encoding, SourceStats, Stats};
use serde::Serialize;

use crate::input::{Input, Part};
use crate::timeline::Moment;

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

#[derive(Default, Serialize)]
pub struct Report {
    pub logical_bytes: u64,
    pub largest_chunk_bytes: u64,
    pub budget_bytes: usize,
    pub peak_cache_bytes: usize,
    /// Logical bytes over compressed bytes. Absent without a cache.
    pub ratio: Option<f64>,
    pub verified: bool,
    pub columns: Vec<ColumnRow>,
    pub passes: Vec<Pass>,
    pub files: Vec<FileRow>,
    pub curve: Vec<CurveRow>,
    #[serde(skip)]
    pub timeline: Vec<Moment>,
}

#[derive(Serialize)]
pub struct ColumnRow {
    pub name: String,
    pub data_type: String,
    pub logical_bytes: u64,
    pub encoding: Option<String>,
    pub ratio: Option<f64>,
}

#[derive(Serialize)]
pub struct Pass {
    pub seconds: f64,
    pub gb_per_s: f64,
    pub hit_rate: f64,
    pub plain_hit_rate: f64,
    pub compressed_hit_rate: f64,
    pub disk_hit_rate: f64,
    pub disk_bytes: u64,
    pub cache_bytes: usize,
    pub plain_bytes: u64,
    pub compressed_bytes: u64,
    pub compressions: u64,
    pub evictions: u64,
    pub heap_fallbacks: u64,
}

/// What a file has in memory at the end.
#[derive(Serialize)]
pub struct FileRow {
    pub path: String,
    pub entries: usize,
    pub cache_bytes: u64,
    pub plain_bytes: u64,
    pub compressed_bytes: u64,
}

#[derive(Serialize)]
pub struct CurveRow {
    pub budget_bytes: usize,
    pub miss_ratio: f64,
    pub last_pass_miss_ratio: f64,
}

impl FileRow {
    pub fn new(input: &Input, held: &SourceStats) -> Self {
        Self {
            path: input.path.display().to_string(),
            entries: held.entries,
            cache_bytes: held.bytes,
            plain_bytes: held.plain_bytes,
            compressed_bytes: held.compressed_bytes,
        }
    }
}

impl CurveRow {
    pub fn all(before_last_pass: &Stats, end: &Stats) -> Vec<Self> {
        let rows = before_last_pass.curve.iter().zip(end.curve).map(|(before, end)| {
            let requests = (end.hits + end.misses) - (before.hits + before.misses);
            Self {
                budget_bytes: end.budget_bytes,
                miss_ratio: end.miss_ratio(),
                last_pass_miss_ratio: (end.misses - before.misses).min(requests) as f64
                    / requests.max(1) as f64,
            }
        });
        rows.collect()
    }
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
    /// With what the columns tell.
    pub fn new(columns: Columns<'_>) -> Self {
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
            ratio: total.ratio(),
            columns: rows.collect(),
            ..Self::default()
        }
    }
}
