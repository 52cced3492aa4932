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

    /// The bytes of `data` in this range, with no edit half made.
    pub(super) fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let _no_edits = self.contents.read();
        self.files.data.read_at(&mut bytes, range.start)?;
        Ok(bytes.into())
    }

    /// Makes an entry of a frame's bytes.
    #[inline]
    pub(super) fn entry(&self, frame: Frame, mut bytes: Bytes) -> Result<LogEntry> {
        let mut prefix = Word::default();
        bytes::Buf::copy_to_slice(&mut bytes, &mut prefix);
        let present = self.state(frame, prefix)? == State::Present;
        Ok(LogEntry { seq: frame.seq, payload: present.then_some(bytes) })
    }

    pub(super) fn get(&self, seq: u64) -> Result<Option<LogEntry>> {
        self.find(seq)
            .map(|frame| self.entry(frame, self.read(frame.start..frame.end)?))
            .transpose()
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
