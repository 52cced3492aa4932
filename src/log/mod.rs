//! An append-only log in the format of margaret's `offset2`. It holds opaque bytes.
//!
//! Locks nest in this order: `writer`, `durable`, `contents`, `status`, `bounds`. An append holds
//! `writer` while it writes past the end, where no reader looks, and then publishes by extending
//! `bounds`. Only a null or a replace writes where readers do, under `contents`. A sync holds just
//! `durable`, so appends go on during it and the next sync covers them all.

mod files;
mod format;
mod query;
mod read;
mod recover;
#[cfg(test)]
mod tests;
mod write;

use std::fmt;
use std::ops::RangeBounds;
use std::path::Path;

use bytes::Bytes;
use files::Files;
pub use query::{Canceller, Changes, Entries, Tail};
pub(crate) use recover::Depth;
pub use recover::Repairs;
use write::{Durable, Writer};

use crate::error::{Error, Result};
use crate::storage::{Dir, Mapping};
use crate::sync::hint::AtomicU64;
use crate::sync::{Arc, Mutex, RwLock, Signal};

/// An append-only log of byte strings, numbered from 0, in a directory of three files.
///
/// Its bytes are those of [margaret](https://github.com/ssbc/margaret)'s `offset2`, and each reads
/// the other's logs. All methods take `&self`; reads run alongside each other and alongside appends.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let log = colcache::OffsetLog::open(dir.path())?;
/// log.append_batch(&["a", "b", "c"])?;
/// log.sync()?; // durable from here on
/// log.null(1)?;
///
/// let newest_first = log.range(1..).rev().take(10).collect::<Result<Vec<_>, _>>()?;
/// assert_eq!((newest_first[0].seq, newest_first[0].payload.as_deref()), (2, Some(&b"c"[..])));
/// assert_eq!((newest_first[1].seq, newest_first[1].payload.as_deref()), (1, None));
/// # Ok::<(), colcache::Error>(())
/// ```
///
/// # Durability
///
/// An append survives the death of the process once it has returned. It survives a power loss once
/// a later [`sync`](Self::sync) or [`close`](Self::close) has returned.
///
/// The format has no checksums. After a power loss, entries that were not synced may be missing or
/// may hold other bytes, and so may one whose replacement was under way. Nor can it notice a
/// payload that the disk has changed. If that matters, put a checksum in the payload.
pub struct OffsetLog(Arc<Shared>);

/// An entry of an [`OffsetLog`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    /// Its sequence number.
    pub seq: u64,
    /// Its bytes, or `None` if it was nulled. Entries from one query share their memory, up to
    /// 128 KiB of it, so copy the few that you keep for long.
    pub payload: Option<Bytes>,
}

struct Shared {
    files: Files,
    repairs: Repairs,
    /// Where each frame starts, and then where the last one ends.
    bounds: RwLock<Vec<u64>>,
    /// Also holds the mapping, if reads go through one.
    contents: RwLock<Option<Mapping>>,
    /// Counts nulls and replacements, so that a query knows when its read-ahead is stale.
    edits: AtomicU64,
    writer: Mutex<Writer>,
    durable: Mutex<Durable>,
    status: Mutex<Status>,
    /// Signalled, through `status`, when an entry is appended or a wait should end.
    changed: Signal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Open,
    ReadOnly,
    /// A write could be neither made nor undone, so the files are in an unknown state.
    Failed,
    Closed,
}

