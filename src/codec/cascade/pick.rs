//! Decodes chosen rows of a page. `chosen` has their numbers in order, and `out` a place for each.

use super::bitpack::{BLOCK, LANES, PackedBlock, Words};
use super::dictionary;
use super::floats::{self, Float};
use super::gather::{Page, misfit};
use super::lane::Lane;
use super::simd::vectorized;
use super::stream::{Decoder, Scratch};
use super::text::Parts;
use super::{integers, strings, views};
use crate::codec::encoding::Scheme;
use crate::error::Result;

/// Taking a value out of its words costs about as much as unpacking this many.
const VALUES_PER_PICK: usize = 24;

/// Turns a bit for each row into the numbers of those that are set.
pub(super) fn chosen_rows<'s>(bits: &[u64], scratch: &mut Scratch<'s>) -> Result<&'s [u16]> {
    /// The places of the bits in each byte.
    static PLACES: [[u16; 8]; 256] = {
        let (mut places, mut entry) = ([[0; 8]; 256], 0);
        while entry < 256 * 8 {
            let (byte, bit) = (entry / 8, entry % 8);
            if byte >> bit & 1 == 1 {
                places[byte][(byte % (1 << bit)).count_ones() as usize] = bit as u16;
            }
            entry += 1;
        }
        places
    };
    #[inline(always)]
    fn list(bits: &[u64], rows: &mut [u16]) -> usize {
        let mut count = 0;
        for (index, word) in bits.iter().enumerate().filter(|&(_, &word)| word != 0) {
            for (byte, first) in word.to_le_bytes().into_iter().zip((index * 64..).step_by(8)) {
                rows[count..count + 8]
                    .copy_from_slice(&PLACES[usize::from(byte)].map(|place| place + first as u16));
                count += byte.count_ones() as usize;
            }
        }
        count
    }
    let rows = scratch.take(bits.len() * 64 + 8)?;
    let count = vectorized!(list(bits, rows));
    Ok(&rows[..count])
}

pub(super) fn integers<T: Lane>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    chosen: &[u16],
    out: &mut [T],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    if decoder.accept(Scheme::Constant) {
        out.fill(T::from_i64(decoder.i64()?));
    } else if decoder.accept(Scheme::Packed) {
        packed(decoder, rows, chosen, out, scratch)?;
    } else if decoder.accept(Scheme::Scaled) {
        let (base, factor) = (decoder.i64()?, decoder.i64()?);
        integers(decoder, rows, chosen, out, scratch)?;
        integers::scale(out, base, factor);
    } else if decoder.accept(Scheme::Dictionary) {
        let (count, codes) = codes(decoder, rows, chosen, scratch)?;
        let distinct = scratch.take::<T>(count)?;
        integers::decode(decoder, distinct, scratch)?;
        dictionary::gather(distinct, codes, out);
    } else {
        let all = scratch.take::<T>(rows)?;
        integers::decode(decoder, all, scratch)?;
        dictionary::gather(all, chosen, out);
    }
    Ok(())
}

fn packed<T: Lane>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    mut chosen: &[u16],
    mut out: &mut [T],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let all = &mut scratch.take::<[T; BLOCK]>(1)?[0];
    for first in (0..rows).step_by(BLOCK) {
        let len = (rows - first).min(BLOCK);
        let block = PackedBlock::read(decoder, len)?;
        let (here, filled);
        (here, chosen) =
            chosen.split_at(chosen.partition_point(|&row| usize::from(row) < first + BLOCK));
        (filled, out) = out.split_at_mut(here.len());
        let places = here.iter().map(|&row| usize::from(row) % BLOCK);
        if here.len() * VALUES_PER_PICK > len {
            block.unpack(&mut all[..len]);
            filled.iter_mut().zip(places).for_each(|(out, place)| *out = all[place]);
            continue;
        }
        for (out, place) in filled.iter_mut().zip(places) {
            let (low, high) = (
                field(block.low, block.bits.min(32), place),
                field(block.high, block.bits.saturating_sub(32), place),
            );
            *out = T::from_i64(block.base.wrapping_add_unsigned(high << 32 | low));
        }
    }
    Ok(())
}

