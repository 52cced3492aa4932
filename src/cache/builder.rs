//! A cache's settings.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use super::Cache;
use super::disk;
use super::engine::Engine;
use super::index::Hashing;
use super::owner::Owner;
use crate::buffer::Compression;
use crate::codec::Codec;
use crate::error::Result;
use crate::storage::Dir;

const DEFAULT_BUDGET_BYTES: usize = 256 << 20;

/// The settings of a [`Cache`], from [`Cache::builder`].
#[must_use]
pub struct CacheBuilder<K> {
    budget_bytes: usize,
    compression: Compression,
    metrics_name: Option<String>,
    disk: Option<disk::Settings>,
    disk_codec: Option<Codec>,
    pub(super) hashing: Hashing,
    key: PhantomData<fn(&K)>,
}

impl<K> Cache<K> {
    /// Starts from the default settings.
    pub fn builder() -> CacheBuilder<K> {
        CacheBuilder {
            budget_bytes: DEFAULT_BUDGET_BYTES,
            compression: Compression::default(),
            metrics_name: None,
            disk: None,
            disk_codec: None,
            hashing: Hashing::default(),
            key: PhantomData,
        }
    }
}

impl<K> CacheBuilder<K> {
    /// The budget for all that the cache holds in memory. The default is 256 MiB. Any budget,
    /// 0 included, gives right results.
    pub fn memory(self, budget_bytes: usize) -> Self {
        Self { budget_bytes, ..self }
    }

    /// When and how buffers are compressed.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Adds a disk tier in `dir`, whose files never take more than `budget_bytes`.
    ///
    /// The directory is created if need be. What an earlier cache left there is served again, so
    /// keys and sources must mean what they meant then. Other files in it are left alone.
    pub fn disk(self, dir: impl AsRef<Path>, budget_bytes: u64) -> Self {
        self.disk_in(Dir::new(dir.as_ref()), budget_bytes, true)
    }

    pub(crate) fn disk_in(self, dir: Dir, cap: u64, threaded: bool) -> Self {
        Self { disk: Some(disk::Settings { dir, cap, threaded }), ..self }
    }

    /// The codec for text and untyped bytes on the disk. The default is that of
    /// [`compression`](Self::compression); [`Codec::Zstd`] fits more and reads slower.
    pub fn disk_codec(self, codec: Codec) -> Self {
        Self { disk_codec: Some(codec), ..self }
    }

    /// [Publishes](crate::Stats::publish) the statistics once a second, from a thread of their
    /// own, with `name` as the `cache` label. The recorder may be installed before or after.
    pub fn metrics(self, name: impl Into<String>) -> Self {
        Self { metrics_name: Some(name.into()), ..self }
    }

    /// Makes the cache. It takes memory only as it fills.
    ///
    /// With a disk tier this opens the directory, and fails if that cannot be done, with
    /// [`Error::Locked`](crate::Error::Locked) if another cache has it.
    pub fn build(self) -> Result<Cache<K>> {
        let with_writer = self.disk.as_ref().is_some_and(|disk| disk.threaded);
        let disk = self.disk.map(|disk| (disk, self.disk_codec.unwrap_or(self.compression.codec)));
        let engine = Engine::new(self.budget_bytes, self.compression, self.hashing, disk)?;
        Owner::start(engine, with_writer, self.metrics_name).map(Cache::start)
    }
}

/// For tests and loom models, which decide when the writer takes each step.
#[cfg(any(test, colcache_loom))]
#[allow(missing_docs, reason = "only tests and loom models see it")]
impl<K> CacheBuilder<K> {
    pub fn simulated_disk(
        self,
        disk: &crate::storage::SimulatedDisk,
        cap: u64,
        threaded: bool,
    ) -> Self {
        self.disk_in(disk.dir("tier"), cap, threaded)
    }
}

#[cfg(any(test, colcache_loom))]
impl<K> Cache<K> {
    /// Moves everything from memory to the disk's queue.
    pub(super) fn evict_all(&self) {
        let engine = self.engine();
        engine.tier().inspect(|tier| engine.maintenance.save_all(tier, &engine.home));
    }

    /// Evicts everything, and waits for it to be written.
    pub fn spill_all(&self) {
        self.evict_all();
        assert!(self.flush());
    }
}

impl<K> fmt::Debug for CacheBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("budget_bytes", &self.budget_bytes)
            .field("compression", &self.compression)
            .field("disk", &self.disk.as_ref().map(|disk| (disk.dir.path(), disk.cap)))
            .field("metrics_name", &self.metrics_name)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;
    use crate::memory::fault;

    #[test]
    fn keys_that_all_hash_alike_keep_their_own_values() {
        let mut builder = Cache::<u64>::builder().memory(256 << 10);
        builder.hashing.collide = true;
        let cache = builder.build().unwrap();
        let sources = [cache.source("a", 1), cache.source("b", 1)];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (source, key) = (random.u64(..2), random.u64(..60));
            let value = [key, source].repeat(256);
            let found = sources[source as usize].get_or_load(&key, || Ok::<_, Error>(&value));
            assert_eq!(found.unwrap().retain().unwrap().as_slice::<u64>().unwrap(), value);
        }
        let stats = cache.stats();
        assert!(stats.hit_rate() > 0.3 && stats.evictions > 0, "{stats}");
    }

    #[test]
    fn a_failing_system_call_is_an_error_and_leaves_nothing_charged() {
        let mut errors = 0;
        for nth in 0..8 {
            let cache = Cache::<usize>::builder().memory(1 << 20).build().unwrap();
            fault::fail_after(nth);
            let insert = |key: usize| cache.insert(&key, vec![key as u8; key * 7919 % 300_000]);
            let failures: Vec<_> = (0..300).filter_map(|key| insert(key).err()).collect();
            assert!(fault::struck());
            // A compression that it strikes is only left undone.
            assert!(matches!(failures[..], [] | [Error::System { .. }]), "{failures:?}");
            errors += failures.len();
            cache.clear().unwrap();
            cache.resize(0).unwrap();
            assert_eq!(cache.stats().memory.resident_bytes, 0);
        }
        assert!(errors > 4, "{errors}");
    }
}
