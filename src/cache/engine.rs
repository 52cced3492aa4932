//! The cache's operations, on labels. [`handle`](super::handle) gives them typed keys.

use std::array;
use std::hash::BuildHasher;

use super::curve::{Curve, Kind};
use super::disk::{self, Owed, Patience, Readers, Scope, Tier};
use super::index::{Hashing, Index};
use super::key::Label;
use super::ledger::Ledger;
use super::load::{Load, Purpose};
use super::maintenance::Maintenance;
use super::policy::{Encode, Resident};
use super::sources::SourceId;
use super::stats::{Event, SourceStats, Stats};
use crate::buffer::{
    Buffer, ColumnBuffer, Compression, Contents, Count, Home, Loan, Need, WhenFull,
};
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::memory::{Arena, Lifetime, MAX_BUFFER_BYTES};
use crate::sync::hint::AtomicU32;
use crate::sync::{Arc, MutexGuard, OnceLock, Ordering};

const RECENT_MISSES: usize = 256;

pub(super) struct Engine {
    index: Arc<Index>,
    pub(super) maintenance: Arc<Maintenance>,
    pub(super) home: Arc<Home>,
    pub(super) curve: Curve,
    /// Hashes of keys that `get` lately missed. A miss has no size until its insert follows.
    recent_misses: [AtomicU32; RECENT_MISSES],
    hashing: Hashing,
    /// Started by the first async read of the disk.
    pub(super) readers: OnceLock<Option<Readers>>,
}

/// Why a value is being stored.
#[derive(Clone, Copy)]
pub(super) enum Occasion<'a> {
    Insert,
    /// Which is a load in all but name.
    InsertAfterMiss,
    Prewarm,
    Flight(&'a Arc<Load>, Patience),
}

impl Occasion<'_> {
    fn kind(self) -> Kind {
        match self {
            Self::Insert | Self::InsertAfterMiss => Kind::Insert,
            Self::Prewarm => Kind::Prewarm,
            Self::Flight(..) => Kind::Load,
        }
    }
}

pub(super) struct Stored {
    pub(super) buffer: Buffer,
    cached: bool,
    /// For the value that it displaced from the disk.
    pub(super) owed: Owed,
}

/// What a removal applies to.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Label(&'a [u8]),
    Source(SourceId),
    Everything,
}

impl Engine {
    pub(super) fn new(
        budget: usize,
        compression: Compression,
        hashing: Hashing,
        disk: Option<(disk::Settings, Codec)>,
    ) -> Result<Self> {
        compression.validate()?;
        let arena = Arena::new(budget);
        let index = Arc::new(Index::new(hashing.clone()));
        let ledger = Ledger::new(index.clone(), hashing.clone(), arena.charge(Lifetime::Stored));
        let tier = disk.map(|(settings, codec)| Tier::open(settings, codec, &arena)).transpose()?;
        let maintenance = Arc::new(Maintenance::new(arena.clone(), ledger, tier));
        let home = Home::new(Some(arena), compression, Some(maintenance.clone()));
        let recent_misses = array::from_fn(|_| AtomicU32::new(0));
        let (curve, readers) = (Curve::new(maintenance.clone()), OnceLock::new());
        Ok(Self { index, maintenance, home, curve, recent_misses, hashing, readers })
    }

    pub(super) fn tier(&self) -> Option<&Tier> {
        self.maintenance.tier.as_ref()
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.maintenance.ledger.lock()
    }

    /// Removes from every tier. For a label, tells whether it had a value.
    pub(super) fn remove(&self, target: Target<'_>) -> Result<bool> {
        let mut ledger = self.ledger();
        let owed = self.outdate_disk(&ledger, target);
        let mut had_value = owed.had_value;
        match target {
            Target::Label(label) => had_value |= ledger.remove(label),
            Target::Source(source) => ledger.invalidate(source),
            Target::Everything => ledger.clear(),
        }
        drop(ledger);
        self.maintenance.lower_bar();
        match target {
            Target::Label(label) => self.curve.see_key(Kind::Remove, label),
            Target::Source(source) => self.curve.forget_source(source),
            Target::Everything => self.curve.clear(),
        }
        self.settle(owed).map(|()| had_value)
    }

