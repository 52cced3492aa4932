//! The pool behind a lock, with a few recently freed blocks kept aside for each thread.
//!
//! No two of its locks are ever held together.

use std::fmt;

use smallvec::SmallVec;

use super::pool::Pool;
use super::slabs::MAX_SLOT_BYTES;
use super::{Extent, pages};
use crate::error::{Error, Result};
use crate::sync::hint::AtomicUsize;
use crate::sync::{Arc, CachePadded, Mutex, Ordering, PerThread, Tally};

const STASH_BLOCKS: usize = 6;
/// A stashed block serves requests down to this fraction of its size.
const STASH_STRETCH: usize = 4;

/// Off-heap memory under a hard budget.
///
/// The budget covers the blocks in use, free pages that are still resident, and the heap that
/// goes to bookkeeping and scratch space. Clones share one arena, and it lives until the last
/// buffer in it is gone. Every [`Cache`](crate::Cache) has its own; name one yourself to hold
/// buffers outside a cache, with [`BufferFactory::in_arena`](crate::BufferFactory::in_arena).
#[derive(Clone)]
pub struct Arena(Arc<Shared>);

#[derive(Default)]
struct Shared {
    pool: CachePadded<Mutex<Pool>>,
    /// Copies of the pool's figures, for readers that cannot afford its lock.
    used: CachePadded<AtomicUsize>,
    budget: AtomicUsize,
    /// The part of `used` that is brief: copies, scratch space and the stashes.
    brief: AtomicUsize,
    stashes: PerThread<Stash>,
    gauges: Tally<3>,
}

/// One thread's recently freed blocks, oldest first. The pool still counts them as taken.
type Stash = Mutex<SmallVec<[Extent; STASH_BLOCKS]>>;

#[derive(Clone, Copy)]
pub(super) enum Gauge {
    Stashed,
    Pinned,
    Overflow,
}

/// How long memory is expected to be in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    /// A block gets exactly its size, by best fit.
    Stored,
    /// A block is the one that this thread freed last, which is still in the CPU's cache.
    Brief,
}

/// A snapshot of an [`Arena`]'s memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArenaUsage {
    /// The limit.
    pub budget_bytes: usize,
    /// Buffers, temporary copies, scratch space and bookkeeping.
    pub used_bytes: usize,
    /// `used_bytes` plus free space on resident pages. This is what the budget bounds. It is
    /// above the budget only while readers hold more than a shrink left room for.
    pub resident_bytes: usize,
    /// The highest `resident_bytes` so far.
    pub peak_resident_bytes: usize,
    /// The bytes that pins hold, overflow included.
    pub retained_bytes: usize,
    /// Copies on the heap, outside the budget, that were made because there was no room.
    pub overflow_bytes: usize,
}

impl Arena {
    /// An arena that holds at most `budget_bytes`. It maps nothing until it is used.
    pub fn new(budget_bytes: usize) -> Self {
        Self(Arc::new(Shared {
            pool: CachePadded::new(Mutex::new(Pool::new(budget_bytes))),
            budget: AtomicUsize::new(budget_bytes),
            ..Shared::default()
        }))
    }

    /// Changes the budget. Free pages above it go back to the system now, and pages in use follow
    /// as they are freed.
    pub fn resize(&self, budget_bytes: usize) -> Result<()> {
        self.drain_stashes();
        self.with_pool(|pool| {
            self.0.budget.store(budget_bytes, Ordering::Relaxed);
            pool.set_budget(budget_bytes)
        })?;
        // A block may have been stashed under the old budget in the meantime.
        self.drain_stashes();
        Ok(())
    }

    /// What the arena holds now.
    pub fn usage(&self) -> ArenaUsage {
        let [stashed, retained_bytes, overflow_bytes] =
            [Gauge::Stashed, Gauge::Pinned, Gauge::Overflow].map(|gauge| self.gauge(gauge));
        self.with_pool(|pool| ArenaUsage {
            budget_bytes: pool.budget(),
            used_bytes: pool.used().saturating_sub(stashed),
            resident_bytes: pool.committed(),
            peak_resident_bytes: pool.peak(),
            retained_bytes,
            overflow_bytes,
        })
    }

    /// The same for clones, and for no other arena that is alive.
    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn budget(&self) -> usize {
        self.0.budget.load(Ordering::Relaxed)
    }

    /// The bytes in use that are not brief. It takes no lock.
    pub(crate) fn stored(&self) -> usize {
        self.0.used.load(Ordering::Relaxed).saturating_sub(self.0.brief.load(Ordering::Relaxed))
    }

    /// The free bytes that share their pages with blocks in use, and so cannot be given back.
    pub(crate) fn stranded(&self) -> usize {
        self.with_pool(|pool| pool.stranded())
    }

    /// The bytes within the budget that no eviction can free, because pins hold them.
    pub(crate) fn pinned(&self) -> usize {
        self.gauge(Gauge::Pinned).saturating_sub(self.gauge(Gauge::Overflow))
    }

