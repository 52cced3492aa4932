//! The disk tier: evicted values, compressed, in a directory of offset logs.
//!
//! The rule that it keeps: what the disk or the queue holds for a key is that key's current value.
//! Three things see to it.
//!
//! - A value is queued under the ledger's lock, in the step that evicts it.
//! - Whatever outdates a key takes it out of the queue and the catalog under the same lock, so this
//!   process never serves it again. If it is on the disk, or is being written, that leaves a *debt*.
//! - The call returns only when its debt is paid, durably. The writer pays all debts before each
//!   append, so a new value is never written while its predecessor could still come back.
//!
//! Locks nest in this order: `store`, the ledger, `state`. All writing happens under `store`; reads
//! and calls that owe nothing never wait for it.

mod catalog;
mod debts;
mod directory;
mod queue;
mod read;
mod record;
mod segment;
mod spill;
mod store;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Instant;

use catalog::Catalog;
pub(super) use debts::{Owed, Scope};
use queue::Queue;
pub(super) use read::Readers;
pub(super) use record::DiskKey;
use record::{KeyId, Position};
pub(super) use spill::Patience;
use store::{Opened, Store};

use super::stats::DiskStats;
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::memory::{Arena, Charge, Lifetime};
use crate::storage::Dir;
use crate::sync::hint::AtomicUsize;
use crate::sync::{Mutex, Ordering, Signal};

/// The queue may hold this fraction of the memory budget.
pub(super) const QUEUE_SHARE: usize = 16;

/// The builder's settings for the tier.
#[derive(Clone)]
pub(super) struct Settings {
    pub(super) dir: Dir,
    pub(super) cap: u64,
    /// Whether a thread does the writing. Without one, tests and models call [`Tier::step`].
    pub(super) threaded: bool,
}

pub(super) struct Tier {
    path: PathBuf,
    arena: Arena,
    /// For text and untyped bytes.
    codec: Codec,
    threaded: bool,
    store: Mutex<Paid>,
    state: Mutex<State>,
    /// Signalled when there is something to write, and when something has left the queue.
    work: Signal,
    progress: Signal,
    /// A copy of the queue's bytes, for readers without the lock.
    queued_bytes: AtomicUsize,
}

/// The store, and the charge for the memory that indexes it.
struct Paid {
    store: Store,
    index: Charge,
}

struct State {
    status: Status,
    catalog: Catalog,
    queue: Queue,
    /// The value that is being appended.
    writing: Option<(KeyId, Position)>,
    /// In the order in which they arose. Each stays here until it is paid.
    debts: Vec<debts::Debt>,
    /// When a caller first waited for the writer, if it has finished nothing since.
    awaited_since: Option<Instant>,
    stats: DiskStats,
    last_error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    On,
    /// The disk failed, and a later open could still find what the catalog lists.
    Failed,
    /// The disk failed, and a later open will find nothing.
    Disowned,
    Closed,
}

impl State {
    fn note_error(&mut self, error: &Error) {
        let count = match error {
            Error::Corrupt(_) | Error::LogDamaged { .. } => &mut self.stats.corrupt_entries,
            _ => &mut self.stats.errors,
        };
        *count += 1;
        let cause = std::error::Error::source(error).map(|cause| format!(": {cause}"));
        self.last_error = Some(format!("{error}{}", cause.unwrap_or_default()));
    }
}

impl Tier {
    pub(super) fn open(settings: Settings, codec: Codec, arena: &Arena) -> Result<Self> {
        let path = settings.dir.path().into();
        let Opened { store, catalog, trouble } =
            Store::open(settings.dir, settings.cap, arena.budget())?;
        let mut index = arena.charge(Lifetime::Stored);
        index.raise_to(store.index_bytes(0, catalog.sources()))?;
        let mut state = State {
            status: Status::On,
            catalog,
            queue: Queue::default(),
            writing: None,
            debts: Vec::new(),
            awaited_since: None,
            stats: DiskStats {
                budget_bytes: settings.cap,
                file_bytes: store.file_bytes(),
                ..DiskStats::default()
            },
            last_error: None,
        };
        trouble.inspect(|trouble| state.note_error(trouble));
        Ok(Self {
            path,
            arena: arena.clone(),
            codec,
            threaded: settings.threaded,
            store: Mutex::new(Paid { store, index }),
            state: Mutex::new(state),
            work: Signal::default(),
            progress: Signal::default(),
            queued_bytes: AtomicUsize::new(0),
        })
    }

