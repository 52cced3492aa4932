//! The cache's operations, on labels. [`handle`](super::handle) gives them typed keys.

use std::array;
use std::hash::BuildHasher;

use super::index::{Hashing, Index};
use super::ledger::{Ledger, Role};
use super::load::Load;
use super::maintenance::Maintenance;
use super::policy::{Encode, Resident};
use super::stats::{Event, Stats};
use crate::buffer::{ColumnBuffer, Compression, Contents, Count, Home, Need, Value, WhenFull};
use crate::error::{Error, Result};
use crate::memory::{Arena, Lifetime, MAX_BUFFER_BYTES};
use crate::sync::hint::AtomicU32;
use crate::sync::{Arc, MutexGuard, Ordering};

const RECENT_MISSES: usize = 256;

pub(super) struct Engine {
    index: Arc<Index>,
    pub(super) maintenance: Arc<Maintenance>,
    pub(super) home: Arc<Home>,
    /// Hashes of keys that `get` lately missed. A miss has no size until its insert follows.
    recent_misses: [AtomicU32; RECENT_MISSES],
    hashing: Hashing,
}

/// Why a value is being stored.
#[derive(Clone, Copy)]
pub(super) enum Occasion<'a> {
    Insert,
    Prewarm,
    Load(&'a Arc<Load>),
}

impl Engine {
    pub(super) fn new(budget: usize, compression: Compression, hashing: Hashing) -> Result<Self> {
        let arena = Arena::new(budget);
        let index = Arc::new(Index::new(hashing.clone()));
        let ledger = Ledger::new(index.clone(), hashing.clone(), arena.charge(Lifetime::Stored));
        let maintenance = Arc::new(Maintenance::new(arena.clone(), ledger));
        let home = Home::new(Some(arena), compression, Some(maintenance.clone()))?;
        Ok(Self {
            index,
            maintenance,
            home,
            recent_misses: array::from_fn(|_| AtomicU32::new(0)),
            hashing,
        })
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.maintenance.ledger.lock()
    }

    /// Runs a removal, after which compressed buffers may have room to be plain.
    pub(super) fn remove_with<T>(&self, removal: impl FnOnce(&mut Ledger) -> T) -> T {
        let outcome = removal(&mut self.ledger());
        self.maintenance.lower_bar();
        outcome
    }

    pub(super) fn stats(&self) -> Stats {
        let ledger = self.ledger();
        let (entries, sources) = (ledger.policy.len(), ledger.sources.len());
        drop(ledger);
        let Maintenance { arena, events, .. } = &*self.maintenance;
        // The cache's own keys are a source too, but not one that the user made.
        Stats::new(arena.usage(), entries, sources.saturating_sub(1), events, &self.home)
    }

    pub(super) fn peek(&self, label: &[u8]) -> Option<ColumnBuffer> {
        self.index.get(label)
    }

    /// Looks a key up, and counts the request.
    #[inline]
    pub(super) fn lookup(&self, label: &[u8]) -> Option<ColumnBuffer> {
        let Maintenance { clock, events, .. } = &*self.maintenance;
        let Some(buffer) = self.index.get(label) else {
            events.note(Event::Misses);
            return None;
        };
        let compressed = buffer.compression_state() == 0;
        let hit_bytes_before = events.note_hit(compressed, buffer.plain_len());
        let usage = buffer.usage();
        let touched = usage.touched(clock.now());
        if touched != usage {
            buffer.notes().usage.store(touched.0, Ordering::Relaxed);
        }
        clock.advance(hit_bytes_before, buffer.plain_len());
        Some(buffer)
    }

    pub(super) fn remember_miss(&self, label: &[u8]) {
        let (slot, hash) = self.miss_slot(label);
        slot.store(hash, Ordering::Relaxed);
    }

    fn miss_slot(&self, label: &[u8]) -> (&AtomicU32, u32) {
        let hash = self.hashing.hash_one(label);
        (&self.recent_misses[hash as usize % RECENT_MISSES], (hash >> 32) as u32 | 1)
    }

    /// Replaces a key's value, and tells whether the new one was cached. The old one goes anyhow.
    pub(super) fn insert(
        &self,
        label: &[u8],
        contents: Result<Contents<'_>>,
        occasion: Occasion<'_>,
    ) -> Result<bool> {
        let events = &self.maintenance.events;
        // Runs on a panic in the caller's `Fill` or reader too.
        let mut unless_cached = Outdate { engine: self, label: Some(label) };
        let contents = contents?;
        let (slot, hash) = self.miss_slot(label);
        if slot.compare_exchange(hash, 0, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
            events.add(Event::MissBytes, contents.len);
        }
        let cached = match self.store(label, contents, occasion) {
            Err(Error::Full { .. }) => false,
            outcome => outcome?.1,
        };
        events.note(if cached { Event::Inserts } else { Event::InsertsRefused });
        unless_cached.label.take_if(|_| cached);
        Ok(cached)
    }

