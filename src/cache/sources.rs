//! The table of sources, and which entries each has.
//!
//! A source is listed only while it has a handle or an entry, so the table is bounded by what is
//! cached, however many files pass through.

use std::collections::HashMap;

use twox_hash::XxHash3_64;

use super::policy::{push_tightly, swap_remove_tightly};
use crate::buffer::Buffer;
use crate::memory::{Releasing, Table};
use crate::sync::{Arc, Ordering};

/// A listed source's slots in both maps, its shortest list of members, and its name's header.
const RECORD_BYTES: usize = 384;

/// The number with which the labels of a source's entries begin. It is a hash of the source unless
/// that is taken, so what is remembered of a label outlasts the source's listing.
pub(super) type SourceId = u32;

/// Splits a label into its source and its key.
pub(super) fn split_label(label: &[u8]) -> (SourceId, &[u8]) {
    let (source, key) = label.split_first_chunk().expect("every label begins with its source");
    (SourceId::from_le_bytes(*source), key)
}

#[derive(Default)]
pub(super) struct Sources {
    ids: HashMap<Arc<[u8]>, SourceId>,
    records: HashMap<SourceId, Record, foldhash::fast::RandomState>,
    /// The memory of the sources that have entries. Until then a source is its handle's own.
    bytes: usize,
}

struct Record {
    /// The name and the version.
    identity: Arc<[u8]>,
    handles: usize,
    members: Table<Buffer>,
}

impl Record {
    fn bytes(&self) -> usize {
        RECORD_BYTES + self.identity.len()
    }
}

impl Sources {
    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    pub(super) fn ids(&self) -> Vec<SourceId> {
        self.records.keys().copied().collect()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// What [`Self::bytes`] would grow by if the source got another entry.
    pub(super) fn bytes_to_join(&self, id: SourceId) -> usize {
        let record = &self.records[&id];
        if record.members.is_empty() { record.bytes() } else { 0 }
    }

    pub(super) fn identity(&self, id: SourceId) -> &[u8] {
        &self.records[&id].identity
    }

    pub(super) fn members(&self, id: SourceId) -> &[Buffer] {
        self.records.get(&id).map_or(&[], |record| &record.members)
    }

    /// Counts a new handle to the source.
    pub(super) fn open(&mut self, identity: &[u8]) -> SourceId {
        if let Some(&id) = self.ids.get(identity) {
            self.reopen(id);
            return id;
        }
        let mut id = XxHash3_64::oneshot(identity) as SourceId;
        while self.records.contains_key(&id) {
            id = id.wrapping_add(1);
        }
        let identity = Arc::<[u8]>::from(identity);
        self.ids.insert(identity.clone(), id);
        self.records.insert(id, Record { identity, handles: 1, members: Table::new_in(Releasing) });
        id
    }

    pub(super) fn reopen(&mut self, id: SourceId) {
        self.update(id, |record| record.handles += 1);
    }

    pub(super) fn close(&mut self, id: SourceId) {
        self.update(id, |record| record.handles -= 1);
    }

    pub(super) fn join(&mut self, buffer: Buffer) {
        self.update(split_label(buffer.label()).0, |record| {
            buffer.notes().place_in_source.store(record.members.len() as u32, Ordering::Relaxed);
            push_tightly(&mut record.members, buffer);
        });
    }

    pub(super) fn leave(&mut self, buffer: &Buffer) {
        self.update(split_label(buffer.label()).0, |record| {
            let place = buffer.notes().place_in_source.load(Ordering::Relaxed);
            swap_remove_tightly(&mut record.members, place as usize);
            if let Some(moved) = record.members.get(place as usize) {
                moved.notes().place_in_source.store(place, Ordering::Relaxed);
            }
        });
    }

    fn update(&mut self, id: SourceId, change: impl FnOnce(&mut Record)) {
        let record =
            self.records.get_mut(&id).expect("a handle or an entry keeps its source listed");
        let charged = |record: &Record| if record.members.is_empty() { 0 } else { record.bytes() };
        self.bytes -= charged(record);
        change(record);
        self.bytes += charged(record);
        if record.handles == 0 && record.members.is_empty() {
            self.ids.remove(&record.identity);
            self.records.remove(&id);
            if self.records.len() + 16 < self.records.capacity() / 4 {
                self.ids.shrink_to_fit();
                self.records.shrink_to_fit();
            }
        }
    }
}
