//! Evaluates a predicate on a buffer, in whatever form it is in.

use std::ops::Bound;

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, ByteViewType, Decimal256Type};
use arrow_array::{
    Array, BooleanArray, FixedSizeBinaryArray, GenericByteArray, GenericByteViewArray,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_schema::DataType;

use super::encoded::{Encoded, with_encoded};
use super::pack::kind_of;
use super::predicate::{Matcher, Predicate, Test};
use crate::buffer::ColumnBuffer;
use crate::codec::{Offsets, Pattern, Ranges, Strings, Views};
use crate::error::{Error, Result};

impl ColumnBuffer {
    /// For each row of the array in this buffer, whether the predicate holds.
    ///
    /// Compressed numbers are compared without being widened, and a dictionary is tested once for
    /// each distinct value. Fails with [`Error::WrongType`] if the predicate does not suit the type.
    ///
    /// ```
    /// use colcache::arrow_array::{BooleanArray, Int64Array, StringArray, cast::AsArray};
    /// use colcache::{ColumnBuffer, Predicate};
    ///
    /// let price = ColumnBuffer::new(Int64Array::from(vec![Some(250), Some(80), None]))?;
    /// let item = ColumnBuffer::new(StringArray::from(vec!["lamp", "mug", "rug"]))?;
    /// let rows = price.filter(&Predicate::gt(100))?;
    /// assert_eq!(rows, BooleanArray::from(vec![Some(true), Some(false), None]));
    /// assert_eq!(item.select(&rows)?.as_string(), &StringArray::from(vec!["lamp"]));
    /// # Ok::<(), colcache::Error>(())
    /// ```
    pub fn filter(&self, predicate: &Predicate) -> Result<BooleanArray> {
        let answer = match with_encoded(self, |encoded| test_encoded(encoded, &predicate.test))? {
            Some(answer) => answer,
            None => test_array(&self.to_arrow()?, &predicate.test)?,
        };
        let (values, nulls) = answer.into_parts();
        Ok(BooleanArray::new(if predicate.negated { !&values } else { values }, nulls))
    }
}

fn test_encoded(encoded: Encoded<'_>, test: &Test) -> Result<Option<BooleanArray>> {
    let Encoded { data_type, rows, nulls, segments, scratch } = encoded;
    if matches!(test, Test::Null) {
        return Ok(Some(are_null(nulls, rows)));
    }
    let mut bits = vec![0; rows.div_ceil(64)];
    let tested = match test.for_type(&data_type)? {
        Matcher::Numbers(ranges) => segments.test_numbers(&ranges, &mut bits, scratch)?,
        Matcher::Strings(pattern) => segments.test_strings(&pattern, &mut bits, scratch)?,
    };
    Ok(tested.then(|| answer(bits, rows, nulls)))
}

fn test_array(array: &dyn Array, test: &Test) -> Result<BooleanArray> {
    if matches!(test, Test::Null) {
        return Ok(are_null(array.logical_nulls(), array.len()));
    }
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        let distinct = test_array(dictionary.values(), test)?;
        let rows =
            arrow_select::take::take(&distinct, dictionary.keys(), None).map_err(Error::corrupt)?;
        return Ok(rows.as_boolean().clone());
    }
    let mut bits = vec![0; array.len().div_ceil(64)];
    match test.for_type(array.data_type())? {
        Matcher::Numbers(ranges) => test_numbers(array, test, &ranges, &mut bits),
        Matcher::Strings(pattern) => test_strings(array, &pattern, &mut bits),
    }
    Ok(answer(bits, array.len(), array.nulls().cloned()))
}

fn test_numbers(array: &dyn Array, test: &Test, ranges: &Ranges, bits: &mut [u64]) {
    if let Some(booleans) = array.as_boolean_opt() {
        let [if_false, if_true] =
            [0, 1].map(|value| if ranges.contains(value) { u64::MAX } else { 0 });
        let words = booleans.values().bit_chunks();
        bits.iter_mut()
            .zip(words.iter_padded())
            .for_each(|(out, word)| *out = word & if_true | !word & if_false);
    } else if let Some(decimals) = array.as_primitive_opt::<Decimal256Type>() {
        for (row, value) in decimals.values().iter().enumerate() {
            // What does not fit 128 bits lies beyond every literal.
            let holds = match (value.to_i128(), test) {
                (Some(value), _) => ranges.contains(value),
                (None, Test::Range(low, high)) => {
                    matches!(if value.is_negative() { low } else { high }, Bound::Unbounded)
                }
                (None, _) => false,
            };
            bits[row / 64] |= u64::from(holds) << (row % 64);
        }
    } else {
        let (kind, data) = (kind_of(array.data_type()), array.to_data());
        let values =
            &data.buffers()[0][data.offset() * kind.width()..][..data.len() * kind.width()];
        ranges.test_plain(kind, values, bits);
    }
}

fn test_strings(array: &dyn Array, pattern: &Pattern<'_>, bits: &mut [u64]) {
    fn offsets<T: ByteArrayType>(array: &GenericByteArray<T>) -> Offsets<'_, T::Offset> {
        Offsets(array.value_offsets(), array.value_data())
    }
    fn views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Views<'_, Buffer> {
        Views(array.views(), array.data_buffers())
    }
    match array.data_type() {
        DataType::Utf8 => pattern.test(&offsets(array.as_string::<i32>()), bits),
        DataType::LargeUtf8 => pattern.test(&offsets(array.as_string::<i64>()), bits),
        DataType::Binary => pattern.test(&offsets(array.as_binary::<i32>()), bits),
        DataType::LargeBinary => pattern.test(&offsets(array.as_binary::<i64>()), bits),
        DataType::Utf8View => pattern.test(&views(array.as_string_view()), bits),
        DataType::BinaryView => pattern.test(&views(array.as_binary_view()), bits),
        _ => pattern.test(array.as_fixed_size_binary(), bits),
    }
}

impl Strings for FixedSizeBinaryArray {
    fn count(&self) -> usize {
        self.len()
    }

    fn bytes(&self, row: usize) -> &[u8] {
        self.value(row)
    }
}

fn answer(bits: Vec<u64>, rows: usize, nulls: Option<NullBuffer>) -> BooleanArray {
    BooleanArray::new(BooleanBuffer::new(Buffer::from_vec(bits), 0, rows), nulls)
}

fn are_null(nulls: Option<NullBuffer>, rows: usize) -> BooleanArray {
    nulls.map_or_else(|| BooleanBuffer::new_unset(rows), |nulls| !nulls.inner()).into()
}