    /// Makes room, writes the value into it and publishes it. Tells whether that was done.
    fn store(
        &self,
        label: &[u8],
        contents: Contents<'_>,
        occasion: Occasion<'_>,
    ) -> Result<(ColumnBuffer, bool)> {
        let maintenance = &*self.maintenance;
        Error::check_limit("a buffer's length in bytes", contents.len, MAX_BUFFER_BYTES)?;
        let now = maintenance.clock.now();
        let usage = self.ledger().usage(label).touched(now);
        let usage = if matches!(occasion, Occasion::Prewarm) { usage.repeated(now) } else { usage };
        maintenance
            .clock
            .advance(maintenance.events.add(Event::OfferedBytes, contents.len), contents.len);
        let encode = if usage.is_repeat() { Encode::Freely } else { Encode::ForRepeats };
        let need = if maintenance.could_fit(contents.len) { Need::Store } else { Need::Spare };
        if need == Need::Store {
            maintenance.make_room(contents.len.max(1), encode);
        }

        let when_full =
            if matches!(occasion, Occasion::Load(_)) { WhenFull::Overflow } else { WhenFull::Fail };
        let buffer = ColumnBuffer::create(&self.home, label, contents, need, when_full)?;
        if buffer.is_on_heap() {
            self.home.note(Count::HeapFallbacks);
            return Ok((buffer, false));
        }
        buffer.notes().usage.store(usage.0, Ordering::Relaxed);
        let published = self.home.with_room(label.len(), Need::Store, || {
            let mut ledger = self.ledger();
            match occasion {
                Occasion::Load(load) if !ledger.is_listed(label, load) => Ok(false),
                _ => ledger.publish(&buffer, maintenance.capacity(), maintenance.arena.stored()),
            }
        });
        match published {
            Err(Error::Full { .. }) => Ok((buffer, false)),
            published => Ok((buffer, published?)),
        }
    }

    /// After a miss: the value if it has arrived since, or a load to wait for or to lead.
    pub(super) fn join_load<'a>(&'a self, label: &'a [u8]) -> Turn<'a> {
        let role = self.ledger().join_load(label);
        match role {
            Role::Take(buffer) => Turn::Done(self.deliver(buffer)),
            Role::Wait(load) => Turn::Wait(load),
            Role::Lead(load) => Turn::Lead(Leader { engine: self, label, load, outcome: None }),
        }
    }

    /// Hands a value to a caller who had missed it.
    pub(super) fn deliver(&self, buffer: ColumnBuffer) -> ColumnBuffer {
        self.maintenance.events.add(Event::MissBytes, buffer.plain_len());
        buffer
    }
}

/// Removes a key's value when dropped.
struct Outdate<'a> {
    engine: &'a Engine,
    label: Option<&'a [u8]>,
}

impl Drop for Outdate<'_> {
    fn drop(&mut self) {
        if let Some(label) = self.label {
            self.engine.ledger().remove(label);
        }
    }
}

pub(super) enum Turn<'a> {
    Done(ColumnBuffer),
    Wait(Arc<Load>),
    Lead(Leader<'a>),
}

/// The right to load a key. However it is dropped, the waiters wake.
pub(super) struct Leader<'a> {
    engine: &'a Engine,
    label: &'a [u8],
    load: Arc<Load>,
    outcome: Option<ColumnBuffer>,
}

impl Leader<'_> {
    pub(super) fn finish<E>(mut self, loaded: Result<impl Value, E>) -> Result<ColumnBuffer>
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let value = loaded.map_err(|error| Error::Load(error.into()))?;
        let (buffer, _) =
            self.engine.store(self.label, value.contents()?, Occasion::Load(&self.load))?;
        self.outcome = Some(buffer.clone());
        Ok(self.engine.deliver(buffer))
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        // Unlisted first, so that a waiter who tries again leads a new load.
        self.engine.ledger().unlist(self.label, &self.load);
        let event = if self.outcome.is_some() { Event::Loads } else { Event::LoadsFailed };
        self.engine.maintenance.events.note(event);
        self.load.end(self.outcome.take());
    }
}
