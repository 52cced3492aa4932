//! Heap memory that really goes when it is freed.
//!
//! `malloc` keeps the pages of freed blocks of up to 32 MiB. The budget that a table or an encoder
//! gives back would then be resident twice.
#![allow(unsafe_code, reason = "implements an allocator")]

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator, Global};

use super::{Extent, pages};

/// A list that can be long.
pub(crate) type Table<T> = allocator_api2::vec::Vec<T, Releasing>;

/// Smaller tables are not worth a system call.
const MIN_TABLE_BYTES: usize = 16 << 10;
/// Smaller scratch space is better left for the next encoder than faulted in again.
const MIN_SCRATCH_BYTES: usize = 1 << 20;

/// The global allocator, but releasing a block's pages before it frees the block.
#[derive(Clone, Copy, Default)]
pub(crate) struct Releasing;

// SAFETY: Every block comes from `Global` and goes back to it, with the same layout.
unsafe impl Allocator for Releasing {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        Global.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        if layout.size() >= MIN_TABLE_BYTES {
            release(block.as_ptr(), layout.size());
        }
        // SAFETY: The caller promises a live block of this layout.
        unsafe { Global.deallocate(block, layout) }
    }
}

pub(crate) fn free_scratch(mut scratch: Vec<u8>) {
    if scratch.capacity() >= MIN_SCRATCH_BYTES {
        release(scratch.as_mut_ptr(), scratch.capacity());
    }
}

/// Both callers own the block, and are about to free it. A failure only leaves its pages resident.
fn release(block: *mut u8, len: usize) {
    // Elsewhere, releasing maps anew, which is not ours to do inside the allocator's memory.
    if cfg!(target_os = "linux") {
        let _ = pages::release(Extent { start: block.expose_provenance(), len }.whole_pages());
    }
}