    fn outdate_disk(&self, ledger: &Ledger, target: Target<'_>) -> Owed {
        let scope = || match target {
            Target::Label(label) => Scope::key(&ledger.disk_key(label)),
            Target::Source(source) => Scope::source(ledger.sources.identity(source)),
            Target::Everything => Scope::Everything,
        };
        self.tier().map(|tier| tier.outdate(scope())).unwrap_or_default()
    }

    pub(super) fn settle(&self, owed: Owed) -> Result<()> {
        self.tier().filter(|_| owed.must_settle).map_or(Ok(()), Tier::settle)
    }

    pub(super) fn stats(&self) -> Stats {
        self.curve.catch_up();
        let ledger = self.ledger();
        let (entries, sources) = (ledger.policy.len(), ledger.sources.len());
        drop(ledger);
        let Maintenance { arena, events, .. } = &*self.maintenance;
        // The cache's own keys are a source too, but not one that the user made.
        let stats =
            Stats::new(arena.usage(), entries, sources.saturating_sub(1), events, &self.home);
        let disk = self.tier().map(Tier::stats).unwrap_or_default();
        Stats { disk, curve: self.curve.points(&stats), ..stats }
    }

    pub(super) fn resize(&self, budget: usize) -> Result<()> {
        self.maintenance.resize(&self.home, budget, || self.curve.catch_up())
    }

    /// Gives up the lock every so often, so under load an entry may be missed or counted twice.
    pub(super) fn source_stats(&self) -> Vec<SourceStats> {
        const MEMBERS_PER_LOCK: usize = 1024;
        let describe = |id| {
            let mut stats = None;
            for first in (0..).step_by(MEMBERS_PER_LOCK) {
                let sources = &self.ledger().sources;
                let members = sources.members(id).get(first..).unwrap_or_default();
                if members.is_empty() {
                    break;
                }
                let stats = stats.get_or_insert_with(|| SourceStats::new(sources.identity(id)));
                members.iter().take(MEMBERS_PER_LOCK).for_each(|member| stats.add(member));
            }
            stats
        };
        let ids = self.ledger().sources.ids();
        let mut all: Vec<_> = ids.into_iter().filter_map(describe).collect();
        all.sort_by(|a, b| b.bytes.cmp(&a.bytes).then_with(|| a.name.cmp(&b.name)));
        all
    }

    pub(super) fn peek(&self, label: &[u8]) -> Option<Buffer> {
        self.index.get(label.into())
    }

    pub(super) fn contains(&self, label: &[u8]) -> bool {
        self.peek(label).is_some()
            || self.tier().is_some_and(|tier| tier.may_have(&self.ledger().disk_key(label)))
    }

    /// Looks a key up in memory, and counts a hit.
    #[inline]
    pub(super) fn lookup(&self, label: Label<'_>) -> Option<Buffer> {
        let Maintenance { clock, events, .. } = &*self.maintenance;
        let buffer = self.index.get(label)?;
        let compressed = buffer.compression_state() == 0;
        let hit_bytes_before = events.note_hit(compressed, buffer.plain_len());
        let usage = buffer.usage();
        let touched = usage.touched(clock.now());
        if touched != usage {
            buffer.notes().usage.store(touched.0, Ordering::Relaxed);
            // The rest of a burst hits at any budget.
            self.curve.see(Kind::Hit, &buffer);
        }
        buffer.notes().was_hit.store(true, Ordering::Relaxed);
        clock.advance(hit_bytes_before, buffer.plain_len());
        Some(buffer)
    }

    pub(super) fn remember_miss(&self, label: &[u8]) {
        let (slot, hash) = self.miss_slot(label);
        slot.store(hash, Ordering::Relaxed);
        self.curve.see_key(Kind::Miss, label);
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
        // Runs on an error, and on a panic in the caller's `Fill` or reader.
        let mut unless_done = RemoveOnDrop { engine: self, label: Some(label) };
        let contents = contents?;
        let (slot, hash) = self.miss_slot(label);
        let follows_miss =
            slot.compare_exchange(hash, 0, Ordering::Relaxed, Ordering::Relaxed).is_ok();
        if follows_miss {
            events.add(Event::MissBytes, contents.len);
        }
        let occasion = if follows_miss && matches!(occasion, Occasion::Insert) {
            Occasion::InsertAfterMiss
        } else {
            occasion
        };
        let stored = match self.store(label, contents, occasion) {
            Err(Error::Full { .. }) => None,
            outcome => Some(outcome?).filter(|stored| stored.cached),
        };
        unless_done.label = None;
        events.note(if stored.is_some() { Event::Inserts } else { Event::InsertsRefused });
        match stored {
            Some(stored) => self.settle(stored.owed).map(|()| true),
            None => self.remove(Target::Label(label)).map(|_| false),
        }
    }

