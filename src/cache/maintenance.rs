//! Carries out the policy's decisions: making room, and turning compressed buffers plain.
//!
//! It all runs on the thread that needs the room, and only then. An idle cache does nothing, and a
//! busy one encodes on as many threads as are loading, which also slows them to its pace.

use super::ledger::Ledger;
use super::policy::{Clock, Demand, Encode, Resident, Step, TICKS_PER_CAPACITY};
use super::stats::{Event, Events};
use crate::buffer::{ColumnBuffer, Keeper, Need, Pressure};
use crate::error::Result;
use crate::memory::Arena;
use crate::sync::hint::{AtomicU32, AtomicU64, AtomicUsize};
use crate::sync::{CachePadded, Mutex, Ordering};

/// Entries leave this fraction of the budget free, for decoded copies and for fragmentation.
const MIN_HEADROOM_SHARE: usize = 20;
/// They leave up to this fraction where chunks are large beside the budget.
const MAX_HEADROOM_SHARE: usize = 4;
/// A shortage that outlasts this many steps no longer waits for idle buffers' counts to rise.
const SOFT_STEPS: usize = 32;
/// A buffer displaces a plain one only with this many times its rank, so that they never swap back.
const DISPLACEMENT_FACTOR: u32 = 2;

pub(super) struct Maintenance {
    pub(super) arena: Arena,
    pub(super) ledger: CachePadded<Mutex<Ledger>>,
    pub(super) clock: Clock,
    pub(super) events: Events,
    /// Held through a resize, so that the target and the arena's budget end up the same.
    resizing: Mutex<()>,
    /// The budget. During a shrink it is lowered before the arena's is.
    target: AtomicUsize,
    /// The most working space that the arena has refused to a reader or an encoder.
    working_bytes: AtomicUsize,
    /// Until the tick `bar_until`, buffers that rank no higher than `bar` stay compressed. This
    /// spares most reads the ledger's lock.
    bar: AtomicU32,
    bar_until: AtomicU64,
}

impl Maintenance {
    pub(super) fn new(arena: Arena, ledger: Ledger) -> Self {
        let clock = Clock::default();
        clock.set_capacity(arena.budget());
        Self {
            target: AtomicUsize::new(arena.budget()),
            arena,
            ledger: CachePadded::new(Mutex::new(ledger)),
            clock,
            events: Events::default(),
            resizing: Mutex::new(()),
            working_bytes: AtomicUsize::new(0),
            bar: AtomicU32::new(0),
            bar_until: AtomicU64::new(0),
        }
    }

    /// The part of the budget that entries may fill.
    pub(super) fn capacity(&self) -> usize {
        let budget = self.target.load(Ordering::Relaxed);
        let for_two_threads = 2 * self.working_bytes.load(Ordering::Relaxed);
        budget - (budget / MIN_HEADROOM_SHARE + for_two_threads).min(budget / MAX_HEADROOM_SHARE)
    }

    /// Compresses and evicts until `incoming` more bytes fit the capacity, or nothing helps.
    pub(super) fn make_room(&self, incoming: usize, encode: Encode) {
        if self.room() >= incoming || incoming.saturating_add(self.arena.pinned()) > self.capacity()
        {
            return;
        }
        for step in 0.. {
            let pressure = if step < SOFT_STEPS { Pressure::Soft } else { Pressure::Hard };
            if self.room() >= incoming || !self.step(incoming, encode, pressure) {
                break;
            }
        }
    }

    pub(super) fn resize(&self, budget: usize) -> Result<()> {
        let _resizing = self.resizing.lock();
        self.target.store(budget, Ordering::Relaxed);
        self.working_bytes.store(0, Ordering::Relaxed);
        self.clock.set_capacity(budget);
        self.lower_bar();
        self.ledger.lock().adapt_to(self.capacity(), self.clock.now());
        // The old budget stands meanwhile, so there is space to compress in.
        while self.arena.used() > self.capacity() {
            // Most of what a deep cut would compress, it would go on to evict.
            let deep = self.arena.used() / 4 > self.capacity();
            if !self.step(0, if deep { Encode::Never } else { Encode::Freely }, Pressure::Hard) {
                break;
            }
        }
        self.arena.resize(budget)?;
        // What is left may be spread over more pages than it fills.
        while self.arena.usage().resident_bytes > budget {
            if !self.step(0, Encode::Never, Pressure::Hard) {
                // Readers hold the rest. Once evicted, it is freed the moment they let go.
                self.events.add(Event::Evictions, self.ledger.lock().remove_all());
                break;
            }
        }
        Ok(())
    }

