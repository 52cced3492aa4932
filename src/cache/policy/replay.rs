//! A cache of sizes alone, which takes the policy's steps as a real one would.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Demand, Encode, Gap, History, Policy, Resident, Step, Tick, Usage};
use crate::sync::Ordering::Relaxed;
use crate::sync::hint::{AtomicBool, AtomicU32, AtomicUsize};

/// An entry, and its slots in the map and the policy.
const ENTRY_BYTES: usize = 112;

/// The memory that a value takes in each form. They are equal if it does not compress.
#[derive(Clone, Copy)]
pub(in crate::cache) struct Sizes {
    pub(in crate::cache) plain: usize,
    pub(in crate::cache) compressed: usize,
    /// How many values of a real cache it stands for.
    pub(in crate::cache) count: f32,
}

/// Only its replay touches it. The atomics let that move between threads.
struct Entry {
    key: u64,
    plain: usize,
    compressed: AtomicUsize,
    count: f32,
    is_compressed: AtomicBool,
    was_hit: AtomicBool,
    gap: Gap,
    usage: AtomicU32,
    place: AtomicU32,
}

impl Resident for Arc<Entry> {
    fn usage(&self) -> Usage {
        Usage(self.usage.load(Relaxed))
    }

    fn bytes(&self) -> usize {
        if self.is_compressed() { self.compressed.load(Relaxed) } else { self.plain }
    }

    fn is_compressible(&self) -> bool {
        !self.is_compressed() && self.compressed.load(Relaxed) < self.plain
    }

    fn is_compressed(&self) -> bool {
        self.is_compressed.load(Relaxed)
    }

    fn stored_ratio(&self) -> usize {
        self.plain / self.bytes().max(1)
    }

    fn worth(&self) -> u32 {
        1
    }

    fn is_held(&self) -> bool {
        false
    }

    fn was_hit(&self) -> bool {
        self.was_hit.load(Relaxed)
    }

    fn gap(&self) -> Gap {
        self.gap
    }

    fn place(&self) -> u32 {
        self.place.load(Relaxed)
    }

    fn set_place(&self, place: u32) {
        self.place.store(place, Relaxed);
    }
}

/// Keys are hashes. Nothing is ever decompressed, since that takes only room that is spare.
pub(in crate::cache) struct Replay {
    pub(in crate::cache) capacity: usize,
    /// How far newcomers may go beyond the capacity, as they do into a real cache's headroom.
    pub(in crate::cache) overdraft: usize,
    pub(in crate::cache) max_history_bytes: usize,
    entry_bytes: usize,
    entries: HashMap<u64, Arc<Entry>>,
    policy: Policy<Arc<Entry>>,
    history: History,
}

