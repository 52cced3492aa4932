//! The stashes and the gauges.

use super::Lifetime::{Brief, Stored};
use super::*;

const KIB: usize = 1 << 10;

/// Frees a brief block of each length, and gives the bytes that are then stashed.
fn stashed_after(arena: &Arena, lens: &[usize]) -> usize {
    let blocks: Vec<_> = lens.iter().map(|&len| arena.take(len, Brief).unwrap()).collect();
    blocks.into_iter().for_each(|block| arena.put(block, Brief));
    arena.gauge(Gauge::Stashed)
}

#[test]
fn a_stash_keeps_six_blocks_that_are_neither_slots_nor_large() {
    let stashed = |lens: &[usize]| stashed_after(&Arena::new(1024 * KIB), lens);
    let lens = [512, KIB, KIB + 64, 128 * KIB, 128 * KIB + 64];
    assert_eq!(lens.map(|len| stashed(&[len])), [0, 0, KIB + 64, 128 * KIB, 0]);
    assert_eq!(stashed(&[2, 3, 4, 4, 4, 4, 4].map(|len| len * KIB)), 23 * KIB);
}

#[test]
fn a_stashed_block_serves_brief_requests_of_down_to_a_quarter() {
    let arena = Arena::new(1024 * KIB);
    stashed_after(&arena, &[16 * KIB]);
    assert!(arena.usage().used_bytes < KIB);
    let taken = |len, lifetime| arena.take(len, lifetime).unwrap().len;
    for (len, lifetime) in [(4 * KIB - 64, Brief), (16 * KIB + 64, Brief), (8 * KIB, Stored)] {
        assert_eq!(taken(len, lifetime), len);
    }
    assert_eq!((taken(4 * KIB, Brief), arena.gauge(Gauge::Stashed)), (16 * KIB, 0));
}

#[test]
fn stashes_give_way_to_a_request_and_to_a_shrink() {
    let arena = Arena::new(1024 * KIB);
    stashed_after(&arena, &[100 * KIB; 6]);
    arena.take(900 * KIB, Stored).unwrap();
    let blocks = [(); 2].map(|()| arena.take(4 * KIB, Brief).unwrap());
    assert_eq!(stashed_after(&arena, &[8 * KIB]), 8 * KIB);
    arena.resize(1000 * KIB).unwrap();
    assert_eq!(arena.gauge(Gauge::Stashed), 0);

    for (block, over, stashed) in [(blocks[0], 0, 4 * KIB), (blocks[1], KIB, 0)] {
        arena.drain_stashes();
        arena.0.budget.store(arena.usage().used_bytes - over, Ordering::Relaxed);
        arena.put(block, Brief);
        assert_eq!(arena.gauge(Gauge::Stashed), stashed);
    }
}

#[test]
fn what_is_brief_is_not_counted_as_stored() {
    let arena = Arena::new(1024 * KIB);
    let kib = || [arena.stored(), arena.usage().used_bytes].map(|bytes| bytes / KIB);
    let [stored, brief] = [Stored, Brief].map(|lifetime| arena.take(200 * KIB, lifetime).unwrap());
    let mut charges = [Stored, Brief].map(|lifetime| arena.charge(lifetime));
    for (charge, more) in [0, 1, 0, 1].into_iter().zip([10, 20, 30, 5]) {
        charges[charge].raise_to(more * KIB).unwrap();
    }
    assert_eq!((kib(), charges[0].bytes()), ([230, 450], 30 * KIB));
    charges.iter_mut().for_each(|charge| charge.lower_to(25 * KIB));
    arena.put(brief, Brief);
    assert_eq!(kib(), [225, 245]);
    drop(charges);
    arena.put(stored, Stored);
    assert_eq!(kib(), [0, 0]);
}

#[test]
fn a_charge_that_does_not_rise_needs_no_room() {
    let arena = Arena::new(KIB);
    let mut charge = arena.charge(Stored);
    charge.raise_to(KIB).and_then(|()| arena.resize(0)).unwrap();
    assert!(charge.raise_to(KIB).is_ok() && charge.raise_to(KIB + 1).is_err());
}

#[test]
fn pins_on_the_heap_and_free_parts_of_pages_are_told_apart() {
    let (arena, other) = (Arena::new(1024 * KIB), Arena::new(0));
    arena.raise(Gauge::Pinned, 700);
    arena.raise(Gauge::Overflow, 200);
    arena.take(2 * KIB, Stored).unwrap();
    assert_eq!((arena.pinned(), arena.stranded()), (500, pages::page_size() - 2 * KIB));
    assert_eq!(arena.usage().budget_bytes, 1024 * KIB);
    assert!(arena.id() == arena.clone().id() && arena.id() != other.id());
    assert!(format!("{arena:?}").contains("overflow_bytes: 200"));
}
