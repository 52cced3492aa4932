//! Strings in Arrow's view layout.
//!
//! A view is 16 bytes: a length, then either the string itself, or its first four bytes, a buffer
//! number and an offset. Repeated views become a dictionary, which decodes with no copy of the
//! strings' bytes. What is left is stored as lengths, inline text, and each offset's distance from
//! the end of the string before, which is nearly always zero.

use super::dictionary::{self, Dictionary};
use super::simd::vectorized;
use super::stream::{Decoder, Encoder, Scratch, Workspace};
use super::{PAGE_ROWS, integers, text};
use crate::codec::encoding::Scheme;
use crate::codec::inline::{MAX_INLINE, inline_mask};
use crate::error::{Error, Result};

/// Looking a view up, and building one, take about as long as decoding this much text.
const SLOW_BYTES_PER_LOOKUP: usize = 2;
const SLOW_BYTES_PER_VIEW: usize = 10;
const VIEW_BYTES: usize = size_of::<u128>();

fn len_of(view: u128) -> usize {
    view as u32 as usize
}

fn offset_of(view: u128) -> usize {
    (view >> 96) as usize
}

/// Where a long string is in the heap.
#[cfg(feature = "arrow")]
pub(super) fn place_of(view: u128) -> Option<std::ops::Range<usize>> {
    (len_of(view) > MAX_INLINE).then(|| offset_of(view)..offset_of(view) + len_of(view))
}

#[inline(always)]
pub(super) fn long_view(len: usize, offset: usize, heap: &[u8]) -> Option<u128> {
    let prefix = u32::from_le_bytes(*heap.get(offset..offset + len)?.first_chunk()?);
    Some(len as u128 | u128::from(prefix) << 32 | (offset as u128) << 96)
}

/// Whether each view is what its length and its place in `heap` would rebuild.
pub(super) fn are_canonical(views: &[u128], heap: &[u8]) -> bool {
    views.iter().all(|&view| match len_of(view) {
        len @ ..=MAX_INLINE => view & inline_mask(len) == view,
        len => long_view(len, offset_of(view), heap) == Some(view),
    })
}

pub(super) fn encode(encoder: &mut Encoder<'_>, views: &[u128], heap: &[u8]) {
    encoder.start_page();
    text::encode(encoder, heap);
    for page in views.chunks(PAGE_ROWS) {
        encoder.start_page();
        match Dictionary::build(page.iter().copied(), page.len() * 3 / 4) {
            Some(dictionary) => {
                encoder.summary.slow_bytes += page.len() * SLOW_BYTES_PER_LOOKUP;
                let distinct = dictionary.write_codes(encoder);
                encoder.decoder_takes(distinct.len() * VIEW_BYTES);
                write_list(encoder, &distinct);
            }
            None => write_list(encoder, page),
        }
    }
}

fn write_list(encoder: &mut Encoder<'_>, views: &[u128]) {
    let inline_len: usize =
        views.iter().map(|&view| len_of(view)).filter(|&len| len <= MAX_INLINE).sum();
    if !encoder.may_use(Workspace::Gathered, inline_len) {
        encoder.scheme(Scheme::Raw);
        return encoder.bytes(bytemuck::cast_slice(views));
    }
    let lengths: Vec<_> = views.iter().map(|&view| len_of(view) as i64).collect();
    let (mut inline, mut jumps) = (Vec::with_capacity(inline_len), Vec::with_capacity(views.len()));
    let first_offset =
        views.iter().find(|&&view| len_of(view) > MAX_INLINE).map_or(0, |&v| offset_of(v));
    let mut expected = first_offset;
    for &view in views {
        match len_of(view) {
            len @ ..=MAX_INLINE => inline.extend_from_slice(&view.to_le_bytes()[4..][..len]),
            len => {
                jumps.push(offset_of(view) as i64 - expected as i64);
                expected = offset_of(view) + len;
            }
        }
    }
    encoder.scheme(Scheme::Lengths);
    encoder.summary.slow_bytes += views.len() * SLOW_BYTES_PER_VIEW;
    encoder.length(first_offset);
    encoder.length(jumps.len());
    encoder.length(inline_len);
    for bytes in [4 * lengths.len(), 4 * jumps.len(), inline_len + VIEW_BYTES] {
        encoder.decoder_takes(bytes);
    }
    integers::encode(encoder, &lengths, size_of::<i32>());
    integers::encode(encoder, &jumps, size_of::<i32>());
    text::encode(encoder, &inline);
}

