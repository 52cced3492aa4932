//! What stays, and what stays plain.

use std::ops::Range;

use colcache::{Cache, Compression, Fetch};

use crate::support::*;

const CHUNK: usize = 32 * KIB;

/// Reads the keys once, and returns the hit rate.
fn pass(cache: &Cache<u64>, keys: Range<u64>) -> f64 {
    let (before, count) = (cache.stats().hits(), keys.end - keys.start);
    keys.for_each(|key| _ = load(cache, key, CHUNK).retain().unwrap());
    (cache.stats().hits() - before) as f64 / count as f64
}

fn plain_only(budget: usize) -> Cache<u64> {
    Cache::builder()
        .memory(budget)
        .compression(Compression::default().min_bytes(usize::MAX))
        .build()
        .unwrap()
}

#[test]
fn nothing_is_compressed_while_there_is_room() {
    let cache = cache(8 * MIB);
    assert_eq!([(); 4].map(|()| pass(&cache, 0..200)), [0.0, 1.0, 1.0, 1.0]);
    assert_eq!((cache.stats().compressions_replaced, cache.stats().compressed_hits), (0, 0));
}

#[test]
fn a_loop_of_four_budgets_is_warm_from_the_third_pass_and_encodes_once() {
    let cache = cache(8 * MIB);
    pass(&cache, 0..1000);
    assert_eq!(cache.stats().compressions_replaced, 0);
    pass(&cache, 0..1000);
    assert!([(); 6].map(|()| pass(&cache, 0..1000)).iter().all(|&rate| rate >= 0.99));
    let stats = cache.stats();
    assert!(stats.compressions_replaced < 1050 && stats.compressions_skipped == 0, "{stats:?}");
    assert_eq!(stats.heap_fallbacks, 0);
}

#[test]
fn a_prewarm_counts_as_a_second_request() {
    let cache = cache(8 * MIB);
    (0..1000).for_each(|key| assert!(cache.prewarm(&key, column(key, 0, CHUNK)).unwrap()));
    assert!(pass(&cache, 0..1000) >= 0.99);
}

#[test]
fn a_scan_that_is_never_repeated_neither_encodes_nor_displaces() {
    let cache = cache(8 * MIB);
    (0..3).for_each(|_| _ = pass(&cache, 0..200));
    // Each chunk is read twice in a burst, as by a filter and then a projection.
    for key in 1000..6000 {
        assert_eq!([pass(&cache, key..key + 1), pass(&cache, key..key + 1)], [0.0, 1.0]);
    }
    assert!(cache.stats().compressions_replaced < 10, "{:?}", cache.stats());
    assert!(pass(&cache, 0..200) >= 0.98);
}

#[test]
fn a_loop_larger_than_the_cache_keeps_a_stable_part() {
    let cache = plain_only(8 * MIB);
    let rates = [(); 12].map(|()| pass(&cache, 0..1000));
    assert!(rates[2..].iter().all(|&rate| rate > 0.2), "{rates:?}");
}

#[test]
fn a_new_working_set_displaces_an_old_one() {
    let cache = plain_only(8 * MIB);
    (0..5).for_each(|_| _ = pass(&cache, 0..220));
    let rates = [(); 10].map(|()| pass(&cache, 1000..1220));
    assert!(rates[9] > 0.95, "{rates:?}");
}

#[test]
fn maintenance_raises_the_count_before_it_encodes_and_a_read_resets_it() {
    let cache = cache(8 * MIB);
    (0..300).for_each(|key| _ = cache.prewarm(&key, column(key, 0, CHUNK)));
    let aged: Vec<_> =
        (0..300).filter_map(|key| cache.peek(&key)).filter(|b| b.compression_state() > 1).collect();
    assert!(!aged.is_empty() && cache.stats().compressions_skipped == 0);
    aged[0].retain().unwrap();
    assert_eq!(aged[0].compression_state(), 1);
}

#[test]
fn spare_room_goes_to_the_hot_and_the_slow_to_decode() {
    let cache = cache(16 * MIB);
    let (hot, slow) = (0..20, 20..60);
    let text = |key: u64| noise(CHUNK / 8, key).repeat(8);
    slow.clone().for_each(|key| _ = cache.prewarm(&key, text(key)));
    hot.clone().chain(60..1500).for_each(|key| _ = cache.prewarm(&key, column(key, 0, CHUNK)));
    (0..60)
        .for_each(|key| (0..3).for_each(|_| _ = cache.peek(&key).unwrap().fetch(Fetch::Compress)));
    for start in (0..1500).step_by(100).cycle().take(120) {
        pass(&cache, start..start + 100);
        pass(&cache, hot.clone());
    }
    let is_plain = |key| cache.peek(&key).unwrap().compression_state() > 0;
    let left: Vec<_> = hot.chain(slow).filter(|&key| !is_plain(key)).collect();
    assert!(left.is_empty(), "{left:?} stayed compressed: {:?}", cache.stats());
}

