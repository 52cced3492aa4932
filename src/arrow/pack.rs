//! Plans an array's image: only the rows that it shows, each written once.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowDictionaryKeyType, ByteArrayType, Int16Type, Int32Type, Int64Type, RunEndIndexType,
};
use arrow_array::{
    Array, DictionaryArray, GenericByteArray, GenericListViewArray, OffsetSizeTrait,
    PrimitiveArray, UnionArray, downcast_dictionary_array,
};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::DataType;
use bytemuck::Pod;

use super::rows::Rows;
use super::{types, views};
use crate::codec::{ImagePlan, Kind};
use crate::error::{Error, Result};
use crate::memory::MAX_BUFFER_BYTES;

type Plan = ImagePlan<'static>;

pub(super) fn plan(array: &dyn Array) -> Result<Plan> {
    let mut plan = Plan::default();
    // This also bounds the recursion below.
    types::write(&mut plan.note, array.data_type(), 0)?;
    add_array(&mut plan, array, &Rows::first(array.len()))?;
    Ok(plan)
}

/// Adds the validity, then the buffers and the children in the order of Arrow's format.
fn add_array(plan: &mut Plan, array: &dyn Array, rows: &Rows) -> Result<()> {
    Error::check_limit("an array's length in rows", rows.len(), MAX_BUFFER_BYTES)?;
    let nulls = array.nulls().map(|nulls| NullBuffer::new(rows.bits(nulls.inner())));
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
    for count in [rows.len(), nulls.as_ref().map_or(0, NullBuffer::null_count)] {
        plan.note.extend((count as u32).to_le_bytes());
    }
    if let Some(nulls) = &nulls {
        add_bits(plan, nulls.inner().clone());
    }
    match array.data_type() {
        DataType::Null => {}
        DataType::Boolean => add_bits(plan, rows.bits(array.as_boolean().values())),
        DataType::Utf8 => add_strings(plan, array.as_string::<i32>(), rows),
        DataType::LargeUtf8 => add_strings(plan, array.as_string::<i64>(), rows),
        DataType::Binary => add_strings(plan, array.as_binary::<i32>(), rows),
        DataType::LargeBinary => add_strings(plan, array.as_binary::<i64>(), rows),
        DataType::Utf8View => views::add(plan, array.as_string_view(), rows, nulls)?,
        DataType::BinaryView => views::add(plan, array.as_binary_view(), rows, nulls)?,
        &DataType::FixedSizeBinary(width) => {
            // Sixteen bytes are mostly a UUID or an address, whose repeats a dictionary finds.
            let kind = if width == 16 { Kind::I128 } else { Kind::Bytes };
            add_bytes(
                plan,
                kind,
                array.as_fixed_size_binary().values().clone(),
                rows.scaled(width as usize),
                None,
            );
        }
        DataType::List(_) => {
            add_list(plan, array.as_list::<i32>().offsets(), array.as_list::<i32>().values(), rows)?
        }
        DataType::LargeList(_) => {
            add_list(plan, array.as_list::<i64>().offsets(), array.as_list::<i64>().values(), rows)?
        }
        DataType::Map(..) => {
            add_list(plan, array.as_map().offsets(), array.as_map().entries(), rows)?
        }
        DataType::ListView(_) => add_list_view(plan, array.as_list_view::<i32>(), rows)?,
        DataType::LargeListView(_) => add_list_view(plan, array.as_list_view::<i64>(), rows)?,
        &DataType::FixedSizeList(_, size) => {
            add_array(plan, array.as_fixed_size_list().values(), &rows.scaled(size as usize))?
        }
        DataType::Struct(_) => array
            .as_struct()
            .columns()
            .iter()
            .try_for_each(|column| add_array(plan, column, rows))?,
        DataType::Union(..) => add_union(plan, array.as_union(), rows)?,
        DataType::Dictionary(..) => downcast_dictionary_array! {
            array => add_dictionary(plan, array, rows)?,
            other => return Err(types::invalid(other))
        },
        DataType::RunEndEncoded(ends, _) => match ends.data_type() {
            DataType::Int16 => add_runs::<Int16Type>(plan, array, rows)?,
            DataType::Int32 => add_runs::<Int32Type>(plan, array, rows)?,
            _ => add_runs::<Int64Type>(plan, array, rows)?,
        },
        primitive => {
            let (kind, data) = (kind_of(primitive), array.to_data());
            let values = data.buffers()[0].slice(data.offset() * kind.width());
            add_bytes(plan, kind, values, rows.scaled(kind.width()), nulls);
        }
    }
    Ok(())
}

