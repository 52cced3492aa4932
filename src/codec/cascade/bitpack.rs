//! Frame of reference with bit-packing, laid out so that any vector unit can unpack it.
//!
//! Each block of 1,024 values has its own base and bit width. Value `i` goes to lane `i % 32`, and
//! each lane is a stream of 32-bit words, interleaved with the others'. A row of 32 values then
//! comes from the same bit position in every lane, so the width can be a run-time shift: one loop
//! serves all widths, and writes its output in order with the base already added.
//! Bits above the 32nd are packed the same way, behind the low ones.

use bytemuck::cast_slice_mut;
use fearless_simd::prelude::*;
use fearless_simd::{i64x8, u8x64, u32x16, u64x8};

use super::lane::Lane;
use super::simd::vectorized;
use super::stream::{Decoder, Encoder};
use crate::error::{Error, Result};

pub(super) const BLOCK: usize = 1024;
pub(super) const LANES: usize = 32;
const BLOCK_HEADER_BYTES: usize = 9;

/// One word of every lane.
pub(super) type Words = [[u8; 64]; 2];

/// The smallest and largest of some values.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) min: i64,
    pub(super) max: i64,
}

impl Bounds {
    const EMPTY: Self = Self { min: i64::MAX, max: i64::MIN };

    pub(super) fn bits(self) -> usize {
        (u64::BITS - self.max.wrapping_sub(self.min).leading_zeros()) as usize
    }

    #[inline(always)]
    fn join(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }
}

/// How a list of values would be packed.
pub(super) struct Packing {
    blocks: Vec<Bounds>,
    pub(super) bounds: Bounds,
    pub(super) bytes: usize,
}

impl Packing {
    pub(super) fn of(values: &[i64]) -> Self {
        let mut packing = Self { blocks: Vec::new(), bounds: Bounds::EMPTY, bytes: 0 };
        for block in values.chunks(BLOCK) {
            let bounds = vectorized!(bounds_of(block));
            let words: usize =
                planes(bounds.bits()).map(|bits| word_count(block.len(), bits)).iter().sum();
            packing.bytes += BLOCK_HEADER_BYTES + words * size_of::<Words>();
            packing.bounds = packing.bounds.join(bounds);
            packing.blocks.push(bounds);
        }
        packing
    }

    pub(super) fn write(&self, encoder: &mut Encoder<'_>, values: &[i64]) {
        for (block, bounds) in values.chunks(BLOCK).zip(&self.blocks) {
            encoder.byte(bounds.bits() as u8);
            encoder.i64(bounds.min);
            for (bits, from_bit) in planes(bounds.bits()).into_iter().zip([0, 32]) {
                if bits > 0 {
                    vectorized!(pack(block, bounds.min, from_bit, bits, &mut encoder.out));
                }
            }
        }
    }
}

/// How many of a width's bits go to the low and to the high plane.
fn planes(bits: usize) -> [usize; 2] {
    [bits.min(32), bits.saturating_sub(32)]
}

fn word_count(values: usize, bits: usize) -> usize {
    (values.div_ceil(LANES) * bits).div_ceil(32)
}

#[inline(always)]
fn bounds_of(values: &[i64]) -> Bounds {
    values.iter().fold(Bounds::EMPTY, |bounds, &v| bounds.join(Bounds { min: v, max: v }))
}

#[inline(always)]
fn pack(values: &[i64], base: i64, from_bit: u32, bits: usize, out: &mut Vec<u8>) {
    let (rows, tail) = values.as_chunks::<LANES>();
    let mut last = [base; LANES];
    last[..tail.len()].copy_from_slice(tail);
    let (mut words, mut filled) = ([0u32; LANES], 0);
    for row in rows.iter().chain((!tail.is_empty()).then_some(&last)) {
        let mut part = [0u32; LANES];
        for lane in 0..LANES {
            part[lane] = (row[lane].wrapping_sub(base).cast_unsigned() >> from_bit) as u32;
            words[lane] |= part[lane] << filled;
        }
        filled += bits;
        if filled >= 32 {
            out.extend_from_slice(bytemuck::bytes_of(&words));
            filled -= 32;
            for lane in 0..LANES {
                // Two shifts, because the whole distance can be 32.
                words[lane] = part[lane] >> 1 >> (bits - filled - 1);
            }
        }
    }
    if filled > 0 {
        out.extend_from_slice(bytemuck::bytes_of(&words));
    }
}

pub(super) fn decode<T: Lane>(decoder: &mut Decoder<'_>, out: &mut [T]) -> Result<()> {
    out.chunks_mut(BLOCK)
        .try_for_each(|out| PackedBlock::read(decoder, out.len()).map(|block| block.unpack(out)))
}

