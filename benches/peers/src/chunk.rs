//! Decodes a chunk and sums it. liquid-cache compiles this file again, for its own Arrow.

use anyhow::{Context, Result};
use bytes::Bytes;
use fearless_simd::{Level, dispatch};

use super::arrow::array::{Array, ArrayRef, AsArray, ByteView, GenericByteArray};
use super::arrow::array::{GenericByteViewArray, OffsetSizeTrait, downcast_primitive_array};
use super::arrow::buffer::{Buffer, OffsetBuffer};
use super::arrow::compute::cast;
use super::arrow::datatypes::{ArrowNativeType, ByteArrayType, ByteViewType, DataType, Schema};
use super::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use crate::table::Strings;

/// A Parquet file of one column and one row group, with its footer parsed already.
pub struct Chunk {
    file: Bytes,
    footer: ArrowReaderMetadata,
}

impl Chunk {
    pub fn open(file: Bytes, strings: Strings) -> Result<Self> {
        let footer = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?;
        let field = footer.schema().field(0).clone();
        let data_type = match (strings, field.data_type()) {
            (Strings::Utf8, DataType::Utf8View) => DataType::Utf8,
            (Strings::Utf8, DataType::BinaryView) => DataType::Binary,
            (Strings::View, DataType::Utf8 | DataType::LargeUtf8) => DataType::Utf8View,
            (Strings::View, DataType::Binary | DataType::LargeBinary) => DataType::BinaryView,
            _ => return Ok(Self { file, footer }),
        };
        let schema = Schema::new(vec![field.with_data_type(data_type)]);
        let options = ArrowReaderOptions::new().with_schema(schema.into());
        Ok(Self { file, footer: ArrowReaderMetadata::try_new(footer.metadata().clone(), options)? })
    }

    pub fn decode(&self) -> Result<ArrayRef> {
        let rows = self.footer.metadata().file_metadata().num_rows() as usize;
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.file.clone(),
            self.footer.clone(),
        );
        let batch =
            reader.with_batch_size(rows).build()?.next().context("a chunk has no rows")??;
        Ok(batch.column(0).clone())
    }
}

/// Vortex renames the fields of nested types, so those are compared by their sums.
pub fn is_same(a: &ArrayRef, b: &ArrayRef) -> bool {
    if a.data_type().is_nested() { sum(a) == sum(b) } else { a == b }
}

/// Reads every byte of every value. What lies under a null is no value, and differs between caches.
pub fn sum(array: &dyn Array) -> u64 {
    let runs = Runs(array);
    downcast_primitive_array! {
        array => {
            let width = size_of_val(&array.values()[..]) / array.len().max(1);
            runs.sum(|start, end| sum_bytes(&array.values().inner()[start * width..end * width]))
        }
        DataType::Null => 0,
        DataType::Boolean => array.as_boolean().true_count() as u64,
        DataType::Utf8 => runs.strings(array.as_string::<i32>()),
        DataType::LargeUtf8 => runs.strings(array.as_string::<i64>()),
        DataType::Binary => runs.strings(array.as_binary::<i32>()),
        DataType::LargeBinary => runs.strings(array.as_binary::<i64>()),
        DataType::Utf8View => runs.views(array.as_string_view()),
        DataType::BinaryView => runs.views(array.as_binary_view()),
        DataType::FixedSizeBinary(width) => {
            let (values, width) = (array.as_fixed_size_binary().values(), *width as usize);
            runs.sum(|start, end| sum_bytes(&values[start * width..end * width]))
        }
        DataType::List(_) => runs.list(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::LargeList(_) => runs.list(array.as_list::<i64>().offsets(), array.as_list::<i64>().values()),
        DataType::Map(..) => runs.list(array.as_map().offsets(), array.as_map().entries()),
        DataType::FixedSizeList(..) => {
            runs.sum(|start, end| sum(array.as_fixed_size_list().slice(start, end - start).values()))
        }
        DataType::Struct(_) => runs.sum(|start, end| {
            let columns = array.as_struct().columns().iter();
            total(columns.map(|column| sum(&column.slice(start, end - start))))
        }),
        DataType::Dictionary(_, values) => sum(&cast(array, values).expect("a dictionary unpacks")),
        other => panic!("cannot sum a column of {other}"),
    }
}

/// An array's runs of valid rows.
struct Runs<'a>(&'a dyn Array);

