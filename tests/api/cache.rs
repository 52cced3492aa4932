//! Getting, putting, sources and the budget.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use colcache::{Arena, BufferPin, Cache, ColumnBuffer, Error, Fetch, Fill, Source};

use crate::support::*;

#[test]
fn contains_counts_no_request() {
    let cache = cache(MIB);
    cache.insert(&1, b"one").unwrap();
    assert_eq!([1, 2].map(|key| cache.contains(&key)), [true, false]);
    assert_eq!((cache.stats().hits(), cache.stats().misses), (0, 0));
}

#[test]
fn handles_cross_threads() {
    fn shareable<T: Send + Sync + Clone + 'static>() {}
    shareable::<(Cache<std::rc::Rc<str>>, Source<u64>, ColumnBuffer, BufferPin, Arena)>();
    let cache = cache(MIB);
    std::thread::scope(|scope| scope.spawn(|| cache.clone().insert(&1, column(1, 5, KIB))).join())
        .unwrap()
        .unwrap();
    assert_eq!(version_of(&cache.get(&1).unwrap(), 1), 5);
}

#[test]
fn a_value_is_overwritten_and_removed() {
    let cache = cache(MIB);
    for version in 1..4 {
        assert!(cache.insert(&7, column(7, version, 4 * KIB)).unwrap());
        assert_eq!(version_of(&cache.get(&7).unwrap(), 7), version);
    }
    assert_eq!((cache.stats().entries, cache.stats().plain_bytes), (1, 4096));
    assert_eq!([cache.remove(&7).unwrap(), cache.remove(&7).unwrap()], [true, false]);
    assert!(cache.get(&7).is_none());
}

#[test]
fn keys_are_told_apart_and_borrowed() {
    let pairs = Cache::<(String, Option<String>)>::builder().build().unwrap();
    let keys = [("ab", Some("c")), ("a", Some("bc")), ("abc", Some("")), ("abc", None)];
    let keys = keys.map(|(first, second)| (first.to_owned(), second.map(String::from)));
    keys.iter().zip(0u8..).for_each(|(key, value)| assert!(pairs.insert(key, [value]).unwrap()));
    assert_eq!(keys.map(|key| pairs.get(&key).unwrap().retain().unwrap()[0]), [0, 1, 2, 3]);

    let paths = Cache::<PathBuf>::builder().build().unwrap();
    paths.insert(&PathBuf::from("a/b"), b"x").unwrap();
    assert!(paths.get(Path::new("a//b/")).is_some() && paths.get(Path::new("ab")).is_none());
}

#[test]
fn long_keys_are_charged() {
    let cache = Cache::<String>::builder().memory(MIB).build().unwrap();
    for number in 0..500 {
        assert!(cache.insert(&*format!("{number:>10000}"), b"").unwrap());
    }
    assert!((50..105).contains(&cache.stats().entries));
}

#[test]
fn sources_and_their_versions_are_separate() {
    let cache = cache(MIB);
    let sources =
        [cache.source("a", 1), cache.source("a", 2), cache.source("b", 1), Source::clone(&cache)];
    sources
        .iter()
        .zip(0..)
        .for_each(|(source, version)| _ = source.insert(&0, column(0, version, KIB)));
    let versions =
        || sources.each_ref().map(|source| source.get(&0).map(|found| version_of(&found, 0)));
    assert_eq!(versions(), [0, 1, 2, 3].map(Some));

    cache.source("a", 2).invalidate().unwrap();
    assert_eq!((versions(), cache.stats().plain_bytes), ([Some(0), None, Some(2), Some(3)], 3072));
    sources[1].insert(&0, column(0, 9, KIB)).unwrap();
    drop(sources);
    assert_eq!(version_of(&cache.source(String::from("a"), 2).get(&0).unwrap(), 0), 9);
    assert_empties(&cache);
    assert_eq!(cache.stats().sources, 0);
}

