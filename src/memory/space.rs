//! A range of bytes with one owner, and room behind them for the control that will share them.
//!
//! ```text
//! | bytes | padding | control |
//! ```
//!
//! Keeping controls here, and not on the heap, makes the budget exact and lets a shrink return them
//! to the system, which `malloc` would not.
#![allow(unsafe_code, reason = "turns the pool's addresses into slices")]

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::{io, slice};

use super::arena::{Gauge, Lifetime};
use super::pages::Region;
use super::slabs::MAX_SLOT_BYTES;
use super::{ALIGN, Arena, Extent, MAX_BUFFER_BYTES, poison};
use crate::error::{Error, Result};

/// Every span is a multiple of this, which leaves its low bits for the flags below.
const SPAN_UNIT: usize = 16;
const ON_HEAP: u32 = 1;
const BRIEF: u32 = 2;
/// Heap blocks this large are mapped. The allocator would write every page to align and zero them,
/// before a frame that lies about its length had been found out.
const MAPPED_HEAP_BYTES: usize = 16 << 20;

/// What stands at the end of a frozen space.
pub(crate) trait Control: Sized {
    /// Whether the bytes must be aligned. Those that only label something need not be.
    const ALIGNED: bool;

    /// What `len` bytes and the control take together, unless they are brief.
    #[inline]
    fn span_for(len: usize) -> usize {
        const { assert!(align_of::<Self>() <= SPAN_UNIT) };
        let span = len + size_of::<Self>();
        let unit = if Self::ALIGNED || span > MAX_SLOT_BYTES { ALIGN } else { SPAN_UNIT };
        (span + unit - 1) & !(unit - 1)
    }
}

/// How long a range is, and how to give it back. It is packed because every entry has two.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    len: u32,
    span_and_flags: u32,
}

impl Lease {
    /// That of a space which is not brief.
    #[inline]
    pub(super) fn stored<C: Control>(len: u32, on_heap: bool) -> Self {
        Self::new(len as usize, C::span_for(len as usize), if on_heap { ON_HEAP } else { 0 })
    }

    #[inline]
    fn new(len: usize, span: usize, flags: u32) -> Self {
        Self { len: len as u32, span_and_flags: span as u32 | flags }
    }

    #[inline]
    pub(super) fn len(self) -> u32 {
        self.len
    }

    #[inline]
    pub(super) fn span(self) -> usize {
        self.span_and_flags as usize & !(SPAN_UNIT - 1)
    }

    pub(super) fn is_on_heap(self) -> bool {
        self.span_and_flags & ON_HEAP != 0
    }

    pub(super) fn lifetime(self) -> Lifetime {
        if self.span_and_flags & BRIEF != 0 { Lifetime::Brief } else { Lifetime::Stored }
    }

    /// The bytes before a control.
    ///
    /// # Safety
    ///
    /// [`Space::freeze`] must have given `control` and this lease, and they must not be thawed
    /// within `'a`.
    #[inline]
    pub(super) unsafe fn bytes<'a, C>(self, control: NonNull<C>) -> &'a [u8] {
        // SAFETY: These are the space's initialised bytes, and nothing writes to them once frozen.
        unsafe { slice::from_raw_parts(self.start(control), self.len as usize) }
    }

    #[inline]
    fn start<C>(self, control: NonNull<C>) -> *mut u8 {
        control.as_ptr().cast::<u8>().wrapping_sub(self.span() - size_of::<C>())
    }
}

/// Bytes being filled. They are initialised, but may hold what an earlier block left there.
pub(crate) struct Space<C> {
    start: NonNull<u8>,
    lease: Lease,
    /// The arena that holds the range or, if it is on the heap, that had no room for it.
    arena: Option<Arena>,
    control: PhantomData<C>,
}

