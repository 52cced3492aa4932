//! The general-purpose caches, behind one interface, each bounded by its values' bytes.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::ArrayRef;
use bytes::Bytes;
use foldhash::fast::RandomState;
use foyer::{DeviceBuilder, EvictionConfig, SieveConfig};
use futures_lite::future::block_on;
use quick_cache::sync::DefaultLifecycle;
use tokio::runtime::Runtime;

use super::Room;

pub trait Weighed: Clone + Send + Sync + 'static {
    fn bytes(&self) -> usize;
}

impl Weighed for ArrayRef {
    fn bytes(&self) -> usize {
        self.get_array_memory_size()
    }
}

impl Weighed for Bytes {
    fn bytes(&self) -> usize {
        self.len()
    }
}

impl Weighed for Arc<[u8]> {
    fn bytes(&self) -> usize {
        self.len()
    }
}

pub trait Store<V>: Sync {
    fn read<R>(&self, key: u64, read: impl FnOnce(&V) -> R) -> Result<Option<R>>;
    fn put(&self, key: u64, value: V);
    /// Finishes the work that it has put off.
    fn settle(&self) {}
}

#[derive(Clone)]
pub struct ByBytes;

impl<V: Weighed> quick_cache::Weighter<u64, V> for ByBytes {
    fn weight(&self, _: &u64, value: &V) -> u64 {
        value.bytes().max(1) as u64
    }
}

pub type QuickCache<V> = quick_cache::sync::Cache<u64, V, ByBytes>;

pub fn quick_cache<V: Weighed>(
    bytes: usize,
    entries: usize,
    shards: usize,
) -> Result<QuickCache<V>> {
    let mut options = quick_cache::OptionsBuilder::new();
    options.weight_capacity(bytes as u64).estimated_items_capacity(entries).shards(shards);
    Ok(QuickCache::with_options(
        options.build()?,
        ByBytes,
        Default::default(),
        DefaultLifecycle::default(),
    ))
}

impl<V: Weighed> Store<V> for QuickCache<V> {
    fn read<R>(&self, key: u64, read: impl FnOnce(&V) -> R) -> Result<Option<R>> {
        Ok(self.get(&key).as_ref().map(read))
    }

    fn put(&self, key: u64, value: V) {
        self.insert(key, value);
    }
}

pub type Moka<V> = moka::sync::Cache<u64, V, RandomState>;

pub fn moka<V: Weighed>(bytes: usize) -> Moka<V> {
    let weigh = |_: &u64, value: &V| value.bytes().try_into().unwrap_or(u32::MAX);
    moka::sync::Cache::builder()
        .max_capacity(bytes as u64)
        .weigher(weigh)
        .build_with_hasher(RandomState::default())
}

impl<V: Weighed> Store<V> for Moka<V> {
    fn read<R>(&self, key: u64, read: impl FnOnce(&V) -> R) -> Result<Option<R>> {
        Ok(self.get(&key).as_ref().map(read))
    }

    fn put(&self, key: u64, value: V) {
        self.insert(key, value);
    }

    fn settle(&self) {
        self.run_pending_tasks();
    }
}

pub type Foyer<V> = foyer::Cache<u64, V, RandomState>;

/// Of its policies, SIEVE scans fastest and S3-FIFO does best on the traces.
pub fn foyer<V: Weighed>(bytes: usize, shards: usize) -> Foyer<V> {
    foyer_with(bytes, shards, SieveConfig)
}

pub fn foyer_with<V: Weighed>(
    bytes: usize,
    shards: usize,
    policy: impl Into<EvictionConfig>,
) -> Foyer<V> {
    foyer::CacheBuilder::new(bytes)
        .with_shards(shards)
        .with_eviction_config(policy)
        .with_weighter(|_: &u64, value: &V| value.bytes())
        .with_hash_builder(RandomState::default())
        .build()
}

impl<V: Weighed> Store<V> for Foyer<V> {
    fn read<R>(&self, key: u64, read: impl FnOnce(&V) -> R) -> Result<Option<R>> {
        Ok(self.get(&key).map(|entry| read(entry.value())))
    }

    fn put(&self, key: u64, value: V) {
        self.insert(key, value);
    }
}

/// foyer's hybrid cache, reading through the page cache.
pub struct Hybrid {
    cache: foyer::HybridCache<u64, Bytes>,
    runtime: Runtime,
}

impl Hybrid {
    pub fn open(room: Room<'_>) -> Result<Self> {
        let runtime = Runtime::new()?;
        // It needs a few spare blocks of 16 MiB.
        let capacity = room.disk.context("a hybrid cache needs a disk")? + (256 << 20);
        let device = foyer::FsDeviceBuilder::new(room.dir)
            .with_capacity(capacity)
            .with_direct(false)
            .build()?;
        // It drops the writes that overflow these.
        let engine = foyer::BlockEngineConfig::new(device)
            .with_buffer_pool_size(128 << 20)
            .with_submit_queue_size_threshold(256 << 20);
        let builder = foyer::HybridCacheBuilder::new()
            .memory(room.memory)
            .with_shards(1)
            .with_eviction_config(SieveConfig)
            .with_weighter(|_: &u64, value: &Bytes| value.len())
            .storage()
            .with_engine_config(engine);
        Ok(Self { cache: runtime.block_on(builder.build())?, runtime })
    }

    pub fn close(self) -> Result<()> {
        Ok(self.runtime.block_on(self.cache.close())?)
    }
}

impl Store<Bytes> for Hybrid {
    fn read<R>(&self, key: u64, read: impl FnOnce(&Bytes) -> R) -> Result<Option<R>> {
        let _inside = self.runtime.enter();
        Ok(block_on(self.cache.get(&key))?.map(|entry| read(entry.value())))
    }

    fn put(&self, key: u64, value: Bytes) {
        self.cache.insert(key, value);
    }

    fn settle(&self) {
        self.runtime.block_on(self.cache.storage().wait());
    }
}
