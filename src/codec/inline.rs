//! A short string lies in its Arrow view, after four bytes of length.

pub(super) const MAX_INLINE: usize = 12;

/// Clears what follows an inline string of `len` bytes.
#[inline(always)]
pub(super) fn inline_mask(len: usize) -> u128 {
    u128::MAX >> (8 * (MAX_INLINE - len))
}
