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
//! pin on the old block is unaffected and frees it when it is the last. The node is open while the
//! block is plain, so retaining that takes no lock. The lock guards swaps and all writes to the
//! state, and is never held while a codec or the keeper runs. So each change checks, when it
//! publishes, that the block it started from is still the stored one. Holding that block rules out
//! its address being reused, which makes it the generation.

use super::home::Encoded;
use super::notes::Notes;
use super::{BufferPin, Contents, Count, Fetch, Form, Home, Need, Origin, StoredBytes, WhenFull};
use crate::codec::{Frame, guess_decode_nanos};
use crate::error::{Error, Result};
use crate::memory::{Arena, Block, Header, Lifetime, Locked, Node};
use crate::sync::hint::AtomicU8;
use crate::sync::{Arc, AtomicI16, Ordering};

const INCOMPRESSIBLE: i16 = -1;
const COMPRESSED: i16 = 0;
const FRESH: i16 = 1;

/// What a [`ColumnBuffer`](super::ColumnBuffer) nearly always is, and what a keeper holds.
#[derive(Clone)]
pub(crate) struct Buffer(Node<Inner>);

/// Any more would take a node with a short label past one cache line.
pub(super) struct Inner {
    home: Arc<Home>,
    notes: Notes,
    plain_len: u32,
    state: AtomicI16,
    origin: Origin,
    /// Nanoseconds that being plain saves a read, per 128 extra bytes. A guess until compressed.
    worth: AtomicU8,
}

/// How urgently the keeper wants an idle buffer compressed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pressure {
    /// Only once the count is exceeded. Until then, raise it.
    Soft,
    Hard,
}

