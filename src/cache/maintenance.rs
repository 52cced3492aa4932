//! Carries out the policy's decisions: making room, and turning compressed buffers plain.
//!
//! It all runs on the thread that needs the room, and only then. An idle cache does nothing, and a
//! busy one encodes on the threads that are loading, which also slows them to its pace.
//!
//! Entries fill the *capacity*. The rest of the budget is headroom, for what comes and goes: decoded
//! copies, scratch space, newcomers and fragmentation. If those took their room from entries each
//! time, a loop would lose the very chunks that it is about to read. So when the arena runs full,
//! the room that is then made stays headroom, and is given back only slowly.

use super::allowance::Allowance;
use super::disk::{Patience, QUEUE_SHARE, Tier};
use super::ledger::Ledger;
use super::policy::{Clock, Demand, Encode, Resident, Step, TICKS_PER_CAPACITY};
use super::ratios::Ratios;
use super::stats::{Event, Events};
use crate::buffer::{Buffer, Home, Keeper, Need, Pressure};
use crate::error::Result;
use crate::memory::Arena;
use crate::sync::hint::{AtomicU32, AtomicU64, AtomicUsize};
use crate::sync::{CachePadded, Mutex, MutexGuard, Ordering, Signal};

/// The least and the most headroom, as fractions of the budget.
const MIN_HEADROOM_SHARE: usize = 20;
const MAX_HEADROOM_SHARE: usize = 3;
/// Larger buffers stay plain, since each decoded copy would evict much of the cache.
const MAX_COPY_SHARE: usize = 4;
/// The same for those that are slow to encode again.
const MAX_SLOW_COPY_SHARE: usize = 8;
/// A load of this share of the capacity would displace residents just by entering the window.
const LARGE_LOAD_SHARE: usize = 16;
/// An eighth of the headroom is given back after this long without a full arena.
const HEADROOM_TICKS: u64 = 64 * TICKS_PER_CAPACITY;
/// One more thread may compress at a time for each so many bytes of budget, ten times what it needs.
const BUDGET_PER_ENCODER: usize = 48 << 20;
/// A shortage that outlasts this many steps no longer waits for idle buffers' counts to rise.
const SOFT_STEPS: usize = 32;
/// A buffer displaces a plain one only with this many times its rank, so that they never swap back.
const DISPLACEMENT_FACTOR: u32 = 2;

pub(super) struct Maintenance {
    pub(super) arena: Arena,
    pub(super) ledger: CachePadded<Mutex<Ledger>>,
    pub(super) tier: Option<Tier>,
    pub(super) clock: Clock,
    pub(super) events: Events,
    pub(super) ratios: Mutex<Ratios>,
    /// Held through a resize, so that the target and the arena's budget end up the same.
    resizing: Mutex<()>,
    /// The budget. During a shrink it is lowered before the arena's is.
    target: AtomicUsize,
    /// What experience has shown to be needed, which stands until the tick `headroom_until`.
    headroom: AtomicUsize,
    headroom_until: AtomicU64,
    encoders: Mutex<usize>,
    encoder_done: Signal,
    /// Until the tick `bar_until`, buffers that rank no higher than `bar` stay compressed. This
    /// spares most reads the ledger's lock.
    bar: AtomicU32,
    bar_until: AtomicU64,
    /// For the encoding that turning buffers plain takes.
    displacing: Allowance,
    /// For the encoding that is lost when a full arena evicts what was compressed.
    wasting: Allowance,
}

impl Maintenance {
    pub(super) fn new(arena: Arena, ledger: Ledger, tier: Option<Tier>) -> Self {
        let clock = Clock::default();
        clock.set_capacity(arena.budget());
        Self {
            target: AtomicUsize::new(arena.budget()),
            arena,
            ledger: CachePadded::new(Mutex::new(ledger)),
            tier,
            clock,
            events: Events::default(),
            ratios: Mutex::default(),
            resizing: Mutex::new(()),
            headroom: AtomicUsize::new(0),
            headroom_until: AtomicU64::new(0),
            encoders: Mutex::new(0),
            encoder_done: Signal::default(),
            bar: AtomicU32::new(0),
            bar_until: AtomicU64::new(0),
            displacing: Allowance::default(),
            wasting: Allowance::default(),
        }
    }

    pub(super) fn target(&self) -> usize {
        self.target.load(Ordering::Relaxed)
    }

    /// The part of the budget that entries may fill.
    pub(super) fn capacity(&self) -> usize {
        self.capacity_of(self.target())
    }

