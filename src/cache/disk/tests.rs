//! The tier on a disk that fails, stalls, tears and forgets.

use std::collections::HashMap;

use crate::storage::SimulatedDisk;
use crate::{Cache, ColumnBuffer, Error, Result, Source};

const MEMORY: usize = 64 << 10;
const CAP: u64 = 240 << 10;

fn open(disk: &SimulatedDisk, threaded: bool) -> Result<Cache<u64>> {
    Cache::builder().memory(MEMORY).simulated_disk(disk, CAP, threaded).build()
}

/// Incompressible bytes that begin with their key and version.
fn value(key: u64, version: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(key << 32 | version);
    [key, version].into_iter().chain((0..random.usize(100..500)).map(|_| random.u64(..))).collect()
}

fn version_of(buffer: ColumnBuffer, key: u64) -> u64 {
    let pin = buffer.retain().unwrap();
    let found = pin.as_slice::<u64>().unwrap();
    assert_eq!(found, value(key, found[1]));
    found[1]
}

fn version(source: &Source<u64>, key: u64) -> Option<u64> {
    source.get(&key).map(|buffer| version_of(buffer, key))
}

fn spill(cache: &Cache<u64>, key: u64, version: u64) {
    cache.insert(&key, value(key, version)).unwrap();
    cache.spill_all();
}

const KEYS: u64 = 48;

/// The versions that each key may have: the last one written, and after a failed call, the one before.
#[derive(Default)]
struct History {
    allowed: HashMap<u64, Vec<u64>>,
    /// This process must never serve these, whatever the disk did.
    current: HashMap<u64, u64>,
    writes: u64,
    disk_hits: u64,
}

fn sources(cache: &Cache<u64>) -> [Source<u64>; 3] {
    [Source::clone(cache), cache.source("a", 1), cache.source("b", 1)]
}

impl History {
    fn record<T>(&mut self, keys: impl Iterator<Item = u64>, new: Option<u64>, outcome: Result<T>) {
        for key in keys {
            let allowed = self.allowed.entry(key).or_default();
            allowed.retain(|_| outcome.is_err());
            allowed.extend(new);
            self.current.remove(&key);
            self.current.extend(new.map(|version| (key, version)));
        }
    }

    fn run(&mut self, disk: &SimulatedDisk, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        for life in 0..3 {
            let Ok(cache) = open(disk, false) else { return };
            let sources = sources(&cache);
            self.verify(&sources);
            for _ in 0..110 {
                let key = random.u64(..KEYS);
                let source = &sources[key as usize % 3];
                match random.u8(..100) {
                    0..62 => {
                        self.writes += 1;
                        let outcome = source.insert(&key, value(key, self.writes));
                        self.record([key].into_iter(), Some(self.writes), outcome);
                    }
                    62..85 => assert!(
                        version(source, key)
                            .is_none_or(|found| Some(&found) == self.current.get(&key))
                    ),
                    85..95 => self.record([key].into_iter(), None, source.remove(&key)),
                    95..99 => self.record((key % 3..KEYS).step_by(3), None, source.invalidate()),
                    _ => self.record(0..KEYS, None, cache.clear()),
                }
                assert!(
                    disk.bytes() as u64 <= CAP
                        && cache.stats().memory.peak_resident_bytes <= MEMORY
                );
            }
            if life == 1 {
                let _ = cache.close();
            }
        }
    }

    fn verify(&mut self, sources: &[Source<u64>; 3]) {
        for key in 0..KEYS {
            let found = version(&sources[key as usize % 3], key);
            assert!(
                found.is_none_or(|found| self.allowed[&key].contains(&found)),
                "key {key} came back as {found:?}"
            );
            self.current.extend(found.map(|version| (key, version)));
            self.disk_hits += u64::from(found.is_some());
        }
    }
}

/// Velox 6371.
#[test]
fn a_crash_at_any_step_gives_the_right_value_or_a_miss() {
    let (mut reopenings, mut hits) = (0, 0);
    for seed in 0..5 {
        for step in 0.. {
            let (disk, mut history) = (SimulatedDisk::default(), History::default());
            disk.fail(step..usize::MAX);
            history.run(&disk, seed);
            history.disk_hits = 0;
            for loss in 0..2 {
                let after = disk.after_power_loss(2 * step as u64 + loss);
                // Recovery may be cut short too.
                after.fail(if loss == 0 { 0..0 } else { step % 12..usize::MAX });
                drop(open(&after, false));
                history.verify(&sources(&open(&after.after_power_loss(loss), false).unwrap()));
            }
            (reopenings, hits) = (reopenings + 2, hits + history.disk_hits);
            if !disk.has_failed() {
                break;
            }
        }
    }
    assert!(reopenings > 2000 && hits > 3 * reopenings, "{hits} hits in {reopenings} reopenings");
}

