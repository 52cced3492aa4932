//! Which rows of an array go into an image.
//!
//! A child keeps only what its parent's rows use, so that a slice does not drag in the whole. The
//! work follows the parent's length, never the child's: a thousand slices of one array must not
//! each walk all of its dictionary.

use std::ops::Range;

use arrow_buffer::{ArrowNativeType, BooleanBuffer, BooleanBufferBuilder, ScalarBuffer};
use smallvec::SmallVec;

/// Ranges of rows that ascend and do not touch. Nearly always there is one.
#[derive(Clone, Default)]
pub(super) struct Rows {
    ranges: SmallVec<[Range<usize>; 1]>,
    len: usize,
}

/// Where a dictionary's values stand once the unused ones are gone.
pub(super) enum Places {
    Table(Vec<u32>),
    /// The used keys, for a dictionary that has far more values than the array has rows.
    Sorted(Vec<usize>),
}

impl Places {
    pub(super) fn of(&self, key: usize) -> usize {
        match self {
            Self::Table(table) => table[key] as usize,
            Self::Sorted(used) => used.partition_point(|&other| other < key),
        }
    }
}

impl FromIterator<Range<usize>> for Rows {
    /// The ranges must come in the order of their starts.
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let mut rows = Self::default();
        ranges.into_iter().for_each(|range| _ = rows.include(range));
        rows
    }
}

impl Rows {
    pub(super) fn first(len: usize) -> Self {
        Self::from_iter(std::iter::once(0..len))
    }

    /// The rows that some ranges cover, in any order and with overlaps, and the place among those
    /// rows at which each range starts.
    pub(super) fn covering(ranges: impl Iterator<Item = Range<usize>>) -> (Self, Vec<usize>) {
        let mut sorted: Vec<_> = ranges.enumerate().collect();
        sorted.sort_unstable_by_key(|(_, range)| range.start);
        let (mut rows, mut places) = (Self::default(), vec![0; sorted.len()]);
        sorted.into_iter().for_each(|(index, range)| places[index] = rows.include(range));
        (rows, places)
    }

    /// The values that some keys of a dictionary use, and a map from a key to its place among them.
    pub(super) fn used_by(
        keys: impl Iterator<Item = usize>,
        key_count: usize,
        values: usize,
    ) -> (Self, Places) {
        if values > 8 * key_count {
            let mut used: Vec<_> = keys.collect();
            used.sort_unstable();
            used.dedup();
            return (used.iter().map(|&key| key..key + 1).collect(), Places::Sorted(used));
        }
        let (mut rows, mut table) = (Self::default(), vec![0; values]);
        keys.for_each(|key| table[key] = 1);
        for (value, place) in table.iter_mut().enumerate().filter(|(_, used)| **used == 1) {
            *place = rows.include(value..value + 1) as u32;
        }
        (rows, Places::Table(table))
    }

    /// Adds a range that starts no earlier than the last, and returns the place of its first row.
    pub(super) fn include(&mut self, range: Range<usize>) -> usize {
        if range.is_empty() {
            return 0;
        }
        match self.ranges.last_mut() {
            Some(last) if range.start <= last.end => {
                let place = self.len - (last.end - range.start);
                self.len += range.end.saturating_sub(last.end);
                last.end = last.end.max(range.end);
                place
            }
            _ => {
                let place = self.len;
                self.len += range.len();
                self.ranges.push(range);
                place
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.ranges.iter().cloned()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        self.ranges().flatten()
    }

    /// The items of these rows, where each has `size` of them.
    pub(super) fn scaled(&self, size: usize) -> Self {
        self.ranges().map(|range| range.start * size..range.end * size).collect()
    }

    /// Copies these rows' bytes, which must be as many as `out` has.
    pub(super) fn copy(&self, bytes: &[u8], mut out: &mut [u8]) {
        for range in self.ranges() {
            let (head, rest) = out.split_at_mut(range.len());
            head.copy_from_slice(&bytes[range]);
            out = rest;
        }
    }

    pub(super) fn bits(&self, bits: &BooleanBuffer) -> BooleanBuffer {
        if let [only] = &self.ranges[..] {
            return bits.slice(only.start, only.len());
        }
        let mut kept = BooleanBufferBuilder::new(self.len);
        self.ranges().for_each(|range| kept.append_buffer(&bits.slice(range.start, range.len())));
        kept.finish()
    }

    pub(super) fn values<T: ArrowNativeType>(&self, values: &ScalarBuffer<T>) -> ScalarBuffer<T> {
        match &self.ranges[..] {
            [only] => values.slice(only.start, only.len()),
            _ => self.iter().map(|row| values[row]).collect(),
        }
    }
}