    /// An empty claim on the budget.
    pub(crate) fn charge(&self, lifetime: Lifetime) -> Charge {
        Charge { arena: self.clone(), bytes: 0, lifetime }
    }

    /// Takes at least `len` bytes.
    pub(super) fn take(&self, len: usize, lifetime: Lifetime) -> Result<Extent> {
        if lifetime == Lifetime::Brief
            && let Some(extent) = self.unstash(len)
        {
            return Ok(extent);
        }
        let taken = self.with_room(len, lifetime, |pool| pool.take(len))?;
        if taken.fresh {
            pages::populate(taken.extent);
        }
        Ok(taken.extent)
    }

    pub(super) fn put(&self, extent: Extent, lifetime: Lifetime) {
        let unwanted = match lifetime {
            Lifetime::Brief => self.stash(extent),
            Lifetime::Stored => Some(extent),
        };
        if let Some(extent) = unwanted {
            self.give_back(extent.len, lifetime, |pool| pool.put(extent));
        }
    }

    #[inline]
    pub(super) fn raise(&self, gauge: Gauge, bytes: usize) {
        self.0.gauges.row().add(gauge as usize, bytes);
    }

    #[inline]
    pub(super) fn lower(&self, gauge: Gauge, bytes: usize) {
        self.0.gauges.row().subtract(gauge as usize, bytes);
    }

    fn gauge(&self, gauge: Gauge) -> usize {
        self.0.gauges.total(gauge as usize) as usize
    }

    fn unstash(&self, len: usize) -> Option<Extent> {
        let mut stash = self.0.stashes.own()?.lock();
        let fits = len..=len.saturating_mul(STASH_STRETCH);
        let newest = stash.iter().rposition(|extent| fits.contains(&extent.len))?;
        self.lower(Gauge::Stashed, stash[newest].len);
        Some(stash.remove(newest))
    }

    /// Keeps a block for this thread, and returns whichever block does not fit in its stash.
    fn stash(&self, extent: Extent) -> Option<Extent> {
        let Some(mut stash) = self.0.stashes.own().map(Stash::lock) else { return Some(extent) };
        // Read under the lock, so that a shrink either drains this block or is seen here.
        let budget = self.budget();
        let shrinking = self.0.used.load(Ordering::Relaxed) > budget;
        if shrinking || extent.len <= MAX_SLOT_BYTES || extent.len > budget / 8 {
            return Some(extent);
        }
        let oldest = (stash.len() == STASH_BLOCKS).then(|| stash.remove(0));
        stash.push(extent);
        self.raise(Gauge::Stashed, extent.len);
        oldest.inspect(|oldest| self.lower(Gauge::Stashed, oldest.len))
    }

    fn drain_stashes(&self) {
        for stash in self.0.stashes.iter() {
            let extents = std::mem::take(&mut *stash.lock());
            for extent in extents {
                self.lower(Gauge::Stashed, extent.len);
                self.give_back(extent.len, Lifetime::Brief, |pool| pool.put(extent));
            }
        }
    }

    /// Runs a request for `bytes`, giving it the stashed blocks too before it fails.
    fn with_room<T>(
        &self,
        bytes: usize,
        lifetime: Lifetime,
        request: impl Fn(&mut Pool) -> Result<T>,
    ) -> Result<T> {
        let attempt = |pool: &mut Pool| {
            let granted = request(pool)?;
            if lifetime == Lifetime::Brief {
                self.0.brief.fetch_add(bytes, Ordering::Relaxed);
            }
            Ok(granted)
        };
        match self.with_pool(attempt) {
            Err(Error::Full { .. }) => {
                self.drain_stashes();
                self.with_pool(attempt)
            }
            outcome => outcome,
        }
    }

    fn give_back(&self, bytes: usize, lifetime: Lifetime, release: impl FnOnce(&mut Pool)) {
        self.with_pool(release);
        if lifetime == Lifetime::Brief {
            self.0.brief.fetch_sub(bytes, Ordering::Relaxed);
        }
    }

    fn with_pool<T>(&self, run: impl FnOnce(&mut Pool) -> T) -> T {
        let mut pool = self.0.pool.lock();
        let outcome = run(&mut pool);
        self.0.used.store(pool.used(), Ordering::Relaxed);
        outcome
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Arena").field(&self.usage()).finish()
    }
}

/// A claim on the budget for memory that lives on the heap. Dropping it gives the bytes back.
pub(crate) struct Charge {
    arena: Arena,
    bytes: usize,
    lifetime: Lifetime,
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Raises the claim to `bytes`, if it is lower.
    pub(crate) fn raise_to(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.bytes {
            let more = bytes - self.bytes;
            self.arena.with_room(more, self.lifetime, |pool| pool.charge(more))?;
            self.bytes = bytes;
        }
        Ok(())
    }

    /// Lowers the claim to `bytes`, if it is higher.
    pub(crate) fn lower_to(&mut self, bytes: usize) {
        if bytes < self.bytes {
            let less = self.bytes - bytes;
            self.arena.give_back(less, self.lifetime, |pool| pool.discharge(less));
            self.bytes = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.lower_to(0);
    }
}

#[cfg(test)]
mod tests;
