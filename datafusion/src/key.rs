//! What names a chunk of a file.

use std::sync::Arc;

use colcache::{Key, KeyBytes};

/// Every chunk of a row group but the last has this many rows, whatever the session's batch size.
pub(crate) const CHUNK_ROWS: usize = 8192;

/// The key of a [`ScanCache`](crate::ScanCache)'s entries. The store, the path and the version of
/// the file are the entry's source.
#[derive(Clone, Debug, Hash)]
pub struct ChunkKey {
    pub(crate) row_group: usize,
    pub(crate) chunk: usize,
    /// The file's own number for it, not the table's.
    pub(crate) column: usize,
    /// Two tables can read one column as different types.
    pub(crate) decoded_type: Arc<str>,
}

impl Key for ChunkKey {
    fn encode(&self, out: &mut KeyBytes) {
        (self.row_group, self.chunk, self.column, &self.decoded_type).encode(out);
    }
}
