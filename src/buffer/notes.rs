//! The keeper's own words about a buffer. Keeping them in it spares each entry an allocation.

use crate::sync::Ordering;
use crate::sync::hint::{AtomicBool, AtomicU8, AtomicU16, AtomicU32};

const WANTED: u8 = 0x80;

#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) usage: AtomicU32,
    pub(crate) gap: AtomicU16,
    pub(crate) place_in_policy: AtomicU32,
    pub(crate) place_in_source: AtomicU32,
    /// [`WANTED`], and below it how many of the keeper's samples it is in. Set before it is shared.
    marks: AtomicU8,
    pub(crate) was_hit: AtomicBool,
}

impl Notes {
    /// Whether it is worth a place on the disk even if it is asked for only once.
    pub(crate) fn is_wanted(&self) -> bool {
        self.marks.load(Ordering::Relaxed) & WANTED != 0
    }

    pub(crate) fn set_wanted(&self) {
        self.marks.store(WANTED | self.depths(), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn depths(&self) -> u8 {
        self.marks.load(Ordering::Relaxed) & !WANTED
    }

    pub(crate) fn set_depths(&self, depths: u8) {
        self.marks.store(self.marks.load(Ordering::Relaxed) & WANTED | depths, Ordering::Relaxed);
    }

    /// Takes over what does not depend on a place.
    pub(crate) fn inherit(&self, old: &Self) {
        self.usage.store(old.usage.load(Ordering::Relaxed), Ordering::Relaxed);
        self.gap.store(old.gap.load(Ordering::Relaxed), Ordering::Relaxed);
        self.marks.store(old.marks.load(Ordering::Relaxed), Ordering::Relaxed);
        self.was_hit.store(old.was_hit.load(Ordering::Relaxed), Ordering::Relaxed);
    }
}
