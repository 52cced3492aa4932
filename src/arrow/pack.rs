//! Plans an array's image: only the rows that it shows, each written once.

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, Int16Type, Int32Type, Int64Type, RunEndIndexType};
use arrow_array::{Array, GenericByteArray, GenericListViewArray, OffsetSizeTrait, UnionArray};
use arrow_buffer::{
    ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer,
};
use arrow_schema::DataType;

use super::{compact, types, views};
use crate::codec::{ImagePlan, Kind};
use crate::error::{Error, Result};
use crate::memory::MAX_BUFFER_BYTES;

type Plan = ImagePlan<'static>;

pub(super) fn plan(array: &dyn Array) -> Result<Plan> {
    let mut plan = Plan::default();
    // This also bounds the recursion below.
    types::write(&mut plan.note, array.data_type(), 0)?;
    add_array(&mut plan, array)?;
    Ok(plan)
}

/// Adds the validity, then the buffers and the children in the order of Arrow's format.
fn add_array(plan: &mut Plan, array: &dyn Array) -> Result<()> {
    Error::check_limit("an array's length in rows", array.len(), MAX_BUFFER_BYTES)?;
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    for count in [array.len(), array.null_count()] {
        plan.note.extend((count as u32).to_le_bytes());
    }
    if let Some(nulls) = nulls {
        add_bits(plan, nulls.inner());
    }
    match array.data_type() {
        DataType::Null => {}
        DataType::Boolean => add_bits(plan, array.as_boolean().values()),
        DataType::Utf8 => add_strings(plan, array.as_string::<i32>()),
        DataType::LargeUtf8 => add_strings(plan, array.as_string::<i64>()),
        DataType::Binary => add_strings(plan, array.as_binary::<i32>()),
        DataType::LargeBinary => add_strings(plan, array.as_binary::<i64>()),
        DataType::Utf8View => views::add(plan, &array.as_string_view().clone().to_binary_view())?,
        DataType::BinaryView => views::add(plan, array.as_binary_view())?,
        DataType::FixedSizeBinary(width) => {
            let array = array.as_fixed_size_binary();
            // Sixteen bytes are mostly a UUID or an address, whose repeats a dictionary finds.
            let kind = if *width == 16 { Kind::I128 } else { Kind::Bytes };
            add_copy(
                plan,
                kind,
                array.values().slice_with_length(0, array.len() * array.value_length() as usize),
            );
        }
        DataType::List(_) => {
            add_list(plan, array.as_list::<i32>().offsets(), array.as_list::<i32>().values())?
        }
        DataType::LargeList(_) => {
            add_list(plan, array.as_list::<i64>().offsets(), array.as_list::<i64>().values())?
        }
        DataType::Map(..) => add_list(plan, array.as_map().offsets(), array.as_map().entries())?,
        DataType::ListView(_) => add_list_view(plan, array.as_list_view::<i32>())?,
        DataType::LargeListView(_) => add_list_view(plan, array.as_list_view::<i64>())?,
        DataType::FixedSizeList(_, size) => {
            add_array(
                plan,
                &array.as_fixed_size_list().values().slice(0, array.len() * *size as usize),
            )?;
        }
        DataType::Struct(_) => {
            array.as_struct().columns().iter().try_for_each(|column| add_array(plan, column))?
        }
        DataType::Union(..) => add_union(plan, array.as_union())?,
        DataType::Dictionary(..) => {
            let dictionary = compact::dictionary(array.as_any_dictionary())?;
            let dictionary = dictionary.as_any_dictionary();
            add_primitives(plan, dictionary.keys(), nulls);
            add_array(plan, dictionary.values())?;
        }
        DataType::RunEndEncoded(ends, _) => match ends.data_type() {
            DataType::Int16 => add_runs::<Int16Type>(plan, array)?,
            DataType::Int32 => add_runs::<Int32Type>(plan, array)?,
            _ => add_runs::<Int64Type>(plan, array)?,
        },
        _ => add_primitives(plan, array, nulls),
    }
    Ok(())
}

fn add_copy(plan: &mut Plan, kind: Kind, bytes: Buffer) {
    plan.push(kind, bytes.len() / kind.width(), move |out| out.copy_from_slice(&bytes));
}

fn add_bits(plan: &mut Plan, bits: &BooleanBuffer) {
    let bits = bits.clone();
    plan.push(Kind::U8, bits.len().div_ceil(8), move |out| {
        for (out, word) in out.chunks_mut(8).zip(bits.bit_chunks().iter_padded()) {
            out.copy_from_slice(&word.to_le_bytes()[..out.len()]);
        }
    });
}

