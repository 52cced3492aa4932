//! What stays at all, and what stays plain. This is single-threaded code that only decides: the
//! caller carries out each [`Step`], so a trace can drive it as well as a cache.
//!
//! Everything enters a small FIFO window. A resident that leaves it is admitted if there is room.
//! If not, and it has been asked for twice, room is made by compressing. When nothing is left to
//! compress it must beat the weakest of a sample of the admitted: by more than one request, or by
//! having come back in a small part of the time for which that one has been idle. A loop that is
//! larger than the cache therefore keeps a stable part of itself, and a scan that is never repeated
//! passes through the window without encoding or displacing anything.
//!
//! The window is there for bursts. While newcomers keep leaving it without a hit, a load that would
//! do the same need not enter at all.

mod history;
mod replay;
mod roster;
mod usage;

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
pub(super) use history::History;
pub(super) use replay::{Replay, Sizes};
use roster::{List, Roster};
pub(super) use roster::{MAX_RESIDENTS, push_tightly, swap_remove_tightly};
use usage::WINDOWS_PER_CAPACITY;
pub(super) use usage::{Clock, Gap, TICKS_PER_CAPACITY, Tick, Usage};

const SAMPLE: usize = 16;
/// How much a newcomer is taken to compress.
const HOPED_RATIO: usize = 8;
/// How many residents a sample looks through for ones that no reader holds.
const MAX_PROBES: usize = 1024;
/// So many unread newcomers, beyond a window full, show that there are no bursts.
const UNREAD_STREAK: usize = 64;
/// A contest takes about as long as loading this much, so one verdict serves many such loads.
const SMALL_LOAD_BYTES: usize = 4096;
const LOADS_PER_VERDICT: u8 = 64;

/// A cached value, as the policy sees it.
pub(super) trait Resident: Clone {
    fn usage(&self) -> Usage;
    /// The memory that it takes in its present form.
    fn bytes(&self) -> usize;
    /// Whether it is plain and might compress.
    fn is_compressible(&self) -> bool;
    fn is_compressed(&self) -> bool;
    /// Its plain length for each byte of memory, rounded down.
    fn stored_ratio(&self) -> usize;
    /// Decoding time saved by being plain, per extra byte, in any unit.
    fn worth(&self) -> u32;
    /// Whether a reader has it, so that neither evicting nor compressing would free anything.
    fn is_held(&self) -> bool;
    /// Whether it has been asked for since it came.
    fn was_hit(&self) -> bool;
    /// The time between the request that brought it in and the one before.
    fn gap(&self) -> Gap;
    fn place(&self) -> u32;
    fn set_place(&self, place: u32);

    /// Its claim to staying, against a newcomer that came back after `gap`. Giving way too readily
    /// costs only copies, unless it has been compressed.
    fn strength(&self, gap: Gap, now: Tick) -> u8 {
        let stale_gaps = if self.is_compressed() { 64 } else { 4 };
        let stale = gap < Gap::MAX && self.usage().age(now) > u32::from(gap) * stale_gaps;
        if stale { 0 } else { self.usage().frequency(now) }
    }

    /// Its claim to being plain.
    fn plain_rank(&self, now: Tick) -> u32 {
        u32::from(self.usage().frequency(now)) * self.worth()
    }
}

pub(super) enum Step<R> {
    Compress(R),
    Evict(R),
}

/// Whether a shortage justifies the cost of encoding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encode {
    Freely,
    /// Only on behalf of a newcomer that has been asked for twice.
    ForRepeats,
    Never,
}

/// The cache's situation, and the value that is about to enter.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub(super) capacity: usize,
    pub(super) used: usize,
    pub(super) incoming: usize,
    pub(super) encode: Encode,
    /// Whether the room must be found. If not, no admitted resident is evicted without a contest.
    pub(super) urgent: bool,
    pub(super) now: Tick,
}

pub(super) struct Policy<R> {
    roster: Roster<R>,
    dice: Dice,
    /// How many newcomers in a row have been evicted without a hit.
    unread_streak: usize,
    /// The frequency with which a small load last lost, and for how many more that stands.
    verdict: (u8, u8),
}

impl<R: Resident> Policy<R> {
    pub(super) fn new() -> Self {
        Self { roster: Roster::new(), dice: Dice::default(), unread_streak: 0, verdict: (0, 0) }
    }

    pub(super) fn len(&self) -> usize {
        self.roster.len()
    }

    pub(super) fn contains(&self, resident: &R) -> bool {
        Roster::list_of(resident).is_some()
    }

    /// Adds a newcomer. `used` includes it already.
    pub(super) fn insert(&mut self, resident: R, capacity: usize, used: usize) {
        self.roster.push(List::Window, resident);
        self.admit_while_room(capacity, used, 0);
    }