impl OffsetLog {
    /// Opens the log in `dir` for writing, or creates it, private to its owner.
    ///
    /// This walks every frame. What a crash left unfinished is [repaired](Self::repairs) without
    /// touching a whole entry. Any other damage is [`Error::LogDamaged`], and nothing is changed.
    /// While the log is open, a second writer gets [`Error::Locked`].
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_in(Dir::new(dir.as_ref()), Depth::EveryFrame)
    }

    /// Opens an existing log as it is now, with or without a writer. It reads as it would after
    /// being repaired, but no file is changed, and later appends are not seen.
    pub fn open_read_only(dir: impl AsRef<Path>) -> Result<Self> {
        let files = Files::open_read_only(Dir::new(dir.as_ref()))?;
        let survey = recover::survey(&files, Depth::EveryFrame)?;
        Ok(Self::new(files, survey, Status::ReadOnly))
    }

    /// Reads through a memory mapping from here on, which makes small reads several times faster.
    ///
    /// The price is that a disk error, or another process cutting `data` short, then ends this
    /// process with `SIGBUS` where it would have been an error.
    pub fn mapped(self) -> Result<Self> {
        self.0.map(0).map(|()| self)
    }

    pub(crate) fn open_in(dir: Dir, depth: Depth) -> Result<Self> {
        let (files, survey) = recover::open_and_repair(dir, depth)?;
        Ok(Self::new(files, survey, Status::Open))
    }

    fn new(files: Files, survey: recover::Survey, status: Status) -> Self {
        Self(Arc::new(Shared {
            files,
            repairs: survey.repairs,
            bounds: RwLock::new(survey.bounds),
            contents: RwLock::new(None),
            edits: AtomicU64::new(0),
            writer: Mutex::default(),
            durable: Mutex::new(Durable::new(survey.stays_marked)),
            status: Mutex::new(status),
            changed: Signal::default(),
        }))
    }

    /// The directory, as it was given.
    pub fn path(&self) -> &Path {
        self.0.files.dir.path()
    }

    /// What opening the log repaired or, if it is read-only, found in need of repair.
    pub fn repairs(&self) -> Repairs {
        self.0.repairs
    }

    /// The number of the last entry, or `None` if the log is empty.
    pub fn seq(&self) -> Option<u64> {
        self.0.len().checked_sub(1)
    }

    /// Appends an entry and returns its number. If this fails, the log is as it was.
    pub fn append(&self, payload: impl AsRef<[u8]>) -> Result<u64> {
        self.append_parts(&[payload.as_ref()])
    }

    /// Appends entries with as few writes as possible, and returns their numbers. If this fails,
    /// none is appended. A crash may leave the first few.
    pub fn append_batch(&self, payloads: &[impl AsRef<[u8]>]) -> Result<std::ops::Range<u64>> {
        // The caller's `as_ref` must not run under the lock.
        let payloads: Vec<_> = payloads.iter().map(|payload| [payload.as_ref()]).collect();
        self.0.append(&payloads)
    }

    /// The entry with this number, or `None` past the end.
    pub fn get(&self, seq: u64) -> Result<Option<LogEntry>> {
        self.0.get(seq)
    }

    /// The entries with these numbers, nulled ones included. Use `rev` to go backwards from the
    /// entry that is last now, and `take` for a limit.
    pub fn range(&self, seqs: impl RangeBounds<u64>) -> Entries {
        Entries::new(self.0.clone(), seqs)
    }

    /// Like [`range`](Self::range), but at the end of the log it waits for more, until the range
    /// ends, the log is closed or the query is [cancelled](Tail::canceller).
    pub fn tail(&self, seqs: impl RangeBounds<u64>) -> Tail {
        Tail::new(self.range(seqs))
    }

    /// Gives the current [`seq`](Self::seq) at once, and then waits for and gives that of each
    /// entry appended, until the log is closed or the subscription is [cancelled](Changes::canceller).
    pub fn changes(&self) -> Changes {
        Changes::new(self.0.clone())
    }

    /// Erases an entry, keeping its number. It is durably null when this returns; the zeros that
    /// overwrite it follow with the next sync, or else when the log is next opened.
    ///
    /// Nulling twice succeeds. The format cannot null an empty entry, so that is an error.
    pub fn null(&self, seq: u64) -> Result<()> {
        self.0.null(seq)
    }

    /// Overwrites an entry. The format keeps its length, so shorter bytes read back padded with
    /// zeros, and longer ones are refused. Readers see the old or the new bytes; a crash before the
    /// next sync can leave a mixture.
    pub fn replace(&self, seq: u64, payload: impl AsRef<[u8]>) -> Result<()> {
        self.0.replace(seq, payload.as_ref())
    }

    /// Makes all that was written before the call durable. Calls from many threads share syncs.
    ///
    /// If the disk refuses, what it holds is unknown, and the log takes no more writes until it is
    /// opened again.
    pub fn sync(&self) -> Result<()> {
        self.0.sync()
    }

    /// Walks the files as they are now, changing nothing. Returns what opening them would repair,
    /// or [`Error::LogDamaged`].
    pub fn check(&self) -> Result<Repairs> {
        let _no_writes = self.0.writer.lock();
        let mut repairs = recover::survey(&self.0.files, Depth::EveryFrame)?.repairs;
        // A writer leaves its own mark in the journal until it closes.
        repairs.journal &= !self.0.durable.lock().marked;
        Ok(repairs)
    }

    /// Syncs, releases the lock and ends all waits. Later writes fail with [`Error::Closed`].
    /// Dropping the log does the same, but cannot report an error.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }
}

