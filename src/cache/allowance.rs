//! Bounds encoding that may never pay for itself, by the bytes that are read.

use super::policy::{Clock, TICKS_PER_CAPACITY};
use crate::sync::Ordering;
use crate::sync::hint::AtomicU64;

/// Encoding text is some twenty times slower than loading it.
const READ_PER_ENCODED_BYTE: u64 = 128;
/// Spending may run this far ahead, because the chunks that call for it tend to be read together.
const CREDIT_TICKS: u64 = 4 * TICKS_PER_CAPACITY;

/// Holds the bytes that will have been read when all that was spent is paid for.
#[derive(Default)]
pub(super) struct Allowance(AtomicU64);

impl Allowance {
    pub(super) fn spend(&self, encoded_bytes: usize, clock: &Clock) {
        let read = clock.now().saturating_mul(clock.bytes_per_tick());
        let paid_at = self.0.load(Ordering::Relaxed).max(read);
        self.0.store(
            paid_at.saturating_add(encoded_bytes as u64 * READ_PER_ENCODED_BYTE),
            Ordering::Relaxed,
        );
    }

    /// The ticks until all is paid for, if no more may be spent now.
    pub(super) fn overdrawn_for(&self, clock: &Clock) -> Option<u64> {
        let paid_at = self.0.load(Ordering::Relaxed) / clock.bytes_per_tick();
        Some(paid_at.saturating_sub(clock.now())).filter(|&ticks| ticks > CREDIT_TICKS)
    }

    pub(super) fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }
}
