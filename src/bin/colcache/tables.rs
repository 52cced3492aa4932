//! A report in words and tables, for the terminal and for the page.

use std::fmt;

use bytesize::ByteSize;
use comfy_table::{CellAlignment, presets};

use crate::report::Report;
use crate::terminal::printable;

const MAX_TYPE_CHARS: usize = 40;

pub struct Table {
    pub header: &'static [&'static str],
    /// So many are aligned left, and the rest right.
    pub text_columns: usize,
    pub rows: Vec<Vec<String>>,
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

fn ratio(ratio: Option<f64>) -> String {
    ratio.map_or("-".into(), |ratio| format!("{ratio:.1}x"))
}

fn percent(rate: f64) -> String {
    format!("{:.1}%", 100.0 * rate)
}

impl Report {
    pub fn column_table(&self) -> Table {
        let rows = self.columns.iter().map(|column| {
            vec![
                printable(&column.name),
                format!("{:.MAX_TYPE_CHARS$}", printable(&column.data_type)),
                column.encoding.clone().unwrap_or("-".into()),
                size(column.logical_bytes),
                ratio(column.ratio),
            ]
        });
        let header = &["column", "type", "encoding", "logical", "ratio"];
        Table { header, text_columns: 3, rows: rows.collect() }
    }

    pub fn file_table(&self) -> Table {
        let rows = self.files.iter().map(|file| {
            let sizes = [file.cache_bytes, file.plain_bytes, file.compressed_bytes].map(size);
            [printable(&file.path), file.entries.to_string()].into_iter().chain(sizes).collect()
        });
        let header = &["file", "chunks", "memory", "plain", "compressed"];
        Table { header, text_columns: 1, rows: rows.collect() }
    }

    pub fn pass_table(&self) -> Table {
        let rows = self.passes.iter().zip(1..).map(|(pass, number)| {
            vec![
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
        let header = &[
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
        Table { header, text_columns: 0, rows: rows.collect() }
    }

    pub fn summary(&self) -> Vec<String> {
        let logical = format!("{} logical", size(self.logical_bytes));
        if self.ratio.is_none() {
            return vec![logical];
        }
        let (budget, peak) = (size(self.budget_bytes as u64), size(self.peak_cache_bytes as u64));
        let verified = if self.verified { "; every read verified" } else { "" };
        let hits = self.curve.iter().map(|point| {
            format!(
                "{:.0}% with {}",
                100.0 * (1.0 - point.last_pass_miss_ratio),
                size(point.budget_bytes as u64)
            )
        });
        let mut lines = vec![
            format!(
                "{logical}, ratio {}; budget {budget}, peak {peak}{verified}",
                ratio(self.ratio)
            ),
            format!(
                "Hits in memory in the last pass would be {}",
                hits.collect::<Vec<_>>().join(", ")
            ),
        ];
        let enough = (20 * self.largest_chunk_bytes).min(self.logical_bytes);
        if (self.budget_bytes as u64) < enough {
            let (largest, enough) = (size(self.largest_chunk_bytes), size(enough));
            lines.push(format!(
                "Chunks of up to {largest} leave this budget little room. Try {enough} or more."
            ));
        }
        lines
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(self.header).add_rows(&self.rows);
        table
            .column_iter_mut()
            .skip(self.text_columns)
            .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        f.write_str(&table.trim_fmt())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (columns, passes) = (self.column_table(), self.pass_table());
        write!(f, "{columns}\n\n{passes}\n\n{}", self.summary().join("\n"))
    }
}
