//! Tells when one scan of a query reads a chunk that another of its scans has just loaded.
//!
//! The cache takes a second request for a promise of more, and compresses to keep the chunk. A query
//! that joins a table with itself would pay for that even if it never ran again.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// One scan's view of its plan's loads.
#[derive(Clone, Default)]
pub(crate) struct Echoes {
    scan: usize,
    /// Which scan loaded the chunk with each hash. A collision only leaves a request uncounted.
    loaders: Arc<Mutex<HashMap<u64, usize>>>,
}

impl Echoes {
    /// That of the plan's next scan.
    pub(crate) fn next_scan(&mut self) -> Self {
        self.scan += 1;
        self.clone()
    }

    pub(crate) fn is_echo(&self, chunk: impl Hash) -> bool {
        let loaders = self.loaders();
        !loaders.is_empty()
            && loaders.get(&loaders.hasher().hash_one(chunk)).is_some_and(|&scan| scan != self.scan)
    }

    /// Tells whether the load is this scan's to offer to the cache.
    pub(crate) fn claim(&self, chunk: impl Hash) -> bool {
        // Some 2 MB, for several GB of chunks.
        const MAX_LOADS: usize = 100_000;
        let mut loaders = self.loaders();
        let hash = loaders.hasher().hash_one(chunk);
        loaders.len() >= MAX_LOADS || *loaders.entry(hash).or_insert(self.scan) == self.scan
    }

    fn loaders(&self) -> MutexGuard<'_, HashMap<u64, usize>> {
        self.loaders.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
