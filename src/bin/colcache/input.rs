//! Parquet and Arrow IPC files, as parts that are each decoded front to back.
//!
//! A part is the least that its format can decode alone: one column of a Parquet row group, one
//! batch of an IPC file, or a whole IPC stream.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::{iter, ptr};

use anyhow::{Context, Result, anyhow, bail};
use arrow_ipc::reader::{FileReader, StreamReader};
use colcache::arrow_array::{ArrayRef, RecordBatch};
use colcache::arrow_schema::{ArrowError, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use crate::ipc_check;

pub const CHUNK_ROWS: usize = 8192;

pub struct Input {
    pub path: PathBuf,
    /// The device and inode, which are the same by whatever path it is reached.
    pub identity: (u64, u64),
    /// The length, the time of the last write, and that of the last change of any kind. A program
    /// can set the first time back, but not the second.
    pub version: (u64, [i64; 4]),
    pub schema: SchemaRef,
    format: Format,
}

enum Format {
    Parquet(ArrowReaderMetadata),
    IpcFile { batches: usize },
    IpcStream,
}

#[derive(Clone)]
pub struct Part {
    /// The row group or batch.
    pub group: usize,
    pub columns: Range<usize>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        catching(|| {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            let identity = (metadata.dev(), metadata.ino());
            let version = (
                metadata.len(),
                [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()],
            );
            let mut magic = Vec::new();
            (&file).take(6).read_to_end(&mut magic)?;
            let (schema, format) = match magic[..] {
                [b'P', b'A', b'R', b'1' | b'E', ..] => {
                    let footer = ArrowReaderMetadata::load(&file, Default::default());
                    let footer = footer.context("a truncated or unreadable Parquet file")?;
                    (footer.schema().clone(), Format::Parquet(footer))
                }
                [b'A', b'R', b'R', b'O', b'W', b'1'] => {
                    let reader = ipc_check::file(&file, metadata.len())
                        .and_then(|()| Ok(FileReader::try_new(file, None)?));
                    let reader = reader.context("a truncated or unreadable Arrow file")?;
                    (reader.schema(), Format::IpcFile { batches: reader.num_batches() })
                }
                [0xff, 0xff, 0xff, 0xff, ..] => {
                    let reader = ipc_check::stream(&file, metadata.len())
                        .and_then(|()| Ok(StreamReader::try_new(File::open(path)?, None)?));
                    (
                        reader.context("a truncated or unreadable Arrow stream")?.schema(),
                        Format::IpcStream,
                    )
                }
                [] => bail!("the file is empty"),
                _ => bail!("not a Parquet or Arrow IPC file"),
            };
            Ok(Self { path: path.into(), identity, version, schema, format })
        })
    }

    pub fn parts(&self) -> Vec<Part> {
        let columns = 0..self.schema.fields().len();
        match &self.format {
            Format::Parquet(footer) => (0..footer.metadata().num_row_groups())
                .flat_map(|group| {
                    columns.clone().map(move |column| Part { group, columns: column..column + 1 })
                })
                .collect(),
            Format::IpcFile { batches } => {
                (0..*batches).map(|group| Part { group, columns: columns.clone() }).collect()
            }
            Format::IpcStream => vec![Part { group: 0, columns }],
        }
    }
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>>>;

/// One thread's reader. It opens a part only when a chunk of it is asked for, and then moves
/// forward through it, so nothing is decoded twice in a pass.
#[derive(Default)]
pub struct Reader<'a> {
    /// Kept from part to part, because opening it reads the footer and all dictionaries.
    ipc_file: Option<(&'a Input, FileReader<BufReader<File>>)>,
    batches: Option<Batches>,
    /// The batch being cut into chunks, and the row at which the next one starts.
    batch: Option<(RecordBatch, usize)>,
    chunk: Option<RecordBatch>,
    chunks_read: usize,
}

impl<'a> Reader<'a> {
    /// Forgets the last part. Call it before reading another.
    pub fn rewind(&mut self) {
        *self = Self { ipc_file: self.ipc_file.take(), ..Self::default() };
    }

    /// The columns of one chunk, or `None` past the last. `index` must never go back.
    pub fn chunk(
        &mut self,
        input: &'a Input,
        part: &Part,
        index: usize,
    ) -> Result<Option<&[ArrayRef]>> {
        while self.chunks_read <= index {
            // Freed first, so that the next chunk can reuse its memory.
            self.chunk = None;
            self.chunk = catching(|| self.next_chunk(input, part))?;
            self.chunks_read += 1;
        }
        Ok(self.chunk.as_ref().map(RecordBatch::columns))
    }

    fn next_chunk(&mut self, input: &'a Input, part: &Part) -> Result<Option<RecordBatch>> {
        loop {
            if let Some((batch, start)) =
                self.batch.take().filter(|(batch, start)| *start < batch.num_rows())
            {
                let chunk = batch.slice(start, CHUNK_ROWS.min(batch.num_rows() - start));
                self.batch = Some((batch, start + CHUNK_ROWS));
                return Ok(Some(chunk));
            }
            let batches = match self.batches.take() {
                Some(batches) => batches,
                None => self.open(input, part)?,
            };
            let next = self.batches.insert(batches).next().transpose();
            match next.map_err(|cause| anyhow!("the file is truncated or unreadable: {cause}"))? {
                Some(batch) => self.batch = Some((batch, 0)),
                None => return Ok(None),
            }
        }
    }

    fn open(&mut self, input: &'a Input, part: &Part) -> Result<Batches> {
        Ok(match &input.format {
            Format::Parquet(footer) => Box::new(
                ParquetRecordBatchReaderBuilder::new_with_metadata(
                    File::open(&input.path)?,
                    footer.clone(),
                )
                .with_row_groups(vec![part.group])
                .with_projection(ProjectionMask::roots(
                    footer.parquet_schema(),
                    part.columns.clone(),
                ))
                .with_batch_size(CHUNK_ROWS)
                .build()?,
            ),
            Format::IpcFile { .. } => {
                let mut file = match self.ipc_file.take() {
                    Some((open, file)) if ptr::eq(open, input) => file,
                    _ => FileReader::try_new_buffered(File::open(&input.path)?, None)?,
                };
                file.set_index(part.group)?;
                let batch = file.next().context("a batch is missing")?;
                self.ipc_file = Some((input, file));
                Box::new(iter::once(batch))
            }
            Format::IpcStream => {
                Box::new(StreamReader::try_new_buffered(File::open(&input.path)?, None)?)
            }
        })
    }
}

thread_local!(static IN_READER: Cell<bool> = const { Cell::new(false) });

/// Runs a step of reading. The Arrow crates panic on some damaged
/// files, which is an error like any other here.
fn catching<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    IN_READER.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IN_READER.set(false);
    let from_panic = |payload: Box<dyn std::any::Any + Send>| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        Err(anyhow!(
            "the file is damaged: {}",
            text.or(payload.downcast_ref().copied()).unwrap_or("no cause given")
        ))
    };
    outcome.unwrap_or_else(from_panic)
}

/// Keeps the panics that [`catching`] turns into errors from being printed as well.
pub fn quiet_reader_panics() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !IN_READER.get() {
            print(panic);
        }
    }));
}
