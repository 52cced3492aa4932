//! Builds an array over a buffer's plain bytes, with no copy.
#![allow(unsafe_code, reason = "lends pinned bytes to Arrow, and skips checks already made")]

use std::panic::RefUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::types::{ByteArrayType, ByteViewType, StringViewType, Utf8Type};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, GenericByteArray, GenericByteViewArray, PrimitiveArray,
    downcast_primitive, make_array,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_data::{ArrayData, BufferSpec};
use arrow_schema::{DataType, UnionMode};

use super::types;
use crate::buffer::{self, BufferPin, Fetch, Origin};
use crate::codec::{Image, Reader, Segment};
use crate::error::{Error, Result};

/// Keeps the bytes retained for as long as Arrow refers to any of them.
struct Owner(BufferPin);

/// Arrow asks for this. A pin offers only immutable bytes, which no panic can leave half changed.
impl RefUnwindSafe for Owner {}

pub(super) fn unpack(buffer: &buffer::Buffer) -> Result<ArrayRef> {
    let owner = Arc::new(Owner(buffer.fetch(Fetch::Decompress)?));
    let image = Image::parse(&owner.0, owner.0.len())?;
    let mut note = Reader::new(image.note);
    let data_type = types::read(&mut note, 0)?;
    let trusted = buffer.origin() == Origin::Arrow;
    let mut parts = Parts { owner: &owner, note, segments: image.segments(), trusted };
    let array = parts.root(data_type)?;
    parts.note.finish()?;
    Ok(array)
}

/// The array of buffers that were decoded from some rows of a trusted image.
pub(super) fn picked(
    data_type: DataType,
    len: usize,
    nulls: Option<NullBuffer>,
    buffers: Vec<Buffer>,
) -> Result<ArrayRef> {
    let builder = ArrayData::builder(data_type).len(len).nulls(nulls).buffers(buffers);
    // SAFETY: `select` passes only whole rows of a valid array, in buffers of that type's layout.
    unsafe { builder.skip_validation(true) }.build().map(make_array).map_err(Error::corrupt)
}

/// What is left of an image, in the order in which `pack` wrote it.
struct Parts<'a, S> {
    owner: &'a Arc<Owner>,
    note: Reader<'a>,
    segments: S,
    /// Whether `pack` made these bytes from a valid array, and they have not left the process.
    trusted: bool,
}

