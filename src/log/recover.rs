//! Works out what a log's files hold, and repairs what a crash left unfinished.
//!
//! `data` is the truth, and `ofst` its witness. Where they disagree about entries that may not have
//! been synced, the tail is torn. Where they disagree about any others, the log is damaged.

use std::fmt;

use super::files::Files;
use super::format::{Frame, Journal, State, WORD, Word};
use crate::error::Result;
use crate::storage::{Dir, File, SECTOR_BYTES};

/// What was wrong with an [`OffsetLog`](super::OffsetLog)'s files that opening it can put right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repairs {
    /// Bytes at the end of `data` that are no whole entry.
    pub torn_bytes: u64,
    /// Whole entries whose offsets were missing from `ofst`.
    pub unindexed_entries: u64,
    /// Bytes at the end of `ofst` that belong to no whole entry.
    pub stray_index_bytes: u64,
    /// Nulled entries whose bytes were not yet erased.
    pub unfinished_nulls: u64,
    /// Whether `jrnl` did not give the last entry's number, as when the log was not closed.
    pub journal: bool,
    /// If the log was not closed, how many entries it had synced at the least.
    pub(crate) synced: Option<u64>,
}

impl Repairs {
    /// Whether `data` and `ofst` were as they should be. The journal says nothing that they do not.
    pub fn is_consistent(&self) -> bool {
        self.torn_bytes + self.unindexed_entries + self.stray_index_bytes + self.unfinished_nulls
            == 0
    }
}

impl fmt::Display for Repairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.torn_bytes, "torn bytes at the end of data"),
            (self.unindexed_entries, "entries missing from ofst"),
            (self.stray_index_bytes, "stray bytes at the end of ofst"),
            (self.unfinished_nulls, "unfinished nulls"),
        ];
        let mut found: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{what}: {count}"))
            .collect();
        found.extend(self.journal.then(|| "the journal is not at rest".to_owned()));
        f.write_str(&if found.is_empty() { "nothing to repair".into() } else { found.join("; ") })
    }
}

/// How much of `data` to look at.
#[derive(Clone, Copy)]
pub(crate) enum Depth {
    EveryFrame,
    /// If the log was closed, only its last frame. Each read still checks its own.
    TrustIndex,
    /// Every frame, and with this test the payloads that may not have been synced. Only we write
    /// such a log, so one that was closed has no excuse for a torn tail.
    #[cfg_attr(not(feature = "records"), allow(dead_code, reason = "for the change log"))]
    Checksummed(fn(&[u8]) -> bool),
}

pub(super) struct Survey {
    pub(super) bounds: Vec<u64>,
    pub(super) repairs: Repairs,
    /// Whether the journal goes on saying that the log was not closed, until it is.
    pub(super) stays_marked: bool,
    first_unindexed: Option<u64>,
    unfinished_nulls: Vec<Frame>,
}

pub(super) fn open_and_repair(dir: Dir, depth: Depth) -> Result<(Files, Survey)> {
    let mut files = Files::lock(dir)?;
    let survey = survey(&files, depth)?;
    files.make_writable()?;
    if survey.repairs != Repairs::default() {
        let (&end, starts) = survey.bounds.split_last().unwrap_or((&0, &[]));
        let count = starts.len() as u64;
        files.data.truncate(end)?;
        files.data.sync()?;
        files.offsets().truncate(count * WORD)?;
        if let Some(first) = survey.first_unindexed {
            files.write_offsets(first, &starts[first as usize..])?;
        }
        files.offsets().sync()?;
        for &frame in &survey.unfinished_nulls {
            files.data.write_at(&frame.nulled_prefix(), frame.start)?;
            files.erase(frame)?;
        }
        if !survey.stays_marked {
            files.journal().write_at(&Journal::at_rest(count), 0)?;
            files.journal().truncate(WORD)?;
        }
    }
    Ok((files, survey))
}

pub(super) fn survey(files: &Files, depth: Depth) -> Result<Survey> {
    // In this order, a writer at work makes the log look no worse than unfinished.
    let journal = files.read_journal()?;
    let (mut offsets, index_len) = files.read_offsets(files.data.len()? / WORD + 1)?;
    let data_len = files.data.len()?;
    while offsets.len() > 1 && offsets.last() == Some(&0) {
        offsets.pop();
    }
    let synced = if let Journal::Appending { synced } = journal { Some(synced) } else { None };
    let mut walk = Walk {
        files,
        data: Window { file: &files.data, len: data_len, start: 0, bytes: Vec::new() },
        offsets: &offsets,
        synced,
        depth,
        survey: Survey {
            bounds: vec![0],
            repairs: Repairs::default(),
            stays_marked: synced.is_some() && matches!(depth, Depth::TrustIndex),
            first_unindexed: None,
            unfinished_nulls: Vec::new(),
        },
    };
    let ascends =
        || offsets.first() == Some(&0) && offsets.is_sorted_by(|a, b| a.saturating_add(WORD) <= *b);
    if matches!(depth, Depth::TrustIndex)
        && journal == Journal::Count(offsets.len() as u64)
        && ascends()
        && offsets.last() < Some(&data_len)
    {
        walk.survey.bounds.clone_from(&offsets);
    }
    while walk.step()? {}

    let mut survey = walk.survey;
    let (count, end) = (survey.bounds.len() as u64 - 1, survey.bounds[survey.bounds.len() - 1]);
    let promised = match (journal, depth) {
        // If a new journal's first write is lost, it reads as zeros, which say the same.
        (Journal::Count(1), _) if data_len + index_len == 0 => None,
        (Journal::Count(closed_with), Depth::Checksummed(_)) => Some(closed_with),
        _ => synced,
    };
    if promised.is_some_and(|promised| count < promised) {
        return Err(files.damaged(count, end, "this entry was synced, but is not whole".into()));
    }
    if end < data_len && files.has_only_data() {
        return Err(files.damaged(
            count,
            end,
            "with neither ofst nor jrnl, this may be no log at all".into(),
        ));
    }
    survey.repairs = Repairs {
        torn_bytes: data_len - end,
        stray_index_bytes: index_len.saturating_sub(count * WORD),
        unfinished_nulls: survey.unfinished_nulls.len() as u64,
        journal: journal != Journal::Count(count),
        synced,
        ..survey.repairs
    };
    Ok(survey)
}

