//! Integers: runs, a dictionary, a common factor and deltas, over bit-packing.
//!
//! The transforms nest in that order only, each at most once, so a frame cannot recurse deeply.
//! Each costs a pass when decoding, and is taken only where it saves a good share of the bytes.

use fearless_simd::prelude::*;
use fearless_simd::{u8x32, u32x8};

use super::bitpack::{self, Packing};
use super::dictionary::{self, Codes, Dictionary};
use super::lane::Lane;
use super::runs::Runs;
use super::simd::vectorized;
use super::stream::{Decoder, Encoder, Scratch};
use crate::codec::encoding::Scheme;
use crate::error::Result;

/// The outermost transform that a list may still use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outermost {
    None,
    Delta,
    Scaled,
    Dictionary,
    Runs,
}

/// Shorter runs decode slower than the bytes that they save are worth.
const MIN_MEAN_RUN: usize = 3;
/// A run, and a row that is looked up or summed, take about as long to decode as this much text.
const SLOW_BYTES_PER_RUN: usize = 6;
const SLOW_BYTES_PER_ROW: usize = 2;

pub(super) fn encode_page<T: Lane>(encoder: &mut Encoder<'_>, page: &[T]) {
    encode(encoder, &vectorized!(widen(page)), size_of::<T>());
}

/// Encodes values that will be decoded into lanes of `width` bytes.
pub(super) fn encode(encoder: &mut Encoder<'_>, values: &[i64], width: usize) {
    encode_from(Outermost::Runs, encoder, values, width);
}

pub(super) fn decode<T: Lane>(
    decoder: &mut Decoder<'_>,
    out: &mut [T],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    decode_from(Outermost::Runs, decoder, out, scratch)
}

/// A dictionary's codes are dense, so of the transforms only runs are worth trying.
pub(super) fn encode_codes(encoder: &mut Encoder<'_>, codes: &[i64]) {
    let packing = Packing::of(codes);
    if !try_runs(Outermost::None, encoder, codes, size_of::<u16>(), &packing) {
        write_leaf(encoder, codes, size_of::<u16>(), &packing);
    }
}

pub(super) fn decode_codes<'s>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    scratch: &mut Scratch<'s>,
) -> Result<Codes<'s>> {
    if decoder.accept(Scheme::Runs) {
        return read_runs(Outermost::None, decoder, rows, scratch).map(Codes::Runs);
    }
    let codes = scratch.take(rows)?;
    decode_from(Outermost::None, decoder, codes, scratch).map(|()| Codes::Rows(codes))
}

/// Decodes values into the sums of `start` and all up to each.
pub(super) fn decode_sums<T: Lane>(
    decoder: &mut Decoder<'_>,
    out: &mut [T],
    start: i64,
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    if decoder.accept(Scheme::Runs) {
        let runs = read_runs(Outermost::Dictionary, decoder, out.len(), scratch)?;
        if runs.are_long() {
            vectorized!(runs.sum_up(out, start));
            return Ok(());
        }
        runs.expand(out);
    } else {
        decode(decoder, out, scratch)?;
    }
    accumulate(out, start);
    Ok(())
}

/// Wide values nearly always fit 64 bits. If not, each of their words is a column of its own.
pub(super) fn encode_wide_page<const WORDS: usize>(
    encoder: &mut Encoder<'_>,
    page: &[[i64; WORDS]],
) {
    if page.iter().all(|&value| value == <[i64; WORDS]>::from_i64(value[0])) {
        return encode_page(encoder, page);
    }
    encoder.scheme(Scheme::Planes);
    encoder.decoder_takes(page.len() * size_of::<i64>());
    for word in 0..WORDS {
        let plane: Vec<_> = page.iter().map(|value| value[word]).collect();
        encode(encoder, &plane, size_of::<i64>());
    }
}

pub(super) fn decode_wide<const WORDS: usize>(
    decoder: &mut Decoder<'_>,
    out: &mut [[i64; WORDS]],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    if !decoder.accept(Scheme::Planes) {
        return decode(decoder, out, scratch);
    }
    let plane = scratch.take::<i64>(out.len())?;
    for word in 0..WORDS {
        decode(decoder, plane, scratch)?;
        out.iter_mut().zip(&*plane).for_each(|(value, &part)| value[word] = part);
    }
    Ok(())
}

