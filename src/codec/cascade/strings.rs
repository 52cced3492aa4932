//! Strings in the offset layout: a dictionary where they repeat, else their lengths and their text.

use bytemuck::cast_slice_mut;

use super::dictionary::{self, Dictionary};
use super::gather::{Distinct, PADDING, Page, misfit};
use super::lane::Lane;
use super::runs::space_evenly;
use super::simd::vectorized;
use super::stream::{Decoder, Encoder, Scratch, Workspace};
use super::text::Parts;
use super::{PAGE_ROWS, integers, text};
use crate::codec::encoding::Scheme;
use crate::error::{Error, Result};

/// Looking a row up in a dictionary takes about as long as decoding this much text, and copying
/// its string a sixth as long as decoding that.
const SLOW_BYTES_PER_LOOKUP: usize = 4;

/// All of the text, unless a sample repeats enough to promise a dictionary.
pub(super) fn guess_slow_bytes<O: Lane>(offsets: &[O], text: &[u8]) -> usize {
    const SAMPLE_ROWS: usize = 32;
    let pairs = offsets.windows(2).step_by((offsets.len() / SAMPLE_ROWS) | 1);
    let strings = pairs.map(|pair| text.get(pair[0].to_i64() as usize..pair[1].to_i64() as usize));
    let sampled = strings.len();
    match Dictionary::build(strings, sampled / 2) {
        Some(_) => offsets.len() * SLOW_BYTES_PER_LOOKUP + text.len() / 6,
        None => text.len(),
    }
}

/// Whether the offsets run from the start of the text to its end without going back.
pub(super) fn tiles<O: Lane + PartialOrd>(offsets: &[O], text: &[u8]) -> bool {
    offsets.first().is_some_and(|first| first.to_i64() == 0)
        && offsets.last().is_some_and(|last| last.to_i64() == text.len() as i64)
        && offsets.is_sorted()
}

pub(super) fn encode<O: Lane>(encoder: &mut Encoder<'_>, offsets: &[O], text: &[u8]) {
    let at = |offset: O| offset.to_i64() as usize;
    for first in (0..offsets.len() - 1).step_by(PAGE_ROWS) {
        let page = &offsets[first..offsets.len().min(first + PAGE_ROWS + 1)];
        let strings = page.windows(2).map(|pair| &text[at(pair[0])..at(pair[1])]);
        let page_text = &text[at(page[0])..at(page[page.len() - 1])];
        encoder.start_page();
        encoder.length(page_text.len());
        if !try_dictionary(encoder, strings.clone(), page_text.len()) {
            write_list(encoder, strings, page_text, size_of::<O>());
        }
    }
}

fn write_list<'a>(
    encoder: &mut Encoder<'_>,
    strings: impl Iterator<Item = &'a [u8]>,
    text: &[u8],
    width: usize,
) {
    let lengths: Vec<_> = strings.map(|string| string.len() as i64).collect();
    encoder.scheme(Scheme::Lengths);
    let uniform = lengths.iter().all(|&len| len == lengths[0]);
    encoder.byte(uniform.into());
    if !uniform {
        integers::encode(encoder, &lengths, width);
    }
    text::encode(encoder, text);
}

fn try_dictionary<'a>(
    encoder: &mut Encoder<'_>,
    strings: impl ExactSizeIterator<Item = &'a [u8]>,
    text_len: usize,
) -> bool {
    let rows = strings.len();
    // Without a byte for every other row, the codes alone would outweigh the text.
    if text_len < rows / 2 {
        return false;
    }
    let Some(dictionary) = Dictionary::build(strings, rows * 3 / 4) else { return false };
    let distinct_len: usize = dictionary.distinct.iter().map(|string| string.len()).sum();
    let bytes = distinct_len + dictionary::code_bytes(rows, dictionary.distinct.len());
    if bytes > text_len * 3 / 4 || !encoder.may_use(Workspace::Gathered, distinct_len) {
        return false;
    }
    let distinct = dictionary.write_codes(encoder);
    encoder.summary.slow_bytes += rows * SLOW_BYTES_PER_LOOKUP + text_len / 6;
    encoder.length(distinct_len);
    encoder.decoder_takes((distinct.len() + 1) * size_of::<i32>());
    encoder.decoder_takes(distinct_len + PADDING);
    write_list(encoder, distinct.iter().copied(), &distinct.concat(), size_of::<i32>());
    true
}

pub(super) fn decode<O: Lane>(
    decoder: &mut Decoder<'_>,
    offsets: &mut [O],
    text: &mut [u8],
    scratch: &mut [u8],
) -> Result<()> {
    let (first, ends) =
        offsets.split_first_mut().ok_or_else(|| Error::corrupt("strings lack offsets"))?;
    *first = O::zeroed();
    let mut start = 0;
    for ends in ends.chunks_mut(PAGE_ROWS) {
        let scratch = &mut Scratch::new(scratch);
        let len = decoder.length_up_to(text.len() - start)?;
        let page = Page { ends, text: &mut text[start..][..len], start };
        if decoder.accept(Scheme::Dictionary) {
            let (count, codes) = dictionary::read_codes(decoder, page.ends.len(), scratch)?;
            let distinct_len = decoder.length_up_to(len)?;
            read_list(decoder, count, distinct_len, |_| Parts::All, scratch)?
                .gather(codes, page, scratch)?;
        } else {
            decode_ends(decoder, page.ends, start, len, scratch)?;
            text::decode(decoder, page.text, scratch)?;
        }
        start += len;
    }
    if start == text.len() { Ok(()) } else { Err(misfit()) }
}

/// Reads a list up to its text, which has `text_len` bytes from the offset `start` on. Returns the
/// length of the strings, if all have the same.
fn decode_ends<O: Lane>(
    decoder: &mut Decoder<'_>,
    ends: &mut [O],
    start: usize,
    text_len: usize,
    scratch: &mut Scratch<'_>,
) -> Result<Option<usize>> {
    if !decoder.accept(Scheme::Lengths) {
        return Err(decoder.scheme()?.misplaced());
    }
    let uniform = (decoder.byte()? != 0).then(|| text_len / ends.len());
    match uniform {
        Some(len) => vectorized!(space_evenly(ends, start as i64, len as i64)),
        None => integers::decode_sums(decoder, ends, start as i64, scratch)?,
    }
    if ends[ends.len() - 1].to_i64() == (start + text_len) as i64 {
        Ok(uniform)
    } else {
        Err(misfit())
    }
}

/// Reads a list of one string or more into the scratch space. `parts` is given its offsets.
pub(super) fn read_list<'s>(
    decoder: &mut Decoder<'_>,
    count: usize,
    text_len: usize,
    parts: impl FnOnce(&[u32]) -> Parts,
    scratch: &mut Scratch<'s>,
) -> Result<Distinct<'s>> {
    #[inline(always)]
    fn are_in_order(offsets: &[i32]) -> bool {
        offsets.iter().zip(&offsets[1..]).fold(true, |sorted, (a, b)| sorted & (a <= b))
    }
    let (offsets, text) =
        (scratch.take::<i32>(count + 1)?, scratch.take::<u8>(text_len + PADDING)?);
    offsets[0] = 0;
    let uniform = decode_ends(decoder, &mut offsets[1..], 0, text_len, scratch)?;
    if !vectorized!(are_in_order(offsets)) {
        return Err(misfit());
    }
    let offsets = cast_slice_mut(offsets);
    text::decode_parts(decoder, &mut text[..text_len], &parts(offsets), scratch)?;
    Ok(Distinct { offsets, text, uniform })
}
