//! The primitives of a normal build. `modelled.rs` mirrors this interface.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
pub(crate) use std::sync::atomic::{AtomicI16, AtomicU64, fence};
use std::time::Duration;

use dashmap::{DashMap, Entry};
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

/// A concurrent set. No guard escapes it, so none can be held over an await or another call.
pub(crate) struct Set<T, S>(DashMap<T, (), S>);

impl<T: Hash + Eq, S: BuildHasher + Clone> Set<T, S> {
    pub(crate) fn with_hasher(hasher: S) -> Self {
        Self(DashMap::with_hasher(hasher))
    }

    /// Runs `read` on the member equal to `key`, under its shard's lock.
    #[inline]
    pub(crate) fn read<Q, R>(&self, key: &Q, read: impl FnOnce(&T) -> R) -> Option<R>
    where
        T: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.0.get(key).map(|member| read(member.key()))
    }

    /// Adds `member`, and returns the equal one that it displaced.
    pub(crate) fn replace(&self, member: T) -> Option<T> {
        match self.0.entry(member) {
            Entry::Occupied(entry) => Some(entry.replace_entry(()).0),
            Entry::Vacant(entry) => {
                entry.insert(());
                None
            }
        }
    }

    pub(crate) fn take<Q>(&self, key: &Q) -> Option<T>
    where
        T: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.0.remove(key).map(|(member, ())| member)
    }

    pub(crate) fn shrink_to_fit(&self) {
        self.0.shrink_to_fit();
    }
}
