//! Strings in the offset layout: a dictionary where they repeat, else their lengths and their text.

use bytemuck::cast_slice_mut;

use super::dictionary::{self, Dictionary};
use super::lane::Lane;
use super::simd::vectorized;
use super::stream::{Decoder, Encoder, Scratch, Workspace};
use super::{PAGE_ROWS, integers, text};
use crate::codec::encoding::Scheme;
use crate::error::{Error, Result};

/// Bytes behind a dictionary's text, so that a fixed-width copy can read past its last string.
const PADDING: usize = 64;

/// Looking a row up in a dictionary takes about as long as decoding this much text.
const SLOW_BYTES_PER_LOOKUP: usize = 4;

/// All of the text, unless a sample repeats enough to promise a dictionary.
pub(super) fn guess_slow_bytes<O: Lane>(offsets: &[O], text: &[u8]) -> usize {
    const SAMPLE_ROWS: usize = 32;
    let pairs = offsets.windows(2).step_by((offsets.len() / SAMPLE_ROWS) | 1);
    let strings = pairs.map(|pair| text.get(pair[0].to_i64() as usize..pair[1].to_i64() as usize));
    let sampled = strings.len();
    match Dictionary::build(strings, sampled / 2) {
        Some(_) => text.len().min(offsets.len() * SLOW_BYTES_PER_LOOKUP),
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
    encoder.summary.slow_bytes += rows * SLOW_BYTES_PER_LOOKUP;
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
            decode_dictionary(decoder, page, scratch)?;
        } else {
            decode_list(decoder, page, scratch)?;
        }
        start += len;
    }
    if start == text.len() { Ok(()) } else { Err(misfit()) }
}

/// Where a page of strings goes.
struct Page<'a, O> {
    /// The offset at which each string ends.
    ends: &'a mut [O],
    text: &'a mut [u8],
    /// The offset of `text`.
    start: usize,
}

fn misfit() -> Error {
    Error::corrupt("string lengths do not add up to their text")
}

/// Returns the length of the strings, if all have the same.
fn decode_list<O: Lane>(
    decoder: &mut Decoder<'_>,
    page: Page<'_, O>,
    scratch: &mut Scratch<'_>,
) -> Result<Option<usize>> {
    if !decoder.accept(Scheme::Lengths) {
        return Err(decoder.scheme()?.misplaced());
    }
    let uniform = (decoder.byte()? != 0).then(|| page.text.len() / page.ends.len());
    match uniform {
        Some(len) => vectorized!(space_evenly(page.ends, page.start, len)),
        None => {
            integers::decode(decoder, page.ends, scratch)?;
            integers::accumulate(page.ends, page.start as i64);
        }
    }
    if page.ends[page.ends.len() - 1].to_i64() != (page.start + page.text.len()) as i64 {
        return Err(misfit());
    }
    text::decode(decoder, page.text).map(|()| uniform)
}

fn decode_dictionary<O: Lane>(
    decoder: &mut Decoder<'_>,
    page: Page<'_, O>,
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let (count, codes) = dictionary::read_codes(decoder, page.ends.len(), scratch)?;
    let distinct_len = decoder.length_up_to(page.text.len())?;
    let offsets = scratch.take::<i32>(count + 1)?;
    let distinct = scratch.take::<u8>(distinct_len + PADDING)?;
    offsets[0] = 0;
    let list = Page { ends: &mut offsets[1..], text: &mut distinct[..distinct_len], start: 0 };
    let uniform = decode_list(decoder, list, scratch)?;
    if !offsets.is_sorted() {
        return Err(misfit());
    }

    if let Some(len @ (1 | 2 | 3 | 4 | 8 | 16)) = uniform
        && page.text.len() == len * codes.len()
    {
        let gather = match len {
            1 => gather_uniform::<1>,
            2 => gather_uniform::<2>,
            3 => gather_uniform::<3>,
            4 => gather_uniform::<4>,
            8 => gather_uniform::<8>,
            _ => gather_uniform::<16>,
        };
        gather(distinct, codes, page.text);
        vectorized!(space_evenly(page.ends, page.start, len));
        return Ok(());
    }
    let offsets: &[u32] = cast_slice_mut(offsets);
    let longest = offsets.windows(2).map(|pair| pair[1] - pair[0]).max();
    let gathered = match longest {
        Some(0..=16) => gather_strings::<O, 16>(offsets, distinct, codes, page),
        Some(17..=32) => gather_strings::<O, 32>(offsets, distinct, codes, page),
        _ => gather_strings::<O, PADDING>(offsets, distinct, codes, page),
    };
    gathered.ok_or_else(misfit)
}

