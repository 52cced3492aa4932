//! The disk tier on real files. The tests on a simulated disk are in `src/cache/disk/tests.rs`.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use colcache::{Cache, Codec, Compression, Error, Fetch, OffsetLog};
use tempfile::TempDir;

use crate::support::*;

const CHUNK: usize = 32 * KIB;

pub fn open(dir: &Path, memory: usize, cap: usize) -> Cache<u64> {
    Cache::builder().memory(memory).disk(dir, cap as u64).build().unwrap()
}

fn fill(cache: &Cache<u64>, keys: u64) {
    (0..keys).for_each(|key| assert!(cache.insert(&key, column(key, 1, CHUNK)).unwrap()));
}

fn hits(cache: &Cache<u64>, keys: u64) -> usize {
    (0..keys)
        .filter_map(|key| cache.get(&key).map(|found| assert_eq!(version_of(&found, key), 1)))
        .count()
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let mut segments: Vec<_> = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    segments.sort();
    segments
}

#[test]
fn evicted_values_go_to_the_disk_compressed_and_come_back() {
    let dir = TempDir::new().unwrap();
    let cache = open(dir.path(), 2 * MIB, 64 * MIB);
    fill(&cache, 1000);
    assert!(cache.flush());
    let disk = cache.stats().disk;
    assert!(disk.writes > 900 && disk.written_bytes < disk.writes * CHUNK as u64 / 4, "{disk:?}");
    assert_eq!(hits(&cache, 1000), 1000);
    let stats = cache.stats();
    assert!(
        stats.disk_hits > 900
            && stats.disk.writes <= 1000
            && stats.memory.peak_resident_bytes <= 2 * MIB,
        "{stats:?}"
    );
}

#[test]
fn a_load_is_spilled_from_its_second_request() {
    let dir = TempDir::new().unwrap();
    let cache = open(dir.path(), 8 * MIB, 64 * MIB);
    let pass = || (0..4000).for_each(|key| _ = (load(&cache, key, CHUNK), cache.flush()));
    pass();
    assert_eq!(cache.stats().disk.writes, 0);
    pass();
    let loads = cache.stats().loads;
    pass();
    assert!(cache.stats().loads - loads < 40, "{:?}", cache.stats());
}

#[test]
fn values_too_large_for_the_queue_are_spilled_too() {
    let dir = TempDir::new().unwrap();
    let cache = open(dir.path(), 16 * MIB, 256 * MIB);
    (0..12).for_each(|key| assert!(cache.insert(&key, noise(3 * MIB, key)).unwrap()));
    (0..12).for_each(|key| {
        assert!(*cache.get(&key).unwrap().retain().unwrap() == noise(3 * MIB, key))
    });
    assert_eq!(cache.stats().heap_fallbacks, 0);
}

#[test]
fn the_fetch_modes_on_a_value_that_is_only_on_the_disk() {
    let dir = TempDir::new().unwrap();
    fill(&open(dir.path(), 16 * MIB, 64 * MIB), 2000);
    let cache = open(dir.path(), 4 * MIB, 64 * MIB);
    let is_compressed =
        |key, request| cache.fetch(&key, request).unwrap().map(|pin| pin.is_compressed());
    assert_eq!(
        (is_compressed(1040, Fetch::DecompressIfInMemory), cache.stats().disk_hits),
        (None, 0)
    );
    assert_eq!(is_compressed(1040, Fetch::Original), Some(true));
    assert_eq!(is_compressed(1041, Fetch::Compress), Some(true));
    assert_eq!(is_compressed(1042, Fetch::Decompress), Some(false));
    assert_eq!(is_compressed(1040, Fetch::DecompressIfInMemory), Some(false));
    assert_eq!((is_compressed(9999, Fetch::Decompress), cache.stats().disk_hits), (None, 3));
}

