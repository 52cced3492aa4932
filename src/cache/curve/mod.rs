//! The miss-ratio curve: what the cache would have missed with less memory, or with more.
//!
//! Requests for a sample of the keys are queued, and whoever fills a batch takes it through the
//! model. The model's lock comes before the ratios' and the arena's, and never with the ledger's.

mod model;
mod sample;

use std::mem;

pub(super) use model::Kind;
use model::{Arrivals, Model, QUARTERS, Sighting, Situation};
use sample::{Depth, Stride, Ticket};

use super::maintenance::Maintenance;
use super::policy::Resident;
use super::sources::SourceId;
use super::stats::{CurvePoint, Event, Stats};
use crate::buffer::Buffer;
use crate::memory::{Charge, Lifetime};
use crate::sync::hint::{AtomicU8, AtomicUsize};
use crate::sync::{Arc, CachePadded, Mutex, Ordering};

const BATCH: usize = 32;
/// The model takes at most this share of the budget, and at most so much.
const BUDGET_SHARE: usize = 64;
const MAX_BYTES: usize = 2 << 20;

pub(super) struct Curve {
    real: Arc<Maintenance>,
    /// By the first budget, since buffers are marked by it.
    stride: Stride,
    /// A copy of the model's.
    depth: AtomicU8,
    /// The longest value so far. A key that missed may have been chosen with such a one.
    longest: AtomicUsize,
    queue: CachePadded<Mutex<Vec<Sighting>>>,
    state: Mutex<State>,
}

struct State {
    model: Model,
    charge: Charge,
    /// The misses that were last reported, so that a count never falls.
    reported: [u64; 4],
}

impl Curve {
    pub(super) fn new(real: Arc<Maintenance>) -> Self {
        let charge = real.arena.charge(Lifetime::Stored);
        Self {
            stride: Stride::for_budget(real.target()),
            real,
            depth: AtomicU8::new(0),
            longest: AtomicUsize::new(0),
            queue: CachePadded::default(),
            state: Mutex::new(State { model: Model::default(), charge, reported: [0; 4] }),
        }
    }

    /// Marks a new buffer if its key is in the sample, so that a hit need not work that out.
    pub(super) fn mark(&self, buffer: &Buffer) {
        buffer
            .notes()
            .set_depths(Ticket::of(buffer.label()).depths(self.stride.weight(buffer.plain_len())));
    }

    #[inline]
    pub(super) fn see(&self, kind: Kind, buffer: &Buffer) {
        if self.follows(buffer.notes().depths()) {
            self.see_sampled(kind, buffer);
        }
    }

    #[inline(never)]
    fn see_sampled(&self, kind: Kind, buffer: &Buffer) {
        let plain = buffer.plain_len();
        let mut compressed = (!buffer.is_compressible()).then(|| buffer.stored_len());
        if compressed.is_none()
            && kind.is_arrival()
            && self
                .real
                .ratios
                .lock()
                .earns_trial(plain, self.stride.weight(plain) * self.thinning())
        {
            compressed = buffer.trial_len();
            compressed.inspect(|&compressed| self.real.ratios.lock().learn(plain, compressed));
        }
        self.push(Ticket::of(buffer.label()), kind, plain, compressed);
    }

    /// For a value that is in no buffer of the cache's.
    pub(super) fn see_passed(&self, kind: Kind, label: &[u8], bytes: usize, compressible: bool) {
        let ticket = Ticket::of(label);
        if self.follows(ticket.depths(self.stride.weight(bytes))) {
            self.push(ticket, kind, bytes, (!compressible).then_some(bytes));
        }
    }

    /// For a key whose value's size is unknown.
    pub(super) fn see_key(&self, kind: Kind, label: &[u8]) {
        self.see_passed(kind, label, self.longest.load(Ordering::Relaxed), false);
    }

    pub(super) fn forget_source(&self, source: SourceId) {
        self.update(|model, _| model.remove_if(|ticket| ticket.is_of(source)));
    }

    pub(super) fn clear(&self) {
        self.update(|model, _| model.clear());
    }

    /// Takes in what is queued, and any change of the budget.
    pub(super) fn catch_up(&self) {
        self.update(|_, _| ());
    }

    pub(super) fn points(&self, stats: &Stats) -> [CurvePoint; 5] {
        let (requests, real) = (stats.hits() + stats.misses, stats.misses + stats.disk_hits);
        let point = |quarters: usize, misses: u64| CurvePoint {
            budget_bytes: budget_of(stats.memory.budget_bytes, quarters),
            hits: requests.saturating_sub(misses),
            misses,
        };
        let State { model, reported, .. } = &mut *self.state.lock();
        let [quarter, half, twice, fourfold] = std::array::from_fn(|index| {
            let (least, most) = if QUARTERS[index] < 4 { (real, requests) } else { (0, real) };
            let misses = ((real as f64 - model.gains[index]).round() as u64).clamp(least, most);
            reported[index] = reported[index].max(misses);
            point(QUARTERS[index], reported[index])
        });
        [quarter, half, point(4, real), twice, fourfold]
    }

    #[inline]
    fn follows(&self, depths: Depth) -> bool {
        depths > 0 && depths > self.depth.load(Ordering::Relaxed)
    }

    fn thinning(&self) -> f64 {
        f64::from(self.depth.load(Ordering::Relaxed)).exp2()
    }

    fn push(&self, ticket: Ticket, kind: Kind, plain: usize, compressed: Option<usize>) {
        if plain > self.longest.load(Ordering::Relaxed) {
            self.longest.fetch_max(plain, Ordering::Relaxed);
        }
        let mut queue = self.queue.lock();
        queue.push(Sighting { ticket, kind, plain, compressed, now: self.real.clock.now() });
        if queue.len() >= BATCH {
            let batch = mem::replace(&mut *queue, Vec::with_capacity(BATCH));
            drop(queue);
            self.follow(&batch, |_, _| ());
        }
    }

    fn update(&self, change: impl FnOnce(&mut Model, &Situation)) {
        let batch = mem::take(&mut *self.queue.lock());
        self.follow(&batch, change);
    }

    fn follow(&self, batch: &[Sighting], change: impl FnOnce(&mut Model, &Situation)) {
        let State { model, charge, .. } = &mut *self.state.lock();
        let mut real = self.situation();
        model.follow(batch, &self.real.ratios.lock(), &real);
        change(model, &real);
        model.fit(&real);
        // It evicts nothing to grow.
        if charge.raise_to(model.heap_bytes()).is_err() {
            real.allowance = charge.bytes();
            model.fit(&real);
        }
        charge.lower_to(model.heap_bytes());
        if model.depth != self.depth.load(Ordering::Relaxed) {
            self.depth.store(model.depth, Ordering::Relaxed);
        }
    }

    fn situation(&self) -> Situation {
        let (budget, events) = (self.real.target(), &self.real.events);
        let [count, bytes] = [Event::Offers, Event::OfferedBytes].map(|e| events.total(e) as f64);
        Situation {
            capacities: QUARTERS.map(|quarters| self.real.capacity_of(budget_of(budget, quarters))),
            arrivals: Arrivals { count, bytes },
            stride: self.stride,
            allowance: MAX_BYTES.min(budget / BUDGET_SHARE),
            now: self.real.clock.now(),
        }
    }
}

fn budget_of(real: usize, quarters: usize) -> usize {
    (real as u128 * quarters as u128 / 4).try_into().unwrap_or(usize::MAX)
}
