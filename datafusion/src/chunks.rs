//! A row group's chunks, from the cache or else from the file.
//!
//! Nothing is read until a chunk that is needed is missing. One reader then decodes all the columns
//! that have gaps, for all the chunks that have them, so the store sees one request.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use colcache::{ColumnBuffer, Source};
use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::filter;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::parquet::arrow::async_reader::{AsyncFileReader, ParquetRecordBatchStream};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType,
};
use futures::TryStreamExt;

use crate::echo::Echoes;
use crate::external;
use crate::key::{CHUNK_ROWS, ChunkKey};
use crate::prune::Pruner;

#[derive(Clone)]
pub(crate) enum Chunk {
    Found(ColumnBuffer),
    /// From the file, just now. It has no buffer if it is too large or too deeply nested for one, or if
    /// the cache has been offered it already.
    Loaded(ArrayRef, Option<ColumnBuffer>),
}

impl Chunk {
    pub(crate) fn buffer(&self) -> Option<&ColumnBuffer> {
        match self {
            Self::Found(buffer) => Some(buffer),
            Self::Loaded(_, buffer) => buffer.as_ref(),
        }
    }

    pub(crate) fn select(&self, rows: Option<&BooleanArray>) -> Result<ArrayRef> {
        match (self, rows) {
            (Self::Found(buffer), Some(rows)) => buffer.select(rows).map_err(external),
            (Self::Found(buffer), None) => buffer.to_arrow().map_err(external),
            (Self::Loaded(array, _), Some(rows)) => Ok(filter(array, rows)?),
            (Self::Loaded(array, _), None) => Ok(array.clone()),
        }
    }
}

/// Chunks by where they were found, for `EXPLAIN ANALYZE`.
#[derive(Clone)]
pub(crate) struct TierCounts {
    plain: Count,
    compressed: Count,
    disk: Count,
    missed: Count,
}

impl TierCounts {
    pub(crate) fn new(metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let names = [
            "colcache_hits_plain",
            "colcache_hits_compressed",
            "colcache_hits_disk",
            "colcache_misses",
        ];
        let [plain, compressed, disk, missed] = names.map(|name| {
            MetricBuilder::new(metrics).with_type(MetricType::Summary).counter(name, partition)
        });
        Self { plain, compressed, disk, missed }
    }
}

/// The columns of one version of one file that a scan reads.
pub(crate) struct FileChunks {
    pub(crate) path: String,
    /// A file that has no version is never cached.
    pub(crate) source: Option<Source<ChunkKey>>,
    /// It has the footer and the query.
    pub(crate) pruner: Pruner,
    pub(crate) counts: TierCounts,
    pub(crate) echoes: Echoes,
}

impl FileChunks {
    fn columns(&self) -> &[(usize, Arc<str>)] {
        &self.pruner.query.columns
    }

    async fn offer(&self, key: ChunkKey, array: &ArrayRef) -> Option<ColumnBuffer> {
        if !self.echoes.claim((&self.path, &key)) {
            return None;
        }
        self.source
            .as_ref()?
            .get_or_load_async(&key, || async { Ok::<_, Infallible>(array) })
            .await
            .ok()
    }
}

/// Chunks must be asked for in order. Columns have their places in the query's.
pub(crate) struct GroupChunks {
    file: Arc<FileChunks>,
    row_group: usize,
    rows: usize,
    /// The chunks that may be asked for.
    wanted: Vec<usize>,
    /// The latest chunk, and those of its columns that are at hand.
    current: (usize, Vec<Option<Chunk>>),
    reader: Option<Reader>,
}

struct Reader {
    columns: Vec<usize>,
    /// Those that are yet to come, a batch for each.
    chunks: VecDeque<usize>,
    batches: ParquetRecordBatchStream<Box<dyn AsyncFileReader>>,
}

impl GroupChunks {
    pub(crate) fn new(
        file: Arc<FileChunks>,
        row_group: usize,
        rows: usize,
        wanted: Vec<usize>,
    ) -> Self {
        Self {
            current: (0, vec![None; file.columns().len()]),
            file,
            row_group,
            rows,
            wanted,
            reader: None,
        }
    }

    /// Brings these columns of the chunk to hand.
    pub(crate) async fn fetch(&mut self, chunk: usize, columns: &[usize]) -> Result<()> {
        if self.current.0 != chunk {
            self.current.0 = chunk;
            self.current.1.fill(None);
        }
        for &column in columns {
            if self.current.1[column].is_none() && !self.is_coming(column) {
                self.current.1[column] = self.find(column).await.map(Chunk::Found);
            }
            if self.current.1[column].is_none() {
                self.load(column).await?;
            }
        }
        Ok(())
    }

