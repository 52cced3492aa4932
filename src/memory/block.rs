//! Reference-counted bytes whose count lives in the same allocation.
//!
//! ```text
//! | bytes | padding | Control: counts, lease, header |
//! ```
//!
//! A [`Space`] is the whole range, with one owner who fills it. Freezing it writes the control at
//! the end and gives a [`Block`]; from then on the bytes never change. Keeping the control and the
//! owner's header here, and not on the heap, makes the budget exact and lets a shrink return them
//! to the system, which `malloc` would not.
//!
//! Owners and pins are counted in two halves of one word, and whoever takes it to zero frees.
#![allow(unsafe_code, reason = "turns the pool's addresses into slices and counts references")]

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::{io, slice};

use super::arena::{Gauge, Lifetime};
use super::pages::Region;
use super::slabs::MAX_SLOT_BYTES;
use super::{ALIGN, Arena, Extent, MAX_BUFFER_BYTES};
use crate::error::{Error, Result};
use crate::sync::{AtomicU64, Ordering, Witness, fence};

const OWNER: u64 = 1;
const PIN: u64 = 1 << 32;
/// The top bit of either half: a count that got this far was leaked on purpose.
const OVERFLOWED: u64 = (OWNER | PIN) << 31;

/// Every span is a multiple of this, which leaves its low bits for the flags below.
const SPAN_UNIT: usize = 16;
const ON_HEAP: u32 = 1;
const BRIEF: u32 = 2;
/// Heap blocks this large are mapped. The allocator would write every page to align and zero them,
/// before a frame that lies about its length had been found out.
const MAPPED_HEAP_BYTES: usize = 16 << 20;

/// Where a range came from and how to give it back. It is packed because every entry has two.
struct Lease {
    /// The arena that holds the range or, with `ON_HEAP`, that had no room for it.
    arena: Option<Arena>,
    len: u32,
    span_and_flags: u32,
}

impl Lease {
    #[inline]
    fn span(&self) -> usize {
        self.span_and_flags as usize & !(SPAN_UNIT - 1)
    }

    fn has(&self, flag: u32) -> bool {
        self.span_and_flags & flag != 0
    }
}

struct Control<H> {
    counts: AtomicU64,
    lease: Lease,
    witness: Witness,
    header: H,
}

/// Bytes being filled, with room behind them for a block's control and a header `H`.
///
/// They are initialised, but may hold what an earlier block left there.
pub(crate) struct Space<H = ()> {
    start: NonNull<u8>,
    lease: Lease,
    header: PhantomData<H>,
}

impl<H> Space<H> {
    pub(crate) fn in_arena(arena: &Arena, len: usize, lifetime: Lifetime) -> Result<Self> {
        let wanted = Self::span_for(len)?;
        // A stashed block may be several times larger, and its span must still fit the lease.
        let lifetime = if wanted > MAX_BUFFER_BYTES / 4 { Lifetime::Stored } else { lifetime };
        let extent = arena.take(wanted, lifetime)?;
        let start = ptr::with_exposed_provenance_mut(extent.start);
        let start = NonNull::new(start).expect("mappings are never at address 0");
        let flags = if lifetime == Lifetime::Brief { BRIEF } else { 0 };
        Ok(Self::new(start, len, extent.len, flags, Some(arena)))
    }

    /// Heap bytes, shown as overflow of the arena that should have held them, if any.
    pub(crate) fn on_heap(len: usize, overflow_of: Option<&Arena>) -> Result<Self> {
        let span = Self::span_for(len)?;
        let start = NonNull::new(if span >= MAPPED_HEAP_BYTES {
            ptr::with_exposed_provenance_mut(Region::map(span)?.leak().start)
        } else {
            // SAFETY: The layout is not empty, because the span includes the control.
            unsafe { alloc::alloc_zeroed(heap_layout(span)) }
        });
        let source = io::ErrorKind::OutOfMemory.into();
        let start = start.ok_or(Error::System { call: "heap allocation", source })?;
        if let Some(arena) = overflow_of {
            arena.raise(Gauge::Overflow, span);
        }
        Ok(Self::new(start, len, span, ON_HEAP, overflow_of))
    }

