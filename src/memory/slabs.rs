//! Equal slots for small blocks, so that a free slot costs one bit of bookkeeping.

use std::collections::{BTreeMap, BTreeSet};

use super::{ALIGN, Extent};

/// The largest block that comes from a slab.
pub(super) const MAX_SLOT_BYTES: usize = 1024;

/// One slab spans about this much, or less where its 64-bit map runs out first.
const SLAB_BYTES: usize = 8192;

#[derive(Default)]
pub(super) struct Slabs {
    /// The map of taken slots, by the slab's address.
    taken: BTreeMap<usize, u64>,
    /// `(slot size, address)` of the slabs with a free slot. The lowest fills first, so that the
    /// others can empty and go back to the pool.
    open: BTreeSet<(usize, usize)>,
}

impl Slabs {
    pub(super) fn count(&self) -> usize {
        self.taken.len()
    }

    /// The length of a slab of such slots.
    pub(super) fn slab_len(slot: usize) -> usize {
        (slot_count(slot) * slot).next_multiple_of(ALIGN)
    }

    pub(super) fn add(&mut self, slot: usize, slab: Extent) {
        self.taken.insert(slab.start, 0);
        self.open.insert((slot, slab.start));
    }

    pub(super) fn take(&mut self, slot: usize) -> Option<Extent> {
        let &(_, start) = self.open.range((slot, 0)..(slot + 1, 0)).next()?;
        let taken = self.taken.get_mut(&start)?;
        let index = taken.trailing_ones() as usize;
        *taken |= 1 << index;
        if taken.count_ones() as usize == slot_count(slot) {
            self.open.remove(&(slot, start));
        }
        Some(Extent { start: start + index * slot, len: slot })
    }

    /// Frees a slot, and returns its slab if that is now empty.
    pub(super) fn put(&mut self, slot: Extent) -> Option<Extent> {
        let (&start, taken) = self.taken.range_mut(..=slot.start).next_back()?;
        if taken.count_ones() as usize == slot_count(slot.len) {
            self.open.insert((slot.len, start));
        }
        *taken &= !(1 << ((slot.start - start) / slot.len));
        if *taken != 0 {
            return None;
        }
        self.taken.remove(&start);
        self.open.remove(&(slot.len, start));
        Some(Extent { start, len: Self::slab_len(slot.len) })
    }
}

fn slot_count(slot: usize) -> usize {
    (SLAB_BYTES / slot).min(64)
}
