//! The buffer as users hold it.

use std::fmt;
use std::io::{self, Write};

use super::{Buffer, BufferPin, Count, Home, Loan, Need, WhenFull};
use crate::error::Result;
use crate::sync::{Arc, OnceLock};

/// The form in which to [`fetch`](ColumnBuffer::fetch) a buffer's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    /// The stored bytes, plain or compressed. Nothing changes.
    Original,
    /// Plain bytes. Outside a cache they replace a compressed form. In one, the policy decides
    /// whether they do or are a temporary copy.
    Decompress,
    /// Compressed bytes, unless the buffer is not compressible or there is no room to work in.
    /// They are a temporary copy until the [state](ColumnBuffer::compression_state) is exceeded.
    Compress,
    /// As `Decompress` if the plain bytes can stay in memory. Otherwise the compressed ones.
    DecompressIfInMemory,
}

/// A handle to a column's bytes, which are plain or compressed and may change form at any time.
///
/// A handle gives no bytes: [`retain`](Self::retain) it for a [`BufferPin`] that does. Clones
/// share the buffer. Its bytes are freed as soon as they are neither the stored form of a live
/// handle nor pinned.
///
/// ```
/// use colcache::{ColumnBuffer, Fetch};
///
/// let buffer = ColumnBuffer::new((0..8192).collect::<Vec<i64>>())?;
/// for state in [2, 3, 0] {
///     assert!(buffer.fetch(Fetch::Compress)?.len() < 100);
///     assert_eq!(buffer.compression_state(), state);
/// }
/// let pin = buffer.retain()?;
/// assert_eq!(pin.as_slice::<i64>()?[8191], 8191);
/// assert_eq!((buffer.compression_state(), buffer.retain_count()), (1, 1));
/// # Ok::<(), colcache::Error>(())
/// ```
#[derive(Clone)]
pub struct ColumnBuffer(Held);

#[derive(Clone)]
enum Held {
    Copied(Buffer),
    Passed(Arc<Passed>),
}

/// A loaded value that its cache would not have kept. It is copied only if its bytes are asked for.
struct Passed {
    loan: Loan,
    home: Arc<Home>,
    copy: OnceLock<Buffer>,
}

impl Passed {
    fn copy(&self) -> Result<&Buffer> {
        if let Some(copy) = self.copy.get() {
            return Ok(copy);
        }
        // The cache has judged it not worth keeping, so it is not worth evicting for either.
        let copy = Buffer::create(
            &self.home,
            &[],
            self.loan.contents()?,
            Need::Spare,
            WhenFull::Overflow,
        )?;
        if copy.is_on_heap() {
            self.home.note(Count::HeapFallbacks);
        }
        Ok(self.copy.get_or_init(|| copy))
    }
}

impl From<Buffer> for ColumnBuffer {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(Held::Copied(buffer))
    }
}

impl ColumnBuffer {
    pub(crate) fn passed(loan: Loan, home: Arc<Home>) -> Self {
        Self(Held::Passed(Arc::new(Passed { loan, home, copy: OnceLock::new() })))
    }

    /// The loader's own value, if that is what this is.
    pub(crate) fn loan(&self) -> Option<&Loan> {
        match &self.0 {
            Held::Copied(_) => None,
            Held::Passed(passed) => Some(&passed.loan),
        }
    }

    /// The plain length, or about that if it would take a copy to know.
    pub(crate) fn weight(&self) -> usize {
        self.loan().map_or_else(|| self.plain_len(), |loan| loan.bytes)
    }

    fn buffer_if_any(&self) -> Option<&Buffer> {
        match &self.0 {
            Held::Copied(buffer) => Some(buffer),
            Held::Passed(passed) => passed.copy.get(),
        }
    }

    #[inline]
    pub(crate) fn buffer(&self) -> Result<&Buffer> {
        match &self.0 {
            Held::Copied(buffer) => Ok(buffer),
            Held::Passed(passed) => passed.copy(),
        }
    }

    /// Retains the plain bytes. This is [`fetch`](Self::fetch) with [`Fetch::Decompress`].
    ///
    /// It never fails for want of room in a cache or an arena: at worst the copy is on the heap.
    #[inline(always)]
    pub fn retain(&self) -> Result<BufferPin> {
        if let Held::Copied(buffer) = &self.0
            && let Some(pin) = buffer.pin_plain()
        {
            return Ok(pin);
        }
        self.fetch(Fetch::Decompress)
    }

    /// Retains the bytes in the form asked for.
    #[inline]
    pub fn fetch(&self, request: Fetch) -> Result<BufferPin> {
        self.buffer()?.fetch(request)
    }

    /// The number of pins on the stored bytes. Temporary copies are not counted.
    pub fn retain_count(&self) -> usize {
        self.buffer_if_any().map_or(0, Buffer::retain_count)
    }

    /// The form of the stored bytes, as one signed number:
    ///
    /// - negative: plain and not compressible, so never tried again;
    /// - zero: compressed;
    /// - positive: plain. It starts at 1, rises with each compress request, and returns to 1 when
    ///   plain bytes are asked for. Once it exceeds
    ///   [`max_consecutive`](crate::Compression::max_consecutive), the next request that finds the
    ///   plain bytes unpinned replaces them.
    #[inline]
    pub fn compression_state(&self) -> i32 {
        self.buffer().map_or(-1, Buffer::compression_state)
    }

    /// The length of the plain bytes.
    #[inline]
    pub fn plain_len(&self) -> usize {
        self.buffer().map_or_else(|_| self.weight(), Buffer::plain_len)
    }

    /// The length of the bytes in their present form.
    pub fn stored_len(&self) -> usize {
        self.buffer().map_or_else(|_| self.weight(), Buffer::stored_len)
    }

    /// Serializes the buffer in its present form; see [`BufferPin::write_to`].
    pub fn write_to(&self, writer: impl Write) -> io::Result<()> {
        self.fetch(Fetch::Original).map_err(io::Error::other)?.write_to(writer)
    }
}

impl fmt::Debug for ColumnBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.buffer_if_any().is_none() {
            return f.write_str("ColumnBuffer(uncopied)");
        }
        f.debug_struct("ColumnBuffer")
            .field("plain_len", &self.plain_len())
            .field("stored_len", &self.stored_len())
            .field("compression_state", &self.compression_state())
            .field("retain_count", &self.retain_count())
            .finish()
    }
}
