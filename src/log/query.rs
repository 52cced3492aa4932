//! Iterators over a log: ranges, live tails and subscriptions.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use bytes::Bytes;

use super::format::Frame;
use super::{LogEntry, Shared, Status};
use crate::error::Result;
use crate::sync::hint::AtomicBool;
use crate::sync::{Arc, Ordering};

/// Reading ahead starts small, for a query that wants only a few entries, and doubles up to this.
const MAX_READ_AHEAD: u64 = 128 << 10;
const MIN_READ_AHEAD: u64 = 4 << 10;

/// The entries in a range of an [`OffsetLog`](super::OffsetLog), from either end.
///
/// Going forwards, it sees entries that are appended meanwhile. A damaged entry is an error, and
/// the query goes on behind it.
pub struct Entries {
    log: Arc<Shared>,
    seqs: Range<u64>,
    /// The log's length when the query was made, which is where going backwards starts.
    first_len: u64,
    ahead: ReadAhead,
}

/// Neighbouring frames that were read at once.
#[derive(Default)]
struct ReadAhead {
    first_seq: u64,
    bounds: Vec<u64>,
    bytes: Bytes,
    /// The log's count of edits before they were read.
    edits: u64,
}

#[derive(Clone, Copy)]
enum Direction {
    Forwards,
    Backwards,
}

impl Entries {
    pub(super) fn new(log: Arc<Shared>, seqs: impl RangeBounds<u64>) -> Self {
        let start = match seqs.start_bound() {
            Bound::Included(&seq) => seq,
            Bound::Excluded(&seq) => seq.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match seqs.end_bound() {
            Bound::Included(&seq) => seq.saturating_add(1),
            Bound::Excluded(&seq) => seq,
            Bound::Unbounded => u64::MAX,
        };
        Self { first_len: log.len(), log, seqs: start..end, ahead: ReadAhead::default() }
    }

    /// The entry, or `None` past the end of the log.
    #[inline]
    fn fetch(&mut self, seq: u64, direction: Direction) -> Option<Result<LogEntry>> {
        if self.buffered(seq).is_none()
            && let Err(error) = self.read_ahead(seq, direction)?
        {
            return Some(Err(error));
        }
        let ReadAhead { first_seq, bounds, bytes, .. } = &self.ahead;
        let &[start, end] = bounds[(seq - first_seq) as usize..].first_chunk()?;
        Some(self.log.entry(Frame { seq, start, end }, bytes, bounds[0]))
    }

    #[inline]
    fn buffered(&self, seq: u64) -> Option<()> {
        let ReadAhead { first_seq, bounds, edits, .. } = &self.ahead;
        let held = seq.checked_sub(*first_seq)? < (bounds.len() as u64).saturating_sub(1);
        (held && *edits == self.log.edits.load(Ordering::Acquire)).then_some(())
    }

    #[cold]
    fn read_ahead(&mut self, seq: u64, direction: Direction) -> Option<Result<()>> {
        let edits = self.log.edits.load(Ordering::Acquire);
        let ReadAhead { mut bounds, bytes, edits: edits_before, .. } =
            std::mem::take(&mut self.ahead);
        let reach = if edits == edits_before { 2 * bytes.len() as u64 } else { 0 }
            .clamp(MIN_READ_AHEAD, MAX_READ_AHEAD);
        // If the caller kept none of the last entries, their memory is still in the CPU's cache.
        let reused = bytes.try_into_mut().map(Vec::from).unwrap_or_default();

        let all = self.log.bounds.read();
        let (at, len) =
            (usize::try_from(seq).ok().filter(|&at| at < all.len() - 1)?, all.len() as u64 - 1);
        let (first, last) = match direction {
            Direction::Forwards => {
                let wanted = &all[at + 2..=self.seqs.end.min(len) as usize];
                (at, at + wanted.partition_point(|&end| end - all[at] <= reach))
            }
            Direction::Backwards => {
                let wanted = &all[self.seqs.start as usize..at];
                (
                    self.seqs.start as usize
                        + wanted.partition_point(|&start| all[at + 1] - start > reach),
                    at,
                )
            }
        };
        bounds.clear();
        bounds.extend(&all[first..=last + 1]);
        drop(all);
        let read = self.log.read(bounds[0]..bounds[bounds.len() - 1], reused);
        Some(
            read.map(|bytes| {
                self.ahead = ReadAhead { first_seq: first as u64, bounds, bytes, edits }
            }),
        )
    }
}

impl Iterator for Entries {
    type Item = Result<LogEntry>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let entry = self.fetch(self.seqs.clone().next()?, Direction::Forwards)?;
        self.seqs.start += 1;
        Some(entry)
    }
}

impl DoubleEndedIterator for Entries {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.seqs.end = self.seqs.end.min(self.first_len);
        let entry = self.fetch(self.seqs.clone().next_back()?, Direction::Backwards)?;
        self.seqs.end -= 1;
        Some(entry)
    }
}

/// Ends a [`Tail`] or [`Changes`] from another thread.
#[derive(Clone)]
pub struct Canceller {
    log: Arc<Shared>,
    cancelled: Arc<AtomicBool>,
}

impl Canceller {
    fn new(log: Arc<Shared>) -> Self {
        Self { log, cancelled: Arc::default() }
    }

    /// Makes the iterator return `None`, now if it is waiting and otherwise when next asked.
    pub fn cancel(&self) {
        let _status = self.log.status.lock();
        self.cancelled.store(true, Ordering::Relaxed);
        self.log.changed.notify_all();
    }

    /// Waits until the log has this entry, or gives `None` if it is not to be waited for.
    fn wait_for(&self, seq: u64) -> Option<()> {
        let mut status = self.log.status.lock();
        while !self.cancelled.load(Ordering::Relaxed) {
            if seq < self.log.len() {
                return Some(());
            }
            if *status != Status::Open {
                break;
            }
            status = self.log.changed.wait(status);
        }
        None
    }
}

/// A live query, from [`OffsetLog::tail`](super::OffsetLog::tail).
pub struct Tail {
    entries: Entries,
    canceller: Canceller,
}

impl Tail {
    pub(super) fn new(entries: Entries) -> Self {
        Self { canceller: Canceller::new(entries.log.clone()), entries }
    }

    /// A handle that ends this query.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }
}

impl Iterator for Tail {
    type Item = Result<LogEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.canceller.wait_for(self.entries.seqs.clone().next()?)?;
        self.entries.next()
    }
}

/// A subscription, from [`OffsetLog::changes`](super::OffsetLog::changes). It queues nothing, so a
/// slow subscriber costs no memory and never holds up an append.
pub struct Changes {
    /// Until it has been given, the log's `seq` when the subscription was made.
    current: Option<Option<u64>>,
    next: u64,
    canceller: Canceller,
}

impl Changes {
    pub(super) fn new(log: Arc<Shared>) -> Self {
        let next = log.len();
        Self { current: Some(next.checked_sub(1)), next, canceller: Canceller::new(log) }
    }

    /// A handle that ends this subscription.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }
}

impl Iterator for Changes {
    /// Only the first can be `None`, for a log that is empty.
    type Item = Option<u64>;

    fn next(&mut self) -> Option<Self::Item> {
        self.current.take().or_else(|| {
            self.canceller.wait_for(self.next)?;
            self.next += 1;
            Some(Some(self.next - 1))
        })
    }
}

macro_rules! opaque_debug {
    ($($type:ident),*) => {$(
        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    )*};
}
opaque_debug!(Entries, Tail, Changes, Canceller);
