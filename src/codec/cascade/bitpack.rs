//! Frame of reference with bit-packing, laid out so that any vector unit can unpack it.
//!
//! Each block of 1,024 values has its own base and bit width. Value `i` goes to lane `i % 32`, and
//! each lane is a stream of 32-bit words, interleaved with the others'. A row of 32 values then
//! comes from the same bit position in every lane, so the width can be a run-time shift: one loop
//! serves all widths, and writes its output in order with the base already added.
//! Bits above the 32nd are packed the same way, behind the low ones.

use super::lane::{Lane, vectorized};
use super::stream::{Decoder, Encoder};
use crate::error::{Error, Result};

const BLOCK: usize = 1024;
const LANES: usize = 32;
const BLOCK_HEADER_BYTES: usize = 9;

/// One word of every lane.
type Words = [[u8; 4]; LANES];
type Row = [u32; LANES];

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
            let bounds = bounds_of(block);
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
                    pack(block, bounds.min, from_bit, bits, &mut encoder.out);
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

vectorized! {
    fn bounds_of(values: &[i64]) -> Bounds {
        values.iter().fold(Bounds::EMPTY, |bounds, &v| bounds.join(Bounds { min: v, max: v }))
    }
}

vectorized! {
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
}

pub(super) fn decode<T: Lane>(decoder: &mut Decoder<'_>, out: &mut [T]) -> Result<()> {
    for block in out.chunks_mut(BLOCK) {
        let bits = usize::from(decoder.byte()?);
        if bits > 64 {
            return Err(Error::corrupt(format!("a bit width of {bits}")));
        }
        let base = decoder.i64()?;
        let mut plane = |bits| -> Result<&[Words]> {
            let len = word_count(block.len(), bits) * size_of::<Words>();
            Ok(bytemuck::cast_slice(decoder.take(len)?))
        };
        let [low_bits, high_bits] = planes(bits);
        let (low, high) = (plane(low_bits)?, plane(high_bits)?);
        unpack(low, high, bits, base, block);
    }
    Ok(())
}

vectorized! {
    fn unpack<T: Lane>(low: &[Words], high: &[Words], bits: usize, base: i64, out: &mut [T]) {
        if bits == 0 {
            return out.fill(T::from_i64(base));
        }
        let (rows, tail) = out.as_chunks_mut::<LANES>();
        let mut last = [T::zeroed(); LANES];
        for index in 0..rows.len() + usize::from(!tail.is_empty()) {
            let row = rows.get_mut(index).unwrap_or(&mut last);
            if bits <= 32 {
                let offsets = unpack_row(low, bits, index);
                for lane in 0..LANES {
                    row[lane] = T::from_i64(base.wrapping_add(offsets[lane].into()));
                }
            } else {
                let (low, high) = (unpack_row(low, 32, index), unpack_row(high, bits - 32, index));
                for lane in 0..LANES {
                    let offset = i64::from(high[lane]) << 32 | i64::from(low[lane]);
                    row[lane] = T::from_i64(base.wrapping_add(offset));
                }
            }
        }
        tail.copy_from_slice(&last[..tail.len()]);
    }
}

#[inline(always)]
fn unpack_row(words: &[Words], bits: usize, index: usize) -> Row {
    let first_bit = index * bits;
    // A row within one word reads it twice, and the mask drops what that adds.
    let (first, second) = (&words[first_bit / 32], &words[(first_bit + bits - 1) / 32]);
    let shift = (first_bit % 32) as u32;
    let mask = u32::MAX >> (32 - bits);
    let mut row = [0; LANES];
    for lane in 0..LANES {
        let (first, second) = (u32::from_le_bytes(first[lane]), u32::from_le_bytes(second[lane]));
        row[lane] = (first >> shift | second.wrapping_shl(32 - shift)) & mask;
    }
    row
}