    /// Hands a loaded value back as it is, if storing it would be a wasted copy.
    pub(super) fn pass(
        &self,
        label: &[u8],
        loan: Loan,
        patience: Patience,
    ) -> Option<ColumnBuffer> {
        if !self.maintenance.lets_pass(label, loan.bytes, patience) {
            return None;
        }
        self.note_offered(loan.bytes);
        self.maintenance.events.note(Event::LoadsPassed);
        self.curve.see_passed(Kind::Load, label, loan.bytes, self.home.may_compress(loan.bytes));
        Some(ColumnBuffer::passed(loan, self.home.clone()))
    }

    fn note_offered(&self, bytes: usize) {
        let Maintenance { clock, events, .. } = &*self.maintenance;
        events.note(Event::Offers);
        clock.advance(events.add(Event::OfferedBytes, bytes), bytes);
    }

    /// Makes room, writes the value into it and publishes it, if it can.
    pub(super) fn store(
        &self,
        label: &[u8],
        contents: Contents<'_>,
        occasion: Occasion<'_>,
    ) -> Result<Stored> {
        let maintenance = &*self.maintenance;
        Error::check_limit("a buffer's length in bytes", contents.len, MAX_BUFFER_BYTES)?;
        let now = maintenance.clock.now();
        let before = self.ledger().usage(label);
        let usage = before.touched(now);
        let usage = if matches!(occasion, Occasion::Prewarm) { usage.repeated(now) } else { usage };
        let from_disk =
            matches!(occasion, Occasion::Flight(flight, _) if flight.purpose == Purpose::ReadDisk);
        let deliberate = matches!(occasion, Occasion::Insert | Occasion::Prewarm);

        let need = if maintenance.could_fit(contents.len) { Need::Store } else { Need::Spare };
        if need == Need::Store {
            let encode = if usage.is_repeat() { Encode::Freely } else { Encode::ForRepeats };
            let patience = match occasion {
                Occasion::Flight(_, patience) => patience,
                Occasion::InsertAfterMiss => Patience::Short,
                Occasion::Insert | Occasion::Prewarm => Patience::Long,
            };
            maintenance.make_room(contents.len.max(1), encode, patience);
        }
        let when_full = if matches!(occasion, Occasion::Flight(..)) {
            WhenFull::Overflow
        } else {
            WhenFull::Fail
        };
        let buffer = Buffer::create(&self.home, label, contents, need, when_full)?;
        self.note_offered(buffer.plain_len());
        self.curve.mark(&buffer);
        self.curve.see(occasion.kind(), &buffer);
        if buffer.is_on_heap() {
            self.home.note(Count::HeapFallbacks);
            return Ok(Stored { buffer, cached: false, owed: Owed::default() });
        }
        buffer.notes().usage.store(usage.0, Ordering::Relaxed);
        buffer.notes().gap.store(before.gap(now), Ordering::Relaxed);
        if deliberate || from_disk {
            buffer.notes().set_wanted();
        }

        let published = self.home.with_room(label.len(), Need::Store, || {
            let mut ledger = self.ledger();
            let outdated =
                matches!(occasion, Occasion::Flight(flight, _) if !ledger.is_listed(label, flight));
            let cached = !outdated
                && ledger.publish(&buffer, maintenance.capacity(), maintenance.stored())?;
            let owed =
                (cached && !from_disk).then(|| self.outdate_disk(&ledger, Target::Label(label)));
            Ok((cached, owed.unwrap_or_default()))
        });
        let (cached, owed) = match published {
            Err(Error::Full { .. }) => Default::default(),
            published => published?,
        };
        Ok(Stored { buffer, cached, owed })
    }
}

struct RemoveOnDrop<'a> {
    engine: &'a Engine,
    label: Option<&'a [u8]>,
}

impl Drop for RemoveOnDrop<'_> {
    fn drop(&mut self) {
        // The caller is getting an error already, and the disk's is counted.
        let _ = self.label.map(|label| self.engine.remove(Target::Label(label)));
    }
}
