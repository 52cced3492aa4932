//! Reads a flat column's frame without decoding all of it.
//!
//! The frame must be one that we wrote. Another's could give a wrong answer or a panic, but nothing
//! that is unsafe in itself.

use bytemuck::{Pod, cast_slice_mut};

use super::gather::PADDING;
use super::stream::{Decoder, Scratch};
use super::text::{self, Parts};
use super::{IMAGE_TAG, PAGE_ROWS, decode_values, filter, pick, views};
use crate::codec::{Frame, FrameId, Image, Kind, Pattern, Ranges};
use crate::error::{Error, Result};
use crate::memory::ALIGN;

/// What the functions here take for each row of a page, beyond what decoding does.
const EXTRA_BYTES_PER_ROW: usize = 48;

/// What is left of an image's segments.
pub(crate) struct Segments<'a> {
    pub(crate) image: Image<'a>,
    decoder: Decoder<'a>,
    next: usize,
    decoding_scratch_bytes: usize,
}

impl<'a> Segments<'a> {
    /// `None` unless the frame holds an image in the typed encodings.
    pub(crate) fn of(frame: &Frame<'a>) -> Result<Option<Self>> {
        let mut decoder = Decoder::new(frame.body);
        if frame.id != FrameId::Cascade || decoder.byte()? != IMAGE_TAG {
            return Ok(None);
        }
        let image = Image::parse(decoder.sized()?, frame.plain_len)?;
        Ok(Some(Self { image, decoder, next: 0, decoding_scratch_bytes: frame.scratch_bytes() }))
    }

    /// The length of the aligned `scratch` that the other methods need for so many rows.
    pub(crate) fn scratch_bytes(&self, rows: usize) -> usize {
        let text = self.image.segments().filter(|segment| segment.kind == Kind::Bytes);
        let text_bytes: usize = text.map(|segment| segment.range.len() + PADDING).sum();
        self.decoding_scratch_bytes
            + rows.clamp(1024, PAGE_ROWS) * EXTRA_BYTES_PER_ROW
            + text_bytes
            + 16 * ALIGN
    }

    /// The kind and the length of the next segment.
    fn advance(&mut self) -> Result<(Kind, usize)> {
        let segment = self
            .image
            .segments()
            .nth(self.next)
            .ok_or_else(|| Error::corrupt("the image lacks a segment"))?;
        self.next += 1;
        Ok((segment.kind, segment.range.len()))
    }

    /// Decodes the next segment, which is a bitmap.
    pub(crate) fn bitmap(&mut self, scratch: &mut [u8]) -> Result<Vec<u8>> {
        let mut bitmap = vec![0; self.advance()?.1];
        decode_values(&mut self.decoder, Kind::U8, &mut bitmap, scratch).map(|()| bitmap)
    }

    /// Sets the bit of each value that is in `ranges`. Returns false if it cannot.
    pub(crate) fn test_numbers(
        mut self,
        ranges: &Ranges,
        bits: &mut [u64],
        scratch: &mut [u8],
    ) -> Result<bool> {
        let (kind, len) = self.advance()?;
        let test = match kind {
            Kind::I8 => filter::integers::<i8>,
            Kind::U8 => filter::integers::<u8>,
            Kind::I16 => filter::integers::<i16>,
            Kind::U16 => filter::integers::<u16>,
            Kind::I32 => filter::integers::<i32>,
            Kind::U32 => filter::integers::<u32>,
            Kind::I64 => filter::integers::<i64>,
            Kind::I128 => filter::wide,
            Kind::F32 => filter::floats::<f32>,
            Kind::F64 => filter::floats::<f64>,
            _ => return Ok(false),
        };
        for (rows, bits) in page_rows(len / kind.width()).zip(bits.chunks_mut(PAGE_ROWS / 64)) {
            test(&mut self.decoder, rows, ranges, bits, &mut Scratch::new(scratch))?;
        }
        Ok(true)
    }

