//! A trait over integer widths, so that each kernel is written once.

use bytemuck::Pod;

/// An integer of any width. The cascade computes in wrapping `i64` and truncates or sign-extends
/// on the way out, which the compiler narrows to the lane's own arithmetic.
pub(super) trait Lane: Pod {
    fn from_i64(value: i64) -> Self;
    fn to_i64(self) -> i64;
}

macro_rules! primitive_lanes {
    ($($type:ty),*) => {$(
        impl Lane for $type {
            #[inline(always)]
            fn from_i64(value: i64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn to_i64(self) -> i64 {
                self.into()
            }
        }
    )*};
}
primitive_lanes!(i8, u8, i16, u16, i32, u32, i64);

/// A 128- or 256-bit integer, low word first.
impl<const WORDS: usize> Lane for [i64; WORDS] {
    #[inline(always)]
    fn from_i64(value: i64) -> Self {
        std::array::from_fn(|word| if word == 0 { value } else { value >> 63 })
    }

    #[inline(always)]
    fn to_i64(self) -> i64 {
        self[0]
    }
}