    pub(super) fn capacity_of(&self, budget: usize) -> usize {
        let for_queue = if self.tier.is_some() { budget / QUEUE_SHARE } else { 0 };
        budget - self.headroom(budget) - for_queue
    }

    fn headroom(&self, budget: usize) -> usize {
        self.headroom
            .load(Ordering::Relaxed)
            .clamp(budget / MIN_HEADROOM_SHARE, budget / MAX_HEADROOM_SHARE)
    }

    /// The bytes that count against the capacity.
    pub(super) fn stored(&self) -> usize {
        self.arena.stored().saturating_sub(self.tier.as_ref().map_or(0, Tier::queued_bytes))
    }

    /// The bytes that readers' pins hold. The queue's pins are not for long.
    fn pinned(&self) -> usize {
        self.arena.pinned().saturating_sub(self.tier.as_ref().map_or(0, Tier::queued_bytes))
    }

    /// Makes what room the policy allows for `incoming` bytes. The rest comes out of the headroom.
    pub(super) fn make_room(&self, incoming: usize, encode: Encode, patience: Patience) {
        self.relax_headroom();
        for step in 0.. {
            let pressure = if step < SOFT_STEPS { Pressure::Soft } else { Pressure::Hard };
            if self.room() >= incoming
                || !self.step(self.demand(incoming, encode, false), pressure, Some(patience))
            {
                break;
            }
        }
    }

    /// Tells whether a load of about `bytes` is not worth storing. If so, its request is remembered.
    pub(super) fn lets_pass(&self, label: &[u8], bytes: usize, patience: Patience) -> bool {
        if self.room() >= bytes {
            return false;
        }
        let (capacity, now, fits) = (
            self.capacity(),
            self.clock.now(),
            bytes + self.pinned() <= self.capacity() && self.could_fit(bytes),
        );
        let mut ledger = self.ledger.lock();
        let (key, before) = ledger.recall(label);
        let usage = before.touched(now);
        let passes = if !fits {
            true
        } else if self.tier.is_some() && usage.is_repeat() {
            // The disk will keep it.
            false
        } else if bytes > capacity / LARGE_LOAD_SHARE && usage != before {
            while self.room() < bytes
                && let Some(step) = ledger.policy.step_for(before, self.may_encode(), now)
            {
                self.carry_out(ledger, step, Pressure::Hard, Some(patience));
                ledger = self.ledger.lock();
            }
            self.room() < bytes
        } else {
            ledger.policy.would_pass(before, bytes, self.may_encode(), now)
        };
        if passes {
            ledger.remember(key, usage, bytes, capacity, now);
        }
        passes
    }

    /// `on_target` runs once the new budget is known, before anything is evicted for it.
    pub(super) fn resize(
        &self,
        home: &Home,
        budget: usize,
        on_target: impl FnOnce(),
    ) -> Result<()> {
        let _resizing = self.resizing.lock();
        let shrink =
            |encode| self.step(self.demand(0, encode, true), Pressure::Hard, Some(Patience::Long));
        self.target.store(budget, Ordering::Relaxed);
        self.clock.set_capacity(budget);
        on_target();
        [&self.displacing, &self.wasting].into_iter().for_each(Allowance::reset);
        self.ledger.lock().adapt_to(self.capacity(), self.clock.now());
        self.tier.iter().for_each(|tier| tier.set_memory_budget(budget));
        // The old budget stands meanwhile, so there is space to compress in.
        while self.stored() > self.capacity() {
            // Most of what a deep cut would compress, it would go on to evict.
            let deep = self.stored() / 4 > self.capacity();
            if !shrink(if deep { Encode::Never } else { Encode::Freely }) {
                break;
            }
        }
        self.drain_queue(home, Patience::Long);
        if self.stored() + self.arena.stranded() > budget {
            self.repack();
        }
        self.arena.resize(budget)?;
        // What is left may be spread over more pages than it fills.
        while self.arena.usage().resident_bytes > budget {
            if !self.drain_queue(home, Patience::Long) && !shrink(Encode::Never) {
                // Readers hold the rest. Once evicted, it is freed the moment they let go.
                self.events.add(Event::Evictions, self.ledger.lock().remove_all());
                break;
            }
        }
        self.lower_bar();
        Ok(())
    }

    fn drain_queue(&self, home: &Home, patience: Patience) -> bool {
        self.tier.as_ref().is_some_and(|tier| tier.drain(home, patience))
    }