pub(super) fn kind_of(primitive: &DataType) -> Kind {
    match (primitive, primitive.primitive_width()) {
        (DataType::Float32, _) => Kind::F32,
        (DataType::Float64, _) => Kind::F64,
        (DataType::UInt8, _) => Kind::U8,
        (DataType::UInt16, _) => Kind::U16,
        (DataType::UInt32, _) => Kind::U32,
        (_, Some(1)) => Kind::I8,
        (_, Some(2)) => Kind::I16,
        (_, Some(4)) => Kind::I32,
        (_, Some(8)) => Kind::I64,
        (_, Some(16)) => Kind::I128,
        _ => Kind::I256,
    }
}

/// Adds the `chosen` bytes of a buffer.
fn add_bytes(plan: &mut Plan, kind: Kind, bytes: Buffer, chosen: Rows, nulls: Option<NullBuffer>) {
    plan.push(kind, chosen.len() / kind.width(), move |out| {
        chosen.copy(&bytes, out);
        let cover = match kind.width() {
            1 => cover_nulls::<1>,
            2 => cover_nulls::<2>,
            4 => cover_nulls::<4>,
            8 => cover_nulls::<8>,
            16 => cover_nulls::<16>,
            _ => cover_nulls::<32>,
        };
        nulls.inspect(|nulls| cover(out, nulls));
    });
}

fn add_numbers<O: OffsetSizeTrait>(plan: &mut Plan, numbers: impl IntoIterator<Item = usize>) {
    let bytes = Buffer::from_vec(numbers.into_iter().map(O::usize_as).collect());
    add_bytes(plan, integer_kind::<O>(), bytes.clone(), Rows::first(bytes.len()), None);
}

fn add_bits(plan: &mut Plan, bits: BooleanBuffer) {
    plan.push(Kind::U8, bits.len().div_ceil(8), move |out| {
        for (out, word) in out.chunks_mut(8).zip(bits.bit_chunks().iter_padded()) {
            out.copy_from_slice(&word.to_le_bytes()[..out.len()]);
        }
    });
}

/// Gives each null the value before it. What lay under it would widen a range or break a run.
fn cover_nulls<const WIDTH: usize>(values: &mut [u8], nulls: &NullBuffer) {
    let values = values.as_chunks_mut::<WIDTH>().0;
    let mut cover = nulls.valid_indices().next().map_or([0; WIDTH], |first| values[first]);
    let mut covered = 0;
    for (start, end) in nulls.valid_slices() {
        values[covered..start].fill(cover);
        (cover, covered) = (values[end - 1], end);
    }
    values[covered..].fill(cover);
}

/// Adds the rows' offsets, moved to follow on from 0, and returns the items that they span.
fn add_offsets<O: OffsetSizeTrait + Pod>(
    plan: &mut Plan,
    kind: Kind,
    offsets: &OffsetBuffer<O>,
    rows: &Rows,
) -> Rows {
    let spans = rows
        .ranges()
        .map(|range| offsets[range.start].as_usize()..offsets[range.end].as_usize())
        .collect();
    let (offsets, rows) = (offsets.clone(), rows.clone());
    plan.push(kind, rows.len() + 1, move |out| {
        let mut out = bytemuck::cast_slice_mut::<u8, O>(out);
        out[0] = O::zero();
        for range in rows.ranges() {
            let gap = offsets[range.start] - out[0];
            out.iter_mut()
                .zip(&offsets[range.start..=range.end])
                .for_each(|(out, &offset)| *out = offset - gap);
            out = &mut out[range.len()..];
        }
    });
    spans
}