impl Replay {
    pub(in crate::cache) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            overdraft: 0,
            max_history_bytes: usize::MAX,
            entry_bytes: 0,
            entries: HashMap::default(),
            policy: Policy::new(),
            history: History::default(),
        }
    }

    pub(in crate::cache) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The real memory that it takes.
    pub(in crate::cache) fn heap_bytes(&self) -> usize {
        self.entries.len() * ENTRY_BYTES + self.history.bytes()
    }

    /// Whether the key has been hit since it came.
    pub(in crate::cache) fn was_hit(&self, key: u64) -> bool {
        self.entries.get(&key).is_some_and(Resident::was_hit)
    }

    /// Gives a hit's [`Sizes::count`]. `compressed` corrects the size that the value came with.
    pub(in crate::cache) fn get(
        &mut self,
        key: u64,
        compressed: Option<usize>,
        now: Tick,
    ) -> Option<f32> {
        let entry = self.entries.get(&key)?;
        entry.usage.store(entry.usage().touched(now).0, Relaxed);
        entry.was_hit.store(true, Relaxed);
        if let Some(compressed) = compressed {
            self.entry_bytes -= entry.bytes();
            entry.compressed.store(compressed.min(entry.plain), Relaxed);
            self.entry_bytes += entry.bytes();
        }
        Some(entry.count)
    }

    /// Offers a value for a key, unless it has one of that size.
    pub(in crate::cache) fn offer(&mut self, key: u64, sizes: Sizes, prewarm: bool, now: Tick) {
        let (bytes, capacity) = (sizes.plain, self.capacity);
        if self.entries.get(&key).is_some_and(|old| old.plain == bytes) {
            return;
        }
        self.remove(key);
        if bytes > capacity {
            return;
        }
        let before = self.history.recall(key as u32);
        let usage = if prewarm { before.touched(now).repeated(now) } else { before.touched(now) };
        let is_full = |replay: &Self| replay.used() + bytes > capacity;
        if is_full(self) && !prewarm && self.policy.would_pass(before, bytes, true, now) {
            return self.remember(key, usage, bytes, now);
        }
        let encode = if usage.is_repeat() { Encode::Freely } else { Encode::ForRepeats };
        while is_full(self) {
            let (used, urgent) = (self.used(), self.used() + bytes > capacity + self.overdraft);
            let demand = Demand { capacity, used, incoming: bytes, encode, urgent, now };
            match self.policy.next_step(demand) {
                Some(step) => self.carry_out(step, now),
                None if urgent => return,
                None => break,
            }
        }
        let entry = Arc::new(Entry {
            key,
            plain: bytes,
            compressed: sizes.compressed.into(),
            count: sizes.count,
            is_compressed: false.into(),
            was_hit: false.into(),
            gap: before.gap(now),
            usage: usage.0.into(),
            place: 0.into(),
        });
        self.entry_bytes += bytes;
        self.policy.insert(entry.clone(), capacity, self.used());
        self.entries.insert(key, entry);
    }

    pub(in crate::cache) fn remove(&mut self, key: u64) {
        if let Some(entry) = self.entries.remove(&key) {
            self.policy.remove(&entry);
            self.entry_bytes -= entry.bytes();
        }
    }

    pub(in crate::cache) fn remove_if(&mut self, unwanted: impl Fn(u64) -> bool) {
        let mut keys: Vec<_> = self.entries.keys().copied().filter(|&key| unwanted(key)).collect();
        // The order of removal shapes the policy's lists, and the map's order is random.
        keys.sort_unstable();
        keys.into_iter().for_each(|key| self.remove(key));
        self.entries.shrink_to(self.entries.len() * 2);
    }

    /// Comes down to its bounds, after they were lowered or sizes were corrected.
    pub(in crate::cache) fn shrink(&mut self, now: Tick) {
        if self.history.bytes() > self.max_history_bytes {
            self.history.resize(self.max_history_bytes, now);
        }
        while let (capacity, used) = (self.capacity, self.used())
            && used > capacity + self.overdraft
            && let demand =
                (Demand { capacity, used, incoming: 0, encode: Encode::Freely, urgent: true, now })
            && let Some(step) = self.policy.next_step(demand)
        {
            self.carry_out(step, now);
        }
    }

    fn used(&self) -> usize {
        self.entry_bytes + self.history.bytes()
    }

    fn carry_out(&mut self, step: Step<Arc<Entry>>, now: Tick) {
        match step {
            Step::Compress(entry) => {
                entry.is_compressed.store(true, Relaxed);
                self.entry_bytes -= entry.plain - entry.bytes();
                self.policy.settle(&entry);
            }
            Step::Evict(entry) => {
                self.remove(entry.key);
                self.remember(entry.key, entry.usage(), entry.plain, now);
            }
        }
    }

    fn remember(&mut self, key: u64, usage: Usage, bytes: usize, now: Tick) {
        self.history.grow_for(bytes, self.capacity, now, |bytes| bytes <= self.max_history_bytes);
        self.history.remember(key as u32, usage, now);
    }
}
