//! Finds a buffer by its label: the number of its source, then the bytes of its key.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::{FoldHasher, RandomState};

use crate::buffer::ColumnBuffer;
use crate::sync::Set;

pub(super) struct Index(Set<Labelled, Hashing>);

impl Index {
    pub(super) fn new(hashing: Hashing) -> Self {
        Self(Set::with_hasher(hashing))
    }

    #[inline]
    pub(super) fn get(&self, label: &[u8]) -> Option<ColumnBuffer> {
        self.0.read(label, |found| found.0.clone())
    }

    pub(super) fn replace(&self, buffer: ColumnBuffer) -> Option<ColumnBuffer> {
        self.0.replace(Labelled(buffer)).map(|old| old.0)
    }

    pub(super) fn remove(&self, label: &[u8]) -> Option<ColumnBuffer> {
        self.0.take(label).map(|old| old.0)
    }

    pub(super) fn shrink_to_fit(&self) {
        self.0.shrink_to_fit();
    }
}

/// A buffer that compares by its label, so that a slot of the index is one pointer.
struct Labelled(ColumnBuffer);

impl Borrow<[u8]> for Labelled {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self.0.label()
    }
}

impl Hash for Labelled {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.label().hash(state);
    }
}

impl PartialEq for Labelled {
    fn eq(&self, other: &Self) -> bool {
        self.0.label() == other.0.label()
    }
}

impl Eq for Labelled {}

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
