//! Which keys are on the disk, and where.
//!
//! Every value on the disk that a restart could bring back is listed here, so that removing its key
//! finds it. At most one is listed for each key hash.

use std::collections::{HashMap, VecDeque};

use foldhash::fast::RandomState;

use super::record::{KeyId, Position, Row};
use crate::log::OffsetLog;
use crate::sync::Arc;

#[derive(Default)]
pub(super) struct Catalog {
    /// By key hash. A revoked source's slots stay until their segment goes.
    slots: HashMap<u64, Slot, RandomState>,
    sources: HashMap<u64, Source, RandomState>,
    /// Oldest first, with consecutive numbers.
    segments: VecDeque<(u32, Arc<OffsetLog>)>,
    values: usize,
    /// The position behind the last value.
    end: Position,
}

#[derive(Clone, Copy)]
struct Slot {
    position: Position,
    source: u64,
}

#[derive(Default)]
struct Source {
    values: usize,
    void_before: Position,
}

impl Catalog {
    pub(super) fn values(&self) -> usize {
        self.values
    }

    pub(super) fn sources(&self) -> usize {
        self.sources.len()
    }

    pub(super) fn has_segments(&self) -> bool {
        !self.segments.is_empty()
    }

    pub(super) fn has_source(&self, source: u64) -> bool {
        self.sources.get(&source).is_some_and(|source| source.values > 0)
    }

    pub(super) fn reserve(&mut self, values: usize) {
        self.slots.reserve(values);
    }

    /// The value with this key's hash.
    pub(super) fn find(&self, id: KeyId) -> Option<Position> {
        let slot = self.slots.get(&id.key)?;
        (slot.position >= self.sources.get(&slot.source)?.void_before).then_some(slot.position)
    }

    pub(super) fn log(&self, segment: u32) -> Option<Arc<OffsetLog>> {
        let index = segment.checked_sub(self.segments.front()?.0)?;
        self.segments.get(index as usize).map(|(_, log)| log.clone())
    }

    /// Takes in an entry. They must come in the order in which they were written.
    pub(super) fn apply(&mut self, row: Row, position: Position) {
        match row {
            Row::Other => {}
            Row::Revocation(source) => self.revoke(source),
            Row::Value(id) => {
                // An older entry can be listed only by an index from before it was nulled.
                if let Some(older) = self.slots.insert(id.key, Slot { position, source: id.source })
                {
                    self.uncount(older);
                }
                self.sources.entry(id.source).or_default().values += 1;
                self.values += 1;
                self.end = Position { seq: position.seq + 1, ..position };
            }
        }
    }

    pub(super) fn remove(&mut self, id: KeyId) {
        if let Some(slot) = self.slots.remove(&id.key) {
            self.uncount(slot);
        }
    }

    pub(super) fn revoke(&mut self, source: u64) {
        if let Some(source) = self.sources.get_mut(&source) {
            self.values -= source.values;
            *source = Source { values: 0, void_before: self.end };
        }
    }

    /// Forgets the values, but not the segments.
    pub(super) fn clear(&mut self) {
        *self = Self { segments: std::mem::take(&mut self.segments), ..Self::default() };
    }

    pub(super) fn add_segment(&mut self, number: u32, log: Arc<OffsetLog>) {
        self.segments.push_back((number, log));
    }

    pub(super) fn drop_oldest_segment(&mut self) {
        let Some((number, _)) = self.segments.pop_front() else { return };
        let mut slots = std::mem::take(&mut self.slots);
        slots
            .extract_if(|_, slot| slot.position.segment == number)
            .for_each(|(_, slot)| self.uncount(slot));
        self.slots = slots;
        self.sources.retain(|_, source| source.values > 0 || source.void_before.segment > number);
        self.slots.shrink_to_fit();
        self.sources.shrink_to_fit();
    }

    fn uncount(&mut self, slot: Slot) {
        if let Some(source) =
            self.sources.get_mut(&slot.source).filter(|source| slot.position >= source.void_before)
        {
            source.values -= 1;
            self.values -= 1;
        }
    }
}
