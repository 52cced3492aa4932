//! Work that a scan is free to skip, and skips for a while each time that it fails to pay.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// In chunks. Each rest is twice as long as the one before.
const FIRST_REST: usize = 4;
const LONGEST_REST: usize = 64;

pub(crate) struct Optional {
    /// It pays if it leaves at most this share of the rows.
    share: f64,
    rest: AtomicUsize,
    rest_left: AtomicUsize,
}

impl Optional {
    pub(crate) fn paying_at(share: f64) -> Self {
        Self { share, rest: 0.into(), rest_left: 0.into() }
    }

    /// Ask once for each chunk.
    pub(crate) fn is_due(&self) -> bool {
        self.rest_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    /// Tells whether it paid.
    pub(crate) fn note(&self, rows_before: usize, rows_after: usize) -> bool {
        let paid = rows_after as f64 <= rows_before as f64 * self.share;
        let rest =
            if paid { 0 } else { (2 * self.rest.load(Relaxed)).clamp(FIRST_REST, LONGEST_REST) };
        [&self.rest, &self.rest_left].into_iter().for_each(|count| count.store(rest, Relaxed));
        paid
    }
}
