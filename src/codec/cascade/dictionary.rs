//! Replaces the values of a page by their numbers in a list of the distinct ones.

use std::hash::{BuildHasher, Hash};

use bytemuck::Pod;
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32, u16x32};

use super::PAGE_ROWS;
use super::integers;
use super::runs::Runs;
use super::simd::vectorized;
use super::stream::{Decoder, Encoder, Scratch};
use crate::codec::encoding::Scheme;
use crate::error::{Error, Result};

/// Values that are still nearly all distinct after this many rows will not repay a dictionary.
const TRIAL_ROWS: usize = 1024;
/// The most entries that one byte can number.
pub(super) const SMALL: usize = 256;
const VACANT: u16 = u16::MAX;
const _: () = assert!(PAGE_ROWS < VACANT as usize);

pub(super) struct Dictionary<V> {
    /// In order of first appearance.
    pub(super) distinct: Vec<V>,
    codes: Vec<i64>,
}

impl<V: Copy + Eq + Hash> Dictionary<V> {
    /// Gives up as soon as there are more than `limit` distinct values.
    pub(super) fn build(values: impl ExactSizeIterator<Item = V>, limit: usize) -> Option<Self> {
        let hasher = foldhash::fast::RandomState::default();
        let mut slots = vec![VACANT; (4 * limit).next_power_of_two()];
        let mask = slots.len() - 1;
        let mut distinct = Vec::with_capacity(limit);
        let mut codes = Vec::with_capacity(values.len());
        for value in values {
            let mut slot = hasher.hash_one(value) as usize & mask;
            while slots[slot] != VACANT && distinct[usize::from(slots[slot])] != value {
                slot = (slot + 1) & mask;
            }
            if slots[slot] == VACANT {
                let hopeless =
                    distinct.len() == TRIAL_ROWS && codes.len() < TRIAL_ROWS + TRIAL_ROWS / 32;
                if hopeless || distinct.len() == limit {
                    return None;
                }
                slots[slot] = distinct.len() as u16;
                distinct.push(value);
            }
            codes.push(slots[slot].into());
        }
        Some(Self { distinct, codes })
    }

    /// Writes the tag, the count and the codes. The distinct values are the caller's to append.
    pub(super) fn write_codes(self, encoder: &mut Encoder<'_>) -> Vec<V> {
        encoder.scheme(Scheme::Dictionary);
        encoder.length(self.distinct.len());
        encoder.decoder_takes(self.codes.len() * size_of::<u16>());
        integers::encode_codes(encoder, &self.codes);
        self.distinct
    }
}

/// The packed size of `rows` codes for so many distinct values.
pub(super) fn code_bytes(rows: usize, distinct: usize) -> usize {
    rows * distinct.next_power_of_two().ilog2() as usize / 8
}

/// A page's codes, in the form that they were stored in.
pub(super) enum Codes<'s> {
    Rows(&'s [u16]),
    Runs(Runs<'s, u16>),
}

impl<'s> Codes<'s> {
    /// One for each row, or for each run.
    pub(super) fn stored(&self) -> &'s [u16] {
        let (Self::Rows(codes) | Self::Runs(Runs { heads: codes, .. })) = *self;
        codes
    }

    pub(super) fn into_rows(self, scratch: &mut Scratch<'s>) -> Result<&'s [u16]> {
        match self {
            Self::Rows(codes) => Ok(codes),
            Self::Runs(runs) => {
                let codes = scratch.take(runs.rows)?;
                runs.expand(codes);
                Ok(codes)
            }
        }
    }
}

/// Reads what `write_codes` wrote after the tag: the count of distinct values, and the codes.
pub(super) fn read_codes<'s>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    scratch: &mut Scratch<'s>,
) -> Result<(usize, Codes<'s>)> {
    let distinct = decoder.length_up_to(rows)?;
    let codes = integers::decode_codes(decoder, rows, scratch)?;
    check_codes(codes.stored(), distinct).map(|()| (distinct, codes))
}

pub(super) fn check_codes(codes: &[u16], distinct: usize) -> Result<()> {
    if usize::from(vectorized!(largest(codes))) >= distinct {
        return Err(Error::corrupt("a code lies outside its dictionary"));
    }
    Ok(())
}

#[inline(always)]
fn largest(codes: &[u16]) -> u16 {
    codes.iter().fold(0, |largest, &code| largest.max(code))
}

/// Looks up each of the codes that `read_codes` checked.
pub(super) fn gather<T: Pod>(distinct: &[T], codes: &[u16], out: &mut [T]) {
    // A table that a byte cannot overrun needs no bounds checks.
    if size_of::<T>() == 1 && distinct.len() <= 16 {
        let mut table = [0; 16];
        table[..distinct.len()].copy_from_slice(bytemuck::cast_slice(distinct));
        vectorized!(simd => shuffle(simd, table, codes, bytemuck::cast_slice_mut(out)));
    } else if distinct.len() <= SMALL && codes.len() > SMALL {
        let mut table = [T::zeroed(); SMALL];
        table[..distinct.len()].copy_from_slice(distinct);
        vectorized!(map(codes, out, |code| table[usize::from(code as u8)]));
    } else {
        vectorized!(map(codes, out, |code| distinct[usize::from(code)]));
    }
}

#[inline(always)]
fn map<T>(codes: &[u16], out: &mut [T], look_up: impl Fn(u16) -> T) {
    let (out_groups, out_tail) = out.as_chunks_mut::<8>();
    let (code_groups, code_tail) = codes.as_chunks::<8>();
    for (out, codes) in out_groups.iter_mut().zip(code_groups) {
        out.iter_mut().zip(codes).for_each(|(out, &code)| *out = look_up(code));
    }
    out_tail.iter_mut().zip(code_tail).for_each(|(out, &code)| *out = look_up(code));
}

/// Looks up 32 bytes at a time, in a table that fits a register.
#[inline(always)]
fn shuffle<S: Simd>(simd: S, table: [u8; 16], codes: &[u16], out: &mut [u8]) {
    let (out_rows, out_tail) = out.as_chunks_mut::<32>();
    let (code_rows, code_tail) = codes.as_chunks::<32>();
    let tables = u8x32::block_splat(u8x16::load_array_ref(simd, &table));
    for (out, codes) in out_rows.iter_mut().zip(code_rows) {
        let (first, second) = u16x32::load_array_ref(simd, codes).split();
        tables.swizzle_dyn_within_blocks(first.narrow(second)).store_array(out);
    }
    map(code_tail, out_tail, |code| table[usize::from(code) % 16]);
}
