//! Runs of equal values, once their lengths and values have been decoded.

use super::lane::Lane;
use super::simd::vectorized;
use crate::error::{Error, Result};

/// From this mean length on, it is faster to work on each run than on each row.
const LONG_RUN: usize = 48;

pub(super) struct Runs<'a, T> {
    pub(super) heads: &'a [T],
    pub(super) lengths: &'a [u16],
    pub(super) rows: usize,
}

impl<'a, T: Lane> Runs<'a, T> {
    pub(super) fn new(heads: &'a [T], lengths: &'a [u16], rows: usize) -> Result<Self> {
        if lengths.iter().map(|&len| u32::from(len)).sum::<u32>() as usize != rows {
            return Err(Error::corrupt("runs do not add up to their page"));
        }
        Ok(Self { heads, lengths, rows })
    }

    pub(super) fn are_long(&self) -> bool {
        self.heads.len() * LONG_RUN <= self.rows
    }

    #[inline(always)]
    pub(super) fn iter(&self) -> impl Iterator<Item = (T, usize)> {
        self.heads.iter().copied().zip(self.lengths.iter().map(|&len| usize::from(len)))
    }

    pub(super) fn expand(&self, out: &mut [T]) {
        vectorized!(self.fill(out));
    }

    #[inline(always)]
    fn fill(&self, mut out: &mut [T]) {
        // Overshooting by a fixed stride spares short runs a branch; the next run overwrites it.
        let stride = (64 / size_of::<T>()).max(8);
        for (head, len) in self.iter() {
            if len <= stride && stride <= out.len() {
                out[..stride].fill(head);
            } else if len + stride <= out.len() {
                out[..len.next_multiple_of(stride)]
                    .chunks_exact_mut(stride)
                    .for_each(|part| part.fill(head));
            } else {
                out[..len].fill(head);
            }
            out = &mut out[len..];
        }
    }

    /// Writes the sum of `start` and the values up to each row.
    #[inline(always)]
    pub(super) fn sum_up(&self, mut out: &mut [T], mut start: i64) {
        for (head, len) in self.iter() {
            let (run, rest) = out.split_at_mut(len);
            space_evenly(run, start, head.to_i64());
            (out, start) = (rest, start.wrapping_add(head.to_i64().wrapping_mul(len as i64)));
        }
    }
}

#[inline(always)]
pub(super) fn space_evenly<T: Lane>(out: &mut [T], mut value: i64, step: i64) {
    // The compiler would otherwise count in 64 bits, and narrow each vector.
    if size_of::<T>() == size_of::<i32>() {
        let mut value = value as i32;
        for out in out {
            value = value.wrapping_add(step as i32);
            *out = T::from_i64(value.into());
        }
        return;
    }
    for out in out {
        value = value.wrapping_add(step);
        *out = T::from_i64(value);
    }
}
