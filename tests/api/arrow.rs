//! Any array goes in and comes out equal.

use std::sync::Arc;

use colcache::arrow_array::cast::AsArray;
use colcache::arrow_array::types::Int32Type;
use colcache::arrow_array::*;
use colcache::arrow_buffer::OffsetBuffer;
use colcache::arrow_schema::{DataType, Field, UnionFields};
use colcache::{BufferFactory, ColumnBuffer, Error, Fetch};
use fastrand::Rng;

use crate::arrays::*;
use crate::codecs::{LENGTHS, Suite};
use crate::support::*;

fn assert_same(found: &ArrayRef, expected: &ArrayRef) {
    found.to_data().validate_full().unwrap();
    assert_eq!(found.data_type(), expected.data_type());
    assert!(rows(found) == rows(expected), "{} changed", expected.data_type());
}

fn round_trip(array: &ArrayRef) -> ArrayRef {
    let buffer = ColumnBuffer::new(array).unwrap();
    assert_same(
        &BufferFactory::on_heap().read_from(&serialize(&buffer)[..]).unwrap().to_arrow().unwrap(),
        array,
    );
    buffer.to_arrow().unwrap()
}

#[test]
fn every_primitive_type_passes_the_codec_suite() {
    let (mut suite, mut random) = (Suite::new(), Rng::with_seed(1));
    for data_type in primitive_types() {
        for len in [0, 1, 70, 1500, 1500, 17_000] {
            let array = primitives(&data_type, len, &mut random);
            assert_eq!(&round_trip(&array), &array);
            suite.check(&array);
        }
    }
    suite.assert_reached(&["constant", "runs", "dictionary", "planes", "packed"]);
}

#[test]
fn strings_pass_the_codec_suite_in_every_layout() {
    let (mut suite, mut random) = (Suite::new(), Rng::with_seed(2));
    for shape in 0..STRING_SHAPES {
        for (index, len) in LENGTHS.into_iter().filter(|&len| len < 20_000).enumerate() {
            let strings = strings(shape, len, &mut random);
            for layout in (index % 2..STRING_LAYOUTS).step_by(2) {
                let array = string_array(layout, &strings, &mut random);
                assert_eq!(&round_trip(&array), &array);
                suite.check(&array);
            }
        }
    }
    suite.assert_reached(&["dictionary", "tokens", "lz4", "zstd"]);
}

#[test]
fn nested_and_sliced_arrays_come_out_equal() {
    let mut suite = Suite::new();
    for seed in 0..600 {
        let mut random = Rng::with_seed(seed);
        let array =
            any_array([0, 1, 5, 40, 300][random.usize(..5)], random.usize(..4), &mut random);
        assert_same(&round_trip(&array), &array);
        suite.check(&array);
    }
}

#[test]
fn a_damaged_image_is_an_error_or_a_valid_array() {
    let (buffers, mut refused) = (on_heap(eager()), 0);
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let array = any_array(random.usize(..20), random.usize(..3), &mut random);
        for bytes in damaged(&serialize(&ColumnBuffer::new(array).unwrap()), 100) {
            let Ok(buffer) = buffers.read_from(&bytes[..]) else { continue };
            match buffer.to_arrow() {
                Ok(array) => array.to_data().validate_full().unwrap(),
                Err(_) => refused += 1,
            }
            // Whatever the bytes are, compressing must not change them.
            let plain = buffer.retain().unwrap().to_vec();
            buffer.fetch(Fetch::Compress).unwrap();
            assert_eq!(*buffer.retain().unwrap(), plain);
        }
    }
    assert!(refused > 5000);
}

#[test]
fn a_plain_array_points_into_the_buffer_and_retains_it() {
    let buffer =
        ColumnBuffer::new(StringArray::from_iter_values(["a", "bc"].repeat(1000))).unwrap();
    let array = buffer.to_arrow().unwrap();
    assert_eq!(buffer.retain_count(), 1);
    let bytes = buffer.retain().unwrap().as_ptr_range();
    assert!(array.to_data().buffers().iter().all(|part| bytes.contains(&part.as_ptr())));
    assert_eq!(array.get_buffer_memory_size(), 2001 * 4 + 3000);
    drop(array);
    assert_eq!(buffer.retain_count(), 0);
}

