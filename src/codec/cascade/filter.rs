//! Tests a segment's values in the form that they are stored in, giving a bit for each.
//!
//! Each function takes bits that are clear, and may set any past the last row.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::bitpack::{BLOCK, LANES, PackedBlock, unpack_row};
use super::dictionary::{self, Codes};
use super::floats::{self, Float};
use super::lane::Lane;
use super::runs::Runs;
use super::simd::vectorized;
use super::stream::{Decoder, Scratch};
use super::text::Parts;
use super::{integers, strings, views};
use crate::codec::encoding::Scheme;
use crate::codec::numbers::{FEW_RANGES, Number, Ranges, set_where};
use crate::codec::pattern::{Offsets, Pattern, Views};
use crate::error::Result;

pub(super) fn integers<T: Lane + Number>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    ranges: &Ranges,
    bits: &mut [u64],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    if decoder.accept(Scheme::Constant) {
        bits.fill(if ranges.contains(decoder.i64()?.into()) { u64::MAX } else { 0 });
    } else if decoder.accept(Scheme::Packed) {
        let spare = scratch.take::<T>(rows.min(BLOCK))?;
        for (bits, first) in bits.chunks_mut(BLOCK / 64).zip((0..rows).step_by(BLOCK)) {
            let values = &mut spare[..(rows - first).min(BLOCK)];
            block(&PackedBlock::read(decoder, values.len())?, ranges, values, bits);
        }
    } else if decoder.accept(Scheme::Scaled) {
        let (base, factor) =
            (i128::from(decoder.i64()?), i128::from(decoder.i64()?.cast_unsigned().max(1)));
        let steps = |(low, high): (i128, i128)| {
            ((low - base + factor - 1) / factor, (high - base) / factor)
        };
        integers::<T>(
            decoder,
            rows,
            &ranges.within(base, i64::MAX.into()).map(steps).collect(),
            bits,
            scratch,
        )?;
    } else if decoder.accept(Scheme::Dictionary) {
        let (count, codes) = dictionary::read_codes(decoder, rows, scratch)?;
        let matches = matches(count, scratch, |bits, scratch| {
            integers::<T>(decoder, count, ranges, bits, scratch)
        })?;
        look_up(codes, matches, bits, scratch)?;
    } else if decoder.accept(Scheme::Runs) {
        let lengths = integers::read_run_lengths(decoder, rows, scratch)?;
        let matches = matches(lengths.len(), scratch, |bits, scratch| {
            integers::<T>(decoder, lengths.len(), ranges, bits, scratch)
        })?;
        spread(&Runs::new(matches, lengths, rows)?, bits, scratch)?;
    } else {
        let values = scratch.take::<T>(rows)?;
        integers::decode(decoder, values, scratch)?;
        ranges.test(values, bits);
    }
    Ok(())
}

/// A block's base and width bound its values, which often settles it unread.
fn block<T: Lane + Number>(
    block: &PackedBlock<'_>,
    ranges: &Ranges,
    spare: &mut [T],
    bits: &mut [u64],
) {
    let (min, span) = (i128::from(block.base), (1i128 << block.bits) - 1);
    let inside = ranges.within(min, min + span);
    let by_vector = block.bits <= 32 && inside.len() <= FEW_RANGES;
    for (low, high) in inside {
        if high - low == span {
            bits.fill(u64::MAX);
        } else if by_vector {
            vectorized!(simd => compare(simd, block, spare.len(), (low - min) as u32, (high - low) as u32, bits));
        } else {
            block.unpack(spare);
            return ranges.test(spare, bits);
        }
    }
}

/// Compares the offsets from the base as they come out of their words.
#[inline(always)]
fn compare<S: Simd>(
    simd: S,
    block: &PackedBlock<'_>,
    rows: usize,
    low: u32,
    span: u32,
    bits: &mut [u64],
) {
    let words = &mut bytemuck::cast_slice_mut::<_, u32>(bits)[..rows.div_ceil(LANES)];
    for (index, word) in words.iter_mut().enumerate() {
        let [first, second] = unpack_row(simd, block.low, block.bits, index);
        let span = u32x16::splat(simd, span);
        *word |= ((first - low).simd_le(span).to_bitmask()
            | (second - low).simd_le(span).to_bitmask() << 16) as u32;
    }
}

pub(super) fn wide(
    decoder: &mut Decoder<'_>,
    rows: usize,
    ranges: &Ranges,
    bits: &mut [u64],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    if !decoder.is_at(Scheme::Planes) {
        return integers::<i64>(decoder, rows, ranges, bits, scratch);
    }
    let values = scratch.take::<i128>(rows)?;
    integers::decode_wide::<2>(decoder, bytemuck::cast_slice_mut(values), scratch)?;
    ranges.test(values, bits);
    Ok(())
}

