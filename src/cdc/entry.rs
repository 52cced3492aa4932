//! The entries of the durable backend's logs. `docs/formats.md` gives every byte.
//!
//! The head has a checksum of its own, so a damaged body costs one commit and not the whole log.

use std::borrow::Cow;
use std::io::{self, Write};

use bytes::Bytes;
use twox_hash::XxHash3_64;

use super::{Cdc, CommitVersion, SystemChange};
use crate::codec::Reader;
use crate::error::{Error, Result};

const HEAD_BYTES: usize = 26;
const FORMAT: u8 = 1;
/// The most that one commit may take.
const MAX_ENTRY_BYTES: usize = 1 << 30;
/// A change's own byte, and its key's length.
const MIN_CHANGE_BYTES: usize = 5;

const HAS_PRE: u8 = 1;
const HAS_POST: u8 = 2;

#[derive(Clone, Copy)]
pub(super) enum Head {
    Commit {
        version: u64,
        changes: u32,
    },
    /// Removes the commits below this version that come before it in the log.
    DropBefore(u64),
}

impl Head {
    /// Writes the head over the front of an entry.
    fn seal(self, mut entry: Vec<u8>) -> Vec<u8> {
        let (kind, version, changes) = match self {
            Self::Commit { version, changes } => (1, version, changes),
            Self::DropBefore(version) => (2, version, 0),
        };
        let (head, body) = entry.split_at_mut(HEAD_BYTES);
        head[4..6].copy_from_slice(&[FORMAT, kind]);
        head[6..14].copy_from_slice(&version.to_le_bytes());
        head[14..18].copy_from_slice(&changes.to_le_bytes());
        head[18..].copy_from_slice(&XxHash3_64::oneshot(body).to_le_bytes());
        let own_checksum = XxHash3_64::oneshot(&head[4..]) as u32;
        head[..4].copy_from_slice(&own_checksum.to_le_bytes());
        entry
    }

    pub(super) fn parse(entry: &[u8]) -> Result<Self> {
        let mut reader = Reader::new(entry);
        let (stated, fields) = (u32::from_le_bytes(reader.array()?), reader.take(HEAD_BYTES - 4)?);
        if stated != XxHash3_64::oneshot(fields) as u32 {
            return Err(Error::corrupt("its head fails its checksum"));
        }
        let mut reader = Reader::new(fields);
        match (reader.array()?, reader.i64()?.cast_unsigned(), reader.length()? as u32) {
            ([FORMAT, 1], version, changes) => Ok(Self::Commit { version, changes }),
            ([FORMAT, 2], version, _) => Ok(Self::DropBefore(version)),
            ([format, kind], ..) => Err(Error::corrupt(format!(
                "format {format}, kind {kind} is unknown to this version"
            ))),
        }
    }
}

/// Whether an entry passes both its checksums.
pub(super) fn is_whole(entry: &[u8]) -> bool {
    Head::parse(entry).is_ok()
        && entry[HEAD_BYTES - 8..HEAD_BYTES]
            == XxHash3_64::oneshot(&entry[HEAD_BYTES..]).to_le_bytes()
}

/// Copies an entry into a block, which is the one time that it is checked. A damaged one leaves
/// zeros, which [`decode`] refuses.
pub(super) fn copy_checked(entry: &[u8], out: &mut impl Write) -> io::Result<()> {
    out.write_all(&if is_whole(entry) { Cow::from(entry) } else { vec![0; entry.len()].into() })
}

pub(super) fn drop_before(version: u64) -> Vec<u8> {
    Head::DropBefore(version).seal(vec![0; HEAD_BYTES])
}

pub(super) fn encode(cdc: &Cdc) -> Result<Vec<u8>> {
    let fields = |change| {
        std::iter::once(SystemChange::key(change)).chain(change.rows().into_iter().flatten())
    };
    let changes = cdc.system_changes.iter();
    let len = HEAD_BYTES
        + 8
        + changes.len()
        + changes.clone().flat_map(fields).map(|field| 4 + field.len()).sum::<usize>();
    Error::check_limit("a commit's size in bytes", len, MAX_ENTRY_BYTES)?;

    let mut entry = Vec::with_capacity(len);
    entry.resize(HEAD_BYTES, 0);
    entry.extend(cdc.timestamp.to_le_bytes());
    for change in changes {
        let [pre, post] = change.rows().map(|row| u8::from(row.is_some()));
        entry.push(pre * HAS_PRE + post * HAS_POST);
        for field in fields(change) {
            entry.extend((field.len() as u32).to_le_bytes());
            entry.extend_from_slice(field);
        }
    }
    Ok(Head::Commit { version: cdc.version.0, changes: cdc.system_changes.len() as u32 }
        .seal(entry))
}

/// Decodes the commit that the index has for `entry`. Its keys and rows share `block`, in which
/// the entry lies.
pub(super) fn decode(version: u64, changes: u32, entry: &[u8], block: &Bytes) -> Result<Cdc> {
    let mut reader = Reader::new(entry);
    let head = reader.take(HEAD_BYTES)?;
    if head[4] != FORMAT || head[6..14] != version.to_le_bytes() {
        return Err(Error::corrupt("it fails its checksum"));
    }
    let timestamp = reader.i64()?.cast_unsigned();
    let mut system_changes =
        Vec::with_capacity((changes as usize).min(entry.len() / MIN_CHANGE_BYTES));
    for _ in 0..changes {
        let kind = reader.byte()?;
        let mut field = || reader.sized().map(|bytes| block.slice_ref(bytes));
        system_changes.push(match kind {
            0 => SystemChange::Delete { key: field()?, pre: None },
            HAS_PRE => SystemChange::Delete { key: field()?, pre: Some(field()?) },
            HAS_POST => SystemChange::Insert { key: field()?, post: field()? },
            3 => SystemChange::Update { key: field()?, pre: field()?, post: field()? },
            _ => return Err(Error::corrupt(format!("unknown kind of change {kind}"))),
        });
    }
    reader.finish().map(|()| Cdc { version: CommitVersion(version), timestamp, system_changes })
}
