//! Decodes only the chosen rows of a buffer.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_buffer::{Buffer, MutableBuffer, NullBuffer};
use arrow_schema::DataType;
use arrow_select::filter::filter;

use super::encoded::{Encoded, with_encoded};
use super::unpack;
use crate::buffer::ColumnBuffer;
use crate::error::{Error, Result};

impl ColumnBuffer {
    /// The rows of the array in this buffer for which `rows` is true, as Arrow's `filter` gives them.
    ///
    /// Of compressed numbers and strings, little more than those rows is decoded. The result is on
    /// the heap, except that it may share and retain bytes as [`to_arrow`](Self::to_arrow) does.
    /// Fails with [`Error::WrongType`] unless `rows` is as long as the array.
    pub fn select(&self, rows: &BooleanArray) -> Result<ArrayRef> {
        let count = rows.true_count();
        if count < rows.len()
            && let Some(picked) = with_encoded(self, |encoded| pick(encoded, rows, count))?
        {
            return Ok(picked);
        }
        let array = self.to_arrow()?;
        check_length(rows, array.len())?;
        if count == rows.len() { Ok(array) } else { filter(&array, rows).map_err(Error::corrupt) }
    }
}

fn check_length(rows: &BooleanArray, len: usize) -> Result<()> {
    if rows.len() == len {
        return Ok(());
    }
    Err(Error::WrongType(format!("{} booleans cannot select from {len} rows", rows.len())))
}

fn pick(encoded: Encoded<'_>, rows: &BooleanArray, count: usize) -> Result<Option<ArrayRef>> {
    let Encoded { data_type, rows: len, nulls, segments, scratch } = encoded;
    check_length(rows, len)?;
    let mut chosen: Vec<u64> = rows.values().bit_chunks().iter_padded().collect();
    if let Some(known) = rows.nulls() {
        chosen
            .iter_mut()
            .zip(known.inner().bit_chunks().iter_padded())
            .for_each(|(word, known)| *word &= known);
    }
    chosen.truncate(len.div_ceil(64));

    let buffers = match &data_type {
        DataType::Utf8 | DataType::Binary => {
            let mut offsets = vec![0; count + 1];
            let text = segments.pick_strings(&chosen, &mut offsets[1..], scratch)?;
            text.map(|text| vec![Buffer::from_vec(offsets), Buffer::from_vec(text)])
        }
        // Many views are better off sharing the text of a decoded copy.
        DataType::Utf8View | DataType::BinaryView if count <= len / 8 => {
            let mut views = vec![0; count];
            let text = segments.pick_views(&chosen, &mut views, scratch)?;
            text.map(|text| vec![Buffer::from_vec(views), Buffer::from_vec(text)])
        }
        other => match other.primitive_width() {
            Some(width) => {
                // Words, because `calloc` is faster at their alignment than at Arrow's.
                let mut words = vec![0u128; (count * width).div_ceil(size_of::<u128>())];
                segments.pick_values(
                    &chosen,
                    &mut bytemuck::cast_slice_mut(&mut words)[..count * width],
                    scratch,
                )?;
                let mut values = MutableBuffer::from(words);
                values.truncate(count * width);
                Some(vec![values.into()])
            }
            None => None,
        },
    };
    let Some(buffers) = buffers else { return Ok(None) };
    let valid = nulls
        .map(|nulls| filter(&BooleanArray::from(nulls.into_inner()), rows))
        .transpose()
        .map_err(Error::corrupt)?;
    let nulls = valid.map(|valid| NullBuffer::new(valid.as_boolean().values().clone()));
    unpack::picked(data_type, count, nulls, buffers).map(Some)
}
