//! From eviction to the disk: the queue's bound, and the writer.

use std::time::{Duration, Instant};

use super::queue::{Spill, Stage, Ticket};
use super::record::{DiskKey, Head, Row, checksum};
use super::{Paid, QUEUE_SHARE, State, Status, Tier};
use crate::buffer::{Buffer, Home, Need, StoredBytes};
use crate::codec::Codec;
use crate::error::Result;
use crate::sync::MutexGuard;

/// How long a caller waits for a full queue while the writer finishes nothing. Then it drops a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cache) enum Patience {
    /// An async caller's thread never waits for the disk.
    None,
    /// A read outlasts a busy disk, but not a sync.
    Short,
    /// For a caller who asked for values to be stored.
    Long,
}

impl Patience {
    fn duration(self) -> Duration {
        Duration::from_millis(match self {
            Self::None => 0,
            Self::Short => 50,
            Self::Long => 10_000,
        })
    }
}

impl State {
    /// How much longer a caller will wait, if at all.
    fn patience_left(&mut self, patience: Patience) -> Option<Duration> {
        let waited = self.awaited_since.get_or_insert_with(Instant::now).elapsed();
        patience.duration().checked_sub(waited).filter(|left| !left.is_zero())
    }

    /// Writing comes first, because others can help with compressing.
    fn next_to_step(&self) -> Option<Ticket> {
        self.queue.at(Stage::Ready).chain(self.queue.at(Stage::Raw)).next()
    }
}

impl Tier {
    /// Queues a value, unless the tier has it already. The ledger's lock must be held, and
    /// [`trim`](Self::trim) must follow once it is released.
    pub(in crate::cache) fn offer(&self, key: DiskKey, buffer: &Buffer) {
        let mut state = self.state.lock();
        if state.status == Status::On
            && state.catalog.find(key.id).is_none()
            && state.queue.find(key.id).is_none()
        {
            let value = buffer.stored_bytes();
            let stage = if value.would_shrink_with(self.codec) { Stage::Raw } else { Stage::Ready };
            state.queue.push(Spill { key, value, stage });
            self.note_queue(&mut state);
            self.work.notify_all();
        }
    }

    fn queue_limit(&self) -> usize {
        self.arena.budget() / QUEUE_SHARE
    }

    pub(in crate::cache) fn is_queue_full(&self) -> bool {
        self.queued_bytes() > self.queue_limit()
    }

    /// Brings the queue back within its bound. What `take_turn` returns is held while compressing.
    pub(in crate::cache) fn trim<T>(
        &self,
        home: &Home,
        patience: Patience,
        take_turn: impl Fn() -> T,
    ) {
        let limit = self.queue_limit();
        let mut state = self.state.lock();
        loop {
            let newest_raw = state.queue.at(Stage::Raw).next_back();
            // Helping starts early, so that there is room for what it makes.
            if let Some(ticket) = newest_raw.filter(|_| state.queue.bytes() > limit / 2)
                && let Some(spill) = state.queue.claim(ticket)
            {
                drop(state);
                let turn = take_turn();
                self.prepare(home, ticket, &spill.value);
                drop((turn, spill));
                state = self.state.lock();
                continue;
            }
            if state.queue.bytes() <= limit {
                return;
            }
            if let Some(time) = state.patience_left(patience) {
                state = self.await_progress(home, state, time);
                continue;
            }
            // What another thread is compressing is that thread's to fit in.
            if self.drop_newest_idle(&mut state).is_none() {
                return;
            }
        }
    }

    /// Waits until what is queued now has been written or dropped. Returns false if the writer
    /// stalls first.
    pub(in crate::cache) fn flush(&self, home: &Home, patience: Patience) -> bool {
        let mut state = self.state.lock();
        let end = state.queue.next_ticket();
        while state.queue.has_before(end)
            && let Some(time) = state.patience_left(patience)
        {
            state = self.await_progress(home, state, time);
        }
        !state.queue.has_before(end)
    }

    /// Empties the queue for its memory, by waiting or else by dropping. Tells whether it shrank.
    pub(in crate::cache) fn drain(&self, home: &Home, patience: Patience) -> bool {
        if self.queued_bytes() == 0 {
            return false;
        }
        if self.flush(home, patience) {
            return true;
        }
        let mut state = self.state.lock();
        std::iter::from_fn(|| self.drop_newest_idle(&mut state)).count() > 0
    }

    /// A busy spill may be on its way into the log, and only a call that owes for it may drop it.
    fn drop_newest_idle(&self, state: &mut State) -> Option<()> {
        let newest = [Stage::Raw, Stage::Ready]
            .into_iter()
            .filter_map(|stage| state.queue.at(stage).next_back())
            .max()?;
        state.queue.remove(newest);
        state.stats.writes_dropped += 1;
        self.note_queue(state);
        Some(())
    }