fn add_primitives(plan: &mut Plan, array: &dyn Array, nulls: Option<&NullBuffer>) {
    let kind = match (array.data_type(), array.data_type().primitive_width()) {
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
    };
    let (data, nulls, width) = (array.to_data(), nulls.cloned(), kind.width());
    plan.push(kind, data.len(), move |out| {
        out.copy_from_slice(&data.buffers()[0][data.offset() * width..][..out.len()]);
        let cover = match width {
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

/// Adds offsets, moved to start at 0, and returns the first of them and the length they span.
fn add_offsets<O: OffsetSizeTrait>(
    plan: &mut Plan,
    kind: Kind,
    offsets: &OffsetBuffer<O>,
) -> (usize, usize) {
    let (offsets, first) = (offsets.clone(), offsets[0]);
    let span = (offsets[offsets.len() - 1] - first).as_usize();
    plan.push(kind, offsets.len(), move |out| {
        let moved = offsets.iter().map(|&offset| (offset - first).as_usize());
        match O::IS_LARGE {
            true => bytemuck::cast_slice_mut(out)
                .iter_mut()
                .zip(moved)
                .for_each(|(out, at)| *out = at as u64),
            false => bytemuck::cast_slice_mut(out)
                .iter_mut()
                .zip(moved)
                .for_each(|(out, at)| *out = at as u32),
        }
    });
    (first.as_usize(), span)
}

fn add_strings<T: ByteArrayType>(plan: &mut Plan, array: &GenericByteArray<T>) {
    let kind = if T::Offset::IS_LARGE { Kind::Offsets64 } else { Kind::Offsets32 };
    let (start, len) = add_offsets(plan, kind, array.offsets());
    add_copy(plan, Kind::Bytes, array.values().slice_with_length(start, len));
}

fn integer_kind<O: OffsetSizeTrait>() -> Kind {
    if O::IS_LARGE { Kind::I64 } else { Kind::I32 }
}

fn add_list<O: OffsetSizeTrait>(
    plan: &mut Plan,
    offsets: &OffsetBuffer<O>,
    items: &dyn Array,
) -> Result<()> {
    let (start, len) = add_offsets(plan, integer_kind::<O>(), offsets);
    add_array(plan, &items.slice(start, len))
}

fn add_list_view<O: OffsetSizeTrait>(
    plan: &mut Plan,
    array: &GenericListViewArray<O>,
) -> Result<()> {
    let size_at = |row: usize| if array.is_valid(row) { array.sizes()[row].as_usize() } else { 0 };
    let ranges = (0..array.len()).map(|row| (array.offsets()[row].as_usize(), size_at(row)));
    let (items, starts) = compact::ranges(array.values(), &ranges.collect::<Vec<_>>())?;
    let offsets: ScalarBuffer<O> = starts.into_iter().map(O::usize_as).collect();
    let sizes: ScalarBuffer<O> = (0..array.len()).map(|row| O::usize_as(size_at(row))).collect();
    add_copy(plan, integer_kind::<O>(), offsets.into_inner());
    add_copy(plan, integer_kind::<O>(), sizes.into_inner());
    add_array(plan, &items)
}

fn add_union(plan: &mut Plan, array: &UnionArray) -> Result<()> {
    add_copy(plan, Kind::I8, array.type_ids().inner().clone());
    let ids = array.fields().iter().map(|(id, _)| id);
    let Some(offsets) = array.offsets() else {
        return ids
            .into_iter()
            .try_for_each(|id| add_array(plan, &array.child(id).slice(0, array.len())));
    };
    let mut moved = vec![0i32; array.len()];
    let mut children = Vec::new();
    for id in ids {
        let rows: Vec<_> = (0..array.len()).filter(|&row| array.type_id(row) == id).collect();
        let ranges: Vec<_> = rows.iter().map(|&row| (offsets[row].as_usize(), 1)).collect();
        let (child, starts) = compact::ranges(array.child(id), &ranges)?;
        rows.into_iter().zip(starts).for_each(|(row, start)| moved[row] = start as i32);
        children.push(child);
    }
    add_copy(plan, Kind::I32, moved.into());
    children.iter().try_for_each(|child| add_array(plan, child))
}

fn add_runs<R: RunEndIndexType>(plan: &mut Plan, array: &dyn Array) -> Result<()> {
    let array = array.as_run::<R>();
    let runs = array.run_ends();
    let visible = match array.is_empty() {
        true => 0..0,
        false => runs.get_start_physical_index()..runs.get_end_physical_index() + 1,
    };
    let moved =
        |end: &R::Native| R::Native::usize_as((end.as_usize() - runs.offset()).min(array.len()));
    let ends = runs.values()[visible.clone()].iter().map(moved);
    add_array(plan, &arrow_array::PrimitiveArray::<R>::from_iter_values(ends))?;
    add_array(plan, &array.values().slice(visible.start, visible.len()))
}
