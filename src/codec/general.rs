//! The codecs that take any bytes.

use super::FrameId;
use crate::error::{Error, Result};

const ZSTD_LEVEL: i32 = 3;
pub(super) const ZSTD_DECOMPRESSION_HEAP: usize = 160 << 10;

/// The codec for bytes of no known type, and for text inside typed columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// Fast. Text in typed columns uses a vocabulary of tokens where that is smaller.
    #[default]
    Lz4,
    /// Dense, and about a third of the speed.
    Zstd,
}

impl Codec {
    pub(super) fn frame_id(self) -> FrameId {
        match self {
            Self::Lz4 => FrameId::Lz4,
            Self::Zstd => FrameId::Zstd,
        }
    }

    /// An upper bound on the tables that compressing `len` bytes allocates.
    pub(super) fn compression_heap(self, len: usize) -> usize {
        match self {
            Self::Lz4 => 16 << 10,
            Self::Zstd => (48 * len + (64 << 10)).min(3 << 19),
        }
    }

    /// Appends the compressed form of `plain` to `out`.
    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) {
        const SIZED: &str = "the output has the codec's worst-case length";
        let start = out.len();
        let written = match self {
            Self::Lz4 => {
                out.resize(start + lz4_flex::block::get_maximum_output_size(plain.len()), 0);
                lz4_flex::block::compress_into(plain, &mut out[start..]).expect(SIZED)
            }
            Self::Zstd => {
                out.resize(start + zstd::zstd_safe::compress_bound(plain.len()), 0);
                // A context per call: a kept one would hold over a megabyte of the budget.
                zstd::bulk::compress_to_buffer(plain, &mut out[start..], ZSTD_LEVEL).expect(SIZED)
            }
        };
        out.truncate(start + written);
    }

    pub(super) fn decompress(self, compressed: &[u8], plain: &mut [u8]) -> Result<()> {
        match self {
            Self::Lz4 => filled("LZ4", lz4_flex::block::decompress_into(compressed, plain), plain),
            Self::Zstd => {
                filled("zstd", zstd::bulk::decompress_to_buffer(compressed, plain), plain)
            }
        }
    }
}

/// We never write Snappy, but SnappyData may have.
pub(super) fn decompress_snappy(compressed: &[u8], plain: &mut [u8]) -> Result<()> {
    filled("Snappy", snap::raw::Decoder::new().decompress(compressed, plain), plain)
}

/// A short output would leave the tail of whatever the block held before.
fn filled(codec: &str, written: Result<usize, impl std::fmt::Display>, plain: &[u8]) -> Result<()> {
    match written {
        Ok(len) if len == plain.len() => Ok(()),
        Ok(len) => Err(Error::corrupt(format!("{codec} gave {len} bytes of {}", plain.len()))),
        Err(cause) => Err(Error::corrupt(format!("{codec}: {cause}"))),
    }
}

#[cfg(test)]
mod tests {
    use zstd::zstd_safe::{CCtx, DCtx, compress_bound};

    use super::*;

    #[test]
    fn zstd_contexts_fit_what_is_charged_for_them() {
        for len in (0..24).flat_map(|shift| [1 << shift, (1 << shift) + 1]) {
            let (plain, mut frame) = (vec![7; len], Vec::with_capacity(compress_bound(len)));
            let (mut compressor, mut decompressor) = (CCtx::create(), DCtx::create());
            compressor.compress(&mut frame, &plain, ZSTD_LEVEL).unwrap();
            decompressor.decompress(&mut Vec::with_capacity(len), &frame).unwrap();
            assert!(compressor.sizeof() <= Codec::Zstd.compression_heap(len), "{len} bytes");
            assert!(decompressor.sizeof() <= ZSTD_DECOMPRESSION_HEAP);
        }
    }
}
