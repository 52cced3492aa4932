//! Buffers outside a cache.

use std::fmt;
use std::io::Read;

use super::{Buffer, ColumnBuffer, Compression, Home, Need, Value, WhenFull};
use crate::error::Result;
use crate::memory::Arena;
use crate::sync::Arc;

/// Makes [`ColumnBuffer`]s that belong to no cache, on the heap or in an [`Arena`].
///
/// ```
/// use colcache::{Arena, BufferFactory, Compression};
///
/// let arena = Arena::new(64 << 20);
/// let buffers = BufferFactory::in_arena(&arena).compression(Compression::default().min_bytes(512))?;
/// let buffer = buffers.create(&[1i64, 2, 3])?;
/// assert!(arena.usage().used_bytes > 0);
/// # Ok::<(), colcache::Error>(())
/// ```
#[derive(Clone)]
pub struct BufferFactory(Arc<Home>);

impl BufferFactory {
    /// Buffers on the heap, under no budget.
    pub fn on_heap() -> Self {
        Self(Home::new(None, Compression::default(), None))
    }

    /// Buffers in `arena`. When it is full, making one fails with [`Error::Full`](crate::Error::Full),
    /// and reading one still succeeds.
    pub fn in_arena(arena: &Arena) -> Self {
        Self(Home::new(Some(arena.clone()), Compression::default(), None))
    }

    /// The same place, with other settings for the buffers made from here on.
    pub fn compression(self, compression: Compression) -> Result<Self> {
        compression.validate()?;
        Ok(Self(Home::new(self.0.arena().cloned(), compression, None)))
    }

    /// Copies a value into a new, plain buffer.
    pub fn create(&self, value: impl Value) -> Result<ColumnBuffer> {
        Buffer::create(&self.0, &[], value.contents()?, Need::Store, WhenFull::Fail).map(Into::into)
    }

    /// Reads one serialized buffer, in the form in which it was written, and nothing after it.
    ///
    /// A reader that is at its end gives [`Error::Io`](crate::Error::Io) with `UnexpectedEof`.
    pub fn read_from(&self, reader: impl Read) -> Result<ColumnBuffer> {
        Buffer::create(&self.0, &[], self.0.serialized(reader)?, Need::Store, WhenFull::Fail)
            .map(Into::into)
    }
}

impl ColumnBuffer {
    /// Copies a value into a buffer on the heap, with the default settings.
    ///
    /// A [`BufferFactory`] offers an arena and other settings, and is cheaper for many buffers.
    pub fn new(value: impl Value) -> Result<Self> {
        BufferFactory::on_heap().create(value)
    }
}

impl fmt::Debug for BufferFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferFactory")
            .field("arena", &self.0.arena())
            .field("compression", &self.0.compression)
            .finish()
    }
}
