//! The arena's books: which addresses are free, which pages are resident, and what is charged.
//!
//! Every mapped address is in a taken extent, in `warm` (free, on resident pages) or in `cold`
//! (free, whole pages that are not resident). The budget bounds [`Pool::committed`], which counts
//! warm bytes too: the system does not know that they are free.

use super::extents::Extents;
use super::pages::{self, HUGE_PAGE_BYTES, Region, page_size};
use super::slabs::{MAX_SLOT_BYTES, Slabs};
use super::{Extent, poison};
use crate::error::{Error, Result};

/// The heap that the books spend on an extent. Taken ones pay too, though they have no record, so
/// that freeing one never raises the total.
const EXTENT_RECORD_BYTES: usize = 64;
const SLAB_RECORD_BYTES: usize = 80;
/// The most that one allocation adds to the books: a slab, its extent, and two remainders.
const NEW_RECORDS_BYTES: usize = SLAB_RECORD_BYTES + 3 * EXTENT_RECORD_BYTES;
const MIN_REGION_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Pool {
    budget: usize,
    regions: Vec<Region>,
    warm: Extents,
    cold: Extents,
    slabs: Slabs,
    taken_extents: usize,
    /// Bytes of blocks that are out. A slab's free slots are not among them.
    block_bytes: usize,
    /// Bytes of the pages that are not cold.
    resident_bytes: usize,
    /// Heap bytes that others have charged.
    charged_bytes: usize,
    peak_bytes: usize,
}

/// An allocation, and whether some of its pages have yet to be faulted in.
pub(super) struct Taken {
    pub(super) extent: Extent,
    pub(super) fresh: bool,
}

impl Pool {
    pub(super) fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    pub(super) fn budget(&self) -> usize {
        self.budget
    }

    /// All the memory that the pool answers for.
    pub(super) fn committed(&self) -> usize {
        self.resident_bytes + self.charged_bytes + self.record_bytes()
    }

    /// What is committed, less the free space on resident pages.
    pub(super) fn used(&self) -> usize {
        self.block_bytes + self.charged_bytes + self.record_bytes()
    }

    pub(super) fn stranded(&self) -> usize {
        self.resident_bytes - self.block_bytes - self.warm.whole_page_bytes()
    }

    pub(super) fn peak(&self) -> usize {
        self.peak_bytes
    }

    fn record_bytes(&self) -> usize {
        // Each region's last cold range is covered by the region itself, so an idle pool is free.
        let cold = self.cold.count().saturating_sub(self.regions.len());
        (self.taken_extents + self.warm.count() + cold) * EXTENT_RECORD_BYTES
            + self.slabs.count() * SLAB_RECORD_BYTES
    }

    pub(super) fn set_budget(&mut self, budget: usize) -> Result<()> {
        self.budget = budget;
        self.release_excess()
    }

    /// Takes `len` bytes. A multiple of the alignment comes back aligned.
    pub(super) fn take(&mut self, len: usize) -> Result<Taken> {
        let taken =
            if len <= MAX_SLOT_BYTES { self.take_slot(len) } else { self.take_extent(len) }?;
        self.block_bytes += len;
        self.note_peak();
        Ok(taken)
    }

    pub(super) fn put(&mut self, block: Extent) {
        self.block_bytes -= block.len;
        let freed = if block.len <= MAX_SLOT_BYTES { self.slabs.put(block) } else { Some(block) };
        if let Some(extent) = freed {
            self.taken_extents -= 1;
            self.warm.insert(extent);
            // Only a shrink leaves an excess. Pages that will not go stay counted, and the next
            // call tries them again.
            let _ = self.release_excess();
        }
    }

    pub(super) fn charge(&mut self, bytes: usize) -> Result<()> {
        self.make_way(bytes, bytes)?;
        self.charged_bytes += bytes;
        self.note_peak();
        Ok(())
    }

    pub(super) fn discharge(&mut self, bytes: usize) {
        self.charged_bytes -= bytes;
    }