#[test]
fn closing_saves_memory_too_and_dropping_only_what_was_evicted() {
    let dir = TempDir::new().unwrap();
    fill(&open(dir.path(), 2 * MIB, 64 * MIB), 200);
    let cache = open(dir.path(), 2 * MIB, 64 * MIB);
    assert!((120..190).contains(&hits(&cache, 200)));
    (0..200).for_each(|key| _ = cache.prewarm(&key, column(key, 1, CHUNK)));
    assert!(matches!(Cache::<u64>::builder().disk(&dir, 1 << 30).build(), Err(Error::Locked(_))));
    cache.close().unwrap();
    assert!(matches!(cache.remove(&0), Err(Error::Closed { .. })));
    assert_eq!(version_of(&load(&cache, 500, KIB), 500), 0);
    assert_eq!(hits(&open(dir.path(), 2 * MIB, 64 * MIB), 200), 200);
}

#[test]
fn what_is_removed_overwritten_invalidated_or_cleared_stays_so() {
    let dir = TempDir::new().unwrap();
    let reopen =
        |cache: Cache<u64>| cache.close().map(|()| open(dir.path(), MIB, 64 * MIB)).unwrap();
    let cache = open(dir.path(), MIB, 64 * MIB);
    fill(&cache, 3);
    for name in ["a", "b"] {
        cache.source(name, 1).insert(&0, column(0, 5, KIB)).unwrap();
    }

    let cache = reopen(cache);
    assert!(cache.remove(&0).unwrap() && cache.insert(&1, column(1, 2, KIB)).unwrap());
    cache.source("a", 1).invalidate().unwrap();
    cache.source("a", 1).insert(&1, column(1, 6, KIB)).unwrap();
    let cache = reopen(cache);
    let versions = |source: &colcache::Source<u64>| {
        [0, 1, 2].map(|key| source.get(&key).map(|found| version_of(&found, key)))
    };
    assert_eq!(versions(&cache), [None, Some(2), Some(1)]);
    assert_eq!(versions(&cache.source("a", 1)), [None, Some(6), None]);
    assert_eq!(versions(&cache.source("b", 1)), [Some(5), None, None]);

    cache.clear().unwrap();
    assert!(segments(dir.path()).is_empty());
    assert_eq!(reopen(cache).stats().disk.entries, 0);
}

#[test]
fn zstd_fits_more() {
    let text = |key: u64| {
        (0..3000)
            .flat_map(|word| format!("word{} ", (key + word * word) % 997).into_bytes())
            .collect::<Vec<_>>()
    };
    let [lz4, zstd] = [Codec::Lz4, Codec::Zstd].map(|codec| {
        let dir = TempDir::new().unwrap();
        let builder = || Cache::<u64>::builder().memory(16 * MIB).disk(&dir, 1 << 30);
        let cache = builder().disk_codec(codec).build().unwrap();
        (0..1000).for_each(|key| _ = cache.prewarm(&key, text(key)));
        assert!(cache.stats().compressed_bytes > 0);
        cache.close().unwrap();
        let reopened = builder().build().unwrap();
        (0..1000)
            .for_each(|key| assert!(*reopened.get(&key).unwrap().retain().unwrap() == text(key)));
        cache.stats().disk.written_bytes
    });
    assert!(zstd < lz4 * 3 / 4, "{zstd} against {lz4}");
}

#[test]
fn a_corrupt_entry_is_a_counted_miss() {
    let dir = TempDir::new().unwrap();
    let cache = open(dir.path(), MIB, 64 * MIB);
    fill(&cache, 50);
    cache.close().unwrap();
    // One byte each of a head, a key and a body.
    let segment = &segments(dir.path())[0];
    let offsets = fs::read(segment.join("ofst")).unwrap();
    for (seq, within) in [(5, 20), (10, 52), (15, 2000)] {
        let start = u64::from_be_bytes(offsets[8 * seq..][..8].try_into().unwrap());
        let flipped = !fs::read(segment.join("data")).unwrap()[(start + within) as usize];
        crate::log::file(segment, "data").write_all_at(&[flipped], start + within).unwrap();
    }
    let cache = open(dir.path(), MIB, 64 * MIB);
    assert_eq!([hits(&cache, 50), hits(&cache, 50)], [47, 47]);
    assert!(cache.stats().disk.corrupt_entries == 3 && cache.stats().disk.is_on);
}

