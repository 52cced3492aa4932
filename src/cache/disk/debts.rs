//! Outdating: at once in memory, and then durably on the disk.

use super::record::{DiskKey, KeyId, Position, source_hash};
use super::store::Store;
use super::{Paid, State, Status, Tier};
use crate::error::{Error, Result};

/// The keys that a call outdates.
#[derive(Clone, Copy)]
pub(in crate::cache) enum Scope {
    Key(KeyId),
    Source(u64),
    Everything,
}

impl Scope {
    pub(in crate::cache) fn key(key: &DiskKey) -> Self {
        Self::Key(key.id)
    }

    pub(in crate::cache) fn source(identity: &[u8]) -> Self {
        Self::Source(source_hash(identity))
    }

    fn covers(self, id: KeyId) -> bool {
        match self {
            Self::Key(own) => own.key == id.key,
            Self::Source(source) => source == id.source,
            Self::Everything => true,
        }
    }

    fn overlaps(self, other: Self) -> bool {
        match (self, other) {
            (Self::Key(id), scope) | (scope, Self::Key(id)) => scope.covers(id),
            (Self::Source(one), Self::Source(another)) => one == another,
            (Self::Everything, _) | (_, Self::Everything) => true,
        }
    }
}

/// Values that this process no longer serves, but that a restart would.
#[derive(Clone, Copy)]
pub(super) struct Debt {
    scope: Scope,
    /// For one key, the entry to null.
    pub(super) position: Option<Position>,
}

/// What [`Tier::outdate`] found.
#[derive(Clone, Copy, Default)]
#[must_use]
pub(in crate::cache) struct Owed {
    /// Whether the disk or the queue had anything in the scope.
    pub(in crate::cache) had_value: bool,
    /// Whether the caller must [`settle`](Tier::settle) before it returns.
    pub(in crate::cache) must_settle: bool,
}

impl State {
    pub(super) fn owes_for(&self, id: KeyId) -> bool {
        self.debts.iter().any(|debt| debt.scope.covers(id))
    }
}

impl Tier {
    /// Stops serving the scope. The ledger's lock must be held, and this does no I/O.
    pub(in crate::cache) fn outdate(&self, scope: Scope) -> Owed {
        let mut state = self.state.lock();
        let writing =
            state.writing.filter(|&(id, _)| scope.covers(id)).map(|(_, position)| position);
        let (position, listed) = match scope {
            Scope::Key(id) => {
                (state.catalog.find(id).or(writing), state.catalog.find(id).is_some())
            }
            Scope::Source(source) => (None, state.catalog.has_source(source)),
            Scope::Everything => (None, state.catalog.has_segments()),
        };
        let on_disk = listed || writing.is_some();
        // Another call may have outdated the same keys, and not have paid yet.
        let shares_a_debt = state.debts.iter().any(|debt| debt.scope.overlaps(scope));
        if state.status != Status::On {
            return Owed {
                had_value: false,
                must_settle: on_disk || shares_a_debt || state.status == Status::Closed,
            };
        }

        let State { catalog, queue, debts, .. } = &mut *state;
        let queued = match scope {
            Scope::Key(id) => {
                catalog.remove(id);
                queue.find(id).map(|(ticket, _)| ticket).is_some_and(|ticket| queue.remove(ticket))
            }
            Scope::Source(source) => {
                catalog.revoke(source);
                queue.remove_if(|id| scope.covers(id)) > 0
            }
            Scope::Everything => {
                catalog.clear();
                queue.remove_if(|_| true) > 0
            }
        };
        debts.extend(on_disk.then_some(Debt { scope, position }));
        if queued {
            self.note_queue(&mut state);
        }
        Owed { had_value: listed || queued, must_settle: on_disk || shares_a_debt }
    }

    /// Returns once nothing that was outdated can come back after a crash. No lock may be held.
    pub(in crate::cache) fn settle(&self) -> Result<()> {
        let paid = &mut *self.store.lock();
        let status = self.state.lock().status;
        match status {
            Status::On => self.pay_debts(paid),
            Status::Failed => {
                self.disown(paid).inspect_err(|error| self.state.lock().note_error(error))
            }
            Status::Disowned => Ok(()),
            Status::Closed => {
                Err(Error::Closed { path: self.path.clone(), why: "the cache was closed" })
            }
        }
    }

    pub(super) fn pay_debts(&self, paid: &mut Paid) -> Result<()> {
        let first_debt = || self.state.lock().debts.first().copied();
        while let Some(debt) = first_debt() {
            match (debt.scope, debt.position) {
                (_, Some(position)) => self.or_turn_off(paid, |store| store.null(position))?,
                (Scope::Source(source), _) => {
                    self.or_turn_off(paid, |store| store.revoke(source))?
                }
                _ => {
                    while self.or_turn_off(paid, Store::delete_oldest)? {
                        self.state.lock().catalog.drop_oldest_segment();
                    }
                }
            }
            self.state.lock().debts.remove(0);
            self.note_size(paid);
        }
        Ok(())
    }
}