struct Walk<'a> {
    files: &'a Files,
    data: Window<'a>,
    offsets: &'a [u64],
    /// Known if we were appending when the log was last in use.
    synced: Option<u64>,
    depth: Depth,
    survey: Survey,
}

impl Walk<'_> {
    /// Takes in the next frame, and tells whether there was a whole one.
    fn step(&mut self) -> Result<bool> {
        let (seq, start) =
            (self.survey.bounds.len() as u64 - 1, self.survey.bounds[self.survey.bounds.len() - 1]);
        if self.data.len - start < WORD {
            return Ok(false);
        }
        let prefix: Word = bytemuck::pod_read_unaligned(self.data.read(start, WORD as usize)?);
        let indexed = self.offsets.get(seq as usize) == Some(&start);
        let witness = self.offsets.get(seq as usize + 1).copied();
        let frame_to = |end: u64| {
            (start + WORD..=self.data.len).contains(&end).then_some(Frame { seq, start, end })
        };

        // A half-nulled prefix has no length of its own. A null makes a witness durable first.
        let by_index =
            witness.and_then(frame_to).filter(|frame| indexed && frame.state(prefix).is_some());
        let len = i64::from_be_bytes(prefix);
        let claimed_end = (start + WORD).saturating_add(len.unsigned_abs());
        let maybe_unsynced = self.synced.is_some_and(|synced| seq >= synced);
        if let Some(witness) = witness.filter(|_| by_index.is_none() && !maybe_unsynced) {
            // Syncing leaves `ofst` out, so after a crash of ours it may have lost sectors.
            let lost = self.synced.is_some()
                && (is_partly_lost(witness, claimed_end) || self.synced == Some(seq + 1));
            if witness != claimed_end && !lost {
                let cause = format!(
                    "its length prefix is {len}, but ofst puts the next entry at byte {witness}"
                );
                return Err(self.files.damaged(seq, start, cause));
            }
        }
        if seq == 0 && !indexed && !self.offsets.is_empty() {
            return Err(self.files.damaged(
                0,
                0,
                format!("ofst puts it at byte {}", self.offsets[0]),
            ));
        }
        // Lost sectors read as empty entries. A real one is in the index if it was synced.
        let hole = len == 0 && !indexed && maybe_unsynced;
        let Some(frame) = by_index.or(frame_to(claimed_end)).filter(|_| !hole) else {
            return Ok(false);
        };

        if let (Depth::Checksummed(is_whole), true) = (self.depth, maybe_unsynced) {
            let mut payload = vec![0; frame.payload_len()];
            self.files.data.read_at(&mut payload, frame.payload_start())?;
            // The journal may lag, so other damage is kept, and with it the entries that follow.
            if !is_whole(&payload) && may_be_torn(frame, &payload) {
                return Ok(false);
            }
        }
        if !indexed {
            self.survey.repairs.unindexed_entries += 1;
            self.survey.first_unindexed.get_or_insert(seq);
        }
        let state = frame.state(prefix);
        if state == Some(State::HalfNulled)
            || (state == Some(State::Nulled) && !self.data.is_erased(frame)?)
        {
            self.survey.unfinished_nulls.push(frame);
        }
        self.survey.bounds.push(frame.end);
        Ok(true)
    }
}

/// Whether a sector that was never written, and so reads as zeros, can explain a bad payload.
fn may_be_torn(frame: Frame, payload: &[u8]) -> bool {
    let in_first_sector = SECTOR_BYTES - frame.payload_start() % SECTOR_BYTES;
    let (first, rest) = payload.split_at(payload.len().min(in_first_sector as usize));
    let mut sectors = std::iter::once(first).chain(rest.chunks(SECTOR_BYTES as usize));
    frame.spans_sectors() || sectors.any(|sector| sector.iter().all(|&byte| byte == 0))
}

/// Whether `found` is `expected` with some of its bytes never written.
fn is_partly_lost(found: u64, expected: u64) -> bool {
    found
        .to_be_bytes()
        .into_iter()
        .zip(expected.to_be_bytes())
        .all(|(found, expected)| found == expected || found == 0)
}

/// Reads a file forwards, in large steps unless it is skipping.
struct Window<'a> {
    file: &'a File,
    len: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    const BYTES: usize = 64 << 10;

    /// `len` bytes, which must lie in the file and be no more than a window.
    fn read(&mut self, position: u64, len: usize) -> Result<&[u8]> {
        let end = self.start + self.bytes.len() as u64;
        if position + len as u64 > end {
            let skipping = position > end + 1024;
            let ahead = if skipping { 64 } else { (2 * self.bytes.len()).clamp(64, Self::BYTES) };
            self.bytes.resize(ahead.max(len).min((self.len - position) as usize), 0);
            self.start = position;
            self.file.read_at(&mut self.bytes, position)?;
        }
        Ok(&self.bytes[(position - self.start) as usize..][..len])
    }

    fn is_erased(&mut self, frame: Frame) -> Result<bool> {
        for position in (frame.payload_start()..frame.end).step_by(Self::BYTES) {
            let part = self.read(position, Self::BYTES.min((frame.end - position) as usize))?;
            if part.iter().fold(0, |any, byte| any | byte) != 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests;
