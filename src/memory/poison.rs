//! Tells AddressSanitizer which bytes of a mapping nobody may touch. `scripts/sanitize` sets the cfg.
#![cfg_attr(colcache_asan, allow(unsafe_code, reason = "calls the sanitizer's runtime"))]

use super::Extent;

#[cfg(colcache_asan)]
// SAFETY: These are the runtime's signatures, and each only reads or writes its shadow memory.
unsafe extern "C" {
    safe fn __asan_poison_memory_region(start: usize, len: usize);
    safe fn __asan_unpoison_memory_region(start: usize, len: usize);
    #[cfg(test)]
    safe fn __asan_address_is_poisoned(address: usize) -> i32;
}

#[inline]
pub(super) fn forbid(_extent: Extent) {
    #[cfg(colcache_asan)]
    __asan_poison_memory_region(_extent.start, _extent.len);
}

#[inline]
pub(super) fn allow(_extent: Extent) {
    #[cfg(colcache_asan)]
    __asan_unpoison_memory_region(_extent.start, _extent.len);
}

#[cfg(all(test, colcache_asan))]
#[test]
fn padding_and_freed_blocks_are_poisoned() {
    let arena = super::Arena::new(1 << 20);
    let space = super::BlockSpace::in_arena(&arena, 5000, super::Lifetime::Stored).unwrap();
    let start = space.as_ptr().addr();
    let poisoned = || [0, 4999, 5000, 9000].map(|at| __asan_address_is_poisoned(start + at));
    assert_eq!(poisoned(), [0, 0, 1, 1]);
    drop(space);
    assert_eq!(poisoned(), [1; 4]);
}
