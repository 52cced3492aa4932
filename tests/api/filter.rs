//! Filters and selections give what Arrow's kernels do, in every form.

use std::sync::Arc;

use arrow_ord::cmp;
use colcache::arrow_array::cast::AsArray;
use colcache::arrow_array::types::*;
use colcache::arrow_array::*;
use colcache::arrow_buffer::{NullBuffer, i256};
use colcache::arrow_schema::{ArrowError, DataType, IntervalUnit};
use colcache::{BufferFactory, Cache, ColumnBuffer, Error, Fetch, Literal, Predicate};
use fastrand::Rng;

use crate::arrays::*;
use crate::codecs::{INTEGER_SHAPES, all_codecs, integers};
use crate::support::*;

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;
type Comparison = (fn(Literal) -> Predicate, Kernel);

const COMPARISONS: [Comparison; 6] = [
    (Predicate::eq, cmp::eq),
    (Predicate::neq, cmp::neq),
    (Predicate::lt, cmp::lt),
    (Predicate::lt_eq, cmp::lt_eq),
    (Predicate::gt, cmp::gt),
    (Predicate::gt_eq, cmp::gt_eq),
];

/// Plain, through each codec, and compressed and read back.
fn forms(array: &ArrayRef) -> Vec<ColumnBuffer> {
    let compressed = |compression| {
        let buffer = on_heap(compression).create(array).unwrap();
        buffer.fetch(Fetch::Compress).unwrap();
        buffer
    };
    let mut forms: Vec<_> = all_codecs().into_iter().take(3).map(compressed).collect();
    forms.push(BufferFactory::on_heap().read_from(&serialize(&forms[0])[..]).unwrap());
    forms.push(ColumnBuffer::new(array).unwrap());
    forms
}

/// Outside a cache, a buffer that had to be decoded stays plain. This takes it back.
fn each_form(forms: &[ColumnBuffer], mut check: impl FnMut(&ColumnBuffer)) {
    for (index, buffer) in forms.iter().enumerate() {
        check(buffer);
        if index == 0 && buffer.compression_state() > 0 {
            buffer.fetch(Fetch::Compress).unwrap();
        }
    }
}

fn literal(one: &dyn Array) -> Option<Literal> {
    let bytes = || {
        one.to_data().buffers()[0][one.offset() * one.data_type().primitive_width().unwrap()..]
            .to_vec()
    };
    Some(match one.data_type() {
        DataType::Boolean => one.as_boolean().value(0).into(),
        DataType::Float16 => one.as_primitive::<Float16Type>().value(0).to_f64().into(),
        DataType::Float32 => one.as_primitive::<Float32Type>().value(0).into(),
        DataType::Float64 => one.as_primitive::<Float64Type>().value(0).into(),
        DataType::Decimal256(..) => one.as_primitive::<Decimal256Type>().value(0).to_i128()?.into(),
        DataType::Utf8 => one.as_string::<i32>().value(0).into(),
        DataType::LargeUtf8 => one.as_string::<i64>().value(0).into(),
        DataType::Utf8View => one.as_string_view().value(0).into(),
        DataType::Binary => one.as_binary::<i32>().value(0).into(),
        DataType::LargeBinary => one.as_binary::<i64>().value(0).into(),
        DataType::BinaryView => one.as_binary_view().value(0).into(),
        DataType::FixedSizeBinary(_) => one.as_fixed_size_binary().value(0).into(),
        integer => {
            let (width, mut wide) = (integer.primitive_width()?, [0; 16]);
            wide[16 - width..].copy_from_slice(&bytes()[..width]);
            match integer.is_unsigned_integer() {
                true => ((u128::from_le_bytes(wide) >> (128 - 8 * width)) as i128).into(),
                false => (i128::from_le_bytes(wide) >> (128 - 8 * width)).into(),
            }
        }
    })
}

fn combine(a: &BooleanArray, b: &BooleanArray, join: fn(bool, bool) -> bool) -> BooleanArray {
    a.iter().zip(b).map(|(a, b)| Some(join(a?, b?))).collect()
}

