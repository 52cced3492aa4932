//! Reads every byte that an array shows, standing in for a query.

use std::ops::AddAssign;

use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use colcache::ColumnBuffer;
use colcache::arrow_array::cast::AsArray;
use colcache::arrow_array::{Array, OffsetSizeTrait};
use colcache::arrow_buffer::OffsetBuffer;
use colcache::arrow_schema::DataType;

/// The logical bytes of some arrays (values, offsets and validity), and a sum that depends on all.
#[derive(Clone, Copy, Default)]
pub struct Measure {
    pub bytes: u64,
    pub sum: u64,
}

impl AddAssign for Measure {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

impl Measure {
    pub fn add(&mut self, array: &dyn Array) -> colcache::Result<()> {
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            self.add_bytes(&nulls.inner().sliced()[..array.len().div_ceil(8)]);
        }
        match array.data_type() {
            DataType::Boolean => {
                self.add_bytes(&array.as_boolean().values().sliced()[..array.len().div_ceil(8)])
            }
            DataType::Utf8 | DataType::Binary => self.add_strings::<i32>(&array.to_data()),
            DataType::LargeUtf8 | DataType::LargeBinary => {
                self.add_strings::<i64>(&array.to_data())
            }
            DataType::Utf8View | DataType::BinaryView => self.add_views(&array.to_data()),
            DataType::List(_) => {
                self.add_list(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())?
            }
            DataType::LargeList(_) => {
                self.add_list(array.as_list::<i64>().offsets(), array.as_list::<i64>().values())?
            }
            DataType::Map(..) => {
                self.add_list(array.as_map().offsets(), array.as_map().entries())?
            }
            DataType::FixedSizeList(..) => self.add(array.as_fixed_size_list().values())?,
            DataType::Struct(_) => {
                array.as_struct().columns().iter().try_for_each(|column| self.add(column))?
            }
            DataType::Dictionary(..) if array.as_any_dictionary().values().len() <= array.len() => {
                self.add_all_buffers(&array.to_data());
            }
            // These can share children that are far larger than what their rows use.
            nested
                if nested.is_nested()
                    || matches!(nested, DataType::Dictionary(..) | DataType::RunEndEncoded(..)) =>
            {
                self.add_all_buffers(&ColumnBuffer::new(array)?.to_arrow()?.to_data());
            }
            _ => self.add_all_buffers(&array.to_data()),
        }
        Ok(())
    }

    fn add_all_buffers(&mut self, data: &ArrayData) {
        data.buffers().iter().for_each(|buffer| self.add_bytes(buffer));
        data.child_data().iter().for_each(|child| self.add_all_buffers(child));
    }

    fn add_strings<O: OffsetSizeTrait>(&mut self, data: &ArrayData) {
        let offsets = data.buffer::<O>(0);
        self.add_bytes(&data.buffers()[0]);
        self.add_bytes(&data.buffers()[1][offsets[0].as_usize()..offsets[data.len()].as_usize()]);
    }

    fn add_views(&mut self, data: &ArrayData) {
        self.add_bytes(&data.buffers()[0]);
        for (row, &view) in data.buffer::<u128>(0).iter().enumerate() {
            let ByteView { length, buffer_index, offset, .. } = view.into();
            if length > MAX_INLINE_VIEW_LEN && data.is_valid(row) {
                let text = &data.buffers()[1 + buffer_index as usize][offset as usize..]
                    [..length as usize];
                *self += Self { bytes: length.into(), sum: sum_words(text) };
            }
        }
    }

    fn add_list<O: OffsetSizeTrait>(
        &mut self,
        offsets: &OffsetBuffer<O>,
        items: &dyn Array,
    ) -> colcache::Result<()> {
        self.add_bytes(offsets.inner().inner());
        let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
        self.add(&items.slice(start, end - start))
    }

    fn add_bytes(&mut self, bytes: &[u8]) {
        *self += Self { bytes: bytes.len() as u64, sum: sum_long(bytes) };
    }
}

fn sum_long(bytes: &[u8]) -> u64 {
    fearless_simd::dispatch!(fearless_simd::Level::new(), _ => sum_words(bytes))
}

#[inline(always)]
fn sum_words(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks();
    let values = words.iter().map(|&word| u64::from_le_bytes(word));
    values.fold(tail.iter().map(|&byte| u64::from(byte)).sum(), u64::wrapping_add)
}
