//! The state machine through which every change of form goes.
//!
//! ```text
//!            compress     compress     compress, unpinned
//!        1 ----------> 2 ----------> 3 ------------------> 0
//!        ^-------------+-------------+---------------------+   decompress
//!        any positive state ---> -1                            a poor ratio
//! ```
//!
//! A buffer has one *stored* block. Changing form swaps in another; it never touches bytes, so a
//! pin on the old block is unaffected and frees it when it is the last. The lock guards the stored
//! block and all writes to the state, and is never held while a codec or the keeper runs. So each
//! change checks, when it publishes, that the block it started from is still the stored one.
//! Holding that block rules out its address being reused, which makes it the generation.

use std::io::{self, Write};
use std::{fmt, mem};

use super::home::Encoded;
use super::{BufferPin, Contents, Count, Form, Home, Need, Origin, StoredBytes, WhenFull};
use crate::codec::{Frame, guess_decode_nanos};
use crate::error::{Error, Result};
use crate::memory::{Block, Lifetime};
use crate::sync::hint::{AtomicBool, AtomicU8, AtomicU32};
use crate::sync::{Arc, AtomicI16, Mutex, MutexGuard, Ordering};

const INCOMPRESSIBLE: i16 = -1;
const COMPRESSED: i16 = 0;
const FRESH: i16 = 1;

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
pub struct ColumnBuffer(Block<Inner>);

struct Inner {
    stored: Mutex<Block>,
    home: Arc<Home>,
    notes: Notes,
    plain_len: u32,
    state: AtomicI16,
    origin: Origin,
    /// Nanoseconds that being plain saves a read, per 128 extra bytes. A guess until compressed.
    worth: AtomicU8,
}

/// The keeper's own words about a buffer. Keeping them here spares each entry an allocation.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) usage: AtomicU32,
    pub(crate) place_in_policy: AtomicU32,
    pub(crate) place_in_source: AtomicU32,
    /// Whether it is worth a place on the disk even if it is asked for only once.
    pub(crate) wanted: AtomicBool,
}

/// How urgently the keeper wants an idle buffer compressed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pressure {
    /// Only once the count is exceeded. Until then, raise it.
    Soft,
    Hard,
}

impl ColumnBuffer {
    /// Makes a buffer. `label` is how its keeper knows it, and is kept beside the handle's count.
    pub(crate) fn create(
        home: &Arc<Home>,
        label: &[u8],
        contents: Contents<'_>,
        need: Need,
        when_full: WhenFull,
    ) -> Result<Self> {
        let Contents { len, write } = contents;
        let mut bytes = home.allocate(len, Lifetime::Stored, need, when_full)?;
        let mut node = home.allocate(label.len(), Lifetime::Stored, need, when_full)?;
        let Form { origin, compressed } = write(&mut bytes)?;
        node.copy_from_slice(label);

        let frame = compressed.then(|| Frame::parse(&bytes)).transpose()?;
        let (plain_len, state, worth) = match &frame {
            Some(frame) => (frame.plain_len, COMPRESSED, frame_worth(frame, len)),
            None if home.compression.is_worth_trying(len) => {
                let nanos = guess_decode_nanos(&bytes, home.layout(origin), home.compression.codec);
                (len, FRESH, worth(nanos, len - len / 4))
            }
            None => (len, INCOMPRESSIBLE, 0),
        };
        let stored = bytes.freeze(());
        home.enter(&stored, plain_len, state == COMPRESSED);
        Ok(Self(node.freeze(Inner {
            stored: Mutex::new(stored),
            home: home.clone(),
            notes: Notes::default(),
            plain_len: plain_len as u32,
            state: AtomicI16::new(state),
            origin,
            worth: AtomicU8::new(worth),
        })))
    }

    /// Retains the plain bytes. This is [`fetch`](Self::fetch) with [`Fetch::Decompress`].
    ///
    /// It never fails for want of room in a cache or an arena: at worst the copy is on the heap.
    #[inline]
    pub fn retain(&self) -> Result<BufferPin> {
        self.fetch(Fetch::Decompress)
    }

    /// Retains the bytes in the form asked for.
    #[inline]
    pub fn fetch(&self, request: Fetch) -> Result<BufferPin> {
        match request {
            Fetch::Original => Ok(self.pin_stored()),
            Fetch::Compress => self.compress(),
            Fetch::Decompress | Fetch::DecompressIfInMemory => {
                let pin = self.pin_for_reading(&self.inner().stored.lock());
                if pin.is_compressed() { self.decompress(pin, request) } else { Ok(pin) }
            }
        }
    }

