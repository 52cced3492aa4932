//! Checks the budget against what the process really holds.
//!
//! The heap and the resident size are the whole process's, so this is one test in its own binary.
#![cfg(feature = "arrow")]

use std::alloc::System;
use std::sync::Arc;

use cap::Cap;
use colcache::arrow_array::*;
use colcache::{Arena, BufferFactory, Cache, Compression, Fetch, Fill};

const MIB: usize = 1 << 20;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[test]
fn the_budget_covers_what_the_process_holds() {
    encoders_take_no_more_heap_than_they_charge();
    a_dictionary_goes_in_without_a_copy_of_its_keys();
    // A sanitizer's own memory would count as ours.
    if cfg!(all(target_os = "linux", not(colcache_asan))) {
        resident_memory_follows_the_budget();
    }
}

/// Runs `work`, and returns the most that it added to the heap.
fn peak_heap_of(work: impl FnOnce()) -> usize {
    // The allocator's high-water mark never falls, so first bring the heap up to it.
    let _ballast = Vec::<u8>::with_capacity(HEAP.max_allocated() - HEAP.allocated());
    let before = HEAP.allocated();
    work();
    HEAP.max_allocated() - before
}

fn a_dictionary_goes_in_without_a_copy_of_its_keys() {
    let keys = Int8Array::from(vec![1; MIB]);
    let array = DictionaryArray::new(keys, Arc::new(StringArray::from(vec!["unused", "used"])));
    let buffers = BufferFactory::in_arena(&Arena::new(4 * MIB));
    assert!(peak_heap_of(|| drop(buffers.create(&array).unwrap())) < MIB / 16);
}

fn encoders_take_no_more_heap_than_they_charge() {
    fastrand::seed(1);
    let word = |among: u64| format!("{:x} ", fastrand::u64(..among).wrapping_mul(0x9e37_79b9));
    for rows in [2000, 8192, 100_000] {
        let texts = |words: usize, among| {
            (0..rows).map(move |_| (0..words).map(|_| word(among)).collect::<String>())
        };
        let runs =
            (0..rows as i64).map(|row| (row / 3 * 7919 % 2500).wrapping_mul(0x2545_f491_4f6c_dd1d));
        let arrays: [ArrayRef; 9] = [
            Arc::new(Int8Array::from_iter_values((0..rows).map(|_| fastrand::i8(..) & 0x51))),
            Arc::new(Int64Array::from_iter_values(runs.clone())),
            Arc::new(Decimal128Array::from_iter_values(runs.map(|value| i128::from(value) << 20))),
            Arc::new(Float64Array::from_iter_values(
                (0..rows).map(|_| f64::from(fastrand::u16(..999)) * 12.5),
            )),
            Arc::new(StringArray::from_iter_values(texts(1, 5000))),
            Arc::new(StringArray::from_iter_values(texts(5, 50))),
            Arc::new(StringViewArray::from_iter_values(texts(1, 5000))),
            Arc::new(StringViewArray::from_iter_values(texts(2, 100))),
            Arc::new(BinaryArray::from_iter_values(
                (0..rows).map(|_| fastrand::u128(..).to_le_bytes()),
            )),
        ];
        for array in arrays {
            let arena = Arena::new(256 * MIB);
            let buffers = BufferFactory::in_arena(&arena)
                .compression(Compression::default().max_ratio(0.0))
                .unwrap();
            let buffer = buffers.create(&array).unwrap();
            let before = arena.usage().resident_bytes;
            let taken = peak_heap_of(|| drop(buffer.fetch(Fetch::Compress).unwrap()));
            let charged = arena.usage().peak_resident_bytes - before;
            assert!(
                taken > 0 && taken <= charged,
                "{rows} of {}: took {taken}, charged {charged}",
                array.data_type()
            );
        }
    }
}

fn resident_memory_follows_the_budget() {
    const BUDGET: usize = 96 * MIB;
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    };
    let start = resident();
    let growth = || resident().saturating_sub(start);
    let cache = Cache::<(usize, usize)>::builder().memory(BUDGET).build().unwrap();
    for len in [100, 64 * MIB, 3000, MIB, 100, 40_000] {
        let count = 2 * BUDGET / (len + 200);
        for key in 0..count {
            assert!(cache.insert(&(len, key), Fill::new(len, |_: &mut [u8]| Ok(()))).unwrap());
            assert!(
                key % (count / 50 + 1) != 0 || growth() <= BUDGET + BUDGET / 20 + 8 * MIB,
                "{len}: {}",
                growth()
            );
        }
        assert!(growth() > BUDGET / 2);
    }
    cache.resize(16 * MIB).unwrap();
    assert!(growth() <= 24 * MIB, "{}", growth());
    drop(cache);
    assert!(growth() <= 8 * MIB, "{}", growth());
}