impl Runs<'_> {
    fn sum(&self, run: impl Fn(usize, usize) -> u64) -> u64 {
        match self.0.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => total(nulls.valid_slices().map(|(start, end)| run(start, end))),
            None => run(0, self.0.len()),
        }
    }

    fn strings<T: ByteArrayType>(&self, array: &GenericByteArray<T>) -> u64 {
        let at = |row: usize| array.value_offsets()[row].as_usize();
        self.sum(|start, end| sum_bytes(&array.value_data()[at(start)..at(end)]))
    }

    fn views<T: ByteViewType>(&self, array: &GenericByteViewArray<T>) -> u64 {
        let (views, buffers) = (array.views(), array.data_buffers());
        self.sum(|start, end| dispatch!(Level::new(), _ => sum_views(&views[start..end], buffers)))
    }

    fn list<O: OffsetSizeTrait>(&self, offsets: &OffsetBuffer<O>, items: &dyn Array) -> u64 {
        let at = |row: usize| offsets[row].as_usize();
        self.sum(|start, end| sum(&items.slice(at(start), at(end) - at(start))))
    }
}

#[inline(always)]
fn total(sums: impl Iterator<Item = u64>) -> u64 {
    sums.fold(0, u64::wrapping_add)
}

fn sum_bytes(bytes: &[u8]) -> u64 {
    dispatch!(Level::new(), _ => sum_words(bytes))
}

/// The sum of the bytes as words, the last of which is padded with zeros.
#[inline(always)]
fn sum_words(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks();
    let tail = tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    total(words.iter().map(|&word| u64::from_le_bytes(word))).wrapping_add(tail)
}

/// The sum of [`sum_words`] of each string, and of the lengths of the short ones. It avoids branches
/// on lengths, which would cost more than most caches' decoding and hide how they differ.
#[inline(always)]
fn sum_views(views: &[u128], buffers: &[Buffer]) -> u64 {
    const STRIDE: usize = 64;
    const MASKS: [[u8; STRIDE]; 2] = [[0xff; STRIDE], [0; STRIDE]];
    let mut lanes = [0u64; STRIDE / 8];
    let mut sum = 0u64;
    for views in views.chunks(64) {
        let mut long = 0u64;
        for (row, &view) in views.iter().enumerate() {
            let is_long = view as u32 > 12;
            // Arrow pads an inline string with zeros.
            sum = sum.wrapping_add(if is_long {
                0
            } else {
                (view as u64).wrapping_add((view >> 64) as u64)
            });
            long |= u64::from(is_long) << row;
        }
        while long != 0 {
            let ByteView { length, buffer_index, offset, .. } =
                views[long.trailing_zeros() as usize].into();
            let (text, len) = (&buffers[buffer_index as usize][offset as usize..], length as usize);
            long &= long - 1;
            let Some(text) = text.get(..len.next_multiple_of(STRIDE)) else {
                sum = sum.wrapping_add(sum_words(&text[..len]));
                continue;
            };
            for (part, done) in text.as_chunks::<STRIDE>().0.iter().zip((0..).step_by(STRIDE)) {
                let mask = &MASKS.as_flattened()[STRIDE.saturating_sub(len - done)..][..STRIDE];
                for ((lane, &word), &mask) in
                    lanes.iter_mut().zip(part.as_chunks().0).zip(mask.as_chunks().0)
                {
                    *lane = lane.wrapping_add(u64::from_le_bytes(word) & u64::from_le_bytes(mask));
                }
            }
        }
    }
    total(lanes.into_iter()).wrapping_add(sum)
}
