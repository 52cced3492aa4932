//! A compact byte form of Arrow's data types. A flat type is one to three bytes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, IntervalUnit, TimeUnit, UnionFields, UnionMode};

use super::MAX_DEPTH;
use crate::codec::Reader;
use crate::error::{Error, Result};

/// The types without parameters. A type's position here is its stored tag, so only append.
static SIMPLE: [DataType; 32] = {
    use DataType::*;
    use TimeUnit::*;
    [
        Null,
        Boolean,
        Int8,
        Int16,
        Int32,
        Int64,
        UInt8,
        UInt16,
        UInt32,
        UInt64,
        Float16,
        Float32,
        Float64,
        Date32,
        Date64,
        Binary,
        LargeBinary,
        BinaryView,
        Utf8,
        LargeUtf8,
        Utf8View,
        Time32(Second),
        Time32(Millisecond),
        Time64(Microsecond),
        Time64(Nanosecond),
        Duration(Second),
        Duration(Millisecond),
        Duration(Microsecond),
        Duration(Nanosecond),
        Interval(IntervalUnit::YearMonth),
        Interval(IntervalUnit::DayTime),
        Interval(IntervalUnit::MonthDayNano),
    ]
};
const TIME_UNITS: [TimeUnit; 4] =
    [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

const TIMESTAMP: u8 = 64;
const DECIMAL_32: u8 = 65;
const DECIMAL_64: u8 = 66;
const DECIMAL_128: u8 = 67;
const DECIMAL_256: u8 = 68;
const FIXED_SIZE_BINARY: u8 = 69;
const LIST: u8 = 70;
const LARGE_LIST: u8 = 71;
const LIST_VIEW: u8 = 72;
const LARGE_LIST_VIEW: u8 = 73;
const FIXED_SIZE_LIST: u8 = 74;
const STRUCT: u8 = 75;
const MAP: u8 = 76;
const UNION: u8 = 77;
const DICTIONARY: u8 = 78;
const RUN_END_ENCODED: u8 = 79;

const NULLABLE: u8 = 1;
const ORDERED: u8 = 2;

pub(super) fn invalid(data_type: &DataType) -> Error {
    Error::WrongType(format!("{data_type} is not a valid Arrow type"))
}

fn check_depth(depth: usize) -> Result<()> {
    Error::check_limit("the nesting of an Arrow type", depth, MAX_DEPTH)
}

pub(super) fn write(out: &mut Vec<u8>, data_type: &DataType, depth: usize) -> Result<()> {
    check_depth(depth)?;
    let with_field = |out: &mut Vec<u8>, head: &[u8], field: &Field| {
        out.extend(head);
        write_field(out, field, depth + 1)
    };
    match data_type {
        DataType::Timestamp(unit, zone) => {
            let unit = TIME_UNITS.iter().take_while(|known| *known != unit).count();
            out.extend([TIMESTAMP, unit as u8, zone.is_some().into()]);
            zone.iter().for_each(|zone| write_text(out, zone));
        }
        &DataType::Decimal32(precision, scale) => out.extend([DECIMAL_32, precision, scale as u8]),
        &DataType::Decimal64(precision, scale) => out.extend([DECIMAL_64, precision, scale as u8]),
        &DataType::Decimal128(precision, scale) => {
            out.extend([DECIMAL_128, precision, scale as u8])
        }
        &DataType::Decimal256(precision, scale) => {
            out.extend([DECIMAL_256, precision, scale as u8])
        }
        DataType::FixedSizeBinary(width) => {
            out.push(FIXED_SIZE_BINARY);
            out.extend(width.to_le_bytes());
        }
        DataType::List(item) => with_field(out, &[LIST], item)?,
        DataType::LargeList(item) => with_field(out, &[LARGE_LIST], item)?,
        DataType::ListView(item) => with_field(out, &[LIST_VIEW], item)?,
        DataType::LargeListView(item) => with_field(out, &[LARGE_LIST_VIEW], item)?,
        DataType::FixedSizeList(item, size) => {
            with_field(out, &[FIXED_SIZE_LIST], item)?;
            out.extend(size.to_le_bytes());
        }
        DataType::Struct(fields) => {
            out.push(STRUCT);
            write_count(out, fields.len());
            fields.iter().try_for_each(|field| with_field(out, &[], field))?;
        }
        DataType::Map(entries, sorted) => {
            with_field(out, &[MAP], entries)?;
            out.push((*sorted).into());
        }
        DataType::Union(fields, mode) => {
            out.extend([UNION, (*mode == UnionMode::Dense).into(), fields.len() as u8]);
            fields.iter().try_for_each(|(id, field)| with_field(out, &[id as u8], field))?;
        }
        DataType::Dictionary(keys, values) => {
            out.push(DICTIONARY);
            write(out, keys, depth + 1)?;
            write(out, values, depth + 1)?;
        }
        DataType::RunEndEncoded(ends, values) => {
            with_field(out, &[RUN_END_ENCODED], ends)?;
            with_field(out, &[], values)?;
        }
        simple => match SIMPLE.iter().position(|known| known == simple) {
            Some(tag) => out.push(tag as u8),
            None => return Err(invalid(simple)),
        },
    }
    Ok(())
}

fn write_field(out: &mut Vec<u8>, field: &Field, depth: usize) -> Result<()> {
    write_text(out, field.name());
    let ordered = field.dict_is_ordered() == Some(true);
    out.push(u8::from(field.is_nullable()) * NULLABLE + u8::from(ordered) * ORDERED);
    // Sorted, so that equal arrays give equal bytes.
    let mut metadata: Vec<_> = field.metadata().iter().collect();
    metadata.sort_unstable();
    write_count(out, metadata.len());
    metadata
        .into_iter()
        .flat_map(|(key, value)| [key, value])
        .for_each(|text| write_text(out, text));
    write(out, field.data_type(), depth)
}

fn write_count(out: &mut Vec<u8>, count: usize) {
    out.extend((count as u32).to_le_bytes());
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    write_count(out, text.len());
    out.extend(text.as_bytes());
}

/// Reads a type, and refuses those that Arrow's own checks assume never to exist.
pub(super) fn read(reader: &mut Reader<'_>, depth: usize) -> Result<DataType> {
    check_depth(depth)?;
    let field = |reader: &mut Reader<'_>| read_field(reader, depth + 1);
    let data_type = match reader.byte()? {
        TIMESTAMP => {
            let unit = TIME_UNITS
                .get(usize::from(reader.byte()?))
                .ok_or_else(|| Error::corrupt("unknown time unit"))?;
            let zone = (reader.byte()? != 0).then(|| read_text(reader)).transpose()?;
            DataType::Timestamp(*unit, zone.map(Arc::from))
        }
        DECIMAL_32 => DataType::Decimal32(reader.byte()?, reader.byte()? as i8),
        DECIMAL_64 => DataType::Decimal64(reader.byte()?, reader.byte()? as i8),
        DECIMAL_128 => DataType::Decimal128(reader.byte()?, reader.byte()? as i8),
        DECIMAL_256 => DataType::Decimal256(reader.byte()?, reader.byte()? as i8),
        FIXED_SIZE_BINARY => DataType::FixedSizeBinary(reader.length()? as i32),
        LIST => DataType::List(field(reader)?),
        LARGE_LIST => DataType::LargeList(field(reader)?),
        LIST_VIEW => DataType::ListView(field(reader)?),
        LARGE_LIST_VIEW => DataType::LargeListView(field(reader)?),
        FIXED_SIZE_LIST => DataType::FixedSizeList(field(reader)?, reader.length()? as i32),
        STRUCT => {
            DataType::Struct((0..reader.length()?).map(|_| field(reader)).collect::<Result<_>>()?)
        }
        MAP => DataType::Map(field(reader)?, reader.byte()? != 0),
        UNION => {
            let mode = if reader.byte()? != 0 { UnionMode::Dense } else { UnionMode::Sparse };
            let members = (0..reader.byte()?).map(|_| Ok((reader.byte()? as i8, field(reader)?)));
            let (ids, fields): (Vec<_>, Vec<_>) = members.collect::<Result<_>>()?;
            DataType::Union(UnionFields::try_new(ids, fields).map_err(Error::corrupt)?, mode)
        }
        DICTIONARY => {
            DataType::Dictionary(read(reader, depth + 1)?.into(), read(reader, depth + 1)?.into())
        }
        RUN_END_ENCODED => DataType::RunEndEncoded(field(reader)?, field(reader)?),
        tag => SIMPLE
            .get(usize::from(tag))
            .cloned()
            .ok_or_else(|| Error::corrupt(format!("unknown Arrow type {tag}")))?,
    };
    let valid = match &data_type {
        DataType::Map(entries, _) => {
            matches!(entries.data_type(), DataType::Struct(pair) if pair.len() == 2)
        }
        DataType::Dictionary(keys, _) => keys.is_dictionary_key_type(),
        DataType::RunEndEncoded(ends, _) => ends.data_type().is_run_ends_type(),
        _ => true,
    };
    if valid { Ok(data_type) } else { Err(invalid(&data_type)) }
}

fn read_field(reader: &mut Reader<'_>, depth: usize) -> Result<FieldRef> {
    let (name, flags) = (read_text(reader)?, reader.byte()?);
    let pairs = (0..reader.length()?)
        .map(|_| Ok((read_text(reader)?.to_owned(), read_text(reader)?.to_owned())));
    let metadata: HashMap<_, _> = pairs.collect::<Result<_>>()?;
    let field = Field::new(name, read(reader, depth)?, flags & NULLABLE != 0);
    Ok(Arc::new(field.with_metadata(metadata).with_dict_is_ordered(flags & ORDERED != 0)))
}

fn read_text<'a>(reader: &mut Reader<'a>) -> Result<&'a str> {
    str::from_utf8(reader.sized()?).map_err(Error::corrupt)
}
