//! TPC-H lineitem as a Parquet file.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use colcache::arrow_array::RecordBatchReader;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;
use tpchgen::generators::LineItemGenerator;
use tpchgen_arrow::LineItemArrow;

use crate::input::CHUNK_ROWS;
use crate::terminal::progress;

pub const DEFAULT_SCALE: f64 = 0.5;
const ROWS_PER_SCALE: f64 = 6e6;
const ROW_GROUP_ROWS: usize = 16 * CHUNK_ROWS;

pub fn parse_scale(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale| (0.001..=100_000.0).contains(scale))
        .ok_or("give a number from 0.001 to 100000")
}

pub fn write(path: &Path, scale: f64) -> Result<()> {
    let named = || path.display().to_string();
    let file = File::create_new(path).with_context(named)?;
    write_rows(file, scale).inspect_err(|_| _ = fs::remove_file(path)).with_context(named)
}

fn write_rows(file: File, scale: f64) -> Result<()> {
    let bar = progress("generating lineitem".into(), (scale * ROWS_PER_SCALE) as u64);
    let batches =
        LineItemArrow::new(LineItemGenerator::new(scale, 1, 1)).with_batch_size(CHUNK_ROWS);
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    // Without Arrow's schema the strings read back as Utf8, as they do from other writers' files.
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(file, batches.schema(), options)?;
    for batch in batches {
        let batch = batch?;
        writer.write(&batch)?;
        bar.inc(batch.num_rows() as u64);
    }
    writer.close()?;
    Ok(())
}

/// A generated file, which is deleted when this is dropped.
pub struct Temporary(TempDir);

impl Temporary {
    pub fn path(&self) -> PathBuf {
        self.0.path().join("lineitem.parquet")
    }
}

/// Generates in another process, because the generator keeps 300 MiB of text until it exits, which
/// would hide what the cache holds.
pub fn temporary(scale: f64) -> Result<Temporary> {
    let file =
        Temporary(TempDir::with_prefix("colcache-").context("making a temporary directory")?);
    let mut generator = Command::new(env::current_exe()?);
    let status =
        generator.arg("generate").arg(file.path()).arg(format!("--scale={scale}")).status()?;
    ensure!(status.success(), "generating lineitem failed with {status}");
    Ok(file)
}