    fn new(start: NonNull<u8>, len: usize, span: usize, flags: u32, arena: Option<&Arena>) -> Self {
        let lease =
            Lease { arena: arena.cloned(), len: len as u32, span_and_flags: span as u32 | flags };
        Self { start, lease, header: PhantomData }
    }

    fn span_for(len: usize) -> Result<usize> {
        const { assert!(align_of::<Control<H>>() <= SPAN_UNIT) };
        Error::check_limit("a buffer's length in bytes", len, MAX_BUFFER_BYTES)?;
        let span = len + size_of::<Control<H>>();
        // Bytes that come with a header only label it, and need no alignment of their own.
        let packed = size_of::<H>() > 0 && span <= MAX_SLOT_BYTES;
        Ok(span.next_multiple_of(if packed { SPAN_UNIT } else { ALIGN }))
    }

    pub(crate) fn is_overflow(&self) -> bool {
        self.lease.has(ON_HEAP) && self.lease.arena.is_some()
    }

    /// Ends writing, and makes the bytes shareable.
    pub(crate) fn freeze(self, header: H) -> Block<H> {
        let space = ManuallyDrop::new(self);
        // SAFETY: `space` is never dropped or used again, so the lease moves and is not copied.
        let lease = unsafe { ptr::read(&space.lease) };
        // SAFETY: `span_for` made the span at least as large as the control.
        let control = unsafe { space.start.add(lease.span() - size_of::<Control<H>>()) }.cast();
        let witness = Witness::default();
        witness.write();
        // SAFETY: The range is ours alone and lies behind the `len` bytes. The span ends on a
        // multiple of `SPAN_UNIT`, which `span_for` checked to suit the control's alignment.
        unsafe { control.write(Control { counts: AtomicU64::new(OWNER), lease, witness, header }) };
        Block { control, owns: PhantomData }
    }
}

fn heap_layout(span: usize) -> Layout {
    Layout::from_size_align(span, ALIGN).expect("a span is far below isize::MAX")
}

impl<H> Deref for Space<H> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: The first `len` bytes of the span are ours alone, and are initialised: pages and
        // heap start as zeros, and a block zeroes its control when it frees.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.lease.len as usize) }
    }
}

impl<H> DerefMut for Space<H> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: As in `deref`, and `&mut self` rules out any other borrow.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.lease.len as usize) }
    }
}

impl<H> Drop for Space<H> {
    fn drop(&mut self) {
        let span = self.lease.span();
        let extent = Extent { start: self.start.addr().get(), len: span };
        match &self.lease.arena {
            Some(arena) if !self.lease.has(ON_HEAP) => {
                let lifetime =
                    if self.lease.has(BRIEF) { Lifetime::Brief } else { Lifetime::Stored };
                arena.put(extent, lifetime);
            }
            overflow_of => {
                if span >= MAPPED_HEAP_BYTES {
                    // SAFETY: `on_heap` leaked a region of this extent, and we are its last owner.
                    drop(unsafe { Region::reclaim(extent) });
                } else {
                    // SAFETY: `on_heap` allocated `start` with this layout, and we are its last owner.
                    unsafe { alloc::dealloc(self.start.as_ptr(), heap_layout(span)) };
                }
                if let Some(arena) = overflow_of {
                    arena.lower(Gauge::Overflow, span);
                }
            }
        }
    }
}

/// Frozen bytes and a header, shared like an `Arc`.
pub(crate) struct Block<H = ()> {
    control: NonNull<Control<H>>,
    owns: PhantomData<H>,
}

// SAFETY: The bytes are immutable, the counts are atomic and an `Arena` is `Send + Sync`. Any
// holder may borrow or drop the header, hence the same bounds as `Arc`'s.
unsafe impl<H: Send + Sync> Send for Block<H> {}
// SAFETY: As for `Send`: a shared block can be cloned into an owned one.
unsafe impl<H: Send + Sync> Sync for Block<H> {}

