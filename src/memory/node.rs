//! A label, a header and a block that can be swapped, shared under one count and, with a short
//! label, in one cache line.
//!
//! While a node is *open*, its block can be pinned through the node's own count, with no lock and
//! without touching the block. Swapping takes the lock and closes the node, which succeeds only
//! while it has no such pin. So the block may be read under either, and is written under both.
#![allow(unsafe_code, reason = "counts references, and reads a cell under a lock or a pin")]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem;
use std::ops::Deref;
use std::ptr::NonNull;

use super::arena::{Gauge, Lifetime};
use super::block::BlockControl;
use super::counts::Counts;
use super::space::{Control, Lease, Space};
use super::{Arena, Block};
use crate::sync::{Mutex, MutexGuard, Witness};

/// What a node's owner keeps in it.
pub(crate) trait Header {
    /// The arena that the node's space was asked of. Having it here saves each node a pointer.
    fn arena(&self) -> Option<&Arena>;

    /// The length of the blocks with which the node is open. It must never change.
    fn open_len(&self) -> usize;

    /// Takes the last block, when the node is freed.
    fn end(self, block: Block);
}

pub(crate) struct NodeControl<H> {
    counts: Counts,
    block: UnsafeCell<Block>,
    label_len: u32,
    on_heap: bool,
    lock: Mutex<()>,
    witness: Witness,
    header: H,
}

impl<H> Control for NodeControl<H> {
    const ALIGNED: bool = false;
}

impl<H> NodeControl<H> {
    #[inline]
    fn lease(&self) -> Lease {
        Lease::stored::<Self>(self.label_len, self.on_heap)
    }
}

pub(crate) struct Node<H: Header>(NonNull<NodeControl<H>>, PhantomData<H>);

// SAFETY: The label is immutable, the counts are atomic and the block is guarded as the module
// says. Any holder may borrow or drop the header, hence the same bounds as `Arc`'s.
unsafe impl<H: Header + Send + Sync> Send for Node<H> {}
// SAFETY: As for `Send`: a shared node can be cloned into an owned one.
unsafe impl<H: Header + Send + Sync> Sync for Node<H> {}

impl<H: Header> Node<H> {
    pub(crate) fn new(label: Space<NodeControl<H>>, header: H, block: Block, open: bool) -> Self {
        assert!(!open || block.is_stored_with_len(header.open_len()));
        let control = label.freeze(|lease, arena| {
            let same_arena = arena.as_ref().map(Arena::id) == header.arena().map(Arena::id);
            assert!(same_arena && lease.lifetime() == Lifetime::Stored, "the lease can be rebuilt");
            NodeControl {
                counts: Counts::new(open),
                block: UnsafeCell::new(block),
                label_len: lease.len(),
                on_heap: lease.is_on_heap(),
                lock: Mutex::new(()),
                witness: Witness::default(),
                header,
            }
        });
        Self(control, PhantomData)
    }

    #[inline]
    fn control(&self) -> &NodeControl<H> {
        // SAFETY: `freeze` wrote the control, and it stays until the count that we hold is gone.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(crate) fn label(&self) -> &[u8] {
        // SAFETY: `new` checked that this is the control's lease, and our count keeps it frozen.
        unsafe { self.control().lease().bytes(self.0) }
    }

    #[inline]
    pub(crate) fn header(&self) -> &H {
        &self.control().header
    }

    pub(crate) fn is_on_heap(&self) -> bool {
        self.control().on_heap
    }

    pub(crate) fn owner_count(&self) -> usize {
        self.control().counts.now().owners()
    }

