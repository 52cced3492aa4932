//! The forms in which a chunk can be held.

use std::mem;

use anyhow::{Context, Result};
use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use bytes::{Buf, BufMut, Bytes};
use colcache::{Cache, ColumnBuffer, Compression, Fetch};

use crate::chunk::{self, Chunk};
use crate::table::{self, Strings, Table};

pub trait Coding: Sync {
    type Held;

    fn encode(&self, id: usize, array: ArrayRef) -> Result<Self::Held>;
    fn decode(&self, id: usize, held: &Self::Held) -> Result<ArrayRef>;

    fn sum(&self, id: usize, held: &Self::Held) -> Result<u64> {
        Ok(chunk::sum(&self.decode(id, held)?))
    }

    /// The memory that it holds outside the heap.
    fn off_heap_bytes(&self) -> usize {
        0
    }
}

/// Arrow arrays, without the spare capacity that decoding left.
pub struct Plain;

impl Coding for Plain {
    type Held = ArrayRef;

    fn encode(&self, _: usize, mut array: ArrayRef) -> Result<ArrayRef> {
        array.shrink_to_fit();
        Ok(array)
    }

    fn decode(&self, _: usize, held: &ArrayRef) -> Result<ArrayRef> {
        Ok(held.clone())
    }
}

/// Buffers that are compressed at the first request. Once out of their cache they stay so.
pub struct Colcache(Cache<usize>);

impl Colcache {
    pub fn new() -> Result<Self> {
        let at_once = Compression::default().max_consecutive(0);
        Ok(Self(Cache::builder().memory(usize::MAX).compression(at_once).build()?))
    }
}

impl Coding for Colcache {
    type Held = ColumnBuffer;

    fn encode(&self, id: usize, array: ArrayRef) -> Result<ColumnBuffer> {
        let buffer = self.0.get_or_load(&id, || anyhow::Ok(array))?;
        self.0.remove(&id)?;
        buffer.fetch(Fetch::Compress)?;
        Ok(buffer)
    }

    fn decode(&self, _: usize, held: &ColumnBuffer) -> Result<ArrayRef> {
        Ok(held.to_arrow()?)
    }

    fn off_heap_bytes(&self) -> usize {
        self.0.stats().memory.resident_bytes
    }
}

pub struct Parquet(pub Strings);

impl Coding for Parquet {
    type Held = Bytes;

    fn encode(&self, _: usize, array: ArrayRef) -> Result<Bytes> {
        table::to_parquet(&array)
    }

    fn decode(&self, _: usize, held: &Bytes) -> Result<ArrayRef> {
        Chunk::open(held.clone(), self.0)?.decode()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum General {
    None,
    Lz4,
    Zstd,
}

/// An array's buffers, each through a general codec, in one run of bytes. Nothing is zeroed or
/// validated on the way back, and what is not compressed is not copied.
pub struct Buffers {
    general: General,
    /// An empty array of each column's type.
    skeletons: Vec<ArrayData>,
}

/// Buffers that are not compressed start at multiples of this, as `malloc`'s blocks do.
const ALIGN: usize = 16;

impl Buffers {
    pub fn new(table: &Table, general: General) -> Result<Self> {
        let skeleton = |id| Ok(ArrayData::new_empty(table.decode(id)?.data_type()));
        Ok(Self { general, skeletons: (0..table.columns).map(skeleton).collect::<Result<_>>()? })
    }

    fn write(&self, data: &ArrayData, out: &mut Vec<u8>) -> Result<()> {
        let nulls = data.nulls().filter(|nulls| nulls.null_count() > 0);
        for count in [data.len(), data.offset(), data.null_count(), data.buffers().len()] {
            out.put_u32_le(count.try_into()?);
        }
        for buffer in nulls.map(|nulls| nulls.inner().sliced()).iter().chain(data.buffers()) {
            let compressed = match self.general {
                General::None => None,
                General::Lz4 => Some(lz4_flex::block::compress(buffer)),
                General::Zstd => Some(zstd::bulk::compress(buffer, 1)?),
            };
            let stored = compressed.as_deref().unwrap_or(buffer);
            out.put_u64_le(buffer.len() as u64);
            out.put_u64_le(stored.len() as u64);
            out.put(stored);
            out.resize(out.len().next_multiple_of(ALIGN), 0);
        }
        data.child_data().iter().try_for_each(|child| self.write(child, out))
    }

    fn read(&self, skeleton: &ArrayData, bytes: &mut Bytes) -> Result<ArrayData> {
        let [len, offset, null_count, buffer_count] = [(); 4].map(|()| bytes.get_u32_le() as usize);
        let nulls = (null_count > 0).then(|| self.read_buffer(bytes)).transpose()?;
        let nulls = nulls.map(|bits| NullBuffer::new(BooleanBuffer::new(bits, 0, len)));
        let buffers = (0..buffer_count).map(|_| self.read_buffer(bytes)).collect::<Result<_>>()?;
        let children = skeleton
            .child_data()
            .iter()
            .map(|child| self.read(child, bytes))
            .collect::<Result<_>>()?;
        let builder = ArrayData::builder(skeleton.data_type().clone()).len(len).offset(offset);
        // SAFETY: These are the parts of a valid array, as `write` found them.
        Ok(unsafe { builder.nulls(nulls).buffers(buffers).child_data(children).build_unchecked() })
    }

    fn read_buffer(&self, bytes: &mut Bytes) -> Result<Buffer> {
        let [len, stored_len] = [(); 2].map(|()| bytes.get_u64_le() as usize);
        let stored = bytes.split_to(stored_len.next_multiple_of(ALIGN)).slice(..stored_len);
        if self.general == General::None && len > 0 {
            return Ok(stored.into());
        }
        let mut plain = Vec::<u128>::with_capacity(len.div_ceil(ALIGN));
        let spare = &mut plain.spare_capacity_mut()[..len.div_ceil(ALIGN)];
        // SAFETY: The codecs read only what they have written, and `lz4_flex` hands its own decoder
        // such memory too.
        let out = unsafe {
            std::slice::from_raw_parts_mut(spare.as_mut_ptr().cast(), mem::size_of_val(spare))
        };
        let written = match self.general {
            General::None => 0,
            General::Lz4 => lz4_flex::block::decompress_into(&stored, out)?,
            General::Zstd => zstd::bulk::decompress_to_buffer(&stored, out)?,
        };
        out.get_mut(len..).filter(|_| written == len).context("a buffer came back short")?.fill(0);
        // SAFETY: The codec and the line above have written all of it.
        unsafe { plain.set_len(len.div_ceil(ALIGN)) };
        Ok(Buffer::from_vec(plain).slice_with_length(0, len))
    }
}

impl Coding for Buffers {
    type Held = Bytes;

    fn encode(&self, _: usize, array: ArrayRef) -> Result<Bytes> {
        let mut out = Vec::new();
        self.write(&array.to_data(), &mut out)?;
        Ok(out.into_boxed_slice().into())
    }

    fn decode(&self, id: usize, held: &Bytes) -> Result<ArrayRef> {
        self.read(&self.skeletons[id % self.skeletons.len()], &mut held.clone()).map(make_array)
    }
}
