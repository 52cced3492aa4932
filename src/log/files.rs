//! A log's three files.

use super::format::{Frame, Journal, WORD};
use crate::error::{Error, Result};
use crate::storage::{Access, Dir, File};

pub(super) const DATA: &str = "data";
pub(super) const OFFSETS: &str = "ofst";
pub(super) const JOURNAL: &str = "jrnl";

pub(super) struct Files {
    pub(super) dir: Dir,
    pub(super) data: File,
    /// These two can be rebuilt, so a log that is only read may lack them.
    offsets: Option<File>,
    journal: Option<File>,
}

impl Files {
    pub(super) fn open_read_only(dir: Dir) -> Result<Self> {
        Self::beside(dir.open(DATA, Access::Read)?, dir)
    }

    /// Takes the lock, creating `data` if need be, but leaves the others as they are.
    pub(super) fn lock(dir: Dir) -> Result<Self> {
        dir.create()?;
        let data = dir.open(DATA, Access::Write)?;
        data.lock_for(&dir)?;
        Self::beside(data, dir)
    }

    fn beside(data: File, dir: Dir) -> Result<Self> {
        Ok(Self {
            data,
            offsets: dir.open_if_present(OFFSETS)?,
            journal: dir.open_if_present(JOURNAL)?,
            dir,
        })
    }

    pub(super) fn make_writable(&mut self) -> Result<()> {
        self.offsets = Some(self.dir.open(OFFSETS, Access::Write)?);
        self.journal = Some(self.dir.open(JOURNAL, Access::Write)?);
        // Also if they were there: whoever created them may have died before it got this far.
        self.dir.sync()
    }

    pub(super) fn delete(dir: &Dir) -> Result<()> {
        [DATA, OFFSETS, JOURNAL].into_iter().try_for_each(|name| dir.remove_file(name))?;
        dir.sync()?;
        dir.remove_if_empty()
    }

    pub(super) fn has_only_data(&self) -> bool {
        self.offsets.is_none() && self.journal.is_none()
    }

    pub(super) fn offsets(&self) -> &File {
        self.offsets.as_ref().expect("a log that is written has all its files")
    }

    pub(super) fn journal(&self) -> &File {
        self.journal.as_ref().expect("a log that is written has all its files")
    }

    /// The whole offsets in `ofst`, and that file's length.
    pub(super) fn read_offsets(&self, at_most: u64) -> Result<(Vec<u64>, u64)> {
        let Some(file) = &self.offsets else { return Ok((Vec::new(), 0)) };
        let len = file.len()?;
        let mut offsets = vec![0u64; (len / WORD).min(at_most) as usize];
        file.read_at(bytemuck::cast_slice_mut(&mut offsets), 0)?;
        offsets.iter_mut().for_each(|offset| *offset = u64::from_be(*offset));
        Ok((offsets, len))
    }

    pub(super) fn write_offsets(&self, first_seq: u64, starts: &[u64]) -> Result<()> {
        let words: smallvec::SmallVec<[u64; 1]> =
            starts.iter().map(|start| start.to_be()).collect();
        self.offsets().write_at(bytemuck::cast_slice(&words), first_seq * WORD)
    }

    pub(super) fn read_journal(&self) -> Result<Journal> {
        let Some(file) = &self.journal else { return Ok(Journal::Count(0)) };
        let mut word = [0; WORD as usize];
        match file.len()? {
            0 => Ok(Journal::Count(0)),
            WORD => file.read_at(&mut word, 0).map(|()| Journal::parse(word)),
            _ => Ok(Journal::Unreadable),
        }
    }

    /// Writes zeros from `position` to the end of the frame.
    pub(super) fn zero(&self, frame: Frame, position: u64) -> Result<()> {
        static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
        (position..frame.end).step_by(ZEROS.len()).try_for_each(|at| {
            self.data.write_at(&ZEROS[..ZEROS.len().min((frame.end - at) as usize)], at)
        })
    }

    /// Zeroes a frame whose prefix has been negated. That is made durable first, because zeros
    /// under the old prefix would pass for a payload.
    pub(super) fn erase(&self, frame: Frame) -> Result<()> {
        self.data.sync()?;
        self.zero(frame, frame.payload_start())
    }

    #[cold]
    pub(super) fn damaged(&self, seq: u64, position: u64, cause: String) -> Error {
        Error::LogDamaged { path: self.dir.path().into(), seq, position, cause }
    }
}