    /// Sets the bit of each string that matches. Returns false if it cannot, or would gain nothing.
    pub(crate) fn test_strings(
        mut self,
        pattern: &Pattern<'_>,
        bits: &mut [u64],
        scratch: &mut [u8],
    ) -> Result<bool> {
        let Some((kind, rows, text_len)) = self.advance_to_strings()? else { return Ok(false) };
        let (decoder, scratch) = (&mut self.decoder, &mut Scratch::new(scratch));
        let heap = scratch.take::<u8>(if kind == Kind::Views { text_len } else { 0 })?;
        if kind == Kind::Views {
            text::decode(decoder, heap, scratch)?;
        }
        for (rows, bits) in page_rows(rows).zip(bits.chunks_mut(PAGE_ROWS / 64)) {
            if kind == Kind::Views {
                filter::views(decoder, rows, heap, pattern, bits, &mut scratch.borrow())?;
            } else if !filter::strings(decoder, rows, pattern, bits, &mut scratch.borrow())? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The kind, the rows and the length of the text, if the strings are encoded as such.
    fn advance_to_strings(&mut self) -> Result<Option<(Kind, usize, usize)>> {
        let (kind, len) = self.advance()?;
        let rows = match kind {
            Kind::Offsets32 | Kind::Offsets64 => (len / kind.width()).saturating_sub(1),
            Kind::Views => len / kind.width(),
            _ => return Ok(None),
        };
        let text_len = self.advance()?.1;
        Ok((self.decoder.byte()? != 0).then_some((kind, rows, text_len)))
    }

    /// Decodes the values whose bits are set into `out`, which is aligned and just holds them. No
    /// bit may be set past the last row.
    pub(crate) fn pick_values(
        mut self,
        chosen: &[u64],
        out: &mut [u8],
        scratch: &mut [u8],
    ) -> Result<()> {
        let (kind, len) = self.advance()?;
        let picker = Picker {
            decoder: &mut self.decoder,
            rows: len / kind.width(),
            chosen,
            scratch: Scratch::new(scratch),
        };
        match kind {
            Kind::I8 | Kind::U8 => picker.pages(out, pick::integers::<u8>),
            Kind::I16 | Kind::U16 => picker.pages(cast_slice_mut(out), pick::integers::<u16>),
            Kind::I32 | Kind::U32 => picker.pages(cast_slice_mut(out), pick::integers::<i32>),
            Kind::I64 => picker.pages(cast_slice_mut(out), pick::integers::<i64>),
            Kind::I128 => picker.pages(cast_slice_mut(out), pick::wide::<2>),
            Kind::I256 => picker.pages(cast_slice_mut(out), pick::wide::<4>),
            Kind::F32 => picker.pages(cast_slice_mut(out), pick::floats::<f32>),
            Kind::F64 => picker.pages(cast_slice_mut(out), pick::floats::<f64>),
            _ => Err(Error::corrupt("a segment of numbers holds something else")),
        }
    }

    /// As [`Self::pick_values`], for where the strings of 32-bit offsets end. Returns their text.
    pub(crate) fn pick_strings(
        mut self,
        chosen: &[u64],
        ends: &mut [i32],
        scratch: &mut [u8],
    ) -> Result<Option<Vec<u8>>> {
        let Some((Kind::Offsets32, rows, _)) = self.advance_to_strings()? else { return Ok(None) };
        let mut text = Vec::new();
        let picker =
            Picker { decoder: &mut self.decoder, rows, chosen, scratch: Scratch::new(scratch) };
        picker.pages(ends, |decoder, rows, chosen, ends, scratch| {
            pick::strings(decoder, rows, chosen, ends, &mut text, scratch)
        })?;
        Ok(Some(text))
    }

    /// As [`Self::pick_values`], for views. Returns the one buffer that they point into.
    pub(crate) fn pick_views(
        mut self,
        chosen: &[u64],
        out: &mut [u128],
        scratch: &mut [u8],
    ) -> Result<Option<Vec<u8>>> {
        let Some((Kind::Views, rows, text_len)) = self.advance_to_strings()? else {
            return Ok(None);
        };
        let mut scratch = Scratch::new(scratch);
        // The text comes first, but only the views tell which of it is needed.
        let (heap, mut at_text) =
            (scratch.take::<u8>(text_len)?, Decoder::new(self.decoder.rest()));
        text::decode_parts(&mut self.decoder, heap, &Parts::Some(Vec::new()), &mut scratch)?;
        let picker = Picker { decoder: &mut self.decoder, rows, chosen, scratch: scratch.borrow() };
        picker.pages(out, |decoder, rows, chosen, out, scratch| {
            pick::views(decoder, rows, chosen, heap, out, scratch)
        })?;
        let places = || out.iter().filter_map(|&view| views::place_of(view));
        let parts = Parts::of(places(), text_len);
        text::decode_parts(&mut at_text, heap, &parts, &mut scratch)?;

        // Views that share their text keep sharing it, unless much of it is not theirs.
        let shown: usize = places().map(|place| place.len()).sum();
        let keep_all = matches!(parts, Parts::All) && shown * 2 > text_len;
        let mut text = if keep_all { heap.to_vec() } else { Vec::with_capacity(shown) };
        for view in out {
            let Some(place) = views::place_of(*view) else { continue };
            let offset = if keep_all { place.start } else { text.len() };
            if !keep_all {
                text.extend_from_slice(&heap[place.clone()]);
            }
            *view =
                views::long_view(place.len(), offset, &text).ok_or_else(super::gather::misfit)?;
        }
        Ok(Some(text))
    }
}

fn page_rows(rows: usize) -> impl Iterator<Item = usize> {
    (0..rows).step_by(PAGE_ROWS).map(move |first| (rows - first).min(PAGE_ROWS))
}

struct Picker<'a, 'd> {
    decoder: &'a mut Decoder<'d>,
    rows: usize,
    chosen: &'a [u64],
    scratch: Scratch<'a>,
}

impl Picker<'_, '_> {
    fn pages<T: Pod>(
        mut self,
        mut out: &mut [T],
        mut pick: impl FnMut(&mut Decoder<'_>, usize, &[u16], &mut [T], &mut Scratch<'_>) -> Result<()>,
    ) -> Result<()> {
        for (rows, bits) in page_rows(self.rows).zip(self.chosen.chunks(PAGE_ROWS / 64)) {
            if out.is_empty() {
                break;
            }
            let scratch = &mut self.scratch.borrow();
            let chosen = pick::chosen_rows(bits, scratch)?;
            let filled;
            (filled, out) = out.split_at_mut(chosen.len());
            pick(self.decoder, rows, chosen, filled, scratch)?;
        }
        Ok(())
    }
}
