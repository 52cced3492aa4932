//! Decodes the values in a column's Parquet pages: plain ones, as upstream writes them, and those
//! of a dictionary, as most other writers do.
//!
//! The Parquet crate finds and decompresses the pages. Its own decoders panic on damaged values.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::Page;

use super::columnar::KEY_VAL_DATA_MAX_LEN;
use super::strings::Strings;
use super::thrift::varint;
use crate::codec::Reader;
use crate::error::{Error, Result};

/// A column being decoded.
pub(super) trait Column {
    /// Reads one plain value.
    fn value<'a>(page: &mut Reader<'a>) -> Result<&'a [u8]>;
    fn push(&mut self, value: &[u8]) -> Result<()>;
    fn finish(self) -> Result<ArrayRef>;

    /// Adds these of a page's plain values.
    fn extend(&mut self, mut page: Reader<'_>, rows: Range<usize>) -> Result<()> {
        (0..rows.start).try_for_each(|_| Self::value(&mut page).map(drop))?;
        rows.into_iter().try_for_each(|_| self.push(Self::value(&mut page)?))
    }
}

impl Column for Strings {
    #[inline]
    fn value<'a>(page: &mut Reader<'a>) -> Result<&'a [u8]> {
        page.sized()
    }

    #[inline]
    fn push(&mut self, value: &[u8]) -> Result<()> {
        let end = self.text_bytes() + value.len();
        Error::check_limit("a column's size in bytes", end, KEY_VAL_DATA_MAX_LEN)?;
        self.add(value);
        Ok(())
    }

    fn finish(self) -> Result<ArrayRef> {
        Ok(Arc::new(self.into_array()))
    }
}

impl Column for Vec<i64> {
    fn value<'a>(page: &mut Reader<'a>) -> Result<&'a [u8]> {
        page.take(8)
    }

    fn push(&mut self, value: &[u8]) -> Result<()> {
        Reader::new(value).i64().map(|value| Vec::push(self, value))
    }

    fn extend(&mut self, mut page: Reader<'_>, rows: Range<usize>) -> Result<()> {
        let words = &page.take(8 * rows.end)?.as_chunks().0[rows];
        Extend::extend(self, words.iter().map(|&word| i64::from_le_bytes(word)));
        Ok(())
    }

    fn finish(self) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(self)))
    }
}

pub(super) const DECODED_SIZE: &str = "a part's decoded size in bytes, for a file of its length,";

/// Decodes these rows of the column that the pages make up. Its dictionary may expand to `most_bytes`.
pub(super) fn decode<C: Column>(
    mut pages: impl Iterator<Item = Result<Page>>,
    rows: Range<usize>,
    mut column: C,
    most_bytes: usize,
) -> Result<ArrayRef> {
    let (mut dictionary, mut first, mut repeated) = (Vec::<Bytes>::new(), 0, 0);
    while first < rows.end {
        let page = pages.next().ok_or_else(|| Error::corrupt("a column has too few values"))??;
        let (mut values, count) = (Reader::new(page.buffer()), page.num_values() as usize);
        if page.is_dictionary_page() {
            dictionary = (0..count)
                .map(|_| C::value(&mut values).map(|value| page.buffer().slice_ref(value)))
                .collect::<Result<_>>()?;
            continue;
        }
        let wanted = rows.start.saturating_sub(first)..count.min(rows.end - first);
        first += count;
        match page.encoding() {
            _ if wanted.is_empty() => {}
            Encoding::PLAIN => column.extend(values, wanted)?,
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                for_each_code(values, wanted, |code| {
                    let value = dictionary
                        .get(code)
                        .ok_or_else(|| Error::corrupt("a code lies outside its dictionary"))?;
                    repeated += value.len();
                    Error::check_limit(DECODED_SIZE, repeated, most_bytes)?;
                    column.push(value)
                })?
            }
            other => return Err(Error::corrupt(format!("parts do not use the encoding {other}"))),
        }
    }
    column.finish()
}

/// Walks Parquet's mixture of repeated and bit-packed codes.
fn for_each_code(
    mut page: Reader<'_>,
    rows: Range<usize>,
    mut take: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    let bits = usize::from(page.byte()?);
    Error::check_limit("a code's width in bits", bits, 32)?;
    let code_at = |bytes: &[u8], bit: usize| {
        let word = bytes
            .iter()
            .skip(bit / 8)
            .take(5)
            .rfold(0u64, |word, &byte| word << 8 | u64::from(byte));
        (word >> (bit % 8) & ((1 << bits) - 1)) as usize
    };
    let mut first = 0;
    while first < rows.end {
        let header = varint(&mut page)?;
        let (packed, count) = (header % 2 == 1, (header / 2) as usize);
        let count = if packed { count.saturating_mul(8) } else { count }.min(rows.end - first);
        let bytes = page.take(if packed { count * bits } else { bits }.div_ceil(8))?;
        (rows.start.saturating_sub(first)..count)
            .try_for_each(|at| take(code_at(bytes, if packed { at * bits } else { 0 })))?;
        first += count;
    }
    Ok(())
}