#[test]
fn a_disk_that_fails_for_a_while_never_brings_a_value_back() {
    for (step, failures) in (0..700).flat_map(|step| [(step, 1), (step, 2 + step % 7)]) {
        let (disk, mut history) = (SimulatedDisk::default(), History::default());
        disk.fail(step..step + failures);
        history.run(&disk, 3);
        history.verify(&sources(&open(&disk.after_power_loss(step as u64), false).unwrap()));
    }
}

/// foyer 743.
#[test]
fn a_new_value_that_the_disk_refuses_leaves_a_miss_and_not_the_old_one() {
    let disk = SimulatedDisk::default();
    let cache = open(&disk, false).unwrap();
    spill(&cache, 1, 1);
    assert_eq!(version(&cache, 1), Some(1));
    cache.insert(&1, value(1, 2)).unwrap();
    disk.fail(0..1);
    cache.spill_all();
    assert_eq!((version(&cache, 1), cache.stats().disk.errors), (None, 1));
    assert_eq!(version(&open(&disk.after_power_loss(0), false).unwrap(), 1), None);
}

/// foyer 1085.
#[test]
fn a_value_removed_while_the_writer_is_stalled_stays_removed() {
    let disk = SimulatedDisk::default();
    let cache = open(&disk, true).unwrap();
    let stall = disk.stall();
    [1, 2].into_iter().for_each(|key| _ = cache.insert(&key, &value(key, 1)[..100]));
    cache.evict_all();
    assert!(cache.peek(&1).is_none() && cache.remove(&1).unwrap() && cache.get(&1).is_none());
    assert!(cache.get(&2).is_some());

    drop(stall);
    assert!(cache.flush() && cache.get(&1).is_none());
    drop(cache);
    let cache = open(&disk, true).unwrap();
    assert!(cache.get(&1).is_none() && cache.get(&2).is_some());
}

#[test]
fn an_async_read_leaves_its_thread_free_and_is_shared() {
    use futures_lite::future::{block_on, poll_once};
    let disk = SimulatedDisk::default();
    let cache = open(&disk, true).unwrap();
    spill(&cache, 1, 7);
    let before = disk.bytes_read();

    let stall = disk.stall();
    let mut reads: Vec<_> = (0..5).map(|_| Box::pin(cache.get_async(&1))).collect();
    let mut load =
        Box::pin(cache.get_or_load_async(&1, async || Err::<Vec<u8>, _>("the disk has it")));
    assert!(
        reads.iter_mut().all(|read| block_on(poll_once(read)).is_none())
            && block_on(poll_once(&mut load)).is_none()
    );
    // The one that started the read goes away.
    drop((reads.remove(0), stall));
    reads.into_iter().for_each(|read| assert_eq!(version_of(block_on(read).unwrap(), 1), 7));
    assert_eq!(version_of(block_on(load).unwrap(), 1), 7);
    assert!(disk.bytes_read() - before < 8 * value(1, 7).len() + 100);
    assert_eq!((cache.stats().disk_hits, cache.stats().loads), (5, 0));
}

/// Spark 19311.
#[test]
fn when_the_second_of_three_spills_fails_no_key_blocks() {
    let disk = SimulatedDisk::default();
    let cache = open(&disk, true).unwrap();
    for key in 1..=3 {
        disk.fail(0..usize::from(key == 2));
        spill(&cache, key, 1);
    }
    assert_eq!([1, 2, 3].map(|key| version(&cache, key)), [Some(1), None, Some(1)]);
    assert_eq!(version_of(cache.get_or_load(&2, || Ok::<_, Error>(value(2, 5))).unwrap(), 2), 5);
    let stats = cache.stats().disk;
    assert!(stats.is_on && (stats.errors, stats.writes_dropped) == (1, 1), "{stats:?}");
    assert!(
        cache
            .last_disk_error()
            .unwrap()
            .contains("cannot write /tier/colcache-segment-00000001/data")
    );
}

/// foyer 1004.
#[test]
fn keys_that_all_hash_alike_never_get_each_others_bytes_from_the_disk() {
    let disk = SimulatedDisk::default();
    let mut builder = Cache::builder().memory(MEMORY).simulated_disk(&disk, CAP, false);
    builder.hashing.collide = true;
    let cache = builder.build().unwrap();
    for key in 0..20 {
        spill(&cache, key, 1);
        assert_eq!([key, key + 1].map(|key| version(&cache, key)), [Some(1), None]);
        cache.remove(&key).unwrap();
    }
}