    /// A column that has been fetched.
    pub(crate) fn column(&self, column: usize) -> &Chunk {
        self.current.1[column].as_ref().expect("it has been fetched")
    }

    fn key(&self, chunk: usize, column: usize) -> ChunkKey {
        let (column, decoded_type) = self.file.columns()[column].clone();
        ChunkKey { row_group: self.row_group, chunk, column, decoded_type }
    }

    fn is_coming(&self, column: usize) -> bool {
        self.reader.as_ref().is_some_and(|reader| {
            reader.columns.contains(&column) && reader.chunks.binary_search(&self.current.0).is_ok()
        })
    }

    async fn find(&mut self, column: usize) -> Option<ColumnBuffer> {
        let (FileChunks { path, source, counts, echoes, .. }, key) =
            (&*self.file, self.key(self.current.0, column));
        let source = source.as_ref()?;
        let peeked = source.peek(&key);
        let in_memory = peeked.is_some();
        let buffer = match peeked {
            Some(buffer) if echoes.is_echo((path, &key)) => buffer,
            // Its load will count the miss.
            None if !source.contains(&key) => return None,
            _ => source.get_async(&key).await?,
        };
        match (in_memory, buffer.compression_state()) {
            (false, _) => counts.disk.add(1),
            (true, 0) => counts.compressed.add(1),
            (true, _) => counts.plain.add(1),
        }
        Some(buffer)
    }

    async fn load(&mut self, column: usize) -> Result<()> {
        let mut reader = match self.is_coming(column).then(|| self.reader.take()).flatten() {
            Some(reader) => reader,
            None => self.open_reader(column)?,
        };
        // Chunks in which no row passed come first. They have been paid for, so the cache gets them.
        while let Some(chunk) = reader.chunks.pop_front_if(|chunk| *chunk <= self.current.0) {
            let batch = reader
                .batches
                .try_next()
                .await?
                .filter(|batch| batch.num_rows() == rows_of(chunk, self.rows).len());
            let batch = batch.ok_or_else(|| {
                exec_datafusion_err!(
                    "row group {} has fewer rows than its footer says",
                    self.row_group
                )
            })?;
            for (&column, array) in reader.columns.iter().zip(batch.columns()) {
                let is_current = chunk == self.current.0;
                if is_current && self.current.1[column].is_some() {
                    continue;
                }
                self.file.counts.missed.add(1);
                let loaded = self.file.offer(self.key(chunk, column), array).await;
                if is_current {
                    self.current.1[column] = Some(Chunk::Loaded(array.clone(), loaded));
                }
            }
        }
        self.reader = Some(reader);
        Ok(())
    }

    fn open_reader(&mut self, missing: usize) -> Result<Reader> {
        // What is evicted ahead of a reader would otherwise cost a new request each time.
        let evicting = self.reader.take().is_some();
        let ahead = &self.wanted[self.wanted.partition_point(|&chunk| chunk < self.current.0)..];
        let lacks = |chunk, column| {
            (chunk, column) == (self.current.0, missing)
                || self
                    .file
                    .source
                    .as_ref()
                    .is_none_or(|source| !source.contains(&self.key(chunk, column)))
        };
        let columns: Vec<_> = (0..self.file.columns().len())
            .filter(|&column| ahead.iter().any(|&chunk| lacks(chunk, column)))
            .collect();
        let has_gap =
            |&chunk: &usize| evicting || columns.iter().any(|&column| lacks(chunk, column));
        let chunks: VecDeque<_> = ahead.iter().copied().filter(has_gap).collect();

        let builder = self.file.pruner.footer.reader()?;
        let roots = ProjectionMask::roots(
            builder.parquet_schema(),
            columns.iter().map(|&column| self.file.columns()[column].0),
        );
        let mut builder = builder
            .with_row_groups(vec![self.row_group])
            .with_projection(roots)
            .with_batch_size(CHUNK_ROWS);
        if chunks.len() < self.rows.div_ceil(CHUNK_ROWS) {
            let ranges = chunks.iter().map(|&chunk| rows_of(chunk, self.rows));
            builder = builder
                .with_row_selection(RowSelection::from_consecutive_ranges(ranges, self.rows));
        }
        Ok(Reader { columns, chunks, batches: builder.build()? })
    }
}

/// A chunk's rows, in a row group of so many.
pub(crate) fn rows_of(chunk: usize, rows: usize) -> std::ops::Range<usize> {
    chunk * CHUNK_ROWS..rows.min((chunk + 1) * CHUNK_ROWS)
}
