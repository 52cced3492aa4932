//! A table as one Snappy Parquet file in memory for each chunk, so that a miss decodes just that.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::{fmt, slice};

use anyhow::{Context, Result, ensure};
use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader};
use arrow::datatypes::{Field, Schema};
use bytes::{Buf, Bytes};
use clap::ValueEnum;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::chunk::{self, Chunk};

const WANTED_BYTES: usize = 300_000_000;
const MAX_COPIES: usize = 16;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Strings {
    Utf8,
    View,
}

impl fmt::Display for Strings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Utf8 { "utf8" } else { "view" })
    }
}

/// What is known of a chunk beforehand.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Facts {
    file_bytes: usize,
    /// With strings as `Utf8`, whatever they are read as.
    logical_bytes: usize,
    /// For each of [`Strings`].
    sums: [u64; 2],
}

/// Chunks are numbered by rows, then by columns. Numbers past the last name further copies of the
/// table, which no cache has seen.
pub struct Table {
    pub columns: usize,
    pub strings: Strings,
    pub files: Vec<Bytes>,
    chunks: Vec<Chunk>,
    facts: Vec<Facts>,
}

impl Table {
    /// Writes the table into `dir`, for each job to open.
    pub fn prepare(options: &Options, dir: &Path) -> Result<()> {
        let rows = options.chunk_rows as usize;
        let batches: Box<dyn RecordBatchReader> = match &options.data {
            Some(path) => {
                let open =
                    || anyhow::Ok(ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?);
                Box::new(
                    open()
                        .with_context(|| path.display().to_string())?
                        .with_batch_size(rows)
                        .build()?,
                )
            }
            None => options.generate.batches(options.scale, rows),
        };
        let columns = batches.schema().fields().len();
        let (mut files, mut facts) =
            (BufWriter::new(File::create(dir.join("chunks"))?), Vec::new());
        for batch in batches {
            for array in batch?.columns() {
                let file = to_parquet(array)?;
                let read = |strings| Chunk::open(file.clone(), strings)?.decode();
                let (utf8, view) = (read(Strings::Utf8)?, read(Strings::View)?);
                facts.push(Facts {
                    file_bytes: file.len(),
                    logical_bytes: utf8.to_data().get_slice_memory_size()?,
                    sums: [chunk::sum(&utf8), chunk::sum(&view)],
                });
                files.write_all(&file)?;
            }
        }
        files.flush()?;
        let bytes: usize = facts.iter().map(|facts| facts.logical_bytes).sum();
        ensure!(bytes > 0, "the table is empty");
        let copies = match (options.copies, &options.data) {
            (Some(copies), _) => copies as usize,
            (None, Some(_)) => WANTED_BYTES.div_ceil(bytes).min(MAX_COPIES),
            (None, None) => 1,
        };
        let (megabytes, chunks) = ((bytes * copies) as f64 / 1e6, facts.len() * copies);
        eprintln!("{megabytes:.1} MB in {columns} columns and {chunks} chunks; copies: {copies}");
        Ok(fs::write(dir.join("facts"), serde_json::to_vec(&(columns, copies, facts))?)?)
    }

    pub fn open(dir: &Path, strings: Strings) -> Result<Self> {
        let (columns, copies, facts): (usize, usize, Vec<Facts>) =
            serde_json::from_slice(&fs::read(dir.join("facts"))?)?;
        let facts = facts.repeat(copies);
        // Chunks that shared their bytes would share a count, and be read from the CPU's cache.
        let all = fs::read(dir.join("chunks"))?;
        let mut rest = &all[..];
        let mut next_file = |facts: &Facts| {
            rest = if rest.is_empty() { &all } else { rest };
            rest.copy_to_bytes(facts.file_bytes)
        };
        let files: Vec<_> = facts.iter().map(&mut next_file).collect();
        let chunks =
            files.iter().map(|file| Chunk::open(file.clone(), strings)).collect::<Result<_>>()?;
        Ok(Self { columns, strings, files, chunks, facts })
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    pub fn decode(&self, id: usize) -> Result<ArrayRef> {
        self.chunks[id % self.chunks.len()].decode()
    }

    pub fn sum(&self, id: usize) -> u64 {
        self.facts[id % self.facts.len()].sums[self.strings as usize]
    }

    pub fn bytes_of(&self, id: usize) -> usize {
        self.facts[id % self.facts.len()].logical_bytes
    }

    pub fn bytes(&self) -> usize {
        self.facts.iter().map(|facts| facts.logical_bytes).sum()
    }
}

pub fn to_parquet(array: &ArrayRef) -> Result<Bytes> {
    let schema = Schema::new(vec![Field::new("c", array.data_type().clone(), array.is_nullable())]);
    let batch = RecordBatch::try_new(schema.into(), slice::from_ref(array).into())?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_max_row_group_row_count(None);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?.into_boxed_slice().into())
}
