//! Runs of bytes inside a column: raw, tokens, or the general codec, whichever is worth its time.

use std::ops::Range;

use super::stream::{Decoder, Encoder, Scratch, Workspace};
use super::{tokens, vocabulary};
use crate::codec::Codec;
use crate::codec::encoding::Scheme;
use crate::error::Result;

const MIN_COMPRESSED_BYTES: usize = 64;
/// Below this, a vocabulary and its training cost more than they save.
const MIN_TOKENS_BYTES: usize = 16 << 10;
const SAMPLE_BYTES: usize = 32 << 10;

pub(super) fn encode(encoder: &mut Encoder<'_>, text: &[u8]) {
    let (start, summary) = (encoder.out.len(), encoder.summary);
    if text.len() >= MIN_COMPRESSED_BYTES {
        encoder.summary.slow_bytes += text.len();
        if try_tokens(encoder, text) {
            return;
        }
        encoder.scheme(if encoder.codec == Codec::Zstd { Scheme::Zstd } else { Scheme::Lz4 });
        let len_at = encoder.out.len();
        encoder.length(0);
        encoder.codec.compress(text, &mut encoder.out);
        let len = encoder.out.len() - len_at - 4;
        encoder.out[len_at..][..4].copy_from_slice(&(len as u32).to_le_bytes());
        if len <= text.len() - text.len() / 8 {
            return;
        }
    }
    encoder.out.truncate(start);
    encoder.summary = summary;
    encoder.scheme(Scheme::Raw);
    encoder.bytes(text);
}

/// Writes the text as tokens if that beats LZ4 on a sample, and tells whether it did.
fn try_tokens(encoder: &mut Encoder<'_>, text: &[u8]) -> bool {
    if encoder.codec != Codec::Lz4 || text.len() < MIN_TOKENS_BYTES {
        return false;
    }
    let sample = &text[..text.len().min(SAMPLE_BYTES)];
    let start = encoder.out.len();
    Codec::Lz4.compress(sample, &mut encoder.out);
    let lz4_bytes = encoder.out.len() - start;
    encoder.out.truncate(start);
    // Tokens are too short to win against long matches. Nor do they shrink noise.
    let hopeless =
        lz4_bytes * 6 < sample.len() || (lz4_bytes > sample.len() * 7 / 8 && is_noise(sample));
    if hopeless || !encoder.may_use(Workspace::Vocabulary, vocabulary::TRAINING_HEAP) {
        return false;
    }
    // Tokens decode faster, so they may be a little larger.
    let limit = (text.len() * lz4_bytes / sample.len() * 9 / 8).min(text.len() * 7 / 8);
    tokens::encode(encoder, text, limit)
}

/// Whether most values of a byte turn up early. Hexadecimal text is noise to LZ4, but not by this.
fn is_noise(sample: &[u8]) -> bool {
    let mut seen = [false; 256];
    sample.iter().take(1024).for_each(|&byte| seen[usize::from(byte)] = true);
    seen.into_iter().filter(|&seen| seen).count() > 224
}

/// The bytes of a text that are needed.
pub(super) enum Parts {
    All,
    /// In order and apart.
    #[cfg_attr(not(feature = "arrow"), allow(dead_code, reason = "only Arrow selects rows"))]
    Some(Vec<Range<usize>>),
}

impl Parts {
    /// So many parts that they touch most groups of tokens are not worth listing.
    #[cfg(feature = "arrow")]
    pub(super) fn of(parts: impl Iterator<Item = Range<usize>>, text_len: usize) -> Self {
        let most = text_len / 1024;
        let mut parts: Vec<_> = parts.filter(|part| !part.is_empty()).take(most + 1).collect();
        if parts.len() > most {
            return Self::All;
        }
        parts.sort_unstable_by_key(|part| part.start);
        parts.dedup_by(|next, kept| {
            kept.end = if next.start <= kept.end { kept.end.max(next.end) } else { kept.end };
            next.start <= kept.end
        });
        Self::Some(parts)
    }

    pub(super) fn touch(&self, range: Range<usize>) -> bool {
        let Self::Some(parts) = self else { return true };
        parts
            .get(parts.partition_point(|part| part.end <= range.start))
            .is_some_and(|part| part.start < range.end)
    }
}

pub(super) fn decode(
    decoder: &mut Decoder<'_>,
    out: &mut [u8],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    decode_parts(decoder, out, &Parts::All, scratch)
}

/// Outside the parts, `out` may be left with anything.
pub(super) fn decode_parts(
    decoder: &mut Decoder<'_>,
    out: &mut [u8],
    parts: &Parts,
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let (codec, bytes) = match decoder.scheme()? {
        Scheme::Tokens => return tokens::decode(decoder, out, |range| parts.touch(range), scratch),
        Scheme::Raw => (None, decoder.take(out.len())?),
        Scheme::Lz4 => (Some(Codec::Lz4), decoder.sized()?),
        Scheme::Zstd => (Some(Codec::Zstd), decoder.sized()?),
        scheme => return Err(scheme.misplaced()),
    };
    match (codec, parts) {
        (Some(codec), _) if parts.touch(0..out.len()) => codec.decompress(bytes, out)?,
        (Some(_), _) => {}
        (None, Parts::All) => out.copy_from_slice(bytes),
        (None, Parts::Some(parts)) => {
            parts.iter().for_each(|part| out[part.clone()].copy_from_slice(&bytes[part.clone()]))
        }
    }
    Ok(())
}
