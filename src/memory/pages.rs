//! The system calls behind the arena.
#![allow(unsafe_code, reason = "maps, releases and unmaps memory")]

use std::ffi::c_void;
use std::ptr;

use rustix::mm::{self, MapFlags, ProtFlags};

use super::{Extent, poison};
use crate::error::{Error, Result};

const PROTECTION: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const FLAGS: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// On x86-64, and on Arm with pages of 4 KiB. Elsewhere it is just a step of growth.
pub(super) const HUGE_PAGE_BYTES: usize = 2 << 20;

pub(super) fn page_size() -> usize {
    rustix::param::page_size()
}

/// A private, zero-filled mapping whose pages cost nothing until they are touched.
pub(super) struct Region(Extent);

impl Region {
    pub(super) fn map(len: usize) -> Result<Self> {
        let start = system_call("mmap", || {
            // SAFETY: With a null hint the kernel picks addresses that nothing else uses.
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, PROTECTION, FLAGS) }
        })?;
        // Left to itself, the kernel would make 2 MiB resident for one touched byte. A
        // kernel built without them refuses the advice, which is as good.
        #[cfg(target_os = "linux")]
        // SAFETY: The range is the mapping just made, and this advice leaves its contents alone.
        let _ = unsafe { mm::madvise(start, len, mm::Advice::LinuxNoHugepage) };
        Ok(Self(Extent { start: start.expose_provenance(), len }))
    }

    pub(super) fn extent(&self) -> Extent {
        self.0
    }

    /// Leaves the mapping to the caller.
    pub(super) fn leak(self) -> Extent {
        std::mem::ManuallyDrop::new(self).0
    }

    /// # Safety
    ///
    /// `extent` must have come from [`Self::leak`], and nothing may refer to its bytes any more.
    pub(super) unsafe fn reclaim(extent: Extent) -> Self {
        Self(extent)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        poison::allow(self.0);
        // SAFETY: This is the whole mapping. The pool drops a region only when no extent is out,
        // or with the arena, which every block keeps alive.
        let _ = unsafe { mm::munmap(pointer(self.0), self.0.len) };
    }
}

/// Gives whole pages back to the system. Callers own them, and have no more use for their contents.
pub(super) fn release(pages: Extent) -> Result<()> {
    #[cfg(target_os = "linux")]
    return system_call("madvise", || {
        // SAFETY: The pages are mapped and the caller's alone, so nothing refers to the contents
        // that this discards.
        unsafe { mm::madvise(pointer(pages), pages.len, mm::Advice::LinuxDontNeed) }
    });
    // Other systems take advice lazily. Mapping fresh pages over the old ones frees them now.
    #[cfg(not(target_os = "linux"))]
    return system_call("mmap", || {
        let flags = FLAGS | MapFlags::FIXED;
        // SAFETY: The pages are mapped and the caller's alone, so nothing refers to the contents
        // that this discards.
        unsafe { mm::mmap_anonymous(pointer(pages), pages.len, PROTECTION, flags) }.map(drop)
    });
}

/// Faults in an extent's pages with one call, which is cheaper than a fault for each.
pub(super) fn populate(extent: Extent) {
    const WORTH_A_CALL: usize = 32 << 10;
    let pages = extent.whole_pages();
    if pages.len >= WORTH_A_CALL {
        // Kernels before 5.14 refuse, and the pages then fault in on first use.
        #[cfg(target_os = "linux")]
        // SAFETY: The pages lie in a live region, and this advice leaves their contents alone.
        let _ = unsafe { mm::madvise(pointer(pages), pages.len, mm::Advice::LinuxPopulateWrite) };
    }
}

/// Faults in a range as huge pages, if the system has them. The whole range must be charged.
///
/// They fill several times as fast, and spare reads most misses in the TLB.
pub(super) fn populate_huge(range: Extent) {
    // The last advice keeps the kernel from joining the pages again once some have been released,
    // and lets it merge the range back into its mapping.
    #[cfg(target_os = "linux")]
    for advice in
        [mm::Advice::LinuxHugepage, mm::Advice::LinuxPopulateWrite, mm::Advice::LinuxNoHugepage]
    {
        // SAFETY: The pages lie in a live region, and none of this advice changes their contents.
        let _ = unsafe { mm::madvise(pointer(range), range.len, advice) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = range;
}

fn pointer(extent: Extent) -> *mut c_void {
    ptr::with_exposed_provenance_mut(extent.start)
}

fn system_call<T>(call: &'static str, run: impl FnOnce() -> rustix::io::Result<T>) -> Result<T> {
    #[cfg(test)]
    let run = || fault::check().and_then(|()| run());
    run().map_err(|errno| Error::System { call, source: errno.into() })
}

/// Lets a test fail one of its own thread's system calls.
#[cfg(test)]
pub(crate) mod fault {
    use std::cell::Cell;

    thread_local!(static CALLS_LEFT: Cell<Option<usize>> = const { Cell::new(None) });

    pub(crate) fn fail_after(calls: usize) {
        CALLS_LEFT.set(Some(calls));
    }

    /// Disarms the fault, and tells whether it struck.
    pub(crate) fn struck() -> bool {
        CALLS_LEFT.take().is_none()
    }

    pub(super) fn check() -> rustix::io::Result<()> {
        match CALLS_LEFT.replace(CALLS_LEFT.get().and_then(|left| left.checked_sub(1))) {
            Some(0) => Err(rustix::io::Errno::NOMEM),
            _ => Ok(()),
        }
    }
}