impl<C: Control> Space<C> {
    pub(crate) fn in_arena(arena: &Arena, len: usize, lifetime: Lifetime) -> Result<Self> {
        let wanted = Self::checked_span(len)?;
        // A stashed block may be several times larger, and its span must still fit the lease.
        let lifetime = if wanted > MAX_BUFFER_BYTES / 4 { Lifetime::Stored } else { lifetime };
        let extent = arena.take(wanted, lifetime)?;
        poison::allow(Extent { start: extent.start, len });
        poison::allow(Extent::between(extent.end() - size_of::<C>(), extent.end()));
        let start = ptr::with_exposed_provenance_mut(extent.start);
        let start = NonNull::new(start).expect("mappings are never at address 0");
        let lease =
            Lease::new(len, extent.len, if lifetime == Lifetime::Brief { BRIEF } else { 0 });
        Ok(Self { start, lease, arena: Some(arena.clone()), control: PhantomData })
    }

    /// Heap bytes, shown as overflow of the arena that should have held them, if any.
    pub(crate) fn on_heap(len: usize, overflow_of: Option<&Arena>) -> Result<Self> {
        let span = Self::checked_span(len)?;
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
        let lease = Lease::new(len, span, ON_HEAP);
        Ok(Self { start, lease, arena: overflow_of.cloned(), control: PhantomData })
    }

    fn checked_span(len: usize) -> Result<usize> {
        const { assert!(size_of::<C>() > 0) };
        Error::check_limit("a buffer's length in bytes", len, MAX_BUFFER_BYTES)?;
        Ok(C::span_for(len))
    }

    pub(crate) fn is_overflow(&self) -> bool {
        self.lease.is_on_heap() && self.arena.is_some()
    }

    /// Ends writing, and puts the control in its place.
    pub(super) fn freeze(mut self, control: impl FnOnce(Lease, Option<Arena>) -> C) -> NonNull<C> {
        let arena = self.arena.take();
        let space = ManuallyDrop::new(self);
        // SAFETY: `span_for` made the span at least as large as the control.
        let place = unsafe { space.start.add(space.lease.span() - size_of::<C>()) }.cast();
        let control = control(space.lease, arena);
        // SAFETY: The range is ours alone and lies behind the `len` bytes. The span ends on a
        // multiple of `SPAN_UNIT`, which `span_for` checked to suit the control's alignment.
        unsafe { place.write(control) };
        place
    }

    /// Moves the control out, and gives the range back. `split` returns what is kept of the control,
    /// and the lease and the arena that it was made with.
    ///
    /// # Safety
    ///
    /// [`Self::freeze`] must have given `place`, and nothing may use it or its bytes any more.
    pub(super) unsafe fn thaw<T>(
        place: NonNull<C>,
        split: impl FnOnce(C) -> (T, Lease, Option<Arena>),
    ) -> T {
        // SAFETY: `freeze` wrote the control, and the caller is the last to use it.
        let control = unsafe { place.read() };
        // SAFETY: The place is ours now. Its padding must not be left uninitialised, because the
        // next space to cover it shows it as bytes.
        unsafe { place.write_bytes(0, 1) };
        let (kept, lease, arena) = split(control);
        let start = NonNull::new(lease.start(place)).expect("this undoes the offset of `freeze`");
        drop(Self { start, lease, arena, control: PhantomData });
        kept
    }
}

fn heap_layout(span: usize) -> Layout {
    Layout::from_size_align(span, ALIGN).expect("a span is far below isize::MAX")
}

impl<C> Deref for Space<C> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: The first `len` bytes of the span are ours alone, and are initialised: pages and
        // heap start as zeros, and `thaw` zeroes a control.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.lease.len as usize) }
    }
}

impl<C> DerefMut for Space<C> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: As in `deref`, and `&mut self` rules out any other borrow.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.lease.len as usize) }
    }
}

impl<C> Drop for Space<C> {
    fn drop(&mut self) {
        let span = self.lease.span();
        let extent = Extent { start: self.start.addr().get(), len: span };
        match &self.arena {
            Some(arena) if !self.lease.is_on_heap() => {
                poison::forbid(extent);
                arena.put(extent, self.lease.lifetime());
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
