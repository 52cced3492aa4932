//! Hits on small values that all fit, and what each costs in memory.

use std::hint::black_box;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::{Result, bail};

use super::median;
use crate::contenders::liquid::OfBytes;
use crate::contenders::stores::{self, Store};
use crate::contenders::{self, Name, Room};
use crate::job::{Figures, Job};
use crate::memory::Baseline;

const VALUE: [u8; 100] = [7; 100];
const OPERATIONS: usize = 500_000;
const ROUNDS: u64 = 9;

pub fn measure(job: &Job, keys: u64) -> Result<Figures> {
    let room = Room { memory: keys as usize * 1024 + (1 << 20), dir: &job.own_dir(), disk: None };
    let mut hot = Hot { keys, baseline: Baseline::now()?, figures: Figures::default() };
    match job.contender {
        Name::Colcache => {
            let cache = contenders::colcache::<u64>(room)?;
            hot.fill(|key| drop(cache.insert(&key, VALUE)))?;
            hot.time("get", |key| cache.get(&key));
            let handles: Vec<_> = (0..keys).filter_map(|key| cache.get(&key)).collect();
            hot.time("retain", |key| handles.get(key as usize)?.retain().ok());
        }
        Name::QuickCache => {
            let cache = quick_cache(keys);
            hot.fill(|key| cache.insert(key, value()))?;
            hot.time("get", |key| cache.get(&key));
        }
        Name::Moka => {
            let cache = stores::moka(room.memory);
            hot.fill(|key| cache.put(key, value()))?;
            hot.time("get", |key| cache.get(&key));
        }
        Name::Foyer => {
            let cache = stores::foyer(room.memory, 16);
            hot.fill(|key| cache.put(key, value()))?;
            hot.time("get", |key| cache.get(&key));
        }
        Name::LiquidCache => {
            let cache = OfBytes::new(room)?;
            hot.fill(|key| cache.put(key, &VALUE))?;
            hot.time("get", |key| cache.get(key));
        }
        // The least that a retain could cost.
        Name::Plain => {
            let handles: Vec<_> = (0..keys).map(|_| value()).collect();
            hot.time("retain", |key| handles.get(key as usize).cloned());
        }
        other => bail!("{other} is not a cache of bytes"),
    }
    Ok(hot.figures)
}

fn value() -> Arc<[u8]> {
    VALUE.into()
}

/// With room enough for its fullest shard.
fn quick_cache(keys: u64) -> quick_cache::sync::Cache<u64, Arc<[u8]>> {
    quick_cache::sync::Cache::new(keys as usize * 5 / 4 + 1000)
}

struct Hot {
    keys: u64,
    baseline: Baseline,
    figures: Figures,
}

impl Hot {
    fn fill(&mut self, insert: impl Fn(u64)) -> Result<()> {
        let start = Instant::now();
        (0..self.keys).for_each(insert);
        self.figures.add("insert_ns", start.elapsed().as_nanos() as f64 / self.keys as f64);
        self.figures.add(
            "bytes_per_entry",
            self.baseline.growth()? / self.keys as f64 - VALUE.len() as f64,
        );
        Ok(())
    }

    /// Two cores may be near each other in one moment and far in the next, so each round follows
    /// one of quick_cache's, to which it is compared.
    fn time<V>(&mut self, name: &str, get: impl Fn(u64) -> Option<V> + Sync) {
        let yardstick = quick_cache(self.keys);
        (0..self.keys).for_each(|key| yardstick.insert(key, value()));
        for threads in [1, 2] {
            let pair = |round| {
                let (theirs, ours) = (
                    self.round(round, threads, |key| yardstick.get(&key)),
                    self.round(round, threads, &get),
                );
                (ours, ours / theirs)
            };
            let (nanos, ratios) = (0..ROUNDS).map(pair).unzip();
            self.figures.add(format!("{name}_ns_{threads}t"), median(nanos));
            self.figures.add(format!("{name}_over_quick_cache_{threads}t"), median(ratios));
        }
    }

    /// The nanoseconds that each thread takes to get a random key's value and drop it.
    fn round<V>(&mut self, round: u64, threads: u64, get: impl Fn(u64) -> Option<V> + Sync) -> f64 {
        let misses = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            (0..OPERATIONS).filter(|_| black_box(get(random.u64(..self.keys))).is_none()).count()
                as u64
        };
        let start = Instant::now();
        let missed = thread::scope(|scope| {
            let workers: Vec<_> = (0..threads)
                .map(|thread| scope.spawn(move || misses(round * threads + thread)))
                .collect();
            workers.into_iter().map(|worker| worker.join().unwrap_or(1)).sum::<u64>()
        });
        self.figures.wrong_sums += missed;
        start.elapsed().as_nanos() as f64 / OPERATIONS as f64
    }
}