pub(super) fn decode(
    decoder: &mut Decoder<'_>,
    views: &mut [u128],
    heap: &mut [u8],
    scratch: &mut [u8],
) -> Result<()> {
    text::decode(decoder, heap, &mut Scratch::new(scratch))?;
    for page in views.chunks_mut(PAGE_ROWS) {
        let scratch = &mut Scratch::new(scratch);
        if decoder.accept(Scheme::Dictionary) {
            let (count, codes) = dictionary::read_codes(decoder, page.len(), scratch)?;
            let distinct = scratch.take::<u128>(count)?;
            decode_list(decoder, distinct, heap, scratch)?;
            gather(distinct, codes.into_rows(scratch)?, page);
        } else {
            decode_list(decoder, page, heap, scratch)?;
        }
    }
    Ok(())
}

pub(super) fn gather(distinct: &[u128], codes: &[u16], out: &mut [u128]) {
    // As bytes, a view moves in one vector register and not in two halves.
    dictionary::gather(
        bytemuck::cast_slice::<_, [u8; VIEW_BYTES]>(distinct),
        codes,
        bytemuck::cast_slice_mut(out),
    );
}

pub(super) fn decode_list(
    decoder: &mut Decoder<'_>,
    views: &mut [u128],
    heap: &[u8],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    match decoder.scheme()? {
        Scheme::Lengths => {}
        Scheme::Raw => {
            let raw = decoder.take(size_of_val(views))?;
            bytemuck::cast_slice_mut(views).copy_from_slice(raw);
            return Ok(());
        }
        scheme => return Err(scheme.misplaced()),
    }
    let first_offset = decoder.length()?;
    let long_count = decoder.length_up_to(views.len())?;
    let inline_len = decoder.length_up_to(views.len() * MAX_INLINE)?;
    let (lengths, jumps) = (scratch.take::<i32>(views.len())?, scratch.take::<i32>(long_count)?);
    let inline = scratch.take::<u8>(inline_len + VIEW_BYTES)?;
    integers::decode(decoder, lengths, scratch)?;
    integers::decode(decoder, jumps, scratch)?;
    text::decode(decoder, &mut inline[..inline_len], scratch)?;
    let damaged = || Error::corrupt("views do not fit their text");
    vectorized!(build(views, lengths, first_offset as u32, jumps, inline, heap)).ok_or_else(damaged)
}

#[inline(always)]
fn build(
    views: &mut [u128],
    lengths: &[i32],
    mut offset: u32,
    jumps: &[i32],
    mut inline: &[u8],
    heap: &[u8],
) -> Option<()> {
    let mut jumps = jumps.iter();
    for (view, &len) in views.iter_mut().zip(lengths) {
        let len = len.cast_unsigned() as usize;
        if len <= MAX_INLINE {
            *view = (u128::from_le_bytes(*inline.first_chunk()?) << 32 | len as u128)
                & inline_mask(len);
            inline = &inline[len..];
        } else {
            offset = offset.wrapping_add_signed(*jumps.next()?);
            *view = long_view(len, offset as usize, heap)?;
            offset = offset.wrapping_add(len as u32);
        }
    }
    // Only the padding may be left, and none of it may have been read as text.
    (inline.len() == VIEW_BYTES).then_some(())
}
