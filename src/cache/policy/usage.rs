//! How often and how lately a key was asked for, on a clock that counts bytes read.

use crate::sync::hint::AtomicU64;
use crate::sync::{CachePadded, Ordering};

/// The window is this fraction of the capacity.
pub(super) const WINDOWS_PER_CAPACITY: usize = 50;
const TICKS_PER_WINDOW: u32 = 4;
pub(in crate::cache) const TICKS_PER_CAPACITY: u64 =
    WINDOWS_PER_CAPACITY as u64 * TICKS_PER_WINDOW as u64;
const HALF_LIFE_TICKS: u32 = 32 * TICKS_PER_CAPACITY as u32;
const TICK_BITS: u32 = 24;
const FRACTION_BITS: u32 = 16;

/// A time on the [`Clock`].
pub(in crate::cache) type Tick = u64;

/// The ticks between two requests. The highest value stands for a first request, or a longer time.
pub(in crate::cache) type Gap = u16;

/// Counts the bytes read, in units that scale with the capacity.
#[derive(Default)]
pub(in crate::cache) struct Clock {
    fractional_ticks: CachePadded<AtomicU64>,
    bytes_per_tick: AtomicU64,
    /// Its logarithm, which is slow to take on some CPUs.
    shift: AtomicU64,
}

impl Clock {
    pub(in crate::cache) fn set_capacity(&self, capacity: usize) {
        self.bytes_per_tick.store(capacity as u64 / TICKS_PER_CAPACITY, Ordering::Relaxed);
        self.shift.store(self.bytes_per_tick().ilog2().into(), Ordering::Relaxed);
    }

    #[inline]
    pub(in crate::cache) fn now(&self) -> Tick {
        self.fractional_ticks.load(Ordering::Relaxed) >> FRACTION_BITS
    }

    #[inline]
    pub(in crate::cache) fn bytes_per_tick(&self) -> u64 {
        self.bytes_per_tick.load(Ordering::Relaxed).max(1)
    }

    /// Notes that a thread which had read `before` bytes has read `bytes` more. The shared count is
    /// written only about once a tick.
    #[inline]
    pub(in crate::cache) fn advance(&self, before: u64, bytes: usize) {
        let shift = self.shift.load(Ordering::Relaxed);
        let quanta = (before.wrapping_add(bytes as u64) >> shift).wrapping_sub(before >> shift);
        if quanta != 0 {
            let ticks =
                (u128::from(quanta << shift) << FRACTION_BITS) / u128::from(self.bytes_per_tick());
            self.fractional_ticks.fetch_add(ticks as u64, Ordering::Relaxed);
        }
    }
}

/// A frequency, and the tick at which it last rose. The default is a key never asked for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::cache) struct Usage(pub(in crate::cache) u32);

impl Usage {
    fn new(frequency: u8, now: Tick) -> Self {
        Self((now as u32) << (32 - TICK_BITS) | u32::from(frequency))
    }

    fn tick(self) -> u32 {
        self.0 >> (32 - TICK_BITS)
    }

    #[inline]
    pub(super) fn age(self, now: Tick) -> u32 {
        // Another thread may have stamped a slightly later time than the `now` that we read.
        const SKEW: u32 = HALF_LIFE_TICKS;
        ((now as u32).wrapping_sub(self.tick()).wrapping_add(SKEW) % (1 << TICK_BITS))
            .saturating_sub(SKEW)
    }

    /// The count of requests, halved for each half-life that has ended since the last.
    pub(in crate::cache) fn frequency(self, now: Tick) -> u8 {
        let halvings = (self.tick() % HALF_LIFE_TICKS + self.age(now)) / HALF_LIFE_TICKS;
        (self.0 as u8).checked_shr(halvings).unwrap_or(0)
    }

    /// After one more request. A burst, such as a filter and then a projection, counts once.
    #[inline]
    pub(in crate::cache) fn touched(self, now: Tick) -> Self {
        if self == Self::default() {
            Self::new(1, now)
        } else if self.age(now) < TICKS_PER_WINDOW {
            self
        } else {
            // However long ago the last request was, this one is a repeat.
            Self::new(self.frequency(now).max(1).saturating_add(1), now)
        }
    }

    /// That of a request made now. The rest of a burst says nothing of when the key comes back.
    pub(in crate::cache) fn gap(self, now: Tick) -> Gap {
        let known = self != Self::default() && self.age(now) >= TICKS_PER_WINDOW;
        known.then(|| self.age(now).try_into().ok()).flatten().unwrap_or(Gap::MAX)
    }

    /// As if it had been asked for at least twice.
    pub(in crate::cache) fn repeated(self, now: Tick) -> Self {
        Self::new(self.frequency(now).max(2), now)
    }

    pub(in crate::cache) fn is_repeat(self) -> bool {
        self.0 as u8 >= 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_counts_once_and_a_later_request_again() {
        let first = Usage::default().touched(100);
        assert_eq!(first.touched(103).frequency(103), 1);
        assert_eq!(first.touched(104).frequency(104), 2);
        assert!(first.touched(1_000_000).is_repeat());
    }

    #[test]
    fn frequency_halves_every_32_capacities() {
        let usage = (0..16).fold(Usage::default(), |usage, i| usage.touched(i * 10));
        let after = |capacities| usage.frequency(capacities * TICKS_PER_CAPACITY);
        assert_eq!([after(31), after(32), after(64), after(3200)], [16, 8, 4, 0]);
    }

    #[test]
    fn a_stamp_from_a_faster_thread_is_not_ancient() {
        assert_eq!(Usage::new(9, 501).frequency(500), 9);
    }

    #[test]
    fn the_clock_ticks_by_capacity() {
        let clock = Clock::default();
        clock.set_capacity(3_000_000);
        (0..30_000).for_each(|read| clock.advance(read * 1000, 1000));
        assert!(clock.now().abs_diff(10 * TICKS_PER_CAPACITY) <= 1);
    }
}
