//! Starts new segments and gives the space of old ones back.
//!
//! Only the oldest is ever deleted, after its live commits have been copied to the newest. So a
//! drop or an overwrite always outlives what it voided.

use super::CdcResult;
use super::durable::{Shared, Writer, parse_head};
use super::entry::Head;
use crate::error::Error;
use crate::log::OffsetLog;

/// A segment grows to this fraction of the log, which bounds how many files are open.
const SEGMENT_SHARE: u64 = 16;
const COPY_BATCH_BYTES: usize = 1 << 20;

impl Writer {
    fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.log.file_bytes()).sum()
    }
}

impl Shared {
    pub(super) fn rotate_if_full(&self, writer: &mut Writer) -> CdcResult<()> {
        let (bytes, entries) = (writer.newest().log.file_bytes(), writer.newest().log.seq());
        if (bytes >= self.min_segment_bytes && bytes >= writer.bytes() / SEGMENT_SHARE)
            || entries >= Some(i32::MAX as u64)
        {
            self.rotate(writer)?;
            self.clean(writer)?;
        }
        Ok(())
    }

    fn rotate(&self, writer: &mut Writer) -> CdcResult<()> {
        self.commit_all(writer)?;
        writer.newest().log.settle()?;
        let number = writer.newest().number;
        Error::check_limit("a segment's number", number as usize, u32::MAX as usize - 1)?;
        writer.segments.push_back(self.open_segment(number + 1)?);
        Ok(())
    }

    /// Deletes the segments that hold nothing live, and moves commits out of others for as long as
    /// more than half of the log is waste. No entry may be unapplied.
    pub(super) fn clean(&self, writer: &mut Writer) -> CdcResult<()> {
        for _ in 0..writer.segments.len() {
            let (oldest, index) = (writer.segments[0].clone(), self.index.read());
            let (is_live, live_bytes) = (index.has_live(oldest.number), index.live_bytes());
            drop(index);
            let wasteful = writer.bytes() > 2 * live_bytes + self.min_segment_bytes / 64;
            if !wasteful && (is_live || writer.segments.len() == 1) {
                break;
            }
            if writer.segments.len() == 1 {
                self.rotate(writer)?;
            }
            let (mut batch, mut batch_bytes) = (Vec::new(), 0);
            for logged in oldest.log.range(..).take_while(|_| is_live) {
                let (seq, entry) =
                    logged.map(|logged| (logged.seq, logged.payload.unwrap_or_default()))?;
                if let Head::Commit { version, .. } = parse_head(&oldest, seq, &entry)?
                    && self.index.read().is_at(version, oldest.number, seq)
                {
                    batch_bytes += entry.len();
                    batch.push(entry.to_vec());
                }
                if batch_bytes >= COPY_BATCH_BYTES {
                    self.append(writer, &std::mem::take(&mut batch))?;
                    batch_bytes = 0;
                }
            }
            self.append(writer, &batch)?;
            self.commit_all(writer)?;
            oldest.log.abandon();
            OffsetLog::delete_whole(&self.segment_dir(oldest.number))?;
            self.index.write().forget(oldest.number);
            writer.segments.pop_front();
        }
        Ok(())
    }
}