    /// Moves every resident to the disk's queue, waiting for room there as need be.
    pub(super) fn save_all(&self, tier: &Tier, home: &Home) {
        let residents = self.ledger.lock().policy.len();
        for _ in 0..residents {
            let mut ledger = self.ledger.lock();
            let Some(buffer) = ledger.policy.slots(0).flatten().next().cloned() else { return };
            tier.offer(ledger.disk_key(buffer.label()), &buffer);
            ledger.remove(buffer.label());
            drop((ledger, buffer));
            tier.trim(home, Patience::Long, || self.wait_to_encode());
        }
    }

    /// Whether a value could fit at all, beside what readers hold. For a large one, finding that
    /// out by evicting would empty the cache for nothing.
    pub(super) fn could_fit(&self, bytes: usize) -> bool {
        let budget = self.arena.budget();
        let held = || {
            self.arena.stored().saturating_sub(self.ledger.lock().idle_bytes()).max(self.pinned())
        };
        bytes <= self.room().max(budget / 8) || (bytes <= budget && bytes + held() <= budget)
    }

    fn repack(&self) {
        const SLOTS_PER_LOCK: usize = 64;
        self.ledger.lock().removed_since_repacking = 0;
        for first in (0..).step_by(SLOTS_PER_LOCK) {
            if !self.ledger.lock().repack(first..first + SLOTS_PER_LOCK) {
                break;
            }
        }
    }

    /// Repacks, and tells so, if a good part of the budget is stranded.
    fn repack_if_worthwhile(&self) -> bool {
        let ledger = self.ledger.lock();
        let due = ledger.removed_since_repacking > ledger.policy.len() / 4;
        drop(ledger);
        let worthwhile = due && self.arena.stranded() > self.arena.budget() / 8;
        if worthwhile {
            self.repack();
        }
        worthwhile
    }

    /// Lets every compressed buffer ask again to be plain, because room may have come free.
    pub(super) fn lower_bar(&self) {
        self.bar_until.store(0, Ordering::Relaxed);
    }

    fn raise_bar(&self, bar: u32, ticks: u64) {
        self.bar.store(bar, Ordering::Relaxed);
        self.bar_until.store(self.clock.now() + ticks, Ordering::Relaxed);
    }

    fn set_headroom(&self, bytes: usize) {
        self.headroom.store(bytes, Ordering::Relaxed);
        self.headroom_until.store(self.clock.now() + HEADROOM_TICKS, Ordering::Relaxed);
    }

    fn relax_headroom(&self) {
        if self.clock.now() >= self.headroom_until.load(Ordering::Relaxed) {
            self.set_headroom(self.headroom.load(Ordering::Relaxed) / 8 * 7);
        }
    }

    fn room(&self) -> usize {
        self.capacity().saturating_sub(self.stored())
    }

    fn may_encode(&self) -> bool {
        self.wasting.overdrawn_for(&self.clock).is_none()
    }

    fn demand(&self, incoming: usize, encode: Encode, urgent: bool) -> Demand {
        let capacity = self.capacity();
        // The arena can be short of room that the figures say it has.
        let used = self.stored().max(capacity.saturating_sub(incoming));
        let encode = if self.may_encode() { encode } else { Encode::Never };
        Demand { capacity, used, incoming, encode, urgent, now: self.clock.now() }
    }

    /// Takes one step of the policy's, and tells whether it had one. Without `patience`, what it
    /// evicts may leave the disk's queue over its bound until it is next trimmed.
    fn step(&self, demand: Demand, pressure: Pressure, patience: Option<Patience>) -> bool {
        let mut ledger = self.ledger.lock();
        let step = ledger.policy.next_step(demand);
        // While the headroom can grow, this will not happen again. The disk uses the encoding.
        if let Some(Step::Evict(buffer)) = &step
            && (demand.urgent && demand.incoming > 0 && self.tier.is_none())
            && buffer.compression_state() == 0
            && buffer.is_slow_to_code()
            && self.headroom.load(Ordering::Relaxed) >= self.arena.budget() / MAX_HEADROOM_SHARE
        {
            self.wasting.spend(buffer.plain_len(), &self.clock);
        }
        step.map(|step| self.carry_out(ledger, step, pressure, patience)).is_some()
    }

