//! The settings that decide when and how buffers are compressed.

use crate::codec::Codec;
use crate::error::{Error, Result};

/// When and how buffers are compressed.
///
/// ```
/// use colcache::{Codec, Compression};
///
/// let dense = Compression::default().codec(Codec::Zstd).max_ratio(0.9);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Compression {
    pub(crate) codec: Codec,
    pub(super) typed: bool,
    min_bytes: usize,
    max_ratio: f64,
    pub(super) max_consecutive: u8,
}

impl Default for Compression {
    fn default() -> Self {
        Self {
            codec: Codec::default(),
            typed: true,
            min_bytes: 2048,
            max_ratio: 0.75,
            max_consecutive: Self::MAX_CONSECUTIVE_COMPRESSIONS,
        }
    }
}

impl Compression {
    /// The default for [`max_consecutive`](Self::max_consecutive).
    pub const MAX_CONSECUTIVE_COMPRESSIONS: u8 = 2;

    /// The codec for untyped bytes and for text. The default is LZ4.
    pub fn codec(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    /// Whether arrays and slices of numbers get the typed encodings, as they do by default.
    /// Without them everything goes through [`codec`](Self::codec).
    pub fn typed(self, typed: bool) -> Self {
        Self { typed, ..self }
    }

    /// Shorter buffers are not compressible. The default is 2,048, and `usize::MAX` turns
    /// compression off.
    pub fn min_bytes(self, min_bytes: usize) -> Self {
        Self { min_bytes, ..self }
    }

    /// A buffer that does not shrink to this share of its length is not compressible. The default
    /// is 0.75, and `f64::INFINITY` accepts any result.
    pub fn max_ratio(self, max_ratio: f64) -> Self {
        Self { max_ratio, ..self }
    }

    /// The compressed form replaces the plain one once the
    /// [state](crate::ColumnBuffer::compression_state) exceeds this. With 0, the first compress
    /// request replaces.
    pub fn max_consecutive(self, max_consecutive: u8) -> Self {
        Self { max_consecutive, ..self }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.max_ratio >= 0.0 {
            return Ok(());
        }
        Err(Error::InvalidSetting(format!(
            "max_ratio is {}, but must be 0 or more",
            self.max_ratio
        )))
    }

    pub(super) fn is_worth_trying(&self, plain_len: usize) -> bool {
        plain_len >= self.min_bytes.max(1)
    }

    pub(super) fn is_worth_keeping(&self, compressed_len: usize, plain_len: usize) -> bool {
        compressed_len as f64 <= plain_len as f64 * self.max_ratio
    }
}