fn encode_from(outermost: Outermost, encoder: &mut Encoder<'_>, values: &[i64], width: usize) {
    let packing = Packing::of(values);
    if outermost == Outermost::None || values.len() < 32 || packing.bounds.bits() == 0 {
        return write_leaf(encoder, values, width, &packing);
    }
    if outermost >= Outermost::Runs
        && try_runs(Outermost::Dictionary, encoder, values, width, &packing)
    {
        return;
    }

    let deltas = vectorized!(deltas(values));
    let delta_packing = Packing::of(&deltas);
    let use_deltas = delta_packing.bytes * 3 <= packing.bytes * 2;
    let bytes = if use_deltas { delta_packing.bytes } else { packing.bytes };
    let factor =
        if outermost >= Outermost::Scaled { common_factor(values, packing.bounds.min) } else { 1 };
    let scaled_bytes = bytes.saturating_sub(values.len() * factor.ilog2() as usize / 8);
    let use_factor = factor > 1 && scaled_bytes * 4 <= bytes * 3;
    let bytes = if use_factor { scaled_bytes } else { bytes };

    if outermost >= Outermost::Dictionary
        && let Some(dictionary) = dictionary_within(bytes * 3 / 4, values, packing.bounds.bits())
    {
        drop(deltas);
        encoder.summary.slow_bytes += values.len() * SLOW_BYTES_PER_ROW;
        let distinct = dictionary.write_codes(encoder);
        encoder.decoder_takes(distinct.len() * width);
        encode_from(Outermost::Scaled, encoder, &distinct, width);
    } else if use_factor {
        drop(deltas);
        let base = packing.bounds.min;
        encoder.scheme(Scheme::Scaled);
        encoder.i64(base);
        encoder.i64(factor.cast_signed());
        let steps: Vec<_> =
            values.iter().map(|v| (v.abs_diff(base) / factor).cast_signed()).collect();
        encode_from(Outermost::Delta, encoder, &steps, width);
    } else if use_deltas {
        encoder.summary.slow_bytes += values.len() * SLOW_BYTES_PER_ROW;
        encoder.scheme(Scheme::Delta);
        encoder.i64(values[0].wrapping_sub(deltas[0]));
        write_leaf(encoder, &deltas, width, &delta_packing);
    } else {
        write_leaf(encoder, values, width, &packing);
    }
}

fn decode_from<T: Lane>(
    outermost: Outermost,
    decoder: &mut Decoder<'_>,
    out: &mut [T],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    match decoder.scheme()? {
        Scheme::Constant => {
            let value = T::from_i64(decoder.i64()?);
            vectorized!(out.fill(value));
        }
        Scheme::Packed => bitpack::decode(decoder, out)?,
        Scheme::Raw if size_of::<T>() <= 8 => {
            let bytes = decoder.take(size_of_val(out))?;
            bytemuck::cast_slice_mut(out).copy_from_slice(bytes);
        }
        Scheme::Raw => out
            .iter_mut()
            .try_for_each(|value| decoder.i64().map(|low| *value = T::from_i64(low)))?,
        Scheme::Delta if outermost >= Outermost::Delta => {
            let start = decoder.i64()?;
            decode_from(Outermost::None, decoder, out, scratch)?;
            accumulate(out, start);
        }
        Scheme::Scaled if outermost >= Outermost::Scaled => {
            let (base, factor) = (decoder.i64()?, decoder.i64()?);
            decode_from(Outermost::Delta, decoder, out, scratch)?;
            scale(out, base, factor);
        }
        Scheme::Dictionary if outermost >= Outermost::Dictionary => {
            let (count, codes) = dictionary::read_codes(decoder, out.len(), scratch)?;
            let distinct = scratch.take::<T>(count)?;
            decode_from(Outermost::Scaled, decoder, distinct, scratch)?;
            dictionary::gather(distinct, codes.into_rows(scratch)?, out);
        }
        Scheme::Runs if outermost >= Outermost::Runs => {
            read_runs(Outermost::Dictionary, decoder, out.len(), scratch)?.expand(out)
        }
        scheme => return Err(scheme.misplaced()),
    }
    Ok(())
}

fn write_leaf(encoder: &mut Encoder<'_>, values: &[i64], width: usize, packing: &Packing) {
    let raw_width = width.min(size_of::<i64>());
    if packing.bounds.bits() == 0 {
        encoder.scheme(Scheme::Constant);
        encoder.i64(packing.bounds.min);
    } else if packing.bytes < values.len() * raw_width {
        encoder.scheme(Scheme::Packed);
        packing.write(encoder, values);
    } else {
        encoder.scheme(Scheme::Raw);
        values.iter().for_each(|value| encoder.bytes(&value.to_le_bytes()[..raw_width]));
    }
}

/// Writes the values as runs if that pays, and tells whether it did.
fn try_runs(
    inner: Outermost,
    encoder: &mut Encoder<'_>,
    values: &[i64],
    width: usize,
    packing: &Packing,
) -> bool {
    let runs = vectorized!(count_runs(values));
    // Lengths are skewed, and a block is packed to its longest.
    let length_bits = (values.len() / runs).max(1).ilog2() as usize + 3;
    let bytes = runs * (packing.bounds.bits() + length_bits) / 8;
    if runs == 1 || runs * MIN_MEAN_RUN > values.len() || bytes * 3 > packing.bytes * 2 {
        return false;
    }
    let (mut heads, mut lengths) = (Vec::with_capacity(runs), Vec::with_capacity(runs));
    for run in values.chunk_by(|a, b| a == b) {
        heads.push(run[0]);
        lengths.push(run.len() as i64);
    }
    encoder.scheme(Scheme::Runs);
    encoder.summary.slow_bytes += runs * SLOW_BYTES_PER_RUN;
    encoder.length(runs);
    encoder.decoder_takes(runs * size_of::<u16>());
    encoder.decoder_takes(runs * width);
    encode_from(Outermost::None, encoder, &lengths, size_of::<u16>());
    encode_from(inner, encoder, &heads, width);
    true
}

