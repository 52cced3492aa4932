//! What a family of buffers shares: where their memory comes from, their settings and their counts.

use std::io::Read;

use super::{Buffer, Compression, Contents, Origin, serialized};
use crate::codec::{self, Codec, FRAME_HEADER_BYTES, Frame, Layout, Necessity};
use crate::error::{Error, Result};
use crate::memory::{
    Arena, Block, BlockSpace, Charge, Control, Lifetime, MAX_BUFFER_BYTES, Space, free_scratch,
};
use crate::sync::{Arc, Tally};

/// The cache's say in the life of its buffers. It is never called with a lock held.
///
/// A handle outlives the call that returned it, so decoding it later must be able to make room.
pub(crate) trait Keeper: Send + Sync {
    /// Frees something, because the arena refused `bytes`. Returns false if it cannot help.
    fn relieve(&self, home: &Home, bytes: usize, need: Need) -> bool;

    /// Whether this compressed buffer's decoded copy should replace it. If so, there is room.
    fn wants_plain(&self, buffer: &Buffer) -> bool;
}

/// What the arena refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// A new value, or the bookkeeping for it.
    Store,
    /// A decoded copy.
    Decode,
    /// Space for compressing, which cannot itself be found by compressing.
    Encode,
    /// Something that is not worth freeing anything for.
    Spare,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Fail,
    /// Use the heap, outside the budget.
    Overflow,
}

#[derive(Clone, Copy)]
pub(crate) enum Count {
    PlainBytes,
    CompressedBytes,
    /// The plain length of the buffers that are compressed.
    CompressedPlainBytes,
    CompressionsReplaced,
    CompressionsSkipped,
    CompressionsRejected,
    DecompressionsReplaced,
    DecompressionsSkipped,
    HeapFallbacks,
}

/// The outcome of an attempt to compress.
pub(super) enum Encoded {
    Frame(Block),
    NotWorthKeeping,
    NoRoom,
}

pub(crate) struct Home {
    /// Without one, buffers live on the heap.
    arena: Option<Arena>,
    pub(super) compression: Compression,
    keeper: Option<Arc<dyn Keeper>>,
    pub(super) counts: Tally<{ Count::HeapFallbacks as usize + 1 }>,
}

impl Home {
    pub(crate) fn new(
        arena: Option<Arena>,
        compression: Compression,
        keeper: Option<Arc<dyn Keeper>>,
    ) -> Arc<Self> {
        Arc::new(Self { arena, compression, keeper, counts: Tally::default() })
    }

    #[inline]
    pub(super) fn arena(&self) -> Option<&Arena> {
        self.arena.as_ref()
    }

    pub(crate) fn count(&self, count: Count) -> u64 {
        self.counts.total(count as usize)
    }

    pub(crate) fn note(&self, event: Count) {
        self.counts.row().add(event as usize, 1);
    }

    pub(crate) fn may_compress(&self, len: usize) -> bool {
        self.compression.is_worth_trying(len)
    }

    /// A buffer on its own always keeps what it decodes.
    pub(super) fn wants_plain(&self, buffer: &Buffer) -> bool {
        self.keeper.as_ref().is_none_or(|keeper| keeper.wants_plain(buffer))
    }