    pub(crate) fn lock(&self) -> Locked<'_, H> {
        Locked { _guard: self.control().lock.lock(), node: self }
    }

    #[inline(always)]
    pub(crate) fn pin_if_open(&self) -> Option<NodePin<H>> {
        // Looking first would fetch a line that another core has written twice. So this pins
        // anyhow, and lets go at once if the node is closed.
        let (before, pin) = (self.control().counts.pin(), NodePin(Self(self.0, PhantomData)));
        if before.is_open() && before.pins() == 0 {
            self.shift_gauge(Arena::raise);
        }
        before.is_open().then_some(pin)
    }

    #[inline(always)]
    fn shift_gauge(&self, shift: impl FnOnce(&Arena, Gauge, usize)) {
        if let Some(arena) = self.header().arena() {
            shift(arena, Gauge::Pinned, BlockControl::span_for(self.header().open_len()));
        }
    }

    /// # Safety
    ///
    /// The caller must hold the lock or a pin for as long as it uses the result.
    #[inline]
    unsafe fn block(&self) -> &Block {
        self.control().witness.read();
        // SAFETY: Only `swap` writes, and either of those holds it off.
        unsafe { &*self.control().block.get() }
    }

    #[cold]
    fn free(&mut self) {
        self.control().witness.write();
        let split = |control: NodeControl<H>| {
            let (lease, arena) = (control.lease(), control.header.arena().cloned());
            ((control.header, control.block), lease, arena)
        };
        // SAFETY: The counts are zero, so this handle is the last.
        let (header, block) = unsafe { Space::thaw(self.0, split) };
        header.end(block.into_inner());
    }
}

impl<H: Header> Clone for Node<H> {
    #[inline]
    fn clone(&self) -> Self {
        self.control().counts.add_owner();
        Self(self.0, PhantomData)
    }
}

impl<H: Header> Drop for Node<H> {
    #[inline]
    fn drop(&mut self) {
        if self.control().counts.release() {
            self.free();
        }
    }
}

/// A node's lock, which derefs to its block.
pub(crate) struct Locked<'a, H: Header> {
    node: &'a Node<H>,
    _guard: MutexGuard<'a, ()>,
}

impl<H: Header> Locked<'_, H> {
    /// The pins on the block, through the node or not.
    pub(crate) fn pin_count(&self) -> usize {
        self.node.control().counts.now().open_pins() + (**self).pin_count()
    }

    /// Puts in another block and returns the old one, unless that is pinned through the node.
    pub(crate) fn swap(&mut self, block: Block, open: bool) -> Option<Block> {
        let control = self.node.control();
        assert!(!open || block.is_stored_with_len(control.header.open_len()));
        if !control.counts.close_if_unpinned() {
            return None;
        }
        control.witness.write();
        // SAFETY: The node is closed and no pin that found it open is left, we hold the lock, and `&mut self` rules out
        // a borrow through this guard.
        let old = mem::replace(unsafe { &mut *control.block.get() }, block);
        // Pins that are about to let go count from here on.
        if open && control.counts.open().pins() > 0 {
            self.node.shift_gauge(Arena::raise);
        }
        Some(old)
    }
}

impl<H: Header> Deref for Locked<'_, H> {
    type Target = Block;

    fn deref(&self) -> &Block {
        // SAFETY: The borrow of `self` keeps the lock held.
        unsafe { self.node.block() }
    }
}

/// A hold on an open node's block that counts as use.
pub(crate) struct NodePin<H: Header>(Node<H>);

impl<H: Header> NodePin<H> {
    /// Unlike the block's own method, this does not wait for the block's far end to be fetched.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: Whoever opened the node checked the block against this length.
        unsafe { self.block().bytes_of_len(self.0.header().open_len()) }
    }

    #[inline]
    pub(crate) fn block(&self) -> &Block {
        // SAFETY: Only a pin that found the node open is handed out, and `self` is borrowed.
        unsafe { self.0.block() }
    }
}

impl<H: Header> Clone for NodePin<H> {
    #[inline]
    fn clone(&self) -> Self {
        self.0.control().counts.pin();
        Self(Node(self.0.0, PhantomData))
    }
}

impl<H: Header> Drop for NodePin<H> {
    #[inline(always)]
    fn drop(&mut self) {
        // As for a block's pin, the field is dropped as the owner that this leaves.
        if self.0.control().counts.unpin().open_pins() == 1 {
            self.0.shift_gauge(Arena::lower);
        }
    }
}
