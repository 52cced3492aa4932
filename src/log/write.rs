//! Appending, editing and syncing.

use std::ops::Range;

use super::format::{Journal, State, WORD};
use super::{Shared, Status};
use crate::error::{Error, Result};
use crate::sync::Ordering;

/// A batch is written out whenever this much of it is gathered.
const GATHER_BYTES: usize = 512 << 10;
/// A part this long is written from where it is, and not copied.
const DIRECT_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Writer {
    /// Whether `Durable::marked` is set, for appends to see without waiting for a sync.
    appending: bool,
    gathered: Vec<u8>,
    starts: Vec<u64>,
}

/// How much is known to be on the disk itself.
#[derive(Default)]
pub(super) struct Durable {
    /// Whether the journal says that we are appending.
    pub(super) marked: bool,
    entries: u64,
    offsets: u64,
    edits: u64,
}

impl Durable {
    pub(super) fn new(marked: bool) -> Self {
        Self { marked, ..Self::default() }
    }
}

/// Whether a sync must cover `ofst` too.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Index {
    Needed,
    /// It can be rebuilt from `data`, unless an entry is empty and so looks like a lost sector.
    IfAmbiguous,
}

impl Shared {
    pub(super) fn append<'a>(&self, entries: &[impl AsRef<[&'a [u8]]>]) -> Result<Range<u64>> {
        let writer = &mut *self.writer.lock();
        self.check_writable()?;
        let (first, start) = {
            let bounds = self.bounds.read();
            (bounds.len() as u64 - 1, bounds[bounds.len() - 1])
        };
        if !writer.appending && !entries.is_empty() {
            self.mark_appending(first)?;
            writer.appending = true;
        }
        if let Err(error) = self.write_frames(writer, entries, first, start) {
            // Durably, or the entries that were refused could be there after a crash.
            let undo = [(&self.files.data, start), (self.files.offsets(), first * WORD)];
            let _ = self.or_fail(
                undo.into_iter()
                    .try_for_each(|(file, len)| file.truncate(len).and_then(|()| file.sync())),
            );
            return Err(error);
        }
        self.bounds.write().extend(&writer.starts[1..]);
        // A waiter checks the length under this lock, so it has seen it or is waiting by now.
        drop(self.status.lock());
        self.changed.notify_all();
        Ok(first..first + entries.len() as u64)
    }

    /// Leaves each frame's start, and the last one's end, in `writer.starts`.
    fn write_frames<'a>(
        &self,
        writer: &mut Writer,
        entries: &[impl AsRef<[&'a [u8]]>],
        first: u64,
        start: u64,
    ) -> Result<()> {
        let Writer { gathered, starts, .. } = writer;
        gathered.clear();
        starts.clear();
        let mut written = start;
        let mut write = |bytes: &[u8]| {
            self.files.data.write_at(bytes, written).map(|()| written += bytes.len() as u64)
        };
        let mut end = start;
        for parts in entries {
            let len: usize = parts.as_ref().iter().map(|part| part.len()).sum();
            starts.push(end);
            end += WORD + len as u64;
            gathered.extend((len as u64).to_be_bytes());
            for part in parts.as_ref() {
                let direct = part.len() >= DIRECT_BYTES;
                if direct || gathered.len() >= GATHER_BYTES {
                    write(gathered)?;
                    gathered.clear();
                }
                if direct { write(part)? } else { gathered.extend_from_slice(part) }
            }
        }
        write(gathered)?;
        self.files.write_offsets(first, starts)?;
        starts.push(end);
        Ok(())
    }

    /// Until this is durable, a lost sector of new entries would be taken for damage.
    fn mark_appending(&self, count: u64) -> Result<()> {
        let durable = &mut *self.durable.lock();
        self.sync_to(durable, count, Index::Needed)?;
        self.files.journal().write_at(&Journal::appending(count), 0)?;
        durable.marked = true;
        self.or_fail(self.files.journal().sync())
    }

    pub(super) fn null(&self, seq: u64) -> Result<()> {
        let _writer = self.writer.lock();
        self.check_writable()?;
        let frame = self.frame(seq)?;
        if frame.payload_len() == 0 {
            return Err(Error::InvalidEdit { seq, why: "the format cannot null an empty entry" });
        }
        // An entry's length is all that tells where the next begins, and is about to be rewritten.
        self.sync_to(&mut self.durable.lock(), self.len(), Index::Needed)?;
        // No offset follows the last entry, so one is lent to it if its prefix can be torn.
        let lends_witness = seq + 1 == self.len() && frame.spans_sectors();
        if lends_witness {
            self.or_fail(
                self.files
                    .write_offsets(seq + 1, &[frame.end])
                    .and_then(|()| self.files.offsets().sync()),
            )?;
        }
        {
            let _no_readers = self.contents.write();
            self.edits.fetch_add(1, Ordering::Release);
            self.or_fail(self.files.data.write_at(&frame.nulled_prefix(), frame.start))?;
        }
        // Readers now stop at the prefix, so they need not wait for the sync or the zeros.
        self.or_fail(self.files.erase(frame))?;
        if lends_witness {
            self.or_fail(self.files.offsets().truncate((seq + 1) * WORD))?;
        }
        self.edits.fetch_add(1, Ordering::Release);
        Ok(())
    }

    pub(super) fn replace(&self, seq: u64, payload: &[u8]) -> Result<()> {
        let _writer = self.writer.lock();
        self.check_writable()?;
        let frame = self.frame(seq)?;
        let mut prefix = [0; WORD as usize];
        self.files.data.read_at(&mut prefix, frame.start)?;
        if self.state(frame, prefix)? != State::Present {
            return Err(Error::InvalidEdit { seq, why: "it is nulled" });
        }
        Error::check_limit("a replacement's length in bytes", payload.len(), frame.payload_len())?;
        let _no_readers = self.contents.write();
        let written = self.files.data.write_at(payload, frame.payload_start());
        let padded = written
            .and_then(|()| self.files.zero(frame, frame.payload_start() + payload.len() as u64));
        self.edits.fetch_add(1, Ordering::Release);
        padded
    }

    pub(super) fn sync(&self) -> Result<()> {
        let count = self.len();
        let durable = &mut *self.durable.lock();
        self.check_writable()?;
        self.sync_to(durable, count, Index::IfAmbiguous)
    }

    /// Makes at least `wanted` entries, and all edits so far, durable.
    fn sync_to(&self, durable: &mut Durable, wanted: u64, index: Index) -> Result<()> {
        let edits = self.edits.load(Ordering::Acquire);
        let has_data = durable.entries >= wanted && durable.edits == edits;
        if has_data && (durable.offsets >= wanted || index == Index::IfAmbiguous) {
            return Ok(());
        }
        let (count, has_empty) = {
            let bounds = self.bounds.read();
            let unsynced = &bounds[durable.entries as usize..];
            (bounds.len() as u64 - 1, unsynced.windows(2).any(|pair| pair[1] - pair[0] == WORD))
        };
        self.or_fail(self.files.data.sync())?;
        if durable.offsets < count && (index == Index::Needed || has_empty) {
            self.or_fail(self.files.offsets().sync())?;
            durable.offsets = count;
        }
        (durable.entries, durable.edits) = (count, edits);
        if durable.marked {
            // Only a lower bound, so it needs no sync.
            let _ = self.files.journal().write_at(&Journal::appending(count), 0);
        }
        Ok(())
    }

    /// Syncs everything, and puts the journal at rest.
    pub(super) fn settle(&self, writer: &mut Writer) -> Result<()> {
        self.check_writable()?;
        let durable = &mut *self.durable.lock();
        if durable.marked || self.edits.load(Ordering::Acquire) != durable.edits {
            self.sync_to(durable, self.len(), Index::Needed)?;
        }
        if durable.marked {
            // If this write is lost, the next open only looks harder.
            self.files.journal().write_at(&Journal::at_rest(self.len()), 0)?;
            (durable.marked, *writer) = (false, Writer::default());
        }
        Ok(())
    }

    pub(super) fn close(&self) -> Result<()> {
        let writer = &mut *self.writer.lock();
        let status = *self.status.lock();
        let settled = if matches!(status, Status::Open | Status::Failed) {
            self.settle(writer)
        } else {
            Ok(())
        };
        let _no_syncs = self.durable.lock();
        self.set_status(Status::Closed);
        self.files.data.unlock();
        settled
    }

    /// After a failed sync the kernel may have dropped the dirty pages, and a second would lie.
    fn or_fail(&self, outcome: Result<()>) -> Result<()> {
        outcome.inspect_err(|_| self.set_status(Status::Failed))
    }
}