fn gather_uniform<const LEN: usize>(distinct: &[u8], codes: &[u16], text: &mut [u8]) {
    dictionary::gather(distinct.as_chunks::<LEN>().0, codes, text.as_chunks_mut().0);
}

#[inline(always)]
fn space_evenly<O: Lane>(ends: &mut [O], start: usize, len: usize) {
    let mut end = start as i64;
    for offset in ends {
        end += len as i64;
        *offset = O::from_i64(end);
    }
}

/// Copies `STRIDE` bytes at a time whatever a string's length, which spares most a branch. The
/// next string overwrites the excess. Unless `STRIDE` is `PADDING`, no string is longer than it.
fn gather_strings<O: Lane, const STRIDE: usize>(
    offsets: &[u32],
    distinct: &[u8],
    codes: &[u16],
    page: Page<'_, O>,
) -> Option<()> {
    let Page { ends, text, start } = page;
    let (mut rows, mut len) = (0, 0);
    if STRIDE < PADDING && offsets.len() <= dictionary::SMALL && codes.len() > dictionary::SMALL {
        (rows, len) =
            vectorized!(gather_few::<O, STRIDE>(offsets, distinct, codes, ends, text, start));
    }
    let (codes, ends, text) = (&codes[rows..], &mut ends[rows..], &mut text[len..]);
    vectorized!(gather_any::<O, STRIDE>(offsets, distinct, codes, ends, text, start + len))
}

/// Gathers short strings of a small dictionary until the text is nearly full, with tables and a
/// window whose sizes make bounds checks needless. Returns the rows and the bytes that it did.
#[inline(always)]
fn gather_few<O: Lane, const STRIDE: usize>(
    offsets: &[u32],
    distinct: &[u8],
    codes: &[u16],
    ends: &mut [O],
    text: &mut [u8],
    start: usize,
) -> (usize, usize) {
    const GROUP: usize = 4;
    const WINDOW: usize = 256;
    let (mut strings, mut lengths) = ([[0; STRIDE]; dictionary::SMALL], [0u8; dictionary::SMALL]);
    for (code, pair) in offsets.windows(2).enumerate() {
        strings[code].copy_from_slice(&distinct[pair[0] as usize..][..STRIDE]);
        lengths[code] = (pair[1] - pair[0]) as u8;
    }
    let (mut rows, mut at) = (0, 0);
    for (codes, ends) in codes.as_chunks::<GROUP>().0.iter().zip(ends.as_chunks_mut::<GROUP>().0) {
        let Some(window) = text[at..].first_chunk_mut::<{ WINDOW + PADDING }>() else { break };
        // Loads first, for the reason that `fsst::GROUP` gives.
        let lengths = codes.map(|code| lengths[usize::from(code as u8)]);
        let mut len = 0;
        for row in 0..GROUP {
            window[len % WINDOW..][..STRIDE]
                .copy_from_slice(&strings[usize::from(codes[row] as u8)]);
            len += usize::from(lengths[row]);
            ends[row] = O::from_i64((start + at + len) as i64);
        }
        (rows, at) = (rows + GROUP, at + len);
    }
    (rows, at)
}

#[inline(always)]
fn gather_any<O: Lane, const STRIDE: usize>(
    offsets: &[u32],
    distinct: &[u8],
    codes: &[u16],
    ends: &mut [O],
    mut text: &mut [u8],
    mut at: usize,
) -> Option<()> {
    let (starts, stops) = (&offsets[..offsets.len() - 1], &offsets[1..]);
    for (end, &code) in ends.iter_mut().zip(codes) {
        let from = starts[usize::from(code)] as usize;
        let len = stops[usize::from(code)] as usize - from;
        if len + STRIDE <= text.len() {
            let mut done = 0;
            loop {
                text[done..done + STRIDE]
                    .copy_from_slice(&distinct[from + done..from + done + STRIDE]);
                done += STRIDE;
                if STRIDE < PADDING || done >= len {
                    break;
                }
            }
        } else {
            text.get_mut(..len)?.copy_from_slice(&distinct[from..from + len]);
        }
        (text, at) = (&mut text[len..], at + len);
        *end = O::from_i64(at as i64);
    }
    text.is_empty().then_some(())
}
