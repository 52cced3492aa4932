//! The primitives of a normal build. `modelled.rs` mirrors this interface.

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
pub(crate) use std::sync::atomic::{AtomicI16, AtomicU64, fence};
use std::time::Duration;

use crossbeam_utils::sync::ShardedLock;
pub(crate) use parking_lot::{Mutex, MutexGuard, RwLock};

/// A condition variable.
#[derive(Default)]
pub(crate) struct Signal(parking_lot::Condvar);

impl Signal {
    pub(crate) fn wait<'a, T>(&self, mut guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(&mut guard);
        guard
    }

    pub(crate) fn wait_for<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        time: Duration,
    ) -> MutexGuard<'a, T> {
        self.0.wait_for(&mut guard, time);
        guard
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// Stands for a block's bytes, which loom cannot see. Outside the model it is nothing.
#[derive(Default)]
pub(crate) struct Witness(());

impl Witness {
    #[inline]
    pub(crate) fn read(&self) {}

    #[inline]
    pub(crate) fn write(&self) {}
}

/// A lock whose readers on different threads write to different cache lines.
pub(crate) struct ReadMostly<T>(ShardedLock<T>);

impl<T> ReadMostly<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(ShardedLock::new(value))
    }

    #[inline]
    pub(crate) fn read(&self) -> impl Deref<Target = T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> impl DerefMut<Target = T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