    /// The number of pins on the stored bytes. Temporary copies are not counted.
    pub fn retain_count(&self) -> usize {
        self.inner().stored.lock().pin_count()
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
        self.state().into()
    }

    /// The length of the plain bytes.
    #[inline]
    pub fn plain_len(&self) -> usize {
        self.inner().plain_len as usize
    }

    /// The length of the bytes in their present form.
    pub fn stored_len(&self) -> usize {
        self.inner().stored.lock().bytes().len()
    }

    /// Serializes the buffer in its present form; see [`BufferPin::write_to`].
    pub fn write_to(&self, writer: impl Write) -> io::Result<()> {
        self.pin_stored().write_to(writer)
    }

    /// One step of maintenance. Unlike a compress request, it encodes only to replace.
    /// Returns false if it tried to encode and could not.
    pub(crate) fn compress_idle(&self, pressure: Pressure) -> Result<bool> {
        let stored = self.inner().stored.lock();
        if self.state() < FRESH || stored.pin_count() > 0 {
            return Ok(true);
        }
        if !self.is_count_exceeded() {
            if pressure == Pressure::Soft {
                self.set_state(&stored, self.state() + 1);
                return Ok(true);
            }
            self.set_state(&stored, self.count_limit() + 1);
        }
        self.encode(stored).map(|frame| frame.is_some())
    }

    fn compress(&self) -> Result<BufferPin> {
        let stored = self.inner().stored.lock();
        if self.state() < FRESH {
            return Ok(self.pin(&stored));
        }
        Ok(self.encode(stored)?.unwrap_or_else(|| self.pin_stored()))
    }

    /// Compresses the stored, plain bytes, and replaces them if the count and the pins allow it.
    fn encode(&self, stored: MutexGuard<'_, Block>) -> Result<Option<BufferPin>> {
        let inner = self.inner();
        // An owner and not a pin: compressing is not use, and must not hold off another compressor.
        let plain = stored.clone();
        let lifetime = if self.is_count_exceeded() { Lifetime::Stored } else { Lifetime::Brief };
        drop(stored);

        let frame = match inner.home.encode(
            plain.bytes(),
            inner.origin,
            inner.home.compression.codec,
            lifetime,
        )? {
            Encoded::Frame(frame) => frame,
            Encoded::NoRoom => return Ok(None),
            Encoded::NotWorthKeeping => {
                inner.home.note(Count::CompressionsRejected);
                let stored = inner.stored.lock();
                if stored.is_same(&plain) {
                    self.set_state(&stored, INCOMPRESSIBLE);
                }
                return Ok(None);
            }
        };
        inner.worth.store(
            frame_worth(&Frame::parse(frame.bytes())?, frame.bytes().len()),
            Ordering::Relaxed,
        );
        let pin = BufferPin::new(&frame, true);

        let mut stored = inner.stored.lock();
        let current = stored.is_same(&plain) && self.state() >= FRESH;
        if current
            && lifetime == Lifetime::Stored
            && self.is_count_exceeded()
            && stored.pin_count() == 0
        {
            self.replace(&mut stored, frame, COMPRESSED);
            inner.home.note(Count::CompressionsReplaced);
        } else {
            if current {
                self.set_state(&stored, self.state().saturating_add(1));
            }
            inner.home.note(Count::CompressionsSkipped);
        }
        Ok(Some(pin))
    }

    fn decompress(&self, compressed: BufferPin, request: Fetch) -> Result<BufferPin> {
        let Inner { home, stored, .. } = self.inner();
        let frame = Frame::parse(&compressed)?;
        let allocate =
            |lifetime, when_full| home.allocate(frame.plain_len, lifetime, Need::Decode, when_full);

        if home.wants_plain(self) {
            match allocate(Lifetime::Stored, WhenFull::Fail) {
                Err(Error::Full { .. }) => {}
                space => {
                    let plain = home.decode(&frame, space?, Need::Decode)?;
                    let mut stored = stored.lock();
                    if stored.is_same(compressed.block()) {
                        self.replace(&mut stored, plain.clone(), FRESH);
                        home.note(Count::DecompressionsReplaced);
                    } else {
                        home.note(Count::DecompressionsSkipped);
                    }
                    return Ok(BufferPin::new(&plain, false));
                }
            }
        }
        if request == Fetch::DecompressIfInMemory {
            return Ok(compressed);
        }
        let plain =
            home.decode(&frame, allocate(Lifetime::Brief, WhenFull::Overflow)?, Need::Decode)?;
        home.note(Count::DecompressionsSkipped);
        Ok(BufferPin::new(&plain, false))
    }

