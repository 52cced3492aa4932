//! Where each commit is, and reading it through the cache.
//!
//! Neighbouring entries are cached together, as a *block*. That makes a range cost a look-up for
//! many commits, and gives the codecs enough bytes to work on.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;

use super::entry::{self, Head};
use super::{Cdc, CdcError, CdcResult};
use crate::buffer::Fill;
use crate::cache::Source;
use crate::log::OffsetLog;
use crate::sync::hint::AtomicU64;
use crate::sync::{Arc, Ordering};

/// A block takes entries for as long as they fit in this.
const BLOCK_BYTES: usize = 16 << 10;
/// A range's length is not known ahead, so a read takes room for no more commits than this at first.
const RESERVED_COMMITS: usize = 1024;
/// How many blocks a read holds on to for later commits. It looks others up again.
const KEPT_BLOCKS: usize = 64;

/// One of the backend's logs.
pub(super) struct Segment {
    pub(super) number: u32,
    pub(super) log: OffsetLog,
    /// Its blocks, by their first entry and the one behind their last.
    source: Source<(u64, u64)>,
    /// The block that was last loaded with room to grow, packed into one word.
    last_tail: AtomicU64,
}

impl Segment {
    pub(super) fn new(number: u32, log: OffsetLog, source: Source<(u64, u64)>) -> Self {
        Self { number, log, source, last_tail: AtomicU64::new(0) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // No later open can ask for these blocks, so a failure leaves nothing stale.
        let _ = self.source.invalidate();
    }
}

#[derive(Clone)]
struct Block {
    segment: Arc<Segment>,
    seqs: Range<u64>,
    bytes: usize,
    /// How many of its commits are still wanted.
    live: usize,
    is_tail: bool,
}

impl Block {
    fn load(&self) -> CdcResult<Bytes> {
        let (Segment { log, source, last_tail, .. }, Range { start, end }) =
            (&*self.segment, self.seqs.clone());
        let mut failure = None;
        let fill = Fill::new(self.bytes, |mut out: &mut [u8]| {
            // A consumer that follows the log would otherwise fill the cache with ever longer tails.
            let shorter =
                self.is_tail.then(|| last_tail.swap(start << 32 | end, Ordering::Relaxed));
            if let Some(shorter) =
                shorter.filter(|&shorter| shorter >> 32 == start && shorter as u32 != end as u32)
            {
                let _ = source.remove(&(start, shorter & u64::from(u32::MAX)));
            }
            log.range(start..end).try_for_each(|entry| {
                let entry = entry
                    .map_err(|error| std::io::Error::other(failure.insert(error).to_string()))?;
                entry::copy_checked(&entry.payload.unwrap_or_default(), &mut out)
            })
        });
        let loaded = source.get_or_load(&(start, end), || Ok::<_, crate::Error>(fill));
        Ok(Bytes::from_owner(loaded.map_err(|error| failure.unwrap_or(error))?.retain()?))
    }
}

#[derive(Clone, Copy)]
struct Place {
    block: u64,
    seq: u32,
    offset: u32,
    len: u32,
    changes: u32,
}

impl Place {
    /// With the log's length prefix and offset.
    fn file_bytes(self) -> u64 {
        u64::from(self.len) + 16
    }
}

#[derive(Default)]
pub(super) struct Index {
    commits: BTreeMap<u64, Place>,
    /// In the order of the log. The first has the number `dropped_blocks`.
    blocks: VecDeque<Block>,
    dropped_blocks: u64,
    /// The bytes of the commits that are still wanted.
    live_bytes: u64,
}

/// Commits to be read once the index's lock is released.
#[derive(Default)]
pub(super) struct Reads {
    commits: Vec<(u64, Place)>,
    /// By number, each with the last commit that needs it. Concurrent writers interleave versions,
    /// so a range comes back to a block many times.
    blocks: BTreeMap<u64, (Block, u64)>,
}

impl Index {
    /// Takes in an entry. They must come in the order in which they were written.
    pub(super) fn apply(&mut self, segment: &Arc<Segment>, seq: u64, head: Head, len: usize) {
        let has_room = |block: &Block| {
            Arc::ptr_eq(&block.segment, segment)
                && block.seqs.end == seq
                && block.bytes + len <= BLOCK_BYTES
        };
        if !self.blocks.back().is_some_and(has_room) {
            self.blocks.iter_mut().rev().take(1).for_each(|block| block.is_tail = false);
            self.blocks.push_back(Block {
                segment: segment.clone(),
                seqs: seq..seq,
                bytes: 0,
                live: 0,
                is_tail: true,
            });
        }
        let last = self.blocks.len() - 1;
        let block = &mut self.blocks[last];
        let offset = block.bytes as u32;
        (block.seqs.end, block.bytes) = (seq + 1, block.bytes + len);
        match head {
            Head::Commit { version, changes } => {
                let place = Place {
                    block: self.dropped_blocks + last as u64,
                    seq: seq as u32,
                    offset,
                    len: len as u32,
                    changes,
                };
                block.live += 1;
                self.live_bytes += place.file_bytes();
                if let Some(overwritten) = self.commits.insert(version, place) {
                    self.release(overwritten);
                }
            }
            Head::DropBefore(version) => {
                let kept = self.commits.split_off(&version);
                std::mem::replace(&mut self.commits, kept)
                    .into_values()
                    .for_each(|place| self.release(place));
            }
        }
    }

