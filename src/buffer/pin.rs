//! The only road to a buffer's bytes.

use std::io::{self, Write};
use std::ops::Deref;
use std::{any, fmt};

use bytemuck::Pod;

use super::column::Inner;
use super::serialized;
use crate::codec::{Encoding, Frame};
use crate::error::{Error, Result};
use crate::memory::{Block, BlockPin, NodePin};

/// A retained buffer's bytes. Cloning retains them again, and dropping releases.
///
/// The bytes start at position 0, are 64-byte aligned, and never change or move. They outlive
/// eviction, overwriting and the cache itself, and count against the budget until released.
pub struct BufferPin(Hold);

enum Hold {
    /// A buffer's plain, stored bytes.
    Stored(NodePin<Inner>),
    Plain(BlockPin),
    Compressed(BlockPin),
}

impl BufferPin {
    #[inline]
    pub(super) fn new(block: &Block, compressed: bool) -> Self {
        Self(if compressed { Hold::Compressed(block.pin()) } else { Hold::Plain(block.pin()) })
    }

    #[inline]
    pub(super) fn stored(pin: NodePin<Inner>) -> Self {
        Self(Hold::Stored(pin))
    }

    #[inline]
    pub(super) fn block(&self) -> &Block {
        match &self.0 {
            Hold::Stored(pin) => pin.block(),
            Hold::Plain(pin) | Hold::Compressed(pin) => pin.block(),
        }
    }

    /// Whether these are compressed bytes, which begin with their compression header.
    #[inline]
    pub fn is_compressed(&self) -> bool {
        matches!(self.0, Hold::Compressed(_))
    }

    /// How these bytes are encoded.
    pub fn encoding(&self) -> Encoding {
        let frame = self.is_compressed().then(|| Frame::parse(self).ok()).flatten();
        frame.map(|frame| frame.encoding()).unwrap_or_default()
    }

    /// The plain bytes as values of `T`.
    ///
    /// Fails if they are compressed, or are not a whole number of values.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> Result<&[T]> {
        let name = any::type_name::<T>();
        if self.is_compressed() {
            return Err(Error::WrongType(format!("compressed bytes cannot be viewed as {name}")));
        }
        bytemuck::try_cast_slice(self).map_err(|cause| {
            Error::WrongType(format!("{} bytes cannot be viewed as {name}: {cause}", self.len()))
        })
    }

    /// Writes an 8-byte header and then these bytes, with no copy in between.
    pub fn write_to(&self, writer: impl Write) -> io::Result<()> {
        serialized::write(writer, self, self.is_compressed())
    }
}

impl Clone for BufferPin {
    #[inline]
    fn clone(&self) -> Self {
        match &self.0 {
            Hold::Stored(pin) => Self::stored(pin.clone()),
            _ => Self::new(self.block(), self.is_compressed()),
        }
    }
}

impl Deref for BufferPin {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Hold::Stored(pin) => pin.bytes(),
            _ => self.block().bytes(),
        }
    }
}

impl AsRef<[u8]> for BufferPin {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for BufferPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferPin")
            .field("len", &self.len())
            .field("encoding", &self.encoding())
            .finish()
    }
}
