//! Faults that other caches shipped, each named by its tracker and number.
//!
//! Those about loading are in `loads.rs`, and the one about slices in `arrow.rs`. The two that need
//! a rigged hash or system call are unit tests of `src/cache/builder.rs`. Those about the disk are
//! in `disk.rs` and `src/cache/disk/tests.rs`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use colcache::{Cache, Fetch};

use crate::support::*;

/// Runs `background` on other threads, again and again, for as long as `main` runs.
fn while_running(
    threads: u64,
    background: impl Fn(&mut fastrand::Rng) + Sync,
    main: impl FnOnce(),
) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (stopped, background) = (&AtomicBool::new(false), &background);
    thread::scope(|scope| {
        let _even_on_a_panic = Stop(stopped);
        for mut random in (0..threads).map(fastrand::Rng::with_seed) {
            scope.spawn(move || {
                while !stopped.load(Ordering::Relaxed) {
                    background(&mut random);
                }
            });
        }
        main();
    });
}

/// moka 155.
#[test]
fn put_clear_get_is_always_a_miss() {
    let cache = cache(MIB);
    while_running(
        1,
        |_| _ = cache.get(&0),
        || {
            for _ in 0..20_000 {
                cache.insert(&0, b"value").unwrap();
                assert!(cache.get(&0).is_some());
                cache.clear().unwrap();
                assert!(cache.get(&0).is_none());
            }
        },
    );
}

/// Comet 4995.
#[test]
fn a_file_rewritten_at_the_same_size_gives_the_new_rows() {
    let cache = cache(MIB);
    for modified in [100, 101] {
        let file = cache.source("t.parquet", (4096, modified));
        let rows = file.get_or_load(&0, || colcache::Result::<_>::Ok(column(0, modified, 4096)));
        assert_eq!(version_of(&rows.unwrap(), 0), modified);
    }
}

/// SnappyData 1045 and 833.
#[test]
fn compress_decompress_evict_and_load_race_on_one_key() {
    let cache: Cache<u64> = Cache::builder().memory(MIB).compression(eager()).build().unwrap();
    let race = |random: &mut fastrand::Rng| match random.u8(..4) {
        0 => drop(load(&cache, 0, 8 * KIB).fetch(Fetch::Compress).unwrap()),
        1 => drop(load(&cache, 0, 8 * KIB).fetch(Fetch::DecompressIfInMemory).unwrap()),
        2 => assert_eq!(version_of(&load(&cache, 0, 8 * KIB), 0), 0),
        _ => drop(cache.insert(&random.u64(1..99), [1u8; 300 * KIB])),
    };
    let all_happened = |s: colcache::Stats| {
        [s.compressions_replaced, s.decompressions_replaced, s.evictions].iter().all(|&n| n > 300)
    };
    while_running(4, race, || {
        while !all_happened(cache.stats()) {
            cache.remove(&0).unwrap();
            thread::sleep(std::time::Duration::from_millis(1));
        }
    });
    assert_empties(&cache);
}

/// SnappyData 1040.
#[test]
fn compressing_random_bytes_again_and_again_keeps_usage_flat() {
    let cache = cache(4 * MIB);
    cache.insert(&0, noise(100 * KIB, 1)).unwrap();
    let (buffer, before) = (cache.get(&0).unwrap(), cache.stats().memory.used_bytes);
    for _ in 0..100 {
        assert!(!buffer.fetch(Fetch::Compress).unwrap().is_compressed());
        assert_eq!(cache.stats().memory.used_bytes, before);
    }
    assert_eq!(cache.stats().compressions_rejected, 1);
}

/// Spark 24467.
#[test]
fn a_scan_dropped_after_one_row_leaves_nothing_retained() {
    let cache = cache(MIB);
    let mut scan = (0..100).map(|key| load(&cache, key, 8 * KIB).retain().unwrap()).peekable();
    assert_eq!(scan.peek().unwrap()[0], 0);
    assert!(cache.stats().memory.retained_bytes > 8 * KIB);
    drop(scan);
    assert_eq!(cache.stats().memory.retained_bytes, 0);
}

