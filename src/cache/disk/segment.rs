//! One log of the tier. It begins with an empty index, and is *sealed* when it ends with one that
//! lists all its entries, so that opening it reads just that.

use super::record::{HEAD_BYTES, Head, Position, ROW_BYTES, Row};
use crate::codec::Reader;
use crate::error::{Error, Result};
use crate::log::{Depth, OffsetLog};
use crate::storage::Dir;
use crate::sync::Arc;

/// What an entry takes beyond its key and body: its head, prefix and offset, and its row.
pub(super) const ENTRY_OVERHEAD_BYTES: u64 = (HEAD_BYTES + 16 + ROW_BYTES) as u64;
/// A block for the directory and for the end of each file, and the first and last index's heads.
pub(super) const SEGMENT_OVERHEAD_BYTES: u64 = 4 * 4096 + 4 * ENTRY_OVERHEAD_BYTES;

pub(super) struct Segment {
    pub(super) number: u32,
    pub(super) log: Arc<OffsetLog>,
    /// The rows of all its entries. Only the newest segment keeps them.
    rows: Vec<u8>,
    sealed: bool,
}

impl Segment {
    pub(super) fn create(dir: Dir, number: u32) -> Result<Self> {
        let log = Arc::new(OffsetLog::open_in(dir, Depth::EveryFrame)?);
        if log.seq().is_some() {
            return Err(Error::corrupt("an earlier attempt left this segment behind"));
        }
        let mut segment = Self { number, log, rows: Vec::new(), sealed: false };
        segment.seal().map(|()| segment)
    }

    /// Fails if an entry that was synced may be missing, since it might have been a revocation.
    pub(super) fn open(dir: Dir, number: u32) -> Result<Self> {
        let log = Arc::new(OffsetLog::open_in(dir, Depth::TrustIndex)?);
        let mut segment = Self { number, log, rows: Vec::new(), sealed: true };
        // A killed process may have left a null in the page cache, which we are about to rely on.
        segment.log.sync()?;
        let repairs = segment.log.repairs();
        match repairs.synced {
            Some(synced) => segment.read_heads(synced)?,
            None if repairs == Default::default() => segment.read_index()?,
            None => return Err(Error::corrupt(format!("a closed segment has changed: {repairs}"))),
        }
        Ok(segment)
    }

    fn read_index(&mut self) -> Result<()> {
        let unsealed = || Error::corrupt("a closed segment does not end with its index");
        let last = self.log.seq().ok_or_else(unsealed)?;
        let len = self.log.payload_len(last)?;
        if len as u64 != HEAD_BYTES as u64 + last * ROW_BYTES as u64 {
            return Err(unsealed());
        }
        let mut head = [0; HEAD_BYTES];
        self.rows = vec![0; len - HEAD_BYTES];
        self.log.read_into(last, &mut head, &mut self.rows)?;
        let head = Head::parse(&head, self.position(last))?;
        head.check_body(&self.rows)?;
        self.rows.extend(Row::Other.to_bytes());
        self.rows().try_for_each(|row| row.map(drop))?;
        if matches!(head.row, Row::Other) { Ok(()) } else { Err(unsealed()) }
    }

    /// After a crash. Entries from `synced` on may be torn, and are then no loss.
    fn read_heads(&mut self, synced: u64) -> Result<()> {
        for seq in 0..self.len() {
            let mut head = [0; HEAD_BYTES];
            let row =
                self.log.read_into(seq, &mut head, &mut []).and_then(|present| match present {
                    true => Head::parse(&head, self.position(seq)).map(|head| head.row),
                    false => Ok(Row::Other),
                });
            let row = match row {
                Err(Error::Corrupt(_)) if seq >= synced => Row::Other,
                row => row?,
            };
            self.rows.extend(row.to_bytes());
        }
        self.sealed = false;
        Ok(())
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = Result<(Row, Position)>> {
        let rows = self.rows.as_chunks::<ROW_BYTES>().0.iter().zip(0..);
        rows.map(|(row, seq)| Ok((Row::read(&mut Reader::new(row))?, self.position(seq))))
    }

    pub(super) fn len(&self) -> u64 {
        self.log.seq().map_or(0, |last| last + 1)
    }

    /// What it takes under the cap, with the index that it may yet need.
    pub(super) fn bytes(&self) -> u64 {
        self.log.file_bytes() + self.rows.len() as u64 + SEGMENT_OVERHEAD_BYTES
    }

    fn position(&self, seq: u64) -> Position {
        Position { segment: self.number, seq: seq as u32 }
    }

    pub(super) fn next_position(&self) -> Position {
        self.position(self.len())
    }

    pub(super) fn append(&mut self, head: Head, key: &[u8], body: &[u8]) -> Result<()> {
        self.log.append_parts(&[&head.to_bytes(self.next_position()), key, body])?;
        self.rows.extend(head.row.to_bytes());
        self.sealed = false;
        Ok(())
    }

    /// Appends the index and syncs. More entries may follow, and then need another.
    pub(super) fn seal(&mut self) -> Result<()> {
        if !self.sealed {
            let rows = self.rows.clone();
            self.append(Head::bare(Row::Other, &rows), &[], &rows)?;
            self.sealed = true;
        }
        self.log.settle()
    }

    /// One that could not be sealed is left as a crash would leave it.
    pub(super) fn close(self) -> Result<()> {
        if !self.sealed {
            self.log.abandon();
        }
        self.log.close()
    }

    pub(super) fn forget_rows(&mut self) {
        self.rows = Vec::new();
    }
}

#[test]
fn an_index_with_a_row_of_no_known_kind_is_damage() {
    let dir = crate::storage::SimulatedDisk::default().dir("segment");
    let mut segment = Segment::create(dir.clone(), 1).unwrap();
    (segment.rows[0], segment.sealed) = (191, false);
    segment.seal().and_then(|()| segment.close()).unwrap();
    assert!(matches!(Segment::open(dir, 1), Err(Error::Corrupt(cause)) if cause.contains("191")));
}
