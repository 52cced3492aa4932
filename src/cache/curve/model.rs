//! Small replays of the policy, one for each other budget, that follow the sampled keys.
//!
//! Only their *difference* from the real cache is counted. Keys that hit at every budget then add no
//! error, however much their number in the sample is a matter of luck.

use std::array;

use super::sample::{Depth, Stride, Ticket};
use crate::cache::ledger::OVERHEAD_BYTES;
use crate::cache::policy::{Replay, Sizes, Tick};
use crate::cache::ratios::Ratios;

/// The budgets that are modelled, in quarters of the real one.
pub(super) const QUARTERS: [usize; 4] = [1, 2, 8, 16];
const MAX_DEPTH: Depth = 33;

/// Something that happened to a sampled key.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub(super) ticket: Ticket,
    pub(super) kind: Kind,
    pub(super) plain: usize,
    /// If the real cache knows it. That of a value which does not compress is its plain length.
    pub(super) compressed: Option<usize>,
    pub(super) now: Tick,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cache) enum Kind {
    Hit,
    /// A request that missed memory, and then brought the value in.
    Load,
    /// A request that missed, and got its value from another's load.
    Wait,
    /// A request that missed, and has no value to tell the size of.
    Miss,
    Insert,
    Prewarm,
    Remove,
}

impl Kind {
    pub(super) fn is_arrival(self) -> bool {
        matches!(self, Self::Load | Self::Insert | Self::Prewarm)
    }
}

/// Values that were offered to the cache.
#[derive(Clone, Copy, Default)]
pub(super) struct Arrivals {
    pub(super) count: f64,
    pub(super) bytes: f64,
}

/// The real cache as it is now.
#[derive(Clone, Copy)]
pub(super) struct Situation {
    /// For each of [`QUARTERS`].
    pub(super) capacities: [usize; 4],
    pub(super) arrivals: Arrivals,
    pub(super) stride: Stride,
    /// The most memory that the model may take.
    pub(super) allowance: usize,
    pub(super) now: Tick,
}

pub(super) struct Model {
    replays: [Replay; 4],
    pub(super) depth: Depth,
    /// What the sample makes of them, to compare with their real number.
    arrivals: Arrivals,
    /// How many more requests than really did would have hit at each budget.
    pub(super) gains: [f64; 4],
}

impl Default for Model {
    fn default() -> Self {
        let replays = array::from_fn(|_| Replay::new(0));
        Self { replays, depth: 0, arrivals: Arrivals::default(), gains: [0.0; 4] }
    }
}

impl Model {
    pub(super) fn heap_bytes(&self) -> usize {
        self.replays.iter().map(Replay::heap_bytes).sum()
    }

    pub(super) fn follow(&mut self, sightings: &[Sighting], ratios: &Ratios, real: &Situation) {
        let (depth, thinning) = (self.depth, self.thinning());
        let sightings = || sightings.iter().filter(move |seen| seen.ticket.depth() >= depth);
        for seen in sightings() {
            if seen.kind.is_arrival() {
                let count = real.stride.weight(seen.plain) * thinning;
                self.arrivals.count += count;
                self.arrivals.bytes += count * seen.plain as f64;
            }
        }
        self.scale(real);
        let per_request = thinning / self.luck(self.arrivals.count, real.arrivals.count);
        for ((replay, gain), quarters) in self.replays.iter_mut().zip(&mut self.gains).zip(QUARTERS)
        {
            let apply = |seen: &Sighting| {
                apply(replay, seen, ratios, real.stride, time_at(quarters, seen.now))
            };
            *gain += per_request * sightings().map(apply).sum::<f64>();
        }
    }

    /// Thins the sample until it fits the allowance, or fills it up if that has grown far larger.
    pub(super) fn fit(&mut self, real: &Situation) {
        self.shrink(real);
        if self.depth > 0 && self.heap_bytes() < real.allowance / 8 {
            self.depth = if self.heap_bytes() == 0 { 0 } else { self.depth - 1 };
        }
        while self.heap_bytes() > real.allowance && self.depth < MAX_DEPTH {
            self.depth += 1;
            let depth = self.depth;
            self.remove_if(|ticket| ticket.depth() < depth);
        }
    }

    fn shrink(&mut self, real: &Situation) {
        self.scale(real);
        for (replay, quarters) in self.replays.iter_mut().zip(QUARTERS) {
            replay.shrink(time_at(quarters, real.now));
        }
    }

    pub(super) fn remove_if(&mut self, unwanted: impl Fn(Ticket) -> bool) {
        self.replays.iter_mut().for_each(|replay| replay.remove_if(|key| unwanted(Ticket(key))));
    }

    pub(super) fn clear(&mut self) {
        *self = Self { arrivals: self.arrivals, gains: self.gains, ..Self::default() };
    }

    fn thinning(&self) -> f64 {
        f64::from(self.depth).exp2()
    }

    fn scale(&mut self, real: &Situation) {
        let share = self.luck(self.arrivals.bytes, real.arrivals.bytes) / self.thinning();
        for (replay, capacity) in self.replays.iter_mut().zip(real.capacities) {
            replay.capacity = (capacity as f64 * share) as usize;
            replay.overdraft = real.stride.0 * 3 / 2;
            replay.max_history_bytes = real.allowance / 8;
        }
    }

    /// By how much the sample overstates things. More than chance explains is one busy key's doing.
    fn luck(&self, sampled: f64, real: f64) -> f64 {
        let keys = self.replays.iter().map(Replay::len).max().unwrap_or(0);
        let bound = 1.0 + 3.0 / (keys.max(9) as f64).sqrt();
        (sampled.max(1.0) / real.max(1.0)).clamp(1.0 / bound, bound)
    }
}

/// A clock ticks by its own cache's capacity.
fn time_at(quarters: usize, real: Tick) -> Tick {
    real * 4 / quarters as u64
}

/// Returns the hits that the replay gains over the real cache by it.
fn apply(replay: &mut Replay, seen: &Sighting, ratios: &Ratios, stride: Stride, now: Tick) -> f64 {
    let &Sighting { ticket: Ticket(key), kind, plain, compressed, .. } = seen;
    let weight = stride.weight(plain);
    let weighted = |bytes: usize| ((bytes + OVERHEAD_BYTES) as f64 * weight) as usize;
    let compressed = weighted(compressed.unwrap_or_else(|| ratios.estimate(plain)).min(plain));
    let sizes = Sizes { plain: weighted(plain), compressed, count: weight as f32 };
    let gain = |hit: bool| weight * (f64::from(hit) - f64::from(kind == Kind::Hit));
    match kind {
        Kind::Hit | Kind::Load => {
            let hit = replay.get(key, Some(compressed), now).is_some();
            if !hit {
                replay.offer(key, sizes, false, now);
            }
            return gain(hit);
        }
        Kind::Wait => return gain(replay.was_hit(key)),
        Kind::Miss => return replay.get(key, None, now).map_or(0.0, f64::from),
        Kind::Insert | Kind::Prewarm => replay.offer(key, sizes, kind == Kind::Prewarm, now),
        Kind::Remove => replay.remove(key),
    }
    0.0
}
