//! Cuts a shared child down to what its parent uses, so that a slice does not drag in the whole.
//!
//! The work follows the parent's length, never the child's: a thousand slices of one array must
//! not each walk all of its dictionary.

use arrow_array::types::ArrowDictionaryKeyType;
use arrow_array::{
    AnyDictionaryArray, Array, ArrayRef, DictionaryArray, PrimitiveArray,
    downcast_dictionary_array, make_array,
};
use arrow_buffer::ArrowNativeType;
use arrow_data::transform::MutableArrayData;
use arrow_schema::ArrowError;

use crate::error::{Error, Result};

fn unsupported(error: ArrowError) -> Error {
    Error::WrongType(format!("the array cannot be compacted: {error}"))
}

/// The parts of `child` that the `(start, len)` ranges cover, in their old order, and each range's
/// new start. Ranges that overlap go on sharing.
pub(super) fn ranges(
    child: &ArrayRef,
    ranges: &[(usize, usize)],
) -> Result<(ArrayRef, Vec<usize>)> {
    let mut order: Vec<_> = (0..ranges.len()).filter(|&index| ranges[index].1 > 0).collect();
    order.sort_unstable_by_key(|&index| ranges[index].0);

    let mut starts = vec![0; ranges.len()];
    let mut parts: Vec<(usize, usize)> = Vec::new();
    let mut dropped = 0;
    for index in order {
        let (start, len) = ranges[index];
        match parts.last_mut() {
            Some((_, end)) if start <= *end => *end = (start + len).max(*end),
            last => {
                dropped += start - last.map_or(0, |(_, end)| *end);
                parts.push((start, start + len));
            }
        }
        starts[index] = start - dropped;
    }
    Ok((keep(child, &parts)?, starts))
}

/// Joins the `(start, end)` parts of an array, with no copy if there is only one.
fn keep(array: &ArrayRef, parts: &[(usize, usize)]) -> Result<ArrayRef> {
    if let [] | [_] = parts {
        let (start, end) = parts.first().copied().unwrap_or_default();
        return Ok(array.slice(start, end - start));
    }
    let data = array.to_data();
    let mut kept = MutableArrayData::new(
        vec![&data],
        false,
        parts.iter().map(|(start, end)| end - start).sum(),
    );
    parts
        .iter()
        .try_for_each(|&(start, end)| kept.try_extend(0, start, end))
        .map_err(unsupported)?;
    Ok(make_array(kept.freeze()))
}

/// The same rows, over only the values that they use.
pub(super) fn dictionary(array: &dyn AnyDictionaryArray) -> Result<ArrayRef> {
    let array: &dyn Array = array;
    downcast_dictionary_array! {
        array => typed_dictionary(array),
        other => Err(Error::WrongType(format!("{other} is not a dictionary")))
    }
}

fn typed_dictionary<K: ArrowDictionaryKeyType>(array: &DictionaryArray<K>) -> Result<ArrayRef> {
    if array.values().len() <= 8 * array.len() {
        // Arrow's kernel walks the values, but copies nothing if all are used.
        let collected = arrow_select::dictionary::garbage_collect_any_dictionary(array);
        return collected.map_err(unsupported);
    }
    let used: Vec<_> = array.keys_iter().map(|key| key.map_or((0, 0), |key| (key, 1))).collect();
    let (values, keys) = ranges(array.values(), &used)?;
    let keys = PrimitiveArray::<K>::new(
        keys.into_iter().map(K::Native::usize_as).collect(),
        array.nulls().cloned(),
    );
    Ok(std::sync::Arc::new(DictionaryArray::try_new(keys, values).map_err(unsupported)?))
}