    pub(super) fn remove(&mut self, resident: &R) {
        self.roster.remove(resident);
    }

    pub(super) fn substitute(&mut self, old: &R, new: R) {
        self.roster.substitute(old, new);
    }

    /// Every resident, and some gaps, from the `skip`th on. Changes in between may shuffle them.
    pub(super) fn slots(&self, skip: usize) -> impl Iterator<Item = Option<&R>> {
        self.roster.slots(skip)
    }

    /// Notes that a resident has become compressed, or has proved that it cannot be.
    pub(super) fn settle(&mut self, resident: &R) {
        if Roster::list_of(resident) == Some(List::Plain) {
            self.roster.move_to(List::Settled, resident);
        }
    }

    /// Notes that a resident is becoming plain.
    pub(super) fn unsettle(&mut self, resident: &R) {
        if Roster::list_of(resident) == Some(List::Settled) {
            self.roster.move_to(List::Plain, resident);
        }
    }

    /// Gives another chance to the residents that found no room to be compressed in.
    pub(super) fn unsettle_all(&mut self) {
        for position in (0..self.roster.settled.len()).rev() {
            let resident = self.roster.settled[position].clone();
            if resident.is_compressible() {
                self.unsettle(&resident);
            }
        }
    }

    /// The next thing to do about a shortage, if there is one.
    pub(super) fn next_step(&mut self, demand: Demand) -> Option<Step<R>> {
        let Demand { capacity, used, incoming, encode, urgent, now } = demand;
        self.admit_while_room(capacity, used, incoming);
        let leaver =
            self.is_window_full(capacity, incoming).then(|| self.idle_newcomer()).flatten();

        let repeat = leaver.as_ref().map(|leaver| leaver.usage().is_repeat());
        let compress = match (encode, repeat) {
            // A shrink: nothing is pushing the newcomers out.
            (Encode::Freely, _) if incoming == 0 => true,
            (Encode::Never, _) | (_, Some(false)) | (Encode::ForRepeats, None) => false,
            (_, Some(true)) | (Encode::Freely, None) => true,
        };
        if compress && let Some(plain) = self.weakest_plain(now) {
            return Some(Step::Compress(plain));
        }

        let victim = match leaver {
            Some(leaver) => Some(self.contest(leaver, demand)),
            None if !urgent => None,
            // What cannot be compressed for want of space frees the most for each hit that is lost.
            None => self
                .weakest_plain(now)
                .or_else(|| self.weakest(Gap::MAX, now))
                .or_else(|| self.idle_newcomer()),
        };
        victim.map(Step::Evict)
    }

    /// The loser, of a newcomer and the weakest resident.
    fn contest(&mut self, leaver: R, demand: Demand) -> R {
        let Some(weakest) = self.beaten_by(leaver.usage(), leaver.gap(), demand.now) else {
            self.unread_streak = if leaver.was_hit() { 0 } else { self.unread_streak + 1 };
            return leaver;
        };
        // Making room for it plain would evict several, and those who then got their places for
        // nothing would be encoded only to be evicted.
        let used = demand.used.saturating_sub(weakest.bytes());
        if demand.encode != Encode::Never
            && leaver.is_compressible()
            && self.has_room(leaver.bytes() / HOPED_RATIO, demand.capacity, used)
        {
            self.roster.move_to(List::Plain, &leaver);
        }
        weakest
    }

    /// Whether a load that there is no room for would only pass through the window, unread.
    /// `before` is its key's usage until this request.
    pub(super) fn would_pass(
        &mut self,
        before: Usage,
        bytes: usize,
        may_encode: bool,
        now: Tick,
    ) -> bool {
        let usage = before.touched(now);
        if usage == before {
            self.unread_streak = 0;
        }
        if self.unread_streak <= UNREAD_STREAK + self.roster.window_len() {
            return false;
        }
        let (is_small, frequency) = (bytes < SMALL_LOAD_BYTES, usage.frequency(now));
        if let (true, (lost_with, left @ 1..)) = (is_small, &mut self.verdict)
            && frequency <= *lost_with
        {
            *left -= 1;
            return true;
        }
        let may_compress = may_encode && !self.roster.plain.is_empty();
        let stays = usage.is_repeat()
            && (may_compress || self.beaten_by(usage, before.gap(now), now).is_some());
        if is_small && !stays {
            self.verdict = (frequency, LOADS_PER_VERDICT);
        }
        !stays
    }

