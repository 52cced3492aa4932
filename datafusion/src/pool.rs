//! One limit for the cache and the queries together.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use crate::external;
use crate::session::ScanCache;

/// The cache gives up and takes back at least this share of its budget at a time.
const STEPS: usize = 16;

/// A memory pool in which queries can take memory back from the cache.
///
/// The cache's budget is reserved in the pool that this wraps. When that refuses a query, the cache
/// shrinks and the request is made again. As queries end, the cache grows back to the budget that it
/// had at first. Do not resize it yourself meanwhile.
#[derive(Debug)]
pub struct ReclaimingPool {
    pool: Arc<dyn MemoryPool>,
    cache: ScanCache,
    full_budget: usize,
    /// Its size is the cache's budget.
    held: Mutex<MemoryReservation>,
}

impl ReclaimingPool {
    /// Shrinks the cache at once if the pool has no room for all of its budget.
    pub fn new(pool: Arc<dyn MemoryPool>, cache: &ScanCache) -> Result<Self> {
        let held = Mutex::new(MemoryConsumer::new("colcache").register(&pool));
        let this = Self {
            pool,
            cache: cache.clone(),
            full_budget: cache.stats().memory.budget_bytes,
            held,
        };
        this.regrow();
        this.cache.resize(this.held().size()).map_err(external)?;
        Ok(this)
    }

    fn held(&self) -> MutexGuard<'_, MemoryReservation> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn step(&self) -> usize {
        self.full_budget.div_ceil(STEPS)
    }

    fn regrow(&self) {
        let held = self.held();
        let before = held.size();
        while held.size() < self.full_budget
            && held.try_grow(self.step().min(self.full_budget - held.size())).is_ok()
        {}
        if held.size() > before && self.cache.resize(held.size()).is_err() {
            held.resize(before);
        }
    }
}

impl MemoryPool for ReclaimingPool {
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if self.pool.try_grow(reservation, additional).is_ok() {
            return Ok(());
        }
        let held = self.held();
        loop {
            let outcome = self.pool.try_grow(reservation, additional);
            // Emptying the cache for something that cannot fit anyway would help nobody.
            let hopeless = || matches!(self.memory_limit(), MemoryLimit::Finite(limit) if self.reserved().saturating_sub(held.size()).saturating_add(additional) > limit);
            if outcome.is_ok() || held.size() == 0 || hopeless() {
                return outcome;
            }
            let budget = held.size().saturating_sub(self.step());
            self.cache.resize(budget).map_err(external)?;
            held.resize(budget);
        }
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
        self.regrow();
    }

    fn name(&self) -> &str {
        "reclaiming"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        if self.try_grow(reservation, additional).is_err() {
            self.pool.grow(reservation, additional);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.pool.shrink(reservation, shrink);
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}

impl fmt::Display for ReclaimingPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name(), self.pool)
    }
}
