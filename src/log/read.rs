//! Reading frames. Each read checks its length prefix against the index.

use std::io::IoSliceMut;
use std::ops::Range;

use bytes::Bytes;

use super::format::{Frame, State, WORD, Word};
use super::{LogEntry, Shared};
use crate::error::{Error, Result};

impl Shared {
    fn find(&self, seq: u64) -> Option<Frame> {
        let &[start, end] = self.bounds.read().get(usize::try_from(seq).ok()?..)?.first_chunk()?;
        Some(Frame { seq, start, end })
    }

    pub(super) fn frame(&self, seq: u64) -> Result<Frame> {
        self.find(seq).ok_or(Error::InvalidEdit { seq, why: "it is past the end" })
    }

    #[inline]
    pub(super) fn state(&self, frame: Frame, prefix: Word) -> Result<State> {
        frame.state(prefix).ok_or_else(|| {
            let (found, expected) = (i64::from_be_bytes(prefix), frame.payload_len());
            self.files.damaged(
                frame.seq,
                frame.start,
                format!("its length prefix is {found}, not {expected}"),
            )
        })
    }

    /// Maps `data` up to `end` and well beyond, so that appends seldom outgrow the mapping.
    pub(super) fn map(&self, end: u64) -> Result<()> {
        *self.contents.write() = Some(self.files.data.map((2 * end).max(1 << 20))?);
        Ok(())
    }

    /// The bytes of `data` in this range, with no edit half made. `reused` lends its memory.
    pub(super) fn read(&self, range: Range<u64>, mut reused: Vec<u8>) -> Result<Bytes> {
        loop {
            let contents = self.contents.read();
            let Some(mapping) = &*contents else {
                reused.resize((range.end - range.start) as usize, 0);
                return self.files.data.read_at(&mut reused, range.start).map(|()| reused.into());
            };
            reused.clear();
            if mapping.copy(range.clone(), &mut reused) {
                return Ok(reused.into());
            }
            drop(contents);
            self.map(range.end)?;
        }
    }

    /// Makes an entry of a frame, given the bytes of `data` from position `from` on.
    #[inline]
    pub(super) fn entry(&self, frame: Frame, bytes: &Bytes, from: u64) -> Result<LogEntry> {
        let payload = (frame.payload_start() - from) as usize..(frame.end - from) as usize;
        let prefix =
            bytemuck::pod_read_unaligned(&bytes[payload.start - WORD as usize..payload.start]);
        let present = self.state(frame, prefix)? == State::Present;
        Ok(LogEntry { seq: frame.seq, payload: present.then(|| bytes.slice(payload)) })
    }

    pub(super) fn get(&self, seq: u64) -> Result<Option<LogEntry>> {
        let entry = |frame: Frame| {
            self.entry(frame, &self.read(frame.start..frame.end, Vec::new())?, frame.start)
        };
        self.find(seq).map(entry).transpose()
    }

    pub(super) fn read_into(&self, seq: u64, head: &mut [u8], rest: &mut [u8]) -> Result<bool> {
        let frame = self.frame(seq)?;
        if head.len() + rest.len() > frame.payload_len() {
            return Err(Error::corrupt("a log entry is too short for what it should hold"));
        }
        let mut prefix = [0; WORD as usize];
        let _no_edits = self.contents.read();
        self.files
            .data
            .read_parts_at(&mut [&mut prefix, head, rest].map(IoSliceMut::new), frame.start)?;
        Ok(self.state(frame, prefix)? == State::Present)
    }
}
