//! A column of byte strings in the making.

use arrow_array::BinaryArray;
use arrow_buffer::OffsetBuffer;

use super::columnar::data_of;

/// A column with no nulls, whose length its owner checks. Arrow's builder pays for both on each push.
#[derive(Debug)]
pub(super) struct Strings {
    offsets: Vec<i32>,
    text: Vec<u8>,
}

impl Strings {
    pub(super) fn with_capacity(rows: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { offsets, text: Vec::with_capacity(bytes) }
    }

    #[inline]
    pub(super) fn text_bytes(&self) -> usize {
        self.text.len()
    }

    #[inline]
    pub(super) fn add(&mut self, value: &[u8]) {
        self.text.extend_from_slice(value);
        self.offsets.push(self.text.len() as i32);
    }

    pub(super) fn append(&mut self, column: &BinaryArray) {
        let data = data_of(column);
        let shift = self.text.len() as i32 - data.start as i32;
        self.offsets.extend(column.value_offsets()[1..].iter().map(|end| end + shift));
        self.text.extend_from_slice(&column.value_data()[data]);
    }

    pub(super) fn into_array(self) -> BinaryArray {
        BinaryArray::new(OffsetBuffer::new(self.offsets.into()), self.text.into(), None)
    }
}