    /// The caller holds the old block too, so it is not freed under the lock.
    fn replace(&self, stored: &mut MutexGuard<'_, Block>, block: Block, state: i16) {
        let home = &self.inner().home;
        home.enter(&block, self.plain_len(), state == COMPRESSED);
        home.leave(&mem::replace(stored, block), self.plain_len(), state != COMPRESSED);
        self.set_state(stored, state);
    }

    fn pin_stored(&self) -> BufferPin {
        self.pin(&self.inner().stored.lock())
    }

    #[inline]
    fn pin_for_reading(&self, stored: &MutexGuard<'_, Block>) -> BufferPin {
        if self.state() > FRESH {
            self.set_state(stored, FRESH);
        }
        self.pin(stored)
    }

    #[inline]
    fn pin(&self, stored: &MutexGuard<'_, Block>) -> BufferPin {
        BufferPin::new(stored, self.state() == COMPRESSED)
    }

    #[inline]
    fn inner(&self) -> &Inner {
        self.0.header()
    }

    /// Exact under the lock, and a hint without it.
    #[inline]
    fn state(&self) -> i16 {
        self.inner().state.load(Ordering::Relaxed)
    }

    #[inline]
    fn set_state(&self, _proof_of_lock: &MutexGuard<'_, Block>, state: i16) {
        self.inner().state.store(state, Ordering::Relaxed);
    }

    fn count_limit(&self) -> i16 {
        self.inner().home.compression.max_consecutive.into()
    }

    fn is_count_exceeded(&self) -> bool {
        self.state() > self.count_limit()
    }
}

/// What a keeper may know of a buffer.
impl ColumnBuffer {
    #[inline]
    pub(crate) fn label(&self) -> &[u8] {
        self.0.bytes()
    }

    #[inline]
    pub(crate) fn notes(&self) -> &Notes {
        &self.inner().notes
    }

    pub(crate) fn home(&self) -> &Arc<Home> {
        &self.inner().home
    }

    pub(crate) fn stored_bytes(&self) -> StoredBytes {
        let stored = self.inner().stored.lock();
        let form = Form { origin: self.inner().origin, compressed: self.state() == COMPRESSED };
        StoredBytes { pin: self.pin(&stored), form, compressible: self.state() >= FRESH }
    }

    /// The same buffer at new addresses, if there is room to spare. It calls no keeper.
    pub(crate) fn moved(&self) -> Result<Self> {
        let stored = self.stored_bytes();
        let copy = Self::create(
            self.home(),
            self.label(),
            stored.contents(),
            Need::Spare,
            WhenFull::Fail,
        )?;
        if !stored.compressible && !stored.form.compressed {
            copy.set_state(&copy.inner().stored.lock(), INCOMPRESSIBLE);
        }
        Ok(copy)
    }

    pub(crate) fn handle_count(&self) -> usize {
        self.0.owner_count()
    }

    pub(crate) fn is_on_heap(&self) -> bool {
        self.0.is_on_heap() || self.inner().stored.lock().is_on_heap()
    }

    pub(crate) fn worth(&self) -> u8 {
        self.inner().worth.load(Ordering::Relaxed)
    }

    #[cfg(feature = "arrow")]
    pub(crate) fn origin(&self) -> Origin {
        self.inner().origin
    }
}

fn frame_worth(frame: &Frame<'_>, frame_len: usize) -> u8 {
    worth(frame.decode_nanos(), frame.plain_len.saturating_sub(frame_len))
}

fn worth(decode_nanos: usize, extra_bytes: usize) -> u8 {
    (decode_nanos * 128 / extra_bytes.max(1)).clamp(1, u8::MAX.into()) as u8
}

impl Drop for Inner {
    fn drop(&mut self) {
        let compressed = self.state.load(Ordering::Relaxed) == COMPRESSED;
        self.home.leave(self.stored.get_mut(), self.plain_len as usize, compressed);
    }
}

impl fmt::Debug for ColumnBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColumnBuffer")
            .field("plain_len", &self.plain_len())
            .field("stored_len", &self.stored_len())
            .field("compression_state", &self.compression_state())
            .field("retain_count", &self.retain_count())
            .finish()
    }
}
