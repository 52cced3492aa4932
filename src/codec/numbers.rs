//! Tests whether integers lie in a set, giving a bit for each.

use bytemuck::{Pod, cast_slice};
use fearless_simd::prelude::*;
use fearless_simd::u8x64;
use smallvec::SmallVec;

use super::Kind;
use super::cascade::simd::vectorized;

/// Up to this many ranges are each tested by vector. More are searched for each value.
pub(super) const FEW_RANGES: usize = 12;

/// Inclusive ranges, in order and apart. They hold values as a [`Kind`] stores them: a float or a
/// 64-bit unsigned integer is the signed integer with the same bits.
#[derive(Clone, Default)]
pub(crate) struct Ranges(SmallVec<[(i128, i128); 2]>);

/// Empty ranges are dropped, and those that touch are joined.
impl FromIterator<(i128, i128)> for Ranges {
    fn from_iter<I: IntoIterator<Item = (i128, i128)>>(ranges: I) -> Self {
        let mut ranges: SmallVec<[(i128, i128); 2]> =
            ranges.into_iter().filter(|(low, high)| low <= high).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        Self(ranges)
    }
}

impl Ranges {
    pub(crate) fn contains(&self, value: i128) -> bool {
        self.0
            .get(self.0.partition_point(|range| range.1 < value))
            .is_some_and(|range| range.0 <= value)
    }

    /// The parts that lie from `min` to `max`.
    pub(crate) fn within(
        &self,
        min: i128,
        max: i128,
    ) -> impl ExactSizeIterator<Item = (i128, i128)> {
        let from_min = &self.0[self.0.partition_point(|range| range.1 < min)..];
        let inside = &from_min[..from_min.partition_point(|range| range.0 <= max)];
        inside.iter().map(move |&(low, high)| (low.max(min), high.min(max)))
    }

    /// Sets the bits of the values that are in the set. Those are at most 16 bytes wide.
    pub(crate) fn test_plain(&self, kind: Kind, values: &[u8], bits: &mut [u64]) {
        match kind {
            Kind::I8 => self.test::<i8>(cast_slice(values), bits),
            Kind::I16 => self.test::<i16>(cast_slice(values), bits),
            Kind::U16 => self.test::<u16>(cast_slice(values), bits),
            Kind::I32 | Kind::F32 => self.test::<i32>(cast_slice(values), bits),
            Kind::U32 => self.test::<u32>(cast_slice(values), bits),
            Kind::I64 | Kind::F64 => self.test::<i64>(cast_slice(values), bits),
            Kind::I128 => self.test::<i128>(cast_slice(values), bits),
            _ => self.test::<u8>(values, bits),
        }
    }

    pub(super) fn test<T: Number>(&self, values: &[T], bits: &mut [u64]) {
        let ranges = self.within(T::MIN, T::MAX);
        if ranges.len() > FEW_RANGES {
            return set_where(values, bits, |value| self.contains(value.into()));
        }
        for (low, high) in ranges.map(|(low, high)| (T::truncate(low), T::truncate(high))) {
            set_where(values, bits, |value| (low <= value) & (value <= high));
        }
    }
}

pub(super) trait Number: Pod + PartialOrd + Into<i128> {
    const MIN: i128;
    const MAX: i128;
    fn truncate(value: i128) -> Self;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            const MIN: i128 = <$type>::MIN as i128;
            const MAX: i128 = <$type>::MAX as i128;

            fn truncate(value: i128) -> Self {
                value as Self
            }
        }
    )*};
}
numbers!(i8, u8, i16, u16, i32, u32, i64, i128);

pub(super) fn set_where<T: Copy>(values: &[T], bits: &mut [u64], holds: impl Fn(T) -> bool) {
    vectorized!(simd => set_by_vector(simd, values, bits, &holds));
}

/// The compiler narrows comparisons to bytes well, and bytes to bits badly.
#[inline(always)]
fn set_by_vector<S: Simd, T: Copy>(
    simd: S,
    values: &[T],
    bits: &mut [u64],
    holds: impl Fn(T) -> bool,
) {
    let (rows, tail) = values.as_chunks::<64>();
    for (word, row) in bits.iter_mut().zip(rows) {
        let mut flags = [0; 64];
        for (flag, &value) in flags.iter_mut().zip(row) {
            *flag = if holds(value) { u8::MAX } else { 0 };
        }
        *word |=
            u8x64::load_array_ref(simd, &flags).simd_eq(u8x64::splat(simd, u8::MAX)).to_bitmask();
    }
    for (bit, &value) in tail.iter().enumerate() {
        bits[rows.len()] |= u64::from(holds(value)) << bit;
    }
}
