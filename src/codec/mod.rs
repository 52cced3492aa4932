//! Compression: slices in, slices out, and no locks.
//!
//! A compressed value is a *frame*: a negated codec id, the plain length, and the codec's bytes.
//! Decoders trust nothing in a frame. `docs/formats.md` gives every byte.

mod cascade;
mod encoding;
mod general;
mod inline;
mod layout;
#[cfg(feature = "arrow")]
mod numbers;
#[cfg(feature = "arrow")]
mod pattern;
mod wire;

pub use encoding::Encoding;
use encoding::Scheme;
pub use general::Codec;
pub(crate) use layout::{Kind, Layout};
pub(crate) use wire::Reader;
#[cfg(feature = "arrow")]
pub(crate) use {
    cascade::Segments,
    layout::{Image, ImagePlan, Segment},
    numbers::Ranges,
    pattern::{Offsets, Pattern, Strings, Views},
};

use crate::error::{Error, Result};

pub(crate) const FRAME_HEADER_BYTES: usize = 8;

/// Asked before an encoder takes that many more bytes of heap, which it keeps until it returns.
pub(crate) type Grant<'a> = &'a mut dyn FnMut(usize, Necessity) -> bool;

/// What a refused [`Grant`] costs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Necessity {
    /// Nothing is compressed.
    Required,
    /// A leaner encoding is used.
    Optional,
}

/// The codec of a frame. The first two ids are SnappyData's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameId {
    Lz4 = 1,
    Snappy = 2,
    Zstd = 3,
    Cascade = 4,
}

impl FrameId {
    /// The id that these bytes begin with, if any.
    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        let id = i32::from_le_bytes(*bytes.first_chunk()?);
        [Self::Lz4, Self::Snappy, Self::Zstd, Self::Cascade]
            .into_iter()
            .find(|&known| -(known as i32) == id)
    }

    /// No valid frame grows more than this, so a larger claim is refused before it is allocated.
    fn max_expansion(self) -> usize {
        match self {
            Self::Lz4 => 255,
            Self::Snappy => 22,
            Self::Zstd => 1 << 15,
            Self::Cascade => 1 << 16,
        }
    }
}

/// Compresses `plain`, which must be aligned for its layout, into a frame. Returns `None` if the
/// heap that this needs is not granted.
pub(crate) fn compress(
    plain: &[u8],
    layout: Layout,
    codec: Codec,
    grant: Grant<'_>,
) -> Option<Vec<u8>> {
    // No codec writes more: each falls back to raw bytes, and LZ4 asks for a tenth on top.
    let capacity = plain.len() + plain.len() / 8 + 1024;
    if !grant(capacity + codec.compression_heap(plain.len()), Necessity::Required) {
        return None;
    }
    let columns = cascade::Columns::find(plain, layout);
    let id = if columns.is_some() { FrameId::Cascade } else { codec.frame_id() };
    let mut frame = Vec::with_capacity(capacity);
    frame.extend((-(id as i32)).to_le_bytes());
    frame.extend((plain.len() as u32).to_le_bytes());
    match columns {
        Some(columns) => cascade::encode(&columns, codec, grant, frame).map(|mut frame| {
            // One long string, repeated, would otherwise look like a false length.
            frame.resize(frame.len().max(plain.len().div_ceil(id.max_expansion())), 0);
            frame
        }),
        None => {
            codec.compress(plain, &mut frame);
            Some(frame)
        }
    }
}

/// Guesses, from a small sample, what [`Frame::decode_nanos`] would be if `plain` were compressed.
pub(crate) fn guess_decode_nanos(plain: &[u8], layout: Layout, codec: Codec) -> usize {
    let columns = cascade::Columns::find(plain, layout);
    decode_nanos(
        plain.len(),
        columns.map_or(plain.len(), |columns| columns.guess_slow_bytes()),
        codec,
    )
}

