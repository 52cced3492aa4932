//! The backend on offset logs.
//!
//! A write appends under `writer`, and syncs without it, so that concurrent writes share a sync.
//! Only then is it applied to the index, in the order of the log, so a reader never sees a commit
//! that a crash could take back. Locks nest in this order: `writer`, `index`.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Bound;
use std::path::Path;

use super::entry::{self, Head};
use super::index::{Index, Segment};
use super::storage::versions;
use super::{Cdc, CdcBatch, CdcError, CdcResult, CdcStorage, CommitVersion, DropBeforeResult};
use crate::cache::Cache;
use crate::log::{Depth, OffsetLog};
use crate::storage::{Access, Dir, File};
use crate::sync::{Arc, Mutex, RwLock};

const LOCK_FILE: &str = "colcache.cdc";
const SEGMENT_PREFIX: &str = "colcache-cdc-";
const MIN_SEGMENT_BYTES: u64 = 4 << 20;

/// A change log in a directory of [`OffsetLog`]s, read through a [`Cache`].
///
/// A call that has returned survives a crash or a power loss. Each commit has a checksum. The keys
/// and rows that a read gives point into the cache's memory, and retain some 16 KiB of it for as
/// long as they live, so copy those that you keep. The index takes some 60 bytes for each commit,
/// outside the cache's budget.
#[derive(Clone)]
pub struct DurableCdcStorage(Arc<Shared>);

pub(super) struct Shared {
    dir: Dir,
    cache: Cache<(u64, u64)>,
    pub(super) min_segment_bytes: u64,
    writer: Mutex<Writer>,
    pub(super) index: RwLock<Index>,
    /// Last, so that the logs are closed before another can open them.
    _lock: File,
}

#[derive(Default)]
pub(super) struct Writer {
    /// Oldest first, and never empty. Appends go to the last.
    pub(super) segments: VecDeque<Arc<Segment>>,
    /// Entries of the last segment that may not be synced yet, with their numbers and lengths.
    unapplied: VecDeque<(u64, Head, usize)>,
}

impl Writer {
    pub(super) fn newest(&self) -> &Arc<Segment> {
        &self.segments[self.segments.len() - 1]
    }
}

impl DurableCdcStorage {
    /// Opens the log in `dir`, or creates it, private to its owner. This reads all of it once.
    ///
    /// While it is open, another gets [`Error::Locked`](crate::Error::Locked). The cache's key type does not matter.
    pub fn open<K>(dir: impl AsRef<Path>, cache: &Cache<K>) -> CdcResult<Self> {
        Self::open_in(Dir::new(dir.as_ref()), cache, MIN_SEGMENT_BYTES)
    }

    pub(super) fn open_in<K>(
        dir: Dir,
        cache: &Cache<K>,
        min_segment_bytes: u64,
    ) -> CdcResult<Self> {
        dir.create()?;
        let lock = dir.open(LOCK_FILE, Access::Write)?;
        lock.lock_for(&dir)?;
        let shared = Shared {
            dir,
            cache: cache.with_key(),
            min_segment_bytes,
            writer: Mutex::default(),
            index: RwLock::default(),
            _lock: lock,
        };
        shared.replay()?;
        Ok(Self(Arc::new(shared)))
    }
}

impl Shared {
    pub(super) fn segment_dir(&self, number: u32) -> Dir {
        self.dir.numbered(SEGMENT_PREFIX, number)
    }

    pub(super) fn open_segment(&self, number: u32) -> CdcResult<Arc<Segment>> {
        let log =
            OffsetLog::open_in(self.segment_dir(number), Depth::Checksummed(entry::is_whole))?;
        // Each opening has a source of its own, so a disk tier can never offer an earlier one's.
        let opening = std::hash::BuildHasher::hash_one(
            &std::hash::RandomState::new(),
            std::time::SystemTime::now(),
        );
        Ok(Arc::new(Segment::new(number, log, self.cache.source((LOCK_FILE, number), opening))))
    }

    fn replay(&self) -> CdcResult<()> {
        let (mut writer, mut index) = (self.writer.lock(), self.index.write());
        let numbers = self.dir.numbers(SEGMENT_PREFIX)?;
        let newest = numbers.last().copied().unwrap_or(1);
        let mut oldest = newest;
        for &number in numbers.iter().take_while(|&&number| number < newest) {
            if OffsetLog::exists(&self.segment_dir(number))? {
                oldest = number;
                break;
            }
            // A crash cut its deletion short.
            OffsetLog::delete(&self.segment_dir(number))?;
        }
        for number in oldest..=newest {
            if number < newest && !OffsetLog::exists(&self.segment_dir(number))? {
                return Err(CdcError::Codec(format!(
                    "{} is missing",
                    self.segment_dir(number).path().display()
                )));
            }
            let segment = self.open_segment(number)?;
            for logged in segment.log.range(..) {
                let (seq, bytes) =
                    logged.map(|logged| (logged.seq, logged.payload.unwrap_or_default()))?;
                index.apply(&segment, seq, parse_head(&segment, seq, &bytes)?, bytes.len());
            }
            writer.segments.push_back(segment);
        }
        Ok(())
    }