#[test]
fn a_removal_that_cannot_be_recorded_is_an_error_and_turns_the_tier_off() {
    for lasting in [false, true] {
        let disk = SimulatedDisk::default();
        let cache = open(&disk, false).unwrap();
        [1, 2].into_iter().for_each(|key| spill(&cache, key, 1));
        disk.fail(0..if lasting { usize::MAX } else { 1 });
        assert!(matches!(cache.remove(&1), Err(Error::File { .. })));
        assert!(!cache.stats().disk.is_on && cache.get(&1).is_none());

        // Memory still works, and only keys that the directory may yet give back are errors.
        assert!(cache.insert(&3, value(3, 1)).unwrap() && cache.get(&3).is_some());
        assert_eq!([1, 2].map(|key| cache.remove(&key).is_err()), [lasting; 2]);
        disk.fail(0..0);
        cache.remove(&1).unwrap();
        assert_eq!(open(&disk.after_power_loss(0), false).unwrap().stats().disk.entries, 0);
    }
}

#[test]
fn a_read_error_is_a_counted_miss() {
    let disk = SimulatedDisk::default();
    let cache = open(&disk, false).unwrap();
    spill(&cache, 1, 1);
    disk.fail_reads(true);
    assert_eq!((version(&cache, 1), cache.stats().disk.errors, cache.stats().misses), (None, 1, 1));
    disk.fail_reads(false);
    cache.insert(&1, value(1, 2)).unwrap();
    assert_eq!(version(&open(&disk.after_power_loss(0), false).unwrap(), 1), None);
}

#[test]
fn only_calls_that_touch_the_disks_keys_sync() {
    let disk = SimulatedDisk::default();
    let cache = open(&disk, false).unwrap();
    spill(&cache, 1, 1);
    let before = disk.syncs();
    cache.insert(&2, value(2, 1)).and_then(|_| cache.remove(&2)).unwrap();
    cache.source("other", 1).invalidate().unwrap();
    assert_eq!(disk.syncs(), before);
    cache.invalidate().unwrap();
    assert_eq!(disk.syncs(), before + 1);
}

#[test]
fn reopening_reads_indexes_and_after_a_crash_heads_but_no_payloads() {
    let disk = SimulatedDisk::default();
    let cache = open(&disk, false).unwrap();
    (0..25).for_each(|key| spill(&cache, key, 1));
    cache.remove(&24).unwrap();
    let crashed = disk.after_power_loss(0);
    cache.close().unwrap();
    for (disk, share) in [(crashed, 4), (disk, 20)] {
        let before = disk.bytes_read();
        let cache = open(&disk, false).unwrap();
        assert!(disk.bytes_read() - before < disk.bytes() / share);
        assert_eq!((0..25).filter_map(|key| version(&cache, key)).count(), 24);
    }
}

#[test]
fn a_write_that_outlasts_a_callers_patience_can_still_be_removed() {
    let disk = SimulatedDisk::default();
    let cache = open(&disk, true).unwrap();
    spill(&cache, 0, 1);
    cache.insert(&1, &value(1, 1)[..100]).unwrap();
    let (stall, tier) = (disk.stall(), cache.engine().tier().unwrap());
    cache.evict_all();
    while tier.state.lock().writing.is_none() {
        std::thread::yield_now();
    }
    assert!(!tier.drain(&cache.engine().home, super::Patience::None));
    drop(stall);
    assert!(cache.flush() && cache.remove(&1).unwrap());
    drop(cache);
    assert!(open(&disk, false).unwrap().get(&1).is_none());
}

#[test]
fn a_disk_that_is_too_full_to_seal_a_segment_still_opens_warm() {
    let disk = SimulatedDisk::default();
    let cache = open(&disk, false).unwrap();
    [1, 2].into_iter().for_each(|key| spill(&cache, key, 1));
    cache.remove(&2).unwrap();
    let mut started_with_an_error = 0;
    for step in 0..20 {
        let after = disk.after_power_loss(0);
        after.fail(step..step + 1);
        started_with_an_error += open(&after, false).map_or(0, |cache| cache.stats().disk.errors);
        after.fail(0..0);
        assert_eq!(version(&open(&after, false).unwrap(), 1), Some(1), "step {step}");
    }
    assert!(started_with_an_error > 0);
}

#[test]
fn a_revocation_lasts_in_a_segment_whose_marker_was_never_synced() {
    for (step, failures) in (0..80).flat_map(|step| [(step, 1), (step, 2), (step, 3)]) {
        let disk = SimulatedDisk::default();
        let cache = open(&disk, false).unwrap();
        disk.fail(step..step + failures);
        (0..20).take_while(|_| !disk.has_failed()).for_each(|key| spill(&cache, key, 1));
        disk.fail(0..0);
        drop(cache);
        open(&disk, false).unwrap().invalidate().unwrap();
        for loss in 0..8 {
            let cache = open(&disk.after_power_loss(loss), false).unwrap();
            assert_eq!(version(&cache, 0), None, "step {step}, {failures} failures");
        }
    }
}
