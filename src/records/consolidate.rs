//! Sorts records and merges the equal ones.
//!
//! Comparing two records follows four pointers. So this sorts small items that carry the next seven
//! bytes that can differ, and looks at the records again only within runs of items that tie.

use std::ops::Range;

use arrow_array::BinaryArray;

use super::builder::{Batches, ColumnarRecordsBuilder};
use super::columnar::{ColumnarRecords, Record, data_of};
use super::error::{RecordsError, Result};
use super::parallel;
use super::part::describe;
use super::time::Timestamp;

const DIGIT_BYTES: usize = 7;
/// Marks a digit whose string goes on.
const CONTINUES: u64 = 8;
/// Runs this short are sorted by comparing their records, which are about to be read anyway.
const SHORT_RUN: usize = 8;
/// Records are looked up this many at a time, so that their cache misses overlap.
const LOOKAHEAD: usize = 64;

#[derive(Clone, Copy)]
struct Item {
    /// Seven bytes, then how many of them are real, or `CONTINUES`.
    digit: u64,
    batch: u32,
    row: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Key,
    Val,
}

/// Items that are known to be equal before this byte of this field.
#[derive(Clone, Copy)]
struct Depth {
    field: Field,
    byte: usize,
}

struct Input<'a>(&'a [ColumnarRecords]);

pub(super) fn consolidate<T: Timestamp>(
    records: &[ColumnarRecords],
) -> Result<Vec<ColumnarRecords>> {
    crate::Error::check_limit("the number of batches", records.len(), u32::MAX as usize)?;
    let mut items = Vec::with_capacity(records.iter().map(ColumnarRecords::len).sum());
    for (batch, records) in (0..).zip(records) {
        items.extend((0..records.len() as u32).map(|row| Item { digit: 0, batch, row }));
    }
    let (input, total) = (Input(records), items.len());
    let depth = input.load_digits(&mut items, Depth { field: Field::Key, byte: 0 });

    let threads = parallel::threads_for(total);
    let bytes_of = |column: fn(&ColumnarRecords) -> &BinaryArray| {
        records.iter().map(|records| data_of(column(records)).len()).sum::<usize>()
    };
    let (key_bytes, val_bytes) =
        (bytes_of(|records| &records.keys), bytes_of(|records| &records.vals));
    let shares = parallel::map(
        threads,
        split(&mut items, threads).into_iter().enumerate(),
        |(number, share)| {
            input.sort::<T>(share, depth);
            // The first has room for the others to be appended. Pages that are not used cost nothing.
            let scale = |whole: usize| {
                if number == 0 { whole } else { (whole / total.max(1) + 1) * share.len() }
            };
            let mut merged = Batches {
                last: ColumnarRecordsBuilder::with_capacity(
                    scale(total).min(total),
                    scale(key_bytes),
                    scale(val_bytes),
                ),
                full: Vec::new(),
            };
            input.merge::<T>(share, &mut merged).map(|()| merged)
        },
    );
    let mut shares = shares.into_iter();
    let mut all = shares.next().transpose()?.unwrap_or_default();
    for share in shares {
        share?.finish().iter().for_each(|records| all.extend(records));
    }
    Ok(all.finish())
}

/// Cuts the items into about equal shares, with every digit of one below those of the next.
fn split(items: &mut [Item], shares: usize) -> Vec<&mut [Item]> {
    if shares == 1 || items.is_empty() {
        return vec![items];
    }
    let mut sample: Vec<_> =
        items.iter().step_by(items.len() / 1024 + 1).map(|item| item.digit).collect();
    let rank = sample.len() * (shares / 2) / shares;
    let pivot = *sample.select_nth_unstable(rank).1;
    let mut below = 0;
    for index in 0..items.len() {
        // Swapping every time is faster than a branch that cannot be predicted.
        items.swap(below, index);
        below += usize::from(items[below].digit < pivot);
    }
    let (low, high) = items.split_at_mut(below);
    split(low, shares / 2).into_iter().chain(split(high, shares - shares / 2)).collect()
}