    pub(super) fn append(
        &self,
        writer: &mut Writer,
        entries: &[impl AsRef<[u8]>],
    ) -> CdcResult<u64> {
        let seqs = writer.newest().log.append_batch(entries)?;
        for (seq, entry) in seqs.clone().zip(entries) {
            writer.unapplied.push_back((seq, Head::parse(entry.as_ref())?, entry.as_ref().len()));
        }
        Ok(seqs.end)
    }

    /// Shows readers the entries of the newest segment that are below `end`, which must be synced.
    fn apply(&self, writer: &mut Writer, end: u64) {
        if writer.unapplied.front().is_some_and(|&(seq, ..)| seq < end) {
            let mut index = self.index.write();
            while let Some((seq, head, len)) = writer.unapplied.pop_front_if(|(seq, ..)| *seq < end)
            {
                index.apply(writer.newest(), seq, head, len);
            }
        }
    }

    pub(super) fn commit_all(&self, writer: &mut Writer) -> CdcResult<()> {
        writer.newest().log.sync()?;
        self.apply(writer, u64::MAX);
        Ok(())
    }
}

pub(super) fn parse_head(segment: &Segment, seq: u64, entry: &[u8]) -> CdcResult<Head> {
    Head::parse(entry).map_err(|cause| {
        CdcError::Codec(format!("entry {seq} of {}: {cause}", segment.log.path().display()))
    })
}

impl CdcStorage for DurableCdcStorage {
    fn write(&self, cdc: &Cdc) -> CdcResult<()> {
        let entry = entry::encode(cdc)?;
        let mut writer = self.0.writer.lock();
        self.0.rotate_if_full(&mut writer)?;
        let (end, segment) = (self.0.append(&mut writer, &[entry])?, writer.newest().clone());
        drop(writer);

        let synced = segment.log.sync();
        let mut writer = self.0.writer.lock();
        // A segment is left, and perhaps deleted, only once all of it has been synced and applied.
        if Arc::ptr_eq(writer.newest(), &segment) {
            synced?;
            self.0.apply(&mut writer, end);
        }
        Ok(())
    }

    fn read(&self, version: CommitVersion) -> CdcResult<Option<Cdc>> {
        Ok(self.read_range(Bound::Included(version), Bound::Included(version), 1)?.items.pop())
    }

    fn read_range(
        &self,
        start: Bound<CommitVersion>,
        end: Bound<CommitVersion>,
        batch_size: u64,
    ) -> CdcResult<CdcBatch> {
        let Some(versions) = versions(start, end) else { return Ok(CdcBatch::empty()) };
        let (reads, has_more) = self.0.index.read().find(versions, batch_size);
        let mut items = Vec::with_capacity(reads.len());
        reads.for_each(|cdc| cdc.map(|cdc| items.push(cdc)))?;
        Ok(CdcBatch { items, has_more })
    }

    fn count(&self, version: CommitVersion) -> CdcResult<usize> {
        Ok(self.0.index.read().changes(version.0).unwrap_or(0))
    }

    fn exists(&self, version: CommitVersion) -> CdcResult<bool> {
        Ok(self.0.index.read().changes(version.0).is_some())
    }

    fn min_version(&self) -> CdcResult<Option<CommitVersion>> {
        Ok(self.0.index.read().versions().next().map(CommitVersion))
    }

    fn max_version(&self) -> CdcResult<Option<CommitVersion>> {
        Ok(self.0.index.read().versions().next_back().map(CommitVersion))
    }

    /// A damaged commit is dropped and counted too, but has no entries to report.
    fn drop_before(&self, version: CommitVersion) -> CdcResult<DropBeforeResult> {
        let Some(below) = versions(Bound::Unbounded, Bound::Excluded(version)) else {
            return Ok(DropBeforeResult::default());
        };
        let writer = &mut *self.0.writer.lock();
        self.0.commit_all(writer)?;
        let (reads, _) = self.0.index.read().find(below, u64::MAX);
        let mut dropped = DropBeforeResult { count: reads.len(), entries: Vec::new() };
        reads.for_each(|cdc| {
            cdc.iter().for_each(|cdc| dropped.note_changes(cdc));
            Ok(())
        })?;
        if dropped.count > 0 {
            self.0.append(writer, &[entry::drop_before(version.0)])?;
            self.0.commit_all(writer)?;
            // The commits are gone either way, and the next drop or new segment cleans again.
            let _ = self.0.clean(writer);
        }
        Ok(dropped)
    }
}

impl fmt::Debug for DurableCdcStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DurableCdcStorage").field("dir", &self.0.dir.path()).finish_non_exhaustive()
    }
}
