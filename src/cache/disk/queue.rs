//! Evicted values on their way to the disk. Until one is there, reads find it here.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use foldhash::fast::RandomState;

use super::record::{DiskKey, KeyId};
use crate::buffer::StoredBytes;

/// What a queued value takes beyond its bytes and its key.
const SPILL_OVERHEAD_BYTES: usize = 256;

/// Tells a spill from a later one of the same key.
pub(super) type Ticket = u64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// It has yet to be compressed for the disk.
    Raw,
    /// A thread is compressing or writing it.
    Busy,
    Ready,
}

#[derive(Clone)]
pub(super) struct Spill {
    pub(super) key: DiskKey,
    pub(super) value: StoredBytes,
    pub(super) stage: Stage,
}

impl Spill {
    pub(super) fn bytes(&self) -> usize {
        self.value.pin.len() + self.key.bytes.len() + SPILL_OVERHEAD_BYTES
    }
}

#[derive(Default)]
pub(super) struct Queue {
    spills: BTreeMap<Ticket, Spill>,
    tickets: HashMap<u64, Ticket, RandomState>,
    /// The spills that are not busy.
    idle: BTreeSet<(Stage, Ticket)>,
    next_ticket: Ticket,
    bytes: usize,
}

impl Queue {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn next_ticket(&self) -> Ticket {
        self.next_ticket
    }

    pub(super) fn has_before(&self, ticket: Ticket) -> bool {
        self.spills.range(..ticket).next().is_some()
    }

    pub(super) fn contains(&self, ticket: Ticket) -> bool {
        self.spills.contains_key(&ticket)
    }

    /// The spill with this key's hash.
    pub(super) fn find(&self, id: KeyId) -> Option<(Ticket, &Spill)> {
        let ticket = *self.tickets.get(&id.key)?;
        Some((ticket, &self.spills[&ticket]))
    }

    /// The spills that wait at this stage, oldest first.
    pub(super) fn at(&self, stage: Stage) -> impl DoubleEndedIterator<Item = Ticket> {
        self.idle.range((stage, 0)..=(stage, Ticket::MAX)).map(|&(_, ticket)| ticket)
    }

    /// No spill with the same key hash may be queued.
    pub(super) fn push(&mut self, spill: Spill) {
        self.tickets.insert(spill.key.id.key, self.next_ticket);
        self.idle.insert((spill.stage, self.next_ticket));
        self.bytes += spill.bytes();
        self.spills.insert(self.next_ticket, spill);
        self.next_ticket += 1;
    }

    /// Marks a spill busy, and returns it as it was.
    pub(super) fn claim(&mut self, ticket: Ticket) -> Option<Spill> {
        let spill = self.spills.get_mut(&ticket)?;
        let before = spill.clone();
        self.idle.remove(&(spill.stage, ticket));
        spill.stage = Stage::Busy;
        Some(before)
    }

    /// Gives back a claimed spill with its value compressed, unless it has been removed.
    pub(super) fn make_ready(&mut self, ticket: Ticket, value: StoredBytes) {
        if let Some(spill) = self.spills.get_mut(&ticket) {
            self.bytes = self.bytes - spill.value.pin.len() + value.pin.len();
            (spill.value, spill.stage) = (value, Stage::Ready);
            self.idle.insert((Stage::Ready, ticket));
        }
    }

    pub(super) fn remove(&mut self, ticket: Ticket) -> bool {
        let removed = self.spills.remove(&ticket).inspect(|spill| {
            self.tickets.remove(&spill.key.id.key);
            self.idle.remove(&(spill.stage, ticket));
            self.bytes -= spill.bytes();
        });
        removed.is_some()
    }

    /// Returns how many it removed.
    pub(super) fn remove_if(&mut self, unwanted: impl Fn(KeyId) -> bool) -> usize {
        let tickets: Vec<_> = self
            .spills
            .iter()
            .filter(|(_, spill)| unwanted(spill.key.id))
            .map(|(&ticket, _)| ticket)
            .collect();
        tickets.into_iter().filter(|&ticket| self.remove(ticket)).count()
    }
}
