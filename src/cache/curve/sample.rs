//! Which keys the curve follows, and how many others each stands for.
//!
//! A key is chosen by its hash, with a chance in proportion to its value's size. That bounds the
//! work by the bytes that are read, and keeps a few large values from deciding the result by luck.

use twox_hash::XxHash3_64;

use crate::cache::sources::{SourceId, split_label};

/// A value of this size is always chosen. Reading it takes some fifty times as long as following it.
pub(super) const SURE_BYTES: u32 = 256 << 10;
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

    /// How many of the samples it is in, if its value has this size.
    pub(super) fn depths(self, bytes: usize) -> Depth {
        // Loom must not explore the curve's locks.
        let chosen = !cfg!(colcache_loom) && ((self.0 >> 48) as f64) * weight(bytes) < 65536.0;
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

/// How many values of this size one in the fullest sample stands for.
pub(super) fn weight(bytes: usize) -> f64 {
    (f64::from(SURE_BYTES) / (bytes + REQUEST_BYTES) as f64).max(1.0)
}