impl<H> Block<H> {
    #[inline]
    fn control(&self) -> &Control<H> {
        // SAFETY: `freeze` wrote the control, and it stays until the count that we hold is gone.
        unsafe { self.control.as_ref() }
    }

    #[inline]
    fn start(&self) -> NonNull<u8> {
        let before_control = self.control().lease.span() - size_of::<Control<H>>();
        // SAFETY: This undoes the offset that `freeze` added within the same allocation.
        unsafe { self.control.cast::<u8>().sub(before_control) }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.control().witness.read();
        // SAFETY: These are the space's initialised bytes. Nothing writes to them after `freeze`,
        // and our count keeps them allocated for as long as `self` is borrowed.
        unsafe { slice::from_raw_parts(self.start().as_ptr(), self.control().lease.len as usize) }
    }

    #[inline]
    pub(crate) fn header(&self) -> &H {
        &self.control().header
    }

    pub(crate) fn is_on_heap(&self) -> bool {
        self.control().lease.has(ON_HEAP)
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.control == other.control
    }

    pub(crate) fn owner_count(&self) -> usize {
        (self.control().counts.load(Ordering::Relaxed) % PIN) as usize
    }

    pub(crate) fn pin_count(&self) -> usize {
        (self.control().counts.load(Ordering::Relaxed) / PIN) as usize
    }

    /// Adds to the counts. Returns the handle that now holds `weight`, and the counts before.
    #[inline]
    fn share(&self, weight: u64) -> (Self, u64) {
        // Relaxed is enough: the caller holds a count already, so nobody can be freeing.
        let before = self.control().counts.fetch_add(weight, Ordering::Relaxed);
        if before & OVERFLOWED != 0 {
            std::process::abort();
        }
        (Self { control: self.control, owns: PhantomData }, before)
    }

    #[cold]
    fn free(&mut self) {
        // Pairs with the release in every other holder's `drop`, so their reads are over.
        fence(Ordering::Acquire);
        self.control().witness.write();
        let start = self.start();
        // SAFETY: The counts are zero, so this handle is the last and moves the control out once.
        let Control { lease, header, .. } = unsafe { self.control.read() };
        // SAFETY: The control's place is ours now. Its padding must not be left uninitialised,
        // because the next space to cover it shows it as bytes.
        unsafe { self.control.write_bytes(0, 1) };
        drop((header, Space::<H> { start, lease, header: PhantomData }));
    }
}

impl<H> Clone for Block<H> {
    #[inline]
    fn clone(&self) -> Self {
        self.share(OWNER).0
    }
}

impl<H> Drop for Block<H> {
    #[inline]
    fn drop(&mut self) {
        // Pairs with the acquire fence in `free`.
        if self.control().counts.fetch_sub(OWNER, Ordering::Release) == OWNER {
            self.free();
        }
    }
}

/// A hold on a block that counts as use.
pub(crate) struct Pinned(Block);

impl Block {
    #[inline]
    pub(crate) fn pin(&self) -> Pinned {
        let (block, before) = self.share(PIN);
        let lease = &self.control().lease;
        if let (0, Some(arena)) = (before / PIN, &lease.arena) {
            arena.raise(Gauge::Pinned, lease.span());
        }
        Pinned(block)
    }
}

impl Pinned {
    #[inline]
    pub(crate) fn block(&self) -> &Block {
        &self.0
    }
}

impl Drop for Pinned {
    #[inline]
    fn drop(&mut self) {
        // The pin turns into an owner, which keeps the arena alive for the gauge and is then
        // dropped as the field that it is.
        let control = self.0.control();
        let before = control.counts.fetch_sub(PIN - OWNER, Ordering::Relaxed);
        if let (1, Some(arena)) = (before / PIN, &control.lease.arena) {
            arena.lower(Gauge::Pinned, control.lease.span());
        }
    }
}
