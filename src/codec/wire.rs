//! Reads little-endian fields from bytes that may end anywhere.

use crate::error::{Error, Result};
use crate::memory::MAX_BUFFER_BYTES;

pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| Error::corrupt("the bytes end too soon"))
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(bytemuck::pod_read_unaligned)
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub(crate) fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    /// A 32-bit length or count.
    #[inline]
    pub(crate) fn length(&mut self) -> Result<usize> {
        self.length_up_to(MAX_BUFFER_BYTES)
    }

    #[inline]
    pub(crate) fn length_up_to(&mut self, limit: usize) -> Result<usize> {
        match self.array().map(u32::from_le_bytes)? as usize {
            len if len <= limit => Ok(len),
            len => Err(Error::corrupt(format!("a length of {len} where at most {limit} can be"))),
        }
    }

    /// Bytes that follow their own length.
    pub(crate) fn sized(&mut self) -> Result<&'a [u8]> {
        let len = self.length()?;
        self.take(len)
    }

    pub(crate) fn finish(self) -> Result<()> {
        match self.0.len() {
            0 => Ok(()),
            extra => Err(Error::corrupt(format!("{extra} bytes follow the end"))),
        }
    }
}
