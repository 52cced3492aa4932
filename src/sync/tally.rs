//! Counters that many threads raise without sharing a cache line or locking the bus.

use super::hint::AtomicU64;
use super::{CachePadded, Ordering, ThreadLocal};

/// `N` counters, kept per thread and summed on demand.
#[derive(Default)]
pub(crate) struct Tally<const N: usize>(ThreadLocal<CachePadded<TallyRow<N>>>);

/// One thread's share of a [`Tally`].
pub(crate) struct TallyRow<const N: usize>([AtomicU64; N]);

impl<const N: usize> Tally<N> {
    /// The calling thread's row. It must not be handed to another thread.
    #[inline]
    pub(crate) fn row(&self) -> &TallyRow<N> {
        self.0.get_or(|| CachePadded::new(TallyRow([const { AtomicU64::new(0) }; N])))
    }

    /// The sum over all threads, past and present.
    pub(crate) fn total(&self, counter: usize) -> u64 {
        let shares = self.0.iter().map(|row| row.0[counter].load(Ordering::Relaxed));
        // Rows are read one by one, so a gauge's fall can be seen before the rise that it undoes.
        shares.fold(0, u64::wrapping_add).cast_signed().max(0).cast_unsigned()
    }
}

impl<const N: usize> TallyRow<N> {
    /// Raises a counter and returns this thread's share as it was before.
    #[inline]
    pub(crate) fn add(&self, counter: usize, amount: usize) -> u64 {
        self.shift(counter, amount as u64)
    }

    #[inline]
    pub(crate) fn subtract(&self, counter: usize, amount: usize) {
        self.shift(counter, (amount as u64).wrapping_neg());
    }

    #[inline]
    fn shift(&self, counter: usize, amount: u64) -> u64 {
        // Only the owning thread writes, so a load and a store lose nothing.
        let before = self.0[counter].load(Ordering::Relaxed);
        self.0[counter].store(before.wrapping_add(amount), Ordering::Relaxed);
        before
    }
}