    /// The next thing to do for a load that is too large to wait in the window, if it has earned it.
    pub(super) fn step_for(
        &mut self,
        before: Usage,
        may_encode: bool,
        now: Tick,
    ) -> Option<Step<R>> {
        let usage = Some(before.touched(now)).filter(|usage| usage.is_repeat())?;
        let compress = may_encode.then(|| self.weakest_plain(now)).flatten().map(Step::Compress);
        compress.or_else(|| self.beaten_by(usage, before.gap(now), now).map(Step::Evict))
    }

    /// The admitted resident that a newcomer with this usage displaces, if any.
    fn beaten_by(&mut self, usage: Usage, gap: Gap, now: Tick) -> Option<R> {
        let bar = usage.frequency(now).checked_sub(1).filter(|&bar| bar > 0)?;
        self.weakest(gap, now).filter(|weakest| weakest.strength(gap, now) < bar)
    }

    /// The sampled plain resident with the least claim to staying plain.
    pub(super) fn weakest_plain(&mut self, now: Tick) -> Option<R> {
        loop {
            let plain = &self.roster.plain;
            let weakest =
                lowest_idle(&mut self.dice, plain.len(), |i| &plain[i], |r| r.plain_rank(now))?;
            if weakest.is_compressible() {
                return Some(weakest);
            }
            // Its holder asked for it to be compressed, without the policy's knowledge.
            self.settle(&weakest);
        }
    }

    fn weakest(&mut self, gap: Gap, now: Tick) -> Option<R> {
        let Roster { plain, settled, .. } = &self.roster;
        let at = |i: usize| plain.get(i).unwrap_or_else(|| &settled[i - plain.len()]);
        // Ties go by chance. Going by age would pick just what a loop needs next.
        let rank = |resident: &R| {
            // What compresses well gives more hits for its memory.
            let ratio = if resident.is_compressible() {
                HOPED_RATIO
            } else {
                resident.stored_ratio().clamp(1, 64)
            };
            usize::from(resident.strength(gap, now)) * ratio
        };
        lowest_idle(&mut self.dice, plain.len() + settled.len(), at, rank)
    }

    /// The oldest newcomer that no reader holds. Held ones go to the back.
    fn idle_newcomer(&mut self) -> Option<R> {
        for _ in 0..self.roster.window_len().min(MAX_PROBES) {
            let oldest = self.roster.oldest_newcomer()?;
            let (held, oldest) = (oldest.is_held(), oldest.clone());
            if !held {
                return Some(oldest);
            }
            self.roster.move_to(List::Window, &oldest);
        }
        None
    }

    fn is_window_full(&self, capacity: usize, incoming: usize) -> bool {
        self.roster.window_bytes + incoming > capacity / WINDOWS_PER_CAPACITY
    }

    /// Whether so many more bytes can be admitted, and leave the window its share.
    fn has_room(&self, bytes: usize, capacity: usize, used: usize) -> bool {
        used + bytes + capacity / WINDOWS_PER_CAPACITY
            <= capacity.saturating_add(self.roster.window_bytes)
    }

    /// Moves residents out of a full window for as long as the rest of the cache can take them.
    fn admit_while_room(&mut self, capacity: usize, used: usize, incoming: usize) {
        while self.is_window_full(capacity, incoming)
            && let Some(oldest) = self.roster.oldest_newcomer()
            && self.has_room(oldest.bytes(), capacity, used)
        {
            let oldest = oldest.clone();
            self.roster.move_to(
                if oldest.is_compressible() { List::Plain } else { List::Settled },
                &oldest,
            );
        }
    }
}

/// Hashes of a count, which are random enough for a sample and the same in every run.
#[derive(Default)]
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 += 1;
        ((u128::from(FixedState::default().hash_one(self.0)) * bound as u128) >> 64) as usize
    }
}

/// The lowest ranked of a random sample of `count` residents, leaving out those that are held.
fn lowest_idle<'a, R: Resident + 'a, Rank: Ord>(
    dice: &mut Dice,
    count: usize,
    at: impl Fn(usize) -> &'a R,
    rank: impl Fn(&R) -> Rank,
) -> Option<R> {
    let mut lowest: Option<(Rank, &R)> = None;
    // Past the sample, walk on in order, so that one idle resident among a few is always found.
    let start = dice.below(count);
    let sampled = if count > SAMPLE { SAMPLE } else { 0 };
    for probe in 0..sampled + count.min(MAX_PROBES) {
        if probe >= SAMPLE && lowest.is_some() {
            break;
        }
        let resident =
            at(if probe < sampled { dice.below(count) } else { (start + probe) % count });
        let rank = rank(resident);
        if lowest.as_ref().is_none_or(|(lowest, _)| rank < *lowest) && !resident.is_held() {
            lowest = Some((rank, resident));
        }
    }
    lowest.map(|(_, resident)| resident.clone())
}