fn field(words: &[Words], bits: usize, place: usize) -> u64 {
    let first_bit = place / LANES * bits;
    let word = |index: usize| {
        words.get(index).map_or(0, |words| {
            u32::from_le_bytes(words.as_flattened().as_chunks().0[place % LANES])
        })
    };
    let both = u64::from(word(first_bit / 32 + 1)) << 32 | u64::from(word(first_bit / 32));
    both >> (first_bit % 32) & ((1 << bits) - 1)
}

/// What follows a dictionary's tag: the count of distinct values, and the chosen codes.
fn codes<'s>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    chosen: &[u16],
    scratch: &mut Scratch<'s>,
) -> Result<(usize, &'s [u16])> {
    let (count, codes) = (decoder.length_up_to(rows)?, scratch.take::<u16>(chosen.len())?);
    integers(decoder, rows, chosen, codes, scratch)?;
    dictionary::check_codes(codes, count).map(|()| (count, &*codes))
}

pub(super) fn wide<const WORDS: usize>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    chosen: &[u16],
    out: &mut [[i64; WORDS]],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let (planes, plane) = (decoder.accept(Scheme::Planes), scratch.take::<i64>(chosen.len())?);
    for word in 0..if planes { WORDS } else { 1 } {
        integers(decoder, rows, chosen, plane, &mut scratch.borrow())?;
        match word {
            0 => out.iter_mut().zip(&*plane).for_each(|(value, &low)| *value = Lane::from_i64(low)),
            _ => out.iter_mut().zip(&*plane).for_each(|(value, &part)| value[word] = part),
        }
    }
    Ok(())
}

pub(super) fn floats<F: Float>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    chosen: &[u16],
    out: &mut [F],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let power = floats::read_power(decoder)?;
    integers::<F::Bits>(decoder, rows, chosen, bytemuck::cast_slice_mut(out), scratch)?;
    let Some(power) = power else { return Ok(()) };
    floats::divide(out, power);
    floats::read_patches(decoder, rows, |row, value| {
        chosen.binary_search(&(row as u16)).into_iter().for_each(|place| out[place] = value);
    })
}

/// Appends the chosen strings to `text`, and writes where each ends.
pub(super) fn strings(
    decoder: &mut Decoder<'_>,
    rows: usize,
    chosen: &[u16],
    ends: &mut [i32],
    text: &mut Vec<u8>,
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let (mut count, mut used, mut text_len) = (rows, chosen, decoder.length()?);
    if decoder.accept(Scheme::Dictionary) {
        (count, used) = codes(decoder, rows, chosen, scratch)?;
        text_len = decoder.length_up_to(text_len)?;
    }
    let place = |offsets: &[u32], code: u16| {
        offsets[usize::from(code)] as usize..offsets[usize::from(code) + 1] as usize
    };
    let parts =
        |offsets: &[u32]| Parts::of(used.iter().map(|&code| place(offsets, code)), text_len);
    let list = strings::read_list(decoder, count, text_len, parts, scratch)?;
    let start = text.len();
    text.resize(start + used.iter().map(|&code| place(list.offsets, code).len()).sum::<usize>(), 0);
    list.gather_rows(used, Page { ends, text: &mut text[start..], start }).ok_or_else(misfit)
}

/// The prefixes of the long ones come from `heap`, whatever it holds.
pub(super) fn views(
    decoder: &mut Decoder<'_>,
    rows: usize,
    chosen: &[u16],
    heap: &[u8],
    out: &mut [u128],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let (count, used) = if decoder.accept(Scheme::Dictionary) {
        codes(decoder, rows, chosen, scratch)?
    } else {
        (rows, chosen)
    };
    let list = scratch.take::<u128>(count)?;
    views::decode_list(decoder, list, heap, scratch)?;
    views::gather(list, used, out);
    Ok(())
}
