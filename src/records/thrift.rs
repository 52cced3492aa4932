//! Walks Parquet's footer and page headers before the Parquet crate does. It allocates on the word
//! of some counts and sizes in them, and a failed allocation would end the process.

use super::error::{RecordsError, Result};
use crate::codec::Reader;

const MAX_DEPTH: usize = 32;
/// No codec that we read expands more.
const MAX_CODEC_RATIO: i64 = 1 << 15;
/// Each schema element of a part, and so each one's count of children, is among five.
const MAX_CHILDREN: i64 = 4;

/// Sees each integer field, with the ids of the fields that lead to it.
type Visit<'a> = &'a mut dyn FnMut(&[i64], i64);

/// Checks that every list has its members, and that the schema is no larger than a part's.
pub(super) fn check_footer(footer: &[u8]) -> Result<()> {
    let mut children = 0;
    let visit = &mut |path: &[i64], value: i64| {
        if path == [2, 5] {
            children = value.saturating_abs().saturating_add(children);
        }
    };
    walk_struct(&mut Reader::new(footer), &mut Vec::new(), visit)
        .map_err(|_| RecordsError::malformed("the Parquet footer is damaged"))?;
    if children > MAX_CHILDREN {
        return Err(RecordsError::malformed("the schema has more than the columns k, v, t and d"));
    }
    Ok(())
}

/// Checks a column chunk's pages against its stated totals.
pub(super) fn check_pages(chunk: &[u8], total_plain_bytes: i64, total_values: i64) -> Result<()> {
    let damaged = || RecordsError::malformed("a Parquet page header is damaged");
    let (mut reader, mut values_left) = (Reader::new(chunk), total_values);
    while !reader.rest().is_empty() {
        let (mut plain, mut stored, mut values, mut distinct, mut other) = (0, 0, 0, 0, 0);
        let visit = &mut |path: &[i64], value| match path {
            [2] => plain = value,
            [3] => stored = value,
            [5 | 8, 1] => values = value,
            [7, 1] => distinct = value,
            // A required, flat column has no nulls and no levels.
            [8, 2 | 5 | 6] => other |= value,
            _ => {}
        };
        walk_struct(&mut reader, &mut Vec::new(), visit).map_err(|_| damaged())?;
        usize::try_from(stored).ok().and_then(|len| reader.take(len).ok()).ok_or_else(damaged)?;
        let sound = (0..=total_plain_bytes.min(stored * MAX_CODEC_RATIO)).contains(&plain)
            && (0..=values_left).contains(&values)
            && (0..=plain / 4).contains(&distinct);
        if !sound || other != 0 {
            return Err(damaged());
        }
        values_left -= values;
    }
    if values_left == 0 { Ok(()) } else { Err(damaged()) }
}

pub(super) fn varint(reader: &mut Reader<'_>) -> crate::Result<u64> {
    let mut rest = reader.rest();
    let value = prost::encoding::decode_varint(&mut rest).map_err(crate::Error::corrupt)?;
    *reader = Reader::new(rest);
    Ok(value)
}

fn signed(reader: &mut Reader<'_>) -> crate::Result<i64> {
    varint(reader).map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

fn walk_struct(
    reader: &mut Reader<'_>,
    path: &mut Vec<i64>,
    visit: Visit<'_>,
) -> crate::Result<()> {
    crate::Error::check_limit("nesting", path.len(), MAX_DEPTH)?;
    let mut id = 0i64;
    loop {
        let head = reader.byte()?;
        id = match (head >> 4, head & 15) {
            (_, 0) => return Ok(()),
            (0, _) => signed(reader)?,
            (step, _) => id.wrapping_add(step.into()),
        };
        path.push(id);
        match head & 15 {
            // A field's own type byte holds a boolean.
            1 | 2 => {}
            9 | 10 => {
                let head = reader.byte()?;
                let count = if head >> 4 == 15 { varint(reader)? } else { (head >> 4).into() };
                (0..count).try_for_each(|_| walk_value(reader, head & 15, path, visit))?;
            }
            kind => walk_value(reader, kind, path, visit)?,
        }
        path.pop();
    }
}

/// Takes at least one byte, so a list cannot be longer than its input.
fn walk_value(
    reader: &mut Reader<'_>,
    kind: u8,
    path: &mut Vec<i64>,
    visit: Visit<'_>,
) -> crate::Result<()> {
    match kind {
        1..=3 => reader.byte().map(drop),
        4..=6 => signed(reader).map(|value| visit(path, value)),
        7 => reader.take(8).map(drop),
        8 => varint(reader).and_then(|len| reader.take(len as usize)).map(drop),
        12 => walk_struct(reader, path, visit),
        _ => Err(crate::Error::corrupt("a type that Parquet does not use")),
    }
}
