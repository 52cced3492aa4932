//! Runs of bytes inside a column: raw, FSST, or the general codec, whichever is worth its time.

use super::fsst;
use super::stream::{Decoder, Encoder, Workspace};
use crate::codec::Codec;
use crate::codec::encoding::Scheme;
use crate::error::Result;

const MIN_COMPRESSED_BYTES: usize = 64;
/// Below this, FSST's table and its training cost more than they save.
const MIN_FSST_BYTES: usize = 16 << 10;

pub(super) fn encode(encoder: &mut Encoder<'_>, text: &[u8]) {
    let (start, summary) = (encoder.out.len(), encoder.summary);
    if text.len() >= MIN_COMPRESSED_BYTES {
        encoder.summary.slow_bytes += text.len();
        if try_fsst(encoder, text) {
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

/// Writes the text with FSST if that beats LZ4 on a sample, and tells whether it did.
fn try_fsst(encoder: &mut Encoder<'_>, text: &[u8]) -> bool {
    if encoder.codec != Codec::Lz4 || text.len() < MIN_FSST_BYTES {
        return false;
    }
    let sample = &text[..text.len().min(fsst::PIECE_BYTES)];
    let start = encoder.out.len();
    Codec::Lz4.compress(sample, &mut encoder.out);
    let lz4_bytes = encoder.out.len() - start;
    encoder.out.truncate(start);
    // Symbols are at most 8 bytes and rarely average 4, so FSST cannot win against long matches.
    if lz4_bytes * 7 < sample.len() * 2
        || !encoder.may_use(Workspace::FsstTraining, fsst::TRAINING_HEAP)
    {
        return false;
    }
    // FSST decodes faster, so it may be a little larger.
    let limit = (text.len() * lz4_bytes / sample.len() * 9 / 8).min(text.len() * 7 / 8);
    fsst::encode(encoder, text, limit)
}

pub(super) fn decode(decoder: &mut Decoder<'_>, out: &mut [u8]) -> Result<()> {
    match decoder.scheme()? {
        Scheme::Raw => decoder.take(out.len()).map(|raw| out.copy_from_slice(raw)),
        Scheme::Fsst => fsst::decode(decoder, out),
        Scheme::Lz4 => Codec::Lz4.decompress(decoder.sized()?, out),
        Scheme::Zstd => Codec::Zstd.decompress(decoder.sized()?, out),
        scheme => Err(scheme.misplaced()),
    }
}
