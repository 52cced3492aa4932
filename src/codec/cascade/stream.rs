//! The state that runs through one encoding or decoding.

use std::mem;

use bytemuck::Pod;

use crate::codec::encoding::Scheme;
use crate::codec::{Codec, Grant, Necessity, Reader, Summary};
use crate::error::{Error, Result};
use crate::memory::ALIGN;

pub(super) type Decoder<'a> = Reader<'a>;

impl Decoder<'_> {
    pub(super) fn scheme(&mut self) -> Result<Scheme> {
        Scheme::from_tag(self.byte()?)
    }

    /// Consumes the next scheme tag if it is this one.
    pub(super) fn accept(&mut self, scheme: Scheme) -> bool {
        self.is_at(scheme) && self.byte().is_ok()
    }

    pub(super) fn is_at(&self, scheme: Scheme) -> bool {
        self.rest().first() == Some(&(scheme as u8))
    }
}

/// Heap that an encoder takes and gives back repeatedly. Only its high-water mark is asked for.
#[derive(Clone, Copy)]
pub(super) enum Workspace {
    /// Distinct or inline strings, gathered to be compressed together.
    Gathered,
    Vocabulary,
}

pub(super) struct Encoder<'a> {
    pub(super) out: Vec<u8>,
    pub(super) codec: Codec,
    pub(super) summary: Summary,
    page_scratch_bytes: usize,
    granted: [usize; 2],
    grant: Grant<'a>,
}

impl<'a> Encoder<'a> {
    pub(super) fn new(out: Vec<u8>, codec: Codec, grant: Grant<'a>) -> Self {
        Self {
            out,
            codec,
            summary: Summary::default(),
            page_scratch_bytes: 0,
            granted: [0; 2],
            grant,
        }
    }

    pub(super) fn finish(self) -> (Vec<u8>, Summary) {
        (self.out, self.summary)
    }

    pub(super) fn may_use(&mut self, workspace: Workspace, bytes: usize) -> bool {
        let granted = &mut self.granted[workspace as usize];
        if bytes > *granted && (self.grant)(bytes - *granted, Necessity::Optional) {
            *granted = bytes;
        }
        bytes <= *granted
    }

    /// The decoder starts each page with all of its scratch space.
    pub(super) fn start_page(&mut self) {
        self.page_scratch_bytes = 0;
    }

    /// Mirrors a call to [`Scratch::take`] in the decoder, so that the frame can state the total.
    pub(super) fn decoder_takes(&mut self, bytes: usize) {
        self.page_scratch_bytes += bytes.next_multiple_of(ALIGN);
        self.summary.scratch_bytes = self.summary.scratch_bytes.max(self.page_scratch_bytes);
    }

    /// Mirrors a use of [`Scratch::borrow`].
    pub(super) fn decoder_borrows(&mut self, bytes: usize) {
        self.summary.scratch_bytes =
            self.summary.scratch_bytes.max(self.page_scratch_bytes + bytes);
    }

    pub(super) fn scheme(&mut self, scheme: Scheme) {
        self.summary.encoding = self.summary.encoding | scheme.into();
        self.byte(scheme as u8);
    }

    pub(super) fn byte(&mut self, byte: u8) {
        self.out.push(byte);
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    pub(super) fn length(&mut self, len: usize) {
        self.bytes(&(len as u32).to_le_bytes());
    }

    pub(super) fn i64(&mut self, value: i64) {
        self.bytes(&value.to_le_bytes());
    }
}

/// Working space for decoding one page, handed out front to back.
pub(super) struct Scratch<'a>(&'a mut [u8]);

impl<'a> Scratch<'a> {
    pub(super) fn new(aligned: &'a mut [u8]) -> Self {
        Self(aligned)
    }

    /// What is left, for a step after which it is free again.
    pub(super) fn borrow(&mut self) -> Scratch<'_> {
        Scratch(self.0)
    }

    /// `count` values with arbitrary contents.
    pub(super) fn take<T: Pod>(&mut self, count: usize) -> Result<&'a mut [T]> {
        let len = count * size_of::<T>();
        if len == 0 {
            return Ok(&mut []);
        }
        let split = mem::take(&mut self.0).split_at_mut_checked(len.next_multiple_of(ALIGN));
        let (taken, rest) =
            split.ok_or_else(|| Error::corrupt("the frame understates its scratch space"))?;
        self.0 = rest;
        Ok(bytemuck::cast_slice_mut(&mut taken[..len]))
    }
}