impl<S: Iterator<Item = Segment>> Parts<'_, S> {
    /// A buffer of its own for each segment, since Arrow reports a slice at its parent's size.
    fn buffer(&mut self) -> Result<Buffer> {
        let segment =
            self.segments.next().ok_or_else(|| Error::corrupt("the image lacks a segment"))?;
        let bytes = &self.owner.0[segment.range];
        // SAFETY: The bytes belong to the pin in `owner`, which Arrow keeps for as long as it uses
        // them, and which guarantees that they neither change nor move.
        Ok(unsafe {
            Buffer::from_custom_allocation(
                NonNull::from(bytes).cast(),
                bytes.len(),
                self.owner.clone(),
            )
        })
    }

    fn nulls(&mut self, len: usize, null_count: usize) -> Result<NullBuffer> {
        let bitmap = self.buffer()?;
        if bitmap.len() != len.div_ceil(8) {
            return Err(Error::corrupt("a validity bitmap does not fit its array"));
        }
        let bits = BooleanBuffer::new(bitmap, 0, len);
        if !self.trusted {
            return Ok(NullBuffer::new(bits));
        }
        // SAFETY: `pack` took the count from the same bitmap.
        Ok(unsafe { NullBuffer::new_unchecked(bits, null_count) })
    }

    /// The next array's length and validity.
    fn rows(&mut self) -> Result<(usize, Option<NullBuffer>)> {
        let (len, null_count) = (self.note.length()?, self.note.length()?);
        Ok((len, (null_count > 0).then(|| self.nulls(len, null_count)).transpose()?))
    }

    /// The common types skip `ArrayData`, which would double the cost of a hit.
    fn root(&mut self, data_type: DataType) -> Result<ArrayRef> {
        macro_rules! primitive {
            ($type:ty) => {
                self.primitive::<$type>(data_type)
            };
        }
        if !self.trusted {
            return self.array(data_type).map(make_array);
        }
        downcast_primitive! {
            data_type => (primitive),
            DataType::Utf8 => self.strings::<Utf8Type>(),
            DataType::Utf8View => self.views::<StringViewType>(),
            _ => self.array(data_type).map(make_array),
        }
    }

    fn primitive<T: ArrowPrimitiveType>(&mut self, data_type: DataType) -> Result<ArrayRef> {
        let nulls = self.rows()?.1;
        Ok(Arc::new(
            PrimitiveArray::<T>::new(self.buffer()?.into(), nulls).with_data_type(data_type),
        ))
    }

    fn strings<T: ByteArrayType>(&mut self) -> Result<ArrayRef> {
        let (nulls, offsets, text) = (self.rows()?.1, self.buffer()?, self.buffer()?);
        // SAFETY: `root` calls this only for a trusted image, whose offsets are a valid array's.
        let offsets = unsafe { OffsetBuffer::new_unchecked(offsets.into()) };
        // SAFETY: So are its text and its validity.
        Ok(Arc::new(unsafe { GenericByteArray::<T>::new_unchecked(offsets, text, nulls) }))
    }

    fn views<T: ByteViewType>(&mut self) -> Result<ArrayRef> {
        let (nulls, views, text) = (self.rows()?.1, self.buffer()?, self.buffer()?);
        // SAFETY: `root` calls this only for a trusted image, whose views show a valid array's rows.
        Ok(Arc::new(unsafe {
            GenericByteViewArray::<T>::new_unchecked(views.into(), Arc::from([text]), nulls)
        }))
    }

    fn array(&mut self, data_type: DataType) -> Result<ArrayData> {
        use DataType::*;
        let (len, nulls) = self.rows()?;
        let buffer_count = match &data_type {
            Null | FixedSizeList(..) | Struct(_) | RunEndEncoded(..) => 0,
            Utf8 | LargeUtf8 | Binary | LargeBinary | Utf8View | BinaryView => 2,
            ListView(_) | LargeListView(_) | Union(_, UnionMode::Dense) => 2,
            _ => 1,
        };
        let buffers: Vec<_> = (0..buffer_count).map(|_| self.buffer()).collect::<Result<_>>()?;
        if !self.trusted {
            check_whole_values(&data_type, &buffers)?;
        }
        let child_types = match &data_type {
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
                vec![item.data_type()]
            }
            FixedSizeList(item, _) | Map(item, _) => vec![item.data_type()],
            Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
            Union(fields, _) => fields.iter().map(|(_, field)| field.data_type()).collect(),
            Dictionary(_, values) => vec![&**values],
            RunEndEncoded(ends, values) => vec![ends.data_type(), values.data_type()],
            _ => Vec::new(),
        };
        let children = child_types
            .into_iter()
            .map(|child| self.array(child.clone()))
            .collect::<Result<_>>()?;

        let builder = ArrayData::builder(data_type)
            .len(len)
            .nulls(nulls)
            .buffers(buffers)
            .child_data(children);
        // SAFETY: A trusted image is a valid array's own rows, and compression is exact.
        unsafe { builder.skip_validation(self.trusted) }.build().map_err(Error::corrupt)
    }
}

/// Arrow's validation panics on a buffer that ends inside a value.
fn check_whole_values(data_type: &DataType, buffers: &[Buffer]) -> Result<()> {
    let is_whole = |(spec, buffer): (BufferSpec, &Buffer)| match spec {
        BufferSpec::FixedWidth { byte_width, .. } => buffer.len().is_multiple_of(byte_width),
        _ => true,
    };
    let whole = arrow_data::layout(data_type).buffers.into_iter().zip(buffers).all(is_whole);
    if whole {
        Ok(())
    } else {
        Err(Error::corrupt(format!("a buffer of {data_type} ends inside a value")))
    }
}
