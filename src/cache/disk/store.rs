//! The segments together, under two caps: on their bytes, and on the memory that indexes them.
//! Room is made by deleting the oldest whole.

use std::collections::VecDeque;

use super::catalog::Catalog;
use super::directory::Directory;
use super::record::{Head, Position, Row};
use super::segment::{ENTRY_OVERHEAD_BYTES, SEGMENT_OVERHEAD_BYTES, Segment};
use crate::error::{Error, Result};
use crate::storage::Dir;

/// The caps hold about this many segments.
const SEGMENTS: u64 = 16;
const MIN_SEGMENT_BYTES: u64 = 2 * SEGMENT_OVERHEAD_BYTES;
/// The marker file, as a block.
const MARKER_BYTES: u64 = 4096;
/// An entry's slot, offset and row in memory, with their spare capacity.
const INDEX_BYTES_PER_ENTRY: usize = 96;
const INDEX_BYTES_PER_SOURCE: usize = 64;
/// The index may take this fraction of the memory budget.
const INDEX_SHARE: usize = 4;

pub(super) struct Store {
    pub(super) directory: Directory,
    /// Oldest first. Appends go to the last.
    segments: VecDeque<Segment>,
    last_number: u32,
    /// The marker that opening read may be only in the page cache, after a kill or a failed sync.
    marker_is_synced: bool,
    cap: u64,
    max_entries: u64,
}

/// What opening found.
pub(super) struct Opened {
    pub(super) store: Store,
    pub(super) catalog: Catalog,
    /// What went wrong that did not stop it, such as older segments being lost.
    pub(super) trouble: Option<Error>,
}

impl Store {
    pub(super) fn open(dir: Dir, cap: u64, memory_budget: usize) -> Result<Opened> {
        let (directory, newest) = Directory::open(dir)?;
        let found = directory.segments()?;
        let last_number = found.last().map_or(newest, |&last| last.max(newest));
        let mut store = Self {
            directory,
            segments: VecDeque::new(),
            last_number,
            marker_is_synced: false,
            cap,
            max_entries: 0,
        };
        store.set_memory_budget(memory_budget);

        let mut trouble = None;
        for number in (1..=newest).rev().take_while(|number| found.binary_search(number).is_ok()) {
            match Segment::open(store.directory.segment(number), number) {
                Ok(segment) => store.segments.push_front(segment),
                Err(error @ (Error::Corrupt(_) | Error::LogDamaged { .. })) => {
                    trouble = Some(error)
                }
                // It may be sound, and be found so next time, so it can be neither used nor left.
                Err(error) => return Err(error),
            }
            if trouble.is_some() || store.file_bytes() > cap || store.entries() > store.max_entries
            {
                break;
            }
        }
        let kept = store.segments.front().map_or(0..=0, |oldest| oldest.number..=newest);
        found
            .into_iter()
            .filter(|number| !kept.contains(number))
            .try_for_each(|number| store.directory.delete_segment(number))?;
        if !store.segments.is_empty() {
            store.last_number = newest;
        }

        let mut catalog = Catalog::default();
        catalog.reserve(store.entries() as usize);
        for segment in &mut store.segments {
            catalog.add_segment(segment.number, segment.log.clone());
            segment
                .rows()
                .try_for_each(|row| row.map(|(row, position)| catalog.apply(row, position)))?;
            // A full disk must not keep the cache from starting. The heads can be read again.
            if let Err(error) = segment.seal() {
                trouble = Some(error);
            }
            if segment.number != newest {
                segment.forget_rows();
            }
        }
        while store.is_over(0, catalog.sources()) && store.delete_oldest()? {
            catalog.drop_oldest_segment();
        }
        Ok(Opened { store, catalog, trouble })
    }

    pub(super) fn set_memory_budget(&mut self, budget: usize) {
        let most = budget / INDEX_SHARE / (INDEX_BYTES_PER_ENTRY + INDEX_BYTES_PER_SOURCE / 2);
        self.max_entries = (most as u64).min(u32::MAX.into());
    }

