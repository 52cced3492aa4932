//! Records in buffers that may be compressed.

use std::ops::Range;

use arrow_buffer::ScalarBuffer;

use super::columnar::{ColumnarRecords, DIFFS, TIMES, integer_column};
use super::error::Result;
use crate::buffer::{BufferFactory, ColumnBuffer};

const MAX_ROWS: usize = 8192;
/// A chunk ends early once its keys and values reach this, so that wide records stay cacheable.
const MAX_BYTES: usize = 1 << 20;

/// Up to 8,192 records, with a [`ColumnBuffer`] for each column, which compresses by its own type.
#[derive(Clone, Debug)]
pub struct RecordsChunk([ColumnBuffer; 4]);

impl RecordsChunk {
    pub(super) fn from_buffers(
        mut column: impl FnMut(usize) -> Result<ColumnBuffer>,
    ) -> Result<Self> {
        Ok(Self([column(0)?, column(1)?, column(2)?, column(3)?]))
    }

    /// The records, over the pinned bytes: with no copy where a column is plain.
    pub fn records(&self) -> Result<ColumnarRecords> {
        ColumnarRecords::from_columns(|column| Ok(self.0[column].to_arrow()?))
    }

    /// The times and the diffs, as little-endian integers. Keys and values are not decoded.
    pub fn times_and_diffs(&self) -> Result<(ScalarBuffer<i64>, ScalarBuffer<i64>)> {
        Ok((
            integer_column("times", &self.0[TIMES].to_arrow()?)?,
            integer_column("diffs", &self.0[DIFFS].to_arrow()?)?,
        ))
    }

    /// The buffers of the keys, values, times and diffs.
    pub fn buffers(&self) -> &[ColumnBuffer; 4] {
        &self.0
    }
}

impl ColumnarRecords {
    /// Copies the records into chunks. A [`CachedPart`](super::CachedPart) keeps such in a cache.
    pub fn to_chunks(&self, buffers: &BufferFactory) -> Result<Vec<RecordsChunk>> {
        let chunk = |rows| {
            let columns = self.slice(rows).columns();
            RecordsChunk::from_buffers(|column| Ok(buffers.create(&columns[column])?))
        };
        self.chunk_rows().map(chunk).collect()
    }

    pub(super) fn chunk_rows(&self) -> impl Iterator<Item = Range<usize>> {
        let bytes_before = |row: usize| {
            self.keys.value_offsets()[row] as usize + self.vals.value_offsets()[row] as usize
        };
        let mut end = 0;
        std::iter::from_fn(move || {
            let (start, most) = (end, self.len().min(end + MAX_ROWS));
            end = (start + 1..most)
                .find(|&row| bytes_before(row) - bytes_before(start) >= MAX_BYTES)
                .unwrap_or(most);
            (start < end).then_some(start..end)
        })
    }
}
