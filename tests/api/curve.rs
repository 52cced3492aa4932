//! The miss-ratio curve against the hit rates of real caches, and the statistics of each source.

use std::path::Path;

use colcache::{Cache, Error, Stats};

use crate::support::*;

const BUDGET: usize = 16 * MIB;

/// Checks the curve of one run against runs with the other budgets, and returns their miss ratios.
fn check(run: impl Fn(&Cache<u64>)) -> [f64; 5] {
    let (error, real) = measure(run);
    assert!(error < 0.03, "{error}");
    real
}

/// The curve's mean error, and the real miss ratios.
fn measure(run: impl Fn(&Cache<u64>)) -> (f64, [f64; 5]) {
    let stats = [1, 2, 4, 8, 16].map(|quarters| {
        let cache = cache(BUDGET / 4 * quarters);
        run(&cache);
        cache.stats()
    });
    let real = stats.map(|stats| 1.0 - stats.hit_rate());
    let curve = stats[2].curve.map(|point| point.miss_ratio());
    assert_eq!(stats[2].curve.map(|p| p.budget_bytes), stats.map(|s| s.memory.budget_bytes));
    let error = real.iter().zip(curve).map(|(real, curve)| (real - curve).abs()).sum::<f64>() / 5.0;
    println!("off by {error:.3}: {curve:.2?} for {real:.2?}");
    (error, real)
}

/// Numbers of so many bits, in a length of its own for each key.
fn value(key: u64, bits: u32, mean_len: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(key);
    (0..random.usize(mean_len / 16..mean_len * 3 / 16))
        .map(|_| random.u64(..) >> (64 - bits))
        .collect()
}

fn read(cache: &Cache<u64>, key: u64, bits: u32, mean_len: usize) {
    cache.get_or_load(&key, || Ok::<_, Error>(value(key, bits, mean_len))).unwrap();
}

fn zipf(keys: u64, requests: usize) -> impl Iterator<Item = u64> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..requests).map(move |_| (keys as f64).powf(random.f64()) as u64)
}

#[test]
fn it_follows_a_loop_that_only_the_largest_budget_holds() {
    let real = check(|cache| (0..8 * 1500).for_each(|turn| read(cache, turn % 1500, 64, 32 * KIB)));
    // LRU would miss every time, up to the last.
    assert!(real[0] > 0.9 && real[3] < 0.5 && real[4] < 0.13, "{real:?}");
}

#[test]
fn it_follows_a_loop_that_is_compressed() {
    let real = check(|cache| (0..8 * 2500).for_each(|turn| read(cache, turn % 2500, 16, 32 * KIB)));
    assert!(real[0] > 0.8 && real[3] < 0.3, "{real:?}");
}

#[test]
fn it_knows_how_values_would_compress_that_never_had_to() {
    for bits in [8, 32, 64] {
        check(|cache| (0..12 * 400).for_each(|turn| read(cache, turn % 400, bits, 32 * KIB)));
    }
}

#[test]
fn it_follows_skewed_requests_for_large_and_small_values() {
    check(|cache| zipf(5000, 30_000).for_each(|key| read(cache, key, 32, 32 * KIB)));
    check(|cache| zipf(300_000, 400_000).for_each(|key| read(cache, key, 64, 512)));
}

#[test]
fn it_follows_gets_inserts_and_removals() {
    check(|cache| {
        for (turn, key) in zipf(3000, 30_000).enumerate() {
            if cache.get(&key).is_none() && key % 5 != 0 {
                cache.insert(&key, value(key, 64, 32 * KIB)).unwrap();
            }
            if turn % 7 == 0 {
                cache.remove(&key).unwrap();
            }
        }
    });
}

#[test]
fn it_follows_sources_that_are_reopened_and_invalidated() {
    // The sample has only some 130 of these keys, and each version draws another.
    let error = |version: u8| {
        measure(|cache| {
            for (turn, file) in (0..40).cycle().take(400).enumerate() {
                let source = cache.source(file, version);
                for key in 0..25 {
                    source.get_or_load(&key, || Ok::<_, Error>(value(key, 64, 32 * KIB))).unwrap();
                }
                if turn % 3 == 0 && file < 20 {
                    source.invalidate().unwrap();
                }
            }
        })
        .0
    };
    assert!((0..8).map(error).sum::<f64>() / 8.0 < 0.03);
}

#[test]
fn it_takes_a_bounded_share_and_its_counts_never_fall() {
    let (cache, mut before) = (cache(BUDGET), Stats::default());
    for key in 0..200_000 {
        read(&cache, key % 150_000, 64, 256);
        if key % 5000 == 0 {
            cache.resize(if key % 20_000 == 0 { BUDGET / 3 } else { BUDGET }).unwrap();
            let stats = cache.stats();
            assert!(
                stats.curve.iter().zip(before.curve).all(|(now, was)| now.misses >= was.misses)
            );
            before = stats;
        }
    }
    // This leaves the curve and the history, which may take a 64th each.
    cache.invalidate().unwrap();
    assert!(cache.stats().memory.used_bytes <= BUDGET / 32);
    assert_empties(&cache);
}

#[test]
fn each_source_tells_its_name_and_its_memory() {
    let cache = cache(6 * MIB);
    let large = cache.source(Path::new("t//größe.parquet"), ("etag", -7, [1, 300]));
    let small = cache.source((3, "b"), ());
    let _empty = cache.source("nothing", 1);
    (0..3000).for_each(|key| assert!(large.prewarm(&key, column(key, 0, 4 * KIB)).unwrap()));
    small.insert(&0, [0u8; 100]).unwrap();
    cache.insert(&0, [0u8; 10]).unwrap();

    let (sources, stats) = (cache.source_stats(), cache.stats());
    let kept = stats.entries - 2;
    let names: Vec<_> = sources.iter().map(|s| (&*s.name, &*s.version, s.entries)).collect();
    assert_eq!(names, [("t/größe.parquet", "etag -7 1 300", kept), ("3 b", "", 1), ("", "", 1)]);
    let [large, ..] = &sources[..] else { unreachable!() };
    assert_eq!(large.plain_bytes + 110, stats.plain_bytes);
    assert_eq!(large.compressed_bytes, stats.compressed_bytes);
    assert_eq!(large.plain_bytes + large.compressed_plain_bytes, (kept * 4 * KIB) as u64);
    assert!(large.plain_bytes > 0 && large.compressed_bytes > 0);
    assert!(large.bytes.abs_diff(stats.memory.used_bytes as u64) < large.bytes / 10);
}
