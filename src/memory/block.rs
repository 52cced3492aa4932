//! Frozen bytes, shared under a count that lives in the same allocation.
#![allow(unsafe_code, reason = "counts references")]

use std::ptr::NonNull;

use super::Arena;
use super::arena::Gauge;
use super::counts::Counts;
use super::space::{Control, Lease, Space};
use crate::sync::Witness;

pub(crate) struct BlockControl {
    counts: Counts,
    lease: Lease,
    arena: Option<Arena>,
    witness: Witness,
}

impl Control for BlockControl {
    const ALIGNED: bool = true;
}

/// The bytes of a future [`Block`].
pub(crate) type BlockSpace = Space<BlockControl>;

/// Bytes that never change, shared like an `Arc`.
pub(crate) struct Block(NonNull<BlockControl>);

// SAFETY: The bytes are immutable, the counts are atomic and an `Arena` is `Send + Sync`.
unsafe impl Send for Block {}
// SAFETY: As for `Send`.
unsafe impl Sync for Block {}

impl Block {
    pub(crate) fn new(space: BlockSpace) -> Self {
        let witness = Witness::default();
        witness.write();
        Self(space.freeze(|lease, arena| BlockControl {
            counts: Counts::new(false),
            lease,
            arena,
            witness,
        }))
    }

    #[inline]
    fn control(&self) -> &BlockControl {
        // SAFETY: `freeze` wrote the control, and it stays until the count that we hold is gone.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.control().witness.read();
        // SAFETY: The lease is this control's, and our count keeps it frozen while `self` is borrowed.
        unsafe { self.control().lease.bytes(self.0) }
    }

    /// Whether it has `len` bytes, in no more space than they need.
    pub(super) fn is_stored_with_len(&self, len: usize) -> bool {
        let lease = self.control().lease;
        lease.len() as usize == len && lease.span() == BlockControl::span_for(len)
    }

    /// # Safety
    ///
    /// [`Self::is_stored_with_len`] must hold for `len`.
    #[inline]
    pub(super) unsafe fn bytes_of_len(&self, len: usize) -> &[u8] {
        self.control().witness.read();
        // SAFETY: As in `bytes`, since this lease has the same length and span as the control's.
        unsafe { Lease::stored::<BlockControl>(len as u32, false).bytes(self.0) }
    }

    pub(crate) fn is_on_heap(&self) -> bool {
        self.control().lease.is_on_heap()
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    pub(crate) fn pin_count(&self) -> usize {
        self.control().counts.now().pins()
    }

    #[inline]
    pub(crate) fn pin(&self) -> BlockPin {
        let BlockControl { counts, lease, arena, .. } = self.control();
        if let (0, Some(arena)) = (counts.pin().pins(), arena) {
            arena.raise(Gauge::Pinned, lease.span());
        }
        BlockPin(Self(self.0))
    }

    #[cold]
    fn free(&mut self) {
        self.control().witness.write();
        // SAFETY: The counts are zero, so this handle is the last.
        unsafe { Space::thaw(self.0, |control| ((), control.lease, control.arena)) }
    }
}

impl Clone for Block {
    #[inline]
    fn clone(&self) -> Self {
        self.control().counts.add_owner();
        Self(self.0)
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        if self.control().counts.release() {
            self.free();
        }
    }
}

/// A hold on a block that counts as use.
pub(crate) struct BlockPin(Block);

impl BlockPin {
    #[inline]
    pub(crate) fn block(&self) -> &Block {
        &self.0
    }
}

impl Drop for BlockPin {
    #[inline]
    fn drop(&mut self) {
        // The pin turns into an owner, which keeps the arena alive for the gauge and is then
        // dropped as the field that it is.
        let BlockControl { counts, lease, arena, .. } = self.0.control();
        if let (1, Some(arena)) = (counts.unpin().pins(), arena) {
            arena.lower(Gauge::Pinned, lease.span());
        }
    }
}
