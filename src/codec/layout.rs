//! What plain bytes hold, as far as a codec cares.
//!
//! A column with several parts (validity, offsets, children) is one *image*: a table of typed
//! segments and a note for whoever made it, then the segments, each 64-byte aligned.

use std::ops::Range;

use super::Reader;
use crate::error::{Error, Result};
use crate::memory::ALIGN;

const MAGIC: [u8; 4] = *b"CCI1";
const TABLE_ROW_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    Opaque,
    /// Nothing but values of one kind.
    Values(Kind),
    /// An image, if it parses as one.
    Image,
}

/// The values in a segment. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Bytes = 0,
    I8 = 1,
    U8 = 2,
    I16 = 3,
    U16 = 4,
    I32 = 5,
    U32 = 6,
    I64 = 7,
    I128 = 8,
    I256 = 9,
    F32 = 10,
    F64 = 11,
    /// Offsets of strings, whose bytes are the next segment.
    Offsets32 = 12,
    Offsets64 = 13,
    /// Arrow's 16-byte views of strings, whose longer bytes are the next segment.
    Views = 14,
}

impl Kind {
    pub(crate) fn from_tag(tag: u8) -> Result<Self> {
        use Kind::*;
        let kinds = [
            Bytes, I8, U8, I16, U16, I32, U32, I64, I128, I256, F32, F64, Offsets32, Offsets64,
            Views,
        ];
        kinds
            .get(usize::from(tag))
            .copied()
            .ok_or_else(|| Error::corrupt(format!("unknown kind {tag}")))
    }

    pub(crate) fn width(self) -> usize {
        match self {
            Self::Bytes | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 | Self::Offsets32 => 4,
            Self::I64 | Self::F64 | Self::Offsets64 => 8,
            Self::I128 | Self::Views => 16,
            Self::I256 => 32,
        }
    }
}

/// A segment and its place in the image.
pub(crate) struct Segment {
    pub(crate) kind: Kind,
    pub(crate) range: Range<usize>,
}

/// An image's header, checked against the image's length.
#[derive(Clone, Copy)]
pub(crate) struct Image<'a> {
    table: &'a [[u8; TABLE_ROW_BYTES]],
    #[cfg_attr(not(feature = "arrow"), allow(dead_code, reason = "only Arrow writes notes"))]
    pub(crate) note: &'a [u8],
    pub(super) header: &'a [u8],
}

impl<'a> Image<'a> {
    /// Parses the header at the start of `bytes`, for an image of `image_len` bytes in all.
    pub(crate) fn parse(bytes: &'a [u8], image_len: usize) -> Result<Self> {
        let Some(rest) = bytes.strip_prefix(&MAGIC) else {
            return Err(Error::WrongType("the bytes are not a column image".into()));
        };
        let mut reader = Reader::new(rest);
        let rows = reader.length()?;
        let table = reader.take(rows * TABLE_ROW_BYTES)?.as_chunks::<TABLE_ROW_BYTES>().0;
        let note = reader.sized()?;
        let header = &bytes[..bytes.len() - reader.rest().len()];

        let mut end = header.len();
        for &[tag, ref len @ ..] in table {
            let len = u32::from_le_bytes(*len) as usize;
            end = end.next_multiple_of(ALIGN) + len;
            if !len.is_multiple_of(Kind::from_tag(tag)?.width()) {
                return Err(Error::corrupt("a segment ends inside a value"));
            }
        }
        if end != image_len {
            return Err(Error::corrupt(format!("an image of {end} bytes has {image_len}")));
        }
        Ok(Self { table, note, header })
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = Segment> + use<'a> {
        let mut end = self.header.len();
        self.table.iter().map(move |&[tag, ref len @ ..]| {
            let start = end.next_multiple_of(ALIGN);
            end = start + u32::from_le_bytes(*len) as usize;
            Segment { kind: Kind::from_tag(tag).unwrap_or(Kind::Bytes), range: start..end }
        })
    }

    /// The gaps before the segments. They are zero in every image that we write.
    pub(super) fn gaps(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let mut end = self.header.len();
        self.segments().map(move |s| std::mem::replace(&mut end, s.range.end)..s.range.start)
    }
}

/// Writes one segment.
#[cfg(feature = "arrow")]
type Fill<'a> = Box<dyn FnOnce(&mut [u8]) + 'a>;

/// An image whose size is worked out first, so that it can be written once, in place.
#[cfg(feature = "arrow")]
#[derive(Default)]
pub(crate) struct ImagePlan<'a> {
    segments: Vec<(Kind, usize, Fill<'a>)>,
    pub(crate) note: Vec<u8>,
}

#[cfg(feature = "arrow")]
impl<'a> ImagePlan<'a> {
    /// Adds a segment of `count` values. `fill` must write all of their bytes.
    pub(crate) fn push(&mut self, kind: Kind, count: usize, fill: impl FnOnce(&mut [u8]) + 'a) {
        self.segments.push((kind, count * kind.width(), Box::new(fill)));
    }

    pub(crate) fn len(&self) -> usize {
        let header = MAGIC.len() + 4 + self.segments.len() * TABLE_ROW_BYTES + 4 + self.note.len();
        self.segments.iter().fold(header, |end, (_, len, _)| end.next_multiple_of(ALIGN) + len)
    }

    /// Writes all of `image`, which is aligned and has [`Self::len`] bytes.
    pub(crate) fn write(self, image: &mut [u8]) {
        let mut end = 0;
        let mut put = |bytes: &[u8]| {
            image[end..][..bytes.len()].copy_from_slice(bytes);
            end += bytes.len();
        };
        put(&MAGIC);
        put(&(self.segments.len() as u32).to_le_bytes());
        for &(kind, len, _) in &self.segments {
            put(&[kind as u8]);
            put(&(len as u32).to_le_bytes());
        }
        put(&(self.note.len() as u32).to_le_bytes());
        put(&self.note);
        for (_, len, fill) in self.segments {
            let start = end.next_multiple_of(ALIGN);
            image[end..start].fill(0);
            end = start + len;
            fill(&mut image[start..end]);
        }
    }
}