/// GreptimeDB 6779.
#[test]
fn a_small_slice_of_a_large_array_holds_only_the_slice() {
    const ROWS: usize = 50_000;
    let texts: Vec<_> =
        (0..ROWS).map(|row| format!("a string that is too long to be inline {row}")).collect();
    let strings: ArrayRef = Arc::new(StringArray::from_iter_values(&texts));
    let views: ArrayRef = Arc::new(StringViewArray::from_iter_values(&texts));
    let item = Arc::new(Field::new("item", DataType::Utf8View, true));
    let scattered = || (0..ROWS).map(|row| (row * 7919 % ROWS) as i32);
    let members = UnionFields::try_new([0], [item.clone()]).unwrap();
    let union = |offsets| {
        UnionArray::try_new(members.clone(), vec![0; ROWS].into(), offsets, vec![views.clone()])
            .unwrap()
    };
    let arrays: [ArrayRef; 10] = [
        Arc::new(Int32Array::from_iter_values(scattered())),
        strings.clone(),
        views.clone(),
        Arc::new(ListArray::new(
            item.clone(),
            OffsetBuffer::from_lengths([1; ROWS]),
            views.clone(),
            None,
        )),
        Arc::new(ListViewArray::new(
            item.clone(),
            scattered().collect(),
            vec![1; ROWS].into(),
            views.clone(),
            None,
        )),
        Arc::new(StructArray::from(vec![(item.clone(), views.clone())])),
        Arc::new(DictionaryArray::new(Int32Array::from_iter_values(scattered()), views.clone())),
        Arc::new(RunArray::<Int32Type>::try_new(&(1..=ROWS as i32).collect(), &strings).unwrap()),
        Arc::new(union(None)),
        Arc::new(union(Some((0..ROWS as i32).collect()))),
    ];
    for array in arrays {
        let (cache, slice) = (cache(64 * MIB), array.slice(30_001, 10));
        assert!(cache.insert(&0, &slice).unwrap());
        assert!(cache.stats().memory.used_bytes < 3 * KIB, "{}", array.data_type());
        let found = cache.get(&0).unwrap().to_arrow().unwrap();
        match slice.as_any_dictionary_opt() {
            Some(_) => assert_eq!(&found, &slice),
            None => assert_same(&found, &slice),
        }
    }
}

#[test]
fn views_that_share_text_go_on_sharing_it() {
    let mut builder = builder::BinaryViewBuilder::new();
    let block = builder.append_block(noise(MIB, 1).into());
    let mut views = |start: fn(u32) -> u32| -> ArrayRef {
        (0..500).for_each(|row| builder.try_append_view(block, start(row), 100_000).unwrap());
        let array = builder.finish();
        builder.append_block(array.data_buffers()[0].clone());
        Arc::new(array)
    };
    for (array, most) in [(views(|_| 7), 120 * KIB), (views(|row| row), 2 * MIB)] {
        let buffer = ColumnBuffer::new(&array).unwrap();
        assert!(buffer.plain_len() < most);
        assert_eq!(&buffer.to_arrow().unwrap(), &array);
    }
}

#[test]
fn nulls_do_not_spoil_the_packing() {
    let dates = (0..8192).map(|row| (row % 10 != 0).then_some(20_000_000 + row * 31 % 16));
    let compressed =
        ColumnBuffer::new(Date32Array::from_iter(dates)).unwrap().fetch(Fetch::Compress).unwrap();
    assert!(compressed.len() < 8192 * 6 / 8, "{compressed:?}");
}

#[test]
fn an_ordered_dictionary_keeps_its_order() {
    let array = DictionaryArray::new(
        Int8Array::from(vec![3, 0]),
        Arc::new(StringArray::from(vec!["a", "b", "c", "d"])),
    );
    let field =
        Arc::new(Field::new("grade", array.data_type().clone(), false).with_dict_is_ordered(true));
    let found = ColumnBuffer::new(StructArray::from(vec![(field, Arc::new(array) as _)]))
        .unwrap()
        .to_arrow()
        .unwrap();
    assert_eq!(found.as_struct().fields()[0].dict_is_ordered(), Some(true));
    assert_eq!(found.as_struct().column(0).as_any_dictionary().normalized_keys(), [1, 0]);
}

#[test]
fn nesting_past_the_limit_is_refused() {
    let wrap = |inner: ArrayRef, _| -> ArrayRef {
        let item = Arc::new(Field::new("", inner.data_type().clone(), true));
        Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([1]), inner, None))
    };
    let nest = |depth| (0..depth).fold(Arc::new(Int8Array::from(vec![1])) as ArrayRef, wrap);
    assert_eq!(&ColumnBuffer::new(nest(64)).unwrap().to_arrow().unwrap(), &nest(64));
    assert!(matches!(ColumnBuffer::new(nest(65)), Err(Error::TooLarge { limit: 64, .. })));
}

#[test]
fn bytes_that_are_no_array_are_the_wrong_type() {
    assert!(matches!(ColumnBuffer::new([1i64, 2]).unwrap().to_arrow(), Err(Error::WrongType(_))));
}

#[test]
fn one_long_string_repeated_compresses_past_the_expansion_limit() {
    let array: ArrayRef = Arc::new(StringArray::from_iter_values(vec!["x".repeat(3000); 8192]));
    let buffer = on_heap(eager()).create(&array).unwrap();
    assert!(buffer.fetch(Fetch::Compress).unwrap().len() < KIB);
    assert_eq!(&buffer.to_arrow().unwrap(), &array);
}