#[test]
fn a_fill_writes_in_place() {
    let (cache, mut address) = (cache(MIB), 0);
    let fill = Fill::new(1000, |values: &mut [u64]| {
        values.copy_from_slice(&column(1, 2, 8000));
        address = values.as_ptr().addr();
        Ok(())
    });
    assert!(cache.insert(&1, fill).unwrap());
    let found = cache.get(&1).unwrap();
    assert_eq!((version_of(&found, 1), found.retain().unwrap().as_ptr().addr()), (2, address));
}

#[test]
fn an_overwrite_that_fails_never_leaves_the_old_value() {
    let overwrites: [fn(&Cache<u64>); 4] = [
        |cache| assert!(!cache.insert(&1, vec![0u8; 2 * MIB]).unwrap()),
        |cache| {
            assert!(matches!(
                cache.insert(&1, Fill::new(9, |_: &mut [u8]| Err(io::Error::other("no")))),
                Err(Error::Io(_))
            ))
        },
        |cache| assert!(cache.insert_serialized(&1, &b"not a buffer"[..]).is_err()),
        |cache| {
            assert!(
                catch_unwind(AssertUnwindSafe(
                    || cache.insert(&1, Fill::new(9, |_: &mut [u8]| panic!()))
                ))
                .is_err()
            )
        },
    ];
    for overwrite in overwrites {
        let cache = cache(MIB);
        [1, 2].iter().for_each(|key| _ = cache.insert(key, b"old"));
        overwrite(&cache);
        assert!(cache.get(&1).is_none() && cache.get(&2).is_some());
        assert_empties(&cache);
    }
}

#[test]
fn any_budget_gives_right_results() {
    for budget in [0, 1, 4096, 20_000, 100_000, MIB, usize::MAX] {
        let cache = cache(budget);
        for key in (0..40).cycle().take(200) {
            assert_eq!(version_of(&load(&cache, key, 100 << (key % 10)), key), 0);
        }
        let stats = cache.stats();
        assert!(stats.memory.peak_resident_bytes <= budget);
        assert!(budget < MIB || (stats.hit_rate() > 0.7 && stats.heap_fallbacks == 0), "{stats}");
        assert!(budget > 0 || stats.heap_fallbacks == 200);
        assert_empties(&cache);
    }
}

#[test]
fn when_readers_hold_the_budget_reads_go_to_the_heap_and_inserts_are_refused() {
    let cache = cache(4 * MIB);
    let pins: Vec<_> = (0..100).map(|key| load(&cache, key, 64 * KIB).retain().unwrap()).collect();
    let stats = cache.stats();
    assert!(stats.entries > 55 && stats.entries as u64 + stats.heap_fallbacks == 100, "{stats}");
    assert!(stats.memory.overflow_bytes > 2 * MIB && stats.memory.peak_resident_bytes <= 4 * MIB);
    assert!(!cache.insert(&200, column(200, 0, 64 * KIB)).unwrap());
    assert_eq!(cache.stats().inserts_refused, 1);
    pins.iter().zip(0..).for_each(|(pin, key)| {
        assert_eq!(pin.as_slice::<u64>().unwrap(), column(key, 0, 64 * KIB))
    });

    drop(pins);
    assert!(cache.insert(&200, column(200, 0, 64 * KIB)).unwrap());
    assert_empties(&cache);
}

#[test]
fn decoded_copies_are_made_room_for_within_the_budget() {
    let cache = cache(8 * MIB);
    (0..600).for_each(|key| _ = cache.prewarm(&key, column(key, 0, 64 * KIB)));
    let pins: Vec<_> = (0..80).map(|key| load(&cache, key, 64 * KIB).retain().unwrap()).collect();
    let stats = cache.stats();
    assert!(stats.memory.retained_bytes >= pins.len() * 64 * KIB && stats.evictions > 0);
    assert!(stats.heap_fallbacks == 0 && stats.memory.peak_resident_bytes <= 8 * MIB, "{stats}");
}

