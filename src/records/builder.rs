//! Makes [`ColumnarRecords`] one record at a time.

use super::columnar::{ColumnarRecords, KEY_VAL_DATA_MAX_LEN, OFFSET_BYTES, Record, data_of};
use super::error::Result;
use super::strings::Strings;

/// Makes [`ColumnarRecords`], and refuses a record that would not fit.
#[derive(Debug)]
pub struct ColumnarRecordsBuilder {
    keys: Strings,
    vals: Strings,
    times: Vec<i64>,
    diffs: Vec<i64>,
}

impl Default for ColumnarRecordsBuilder {
    fn default() -> Self {
        Self::with_capacity(0, 0, 0)
    }
}

impl ColumnarRecordsBuilder {
    /// With room for so many records, and so many bytes of keys and of values.
    pub fn with_capacity(records: usize, key_bytes: usize, val_bytes: usize) -> Self {
        let records = records.min(KEY_VAL_DATA_MAX_LEN / OFFSET_BYTES);
        let [keys, vals] = [key_bytes, val_bytes]
            .map(|bytes| Strings::with_capacity(records, bytes.min(KEY_VAL_DATA_MAX_LEN)));
        Self { keys, vals, times: Vec::with_capacity(records), diffs: Vec::with_capacity(records) }
    }

    /// The bytes that one record takes in the columns.
    pub fn columnar_record_size(key_len: usize, val_len: usize) -> usize {
        key_len + val_len + 2 * OFFSET_BYTES + 16
    }

    /// The number of records so far.
    pub fn len(&self) -> usize {
        self.times.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// Whether, with one more record, the keys and the values would each be within `limit` bytes,
    /// counting their offsets.
    #[inline]
    pub fn can_fit(&self, key: &[u8], val: &[u8], limit: usize) -> bool {
        self.has_room(1, key.len(), val.len(), limit)
    }

    #[inline]
    fn has_room(&self, records: usize, key_bytes: usize, val_bytes: usize, limit: usize) -> bool {
        let fits = |column: &Strings, bytes| {
            OFFSET_BYTES * (self.len() + records + 1) + column.text_bytes() + bytes <= limit
        };
        fits(&self.keys, key_bytes) && fits(&self.vals, val_bytes)
    }

    /// Adds a record. If it would pass [`KEY_VAL_DATA_MAX_LEN`], this returns false and changes
    /// nothing.
    #[inline]
    #[must_use]
    pub fn push(&mut self, ((key, val), time, diff): Record<'_>) -> bool {
        let fits = self.can_fit(key, val, KEY_VAL_DATA_MAX_LEN);
        if fits {
            self.keys.add(key);
            self.vals.add(val);
            self.times.push(i64::from_le_bytes(time));
            self.diffs.push(i64::from_le_bytes(diff));
        }
        fits
    }

    /// Adds all of these records or, if they would not fit, none.
    pub(super) fn extend(&mut self, records: &ColumnarRecords) -> bool {
        let fits = self.has_room(
            records.len(),
            data_of(&records.keys).len(),
            data_of(&records.vals).len(),
            KEY_VAL_DATA_MAX_LEN,
        );
        if fits {
            self.keys.append(&records.keys);
            self.vals.append(&records.vals);
            self.times.extend(&records.times[..]);
            self.diffs.extend(&records.diffs[..]);
        }
        fits
    }

    /// The records.
    pub fn finish(self) -> ColumnarRecords {
        ColumnarRecords {
            keys: self.keys.into_array(),
            vals: self.vals.into_array(),
            times: self.times.into(),
            diffs: self.diffs.into(),
        }
    }
}

/// Records in as few [`ColumnarRecords`] as will hold them, none of them empty.
#[derive(Default)]
pub(crate) struct Batches {
    pub(super) full: Vec<ColumnarRecords>,
    pub(super) last: ColumnarRecordsBuilder,
}

impl Batches {
    #[inline]
    pub(crate) fn push(&mut self, record: Record<'_>) -> Result<()> {
        if !self.last.push(record) {
            let ((key, val), ..) = record;
            let len = key.len().max(val.len()) + 2 * OFFSET_BYTES;
            crate::Error::check_limit("a key or value's size in bytes", len, KEY_VAL_DATA_MAX_LEN)?;
            self.start_another();
            return self.push(record);
        }
        Ok(())
    }

    pub(super) fn extend(&mut self, records: &ColumnarRecords) {
        if !self.last.extend(records) {
            self.start_another();
            self.full.push(records.clone());
        }
    }

    fn start_another(&mut self) {
        self.full.extend(
            Some(std::mem::take(&mut self.last).finish()).filter(|records| !records.is_empty()),
        );
    }

    pub(crate) fn finish(mut self) -> Vec<ColumnarRecords> {
        self.start_another();
        self.full
    }
}
