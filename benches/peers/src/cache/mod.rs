//! colcache's policy, compiled from its source and driven by sizes alone. The traces touch 18 GB,
//! and have one form for each chunk.

#[allow(dead_code, unused_imports, reason = "a trace needs only part of it")]
#[path = "../../../../src/cache/policy/mod.rs"]
mod policy;

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use self::policy::{Clock, Sizes};

/// What the policy takes from colcache's `sync`.
pub mod sync {
    pub use std::sync::atomic::{self as hint, Ordering};

    pub use crossbeam_utils::CachePadded;
}

pub struct Replay {
    cache: policy::Replay,
    clock: Clock,
    bytes_read: u64,
}

impl Replay {
    pub fn new(capacity: usize) -> Self {
        let clock = Clock::default();
        clock.set_capacity(capacity);
        Self { cache: policy::Replay::new(capacity), clock, bytes_read: 0 }
    }

    /// Tells whether it was a hit.
    pub fn request(&mut self, key: u64, bytes: usize) -> bool {
        let (key, now) = (FixedState::default().hash_one(key), self.clock.now());
        self.clock.advance(self.bytes_read, bytes);
        self.bytes_read += bytes as u64;
        let hit = self.cache.get(key, None, now).is_some();
        if !hit {
            self.cache.offer(
                key,
                Sizes { plain: bytes, compressed: bytes, count: 1.0 },
                false,
                now,
            );
        }
        hit
    }
}