/// Takes its literals from `values`, which has the array's type.
fn check_filters(array: &ArrayRef, values: &ArrayRef, random: &mut Rng) {
    let forms = forms(array);
    let check = |predicate: Predicate, expected: &BooleanArray| {
        each_form(&forms, |buffer| {
            let about = format!(
                "{predicate:?} on {} as {:?}",
                array.data_type(),
                buffer.fetch(Fetch::Original)
            );
            assert!(buffer.filter(&predicate).unwrap() == *expected, "{about}");
        });
    };
    let is_null: BooleanArray = (0..array.len()).map(|row| Some(array.is_null(row))).collect();
    check(Predicate::is_null(), &is_null);
    check(Predicate::is_not_null(), &BooleanArray::from(!is_null.values()));

    let is_quiet = |one: &ArrayRef| {
        one.as_primitive_opt::<Float16Type>().is_none_or(|half| !half.value(0).is_nan())
    };
    let picks: Vec<_> = (0..values.len().min(20))
        .map(|_| values.slice(random.usize(..values.len()), 1))
        .filter(|one| one.is_valid(0) && is_quiet(one))
        .filter_map(|one| Some((literal(&one)?, Scalar::new(one))))
        .collect();
    for ((literal, scalar), (predicate, kernel)) in
        picks.iter().zip(COMPARISONS.iter().cycle()).take(9)
    {
        check(predicate(literal.clone()), &kernel(array, scalar).unwrap());
    }
    let [(low, from), (high, to), ..] = &picks[..] else { return };
    let inside =
        combine(&cmp::gt_eq(array, from).unwrap(), &cmp::lt(array, to).unwrap(), |a, b| a && b);
    check(Predicate::range(low.clone()..high.clone()), &inside);
    for members in [&picks[..2], &picks[..]] {
        let equal = members.iter().map(|(_, scalar)| cmp::eq(array, scalar).unwrap());
        let any = equal.reduce(|a, b| combine(&a, &b, |a, b| a || b)).unwrap();
        let predicate = Predicate::is_in(members.iter().map(|(literal, _)| literal.clone()));
        check(predicate.clone(), &any);
        check(!predicate, &combine(&any, &any, |a, _| !a));
    }
}

fn check_selections(array: &ArrayRef, random: &mut Rng) {
    let forms = forms(array);
    for share in [0.0, 0.002, 0.03, 0.5, 0.97, 1.0] {
        let known = share == 1.0 || random.bool();
        let mut row = || (known || random.u8(..8) > 0).then(|| random.f64() < share);
        let chosen =
            (0..array.len() + 3).map(|_| row()).collect::<BooleanArray>().slice(3, array.len());
        let expected = arrow_select::filter::filter(array, &chosen).unwrap();
        each_form(&forms, |buffer| {
            let found = buffer.select(&chosen).unwrap();
            found.to_data().validate_full().unwrap();
            assert_eq!(found.data_type(), array.data_type());
            let same = if array.data_type().is_nested() {
                rows(&found) == rows(&expected)
            } else {
                *found == *expected || rows(&found) == rows(&expected)
            };
            assert!(same, "{share} of {}", array.data_type());
        });
    }
}

#[test]
fn every_primitive_type() {
    let random = &mut Rng::with_seed(1);
    for data_type in primitive_types() {
        for len in [0, 1, 70, 1100, 1100, 1100, 17_000] {
            let array = primitives(&data_type, len, random);
            check_selections(&array, random);
            if !matches!(
                data_type,
                DataType::Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano)
            ) {
                check_filters(&array, &array, random);
            }
        }
    }
}

#[test]
fn every_shape_of_integers_with_literals_beside_its_values() {
    let random = &mut Rng::with_seed(2);
    for shape in (0..INTEGER_SHAPES).cycle().take(8 * INTEGER_SHAPES) {
        let values = integers(shape, 2100, random);
        let beside: Vec<_> =
            values.iter().map(|value| value.wrapping_add(random.i64(-1..=1))).collect();
        let casts: [fn(&[i64]) -> ArrayRef; 4] = [
            |values| Arc::new(Int64Array::from(values.to_vec())),
            |values| Arc::new(UInt64Array::from_iter_values(values.iter().map(|&v| v as u64))),
            |values| Arc::new(Int16Array::from_iter_values(values.iter().map(|&v| v as i16))),
            |values| Arc::new(Decimal128Array::from_iter_values(values.iter().map(|&v| v.into()))),
        ];
        casts.iter().for_each(|cast| check_filters(&cast(&values), &cast(&beside), random));
    }
}

