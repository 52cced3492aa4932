//! The tier's directory: a marker file, and a log for each segment.
//!
//! The marker holds the lock and the number of the newest segment. A revocation voids entries in
//! older segments, so only an unbroken run of sound segments that ends with the newest can be
//! trusted. That also makes it one write to disown everything.

use super::record::checksum;
use crate::error::{Error, Result};
use crate::log::OffsetLog;
use crate::storage::{Access, Dir, File};

const MARKER: &str = "colcache.tier";
const MAGIC: [u8; 8] = *b"colcache";
const VERSION: u32 = 1;
const MARKER_BYTES: usize = 24;
const SEGMENT_PREFIX: &str = "colcache-segment-";

pub(super) struct Directory {
    dir: Dir,
    marker: File,
}

fn marker_bytes(version: u32, newest: u32) -> Vec<u8> {
    let fields = [&MAGIC[..], &version.to_le_bytes(), &newest.to_le_bytes()].concat();
    [&fields[..], &checksum(0, &fields).to_le_bytes()].concat()
}

impl Directory {
    /// Takes the lock, and returns the number of the newest segment, or 0 if none can be trusted.
    pub(super) fn open(dir: Dir) -> Result<(Self, u32)> {
        dir.create()?;
        let marker = dir.open(MARKER, Access::Write)?;
        marker.lock_for(&dir)?;
        dir.sync()?;

        let mut bytes = [0; MARKER_BYTES];
        let len = marker.len()?.min(MARKER_BYTES as u64) as usize;
        marker.read_at(&mut bytes[..len], 0)?;
        let [version, newest] =
            [8, 12].map(|at| bytemuck::pod_read_unaligned::<u32>(&bytes[at..at + 4]));
        let sound = bytes[..] == marker_bytes(version, newest);
        let ours = bytes.iter().zip(MAGIC).all(|(&found, magic)| found == magic || found == 0);
        let why = match sound {
            true if version != VERSION => "a later version of colcache wrote it",
            false if !ours => "its file colcache.tier is not one of ours",
            _ => return Ok((Self { dir, marker }, if sound { newest } else { 0 })),
        };
        Err(Error::Closed { path: dir.path().into(), why })
    }

    pub(super) fn set_newest(&self, number: u32) -> Result<()> {
        self.marker.write_at(&marker_bytes(VERSION, number), 0)?;
        self.marker.sync()
    }

    /// The numbers of the segments that exist, in order.
    pub(super) fn segments(&self) -> Result<Vec<u32>> {
        self.dir.numbers(SEGMENT_PREFIX)
    }

    pub(super) fn segment(&self, number: u32) -> Dir {
        self.dir.numbered(SEGMENT_PREFIX, number)
    }

    pub(super) fn delete_segment(&self, number: u32) -> Result<()> {
        OffsetLog::delete(&self.segment(number))
    }

    /// Makes sure that no later open finds anything. Either of two ways is enough.
    pub(super) fn disown(&self) -> Result<()> {
        let deleted = self.segments().and_then(|all| {
            all.into_iter().rev().try_for_each(|number| self.delete_segment(number))
        });
        self.set_newest(0).or(deleted)
    }

    pub(super) fn unlock(&self) {
        self.marker.unlock();
    }
}
