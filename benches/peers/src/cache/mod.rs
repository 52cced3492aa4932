//! colcache's policy, compiled from its source and driven by sizes alone. The traces touch 18 GB,
//! and have one form for each chunk.

#[allow(dead_code, unused_imports, reason = "a replay never compresses")]
#[path = "../../../../src/cache/policy/mod.rs"]
mod policy;

use std::cell::Cell;
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use self::policy::{Clock, Demand, Encode, Gap, History, Policy, Resident, Step, Usage};

/// What the policy takes from colcache's `sync`.
pub mod sync {
    pub use std::sync::atomic::{self as hint, Ordering};

    pub use crossbeam_utils::CachePadded;
}

struct Entry {
    key: u64,
    bytes: usize,
    usage: Cell<Usage>,
    gap: Gap,
    was_hit: Cell<bool>,
    place: Cell<u32>,
}

impl Resident for Rc<Entry> {
    fn usage(&self) -> Usage {
        self.usage.get()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn is_compressible(&self) -> bool {
        false
    }

    fn is_compressed(&self) -> bool {
        false
    }

    fn stored_ratio(&self) -> usize {
        1
    }

    fn worth(&self) -> u32 {
        0
    }

    fn is_held(&self) -> bool {
        false
    }

    fn was_hit(&self) -> bool {
        self.was_hit.get()
    }

    fn gap(&self) -> Gap {
        self.gap
    }

    fn place(&self) -> u32 {
        self.place.get()
    }

    fn set_place(&self, place: u32) {
        self.place.set(place);
    }
}

pub struct Replay {
    capacity: usize,
    /// The entries and the history.
    used: usize,
    bytes_read: u64,
    entries: HashMap<u64, Rc<Entry>>,
    policy: Policy<Rc<Entry>>,
    history: History,
    clock: Clock,
}

impl Replay {
    pub fn new(capacity: usize) -> Self {
        let (entries, history, clock): (_, _, Clock) = Default::default();
        clock.set_capacity(capacity);
        Self { capacity, used: 0, bytes_read: 0, entries, policy: Policy::new(), history, clock }
    }

    /// Tells whether it was a hit.
    pub fn request(&mut self, key: u64, bytes: usize) -> bool {
        let now = self.clock.now();
        self.clock.advance(self.bytes_read, bytes);
        self.bytes_read += bytes as u64;
        if let Some(entry) = self.entries.get(&key) {
            entry.usage.set(entry.usage().touched(now));
            entry.was_hit.set(true);
            return true;
        }
        let (before, capacity) = (self.history.recall(hash(key)), self.capacity);
        let usage = before.touched(now);
        if self.used + bytes > capacity && self.policy.would_pass(before, bytes, false, now) {
            self.remember(key, usage, bytes);
            return false;
        }
        while self.used + bytes > capacity {
            let (used, encode) = (self.used, Encode::Never);
            let demand = Demand { capacity, used, incoming: bytes, encode, urgent: true, now };
            let Some(Step::Evict(victim)) = self.policy.next_step(demand) else { return false };
            self.policy.remove(&victim);
            self.entries.remove(&victim.key);
            self.used -= victim.bytes;
            self.remember(victim.key, victim.usage(), victim.bytes);
        }
        let entry = Rc::new(Entry {
            key,
            bytes,
            usage: usage.into(),
            gap: before.gap(now),
            was_hit: false.into(),
            place: 0.into(),
        });
        self.used += bytes;
        self.policy.insert(entry.clone(), capacity, self.used);
        self.entries.insert(key, entry);
        false
    }

    fn remember(&mut self, key: u64, usage: Usage, bytes: usize) {
        self.used -= self.history.bytes();
        self.history.grow_for(bytes, self.capacity, self.clock.now(), |_| true);
        self.history.remember(hash(key), usage, self.clock.now());
        self.used += self.history.bytes();
    }
}

fn hash(key: u64) -> u32 {
    FixedState::default().hash_one(key) as u32
}