#[test]
fn floats_are_in_total_order_as_decimals_and_as_bits() {
    let random = &mut Rng::with_seed(3);
    let odd = [
        f64::NAN,
        -f64::NAN,
        f64::from_bits(0x7ff0_0000_0000_0001),
        -0.0,
        0.0,
        f64::INFINITY,
        -f64::INFINITY,
        5e-324,
        0.105,
        -1e300,
    ];
    for (odd_share, spread) in [(0.0, 300), (0.05, 30), (0.05, 1 << 40), (0.6, 300)].repeat(4) {
        let mut floats = |odd_share| -> Vec<f64> {
            let value = |_| {
                if random.f64() < odd_share {
                    odd[random.usize(..odd.len())]
                } else {
                    random.i64(-spread..spread) as f64 / 100.0
                }
            };
            (0..3000).map(value).collect()
        };
        let doubles = [floats(odd_share), floats(0.5)].map(Float64Array::from);
        let singles = doubles
            .each_ref()
            .map(|array| Arc::new(array.unary::<_, Float32Type>(|v| v as f32)) as ArrayRef);
        for [array, literals] in [doubles.map(|array| Arc::new(array) as ArrayRef), singles] {
            check_filters(&array, &literals, random);
            check_selections(&array, random);
        }
    }
}

#[test]
fn strings_in_every_layout() {
    let random = &mut Rng::with_seed(4);
    for (shape, len) in
        (0..STRING_SHAPES).flat_map(|shape| [0, 1, 100, 3000, 17_000].map(|len| (shape, len)))
    {
        let strings = strings(shape, len, random);
        for layout in (len % 2..STRING_LAYOUTS).step_by(if len > 3000 { 2 } else { 1 }) {
            let array = string_array(layout, &strings, random);
            check_filters(&array, &array, random);
            check_selections(&array, random);
        }
    }
}

#[test]
fn prefixes_and_parts_of_strings() {
    let random = &mut Rng::with_seed(5);
    for (shape, len) in (0..STRING_SHAPES).flat_map(|shape| [(shape, 40), (shape, 3000)]) {
        let strings = strings(shape, len, random);
        let nulls = NullBuffer::from_iter((0..len).map(|_| random.u8(..10) > 0));
        let offsets: StringArray =
            strings.iter().zip(&nulls).map(|(text, valid)| valid.then_some(text)).collect();
        for array in
            [Arc::new(StringViewArray::from(&offsets)) as ArrayRef, Arc::new(offsets.clone())]
        {
            let forms = forms(&array);
            for _ in 0..12 {
                // It may reach from one string into the next.
                let row = random.usize(..len - 1);
                let joined: Vec<_> = strings[row].chars().chain(strings[row + 1].chars()).collect();
                let skip = if random.bool() { 0 } else { random.usize(..=joined.len()) };
                let part: String = joined.iter().skip(skip).take(random.usize(..15)).collect();
                let scalar = StringArray::new_scalar(&part);
                let cases = [
                    (
                        Predicate::starts_with(&part),
                        arrow_string::like::starts_with(&offsets, &scalar).unwrap(),
                    ),
                    (
                        Predicate::contains(&part),
                        arrow_string::like::contains(&offsets, &scalar).unwrap(),
                    ),
                ];
                for (predicate, expected) in cases {
                    each_form(&forms, |buffer| {
                        assert!(buffer.filter(&predicate).unwrap() == expected, "{predicate:?}")
                    });
                }
            }
        }
    }
}