pub(super) struct PackedBlock<'a> {
    pub(super) base: i64,
    pub(super) bits: usize,
    pub(super) low: &'a [Words],
    pub(super) high: &'a [Words],
}

impl<'a> PackedBlock<'a> {
    #[inline]
    pub(super) fn read(decoder: &mut Decoder<'a>, values: usize) -> Result<Self> {
        let bits = usize::from(decoder.byte()?);
        if bits > 64 {
            return Err(Error::corrupt(format!("a bit width of {bits}")));
        }
        let base = decoder.i64()?;
        let mut plane = |bits| {
            decoder.take(word_count(values, bits) * size_of::<Words>()).map(bytemuck::cast_slice)
        };
        let [low_bits, high_bits] = planes(bits);
        Ok(Self { base, bits, low: plane(low_bits)?, high: plane(high_bits)? })
    }

    /// `out` has as many values as the block.
    pub(super) fn unpack<T: Lane>(&self, out: &mut [T]) {
        let Self { base, bits, low, high } = *self;
        vectorized!(simd => unpack(simd, low, high, bits, base, out));
    }
}

/// The compiler does not vectorize this reliably, so it is written in vector types.
#[inline(always)]
fn unpack<S: Simd, T: Lane>(
    simd: S,
    low: &[Words],
    high: &[Words],
    bits: usize,
    base: i64,
    out: &mut [T],
) {
    if bits == 0 {
        return out.fill(T::from_i64(base));
    }
    let (rows, tail) = out.as_chunks_mut::<LANES>();
    let mut last = [T::zeroed(); LANES];
    for index in 0..rows.len() + usize::from(!tail.is_empty()) {
        let row = rows.get_mut(index).unwrap_or(&mut last);
        let low = unpack_row(simd, low, bits.min(32), index);
        if size_of::<T>() <= 4 {
            store_narrow(low[0] + base as u32, low[1] + base as u32, row);
            continue;
        }
        let mut offsets = widen(low);
        if bits > 32 {
            let high = widen(unpack_row(simd, high, bits - 32, index));
            for (offsets, high) in offsets.iter_mut().zip(high) {
                *offsets |= high << 32;
            }
        }
        for (offsets, out) in offsets.into_iter().zip(row.as_chunks_mut().0) {
            store_wide(offsets.bitcast::<i64x8<S>>() + base, out);
        }
    }
    tail.copy_from_slice(&last[..tail.len()]);
}

#[inline(always)]
pub(super) fn unpack_row<S: Simd>(
    simd: S,
    words: &[Words],
    bits: usize,
    index: usize,
) -> [u32x16<S>; 2] {
    let first_bit = index * bits;
    // A row within one word reads it twice, and the mask drops what that adds.
    let (first, second) = (&words[first_bit / 32], &words[(first_bit + bits - 1) / 32]);
    let shift = (first_bit % 32) as u32;
    let mut row = [u32x16::splat(simd, u32::MAX >> (32 - bits)); 2];
    for half in 0..2 {
        let first: u32x16<S> = u8x64::load_array_ref(simd, &first[half]).bitcast();
        let second: u32x16<S> = u8x64::load_array_ref(simd, &second[half]).bitcast();
        row[half] &= (first >> shift) | (second << ((32 - shift) % 32));
    }
    row
}

#[inline(always)]
fn widen<S: Simd>(row: [u32x16<S>; 2]) -> [u64x8<S>; 4] {
    let ((a, b), (c, d)) = (row[0].widen(), row[1].widen());
    [a, b, c, d]
}

#[inline(always)]
fn store_narrow<S: Simd, T: Lane>(first: u32x16<S>, second: u32x16<S>, out: &mut [T; LANES]) {
    match size_of::<T>() {
        1 => {
            let (first, second) = first.narrow(second).split();
            first.narrow(second).store_slice(cast_slice_mut(out));
        }
        2 => first.narrow(second).store_slice(cast_slice_mut(out)),
        _ => {
            first.store_slice(cast_slice_mut(&mut out[..LANES / 2]));
            second.store_slice(cast_slice_mut(&mut out[LANES / 2..]));
        }
    }
}

#[inline(always)]
fn store_wide<S: Simd, T: Lane>(values: i64x8<S>, out: &mut [T; 8]) {
    match size_of::<T>() {
        8 => values.store_slice(cast_slice_mut(out)),
        16 => {
            let (first, second) = values.interleave(values >> 63);
            first.store_slice(cast_slice_mut(&mut out[..4]));
            second.store_slice(cast_slice_mut(&mut out[4..]));
        }
        _ => *out = values.to_array().map(T::from_i64),
    }
}
