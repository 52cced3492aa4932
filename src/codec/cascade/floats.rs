//! Floats: as decimals where they began life as such, and otherwise by their bits.
//!
//! A value is stored as an integer only if dividing that by a power of ten gives back its exact
//! bits. The rest (NaNs, negative zero, true reals) are patched in afterwards.

use bytemuck::{Pod, cast, cast_slice, cast_slice_mut};

use super::integers;
use super::lane::Lane;
use super::simd::vectorized;
use super::stream::{Decoder, Encoder, Scratch};
use crate::codec::encoding::Scheme;
use crate::error::{Error, Result};

const MAX_DIGITS: u8 = 18;
const SAMPLE_ROWS: usize = 64;
/// At most one value in this many may be a patch.
const ROWS_PER_PATCH: usize = 8;
/// Adding this to a float below 2^51 rounds it, and leaves the integer in the low bits. Unlike a
/// cast, that is one vector instruction on every CPU.
const ROUNDER: f64 = (3u64 << 51) as f64;

pub(super) trait Float: Pod {
    type Bits: Lane;
    fn from_f64(value: f64) -> Self;
    fn to_f64(self) -> f64;
}

macro_rules! floats {
    ($($float:ty: $bits:ty),*) => {$(
        impl Float for $float {
            type Bits = $bits;

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }
        }
    )*};
}
floats!(f32: i32, f64: i64);

#[inline(always)]
pub(super) fn bits<F: Float>(value: F) -> i64 {
    cast::<F, F::Bits>(value).to_i64()
}

#[inline(always)]
pub(super) fn from_digits<F: Float>(digits: F::Bits, power: f64) -> F {
    let whole = f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(digits.to_i64())) - ROUNDER;
    F::from_f64(whole / power)
}

#[inline(always)]
fn to_digits<F: Float>(value: F, power: f64) -> Option<i64> {
    let scaled = value.to_f64() * power;
    let digits = F::Bits::from_i64(
        (scaled + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed(),
    );
    // The bound also keeps NaNs out, whose arithmetic differs between CPUs.
    let exact =
        scaled.abs() < (1u64 << 51) as f64 && bits(from_digits::<F>(digits, power)) == bits(value);
    exact.then_some(digits.to_i64())
}

fn power_of_ten(places: u8) -> f64 {
    10u64.pow(places.into()) as f64
}

pub(super) fn encode<F: Float>(encoder: &mut Encoder<'_>, page: &[F]) {
    if decimal_places(page).and_then(|places| encode_decimals(encoder, page, places)).is_none() {
        integers::encode_page::<F::Bits>(encoder, cast_slice(page));
    }
}

/// The fewest decimal places that suit the most of a sample.
fn decimal_places<F: Float>(page: &[F]) -> Option<u8> {
    let sample = || page.iter().step_by((page.len() / SAMPLE_ROWS) | 1);
    // Repeats are better off as bits, which need no conversion to decode.
    if sample().all(|&value| bits(value) == bits(page[0])) {
        return None;
    }
    let misses =
        |places| sample().filter(|&&v| to_digits(v, power_of_ten(places)).is_none()).count();
    let (misses, places) = (0..=MAX_DIGITS).map(|places| (misses(places), places)).min()?;
    (misses * ROWS_PER_PATCH <= sample().count()).then_some(places)
}

fn encode_decimals<F: Float>(encoder: &mut Encoder<'_>, page: &[F], places: u8) -> Option<()> {
    let power = power_of_ten(places);
    let mut filler = page.iter().find_map(|&value| to_digits(value, power))?;
    let mut patched_rows = Vec::new();
    let mut digits = Vec::with_capacity(page.len());
    for (row, &value) in page.iter().enumerate() {
        match to_digits(value, power) {
            Some(exact) => filler = exact,
            None if patched_rows.len() < page.len() / ROWS_PER_PATCH => {
                patched_rows.push(row as u16)
            }
            None => return None,
        }
        digits.push(filler);
    }
    encoder.scheme(Scheme::Decimal);
    encoder.byte(places);
    integers::encode(encoder, &digits, size_of::<F>());
    encoder.length(patched_rows.len());
    for row in patched_rows {
        encoder.bytes(&row.to_le_bytes());
        encoder.bytes(bytemuck::bytes_of(&page[usize::from(row)]));
    }
    Some(())
}

pub(super) fn decode<F: Float>(
    decoder: &mut Decoder<'_>,
    out: &mut [F],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let power = read_power(decoder)?;
    integers::decode::<F::Bits>(decoder, cast_slice_mut(out), scratch)?;
    let Some(power) = power else { return Ok(()) };
    divide(out, power);
    read_patches(decoder, out.len(), |row, value| out[row] = value)
}

/// What the integers that follow are to be divided by, unless they are the floats' own bits.
pub(super) fn read_power(decoder: &mut Decoder<'_>) -> Result<Option<f64>> {
    match decoder.accept(Scheme::Decimal).then(|| decoder.byte()).transpose()? {
        Some(places) if places > MAX_DIGITS => {
            Err(Error::corrupt(format!("{places} decimal places")))
        }
        places => Ok(places.map(power_of_ten)),
    }
}

pub(super) fn read_patches<F: Float>(
    decoder: &mut Decoder<'_>,
    rows: usize,
    mut apply: impl FnMut(usize, F),
) -> Result<()> {
    for _ in 0..decoder.length_up_to(rows)? {
        let row = usize::from(u16::from_le_bytes(decoder.array()?));
        if row >= rows {
            return Err(Error::corrupt("a patch lies outside its page"));
        }
        apply(row, bytemuck::pod_read_unaligned(decoder.take(size_of::<F>())?));
    }
    Ok(())
}

pub(super) fn divide<F: Float>(digits: &mut [F], power: f64) {
    #[inline(always)]
    fn each<F: Float>(digits: &mut [F], power: f64) {
        for value in digits {
            *value = from_digits(cast(*value), power);
        }
    }
    vectorized!(each(digits, power));
}
