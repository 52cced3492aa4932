//! Values that begin with their key and version, and whose other bytes follow from those.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, StringArray, StringViewArray, UInt64Array};

/// From 100 bytes to a few hundred KiB. Some do not compress.
pub(super) fn numbers(key: u64, version: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(key << 40 | version);
    let most = match random.u8(..) {
        0 => 40_000,
        1..40 => 40,
        _ => 4000,
    };
    let (len, shift) = (random.usize(10..most), [0, 30, 45, 56][random.usize(..4)]);
    [key, version].into_iter().chain((0..len).map(|_| random.u64(..) >> shift)).collect()
}

/// Whether the key's values are slices, and not arrays.
pub(super) fn is_slice(key: u64) -> bool {
    key % 8 < 3
}

pub(super) fn array(key: u64, version: u64) -> ArrayRef {
    let numbers = numbers(key, version);
    let texts = || numbers[..2 + numbers.len() / 8].iter().map(u64::to_string);
    match key % 8 {
        3 => Arc::new(StringArray::from_iter_values(texts())),
        4 => Arc::new(StringViewArray::from_iter_values(texts())),
        _ => Arc::new(UInt64Array::from(numbers)),
    }
}

pub(super) fn version_of_slice(key: u64, found: &[u64]) -> u64 {
    assert!(found == numbers(key, found[1]), "key {key} has other bytes");
    found[1]
}

pub(super) fn version_of_array(key: u64, found: &dyn Array) -> u64 {
    let version = match key % 8 {
        3 => found.as_string::<i32>().value(1).parse().unwrap(),
        4 => found.as_string_view().value(1).parse().unwrap(),
        _ => found.as_primitive::<UInt64Type>().value(1),
    };
    assert!(found == &*array(key, version), "key {key} has other rows");
    version
}
