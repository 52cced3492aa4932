//! Runs of bytes inside a column: raw, tokens, or the general codec, whichever is worth its time.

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

pub(super) fn decode(
    decoder: &mut Decoder<'_>,
    out: &mut [u8],
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    match decoder.scheme()? {
        Scheme::Raw => decoder.take(out.len()).map(|raw| out.copy_from_slice(raw)),
        Scheme::Tokens => tokens::decode(decoder, out, scratch),
        Scheme::Lz4 => Codec::Lz4.decompress(decoder.sized()?, out),
        Scheme::Zstd => Codec::Zstd.decompress(decoder.sized()?, out),
        scheme => Err(scheme.misplaced()),
    }
}
