//! The usage of keys that are no longer cached, in a table of bounded size.
//!
//! It knows a key by 32 bits of its hash. A collision lends one key another's frequency, which can
//! cost a hit but never gives a wrong value.

use super::usage::{Tick, Usage};
use crate::memory::{Releasing, Table};

const WAYS: usize = 16;

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    usage: Usage,
}

type Bucket = [Slot; WAYS];

pub(in crate::cache) struct History {
    buckets: Table<Bucket>,
    occupied: usize,
    mean_evicted_bytes: usize,
}

impl Default for History {
    fn default() -> Self {
        Self { buckets: Table::new_in(Releasing), occupied: 0, mean_evicted_bytes: 0 }
    }
}

impl History {
    pub(in crate::cache) fn bytes(&self) -> usize {
        size_of_val(&self.buckets[..])
    }

    /// Notes the eviction of a value of `bytes`, and doubles if it is time and `pay` grants the new
    /// size. It grows up to 64 slots for each such value that fits the capacity, or a 64th of that.
    pub(in crate::cache) fn grow_for(
        &mut self,
        bytes: usize,
        capacity: usize,
        now: Tick,
        pay: impl FnOnce(usize) -> bool,
    ) {
        self.mean_evicted_bytes = (self.mean_evicted_bytes * 63 + bytes) / 64;
        let values = (capacity / self.mean_evicted_bytes.max(1)).max(64);
        let limit = values.saturating_mul(64 * size_of::<Slot>()).min(capacity / 64);
        let doubled = (2 * self.bytes()).max(size_of::<Bucket>());
        if 3 * self.occupied >= self.buckets.len() * WAYS && doubled <= limit && pay(doubled) {
            self.resize(doubled, now);
        }
    }

    pub(in crate::cache) fn resize(&mut self, bytes: usize, now: Tick) {
        let mut buckets = Table::with_capacity_in(bytes / size_of::<Bucket>(), Releasing);
        buckets.resize(bytes / size_of::<Bucket>(), Bucket::default());
        let old = std::mem::replace(&mut self.buckets, buckets);
        self.occupied = 0;
        for slot in old.as_flattened().iter().filter(|slot| slot.usage != Usage::default()) {
            self.remember(slot.hash, slot.usage, now);
        }
    }

    pub(in crate::cache) fn recall(&self, hash: u32) -> Usage {
        let found =
            self.buckets.get(self.home(hash)).and_then(|b| b.iter().find(|slot| slot.hash == hash));
        found.map(|slot| slot.usage).unwrap_or_default()
    }

    pub(in crate::cache) fn remember(&mut self, hash: u32, usage: Usage, now: Tick) {
        let home = self.home(hash);
        let Some(bucket) = self.buckets.get_mut(home) else { return };
        let claim = |slot: &&mut Slot| {
            let taken = slot.usage != Usage::default();
            // Ties go by chance. Going by age would forget just the key that a loop asks for next.
            (slot.hash != hash, taken, slot.usage.frequency(now), (slot.hash ^ hash) as u16)
        };
        if let Some(slot) = bucket.iter_mut().min_by_key(claim) {
            self.occupied += usize::from(slot.usage == Usage::default());
            *slot = Slot { hash, usage };
        }
    }

    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.buckets.len() as u64) >> 32) as usize
    }
}
