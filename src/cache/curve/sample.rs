//! Which keys the curve follows, and how many others each stands for.
//!
//! A key is chosen by its hash, with a chance in proportion to its value's size. That bounds the
//! work by the bytes that are read, and keeps a few large values from deciding the result by luck.

use twox_hash::XxHash3_64;

use crate::cache::sources::{SourceId, split_label};

/// A larger cache has keys enough with fewer of them followed, which costs its scans less.
const STRIDES_PER_BUDGET: usize = 96;
const STRIDE_BYTES: (usize, usize) = (256 << 10, 2 << 20);
/// A request takes about as long as reading this much, however small its value.
const REQUEST_BYTES: usize = 2 << 10;

/// A sample of depth `n + 1` has half the keys of depth `n`.
pub(in crate::cache) type Depth = u8;

/// Bits of a key's hash. From the highest: 16 for the chance, 16 of the source and 32 for the depth.
#[derive(Clone, Copy)]
pub(super) struct Ticket(pub(super) u64);

impl Ticket {
    pub(super) fn of(label: &[u8]) -> Self {
        let source = u64::from(split_label(label).0 as u16);
        Self(XxHash3_64::oneshot(label) & !(0xffff << 32) | source << 32)
    }

    /// How many of the samples it is in, if its value has this weight.
    pub(super) fn depths(self, weight: f64) -> Depth {
        // Loom must not explore the curve's locks.
        let chosen = !cfg!(colcache_loom) && ((self.0 >> 48) as f64) * weight < 65536.0;
        if chosen { self.depth() + 1 } else { 0 }
    }

    /// That of the thinnest sample that it can be in.
    pub(super) fn depth(self) -> Depth {
        (self.0 as u32).trailing_zeros() as Depth
    }

    /// It can be wrong in saying yes, for one source in 65,536.
    pub(super) fn is_of(self, source: SourceId) -> bool {
        (self.0 >> 32) as u16 == source as u16
    }
}

/// The fullest sample has one key for each so many bytes. A value of that size is always in it.
#[derive(Clone, Copy)]
pub(super) struct Stride(pub(super) usize);

impl Stride {
    pub(super) fn for_budget(budget: usize) -> Self {
        Self((budget / STRIDES_PER_BUDGET).clamp(STRIDE_BYTES.0, STRIDE_BYTES.1))
    }

    /// How many values of this size one in that sample stands for.
    pub(super) fn weight(self, bytes: usize) -> f64 {
        (self.0 as f64 / (bytes + REQUEST_BYTES) as f64).max(1.0)
    }
}
