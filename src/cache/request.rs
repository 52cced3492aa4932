//! What a request does after it has missed in memory: wait, read the disk, or load.
//!
//! Reading the disk and loading are separate flights, so that a caller with no loader never waits
//! for another's.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::curve::Kind;
use super::disk::{DiskKey, Patience, Readers};
use super::engine::{Engine, Occasion};
use super::load::{Load, Purpose};
use super::sources::split_label;
use super::stats::Event;
use crate::buffer::{ColumnBuffer, Value};
use crate::error::{Error, Result};
use crate::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    /// Blocks, so its futures are ready when first polled.
    Thread,
    Task,
}

pub(super) enum Resolved<T> {
    Found(ColumnBuffer),
    Missing(T),
}

enum Turn<T> {
    Retry,
    Wait(Arc<Load>),
    ReadDisk(Leader, DiskKey),
    Miss(T),
}

/// What a miss gives: nothing to a caller without a loader, and to one with it the right to load.
trait OnMiss: Sized {
    const WITHOUT_LOADING: Option<Self>;
    fn new(lead: impl FnOnce() -> Leader) -> Self;
}

impl OnMiss for () {
    const WITHOUT_LOADING: Option<Self> = Some(());
    fn new(_: impl FnOnce() -> Leader) {}
}

impl OnMiss for Leader {
    const WITHOUT_LOADING: Option<Self> = None;
    fn new(lead: impl FnOnce() -> Leader) -> Self {
        lead()
    }
}

/// Runs a future of a [`Caller::Thread`].
pub(super) fn run_blocking<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("a thread's request blocks where a task's would yield"),
    }
}

impl Engine {
    pub(super) async fn find(
        self: &Arc<Self>,
        label: &[u8],
        caller: Caller,
    ) -> Option<ColumnBuffer> {
        match self.resolve(label, caller).await {
            Resolved::Found(buffer) => Some(buffer),
            Resolved::Missing(()) => {
                self.remember_miss(label);
                None
            }
        }
    }

    pub(super) async fn find_or_lead(
        self: &Arc<Self>,
        label: &[u8],
        caller: Caller,
    ) -> Resolved<Leader> {
        self.resolve(label, caller).await
    }

    async fn resolve<T: OnMiss>(self: &Arc<Self>, label: &[u8], caller: Caller) -> Resolved<T> {
        let events = &self.maintenance.events;
        let (mut may_read_disk, mut missed) = (true, false);
        let mut note_miss =
            || (!std::mem::replace(&mut missed, true)).then(|| events.note(Event::Misses));
        loop {
            if let Some(hit) = self.lookup(label.into()) {
                return Resolved::Found(hit.into());
            }
            let turn = self.take_turn(label, may_read_disk);
            let is_waiter = matches!(turn, Turn::Wait(_));
            let flight = match turn {
                Turn::Retry => continue,
                Turn::Miss(leader) => {
                    note_miss();
                    return Resolved::Missing(leader);
                }
                Turn::Wait(flight) => flight,
                Turn::ReadDisk(leader, key) => {
                    let flight = leader.load.clone();
                    may_read_disk = false;
                    match (caller == Caller::Task).then(|| self.readers.get_or_init(Readers::start))
                    {
                        Some(Some(readers)) => readers.run(move || leader.read_disk(&key)),
                        _ => leader.read_disk(&key),
                    }
                    flight
                }
            };
            if flight.purpose == Purpose::Load {
                note_miss();
            }
            let outcome =
                if caller == Caller::Task { flight.wait_async().await } else { flight.wait() };
            let Some(buffer) = outcome else { continue };
            if is_waiter {
                self.curve.see_passed(Kind::Wait, label, buffer.weight(), false);
            }
            if flight.purpose == Purpose::Load {
                events.add(Event::MissBytes, buffer.weight());
            } else {
                events.note(Event::DiskHits);
                events.add(Event::DiskHitBytes, buffer.plain_len());
            }
            return Resolved::Found(buffer);
        }
    }

    fn take_turn<T: OnMiss>(self: &Arc<Self>, label: &[u8], may_read_disk: bool) -> Turn<T> {
        let tier = self.tier();
        if let (None, Some(miss)) = (tier, T::WITHOUT_LOADING) {
            return Turn::Miss(miss);
        }
        let mut ledger = self.ledger();
        // A flight may have published since the caller looked.
        if self.peek(label).is_some() {
            return Turn::Retry;
        }
        if let Some(flight) = ledger.flight(label) {
            return T::WITHOUT_LOADING
                .filter(|_| flight.purpose == Purpose::Load)
                .map_or(Turn::Wait(flight), Turn::Miss);
        }
        let on_disk = tier
            .filter(|_| may_read_disk)
            .and_then(|tier| Some(ledger.disk_key(label)).filter(|key| tier.may_have(key)));
        let mut lead = |purpose| Leader {
            engine: self.clone(),
            label: label.into(),
            load: ledger.list(label, purpose),
            outcome: None,
        };
        match on_disk {
            Some(key) => Turn::ReadDisk(lead(Purpose::ReadDisk), key),
            None => Turn::Miss(T::new(|| lead(Purpose::Load))),
        }
    }
}

/// The right to bring in a key's value. However it is dropped, the waiters wake.
pub(super) struct Leader {
    engine: Arc<Engine>,
    label: Box<[u8]>,
    load: Arc<Load>,
    outcome: Option<ColumnBuffer>,
}

impl Leader {
    pub(super) fn finish<E>(
        mut self,
        loaded: Result<impl Value, E>,
        caller: Caller,
    ) -> Result<ColumnBuffer>
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let value = loaded.map_err(|error| Error::Load(error.into()))?;
        let patience = if caller == Caller::Task { Patience::None } else { Patience::Short };
        let passed = value.lend().and_then(|loan| self.engine.pass(&self.label, loan, patience));
        let buffer = passed.map_or_else(|| self.store(value, patience), Ok)?;
        self.engine.maintenance.events.add(Event::MissBytes, buffer.weight());
        Ok(self.outcome.insert(buffer).clone())
    }

    fn store(&self, value: impl Value, patience: Patience) -> Result<ColumnBuffer> {
        let stored = self.engine.store(
            &self.label,
            value.contents()?,
            Occasion::Flight(&self.load, patience),
        )?;
        // Only if the disk had a value that it could not give. A load promises nothing about others'
        // debts, and its value is good even if the disk is not, which has been counted.
        if stored.owed.had_value {
            let _ = self.engine.settle(stored.owed);
        }
        Ok(stored.buffer.into())
    }

    fn read_disk(mut self, key: &DiskKey) {
        let (engine, occasion) = (&self.engine, Occasion::Flight(&self.load, Patience::Short));
        let stored = engine.tier().and_then(|tier| {
            tier.read(key, |contents| engine.store(&self.label, contents, occasion))
        });
        self.outcome = stored.map(|stored| stored.buffer.into());
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        // Unlisted first, so that a waiter who tries again leads a new flight.
        let mut ledger = self.engine.ledger();
        ledger.unlist(&self.label, &self.load);
        ledger.sources.close(split_label(&self.label).0);
        drop(ledger);
        if self.load.purpose == Purpose::Load {
            let event = if self.outcome.is_some() { Event::Loads } else { Event::LoadsFailed };
            self.engine.maintenance.events.note(event);
        }
        self.load.end(self.outcome.take());
    }
}
