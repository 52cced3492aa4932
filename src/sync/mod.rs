//! The only place that names locks, atomics and queues.
//!
//! `loom-tests` compiles the crate with `colcache_loom`, which swaps the primitives that carry a
//! protocol for loom's. Statistics and policy hints decide nothing about correctness, so they stay
//! on real atomics ([`hint`], [`Tally`]) and do not multiply the schedules that loom explores.

mod per_thread;
#[cfg_attr(colcache_loom, path = "modelled.rs")]
#[cfg_attr(not(colcache_loom), path = "native.rs")]
mod primitives;
mod tally;

pub(crate) use std::sync::atomic::Ordering;
pub(crate) use std::sync::{Arc, OnceLock, mpsc};

pub(crate) use crossbeam_utils::CachePadded;
pub(crate) use per_thread::PerThread;
pub(crate) use primitives::{
    AtomicI16, AtomicU64, Mutex, MutexGuard, ReadMostly, RwLock, Signal, Witness, fence,
};
pub(crate) use tally::Tally;

/// Atomics whose value may be read late or lost in a race without harm.
pub(crate) mod hint {
    pub(crate) use std::sync::atomic::{
        AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize,
    };
}