#[test]
fn losing_a_revocation_loses_the_values_that_it_voided() {
    let harms: [fn(&Path); 4] = [
        |segment| fs::remove_dir_all(segment).unwrap(),
        |segment| crate::log::file(segment, "data").set_len(1000).unwrap(),
        |segment| {
            crate::log::FILES.iter().for_each(|name| fs::write(segment.join(name), "").unwrap())
        },
        |segment| fs::write(segment.parent().unwrap().join("colcache.tier"), "").unwrap(),
    ];
    for harm in harms {
        let dir = TempDir::new().unwrap();
        let cache = open(dir.path(), MIB, 2 * MIB);
        fill(&cache, 200);
        assert!(cache.flush() && segments(dir.path()).len() > 3);
        cache.invalidate().and_then(|()| cache.close()).unwrap();
        harm(segments(dir.path()).last().unwrap());
        assert_eq!(hits(&open(dir.path(), MIB, 2 * MIB), 200), 0);
    }
}

/// Velox 17453.
#[test]
fn a_directory_reopened_with_other_settings_gives_no_foreign_bytes() {
    let dir = TempDir::new().unwrap();
    let cache = open(dir.path(), 4 * MIB, 8 * MIB);
    fill(&cache, 1000);
    cache.close().unwrap();

    let pairs = Cache::<(u32, u32)>::builder().disk(&dir, 8 << 20).build().unwrap();
    assert!((0..1000).all(|key| pairs.get(&(key, 0)).is_none() && pairs.get(&(0, key)).is_none()));
    drop(pairs);
    let other = Compression::default().codec(Codec::Zstd).typed(false).min_bytes(MIB);
    assert_eq!(
        hits(&Cache::builder().compression(other).disk(&dir, 1 << 30).build().unwrap(), 1000),
        1000
    );
    assert!((200..480).contains(&hits(&open(dir.path(), 4 * MIB, 2 * MIB), 1000)));
    assert!((50..200).contains(&hits(&open(dir.path(), 100 * KIB, 2 * MIB), 1000)));
    assert_eq!(hits(&open(dir.path(), 0, 0), 1000), 0);
}

/// GreptimeDB 7515.
#[test]
fn long_churn_keeps_the_directory_within_its_cap_private_and_ours_alone() {
    const CAP: usize = 2 * MIB;
    let (dir, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(1));
    let blocks_used = || {
        let files = segments(dir.path())
            .into_iter()
            .flat_map(|segment| crate::log::FILES.map(|name| segment.join(name)));
        let files = files
            .filter_map(|path| fs::metadata(path).ok())
            .inspect(|file| assert_eq!(file.mode() & 0o077, 0));
        files.map(|file| file.len().next_multiple_of(4096) as usize).sum::<usize>()
    };
    fs::write(dir.path().join("notes.txt"), "mine").unwrap();
    let mut guest = None;
    for _ in 0..6 {
        let cache = open(dir.path(), MIB, CAP);
        for step in 0..1500 {
            let (source, key) = (cache.source(random.u8(..20), ()), random.u64(..100));
            match random.u8(..100) {
                0 => source.invalidate().unwrap(),
                _ => _ = source.insert(&key, noise(random.usize(..20 * KIB), key)).unwrap(),
            }
            assert!(step % 10 != 0 || (cache.flush() && blocks_used() <= CAP));
        }
        assert!(blocks_used() > CAP / 2 && cache.stats().disk.errors == 0);
        let guest = guest.get_or_insert_with(|| segments(dir.path())[0].join("guest"));
        fs::File::options().append(true).create(true).open(guest).unwrap();
        cache.close().unwrap();
        assert!(
            segments(dir.path()).iter().rev().take(3).all(|segment| OffsetLog::open_read_only(
                segment
            )
            .unwrap()
            .repairs()
            .is_consistent())
        );
    }
    open(dir.path(), MIB, CAP).clear().unwrap();
    assert!(guest.unwrap().exists() && dir.path().join("notes.txt").exists() && blocks_used() == 0);
}

#[test]
fn a_foreign_marker_or_an_unusable_path_is_refused() {
    let dir = TempDir::new().unwrap();
    let marker = dir.path().join("colcache.tier");
    fs::write(&marker, "someone else's").unwrap();
    let build =
        |dir: &Path| Cache::<u64>::builder().disk(dir, 1 << 30).build().unwrap_err().to_string();
    assert!(
        build(dir.path()).contains("not one of ours") && build(&marker).contains("colcache.tier")
    );
    assert_eq!(fs::read(marker).unwrap(), b"someone else's");
}