    /// Lets every compressed buffer ask again to be plain, because room may have come free.
    pub(super) fn lower_bar(&self) {
        self.bar_until.store(0, Ordering::Relaxed);
    }

    fn raise_bar(&self, bar: u32) {
        self.bar.store(bar, Ordering::Relaxed);
        self.bar_until.store(self.clock.now() + TICKS_PER_CAPACITY, Ordering::Relaxed);
    }

    fn room(&self) -> usize {
        self.capacity().saturating_sub(self.arena.used())
    }

    /// Takes one step of the policy's, and tells whether it had one.
    fn step(&self, incoming: usize, encode: Encode, pressure: Pressure) -> bool {
        let (capacity, now) = (self.capacity(), self.clock.now());
        // A fragmented arena can be short of room that the figures say it has.
        let used = self.arena.used().max(capacity.saturating_sub(incoming));
        let mut ledger = self.ledger.lock();
        let Some(step) = ledger.policy.next_step(Demand { capacity, used, incoming, encode, now })
        else {
            return false;
        };
        let (Step::Compress(buffer) | Step::Evict(buffer)) = &step;
        // While values that are asked for again compete for room, none is spent on being plain.
        if matches!(step, Step::Compress(_)) || buffer.usage().is_repeat() {
            self.raise_bar(u32::MAX);
        }
        if let Step::Evict(_) = step {
            ledger.evict(buffer, capacity, now);
            drop(ledger);
            self.events.note(Event::Evictions);
        } else {
            drop(ledger);
            self.compress(buffer, pressure);
        }
        true
    }

    fn compress(&self, buffer: &ColumnBuffer, pressure: Pressure) {
        // A buffer that could not be encoded, for whatever reason, can still be evicted.
        let able = buffer.compress_idle(pressure).unwrap_or(false);
        if !able || !buffer.is_compressible() {
            self.ledger.lock().policy.settle(buffer);
        }
    }
}

impl Keeper for Maintenance {
    fn relieve(&self, bytes: usize, need: Need) -> bool {
        let budget = self.arena.budget();
        // Emptying the cache for something that cannot fit anyway would help nobody.
        if bytes > budget - budget / MIN_HEADROOM_SHARE || bytes + self.arena.pinned() > budget {
            return false;
        }
        if need != Need::Store {
            self.working_bytes.fetch_max(bytes, Ordering::Relaxed);
        }
        let encode = match need {
            Need::Store => Encode::ForRepeats,
            Need::Decode => Encode::Freely,
            Need::Encode => Encode::Never,
        };
        self.step(bytes, encode, Pressure::Hard)
    }

    fn wants_plain(&self, buffer: &ColumnBuffer) -> bool {
        let now = self.clock.now();
        let rank = buffer.plain_rank(now);
        if now < self.bar_until.load(Ordering::Relaxed) && rank <= self.bar.load(Ordering::Relaxed)
        {
            return false;
        }
        loop {
            let mut ledger = self.ledger.lock();
            if !ledger.policy.contains(buffer) {
                return false;
            }
            let weakest = ledger.policy.weakest_plain(now);
            let bar = weakest
                .as_ref()
                .map_or(rank, |weakest| weakest.plain_rank(now) * DISPLACEMENT_FACTOR);
            // The last of the room is left to those that outrank what is plain already.
            let margin = if rank > bar { 0 } else { self.capacity() / 32 };
            if self.room() >= buffer.plain_len() + margin {
                ledger.policy.unsettle(buffer);
                return true;
            }
            drop(ledger);
            match weakest {
                Some(weakest) if rank > bar => self.compress(&weakest, Pressure::Hard),
                _ => {
                    self.raise_bar(bar);
                    return false;
                }
            }
        }
    }
}