pub(super) fn floats<F: Float<Bits: Number>>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    ranges: &Ranges,
    bits: &mut [u64],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let Some(power) = floats::read_power(decoder)? else {
        return integers::<F::Bits>(decoder, rows, ranges, bits, scratch);
    };
    // Floats rise with their digits. Their bits rise with them if positive, and fall if negative.
    let most = <F::Bits as Number>::MAX.min(1 << 51);
    let bits_of = |digits| {
        i128::from(floats::bits(floats::from_digits::<F>(Number::truncate(digits), power)))
    };
    let positive = ranges.within(0, i128::MAX).map(|(low, high)| {
        (
            first_where(0, most, |digits| bits_of(digits) >= low),
            first_where(0, most, |digits| bits_of(digits) > high) - 1,
        )
    });
    let negative = ranges.within(i128::MIN, -1).map(|(low, high)| {
        (
            first_where(-most - 1, -1, |digits| bits_of(digits) <= high),
            first_where(-most - 1, -1, |digits| bits_of(digits) < low) - 1,
        )
    });
    integers::<F::Bits>(decoder, rows, &positive.chain(negative).collect(), bits, scratch)?;
    floats::read_patches::<F>(decoder, rows, |row, value| {
        let matches = ranges.contains(floats::bits(value).into());
        bits[row / 64] = bits[row / 64] & !(1 << (row % 64)) | u64::from(matches) << (row % 64);
    })
}

/// The first number from `min` to `max` from which on `holds`, or the one after `max`.
fn first_where(mut min: i128, max: i128, holds: impl Fn(i128) -> bool) -> i128 {
    let mut end = max + 1;
    while min < end {
        let middle = (min + end) >> 1;
        (min, end) = if holds(middle) { (min, middle) } else { (middle + 1, end) };
    }
    min
}

/// Returns false for a page without a dictionary, which is no faster to test than to decode.
pub(super) fn strings(
    decoder: &mut Decoder<'_>,
    rows: usize,
    pattern: &Pattern<'_>,
    bits: &mut [u64],
    scratch: &mut Scratch<'_>,
) -> Result<bool> {
    let text_len = decoder.length()?;
    if !decoder.accept(Scheme::Dictionary) {
        return Ok(false);
    }
    let (count, codes) = dictionary::read_codes(decoder, rows, scratch)?;
    let distinct_len = decoder.length_up_to(text_len)?;
    let distinct = strings::read_list(decoder, count, distinct_len, |_| Parts::All, scratch)?;
    let test = |bits: &mut [u64], _: &mut Scratch<'_>| {
        pattern.test(&Offsets(distinct.offsets, distinct.text), bits);
        Ok(())
    };
    look_up(codes, matches(count, scratch, test)?, bits, scratch).map(|()| true)
}

pub(super) fn views(
    decoder: &mut Decoder<'_>,
    rows: usize,
    heap: &[u8],
    pattern: &Pattern<'_>,
    bits: &mut [u64],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let test = |decoder: &mut Decoder<'_>, count, bits: &mut [u64], scratch: &mut Scratch<'_>| {
        let list = scratch.take::<u128>(count)?;
        views::decode_list(decoder, list, heap, scratch)
            .map(|()| pattern.test(&Views(list, &[heap]), bits))
    };
    if !decoder.accept(Scheme::Dictionary) {
        return test(decoder, rows, bits, scratch);
    }
    let (count, codes) = dictionary::read_codes(decoder, rows, scratch)?;
    look_up(
        codes,
        matches(count, scratch, |bits, scratch| test(decoder, count, bits, scratch))?,
        bits,
        scratch,
    )
}

/// A byte for each of `count` values, which is 1 if `test` sets its bit.
fn matches<'s>(
    count: usize,
    scratch: &mut Scratch<'s>,
    test: impl FnOnce(&mut [u64], &mut Scratch<'s>) -> Result<()>,
) -> Result<&'s [u8]> {
    let bits = scratch.take::<u64>(count.div_ceil(64))?;
    bits.fill(0);
    test(bits, scratch)?;
    let bytes = scratch.take::<u64>(count.div_ceil(8))?;
    for (eight, &byte) in bytes.iter_mut().zip(bytemuck::cast_slice::<_, u8>(bits)) {
        const ONES: u64 = u64::MAX / 0xff;
        *eight = (((u64::from(byte) * ONES) & 0x8040_2010_0804_0201) + 0x7f * ONES) >> 7 & ONES;
    }
    Ok(&bytemuck::cast_slice(bytes)[..count])
}

fn look_up<'s>(
    codes: Codes<'s>,
    matches: &[u8],
    bits: &mut [u64],
    scratch: &mut Scratch<'s>,
) -> Result<()> {
    let count = matches.iter().map(|&flag| usize::from(flag)).sum::<usize>();
    if count == 0 || count == matches.len() {
        bits.fill(if count == 0 { 0 } else { u64::MAX });
        return Ok(());
    }
    let used = codes.stored();
    if let (Codes::Rows(_), 1, Some(only)) =
        (&codes, count, matches.iter().position(|&flag| flag == 1))
    {
        set_where(used, bits, |code| code == only as u16);
        return Ok(());
    }
    let flags = scratch.take::<u8>(used.len())?;
    dictionary::gather(matches, used, flags);
    match codes {
        Codes::Rows(_) => set_where(flags, bits, |flag| flag != 0),
        Codes::Runs(runs) => spread(&Runs::new(flags, runs.lengths, runs.rows)?, bits, scratch)?,
    }
    Ok(())
}

fn spread(runs: &Runs<'_, u8>, bits: &mut [u64], scratch: &mut Scratch<'_>) -> Result<()> {
    let flags = scratch.take::<u8>(runs.rows)?;
    runs.expand(flags);
    set_where(flags, bits, |flag| flag != 0);
    Ok(())
}
