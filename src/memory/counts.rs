//! The owners and the pins of one allocation, in two halves of a word. Whoever takes both to zero
//! frees it.

use crate::sync::{AtomicU64, Ordering, fence};

const OWNER: u64 = 1;
const PIN: u64 = 1 << 32;
/// Set while a node's pins give access to its block.
const OPEN: u64 = 1 << 63;
/// The top bit of either count: one that got this far was leaked on purpose.
const OVERFLOWED: u64 = OWNER << 31 | PIN << 30;

pub(super) struct Counts(AtomicU64);

impl Counts {
    /// One owner.
    pub(super) fn new(open: bool) -> Self {
        Self(AtomicU64::new(if open { OWNER | OPEN } else { OWNER }))
    }

    pub(super) fn now(&self) -> Seen {
        Seen(self.0.load(Ordering::Relaxed))
    }

    #[inline]
    pub(super) fn add_owner(&self) {
        // Relaxed is enough: the caller holds a count already, so nobody can be freeing.
        checked(self.0.fetch_add(OWNER, Ordering::Relaxed));
    }

    /// Returns the counts before. If they are open, the caller sees all that was written before
    /// [`Self::open`].
    #[inline]
    pub(super) fn pin(&self) -> Seen {
        checked(self.0.fetch_add(PIN, Ordering::Acquire))
    }

    /// Turns a pin into an owner, and returns the counts before.
    #[inline]
    pub(super) fn unpin(&self) -> Seen {
        // Pairs with the acquire in `close_if_unpinned`.
        Seen(self.0.fetch_sub(PIN - OWNER, Ordering::Release))
    }

    /// Drops an owner, and tells whether it was the last count. If so, the others' reads are over.
    #[inline]
    pub(super) fn release(&self) -> bool {
        let last = self.0.fetch_sub(OWNER, Ordering::Release) & !OPEN == OWNER;
        if last {
            fence(Ordering::Acquire);
        }
        last
    }

    /// Returns the counts before.
    pub(super) fn open(&self) -> Seen {
        Seen(self.0.fetch_or(OPEN, Ordering::Release))
    }

    /// Tells whether it is closed now. If so, the reads of all pins that found it open are over.
    pub(super) fn close_if_unpinned(&self) -> bool {
        let closed = |counts| (Seen(counts).open_pins() == 0).then_some(counts & !OPEN);
        self.0.fetch_update(Ordering::Acquire, Ordering::Relaxed, closed).is_ok()
    }
}

/// The counts at one moment.
#[derive(Clone, Copy)]
pub(super) struct Seen(u64);

impl Seen {
    pub(super) fn owners(self) -> usize {
        (self.0 % PIN) as usize
    }

    #[inline]
    pub(super) fn pins(self) -> usize {
        ((self.0 & !OPEN) / PIN) as usize
    }

    #[inline]
    pub(super) fn is_open(self) -> bool {
        self.0 & OPEN != 0
    }

    #[inline]
    pub(super) fn open_pins(self) -> usize {
        if self.is_open() { self.pins() } else { 0 }
    }
}

#[inline]
fn checked(counts: u64) -> Seen {
    if counts & OVERFLOWED != 0 {
        std::process::abort();
    }
    Seen(counts)
}
