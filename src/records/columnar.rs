//! Records in four plain columns.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, BinaryArray, Int64Array, RecordBatch};
use arrow_buffer::ScalarBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::error::{RecordsError, Result};

/// The most bytes that the keys of one [`ColumnarRecords`] take with their offsets. The values
/// have the same limit.
pub const KEY_VAL_DATA_MAX_LEN: usize = i32::MAX as usize;
pub(super) const OFFSET_BYTES: usize = 4;

/// `((key, val), time, diff)`, with the last two as their [`Codec64`](super::Codec64) bytes.
pub type Record<'a> = ((&'a [u8], &'a [u8]), [u8; 8], [u8; 8]);

/// The positions of the columns.
pub(super) const KEYS: usize = 0;
pub(super) const VALS: usize = 1;
pub(super) const TIMES: usize = 2;
pub(super) const DIFFS: usize = 3;

pub(super) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let columns = [
        ("k", DataType::Binary),
        ("v", DataType::Binary),
        ("t", DataType::Int64),
        ("d", DataType::Int64),
    ];
    Arc::new(Schema::new(
        columns.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec(),
    ))
});

/// Records held column by column, in the order given: neither sorted nor consolidated.
///
/// The columns are always plain, so reading borrows and cannot fail. A clone shares them.
///
/// ```
/// use colcache::records::{Codec64, ColumnarRecordsBuilder};
///
/// let mut builder = ColumnarRecordsBuilder::default();
/// assert!(builder.push(((b"key", b"val"), 5u64.encode(), (-1i64).encode())));
/// let records = builder.finish();
/// let ((key, _), time, _) = records.get(0).unwrap();
/// assert_eq!((key, u64::decode(time), records.goodbytes()), (&b"key"[..], 5, 22));
/// ```
#[derive(Clone, PartialEq)]
pub struct ColumnarRecords {
    pub(super) keys: BinaryArray,
    pub(super) vals: BinaryArray,
    pub(super) times: ScalarBuffer<i64>,
    pub(super) diffs: ScalarBuffer<i64>,
}

impl Eq for ColumnarRecords {}

/// The bytes that a column's rows span.
pub(super) fn data_of(column: &BinaryArray) -> Range<usize> {
    let offsets = column.value_offsets();
    offsets[0] as usize..offsets[column.len()] as usize
}

pub(super) fn binary_column(name: &str, array: &ArrayRef) -> Result<BinaryArray> {
    let column = array.as_binary_opt().filter(|_| array.null_count() == 0);
    column.cloned().ok_or_else(|| unfit(name, array, "Binary"))
}

/// Unsigned times are the same eight bytes.
pub(super) fn integer_column(name: &str, array: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    let unsigned = || {
        array.as_primitive_opt::<UInt64Type>().map(|column| column.values().inner().clone().into())
    };
    let column = array
        .as_primitive_opt::<Int64Type>()
        .map(|column| column.values().clone())
        .or_else(unsigned);
    column.filter(|_| array.null_count() == 0).ok_or_else(|| unfit(name, array, "Int64"))
}

fn unfit(name: &str, array: &ArrayRef, wanted: &str) -> RecordsError {
    let (found, nulls) = (array.data_type(), array.null_count());
    RecordsError::malformed(format!(
        "the {name} are {found} with {nulls} nulls, not {wanted} with none"
    ))
}

impl ColumnarRecords {
    /// The one door. An Arrow array's offsets are in order and within its bytes already.
    pub(super) fn new(
        keys: BinaryArray,
        vals: BinaryArray,
        times: ScalarBuffer<i64>,
        diffs: ScalarBuffer<i64>,
    ) -> Result<Self> {
        let lens = [keys.len(), vals.len(), times.len(), diffs.len()];
        if lens != [keys.len(); 4] {
            return Err(RecordsError::malformed(format!(
                "keys, values, times and diffs number {lens:?}"
            )));
        }
        for (what, column) in
            [("the size of the keys in bytes", &keys), ("the size of the values in bytes", &vals)]
        {
            crate::Error::check_limit(
                what,
                OFFSET_BYTES * (column.len() + 1) + data_of(column).len(),
                KEY_VAL_DATA_MAX_LEN,
            )?;
        }
        Ok(Self { keys, vals, times, diffs })
    }

