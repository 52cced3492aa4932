//! Finds a buffer by its label: the number of its source, then the bytes of its key.

use std::hash::{BuildHasher, Hasher};
use std::{array, mem};

use foldhash::fast::{FoldHasher, RandomState};
use hashbrown::HashTable;

use super::key::Label;
use crate::buffer::Buffer;
use crate::memory::Releasing;
use crate::sync::ReadMostly;

/// A table that grows holds up only its own readers, and doubles only its share of the memory.
const SHARDS: usize = if cfg!(colcache_loom) { 1 } else { 16 };

/// A buffer holds its own label, so a slot is one pointer.
type Shard = ReadMostly<HashTable<Buffer, Releasing>>;

/// No guard escapes it, so none can be held over an await or another call.
pub(super) struct Index {
    shards: [Shard; SHARDS],
    hashing: Hashing,
}

impl Index {
    pub(super) fn new(hashing: Hashing) -> Self {
        Self { shards: array::from_fn(|_| Shard::new(HashTable::new_in(Releasing))), hashing }
    }

    #[inline]
    pub(super) fn get(&self, label: Label<'_>) -> Option<Buffer> {
        let (shard, hash) = self.place(label);
        // Counting before comparing fetches the buffer's line from another core once, not twice.
        let mut candidate = None;
        shard.read().find(hash, |found| label.is(candidate.insert(found.clone()).label()))?;
        candidate
    }

    /// Adds a buffer, and returns the one that had its label.
    pub(super) fn replace(&self, buffer: Buffer) -> Option<Buffer> {
        let label = Label::from(buffer.label());
        let (shard, hash) = self.place(label);
        let mut shard = shard.write();
        if let Some(old) = shard.find_mut(hash, |found| label.is(found.label())) {
            return Some(mem::replace(old, buffer));
        }
        shard.insert_unique(hash, buffer, |moved| self.hash_of(moved));
        None
    }

    pub(super) fn remove(&self, label: Label<'_>) -> Option<Buffer> {
        let (shard, hash) = self.place(label);
        Some(shard.write().find_entry(hash, |found| label.is(found.label())).ok()?.remove().0)
    }

    pub(super) fn shrink_to_fit(&self) {
        self.shards
            .iter()
            .for_each(|shard| shard.write().shrink_to_fit(|moved| self.hash_of(moved)));
    }

    #[inline]
    fn place(&self, label: Label<'_>) -> (&Shard, u64) {
        let hash = self.hashing.hash_one(label);
        // A table uses the lowest bits and the highest seven.
        (&self.shards[(hash >> 40) as usize % self.shards.len()], hash)
    }

    fn hash_of(&self, buffer: &Buffer) -> u64 {
        self.hashing.hash_one(Label::from(buffer.label()))
    }
}

/// The hash of one cache's keys.
#[derive(Clone, Default)]
pub(super) struct Hashing {
    seed: RandomState,
    /// Makes every key hash alike.
    #[cfg(test)]
    pub(super) collide: bool,
}

impl BuildHasher for Hashing {
    type Hasher = KeyHasher;

    #[inline]
    fn build_hasher(&self) -> KeyHasher {
        KeyHasher {
            hasher: self.seed.build_hasher(),
            #[cfg(test)]
            collide: self.collide,
        }
    }
}

pub(super) struct KeyHasher {
    hasher: FoldHasher<'static>,
    #[cfg(test)]
    collide: bool,
}

impl Hasher for KeyHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.hasher.write(bytes);
    }

    #[inline]
    fn write_u128(&mut self, word: u128) {
        self.hasher.write_u128(word);
    }

    /// Only a slice's length comes this way, and `write` mixes that in already.
    #[inline]
    fn write_usize(&mut self, _: usize) {}

    #[inline]
    fn finish(&self) -> u64 {
        #[cfg(test)]
        if self.collide {
            return 0;
        }
        self.hasher.finish()
    }
}