fn read_runs<'s, T: Lane>(
    inner: Outermost,
    decoder: &mut Decoder<'_>,
    rows: usize,
    scratch: &mut Scratch<'s>,
) -> Result<Runs<'s, T>> {
    let lengths = read_run_lengths(decoder, rows, scratch)?;
    let heads = scratch.take::<T>(lengths.len())?;
    decode_from(inner, decoder, heads, scratch)?;
    Runs::new(heads, lengths, rows)
}

/// Reads what follows the tag of runs, up to their values.
pub(super) fn read_run_lengths<'s>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    scratch: &mut Scratch<'s>,
) -> Result<&'s [u16]> {
    let lengths = scratch.take::<u16>(decoder.length_up_to(rows)?)?;
    decode_from(Outermost::None, decoder, lengths, scratch).map(|()| &*lengths)
}

/// A dictionary, if one would take at most `bytes`.
fn dictionary_within(bytes: usize, values: &[i64], value_bits: usize) -> Option<Dictionary<i64>> {
    let room_with = |code_bits: usize| {
        let for_values = (bytes * 8).saturating_sub(values.len() * code_bits);
        (for_values / value_bits).min(1 << code_bits).min(values.len() / 2)
    };
    let limit = (1..16).map(room_with).max().filter(|&limit| limit > 1)?;
    Dictionary::build(values.iter().copied(), limit)
}

/// The greatest common divisor of the distances from `base`.
fn common_factor(values: &[i64], base: i64) -> u64 {
    let mut factor = 0;
    for value in values {
        let mut other = value.abs_diff(base);
        while factor != 0 && other % factor != 0 {
            (factor, other) = (other % factor, factor);
        }
        match factor {
            0 => factor = other,
            1 => break,
            _ => {}
        }
    }
    factor.max(1)
}

#[inline(always)]
fn widen<T: Lane>(values: &[T]) -> Vec<i64> {
    let mut wide = vec![0; values.len()];
    wide.iter_mut().zip(values).for_each(|(wide, value)| *wide = value.to_i64());
    wide
}

#[inline(always)]
fn count_runs(values: &[i64]) -> usize {
    1 + values.iter().zip(values.iter().skip(1)).map(|(a, b)| usize::from(a != b)).sum::<usize>()
}

/// The first delta repeats the second, so that it never widens the block.
#[inline(always)]
fn deltas(values: &[i64]) -> Vec<i64> {
    let mut deltas = vec![values[1].wrapping_sub(values[0]); values.len()];
    for ((delta, next), previous) in deltas[1..].iter_mut().zip(&values[1..]).zip(values) {
        *delta = next.wrapping_sub(*previous);
    }
    deltas
}

/// Turns each value into the sum of `start` and all up to it.
fn accumulate<T: Lane>(values: &mut [T], mut start: i64) {
    let mut rest = values;
    if size_of::<T>() == size_of::<u32>() {
        let rows;
        (rows, rest) = rest.split_at_mut(rest.len() / 16 * 16);
        start = vectorized!(simd => accumulate_words(simd, bytemuck::cast_slice_mut(rows), start as u32)).into();
    }
    for value in rest {
        start = start.wrapping_add(value.to_i64());
        *value = T::from_i64(start);
    }
}

/// String offsets are most of what is summed. Returns the last sum.
#[inline(always)]
fn accumulate_words<S: Simd>(simd: S, values: &mut [[u32; 8]], start: u32) -> u32 {
    let (mut carry, zeros) = (u32x8::splat(simd, start), u32x8::splat(simd, 0));
    for values in values {
        let mut sums = u32x8::load_array_ref(simd, values);
        sums += zeros.slide_within_blocks::<3>(sums);
        sums += zeros.slide_within_blocks::<2>(sums);
        let lasts =
            sums.swizzle_dyn_within_blocks(u32x8::splat(simd, 0x0f0e_0d0c).bitcast::<u8x32<S>>());
        sums += zeros.slide::<4>(lasts);
        (sums + carry).store_array(values);
        // Only this addition waits for the row before.
        carry += lasts + lasts.slide::<4>(lasts);
    }
    carry[0]
}

pub(super) fn scale<T: Lane>(values: &mut [T], base: i64, factor: i64) {
    #[inline(always)]
    fn each<T: Lane>(values: &mut [T], base: i64, factor: i64) {
        for value in values {
            *value = T::from_i64(value.to_i64().wrapping_mul(factor).wrapping_add(base));
        }
    }
    vectorized!(each(values, base, factor));
}