/// What being plain saves a read, by `benches/codecs.rs`. Vector decoding costs little more than
/// fetching plain bytes from memory, since its output stays in the CPU's cache.
fn decode_nanos(plain_len: usize, slow_bytes: usize, codec: Codec) -> usize {
    const FIXED_NANOS: usize = 400;
    FIXED_NANOS + plain_len / 128 + slow_bytes / if codec == Codec::Zstd { 1 } else { 4 }
}

/// A frame whose header has been checked.
pub(crate) struct Frame<'a> {
    id: FrameId,
    body: &'a [u8],
    pub(crate) plain_len: usize,
    summary: Summary,
}

/// What is known of a frame's contents without decoding it.
#[derive(Clone, Copy, Default)]
struct Summary {
    encoding: Encoding,
    /// Working space that decoding needs.
    scratch_bytes: usize,
    /// The work that is not done by vector, as the bytes of text that take as long.
    slow_bytes: usize,
}

impl<'a> Frame<'a> {
    pub(crate) fn parse(frame: &'a [u8]) -> Result<Self> {
        let id = FrameId::of(frame).ok_or_else(|| Error::corrupt("unknown codec id"))?;
        let mut reader = Reader::new(&frame[4..]);
        let plain_len = reader.length()?;
        if plain_len > frame.len().saturating_mul(id.max_expansion()) {
            let stored = frame.len();
            return Err(Error::corrupt(format!("{stored} bytes cannot expand to {plain_len}")));
        }
        let whole = |scheme: Scheme| Summary {
            encoding: scheme.into(),
            scratch_bytes: 0,
            slow_bytes: plain_len,
        };
        let summary = match id {
            FrameId::Lz4 => whole(Scheme::Lz4),
            FrameId::Snappy => whole(Scheme::Snappy),
            FrameId::Zstd => whole(Scheme::Zstd),
            FrameId::Cascade => cascade::read_summary(&mut reader, plain_len)?,
        };
        Ok(Self { id, body: reader.rest(), plain_len, summary })
    }

    pub(crate) fn encoding(&self) -> Encoding {
        self.summary.encoding
    }

    /// What its plain bytes hold, as far as the frame tells.
    pub(crate) fn layout(&self) -> Layout {
        let kind = self
            .body
            .first()
            .filter(|_| self.id == FrameId::Cascade)
            .and_then(|&tag| Kind::from_tag(tag).ok());
        kind.map_or(Layout::Image, Layout::Values)
    }

    /// Whether some of it is in a codec that zstd would beat.
    pub(crate) fn has_light_text(&self) -> bool {
        [Scheme::Tokens, Scheme::Lz4, Scheme::Snappy]
            .into_iter()
            .any(|scheme| self.encoding().has(scheme))
    }

    /// The length of the `scratch` that [`Self::decompress`] needs.
    pub(crate) fn scratch_bytes(&self) -> usize {
        self.summary.scratch_bytes
    }

    /// The heap that [`Self::decompress`] takes while it runs.
    pub(crate) fn heap_bytes(&self) -> usize {
        if self.encoding().has(Scheme::Zstd) { general::ZSTD_DECOMPRESSION_HEAP } else { 0 }
    }

    /// A rough decoding time, good for ranking.
    pub(crate) fn decode_nanos(&self) -> usize {
        let codec = if self.encoding().has(Scheme::Zstd) { Codec::Zstd } else { Codec::Lz4 };
        decode_nanos(self.plain_len, self.summary.slow_bytes, codec)
    }

    /// Writes every byte of `plain`, which has `plain_len` of them. Both slices are 64-byte aligned.
    pub(crate) fn decompress(&self, plain: &mut [u8], scratch: &mut [u8]) -> Result<()> {
        match self.id {
            FrameId::Lz4 => Codec::Lz4.decompress(self.body, plain),
            FrameId::Zstd => Codec::Zstd.decompress(self.body, plain),
            FrameId::Snappy => general::decompress_snappy(self.body, plain),
            FrameId::Cascade => cascade::decode(self.body, plain, scratch),
        }
    }
}
