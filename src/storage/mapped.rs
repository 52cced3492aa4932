//! Reading a file through a mapping, which costs no system call once its pages are in.
#![allow(unsafe_code, reason = "maps a file and copies from it")]

use std::ffi::c_void;
use std::ops::Range;
use std::{fs, io, ptr};

use rustix::mm::{self, MapFlags, ProtFlags};

/// A read-only view of the start of a file. It may reach past the end, to leave room for appends.
pub(crate) struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    pub(super) fn new(file: &fs::File, len: usize) -> io::Result<Self> {
        // SAFETY: With a null hint the kernel picks addresses that nothing else uses.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, ProtFlags::READ, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start: start.expose_provenance(), len })
    }

    /// Appends these bytes of the file to `out`, if they are mapped. They must lie within the file,
    /// or the process gets a `SIGBUS`.
    pub(crate) fn copy(&self, range: Range<u64>, out: &mut Vec<u8>) -> bool {
        let (offset, len) = (range.start as usize, (range.end - range.start) as usize);
        if range.start > range.end || range.end > self.len as u64 {
            return false;
        }
        out.reserve(len);
        let (from, to) = (
            ptr::with_exposed_provenance::<u8>(self.start + offset),
            out.spare_capacity_mut().as_mut_ptr(),
        );
        // SAFETY: The source was just checked to lie in the mapping, and `reserve` made room for it
        // in `out`. No reference to the file's bytes is made, since another process could write them.
        unsafe { ptr::copy_nonoverlapping(from, to.cast(), len) };
        // SAFETY: The copy initialised these `len` bytes.
        unsafe { out.set_len(out.len() + len) };
        true
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: This is the whole mapping, and `copy` leaves no reference into it.
        let _ =
            unsafe { mm::munmap(ptr::with_exposed_provenance_mut::<c_void>(self.start), self.len) };
    }
}