    /// The contents of the serialized buffer that `reader` is about to give.
    pub(crate) fn serialized<'a>(&self, reader: impl Read + 'a) -> Result<Contents<'a>> {
        serialized::read(reader, self.arena.is_none())
    }

    /// Runs a request for `bytes` of the arena again and again, while the keeper can free more.
    pub(crate) fn with_room<T>(
        &self,
        bytes: usize,
        need: Need,
        mut request: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        loop {
            match (request(), &self.keeper) {
                (Err(Error::Full { .. }), Some(keeper))
                    if need != Need::Spare && keeper.relieve(self, bytes, need) => {}
                (outcome, _) => return outcome,
            }
        }
    }

    pub(super) fn allocate<C: Control>(
        &self,
        len: usize,
        lifetime: Lifetime,
        need: Need,
        when_full: WhenFull,
    ) -> Result<Space<C>> {
        let Some(arena) = &self.arena else { return Space::on_heap(len, None) };
        match self.with_room(len, need, || Space::in_arena(arena, len, lifetime)) {
            Err(Error::Full { .. }) if when_full == WhenFull::Overflow => {
                Space::on_heap(len, Some(arena))
            }
            outcome => outcome,
        }
    }

    /// Decodes a frame into `plain`.
    pub(super) fn decode(
        &self,
        frame: &Frame<'_>,
        mut plain: BlockSpace,
        need: Need,
    ) -> Result<Block> {
        self.with_scratch(frame, frame.scratch_bytes(), need, |scratch| {
            frame.decompress(&mut plain, scratch)
        })?;
        if plain.is_overflow() {
            self.note(Count::HeapFallbacks);
        }
        Ok(Block::new(plain))
    }

    /// Reads a frame, with `len` bytes of scratch space.
    pub(crate) fn with_scratch<T>(
        &self,
        frame: &Frame<'_>,
        len: usize,
        need: Need,
        read: impl FnOnce(&mut [u8]) -> Result<T>,
    ) -> Result<T> {
        // A read succeeds whatever the budget, so the codec's small context is used even unpaid.
        let mut context = self
            .arena
            .as_ref()
            .filter(|_| frame.heap_bytes() > 0)
            .map(|arena| arena.charge(Lifetime::Brief));
        if let Some(context) = &mut context {
            let _ =
                self.with_room(frame.heap_bytes(), need, || context.raise_to(frame.heap_bytes()));
        }
        if len == 0 {
            return read(&mut []);
        }
        let mut scratch: BlockSpace =
            self.allocate(len, Lifetime::Brief, need, WhenFull::Overflow)?;
        read(&mut scratch)
    }

    /// What the codecs are told that the bytes hold.
    pub(super) fn layout(&self, origin: Origin) -> Layout {
        match origin {
            _ if !self.compression.typed => Layout::Opaque,
            Origin::Plain(layout) => layout,
            Origin::Arrow => Layout::Image,
        }
    }

    pub(super) fn encode(
        &self,
        plain: &[u8],
        origin: Origin,
        codec: Codec,
        lifetime: Lifetime,
    ) -> Result<Encoded> {
        let mut heap = self.arena.as_ref().map(|arena| arena.charge(Lifetime::Brief));
        let grant = &mut |bytes, necessity| {
            heap.as_mut().is_none_or(|heap| self.grant(heap, bytes, necessity))
        };
        let Some(frame) = codec::compress(plain, self.layout(origin), codec, grant) else {
            return Ok(Encoded::NoRoom);
        };
        if let Some(heap) = &mut heap {
            heap.lower_to(frame.capacity());
        }
        let encoded = self.keep(&frame, plain.len(), lifetime);
        free_scratch(frame);
        encoded
    }

    pub(super) fn trial_len(&self, plain: &[u8], origin: Origin) -> Option<usize> {
        let mut heap = self.arena.as_ref()?.charge(Lifetime::Brief);
        let grant = &mut |bytes, _| heap.raise_to(heap.bytes() + bytes).is_ok();
        let frame = codec::compress(plain, self.layout(origin), self.compression.codec, grant)?;
        let len =
            if self.is_worth_keeping(&frame, plain.len()) { frame.len() } else { plain.len() };
        free_scratch(frame);
        Some(len)
    }

    fn is_worth_keeping(&self, frame: &[u8], plain_len: usize) -> bool {
        frame.len() <= MAX_BUFFER_BYTES
            && self.compression.is_worth_keeping(frame.len() - FRAME_HEADER_BYTES, plain_len)
    }

    fn keep(&self, frame: &[u8], plain_len: usize, lifetime: Lifetime) -> Result<Encoded> {
        if !self.is_worth_keeping(frame, plain_len) {
            return Ok(Encoded::NotWorthKeeping);
        }
        match self.allocate(frame.len(), lifetime, Need::Encode, WhenFull::Fail) {
            Ok(mut space) => {
                space.copy_from_slice(frame);
                Ok(Encoded::Frame(Block::new(space)))
            }
            Err(Error::Full { .. }) => Ok(Encoded::NoRoom),
            Err(error) => Err(error),
        }
    }

    /// Adds `bytes` to an encoder's heap. Compressing is meant to save memory, so it may evict
    /// only for a modest share of the budget; beyond that it takes what is free or goes without.
    fn grant(&self, heap: &mut Charge, bytes: usize, necessity: Necessity) -> bool {
        let (total, budget) = (heap.bytes() + bytes, self.arena.as_ref().map_or(0, Arena::budget));
        let may_evict = match necessity {
            Necessity::Required => total <= budget / 4,
            Necessity::Optional => bytes <= budget / 16,
        };
        match may_evict {
            true => self.with_room(total, Need::Encode, || heap.raise_to(total)).is_ok(),
            false => heap.raise_to(total).is_ok(),
        }
    }

    /// Adds a stored form to the gauges.
    pub(super) fn enter(&self, stored: &Block, plain_len: usize, compressed: bool) {
        let row = self.counts.row();
        Self::shares(stored, plain_len, compressed, |count, bytes| {
            _ = row.add(count as usize, bytes)
        });
    }

    pub(super) fn leave(&self, stored: &Block, plain_len: usize, compressed: bool) {
        let row = self.counts.row();
        Self::shares(stored, plain_len, compressed, |count, bytes| {
            row.subtract(count as usize, bytes)
        });
    }

    fn shares(stored: &Block, plain_len: usize, compressed: bool, apply: impl Fn(Count, usize)) {
        match (stored.is_on_heap(), compressed) {
            (true, _) => {}
            (false, false) => apply(Count::PlainBytes, plain_len),
            (false, true) => {
                apply(Count::CompressedBytes, stored.bytes().len());
                apply(Count::CompressedPlainBytes, plain_len);
            }
        }
    }
}
