//! One type for either backend.

use std::ops::Bound;
use std::path::Path;

use super::storage::delegate;
use super::{
    Cdc, CdcBatch, CdcResult, CdcStorage, CommitVersion, DropBeforeResult, DurableCdcStorage,
    MemoryCdcStorage,
};
use crate::cache::Cache;

/// A change log in either backend.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum CdcStore {
    /// In memory.
    Memory(MemoryCdcStorage),
    /// On disk.
    Durable(DurableCdcStorage),
}

impl CdcStore {
    /// An empty log in memory.
    pub fn memory() -> Self {
        Self::Memory(MemoryCdcStorage::new())
    }

    /// See [`DurableCdcStorage::open`].
    pub fn durable<K>(dir: impl AsRef<Path>, cache: &Cache<K>) -> CdcResult<Self> {
        DurableCdcStorage::open(dir, cache).map(Self::Durable)
    }
}

macro_rules! on_backend {
    ($self:ident, $($call:tt)*) => {
        match $self {
            CdcStore::Memory(storage) => storage.$($call)*,
            CdcStore::Durable(storage) => storage.$($call)*,
        }
    };
}

impl CdcStorage for CdcStore {
    delegate!(on_backend);
}
