//! Chooses vector instructions at run time, so that a default build is fast.

use fearless_simd::Level;

/// Compiles a call to a kernel once for each instruction set, and runs the best that this CPU has.
/// The kernel must be `#[inline(always)]`. Plain loops are left to the compiler to vectorize; the
/// `simd =>` form also names a token for explicit vector types.
macro_rules! vectorized {
    ($simd:ident => $call:expr) => {
        fearless_simd::dispatch!($crate::codec::cascade::simd::level(), $simd => $call)
    };
    ($call:expr) => {
        vectorized!(_simd => $call)
    };
}
pub(in crate::codec) use vectorized;

#[inline]
pub(in crate::codec) fn level() -> Level {
    #[cfg(test)]
    if BASELINE_ONLY.get() {
        return Level::baseline();
    }
    Level::new()
}

#[cfg(test)]
thread_local! {
    /// Makes this thread use only what every CPU of the architecture has.
    pub(super) static BASELINE_ONLY: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}