/// For the layers above, which frame their own entries.
impl OffsetLog {
    /// Appends one entry, given in parts.
    pub(crate) fn append_parts(&self, parts: &[&[u8]]) -> Result<u64> {
        Ok(self.0.append(&[parts])?.start)
    }

    /// The length of an entry's payload, nulled or not.
    pub(crate) fn payload_len(&self, seq: u64) -> Result<usize> {
        Ok(self.0.frame(seq)?.payload_len())
    }

    /// Reads the start of a payload straight into `head` and `rest`. Returns false if it is nulled.
    pub(crate) fn read_into(&self, seq: u64, head: &mut [u8], rest: &mut [u8]) -> Result<bool> {
        self.0.read_into(seq, head, rest)
    }

    /// The length of all three files.
    pub(crate) fn file_bytes(&self) -> u64 {
        let bounds = self.0.bounds.read();
        bounds[bounds.len() - 1] + bounds.len() as u64 * format::WORD
    }

    /// Leaves the files as `close` does, but the log open.
    pub(crate) fn settle(&self) -> Result<()> {
        self.0.settle(&mut self.0.writer.lock())
    }

    pub(crate) fn has_failed(&self) -> bool {
        *self.0.status.lock() == Status::Failed
    }

    /// Ends the log without syncing it, because it is about to be deleted or cannot be trusted.
    pub(crate) fn abandon(&self) {
        self.0.set_status(Status::Closed);
    }

    #[cfg(feature = "records")]
    pub(crate) fn exists(dir: &Dir) -> Result<bool> {
        Ok(dir.open_if_present(files::DATA)?.is_some()
            || dir.open_if_present(files::JOURNAL)?.is_some())
    }

    /// Deletes `data` last, so that a crash leaves a whole log or none, and never one that seems to
    /// have lost its entries.
    #[cfg(feature = "records")]
    pub(crate) fn delete_whole(dir: &Dir) -> Result<()> {
        [files::OFFSETS, files::JOURNAL].into_iter().try_for_each(|name| dir.remove_file(name))?;
        dir.sync().and_then(|()| Files::delete(dir))
    }

    /// Durably deletes a log's own files, and its directory if nothing else is in it.
    pub(crate) fn delete(dir: &Dir) -> Result<()> {
        Files::delete(dir)
    }
}

impl Shared {
    fn len(&self) -> u64 {
        self.bounds.read().len() as u64 - 1
    }

    fn set_status(&self, status: Status) {
        *self.status.lock() = status;
        self.changed.notify_all();
    }

    fn check_writable(&self) -> Result<()> {
        let why = match *self.status.lock() {
            Status::Open => return Ok(()),
            Status::ReadOnly => "it was opened read-only",
            Status::Failed => "an earlier write failed; open it again",
            Status::Closed => "it was closed",
        };
        Err(Error::Closed { path: self.files.dir.path().into(), why })
    }
}

impl Drop for OffsetLog {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

impl fmt::Debug for OffsetLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OffsetLog").field("path", &self.path()).field("seq", &self.seq()).finish()
    }
}