#[test]
fn any_array_can_be_selected_from_and_tested_for_nulls() {
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let array = any_array([0, 5, 300][random.usize(..3)], random.usize(..3), random);
        check_selections(&array, random);
        let found = ColumnBuffer::new(&array).unwrap().filter(&Predicate::is_null()).unwrap();
        assert_eq!((found.len(), found.true_count()), (array.len(), array.logical_null_count()));
    }
}

#[test]
fn booleans_fixed_bytes_dictionaries_and_the_widest_decimals() {
    let random = &mut Rng::with_seed(6);
    let booleans: ArrayRef = Arc::new(
        (0..999).map(|row| (row % 7 > 0).then(|| random.bool())).collect::<BooleanArray>(),
    );
    let fixed: ArrayRef = Arc::new(
        FixedSizeBinaryArray::try_from_iter((0..999).map(|_| [random.u8(..3); 16])).unwrap(),
    );
    let ends =
        [i128::MIN, i128::MAX].map(i256::from_i128).into_iter().chain([i256::MIN, i256::MAX]);
    let widest: ArrayRef = Arc::new(Decimal256Array::from_iter_values(ends.cycle().take(99)));
    [booleans, fixed, widest].iter().for_each(|array| check_filters(array, array, random));

    let words: DictionaryArray<Int8Type> =
        [Some("b"), None, Some("a"), Some("c")].into_iter().collect();
    let expected = cmp::lt(&words, &StringArray::new_scalar("c")).unwrap();
    assert_eq!(ColumnBuffer::new(words).unwrap().filter(&Predicate::lt("c")).unwrap(), expected);
}

#[test]
fn literals_beyond_a_type_compare_by_value() {
    for buffer in
        forms(&(Arc::new(UInt8Array::from_iter_values((0..=255).cycle().take(2560))) as ArrayRef))
    {
        let count = |predicate| buffer.filter(&predicate).unwrap().true_count();
        let counts = [
            Predicate::gt(-1),
            Predicate::lt(256),
            Predicate::eq(256 + 7),
            Predicate::gt(i128::MAX),
            Predicate::is_in([0u8; 0]),
        ];
        assert_eq!(counts.map(count), [2560, 2560, 0, 0, 0]);
    }
}

#[test]
fn a_compressed_chunk_is_not_decoded_or_left_retained() {
    let cache: Cache<u8> = Cache::builder().compression(eager()).build().unwrap();
    let numbers: ArrayRef =
        Arc::new(Int64Array::from_iter_values((0..8192).map(|row| row * 7 % 1000)));
    let words: ArrayRef =
        Arc::new(StringArray::from_iter_values((0..8192).map(|row| ["ash", "birch"][row % 2])));
    for (array, predicate) in [(numbers, Predicate::lt(10)), (words, Predicate::contains("ir"))] {
        cache.insert(&0, &array).unwrap();
        let buffer = cache.get(&0).unwrap();
        buffer.fetch(Fetch::Compress).unwrap();
        let picked = buffer.select(&buffer.filter(&predicate).unwrap()).unwrap();
        let stats = cache.stats();
        assert!(!picked.is_empty() && buffer.compression_state() == 0);
        assert_eq!(
            (
                stats.decompressions_replaced + stats.decompressions_skipped,
                stats.memory.retained_bytes
            ),
            (0, 0)
        );
    }
}

#[test]
fn a_misfit_is_an_error_that_names_it() {
    for buffer in forms(&(Arc::new(Int32Array::from_iter_values(0..3000)) as ArrayRef)) {
        let message = |outcome: Option<Error>| match outcome {
            Some(Error::WrongType(message)) => message,
            other => panic!("{other:?}"),
        };
        assert_eq!(
            message(buffer.filter(&Predicate::lt(1.5)).err()),
            "a column of Int32 cannot be tested with a float"
        );
        assert_eq!(
            message(buffer.filter(&Predicate::contains("x")).err()),
            "a column of Int32 cannot be tested with a string"
        );
        assert_eq!(
            message(buffer.select(&vec![false; 5].into()).err()),
            "5 booleans cannot select from 3000 rows"
        );
    }
    assert!(matches!(
        ColumnBuffer::new(b"bytes").unwrap().filter(&Predicate::eq(1)),
        Err(Error::WrongType(_))
    ));
}