impl<'a> Input<'a> {
    #[inline]
    fn record(&self, item: &Item) -> Record<'a> {
        self.0[item.batch as usize].record(item.row as usize)
    }

    #[inline]
    fn column(&self, item: &Item, field: Field) -> &'a BinaryArray {
        let records = &self.0[item.batch as usize];
        if field == Field::Key { &records.keys } else { &records.vals }
    }

    #[inline]
    fn rest(&self, item: &Item, Depth { field, byte }: Depth) -> &'a [u8] {
        &self.column(item, field).value(item.row as usize)[byte..]
    }

    /// Skips the bytes that all the items share, gives each the digit that follows, and returns
    /// where that digit starts.
    fn load_digits(&self, items: &mut [Item], mut depth: Depth) -> Depth {
        let mut shared = items.first().map_or(&[][..], |first| self.rest(first, depth));
        for item in &*items {
            if shared.is_empty() {
                break;
            }
            let rest = self.rest(item, depth);
            if !rest.starts_with(shared) {
                shared = &shared[..shared.iter().zip(rest).take_while(|(a, b)| a == b).count()];
            }
        }
        depth.byte += shared.len();
        for item in items {
            let column = self.column(item, depth.field);
            let (text, bounds) =
                (column.value_data(), &column.value_offsets()[item.row as usize..]);
            let start = bounds[0] as usize + depth.byte;
            // Reading on into the next string, and masking it, saves a loop over short ones.
            let word = text[start..].first_chunk().copied().unwrap_or_else(|| {
                std::array::from_fn(|at| text.get(start + at).copied().unwrap_or(0))
            });
            let len = ((bounds[1] as usize - start) as u64).min(CONTINUES);
            item.digit =
                u64::from_be_bytes(word) & !(u64::MAX >> (8 * len.min(DIGIT_BYTES as u64))) | len;
        }
        depth
    }

    /// Sorts items whose digits are loaded for `depth`. A stack and not recursion, because keys
    /// can be as long as they like.
    fn sort<T: Timestamp>(&self, items: &mut [Item], depth: Depth) {
        let mut unsorted: Vec<(Range<usize>, Depth)> = vec![(0..items.len(), depth)];
        while let Some((range, depth)) = unsorted.pop() {
            let mut end = range.start;
            let items = &mut items[range];
            items.sort_unstable_by_key(|item| item.digit);
            for run in items.chunk_by_mut(|a, b| a.digit == b.digit) {
                end += run.len();
                let deeper = match (run[0].digit & CONTINUES != 0, depth.field) {
                    _ if run.len() == 1 => continue,
                    _ if run.len() <= SHORT_RUN => None,
                    (true, _) => Some(Depth { byte: depth.byte + DIGIT_BYTES, ..depth }),
                    (false, Field::Key) => Some(Depth { field: Field::Val, byte: 0 }),
                    (false, Field::Val) => {
                        run.sort_unstable_by_key(|item| T::decode(self.record(item).1));
                        continue;
                    }
                };
                match deeper {
                    Some(deeper) => {
                        unsorted.push((end - run.len()..end, self.load_digits(run, deeper)))
                    }
                    // `merge` sorts them, when it has their records at hand.
                    None => run.iter_mut().skip(1).for_each(|item| item.digit = TIED),
                }
            }
        }
    }

    fn merge<T: Timestamp>(&self, mut items: &[Item], out: &mut Batches) -> Result<()> {
        let mut current: Option<(Record<'_>, i128)> = None;
        let mut finish = |done: Option<(Record<'_>, i128)>| match done {
            Some((record @ (pair, time, _), sum)) if sum != 0 => {
                let diff = i64::try_from(sum)
                    .map_err(|_| RecordsError::DiffOverflow(describe::<T>(record)))?;
                out.push((pair, time, diff.to_le_bytes()))
            }
            _ => Ok(()),
        };
        let mut records = Vec::with_capacity(LOOKAHEAD + SHORT_RUN);
        while !items.is_empty() {
            let len = LOOKAHEAD.min(items.len());
            let group;
            (group, items) = items
                .split_at(len + items[len..].iter().take_while(|item| item.digit == TIED).count());
            records.clear();
            records.extend(group.iter().map(|item| self.record(item)));
            let first_bytes = records
                .iter()
                .map(|((key, val), ..)| key.first().unwrap_or(&0) ^ val.first().unwrap_or(&0));
            std::hint::black_box(first_bytes.fold(0, |a, b| a ^ b));

            let mut start = 0;
            for run in group.chunk_by(|_, next| next.digit == TIED) {
                records[start..][..run.len()]
                    .sort_unstable_by_key(|&(pair, time, _)| (pair, T::decode(time)));
                start += run.len();
            }
            for &record @ (pair, time, diff) in &records {
                let diff = i128::from(i64::from_le_bytes(diff));
                match &mut current {
                    Some(((same_pair, same_time, _), sum))
                        if *same_time == time && *same_pair == pair =>
                    {
                        *sum += diff
                    }
                    _ => finish(current.replace((record, diff)))?,
                }
            }
        }
        finish(current)
    }
}

/// Stands for the digit of an item that is not yet in order with the one before. No real digit has
/// such a low byte.
const TIED: u64 = u64::MAX;
