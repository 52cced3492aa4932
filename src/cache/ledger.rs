//! Everything that changes together when an entry comes or goes, behind one lock.
//!
//! An entry is in the index, the policy and its source's list, or in none of them. A load may
//! publish only while it is still listed here, and whatever outdates a key unlists its load.

use std::collections::HashMap;
use std::ops::Range;

use twox_hash::XxHash3_64;

use super::disk::DiskKey;
use super::index::{Hashing, Index};
use super::load::{Load, Purpose};
use super::policy::{Gap, History, MAX_RESIDENTS, Policy, Resident, Tick, Usage};
use super::sources::{SourceId, Sources, split_label};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::memory::Charge;
use crate::sync::{Arc, Ordering};

/// An entry's slots in the index, the policy and its source's list, with their spare capacity.
const ENTRY_BYTES: usize = 48;
/// That, and about what its buffer takes beyond the value and the key.
pub(super) const OVERHEAD_BYTES: usize = 160;
/// The handles that the index, the policy and the source hold.
const OWN_HANDLES: usize = 3;

impl Resident for Buffer {
    #[inline]
    fn usage(&self) -> Usage {
        Usage(self.notes().usage.load(Ordering::Relaxed))
    }

    fn bytes(&self) -> usize {
        // Without the overhead, empty values would never fill the window.
        self.stored_len() + self.label().len() + OVERHEAD_BYTES
    }

    fn is_compressible(&self) -> bool {
        self.compression_state() > 0
    }

    fn is_compressed(&self) -> bool {
        self.compression_state() == 0
    }

    fn stored_ratio(&self) -> usize {
        if self.is_compressed() { self.plain_len() / self.bytes() } else { 1 }
    }

    fn worth(&self) -> u32 {
        self.worth().into()
    }

    fn is_held(&self) -> bool {
        self.handle_count() > OWN_HANDLES || self.retain_count() > 0
    }

    fn was_hit(&self) -> bool {
        self.notes().was_hit.load(Ordering::Relaxed)
    }

    fn gap(&self) -> Gap {
        self.notes().gap.load(Ordering::Relaxed)
    }

    fn place(&self) -> u32 {
        self.notes().place_in_policy.load(Ordering::Relaxed)
    }

    fn set_place(&self, place: u32) {
        self.notes().place_in_policy.store(place, Ordering::Relaxed);
    }
}

pub(super) struct Ledger {
    index: Arc<Index>,
    pub(super) policy: Policy<Buffer>,
    pub(super) sources: Sources,
    history: History,
    loads: HashMap<Box<[u8]>, Arc<Load>, Hashing>,
    /// Pays for the heap that all of the above hold.
    tables: Charge,
    /// The entries that `tables` pays for. The index keeps its size until it is told to shrink.
    paid_entries: usize,
    /// Only removals strand memory, so without enough of them another repacking is futile.
    pub(super) removed_since_repacking: usize,
}

impl Ledger {
    pub(super) fn new(index: Arc<Index>, hashing: Hashing, tables: Charge) -> Self {
        Self {
            index,
            policy: Policy::new(),
            sources: Sources::default(),
            history: History::default(),
            loads: HashMap::with_hasher(hashing),
            tables,
            paid_entries: 0,
            removed_since_repacking: 0,
        }
    }

    pub(super) fn flight(&self, label: &[u8]) -> Option<Arc<Load>> {
        self.loads.get(label).cloned()
    }

    /// Lists a new flight. It counts as a handle to its source, since it may outlive its caller.
    pub(super) fn list(&mut self, label: &[u8], purpose: Purpose) -> Arc<Load> {
        let load = Arc::new(Load::new(purpose));
        self.sources.reopen(split_label(label).0);
        self.loads.insert(label.into(), load.clone());
        load
    }

    pub(super) fn disk_key(&self, label: &[u8]) -> DiskKey {
        let (source, key) = split_label(label);
        let key = DiskKey::new(self.sources.identity(source), key);
        #[cfg(test)]
        if self.loads.hasher().collide {
            return key.hashing_alike();
        }
        key
    }

    pub(super) fn is_listed(&self, label: &[u8], load: &Arc<Load>) -> bool {
        self.loads.get(label).is_some_and(|listed| Arc::ptr_eq(listed, load))
    }

    pub(super) fn unlist(&mut self, label: &[u8], load: &Arc<Load>) {
        if self.is_listed(label, load) {
            self.loads.remove(label);
        }
    }

    /// What is known of the key's past requests.
    pub(super) fn usage(&self, label: &[u8]) -> Usage {
        self.index.get(label.into()).map_or_else(|| self.recall(label).1, |old| old.usage())
    }