#[test]
fn a_shrink_compresses_before_it_evicts_and_waits_for_pins() {
    let cache = cache(32 * MIB);
    (0..400).for_each(|key| _ = load(&cache, key, 64 * KIB));
    cache.resize(8 * MIB).unwrap();
    let stats = cache.stats();
    assert!(stats.entries == 400 && stats.memory.resident_bytes <= 8 * MIB, "{stats}");

    let pin = cache.get(&399).unwrap().retain().unwrap();
    cache.resize(0).unwrap();
    assert!((64 * KIB..128 * KIB).contains(&cache.stats().memory.resident_bytes));
    drop(pin);
    assert_eq!(cache.stats().memory.resident_bytes, 0);
}

#[test]
fn decompress_if_in_memory_leaves_compressed_what_cannot_stay_plain() {
    let cache = cache(4 * MIB);
    (0..200).for_each(|key| _ = cache.prewarm(&key, column(key, 0, 64 * KIB)));
    let buffer =
        (0..200).filter_map(|key| cache.peek(&key)).find(|b| b.compression_state() == 0).unwrap();
    assert!(buffer.fetch(Fetch::DecompressIfInMemory).unwrap().is_compressed());
    assert!(!buffer.fetch(Fetch::Decompress).unwrap().is_compressed());
    assert_eq!((buffer.compression_state(), cache.stats().decompressions_skipped), (0, 1));

    cache.resize(64 * MIB).unwrap();
    assert!(!buffer.fetch(Fetch::DecompressIfInMemory).unwrap().is_compressed());
    assert_eq!((buffer.compression_state(), cache.stats().decompressions_replaced), (1, 1));
}

#[test]
fn a_source_is_named_by_value_whatever_the_types() {
    let cache = cache(MIB);
    cache.source(Path::new("a/b"), 300u64).insert(&0, b"x").unwrap();
    assert!(cache.source("a/b", 300i16).get(&0).is_some());
    assert!(
        cache.source("a/b", -301).get(&0).is_none()
            && cache.source(("a/b", 300), ()).get(&0).is_none()
    );
}

#[test]
fn a_thread_may_drop_pins_and_caches_as_it_ends() {
    type Held = (BufferPin, ColumnBuffer, Cache<u64>);
    thread_local!(static HELD: std::cell::Cell<Option<Held>> = const { std::cell::Cell::new(None) });
    let cache = cache(MIB);
    let shared = cache.clone();
    let hold = move || {
        HELD.set(None);
        let buffer = load(&shared, 0, 64 * KIB);
        HELD.set(Some((buffer.fetch(Fetch::Compress).unwrap(), buffer, shared)));
    };
    std::thread::spawn(hold).join().unwrap();
    assert_empties(&cache);
}

#[test]
fn small_values_survive_a_modest_shrink_and_make_way_for_large_ones() {
    for len in [100, 1000, 2000, 9000] {
        let cache = cache(16 * MIB);
        let keys = 0..(16 * MIB / len) as u64;
        keys.clone().for_each(|key| _ = cache.insert(&key, noise(len, key)));
        let before = cache.stats().entries;
        cache.resize(12 * MIB).unwrap();
        assert!(cache.stats().entries > before * 2 / 3, "{len}: {before}, then {}", cache.stats());

        keys.clone().filter(|key| key % 20 != 0).for_each(|key| _ = cache.remove(&key));
        (1 << 40..).take(200).for_each(|key| _ = cache.insert(&key, noise(64 * KIB, key)));
        assert!(cache.stats().plain_bytes > 9 * MIB as u64, "{len}: {}", cache.stats());
        let intact = |key| {
            cache.get(&key).map(|found| assert_eq!(*found.retain().unwrap(), noise(len, key)))
        };
        assert!(keys.filter_map(intact).count() > before / 40);
        assert_empties(&cache);
    }
}

#[test]
fn a_value_that_cannot_fit_evicts_nothing_and_one_that_can_is_cached() {
    let cache = cache(16 * MIB);
    let held = load(&cache, 0, 9 * MIB);
    (1..100).for_each(|key| _ = load(&cache, key, 32 * KIB));
    assert!(!cache.insert(&100, noise(8 * MIB, 1)).unwrap());
    assert_eq!(cache.stats().entries, 100);
    drop(held);
    assert!(cache.insert(&100, noise(16 * MIB * 97 / 100, 1)).unwrap());
}
