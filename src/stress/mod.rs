//! Every operation of a cache at once, on 16 threads, while allocations and the disk fail.
//!
//! `COLCACHE_STRESS_SECONDS` and `COLCACHE_STRESS_SEED` set the run. It is inside the crate because
//! the faults are, and it starts itself again so that the process's resident size is its alone.

mod history;
mod values;
mod worker;

use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use history::History;
use worker::Worker;

use crate::storage::FlakyDisk;
use crate::{Cache, Stats};

const THREADS: u64 = 16;
const KEYS: u64 = 8000;
const SOURCES: u64 = 5;
const BUDGET: usize = 24 << 20;
const DISK_BUDGET: u64 = 32 << 20;
/// Each thread's calls between two openings of the cache.
const STEPS: usize = 2500;
/// The threads' own values, and the heap copies that they get while the budget is 0.
const OWN_BYTES: usize = THREADS as usize * (3 << 19);

struct Shared<'a> {
    cache: Cache<u64>,
    history: &'a History,
    disk_fails: bool,
    /// Whether the cache is closed as soon as one thread is done.
    closes_early: bool,
    resizing: Mutex<()>,
    resident_at_start: Option<usize>,
}

impl Shared<'_> {
    fn check_limits(&self) {
        let Stats { memory, disk, .. } = self.cache.stats();
        assert!(
            memory.peak_resident_bytes <= BUDGET && disk.file_bytes <= DISK_BUDGET,
            "{memory:?} {disk:?}"
        );
        if let Some(growth) =
            resident().zip(self.resident_at_start).map(|(now, start)| now.saturating_sub(start))
        {
            assert!(growth <= BUDGET + BUDGET / 20 + (8 << 20) + OWN_BYTES, "grew by {growth}");
        }
    }
}

/// Where the system tells it, and no sanitizer adds its own.
fn resident() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok().filter(|_| !cfg!(colcache_asan))?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10)
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn no_read_is_wrong_or_stale_and_the_budget_holds() {
    const ALONE: &str = "COLCACHE_STRESS_ALONE";
    if env::var_os(ALONE).is_some() {
        return run(setting("COLCACHE_STRESS_SEED", 1), setting("COLCACHE_STRESS_SECONDS", 5));
    }
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", "--nocapture", thread::current().name().unwrap()]).env(ALONE, "");
    assert!(again.status().unwrap().success());
}

fn run(seed: u64, seconds: u64) {
    let (dir, disk, history) =
        (tempfile::tempdir().unwrap(), FlakyDisk::default(), History::new(KEYS));
    let (mut random, resident_at_start) = (fastrand::Rng::with_seed(seed), resident());
    let (end, mut lives) = (Instant::now() + Duration::from_secs(seconds), Vec::new());
    for fault_rate in [0, 300, 20_000].into_iter().cycle() {
        if lives.len() >= 3 && Instant::now() > end {
            break;
        }
        history.reopen();
        let cache =
            Cache::builder().memory(BUDGET).disk_in(disk.dir(dir.path()), DISK_BUDGET, true);
        let shared = Shared {
            cache: cache.build().unwrap(),
            history: &history,
            disk_fails: fault_rate > 0,
            closes_early: lives.len() % 4 == 1,
            resizing: Mutex::new(()),
            resident_at_start,
        };
        disk.fail_per_million(fault_rate);
        thread::scope(|scope| {
            let workers = (0..THREADS).map(|_| Worker::new(&shared, random.u64(..)));
            let threads: Vec<_> = workers
                .map(|mut worker| scope.spawn(move || (0..STEPS).for_each(|_| worker.step())))
                .collect();
            if shared.closes_early {
                while !threads.iter().any(|thread| thread.is_finished()) {
                    thread::sleep(Duration::from_millis(1));
                }
                assert!(shared.cache.close().is_ok() || shared.disk_fails);
            }
        });
        shared.check_limits();
        lives.push(end_life(shared, random.bool()));
        disk.fail_per_million(0);
    }

    let total = |count: fn(&Stats) -> u64| lives.iter().map(count).sum::<u64>();
    let (calls, hits) = (lives.len() * THREADS as usize * STEPS, total(Stats::hits));
    let hit_rate = hits as f64 / (hits + total(|stats| stats.misses)) as f64;
    let seen = [
        ("compressed hits", total(|stats| stats.compressed_hits)),
        ("disk hits", total(|stats| stats.disk_hits)),
        ("disk errors", total(|stats| stats.disk.errors)),
        ("failed loads", total(|stats| stats.loads_failed)),
        ("evictions", total(|stats| stats.evictions)),
    ];
    println!("{calls} calls in {} lives, {hit_rate:.2} hit rate, {seen:?}", lives.len());
    assert!(hit_rate > 0.3 && seen.iter().all(|&(_, count)| count > 0));
}

/// Checks that nothing is left held or charged.
fn end_life(Shared { cache, disk_fails, closes_early, .. }: Shared<'_>, close: bool) -> Stats {
    let stats = cache.stats();
    let is_sound = stats.disk.is_on != closes_early && stats.disk.corrupt_entries == 0;
    assert!(disk_fails || is_sound, "{stats:?}");
    if close {
        assert!(cache.close().is_ok() || disk_fails);
        // The threads that read the disk may still be letting go.
        let deadline = Instant::now() + Duration::from_secs(10);
        while let memory = cache.resize(0).map(|()| cache.stats().memory).unwrap()
            && (memory.resident_bytes, memory.retained_bytes, memory.overflow_bytes) != (0, 0, 0)
        {
            assert!(Instant::now() < deadline, "{:?}", cache.stats());
        }
    }
    stats
}
