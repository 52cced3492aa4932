//! The books against a recount, and the pool at the edges of its budget.

use super::*;
use crate::memory::{ALIGN, fault};

/// Checks the books against the blocks and charges that the test holds.
fn recount(pool: &Pool, blocks: &[Extent], charged: usize) {
    assert_eq!(pool.block_bytes, blocks.iter().map(|block| block.len).sum::<usize>());
    assert_eq!(pool.charged_bytes, charged);
    let mapped: usize = pool.regions.iter().map(|r| r.extent().len - page_size()).sum();
    let cold: usize = pool.cold.iter().map(|extent| extent.len).sum();
    assert_eq!(pool.resident_bytes, mapped - cold);
    let large = blocks.iter().filter(|block| block.len > MAX_SLOT_BYTES).count();
    assert_eq!(pool.taken_extents, large + pool.slabs.count());

    let mut all: Vec<_> = pool.warm.iter().chain(pool.cold.iter()).collect();
    all.extend(blocks);
    all.sort_by_key(|extent| extent.start);
    assert!(all.windows(2).all(|pair| pair[0].end() <= pair[1].start), "ranges overlap");
}

/// Runs random takes, puts and charges, and returns how many met a failing system call.
fn churn(seed: u64, steps: usize) -> usize {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut pool = Pool::new(2 << 20);
    let (mut blocks, mut charged, mut failures) = (Vec::new(), 0, 0);
    for _ in 0..steps {
        let scale = rng.u32(1..14);
        let len = rng.usize(1..1 << scale) * ALIGN;
        let outcome = match rng.u8(..10) {
            0..5 => pool.take(len).map(|taken| blocks.push(taken.extent)),
            5..9 if !blocks.is_empty() => {
                pool.put(blocks.swap_remove(rng.usize(..blocks.len())));
                Ok(())
            }
            _ => {
                pool.discharge(std::mem::take(&mut charged));
                pool.charge(len).map(|()| charged = len)
            }
        };
        failures += usize::from(matches!(outcome, Err(Error::System { .. })));
        recount(&pool, &blocks, charged);
        assert!(pool.committed() <= pool.budget);
        assert!(blocks.iter().all(|block| block.start % ALIGN == 0));
    }
    assert!(pool.peak() > pool.budget * 9 / 10 && pool.peak() <= pool.budget);
    blocks.into_iter().for_each(|block| pool.put(block));
    pool.discharge(charged);
    pool.set_budget(0).unwrap();
    assert_eq!(pool.committed(), 0);
    failures
}

#[test]
fn random_operations_keep_the_books_and_the_budget() {
    for seed in 0..10 {
        assert_eq!(churn(seed, 2000), 0);
    }
}

#[test]
fn a_failing_system_call_is_an_error_and_is_rolled_back() {
    for nth in 0..20 {
        fault::fail_after(nth);
        assert_eq!(churn(1, 1000), 1);
        assert!(fault::struck());
    }
}

#[test]
fn blocks_pack_across_page_boundaries() {
    let mut pool = Pool::new(64 << 20);
    for _ in 0..1000 {
        pool.take(4096 + ALIGN).unwrap();
    }
    assert!(pool.stranded() <= 4 * page_size());
    assert!(pool.resident_bytes <= pool.block_bytes + HUGE_PAGE_BYTES);
}

#[test]
fn records_are_charged_and_no_budget_is_exceeded_by_a_byte() {
    let page = page_size();
    for len in [ALIGN, page - ALIGN, page] {
        let fits = |&budget: &usize| {
            let mut pool = Pool::new(budget);
            let fitted = pool.take(len).is_ok();
            assert!(pool.peak() <= budget);
            fitted
        };
        assert_eq!((0..2 * page).step_by(16).find(fits), Some(page + 80 + 3 * 64), "{len}");
    }
    let mut pool = Pool::new(1 << 20);
    let blocks = [page, page, page, ALIGN].map(|len| pool.take(len).unwrap().extent);
    let slab_remainder = usize::from(Slabs::slab_len(ALIGN) < page);
    let records = (4 + slab_remainder) * 64 + 80;
    assert_eq!((pool.used(), pool.committed()), (3 * page + ALIGN + records, 4 * page + records));
    // A hole has a record, whether or not its page is resident.
    pool.put(blocks[1]);
    assert_eq!((pool.record_bytes(), pool.stranded()), (records, page - ALIGN));
    pool.set_budget(0).unwrap();
    assert_eq!(pool.committed(), 3 * page + records);
}

#[test]
fn free_pages_are_released_only_when_and_as_far_as_that_helps() {
    let page = page_size();
    let mut pool = Pool::new(100 * page);
    let block = pool.take(20 * page).unwrap();
    pool.put(block.extent);
    assert!(block.fresh && !pool.take(4 * page).unwrap().fresh);

    let spare = pool.budget - pool.committed();
    assert!(matches!(pool.charge(spare + 16 * page + 1), Err(Error::Full { .. })));
    assert_eq!(pool.resident_bytes, 20 * page);
    pool.charge(spare + 16 * page).unwrap();
    assert_eq!(pool.resident_bytes, 4 * page);
    pool.discharge(spare + 16 * page);

    let block = pool.take(16 * page).unwrap().extent;
    pool.put(block);
    for (less, pages) in [(0, 20), (2 * page + 1, 17)] {
        pool.set_budget(pool.committed() - less).unwrap();
        assert_eq!(pool.resident_bytes, pages * page);
    }
}

#[test]
fn huge_pages_need_a_large_pool_a_modest_block_and_budget_to_spare() {
    const HUGE: usize = HUGE_PAGE_BYTES;
    let growth = |resident: usize, spare: usize, len: usize| {
        let mut pool = Pool::new(1 << 30);
        pool.take(resident).unwrap();
        pool.budget = pool.committed() + spare;
        pool.take(len).unwrap();
        pool.resident_bytes - resident
    };
    let page = page_size();
    assert_eq!([HUGE - page, HUGE].map(|resident| growth(resident, 2 * HUGE, page)), [page, HUGE]);
    assert_eq!(growth(HUGE, 2 * HUGE - 1, page), page);
    let lens = [3 * HUGE + page, 4 * HUGE + page];
    assert_eq!(lens.map(|len| growth(HUGE, 20 * HUGE, len)), [4 * HUGE, lens[1]]);
}

#[test]
fn address_space_doubles_from_64_mib_up_to_four_budgets() {
    let regions = |budget: usize, mib: &[usize]| {
        let mut pool = Pool::new(budget << 20);
        mib.iter().for_each(|mib| _ = pool.take_cold(mib << 20).unwrap());
        pool.regions.iter().map(|region| region.extent().len >> 20).collect::<Vec<_>>()
    };
    assert_eq!(regions(1000, &[60, 60, 60, 500]), [64, 64, 128, 500]);
    assert_eq!(regions(2, &[1]), [8]);
}
