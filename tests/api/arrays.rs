//! Seeded Arrow arrays of every type.

use std::collections::HashMap;
use std::sync::Arc;

use colcache::arrow_array::types::*;
use colcache::arrow_array::*;
use colcache::arrow_buffer::{Buffer, NullBuffer, OffsetBuffer, i256};
use colcache::arrow_schema::{DataType, Field, FieldRef, IntervalUnit, TimeUnit, UnionFields};
use fastrand::Rng;

use crate::codecs::{INTEGER_SHAPES, integers};

pub const STRING_SHAPES: usize = 8;

pub fn strings(shape: usize, len: usize, random: &mut Rng) -> Vec<String> {
    let mut text = |len: usize| (0..len).map(|_| random.lowercase()).collect::<String>();
    let pool: Vec<_> = match shape {
        0 => vec![String::new()],
        1 => (0..5).map(|_| text(1 + len % 4)).collect(),
        2 => (0..30).map(|i| text(i % 17)).collect(),
        3 => (0..33).map(&mut text).collect(),
        4 => (0..600).map(|i| text(i % 150)).collect(),
        _ => (0..80).map(|i| text(2 + i % 8) + if i % 9 == 0 { "ю " } else { " " }).collect(),
    };
    let string = |row: usize| match shape {
        0..5 => pool[random.usize(..pool.len())].clone(),
        5 => (0..random.usize(1..7)).map(|_| pool[random.usize(..pool.len())].as_str()).collect(),
        6 => format!("https://example.org/a/long/shared/path/{row:07}"),
        _ => (0..random.usize(..20)).map(|_| random.char(..)).collect(),
    };
    (0..len).map(string).collect()
}

fn nulls(len: usize, random: &mut Rng) -> Option<NullBuffer> {
    let null_share = [0.0, 0.0, 0.1, 0.95, 1.0][random.usize(..5)];
    (null_share > 0.0).then(|| (0..len).map(|_| random.f32() >= null_share).collect())
}

fn field(name: &str, array: &ArrayRef) -> FieldRef {
    let metadata = HashMap::from([("unit".into(), "€".into()), ("a".into(), String::new())]);
    Arc::new(Field::new(name, array.data_type().clone(), true).with_metadata(metadata))
}

pub fn primitive_types() -> Vec<DataType> {
    use DataType::*;
    let mut types =
        vec![Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64];
    types.extend([
        Date32,
        Date64,
        Time32(TimeUnit::Millisecond),
        Time64(TimeUnit::Nanosecond),
        Duration(TimeUnit::Second),
    ]);
    types.extend([
        Timestamp(TimeUnit::Microsecond, Some("Europe/Oslo".into())),
        Timestamp(TimeUnit::Second, None),
    ]);
    types.extend(
        [IntervalUnit::YearMonth, IntervalUnit::DayTime, IntervalUnit::MonthDayNano].map(Interval),
    );
    types.extend([Decimal32(9, 2), Decimal64(18, -3), Decimal128(38, 10), Decimal256(76, 0)]);
    types.extend([FixedSizeBinary(3), FixedSizeBinary(16)]);
    types
}

pub fn primitives(data_type: &DataType, len: usize, random: &mut Rng) -> ArrayRef {
    let width = if let DataType::FixedSizeBinary(width) = data_type {
        *width as usize
    } else {
        data_type.primitive_width().unwrap()
    };
    let factor = i256::from_i128([1, 1, i128::MAX / 3][random.usize(..3)]);
    let values = integers(random.usize(..INTEGER_SHAPES), len, random);
    let bytes = values.into_iter().flat_map(|value| {
        i256::from(value).wrapping_mul(factor).to_le_bytes().into_iter().take(width)
    });
    let builder =
        arrow_data::ArrayData::builder(data_type.clone()).len(len).nulls(nulls(len, random));
    make_array(
        builder.add_buffer(Buffer::from_slice_ref(bytes.collect::<Vec<_>>())).build().unwrap(),
    )
}

pub const STRING_LAYOUTS: usize = 6;

pub fn string_array(layout: usize, strings: &[String], random: &mut Rng) -> ArrayRef {
    let nulls = nulls(strings.len(), random);
    let array: ArrayRef = match layout {
        0 => Arc::new(StringArray::from_iter_values(strings)),
        1 => Arc::new(LargeStringArray::from_iter_values(strings)),
        2 => Arc::new(StringViewArray::from_iter_values(strings)),
        3 => Arc::new(BinaryArray::from_iter_values(strings)),
        4 => Arc::new(LargeBinaryArray::from_iter_values(strings)),
        _ => Arc::new(BinaryViewArray::from_iter_values(strings)),
    };
    make_array(array.to_data().into_builder().nulls(nulls).build().unwrap())
}

pub const NESTINGS: usize = 11;

/// An array of any type, nested up to `depth`, and often a slice of a longer one.
pub fn any_array(len: usize, depth: usize, random: &mut Rng) -> ArrayRef {
    let (before, after) =
        if random.bool() { (random.usize(..20), random.usize(..20)) } else { (0, 0) };
    let whole = before + len + after;
    let array: ArrayRef = match random.usize(..10) {
        _ if depth > 0 => nested(random.usize(..NESTINGS), whole, depth, random),
        0 => Arc::new(NullArray::new(whole)),
        1 => Arc::new(BooleanArray::new(
            (0..whole).map(|_| random.bool()).collect(),
            nulls(whole, random),
        )),
        2..6 => string_array(
            random.usize(..STRING_LAYOUTS),
            &strings(random.usize(..STRING_SHAPES), whole, random),
            random,
        ),
        _ => primitives(&random.choice(primitive_types()).unwrap(), whole, random),
    };
    array.slice(before, len)
}