    fn await_progress<'a>(
        &'a self,
        home: &Home,
        state: MutexGuard<'a, State>,
        time: Duration,
    ) -> MutexGuard<'a, State> {
        if !self.threaded {
            drop(state);
            self.step(home);
            return self.state.lock();
        }
        self.progress.wait_for(state, time)
    }

    /// The writer's thread.
    pub(in crate::cache) fn run(&self, home: &Home) {
        let mut state = self.state.lock();
        while state.status == Status::On {
            if state.next_to_step().is_some() {
                drop(state);
                self.step(home);
                state = self.state.lock();
            } else {
                state = self.work.wait(state);
            }
        }
    }

    /// Compresses or writes one value.
    pub(in crate::cache) fn step(&self, home: &Home) {
        let mut state = self.state.lock();
        let Some(ticket) = state.next_to_step() else { return };
        let Some(spill) = state.queue.claim(ticket) else { return };
        drop(state);
        if spill.stage == Stage::Raw {
            return self.prepare(home, ticket, &spill.value);
        }

        let (key, StoredBytes { pin, form, .. }) = (&spill.key, &spill.value);
        let head = Head {
            row: Row::Value(key.id),
            form: *form,
            key_len: key.bytes.len(),
            body_checksum: checksum(0, pin),
        };
        let paid = &mut *self.store.lock();
        // Each failure has been counted where it happened, and costs only this value.
        let written = self.write(home, paid, ticket, head, &spill).unwrap_or(false);
        drop(spill);
        let mut state = self.state.lock();
        state.stats.writes_dropped += u64::from(state.queue.remove(ticket) && !written);
        state.awaited_since = None;
        self.note_queue(&mut state);
    }

    fn prepare(&self, home: &Home, ticket: Ticket, value: &StoredBytes) {
        // Without room for zstd, LZ4 may do. Failing that, the value is written as it is.
        let attempt = |codec| {
            value.would_shrink_with(codec).then(|| value.compressed_with(home, codec).ok()?)?
        };
        let compressed = attempt(self.codec)
            .or_else(|| (self.codec != Codec::Lz4).then(|| attempt(Codec::Lz4))?);
        let mut state = self.state.lock();
        state.queue.make_ready(ticket, compressed.unwrap_or_else(|| value.clone()));
        self.note_queue(&mut state);
        self.work.notify_all();
    }

    fn write(
        &self,
        home: &Home,
        paid: &mut Paid,
        ticket: Ticket,
        head: Head,
        spill: &Spill,
    ) -> Result<bool> {
        let len = (spill.key.bytes.len() + spill.value.pin.len()) as u64;
        if !self.state.lock().queue.contains(ticket) || !paid.store.admits(len) {
            return Ok(false);
        }
        self.pay_debts(paid)?;
        self.make_room(paid, len)?;
        // For this entry, and for the indexes that end one segment and begin the next.
        let index_bytes = paid.store.index_bytes(3, self.state.lock().catalog.sources() + 1);
        home.with_room(index_bytes.saturating_sub(paid.index.bytes()), Need::Encode, || {
            paid.index.raise_to(index_bytes)
        })?;
        let rotated = paid
            .store
            .rotate_for(len)
            .map(|new| new.map(|segment| (segment.number, segment.log.clone())));
        if let Some((number, log)) = self.or_count(paid, rotated)? {
            self.state.lock().catalog.add_segment(number, log);
        }
        let Some(segment) = paid.store.newest() else { return Ok(false) };
        let position = segment.next_position();

        // From here on, a call that outdates the key owes a null, and waits for `store` to pay it.
        let mut state = self.state.lock();
        if !state.queue.contains(ticket) || state.owes_for(spill.key.id) {
            return Ok(false);
        }
        state.writing = Some((spill.key.id, position));
        drop(state);
        let appended = segment.append(head, &spill.key.bytes, &spill.value.pin);

        let mut state = self.state.lock();
        if appended.is_err() && !segment.log.has_failed() {
            state.debts.retain(|debt| debt.position != Some(position));
        } else if !state.owes_for(spill.key.id) {
            // An append that could not be undone may be there too, and is listed to be owed for.
            state.catalog.apply(head.row, position);
        }
        state.writing = None;
        if appended.is_ok() {
            state.stats.writes += 1;
            state.stats.written_bytes += len;
        }
        drop(state);
        self.or_count(paid, appended)?;
        self.note_size(paid);
        Ok(true)
    }

    /// Counts an error. A full disk refuses a write cleanly, and the tier goes on with what it has.
    fn or_count<T>(&self, paid: &mut Paid, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(error) if paid.store.has_failed() => self.or_turn_off(paid, |_| Err(error)),
            outcome => outcome.inspect_err(|error| self.state.lock().note_error(error)),
        }
    }
}