    /// The length of the files.
    pub(super) fn file_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.log.file_bytes()).sum()
    }

    pub(super) fn index_bytes(&self, more_entries: usize, sources: usize) -> usize {
        (self.entries() as usize + more_entries) * INDEX_BYTES_PER_ENTRY
            + sources * INDEX_BYTES_PER_SOURCE
    }

    fn entries(&self) -> u64 {
        self.segments.iter().map(Segment::len).sum()
    }

    /// Whether an entry of this length could be kept at all, without displacing most others.
    pub(super) fn admits(&self, len: u64) -> bool {
        self.max_entries >= SEGMENTS && 2 * (len + 2 * SEGMENT_OVERHEAD_BYTES) <= self.cap
    }

    /// Whether a cap is passed if `len` more bytes are written. Room is kept for one more segment,
    /// and to revoke every source, so that an invalidation never has to make any.
    pub(super) fn is_over(&self, len: u64, sources: usize) -> bool {
        let reserved =
            MARKER_BYTES + SEGMENT_OVERHEAD_BYTES + (sources as u64 + 2) * ENTRY_OVERHEAD_BYTES;
        self.segments.iter().map(Segment::bytes).sum::<u64>() + len + reserved > self.cap
            || self.entries() > self.max_entries
    }

    /// Durably deletes the oldest segment, and tells whether there was one.
    pub(super) fn delete_oldest(&mut self) -> Result<bool> {
        let Some(oldest) = self.segments.front() else { return Ok(false) };
        oldest.log.abandon();
        self.directory.delete_segment(oldest.number)?;
        Ok(self.segments.pop_front().is_some())
    }

    /// Starts a new segment, and returns it, unless the newest has room for `len` more bytes.
    pub(super) fn rotate_for(&mut self, len: u64) -> Result<Option<&Segment>> {
        let (max_bytes, max_entries) = (
            (self.cap / SEGMENTS).max(MIN_SEGMENT_BYTES),
            (self.max_entries / SEGMENTS).max(SEGMENTS / 2),
        );
        if let Some(newest) = self.segments.back_mut() {
            if newest.len() <= 1
                || (newest.bytes() + len <= max_bytes && newest.len() < max_entries)
            {
                return Ok(None);
            }
            newest.seal()?;
        }
        let number = self
            .last_number
            .checked_add(1)
            .ok_or_else(|| Error::corrupt("the segment numbers are used up"))?;
        // Until the marker names it, the next open would take it for unfinished and delete it.
        let created = Segment::create(self.directory.segment(number), number)
            .and_then(|segment| self.directory.set_newest(number).map(|()| segment));
        let segment = created.inspect_err(|_| _ = self.directory.delete_segment(number))?;
        self.segments.iter_mut().for_each(Segment::forget_rows);
        self.segments.push_back(segment);
        (self.last_number, self.marker_is_synced) = (number, true);
        Ok(self.segments.back())
    }

    pub(super) fn newest(&mut self) -> Option<&mut Segment> {
        self.segments.back_mut()
    }

    /// Whether a log is in a state that only opening it again could establish.
    pub(super) fn has_failed(&self) -> bool {
        self.segments.iter().any(|segment| segment.log.has_failed())
    }

    /// Durably nulls a value, unless its segment has gone.
    pub(super) fn null(&self, at: Position) -> Result<()> {
        let segment = self.segments.iter().find(|segment| segment.number == at.segment);
        segment.map_or(Ok(()), |segment| segment.log.null(at.seq.into()))
    }

    /// Durably voids a source's values. Segments go oldest first, so the record outlives them.
    pub(super) fn revoke(&mut self, source: u64) -> Result<()> {
        let Some(newest) = self.segments.back_mut() else { return Ok(()) };
        // If the marker fell back, this segment would be lost and the values would stay.
        if !self.marker_is_synced {
            self.directory.set_newest(newest.number)?;
            self.marker_is_synced = true;
        }
        newest.append(Head::bare(Row::Revocation(source), &[]), &[], &[])?;
        newest.log.sync()
    }

    pub(super) fn close(&mut self) -> Result<()> {
        self.newest().map_or(Ok(()), Segment::seal)?;
        self.segments.drain(..).try_for_each(Segment::close)
    }

    pub(super) fn abandon(&mut self) {
        self.segments.drain(..).for_each(|segment| segment.log.abandon());
    }
}