    fn carry_out(
        &self,
        mut ledger: MutexGuard<'_, Ledger>,
        step: Step<Buffer>,
        pressure: Pressure,
        patience: Option<Patience>,
    ) {
        let (Step::Compress(buffer) | Step::Evict(buffer)) = &step;
        // While values that are asked for again compete for room, none is spent on being plain.
        if matches!(step, Step::Compress(_)) || buffer.usage().is_repeat() {
            self.raise_bar(u32::MAX, TICKS_PER_CAPACITY);
        }
        let Step::Evict(buffer) = step else {
            drop(ledger);
            return self.compress(buffer, pressure);
        };
        // A scan that is never repeated must not pay for encoding, nor wear the disk.
        let wanted = buffer.usage().is_repeat() || buffer.notes().is_wanted();
        let tier = self.tier.as_ref().filter(|_| wanted);
        tier.inspect(|tier| tier.offer(ledger.disk_key(buffer.label()), &buffer));
        ledger.evict(&buffer, self.capacity(), self.clock.now());
        drop(ledger);
        self.events.note(Event::Evictions);
        if let Some((tier, patience)) = tier.zip(patience) {
            // The handle would keep the plain bytes alive while they are compressed.
            let home = buffer.home().clone();
            drop(buffer);
            tier.trim(&home, patience, || self.wait_to_encode());
        }
    }

    fn compress(&self, buffer: &Buffer, pressure: Pressure) {
        let turn = self.wait_to_encode();
        // A buffer that could not be encoded, for whatever reason, can still be evicted.
        let share = if buffer.is_slow_to_code() { MAX_SLOW_COPY_SHARE } else { MAX_COPY_SHARE };
        let able = buffer.plain_len() <= self.target() / share
            && buffer.compress_idle(pressure).unwrap_or(false);
        drop(turn);
        if !buffer.is_compressible() {
            let sizes = (buffer.plain_len(), buffer.stored_len());
            self.ratios.lock().learn(sizes.0, sizes.1);
        }
        if !able || !buffer.is_compressible() {
            self.ledger.lock().policy.settle(buffer);
        }
    }
}

/// A thread's turn to compress.
struct EncoderTurn<'a>(&'a Maintenance);

impl Maintenance {
    /// Many threads' scratch space would crowd out the entries. This waits only for other encoders,
    /// which wait for nothing.
    fn wait_to_encode(&self) -> EncoderTurn<'_> {
        let mut encoders = self.encoders.lock();
        while *encoders >= (self.arena.budget() / BUDGET_PER_ENCODER).max(1) {
            encoders = self.encoder_done.wait(encoders);
        }
        *encoders += 1;
        EncoderTurn(self)
    }
}

impl Drop for EncoderTurn<'_> {
    fn drop(&mut self) {
        *self.0.encoders.lock() -= 1;
        self.0.encoder_done.notify_all();
    }
}

impl Keeper for Maintenance {
    fn relieve(&self, home: &Home, bytes: usize, need: Need) -> bool {
        let budget = self.arena.budget();
        // Emptying the cache for something that cannot fit anyway would help nobody.
        if bytes + self.pinned() > budget {
            return false;
        }
        if self.repack_if_worthwhile() {
            return true;
        }
        let step = |encode, patience| {
            self.step(self.demand(bytes, encode, true), Pressure::Hard, patience)
        };
        let relieved = match need {
            // An encoder may be the disk's writer, so it can neither wait for that nor help it.
            Need::Encode | Need::Spare => {
                let futile = self.tier.as_ref().is_some_and(Tier::is_queue_full);
                // Even so it takes one step, which leaves room for the next encoder.
                step(Encode::Never, None) && !futile
            }
            Need::Store | Need::Decode => {
                let encode = if need == Need::Decode { Encode::Freely } else { Encode::ForRepeats };
                step(encode, Some(Patience::Short)) || self.drain_queue(home, Patience::Short)
            }
        };
        // One outsized value says nothing of what is usually needed.
        if bytes <= budget / MAX_HEADROOM_SHARE {
            let headroom = self.headroom(budget);
            let unfilled = budget.saturating_sub(self.stored());
            self.set_headroom(
                unfilled.clamp(headroom, headroom + bytes).min(budget / MAX_HEADROOM_SHARE),
            );
        }
        relieved
    }

    fn wants_plain(&self, buffer: &Buffer) -> bool {
        let now = self.clock.now();
        let rank = buffer.plain_rank(now);
        if now < self.bar_until.load(Ordering::Relaxed) && rank <= self.bar.load(Ordering::Relaxed)
        {
            return false;
        }
        self.relax_headroom();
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
            let Some(weakest) = weakest.filter(|_| rank > bar) else {
                self.raise_bar(bar, TICKS_PER_CAPACITY);
                return false;
            };
            if let Some(ticks) = self.displacing.overdrawn_for(&self.clock) {
                self.raise_bar(u32::MAX, ticks);
                return false;
            }
            self.displacing.spend(weakest.plain_len(), &self.clock);
            self.compress(&weakest, Pressure::Hard);
        }
    }
}