    /// Takes the columns by their positions.
    pub(super) fn from_columns(mut column: impl FnMut(usize) -> Result<ArrayRef>) -> Result<Self> {
        Self::new(
            binary_column("keys", &column(KEYS)?)?,
            binary_column("values", &column(VALS)?)?,
            integer_column("times", &column(TIMES)?)?,
            integer_column("diffs", &column(DIFFS)?)?,
        )
    }

    pub(super) fn columns(&self) -> [ArrayRef; 4] {
        let integers = |column: &ScalarBuffer<i64>| Arc::new(Int64Array::new(column.clone(), None));
        [
            Arc::new(self.keys.clone()),
            Arc::new(self.vals.clone()),
            integers(&self.times),
            integers(&self.diffs),
        ]
    }

    /// These rows, which must exist, with no copy.
    pub(super) fn slice(&self, rows: Range<usize>) -> Self {
        let (start, len) = (rows.start, rows.len());
        let Self { keys, vals, times, diffs } = self;
        Self {
            keys: keys.slice(start, len),
            vals: vals.slice(start, len),
            times: times.slice(start, len),
            diffs: diffs.slice(start, len),
        }
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.times.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// The bytes of the keys, values, times and diffs, without offsets.
    pub fn goodbytes(&self) -> usize {
        data_of(&self.keys).len() + data_of(&self.vals).len() + 16 * self.len()
    }

    /// The record at this position, if there is one.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Record<'_>> {
        (index < self.len()).then(|| self.record(index))
    }

    #[inline]
    pub(super) fn record(&self, row: usize) -> Record<'_> {
        (
            (self.keys.value(row), self.vals.value(row)),
            self.times[row].to_le_bytes(),
            self.diffs[row].to_le_bytes(),
        )
    }

    /// The records, in order.
    #[inline]
    pub fn iter(&self) -> ColumnarRecordsIter<'_> {
        ColumnarRecordsIter { records: self, rows: 0..self.len() }
    }
}

/// The iterator of [`ColumnarRecords::iter`].
#[derive(Clone, Debug)]
pub struct ColumnarRecordsIter<'a> {
    records: &'a ColumnarRecords,
    rows: Range<usize>,
}

impl<'a> Iterator for ColumnarRecordsIter<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        self.rows.next().map(|row| self.records.record(row))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.rows.size_hint()
    }
}

impl ExactSizeIterator for ColumnarRecordsIter<'_> {}

impl<'a> IntoIterator for &'a ColumnarRecords {
    type Item = Record<'a>;
    type IntoIter = ColumnarRecordsIter<'a>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// The columns `k`, `v`, `t` and `d`, with no copy.
impl From<&ColumnarRecords> for RecordBatch {
    fn from(records: &ColumnarRecords) -> Self {
        Self::try_new(SCHEMA.clone(), records.columns().into())
            .expect("the columns are the schema's")
    }
}

/// From the columns `k` and `v` (Binary) and `t` and `d` (Int64), in that order and without nulls.
impl TryFrom<&RecordBatch> for ColumnarRecords {
    type Error = RecordsError;

    fn try_from(batch: &RecordBatch) -> Result<Self> {
        check_names(batch.schema_ref().fields().iter().map(|field| field.name().as_str()))?;
        Self::from_columns(|column| Ok(batch.column(column).clone()))
    }
}

pub(super) fn check_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    let names: Vec<_> = names.take(8).collect();
    match names[..] {
        ["k", "v", "t", "d"] => Ok(()),
        _ => Err(RecordsError::malformed(format!("the columns are {names:?}, not k, v, t and d"))),
    }
}

impl fmt::Debug for ColumnarRecords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}
