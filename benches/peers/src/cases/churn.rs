//! Values whose sizes move from 100 B to 64 MiB and back, and are then mixed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Result, bail};
use fastrand::Rng;

use crate::contenders::liquid::OfBytes;
use crate::contenders::stores::{self, Store};
use crate::contenders::{self, Name, Room};
use crate::job::{Figures, Job};
use crate::memory::Baseline;

const SMALLEST: usize = 100;
const LARGEST: usize = 64 << 20;
/// The least and the greatest size in each phase.
const PHASES: [(usize, usize); 9] = [
    (SMALLEST, 200),
    (2 << 10, 8 << 10),
    (64 << 10, 1 << 20),
    (4 << 20, 16 << 20),
    (LARGEST, LARGEST),
    (16 << 10, 256 << 10),
    (SMALLEST, 1000),
    (SMALLEST, LARGEST),
    (SMALLEST, 64 << 10),
];

pub fn measure(job: &Job, budget: usize) -> Result<Figures> {
    let room = Room { memory: budget, dir: &job.own_dir(), disk: None };
    let mut random = Rng::with_seed(job.options.seed);
    // A quarter of it is noise, so that it compresses, but not to nothing.
    let source: Vec<_> =
        (0..LARGEST).map(|at| if at % 64 < 16 { random.u8(..) } else { 0 }).collect();
    let churn = Churn { job, budget, source: &source, baseline: Baseline::now()? };
    match job.contender {
        Name::Colcache => {
            let cache = contenders::colcache::<u64>(room)?;
            let mut figures = churn.run(&cache)?;
            figures.add("heap_fallbacks", cache.stats().heap_fallbacks as f64);
            Ok(figures)
        }
        Name::QuickCache => churn.run(&InStore(stores::quick_cache(budget, budget >> 12, 1)?)),
        Name::Moka => churn.run(&InStore(stores::moka(budget))),
        Name::Foyer => churn.run(&InStore(stores::foyer(budget, 1))),
        Name::LiquidCache => churn.run(&OfBytes::new(room)?),
        other => bail!("{other} is not a cache of bytes"),
    }
}

trait Request: Sync {
    /// Stores the value if the key has none, and otherwise tells whether it has this one.
    fn request(&self, key: u64, value: &[u8]) -> Result<Option<bool>>;
}

impl Request for colcache::Cache<u64> {
    fn request(&self, key: u64, value: &[u8]) -> Result<Option<bool>> {
        match self.get(&key) {
            Some(found) => Ok(Some(*found.retain()? == *value)),
            None => Ok(self.insert(&key, value).map(|_| None)?),
        }
    }
}

struct InStore<S>(S);

impl<S: Store<Arc<[u8]>>> Request for InStore<S> {
    fn request(&self, key: u64, value: &[u8]) -> Result<Option<bool>> {
        let found = self.0.read(key, |found| **found == *value)?;
        if found.is_none() {
            self.0.put(key, value.into());
        }
        Ok(found)
    }
}

impl Request for OfBytes {
    fn request(&self, key: u64, value: &[u8]) -> Result<Option<bool>> {
        let found = self.get(key).map(|found| *found.to_data().buffers()[0] == *value);
        if found.is_none() {
            self.put(key, value);
        }
        Ok(found)
    }
}

struct Churn<'a> {
    job: &'a Job,
    budget: usize,
    source: &'a [u8],
    baseline: Baseline,
}

impl Churn<'_> {
    /// Each phase has keys of its own, for twice the budget, and asks for each about twice.
    fn run(&self, cache: &impl Request) -> Result<Figures> {
        let [bytes, hit_bytes, wrong] = &[0; 3].map(AtomicU64::new);
        let (threads, start) = (u64::from(self.job.options.threads), Instant::now());
        for (phase, (least, most)) in (0..).zip(PHASES) {
            let value = |key| {
                let mut random = Rng::with_seed(key);
                let len = (least as f64 * (most as f64 / least as f64).powf(random.f64())) as usize;
                &self.source[random.usize(..=LARGEST - len)..][..len]
            };
            // Every cache spends some hundred bytes on an entry.
            let mean = (0..1000).map(|key| value(key).len() + 200).sum::<usize>() / 1000;
            let keys = (2 * self.budget / mean) as u64;
            let work = |thread| {
                let mut random =
                    Rng::with_seed((self.job.options.seed << 16) + (phase << 8) + thread);
                for _ in 0..2 * keys / threads {
                    let key = (phase << 32) + random.u64(..keys);
                    let len = value(key).len() as u64;
                    bytes.fetch_add(len, Ordering::Relaxed);
                    match cache.request(key, value(key))? {
                        Some(true) => _ = hit_bytes.fetch_add(len, Ordering::Relaxed),
                        Some(false) => _ = wrong.fetch_add(1, Ordering::Relaxed),
                        None => {}
                    }
                }
                anyhow::Ok(())
            };
            thread::scope(|scope| {
                let workers: Vec<_> =
                    (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
                workers.into_iter().try_for_each(|worker| {
                    worker.join().unwrap_or_else(|_| bail!("a thread panicked"))
                })
            })?;
        }
        let [bytes, hit_bytes, wrong_sums] =
            [bytes, hit_bytes, wrong].map(|count| count.load(Ordering::Relaxed));
        let mut figures = Figures { wrong_sums, ..Figures::default() };
        figures.add("rss_over_budget", self.baseline.peak_growth()? / self.budget as f64);
        figures.add("seconds", start.elapsed().as_secs_f64());
        figures.add("hit_ratio", hit_bytes as f64 / bytes as f64);
        Ok(figures)
    }
}
