//! A part of a trace batch, and its invariants.

use std::cmp::Ordering;

use bytes::{Buf, BufMut};

use super::builder::ColumnarRecordsBuilder;
use super::columnar::{ColumnarRecords, Record};
use super::error::{Invariant, RecordsError, Result};
use super::reader::PartFile;
use super::time::{Antichain, Description, Timestamp};
use super::{consolidate, footer, writer};

/// Some of the records of a batch, with bounds on their times. Its bytes are a Parquet file that
/// Materialize reads and writes.
///
/// ```
/// use colcache::records::*;
///
/// let mut records = ColumnarRecordsBuilder::default();
/// for (key, time, diff) in [(b"b", 1u64, 1i64), (b"a", 2, 1), (b"b", 1, -1)] {
///     assert!(records.push(((key, b""), time.encode(), diff.encode())));
/// }
/// let [lower, upper, since] = [0u64, 3, 0].map(Antichain::from_elem);
/// let part = BlobTraceBatchPart::consolidated(Description::new(lower, upper, since), 0, &[records.finish()])?;
/// assert_eq!((part.updates[0].len(), part.key_lower()), (1, &b"a"[..]));
///
/// let mut file = Vec::new();
/// part.encode(&mut file)?;
/// assert_eq!(BlobTraceBatchPart::decode(&file[..])?, part);
/// # Ok::<(), RecordsError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlobTraceBatchPart<T> {
    /// Bounds on the times.
    pub desc: Description<T>,
    /// Its position among the parts of its batch, from 0.
    pub index: u64,
    /// The records. Each element is a row group.
    pub updates: Vec<ColumnarRecords>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Checks {
    All,
    /// All that do not depend on the records' order or on their diffs.
    Times,
    /// The fewer that Materialize makes.
    Upstreams,
}

impl<T: Timestamp> BlobTraceBatchPart<T> {
    /// A valid part of any records whose times suit `desc`. They are sorted, the diffs of equal
    /// ones are added up as `i64`s, and those that cancel are dropped. Large inputs use threads.
    pub fn consolidated(
        desc: Description<T>,
        index: u64,
        records: &[ColumnarRecords],
    ) -> Result<Self> {
        check(&desc, records, Checks::Times)?;
        Ok(Self { desc, index, updates: consolidate::consolidate::<T>(records)? })
    }

    /// Checks every [`Invariant`], and names the first record that breaks one, and which.
    pub fn validate(&self) -> Result<()> {
        check(&self.desc, &self.updates, Checks::All)
    }

    /// The smallest key, whatever the order. With no records it is empty.
    pub fn key_lower(&self) -> &[u8] {
        self.updates
            .iter()
            .flat_map(|records| records.keys.iter().flatten())
            .min()
            .unwrap_or_default()
    }

    /// Writes the Parquet file. If the part is not [valid](Self::validate), nothing is written.
    pub fn encode(&self, buf: &mut (impl BufMut + Send)) -> Result<()> {
        self.validate()?;
        let inline = footer::encode(&self.desc, self.index)?;
        Ok(writer::write(&self.updates, inline, buf.writer()).map_err(crate::Error::Io)?)
    }

    /// Reads a Parquet file, from bytes in any number of segments.
    ///
    /// It accepts all that Materialize does, which checks less than [`validate`](Self::validate):
    /// not the order, and the upper bound only if `since` is not beyond `lower`.
    pub fn decode(mut buf: impl Buf) -> Result<Self> {
        Self::from_file(&PartFile::open(buf.copy_to_bytes(buf.remaining()))?)
    }

    pub(super) fn from_file(file: &PartFile) -> Result<Self> {
        let (desc, index) = footer::decode(file.inline()?)?;
        let updates = file.groups()?;
        check(&desc, &updates, Checks::Upstreams)?;
        Ok(Self { desc, index, updates })
    }

    /// The records that a reader at `time` sees: those at or before it, with earlier times than
    /// `since` advanced to that. A `time` that is not at or beyond `since` is refused.
    pub fn read_at(&self, time: &T) -> Result<Vec<ColumnarRecords>> {
        let view = View::new(self.desc.since(), time)?;
        Ok(self.updates.iter().map(|records| view.select(records, 0..records.len())).collect())
    }
}

