//! Keeps the batches that a query holds on to from pinning the whole cache.
//!
//! An array shares its chunk's plain bytes, and even one row of a view or a dictionary pins them all.
//! Under a sort, a join or a collected result, the cache could then neither compress nor evict.

use colcache::{Cache, ColumnBuffer};
use datafusion::arrow::array::ArrayRef;

use crate::key::ChunkKey;

/// Pins may hold this share of the budget, which is about what the cache leaves free to work in.
const PINNED_SHARE: usize = 16;
/// They are counted each time that this share has been lent.
const COUNTING_SHARE: usize = 64;

pub(crate) struct Lender {
    cache: Cache<ChunkKey>,
    bytes_until_count: usize,
    is_crowded: bool,
}

impl Lender {
    pub(crate) fn new(cache: Cache<ChunkKey>) -> Self {
        Self { cache, bytes_until_count: 0, is_crowded: false }
    }

    /// An array that was taken from the `rows` of `buffer`, or else a copy that is the query's own.
    pub(crate) fn lend(
        &mut self,
        array: ArrayRef,
        rows: usize,
        buffer: &ColumnBuffer,
    ) -> colcache::Result<ArrayRef> {
        // A selection of these is a copy already.
        if array.len() < rows && array.data_type().is_primitive() {
            return Ok(array);
        }
        self.bytes_until_count = self.bytes_until_count.saturating_sub(buffer.plain_len());
        if self.bytes_until_count == 0 {
            let memory = self.cache.stats().memory;
            self.bytes_until_count = memory.budget_bytes / COUNTING_SHARE;
            self.is_crowded = memory.retained_bytes > memory.budget_bytes / PINNED_SHARE;
        }
        if self.is_crowded { ColumnBuffer::new(array)?.to_arrow() } else { Ok(array) }
    }
}
