//! A cache's settings.

use std::fmt;
use std::marker::PhantomData;

use super::Cache;
use super::engine::Engine;
use super::index::Hashing;
use super::metrics::Reporter;
use crate::buffer::Compression;
use crate::error::Result;
use crate::sync::Arc;

const DEFAULT_BUDGET_BYTES: usize = 256 << 20;

/// The settings of a [`Cache`], from [`Cache::builder`].
#[must_use]
pub struct CacheBuilder<K> {
    budget_bytes: usize,
    compression: Compression,
    metrics_name: Option<String>,
    hashing: Hashing,
    key: PhantomData<fn(&K)>,
}

impl<K> Cache<K> {
    /// Starts from the default settings.
    pub fn builder() -> CacheBuilder<K> {
        CacheBuilder {
            budget_bytes: DEFAULT_BUDGET_BYTES,
            compression: Compression::default(),
            metrics_name: None,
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

    /// [Publishes](crate::Stats::publish) the statistics once a second, from a thread of their
    /// own, with `name` as the `cache` label. The recorder may be installed before or after.
    pub fn metrics(self, name: impl Into<String>) -> Self {
        Self { metrics_name: Some(name.into()), ..self }
    }

    /// Makes the cache. It takes memory only as it fills.
    pub fn build(self) -> Result<Cache<K>> {
        let engine = Arc::new(Engine::new(self.budget_bytes, self.compression, self.hashing)?);
        let observed = engine.clone();
        let reporter =
            self.metrics_name.map(|name| Reporter::start(name, move || observed.stats()));
        Ok(Cache::start(engine, reporter.transpose()?))
    }
}

impl<K> fmt::Debug for CacheBuilder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder")
            .field("budget_bytes", &self.budget_bytes)
            .field("compression", &self.compression)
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
        for nth in 0..8 {
            let cache = Cache::<usize>::builder().memory(1 << 20).build().unwrap();
            fault::fail_after(nth);
            let insert = |key: usize| cache.insert(&key, vec![key as u8; key * 7919 % 300_000]);
            let failures: Vec<_> = (0..300).filter_map(|key| insert(key).err()).collect();
            assert!(fault::struck());
            assert!(matches!(failures[..], [Error::System { .. }]), "{failures:?}");
            cache.clear().unwrap();
            cache.resize(0).unwrap();
            assert_eq!(cache.stats().memory.resident_bytes, 0);
        }
    }
}