/// Spark 10705.
#[cfg(feature = "arrow")]
#[test]
fn an_arrow_slice_survives_eviction_overwriting_and_the_cache() {
    use colcache::arrow_array::{Array, UInt64Array};
    let (cache, array) = (cache(MIB), UInt64Array::from(column(0, 1, 64 * KIB)));
    cache.insert(&0, &array).unwrap();
    let slice = cache.get(&0).unwrap().to_arrow().unwrap().slice(100, 10);
    (1..100).for_each(|key| _ = cache.prewarm(&key, noise(64 * KIB, key)));
    cache.insert(&0, noise(64 * KIB, 0)).unwrap();
    cache.resize(0).unwrap();
    let stats = cache.stats();
    assert!(stats.entries == 0 && stats.memory.used_bytes > 64 * KIB);
    drop(cache);
    assert_eq!(slice.to_data(), array.slice(100, 10).to_data());
}

/// moka 169.
#[test]
fn after_a_remove_the_last_handle_frees_with_no_further_call() {
    let cache = cache(4 * MIB);
    let handle = load(&cache, 0, MIB);
    cache.remove(&0).unwrap();
    assert!(cache.stats().memory.used_bytes > MIB);
    drop(handle);
    assert!(cache.stats().memory.used_bytes < KIB);
}

/// CacheLib 20.
#[test]
fn small_values_give_way_to_huge_ones_and_back() {
    let cache = cache(72 * MIB);
    let fill_small = |keys: std::ops::Range<u64>| {
        keys.for_each(|key| assert!(cache.insert(&key, [1u8; 100]).unwrap()));
        assert!(cache.stats().entries > 200_000);
    };
    fill_small(0..300_000);
    let huge = vec![2u8; 64 * MIB];
    for key in [u64::MAX, u64::MAX - 1] {
        assert!(cache.insert(&key, &huge).unwrap());
    }
    fill_small(300_000..700_000);
    assert!(cache.stats().memory.peak_resident_bytes <= 72 * MIB);
}

/// quick_cache 26.
#[test]
fn one_value_may_take_most_of_the_budget() {
    let cache = cache(10 * MIB);
    (0..300).for_each(|key| _ = load(&cache, key, 64 * KIB));
    assert!(cache.insert(&1000, column(1000, 1, 9 * MIB)).unwrap());
    assert_eq!(version_of(&cache.get(&1000).unwrap(), 1000), 1);
}

/// DuckDB 22730.
#[test]
fn a_million_files_leave_a_bounded_table_of_sources() {
    let cache = cache(MIB);
    for file in 0..1_000_000u64 {
        let source = cache.source(file, "v1");
        if file % 4 == 0 {
            assert!(source.insert(&0, b"footer").unwrap());
        }
    }
    let stats = cache.stats();
    assert!(stats.sources == stats.entries && (500..3000).contains(&stats.sources), "{stats:?}");
}

/// RocksDB 11949.
#[test]
fn counters_reconcile_after_resizing_to_zero_and_back_under_load() {
    let cache = cache(4 * MIB);
    let read = |random: &mut fastrand::Rng| {
        let key = random.u64(..200);
        assert_eq!(version_of(&load(&cache, key, 32 * KIB), key), 0);
    };
    while_running(3, read, || {
        for budget in [0, 4 * MIB].repeat(15) {
            cache.resize(budget).unwrap();
            (0..300).for_each(|seed| read(&mut fastrand::Rng::with_seed(seed)));
        }
    });
    let stats = cache.stats();
    let stored: usize =
        (0..200).filter_map(|key| cache.peek(&key)).map(|buffer| buffer.stored_len()).sum();
    assert_eq!(stats.plain_bytes + stats.compressed_bytes, stored as u64);
    assert!(stats.hit_rate() > 0.1 && stats.memory.peak_resident_bytes <= 4 * MIB, "{stats}");
    assert_empties(&cache);
}
