//! Arrow arrays in and out of buffers.
//!
//! An array becomes one column image. Its buffers are the segments, depth first, and the image's
//! note holds its type and then the length and null count of each array in the tree. So a buffer
//! needs nothing beside it to become an array again, here or after being serialized.

mod encoded;
mod filter;
mod pack;
mod predicate;
mod rows;
mod select;
mod types;
mod unpack;
mod views;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{ArrowDictionaryKeyType, ByteArrayType, ByteViewType, RunEndIndexType};
use arrow_array::*;
use arrow_schema::{ArrowError, DataType};
pub use predicate::{Literal, Predicate};

use crate::buffer::{ColumnBuffer, Contents, Loan, Origin, ValueSource};
use crate::error::{Error, Result};
use crate::memory::MAX_BUFFER_BYTES;

/// The deepest that types may nest. In a debug build, Arrow's own recursion takes some 17 KB of stack
/// for each level, and a thread has 2 MiB.
const MAX_DEPTH: usize = 64;

impl ColumnBuffer {
    /// The array that this buffer was made from, or an equal one.
    ///
    /// It points into the plain bytes with no copy, and [retains](Self::retain) them for as long as
    /// any part of it lives. A buffer that was [read back](crate::BufferFactory::read_from) is
    /// validated on each call.
    pub fn to_arrow(&self) -> Result<ArrayRef> {
        match self.loan().and_then(|loan| loan.value.downcast_ref::<ArrayRef>()) {
            Some(array) => Ok(array.clone()),
            None => unpack::unpack(self.buffer()?),
        }
    }
}

fn contents<'a>(array: &dyn Array) -> Result<Contents<'a>> {
    let plan = pack::plan(array)?;
    Ok(Contents::plain(plan.len(), Origin::Arrow, |image| {
        plan.write(image);
        Ok(())
    }))
}

fn lend(array: &dyn Array) -> Option<Loan> {
    use DataType::*;
    // Planning views would hash their text.
    fn of_views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
        let held = array.data_buffers().iter().map(|buffer| buffer.len()).sum();
        array.views().inner().len() + array.total_buffer_bytes_used().min(held)
    }
    // What would be refused as a copy is not lent, and so is refused all the same.
    let bytes = match array.data_type() {
        Utf8View => of_views(array.as_string_view()),
        BinaryView => of_views(array.as_binary_view()),
        Utf8 | Binary => array.to_data().get_slice_memory_size().ok()?,
        flat if flat.is_numeric() => flat.primitive_width()? * array.len(),
        _ => pack::plan(array).ok()?.len(),
    };
    (bytes.max(array.len()) <= MAX_BUFFER_BYTES / 2).then(|| Loan {
        bytes,
        value: Box::new(array.slice(0, array.len())),
        to_contents: |value| {
            contents(value.downcast_ref::<ArrayRef>().expect("it is the value beside this"))
        },
    })
}

macro_rules! array_values {
    ($([$($generics:tt)*] $type:ty,)*) => {$(
        array_values!(@one [$($generics)*] $type, |array| array);
        array_values!(@one [$($generics)*] &$type, |array| *array);
        array_values!(@one [$($generics)*] Arc<$type>, |array| &**array);
    )*};
    (@one [$($generics:tt)*] $type:ty, |$array:ident| $borrowed:expr) => {
        impl<$($generics)*> ValueSource for $type {
            fn contents<'a>(self) -> Result<Contents<'a>>
            where
                Self: 'a,
            {
                let $array = &self;
                contents($borrowed)
            }

            fn lend(&self) -> Option<Loan> {
                let $array = self;
                lend($borrowed)
            }
        }
    };
}
array_values!(@one [] ArrayRef, |array| &**array);
array_values!(@one [] &ArrayRef, |array| &***array);
array_values!(@one [] &dyn Array, |array| *array);
array_values! {
    [] NullArray,
    [] BooleanArray,
    [T: ArrowPrimitiveType] PrimitiveArray<T>,
    [T: ByteArrayType] GenericByteArray<T>,
    [T: ByteViewType] GenericByteViewArray<T>,
    [] FixedSizeBinaryArray,
    [O: OffsetSizeTrait] GenericListArray<O>,
    [O: OffsetSizeTrait] GenericListViewArray<O>,
    [] FixedSizeListArray,
    [] MapArray,
    [] StructArray,
    [] UnionArray,
    [K: ArrowDictionaryKeyType] DictionaryArray<K>,
    [R: RunEndIndexType] RunArray<R>,
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}
