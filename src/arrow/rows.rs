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

    /// [`Self::covering`] for a dictionary's keys, which needs no sort unless it has far more
    /// values than there are keys.
    pub(super) fn used_by(keys: &[Option<usize>], values: usize) -> (Self, Vec<usize>) {
        if values > 8 * keys.len() {
            return Self::covering(keys.iter().map(|key| key.map_or(0..0, |key| key..key + 1)));
        }
        let (mut rows, mut place_of) = (Self::default(), vec![0; values]);
        keys.iter().flatten().for_each(|&key| place_of[key] = 1);
        for (value, place) in place_of.iter_mut().enumerate().filter(|(_, used)| **used == 1) {
            *place = rows.include(value..value + 1);
        }
        (rows, keys.iter().map(|key| key.map_or(0, |key| place_of[key])).collect())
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