    fn take_slot(&mut self, len: usize) -> Result<Taken> {
        loop {
            if let Some(extent) = self.slabs.take(len) {
                return Ok(Taken { extent, fresh: false });
            }
            let slab = self.take_extent(Slabs::slab_len(len))?;
            self.slabs.add(len, slab.extent);
        }
    }

    fn take_extent(&mut self, len: usize) -> Result<Taken> {
        self.make_way(NEW_RECORDS_BYTES, len)?;
        let mut fresh = false;
        loop {
            if let Some(extent) = self.warm.take(len) {
                self.taken_extents += 1;
                return Ok(Taken { extent, fresh });
            }
            // New pages join the warm ones first, so that blocks pack across page boundaries.
            if self.grow_by_huge_pages(len) {
                continue;
            }
            let page_bytes = len.next_multiple_of(page_size());
            self.make_way(page_bytes + NEW_RECORDS_BYTES, len)?;
            let pages = self.take_cold(page_bytes)?;
            self.resident_bytes += pages.len;
            self.warm.insert(pages);
            fresh = true;
        }
    }

    /// Does so only with budget to spare, and once the pool has shown that it is not a small one.
    fn grow_by_huge_pages(&mut self, len: usize) -> bool {
        let bytes = len.next_multiple_of(HUGE_PAGE_BYTES);
        let spare = self.budget.saturating_sub(self.committed());
        // Faulting in more would hold the lock for long.
        let suits = self.resident_bytes >= HUGE_PAGE_BYTES
            && bytes <= 4 * HUGE_PAGE_BYTES
            && spare >= bytes + HUGE_PAGE_BYTES;
        let Some(range) = suits.then(|| self.cold.take_aligned(bytes, HUGE_PAGE_BYTES)).flatten()
        else {
            return false;
        };
        // Under the lock, or another thread might release free pages that this then brings back.
        pages::populate_huge(range);
        self.resident_bytes += range.len;
        self.warm.insert(range);
        true
    }

    fn take_cold(&mut self, len: usize) -> Result<Extent> {
        loop {
            if let Some(pages) = self.cold.take(len) {
                return Ok(pages);
            }
            // Address space is free, and plenty of it means that a large block never has to evict
            // its way to a contiguous range. Doubling keeps an unused, huge budget cheap to map.
            let mapped: usize = self.regions.iter().map(|region| region.extent().len).sum();
            let wanted = mapped.max(MIN_REGION_BYTES).min(self.budget.saturating_mul(4));
            let usable = wanted.max(len).next_multiple_of(page_size());
            // The spare page keeps ranges of neighbouring mappings from merging.
            let region = Region::map(usable + page_size())?;
            self.cold.insert(Extent { start: region.extent().start, len: usable });
            poison::forbid(region.extent());
            self.regions.push(region);
        }
    }

    /// Releases free pages until `bytes` more can be committed.
    fn make_way(&mut self, bytes: usize, requested: usize) -> Result<()> {
        loop {
            let excess = self.committed().saturating_add(bytes).saturating_sub(self.budget);
            if excess == 0 {
                return Ok(());
            }
            if excess > self.warm.whole_page_bytes() {
                return Err(Error::Full { requested, used: self.used(), budget: self.budget });
            }
            self.release_some(excess)?;
        }
    }

    fn release_excess(&mut self) -> Result<()> {
        while self.committed() > self.budget && self.warm.whole_page_bytes() > 0 {
            self.release_some(self.committed() - self.budget)?;
        }
        Ok(())
    }

    fn release_some(&mut self, bytes: usize) -> Result<()> {
        if let Some(free) = self.warm.take_pages(bytes.next_multiple_of(page_size())) {
            pages::release(free).inspect_err(|_| self.warm.insert(free))?;
            self.resident_bytes -= free.len;
            self.cold.insert(free);
        }
        Ok(())
    }

    fn note_peak(&mut self) {
        self.peak_bytes = self.peak_bytes.max(self.committed());
    }
}

#[cfg(test)]
mod tests;
