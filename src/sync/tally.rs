//! Counters that many threads raise without sharing a cache line or locking the bus.

use super::hint::AtomicU64;
use super::{Ordering, PerThread};

/// `N` counters, kept per thread and summed on demand.
#[derive(Default)]
pub(crate) struct Tally<const N: usize> {
    own: PerThread<Counters<N>>,
    /// For threads that are ending.
    shared: Counters<N>,
}

struct Counters<const N: usize>([AtomicU64; N]);

impl<const N: usize> Default for Counters<N> {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; N])
    }
}

/// One thread's share of a [`Tally`]. It must not be handed to another thread.
pub(crate) struct TallyRow<'a, const N: usize> {
    counters: &'a Counters<N>,
    is_own: bool,
}

impl<const N: usize> Tally<N> {
    #[inline]
    pub(crate) fn row(&self) -> TallyRow<'_, N> {
        let own = self.own.own();
        TallyRow { counters: own.unwrap_or(&self.shared), is_own: own.is_some() }
    }

    /// The sum over all threads, past and present.
    pub(crate) fn total(&self, counter: usize) -> u64 {
        let shares =
            self.own.iter().chain([&self.shared]).map(|row| row.0[counter].load(Ordering::Relaxed));
        // Rows are read one by one, so a gauge's fall can be seen before the rise that it undoes.
        shares.fold(0, u64::wrapping_add).cast_signed().max(0).cast_unsigned()
    }
}

impl<const N: usize> TallyRow<'_, N> {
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
        let counter = &self.counters.0[counter];
        if !self.is_own {
            return counter.fetch_add(amount, Ordering::Relaxed);
        }
        // Only this thread writes, so a load and a store lose nothing.
        let before = counter.load(Ordering::Relaxed);
        counter.store(before.wrapping_add(amount), Ordering::Relaxed);
        before
    }
}