    /// Makes the buffer the value of its key, and tells whether it could. Nothing has changed if
    /// this fails.
    pub(super) fn publish(
        &mut self,
        buffer: &Buffer,
        capacity: usize,
        used: usize,
    ) -> Result<bool> {
        let entries = self.policy.len() + 1;
        if entries > MAX_RESIDENTS {
            return Ok(false);
        }
        // Paying ahead, in steps, spares most inserts the arena's lock.
        let paid_entries =
            if entries > self.paid_entries { entries + entries / 64 } else { self.paid_entries };
        let joining = self.sources.bytes_to_join(split_label(buffer.label()).0);
        self.tables.raise_to(self.table_bytes(paid_entries) + joining)?;
        self.paid_entries = paid_entries;

        self.loads.remove(buffer.label());
        self.sources.join(buffer.clone());
        self.policy.insert(buffer.clone(), capacity, used);
        if let Some(old) = self.index.replace(buffer.clone()) {
            self.unlink(&old);
        }
        Ok(true)
    }

    /// Forgets the key's value and cancels its load. Returns whether it had a value.
    pub(super) fn remove(&mut self, label: &[u8]) -> bool {
        self.loads.remove(label);
        self.index.remove(label.into()).inspect(|old| self.unlink(old)).is_some()
    }

    pub(super) fn invalidate(&mut self, source: SourceId) {
        self.loads.retain(|label, _| split_label(label).0 != source);
        self.remove_members(source);
    }

    pub(super) fn clear(&mut self) {
        self.loads.clear();
        self.history = History::default();
        self.remove_all();
        self.refund();
    }

    /// Returns how many entries there were.
    pub(super) fn remove_all(&mut self) -> usize {
        let entries = self.policy.len();
        self.sources.ids().into_iter().for_each(|source| self.remove_members(source));
        entries
    }

    /// Removes a resident, and remembers how much it was used.
    pub(super) fn evict(&mut self, buffer: &Buffer, capacity: usize, now: Tick) {
        self.remember(
            history_hash(buffer.label()),
            buffer.usage(),
            buffer.plain_len(),
            capacity,
            now,
        );
        self.remove(buffer.label());
    }

    /// The hash by which the history knows a key, and what it has for it.
    pub(super) fn recall(&self, label: &[u8]) -> (u32, Usage) {
        let hash = history_hash(label);
        (hash, self.history.recall(hash))
    }

    pub(super) fn remember(
        &mut self,
        hash: u32,
        usage: Usage,
        bytes: usize,
        capacity: usize,
        now: Tick,
    ) {
        let table_bytes = self.table_bytes(self.paid_entries);
        let pay = |bytes| self.tables.raise_to(table_bytes + bytes).is_ok();
        self.history.grow_for(bytes + OVERHEAD_BYTES, capacity, now, pay);
        self.history.remember(hash, usage, now);
    }

    /// Copies the small, idle residents among some slots to wherever the arena now puts them, which
    /// packs them onto fewer pages. Returns false past the last slot.
    pub(super) fn repack(&mut self, slots: Range<usize>) -> bool {
        // Larger blocks strand little.
        const MAX_MOVED_BYTES: usize = 32 << 10;
        let movable =
            |resident: &&Buffer| resident.stored_len() <= MAX_MOVED_BYTES && !resident.is_held();
        let found: Vec<_> = self
            .policy
            .slots(slots.start)
            .take(slots.len())
            .map(|slot| slot.filter(movable).cloned())
            .collect();
        let more = found.len() == slots.len();
        for old in found.into_iter().flatten() {
            let Ok(new) = old.moved() else { continue };
            new.notes().inherit(old.notes());
            self.policy.substitute(&old, new.clone());
            self.sources.join(new.clone());
            self.sources.leave(&old);
            self.index.replace(new);
        }
        more
    }

    /// The memory that evicting every idle resident would free.
    pub(super) fn idle_bytes(&self) -> usize {
        self.policy
            .slots(0)
            .flatten()
            .filter(|resident| !resident.is_held())
            .map(Resident::bytes)
            .sum()
    }

    pub(super) fn adapt_to(&mut self, capacity: usize, now: Tick) {
        self.policy.unsettle_all();
        if self.history.bytes() > capacity / 64 {
            self.history.resize(capacity / 64, now);
            self.refund();
        }
    }

    fn remove_members(&mut self, source: SourceId) {
        while let Some(member) = self.sources.members(source).last().cloned() {
            self.remove(member.label());
        }
    }

    fn unlink(&mut self, buffer: &Buffer) {
        self.removed_since_repacking += 1;
        self.policy.remove(buffer);
        self.sources.leave(buffer);
        if self.policy.len() <= self.paid_entries * 3 / 4 {
            self.index.shrink_to_fit();
            self.paid_entries = self.policy.len();
        }
        self.refund();
    }

    fn refund(&mut self) {
        self.tables.lower_to(self.table_bytes(self.paid_entries));
    }

    fn table_bytes(&self, entries: usize) -> usize {
        entries * ENTRY_BYTES + self.sources.bytes() + self.history.bytes()
    }
}

/// Not the index's random hash: with this one, the same requests give the same hits.
fn history_hash(label: &[u8]) -> u32 {
    (XxHash3_64::oneshot_with_seed(1, label) >> 32) as u32
}