pub fn nested(nesting: usize, len: usize, depth: usize, random: &mut Rng) -> ArrayRef {
    let child = |len: usize, random: &mut Rng| any_array(len, random.usize(..depth), random);
    let sizes: Vec<_> = (0..len).map(|_| random.usize(..4)).collect();
    let item_count = sizes.iter().sum::<usize>() + 4;
    let (items, nulls) = (child(item_count, random), nulls(len, random));
    let item = field("item", &items);
    let mut anywhere = |below: usize| (0..len).map(|_| random.usize(..below)).collect::<Vec<_>>();
    let (starts, keys) = (anywhere(item_count - 3), anywhere(item_count.min(120)));
    match nesting {
        0 => Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(sizes), items, nulls)),
        1 => Arc::new(LargeListArray::new(item, OffsetBuffer::from_lengths(sizes), items, nulls)),
        2 => {
            let [starts, sizes] =
                [starts, sizes].map(|list| list.into_iter().map(|n| n as i32).collect());
            Arc::new(ListViewArray::new(item, starts, sizes, items, nulls))
        }
        3 => {
            let [starts, sizes] =
                [starts, sizes].map(|list| list.into_iter().map(|n| n as i64).collect());
            Arc::new(LargeListViewArray::new(item, starts, sizes, items, nulls))
        }
        4 => {
            let items = child(3 * len, random);
            Arc::new(FixedSizeListArray::new(field("xyz", &items), 3, items, nulls))
        }
        5 => {
            let columns = vec![child(len, random), child(len, random)];
            Arc::new(StructArray::new(
                columns.iter().map(|column| field("twin", column)).collect(),
                columns,
                nulls,
            ))
        }
        6 => {
            let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(0..item_count as i32));
            let entries = StructArray::from(vec![
                (Arc::new(Field::new("k", DataType::Int32, false)), keys),
                (item, items),
            ]);
            let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
            Arc::new(MapArray::new(
                entry,
                OffsetBuffer::from_lengths(sizes),
                entries,
                nulls,
                random.bool(),
            ))
        }
        7 | 8 => {
            let child_len = if nesting == 7 { len } else { 2 * len };
            let children = vec![child(child_len, random), child(child_len, random)];
            let fields =
                UnionFields::try_new([5, 2], children.iter().map(|child| field("member", child)))
                    .unwrap();
            let offsets = (nesting == 8).then(|| (0..len as i32).map(|row| 2 * row).collect());
            let ids = (0..len).map(|_| [5, 2][random.usize(..2)]).collect();
            Arc::new(UnionArray::try_new(fields, ids, offsets, children).unwrap())
        }
        9 => Arc::new(DictionaryArray::new(
            Int8Array::new(keys.into_iter().map(|key| key as i8).collect(), nulls),
            items,
        )),
        _ => {
            let ends = Int32Array::from_iter_values(
                (1..=len as i32).filter(|&end| end == len as i32 || random.bool()),
            );
            Arc::new(RunArray::<Int32Type>::try_new(&ends, &child(ends.len(), random)).unwrap())
        }
    }
}

/// Arrow's own comparison is unfinished for some nested types, so this spells out every row.
pub fn rows(array: &dyn Array) -> Vec<String> {
    (0..array.len()).map(|row| spell(array, row)).collect()
}

fn spell(array: &dyn Array, row: usize) -> String {
    use colcache::arrow_array::cast::AsArray;
    let list = |items: ArrayRef| format!("{:?}", rows(&items).join(","));
    match array.data_type() {
        DataType::Null => "null".into(),
        _ if array.is_null(row) => "null".into(),
        DataType::Boolean => array.as_boolean().value(row).to_string(),
        DataType::Utf8 => format!("{:?}", array.as_string::<i32>().value(row)),
        DataType::LargeUtf8 => format!("{:?}", array.as_string::<i64>().value(row)),
        DataType::Utf8View => format!("{:?}", array.as_string_view().value(row)),
        DataType::Binary => format!("{:?}", array.as_binary::<i32>().value(row)),
        DataType::LargeBinary => format!("{:?}", array.as_binary::<i64>().value(row)),
        DataType::BinaryView => format!("{:?}", array.as_binary_view().value(row)),
        DataType::List(_) => list(array.as_list::<i32>().value(row)),
        DataType::LargeList(_) => list(array.as_list::<i64>().value(row)),
        DataType::ListView(_) => list(array.as_list_view::<i32>().value(row)),
        DataType::LargeListView(_) => list(array.as_list_view::<i64>().value(row)),
        DataType::FixedSizeList(..) => list(array.as_fixed_size_list().value(row)),
        DataType::Map(..) => list(Arc::new(array.as_map().value(row))),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|column| spell(column, row) + ";").collect()
        }
        DataType::Union(..) => {
            format!("{}:{}", array.as_union().type_id(row), list(array.as_union().value(row)))
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_dictionary::<Int8Type>();
            spell(dictionary.values(), dictionary.keys().value(row) as usize)
        }
        DataType::RunEndEncoded(..) => {
            let runs = array.as_run::<Int32Type>();
            spell(runs.values(), runs.get_physical_index(row))
        }
        _ => format!("{:?}", array.slice(row, 1).to_data().buffers()[0].as_slice()),
    }
}