    pub(super) fn stats(&self) -> DiskStats {
        let state = self.state.lock();
        let is_on = state.status == Status::On;
        let entries = if is_on { state.catalog.values() } else { 0 };
        DiskStats { is_on, entries, queued_bytes: state.queue.bytes(), ..state.stats }
    }

    pub(super) fn last_error(&self) -> Option<String> {
        self.state.lock().last_error.clone()
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.queued_bytes.load(Ordering::Relaxed)
    }

    /// Deletes the oldest segments until a new memory budget can index the rest.
    pub(super) fn set_memory_budget(&self, budget: usize) {
        let paid = &mut *self.store.lock();
        paid.store.set_memory_budget(budget);
        if self.state.lock().status == Status::On {
            // A failure turns the tier off, which a resize has no reason to fail for.
            let _ = self.make_room(paid, 0);
        }
    }

    /// Seals the newest segment and releases the directory. What is still queued is dropped.
    pub(super) fn close(&self) -> Result<()> {
        let paid = &mut *self.store.lock();
        let mut state = self.state.lock();
        let status = std::mem::replace(&mut state.status, Status::Closed);
        self.drop_queued(&mut state);
        drop(state);
        self.work.notify_all();
        let closed = match status {
            Status::On => self.pay_debts(paid).and_then(|()| paid.store.close()),
            Status::Failed => paid.store.directory.disown(),
            Status::Disowned | Status::Closed => Ok(()),
        };
        paid.store.abandon();
        paid.store.directory.unlock();
        self.forget_all(paid);
        closed
    }

    /// Deletes the oldest segments until `len` more bytes are within the caps.
    fn make_room(&self, paid: &mut Paid, len: u64) -> Result<()> {
        let sources = || self.state.lock().catalog.sources();
        // A segment's values stay listed until it is durably gone, for a removal to find.
        while paid.store.is_over(len, sources()) && self.or_turn_off(paid, Store::delete_oldest)? {
            self.state.lock().catalog.drop_oldest_segment();
        }
        self.note_size(paid);
        Ok(())
    }

    fn note_size(&self, paid: &mut Paid) {
        let mut state = self.state.lock();
        state.stats.file_bytes = paid.store.file_bytes();
        paid.index.lower_to(paid.store.index_bytes(0, state.catalog.sources()));
    }

    /// Runs a change after whose failure the directory may hold what the catalog does not say.
    fn or_turn_off<T>(
        &self,
        paid: &mut Paid,
        change: impl FnOnce(&mut Store) -> Result<T>,
    ) -> Result<T> {
        change(&mut paid.store).inspect_err(|error| {
            let mut state = self.state.lock();
            state.note_error(error);
            if state.status == Status::On {
                state.status = Status::Failed;
            }
            self.drop_queued(&mut state);
            drop(state);
            paid.store.abandon();
            // If this fails too, each call that depends on it tries again.
            let _ = self.disown(paid);
        })
    }

    fn disown(&self, paid: &mut Paid) -> Result<()> {
        paid.store.directory.disown()?;
        let mut state = self.state.lock();
        if state.status == Status::Failed {
            state.status = Status::Disowned;
        }
        state.debts.clear();
        state.stats.file_bytes = 0;
        drop(state);
        self.forget_all(paid);
        Ok(())
    }

    fn forget_all(&self, paid: &mut Paid) {
        self.state.lock().catalog = Catalog::default();
        paid.index.lower_to(0);
    }

    /// `store` must be held, so that none of it is being written.
    fn drop_queued(&self, state: &mut State) {
        state.stats.writes_dropped += state.queue.remove_if(|_| true) as u64;
        self.note_queue(state);
    }

    fn note_queue(&self, state: &mut State) {
        state.awaited_since.take_if(|_| state.queue.bytes() == 0);
        self.queued_bytes.store(state.queue.bytes(), Ordering::Relaxed);
        self.progress.notify_all();
    }
}
