//! The entries of the disk tier's logs. `docs/formats.md` gives every byte.
//!
//! An entry is a head with its own checksum, then a key and a body. The head alone says what the
//! entry is, so recovery reads no payload. Its checksum is seeded with its position, so bytes that
//! turn up anywhere else are refused.

use twox_hash::XxHash3_64;

use crate::buffer::{Form, Origin};
use crate::codec::{Kind, Layout, Reader};
use crate::error::{Error, Result};

pub(super) const HEAD_BYTES: usize = 40;
pub(super) const ROW_BYTES: usize = 17;
const VERSION: u8 = 1;

/// Where an entry is. Positions rise in the order of writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) segment: u32,
    pub(super) seq: u32,
}

/// What the index knows of a key. Two keys may share it, so a read compares the bytes too.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::cache) struct KeyId {
    pub(super) key: u64,
    pub(super) source: u64,
}

/// A key with its source's name and version, which means the same in every process.
#[derive(Clone)]
pub(in crate::cache) struct DiskKey {
    pub(super) bytes: Box<[u8]>,
    pub(super) id: KeyId,
}

impl DiskKey {
    pub(in crate::cache) fn new(source_identity: &[u8], key: &[u8]) -> Self {
        let bytes = [&(source_identity.len() as u32).to_le_bytes(), source_identity, key].concat();
        let id = KeyId { key: checksum(0, &bytes), source: source_hash(source_identity) };
        Self { bytes: bytes.into(), id }
    }

    #[cfg(test)]
    pub(in crate::cache) fn hashing_alike(self) -> Self {
        Self { id: KeyId { key: 0, ..self.id }, ..self }
    }
}

pub(super) fn source_hash(identity: &[u8]) -> u64 {
    checksum(0, identity)
}

pub(super) fn checksum(seed: u64, bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(seed, bytes)
}

/// What an entry is. A segment's index is a row for each of its entries.
#[derive(Clone, Copy)]
pub(super) enum Row {
    /// An index, or an entry that is no use.
    Other,
    Value(KeyId),
    /// Voids all earlier values of the source with this hash.
    Revocation(u64),
}

impl Row {
    pub(super) fn to_bytes(self) -> [u8; ROW_BYTES] {
        let (kind, id) = match self {
            Self::Other => (0, KeyId::default()),
            Self::Value(id) => (1, id),
            Self::Revocation(source) => (2, KeyId { key: 0, source }),
        };
        let mut bytes = [kind; ROW_BYTES];
        bytes[1..9].copy_from_slice(&id.key.to_le_bytes());
        bytes[9..].copy_from_slice(&id.source.to_le_bytes());
        bytes
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let (kind, key, source) =
            (reader.byte()?, reader.i64()?.cast_unsigned(), reader.i64()?.cast_unsigned());
        match kind {
            0 => Ok(Self::Other),
            1 => Ok(Self::Value(KeyId { key, source })),
            2 => Ok(Self::Revocation(source)),
            _ => Err(Error::corrupt(format!("unknown disk entry kind {kind}"))),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) row: Row,
    pub(super) form: Form,
    pub(super) key_len: usize,
    pub(super) body_checksum: u64,
}

impl Head {
    /// The head of an entry that holds no value.
    pub(super) fn bare(row: Row, body: &[u8]) -> Self {
        let form = Form { origin: Origin::Plain(Layout::Opaque), compressed: false };
        Self { row, form, key_len: 0, body_checksum: checksum(0, body) }
    }

    pub(super) fn to_bytes(self, at: Position) -> [u8; HEAD_BYTES] {
        let origin = match self.form.origin {
            Origin::Plain(Layout::Opaque) => 0,
            Origin::Plain(Layout::Image) => 1,
            Origin::Arrow => 2,
            Origin::Plain(Layout::Values(kind)) => 16 + kind as u8,
        };
        let mut bytes = [0; HEAD_BYTES];
        bytes[8..11].copy_from_slice(&[VERSION, origin, self.form.compressed.into()]);
        bytes[11..28].copy_from_slice(&self.row.to_bytes());
        bytes[28..32].copy_from_slice(&(self.key_len as u32).to_le_bytes());
        bytes[32..].copy_from_slice(&self.body_checksum.to_le_bytes());
        let own_checksum = head_checksum(&bytes[8..], at);
        bytes[..8].copy_from_slice(&own_checksum.to_le_bytes());
        bytes
    }

    pub(super) fn parse(bytes: &[u8], at: Position) -> Result<Self> {
        let mut reader = Reader::new(bytes);
        let stated = reader.i64()?.cast_unsigned();
        let fields = reader.take(HEAD_BYTES - 8)?;
        let mut reader = Reader::new(fields);
        if stated != head_checksum(fields, at) || reader.byte()? != VERSION {
            return Err(Error::corrupt("a disk entry's head fails its checksum"));
        }
        let origin = match reader.byte()? {
            0 => Origin::Plain(Layout::Opaque),
            1 => Origin::Plain(Layout::Image),
            2 => Origin::Arrow,
            tag => Origin::Plain(Layout::Values(Kind::from_tag(tag.wrapping_sub(16))?)),
        };
        let form = Form { origin, compressed: reader.byte()? != 0 };
        Ok(Self {
            form,
            row: Row::read(&mut reader)?,
            key_len: reader.length()?,
            body_checksum: reader.i64()?.cast_unsigned(),
        })
    }

    pub(super) fn check_body(&self, body: &[u8]) -> Result<()> {
        match checksum(0, body) == self.body_checksum {
            true => Ok(()),
            false => Err(Error::corrupt("a disk entry's body fails its checksum")),
        }
    }
}

fn head_checksum(fields: &[u8], at: Position) -> u64 {
    checksum(u64::from(at.segment) << 32 | u64::from(at.seq), fields)
}