fn check<T: Timestamp>(
    desc: &Description<T>,
    updates: &[ColumnarRecords],
    checks: Checks,
) -> Result<()> {
    let (lower, upper, since) = (desc.lower(), desc.upper(), desc.since());
    let bounds = || {
        format!(
            "lower {:?}, upper {:?}, since {:?}",
            lower.elements(),
            upper.elements(),
            since.elements()
        )
    };
    if upper.precedes(lower) || lower.elements().is_empty() {
        return Err(RecordsError::Invalid {
            invariant: Invariant::NonEmptyRange,
            record: None,
            subject: bounds(),
        });
    }
    let (upper_binds, since_binds) = match checks {
        Checks::Upstreams => (since.precedes(lower), false),
        Checks::All | Checks::Times => (!upper.precedes(since), upper.precedes(since)),
    };
    let (mut previous, mut before) = (None, 0);
    for records in updates {
        for (row, (&time, &diff)) in records.times.iter().zip(&records.diffs[..]).enumerate() {
            let time = T::decode(time.to_le_bytes());
            let invariant = if !lower.less_equal(&time) {
                Invariant::NotBelowLower
            } else if (upper_binds && upper.less_equal(&time))
                || (since_binds && since.less_than(&time))
            {
                Invariant::BelowUpperOrSince
            } else if diff == 0 && checks != Checks::Times {
                Invariant::NonZeroDiff
            } else if checks == Checks::All {
                let current = (records.keys.value(row), records.vals.value(row), time);
                let order = previous
                    .take()
                    .map_or(Ordering::Less, |previous: (_, _, T)| previous.cmp(&current));
                previous = Some(current);
                match order {
                    Ordering::Less => continue,
                    Ordering::Equal => Invariant::Consolidated,
                    Ordering::Greater => Invariant::Sorted,
                }
            } else {
                continue;
            };
            let subject = format!(
                "record {} is {}, with {}",
                before + row,
                describe::<T>(records.record(row)),
                bounds()
            );
            return Err(RecordsError::Invalid { invariant, record: Some(before + row), subject });
        }
        before += records.len();
    }
    Ok(())
}

#[cold]
pub(super) fn describe<T: Timestamp>(((key, val), time, diff): Record<'_>) -> String {
    const SHOWN_BYTES: usize = 64;
    let [key, val] = [key, val].map(|bytes| {
        format!(
            "\"{}\"{}",
            bytes[..bytes.len().min(SHOWN_BYTES)].escape_ascii(),
            if bytes.len() > SHOWN_BYTES { "..." } else { "" }
        )
    });
    format!("(({key}, {val}), {:?}, {})", T::decode(time), i64::from_le_bytes(diff))
}

/// What a reader at one time sees.
pub(super) struct View<'a, T> {
    since: &'a Antichain<T>,
    time: T,
}

impl<'a, T: Timestamp> View<'a, T> {
    pub(super) fn new(since: &'a Antichain<T>, time: &T) -> Result<Self> {
        match since.less_equal(time) {
            true => Ok(Self { since, time: time.clone() }),
            false => Err(RecordsError::BeforeSince {
                time: format!("{time:?}"),
                since: format!("{:?}", since.elements()),
            }),
        }
    }

    /// A stored time as the reader sees it, if it does.
    #[inline]
    pub(super) fn advance(&self, time: i64) -> Option<[u8; 8]> {
        let time = self.since.advance(T::decode(time.to_le_bytes()));
        time.less_equal(&self.time).then(|| time.encode())
    }

    /// What it sees of some rows. Where that is all of them as they are, nothing is copied.
    pub(super) fn select(
        &self,
        records: &ColumnarRecords,
        rows: impl ExactSizeIterator<Item = usize>,
    ) -> ColumnarRecords {
        if rows.len() == records.len()
            && records.times.iter().all(|&time| self.advance(time) == Some(time.to_le_bytes()))
        {
            return records.clone();
        }
        let mut seen = ColumnarRecordsBuilder::default();
        for row in rows {
            if let Some(time) = self.advance(records.times[row]) {
                let (pair, _, diff) = records.record(row);
                assert!(
                    seen.push((pair, time, diff)),
                    "some of the records fit where all of them did"
                );
            }
        }
        seen.finish()
    }
}