impl Buffer {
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
        let stored = Block::new(bytes);
        home.enter(&stored, plain_len, state == COMPRESSED);
        let inner = Inner {
            home: home.clone(),
            notes: Notes::default(),
            plain_len: plain_len as u32,
            state: AtomicI16::new(state),
            origin,
            worth: AtomicU8::new(worth),
        };
        Ok(Self(Node::new(node, inner, stored, state != COMPRESSED)))
    }

    #[inline]
    pub(crate) fn fetch(&self, request: Fetch) -> Result<BufferPin> {
        match request {
            Fetch::Original => Ok(self.pin_stored()),
            Fetch::Compress => self.compress(),
            Fetch::Decompress | Fetch::DecompressIfInMemory => {
                self.pin_plain().map_or_else(|| self.decompress(request), Ok)
            }
        }
    }

    pub(crate) fn retain_count(&self) -> usize {
        self.0.lock().pin_count()
    }

    #[inline]
    pub(crate) fn compression_state(&self) -> i32 {
        self.state().into()
    }

    #[inline]
    pub(crate) fn plain_len(&self) -> usize {
        self.inner().plain_len as usize
    }

    pub(crate) fn stored_len(&self) -> usize {
        self.0.lock().bytes().len()
    }

    /// One step of maintenance. Unlike a compress request, it encodes only to replace.
    /// Returns false if it tried to encode and could not.
    pub(crate) fn compress_idle(&self, pressure: Pressure) -> Result<bool> {
        let stored = self.0.lock();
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
        let stored = self.0.lock();
        if self.state() < FRESH {
            return Ok(self.pin(&stored));
        }
        Ok(self.encode(stored)?.unwrap_or_else(|| self.pin_stored()))
    }

    /// Compresses the stored, plain bytes, and replaces them if the count and the pins allow it.
    fn encode(&self, stored: Locked<'_, Inner>) -> Result<Option<BufferPin>> {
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
                let stored = self.0.lock();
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

        let mut stored = self.0.lock();
        let current = stored.is_same(&plain) && self.state() >= FRESH;
        if current
            && lifetime == Lifetime::Stored
            && self.is_count_exceeded()
            && stored.pin_count() == 0
            && self.replace(&mut stored, frame, COMPRESSED)
        {
            inner.home.note(Count::CompressionsReplaced);
        } else {
            if current {
                self.set_state(&stored, self.state().saturating_add(1));
            }
            inner.home.note(Count::CompressionsSkipped);
        }
        Ok(Some(pin))
    }

    fn decompress(&self, request: Fetch) -> Result<BufferPin> {
        let compressed = self.pin_stored();
        if !compressed.is_compressed() {
            self.reset_count();
            return Ok(compressed);
        }
        let home = &self.inner().home;
        let frame = Frame::parse(&compressed)?;
        let allocate =
            |lifetime, when_full| home.allocate(frame.plain_len, lifetime, Need::Decode, when_full);

        if home.wants_plain(self) {
            match allocate(Lifetime::Stored, WhenFull::Fail) {
                Err(Error::Full { .. }) => {}
                space => {
                    let plain = home.decode(&frame, space?, Need::Decode)?;
                    let mut stored = self.0.lock();
                    if stored.is_same(compressed.block())
                        && self.replace(&mut stored, plain.clone(), FRESH)
                    {
                        home.note(Count::DecompressionsReplaced);
                        return Ok(self.pin(&stored));
                    }
                    home.note(Count::DecompressionsSkipped);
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

    /// Fails if a reader has just pinned the plain bytes. The caller holds both blocks too, so
    /// neither is freed under the lock.
    fn replace(&self, stored: &mut Locked<'_, Inner>, block: Block, state: i16) -> bool {
        let Some(old) = stored.swap(block, state != COMPRESSED) else { return false };
        let home = &self.inner().home;
        home.enter(stored, self.plain_len(), state == COMPRESSED);
        home.leave(&old, self.plain_len(), state != COMPRESSED);
        self.set_state(stored, state);
        true
    }

    #[inline(always)]
    pub(super) fn pin_plain(&self) -> Option<BufferPin> {
        let pin = BufferPin::stored(self.0.pin_if_open()?);
        if self.state() > FRESH {
            self.reset_count();
        }
        Some(pin)
    }

    #[cold]
    fn reset_count(&self) {
        let stored = self.0.lock();
        if self.state() > FRESH {
            self.set_state(&stored, FRESH);
        }
    }

    fn pin_stored(&self) -> BufferPin {
        self.pin(&self.0.lock())
    }

    fn pin(&self, stored: &Locked<'_, Inner>) -> BufferPin {
        self.0.pin_if_open().map_or_else(|| BufferPin::new(stored, true), BufferPin::stored)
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
    fn set_state(&self, _proof_of_lock: &Locked<'_, Inner>, state: i16) {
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
impl Buffer {
    #[inline]
    pub(crate) fn label(&self) -> &[u8] {
        self.0.label()
    }

    #[inline]
    pub(crate) fn notes(&self) -> &Notes {
        &self.inner().notes
    }

    pub(crate) fn home(&self) -> &Arc<Home> {
        &self.inner().home
    }

    pub(crate) fn stored_bytes(&self) -> StoredBytes {
        let stored = self.0.lock();
        let form = Form { origin: self.inner().origin, compressed: self.state() == COMPRESSED };
        // Not through the node, which would keep the keeper alive from inside its own queue.
        let pin = BufferPin::new(&stored, form.compressed);
        StoredBytes { pin, form, compressible: self.state() >= FRESH }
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
            copy.set_state(&copy.0.lock(), INCOMPRESSIBLE);
        }
        Ok(copy)
    }

    /// What a plain buffer would take if it were compressed. It evicts nothing to find out.
    pub(crate) fn trial_len(&self) -> Option<usize> {
        let stored = self.stored_bytes();
        stored.compressible.then(|| self.home().trial_len(&stored.pin, stored.form.origin))?
    }

    pub(crate) fn handle_count(&self) -> usize {
        self.0.owner_count()
    }

    pub(crate) fn is_on_heap(&self) -> bool {
        self.0.is_on_heap() || self.0.lock().is_on_heap()
    }

    /// Whether it decodes at under about 8 GB/s, as text does and numbers do not.
    pub(crate) fn is_slow_to_code(&self) -> bool {
        self.worth() > worth(1, 8)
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

impl Header for Inner {
    #[inline]
    fn arena(&self) -> Option<&Arena> {
        self.home.arena()
    }

    #[inline]
    fn open_len(&self) -> usize {
        self.plain_len as usize
    }

    fn end(self, stored: Block) {
        let compressed = self.state.load(Ordering::Relaxed) == COMPRESSED;
        self.home.leave(&stored, self.plain_len as usize, compressed);
    }
}

#[cfg(test)]
mod tests;