#[test]
fn many_threads_in_a_loop_too_large_even_compressed_settle_on_a_stable_part() {
    let cache = cache(4 * MIB);
    let threaded_pass = || {
        let (before, cache) = (cache.stats(), &cache);
        std::thread::scope(|scope| {
            (0..8)
                .for_each(|part| _ = scope.spawn(move || pass(cache, part * 250..part * 250 + 250)))
        });
        let after = cache.stats();
        (after.hits() - before.hits(), after.compressions_replaced - before.compressions_replaced)
    };
    let (hits, compressions) = [(); 6].map(|()| threaded_pass())[5];
    assert!(hits > 400 && compressions < 300, "{hits} hits, {compressions} compressions");
}

#[test]
fn keys_that_come_back_soon_displace_those_that_were_hot_long_ago() {
    let cache = plain_only(8 * MIB);
    (0..20).for_each(|_| _ = pass(&cache, 0..220));
    let rates = [(); 8].map(|()| pass(&cache, 1000..1100));
    assert!(rates[7] > 0.9, "{rates:?}");
}

#[cfg(feature = "arrow")]
mod arrays {
    use std::io;
    use std::sync::Arc;

    use colcache::ColumnBuffer;
    use colcache::arrow_array::types::Int64Type;
    use colcache::arrow_array::{Array, ArrayRef, ListArray, StringViewArray, UInt64Array};

    use super::*;

    /// The buffer, and whether it gives the loader's own memory back.
    fn load_array(cache: &Cache<u64>, key: u64, bytes: usize) -> (ColumnBuffer, bool) {
        let array: ArrayRef = Arc::new(UInt64Array::from(column(key, 0, bytes)));
        let buffer = cache.get_or_load(&key, || io::Result::Ok(&array)).unwrap();
        let found = buffer.to_arrow().unwrap();
        assert_eq!(&found, &array);
        (buffer, found.to_data().ptr_eq(&array.to_data()))
    }

    fn passed(cache: &Cache<u64>, keys: Range<u64>) -> usize {
        keys.filter(|&key| load_array(cache, key, CHUNK).1).count()
    }

    #[test]
    fn a_scan_without_bursts_is_not_copied_and_is_still_warm_from_its_third_run() {
        let cache = cache(8 * MIB);
        assert_eq!(passed(&cache, 0..200), 0);
        let uncopied = passed(&cache, 200..1000);
        assert!(uncopied > 600 && cache.stats().loads_passed == uncopied as u64, "{uncopied}");
        passed(&cache, 0..1000);
        let before = cache.stats().hits();
        passed(&cache, 0..1000);
        assert!(cache.stats().hits() - before >= 990 && cache.stats().heap_fallbacks == 0);
    }

    #[test]
    fn one_burst_brings_the_window_back() {
        let cache = cache(8 * MIB);
        passed(&cache, 0..1000);
        let before = cache.stats().loads;
        (1000..1500).for_each(|key| _ = [key; 2].map(|key| passed(&cache, key..key + 1)));
        assert_eq!(cache.stats().loads - before, 501);
    }

    #[test]
    fn an_uncopied_array_gives_the_same_bytes_and_holds_nothing_afterwards() {
        let cache = cache(8 * MIB);
        passed(&cache, 0..1000);
        let (buffer, uncopied) = load_array(&cache, 1000, CHUNK);
        let expected = ColumnBuffer::new(buffer.to_arrow().unwrap()).unwrap();
        assert!(uncopied && cache.peek(&1000).is_none());
        let pin = buffer.retain().unwrap();
        assert_eq!(*pin, *expected.retain().unwrap());
        assert_eq!((buffer.plain_len(), buffer.retain_count()), (pin.len(), 1));
        assert_eq!(serialize(&buffer), serialize(&expected));
        drop((pin, buffer));
        assert_empties(&cache);
    }

    #[test]
    fn a_large_load_displaces_nothing_until_it_is_asked_for_again() {
        let cache = cache(16 * MIB);
        (0..2).for_each(|_| _ = passed(&cache, 0..470));
        let before = cache.stats();
        assert!(load_array(&cache, 1000, 2 * MIB).1);
        assert_eq!(
            (cache.stats().entries, cache.stats().plain_bytes),
            (before.entries, before.plain_bytes)
        );
        passed(&cache, 0..470);
        assert!(!load_array(&cache, 1000, 2 * MIB).1 && cache.peek(&1000).is_some());
        assert!(load_array(&cache, 1001, 20 * MIB).1 && cache.stats().heap_fallbacks == 0);
    }

    #[test]
    fn what_cannot_be_kept_evicts_nothing_however_often_it_is_loaded_or_retained() {
        let cache = cache(16 * MIB);
        passed(&cache, 0..400);
        for _ in 0..6 {
            load_array(&cache, 1000, 15 * MIB + MIB / 2).0.retain().unwrap();
        }
        assert_eq!((cache.stats().entries, cache.stats().heap_fallbacks), (400, 6));
    }

    #[test]
    fn a_load_weighs_what_its_own_rows_show() {
        let cache = cache(MIB);
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(
            (0..300_000).map(|row| Some([Some(row)])),
        );
        cache.get_or_load(&0, || io::Result::Ok(lists.slice(5, 1000))).unwrap();
        assert!(cache.peek(&0).is_some());
        let long = StringViewArray::from_iter_values((0..1000).map(|row| format!("{row:2000}")));
        cache.get_or_load(&1, || io::Result::Ok(long)).unwrap();
        let stats = cache.stats();
        assert!(stats.loads_passed == 1 && stats.miss_bytes > 2_000_000, "{stats:?}");
    }
}