    pub(super) fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    pub(super) fn changes(&self, version: u64) -> Option<usize> {
        self.commits.get(&version).map(|place| place.changes as usize)
    }

    pub(super) fn versions(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.commits.keys().copied()
    }

    fn block(&self, place: Place) -> &Block {
        &self.blocks[(place.block - self.dropped_blocks) as usize]
    }

    /// Whether this entry is the one that holds its version.
    pub(super) fn is_at(&self, version: u64, segment: u32, seq: u64) -> bool {
        self.commits.get(&version).is_some_and(|&place| {
            (self.block(place).segment.number, u64::from(place.seq)) == (segment, seq)
        })
    }

    /// Whether the oldest segment holds any commit that is still wanted.
    pub(super) fn has_live(&self, oldest: u32) -> bool {
        self.blocks
            .iter()
            .take_while(|block| block.segment.number == oldest)
            .any(|block| block.live > 0)
    }

    fn release(&mut self, place: Place) {
        self.blocks[(place.block - self.dropped_blocks) as usize].live -= 1;
        self.live_bytes -= place.file_bytes();
    }

    /// Forgets the oldest segment, in which no commit may be live.
    pub(super) fn forget(&mut self, segment: u32) {
        while self.blocks.pop_front_if(|block| block.segment.number == segment).is_some() {
            self.dropped_blocks += 1;
        }
    }

    /// The first `limit` commits in a range, and whether it has more.
    pub(super) fn find(&self, versions: RangeInclusive<u64>, limit: u64) -> (Reads, bool) {
        let (mut within, mut reads) = (self.commits.range(versions), Reads::default());
        reads.commits.reserve((limit as usize).min(self.commits.len()).min(RESERVED_COMMITS));
        reads.commits.extend(
            within.by_ref().take(limit as usize).map(|(&version, &place)| (version, place)),
        );
        for run in runs(&reads.commits) {
            let (version, place) = run[run.len() - 1];
            reads.blocks.entry(place.block).or_insert_with(|| (self.block(place).clone(), 0)).1 =
                version;
        }
        (reads, within.next().is_some())
    }
}

fn runs(commits: &[(u64, Place)]) -> impl Iterator<Item = &[(u64, Place)]> {
    commits.chunk_by(|a, b| a.1.block == b.1.block)
}

impl Reads {
    pub(super) fn len(&self) -> usize {
        self.commits.len()
    }

    /// Hands each commit, or why it is damaged, to `take`.
    pub(super) fn for_each(
        &self,
        mut take: impl FnMut(CdcResult<Cdc>) -> CdcResult<()>,
    ) -> CdcResult<()> {
        // Those that are needed again, the most recent first.
        let mut loaded: VecDeque<(u64, Bytes)> = VecDeque::new();
        for run in runs(&self.commits) {
            let (last, Place { block: number, .. }) = run[run.len() - 1];
            let (block, needed_until) = &self.blocks[&number];
            let kept = loaded
                .iter()
                .position(|(kept, _)| *kept == number)
                .and_then(|at| loaded.remove(at));
            let bytes = kept.map_or_else(|| block.load(), |(_, bytes)| Ok(bytes))?;
            for &(version, Place { offset, len, changes, .. }) in run {
                let cdc = entry::decode(
                    version,
                    changes,
                    &bytes[offset as usize..][..len as usize],
                    &bytes,
                );
                take(cdc.map_err(|cause| {
                    CdcError::Codec(format!(
                        "version {version} in {}: {cause}",
                        block.segment.log.path().display()
                    ))
                }))?;
            }
            if last < *needed_until {
                loaded.push_front((number, bytes));
                loaded.truncate(KEPT_BLOCKS);
            }
        }
        Ok(())
    }
}