fn add_strings<T: ByteArrayType<Offset: Pod>>(
    plan: &mut Plan,
    array: &GenericByteArray<T>,
    rows: &Rows,
) {
    let kind = if T::Offset::IS_LARGE { Kind::Offsets64 } else { Kind::Offsets32 };
    let text = add_offsets(plan, kind, array.offsets(), rows);
    add_bytes(plan, Kind::Bytes, array.values().clone(), text, None);
}

fn integer_kind<O: OffsetSizeTrait>() -> Kind {
    if O::IS_LARGE { Kind::I64 } else { Kind::I32 }
}

fn add_list<O: OffsetSizeTrait + Pod>(
    plan: &mut Plan,
    offsets: &OffsetBuffer<O>,
    items: &dyn Array,
    rows: &Rows,
) -> Result<()> {
    let spanned = add_offsets(plan, integer_kind::<O>(), offsets, rows);
    add_array(plan, items, &spanned)
}

fn add_list_view<O: OffsetSizeTrait>(
    plan: &mut Plan,
    array: &GenericListViewArray<O>,
    rows: &Rows,
) -> Result<()> {
    let size = |row: usize| if array.is_valid(row) { array.sizes()[row].as_usize() } else { 0 };
    let start = |row: usize| array.offsets()[row].as_usize();
    let (items, starts) = Rows::covering(rows.iter().map(|row| start(row)..start(row) + size(row)));
    add_numbers::<O>(plan, starts);
    add_numbers::<O>(plan, rows.iter().map(size));
    add_array(plan, array.values(), &items)
}

fn add_union(plan: &mut Plan, array: &UnionArray, rows: &Rows) -> Result<()> {
    add_bytes(plan, Kind::I8, array.type_ids().inner().clone(), rows.clone(), None);
    let mut ids = array.fields().iter().map(|(id, _)| id);
    let Some(offsets) = array.offsets() else {
        return ids.try_for_each(|id| add_array(plan, array.child(id), rows));
    };
    let (mut moved, mut members) = (vec![0; rows.len()], Vec::new());
    for id in ids {
        let own = || rows.iter().enumerate().filter(move |&(_, row)| array.type_id(row) == id);
        let (used, places) =
            Rows::covering(own().map(|(_, row)| offsets[row].as_usize()).map(|at| at..at + 1));
        own().zip(places).for_each(|((index, _), place)| moved[index] = place);
        members.push((array.child(id), used));
    }
    add_numbers::<i32>(plan, moved);
    members.iter().try_for_each(|(member, used)| add_array(plan, member, used))
}

fn add_dictionary<K: ArrowDictionaryKeyType<Native: Pod>>(
    plan: &mut Plan,
    array: &DictionaryArray<K>,
    rows: &Rows,
) -> Result<()> {
    let keys = rows.iter().filter_map(|row| array.key(row));
    let (used, places) = Rows::used_by(keys, rows.len(), array.values().len());
    let (keys, rows) = (array.keys().clone(), rows.clone());
    plan.push(kind_of(&K::DATA_TYPE), rows.len(), move |out| {
        // A null repeats the key before it, as in `cover_nulls`.
        let mut place = 0;
        for (out, row) in bytemuck::cast_slice_mut(out).iter_mut().zip(rows.iter()) {
            if keys.is_valid(row) {
                place = places.of(keys.value(row).as_usize());
            }
            *out = K::Native::usize_as(place);
        }
    });
    add_array(plan, array.values(), &used)
}

fn add_runs<R: RunEndIndexType>(plan: &mut Plan, array: &dyn Array, rows: &Rows) -> Result<()> {
    let array = array.as_run::<R>();
    let runs = array.run_ends();
    let (mut used, mut ends, mut rows_before) = (Rows::default(), Vec::new(), 0);
    for range in rows.ranges() {
        for run in runs.get_physical_index(range.start)..=runs.get_physical_index(range.end - 1) {
            // Two ranges may share a run, which then ends with the later one.
            ends.truncate(used.include(run..run + 1));
            let end = (runs.values()[run].as_usize() - runs.offset()).min(range.end);
            ends.push(R::Native::usize_as(rows_before + end - range.start));
        }
        rows_before += range.len();
    }
    add_array(plan, &PrimitiveArray::<R>::from_iter_values(ends), &Rows::first(used.len()))?;
    add_array(plan, array.values(), &used)
}
