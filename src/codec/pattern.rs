//! Tests strings, giving a bit for each. They compare as bytes.

use std::cmp::Ordering;
use std::ops::Bound;

use memchr::memmem::Finder;

use super::inline::{MAX_INLINE, inline_mask};

pub(crate) enum Pattern<'a> {
    Range(Bound<&'a [u8]>, Bound<&'a [u8]>),
    /// In order.
    Among(Vec<&'a [u8]>),
    Prefix(&'a [u8]),
    Contains(&'a Finder<'static>),
}

/// A list of strings.
pub(crate) trait Strings {
    fn count(&self) -> usize;
    fn bytes(&self, row: usize) -> &[u8];

    /// A string's length and [`head`], which settle most tests.
    #[inline(always)]
    fn glance(&self, row: usize) -> (usize, u32) {
        (self.bytes(row).len(), head(self.bytes(row)))
    }

    fn set_equal(&self, string: &[u8], bits: &mut [u64]) {
        set_alike(self, string, bits, |row| string.len() <= 4 || self.bytes(row) == string);
    }

    fn set_containing(&self, finder: &Finder<'_>, bits: &mut [u64]) {
        set_rows(self.count(), bits, |row| finder.find(self.bytes(row)).is_some());
    }
}

/// The first four bytes, padded with zeros. Where these differ, they are in their strings' order.
#[inline(always)]
fn head(bytes: &[u8]) -> u32 {
    match bytes.first_chunk() {
        Some(&four) => u32::from_be_bytes(four),
        None => bytes.iter().zip([24, 16, 8]).map(|(&byte, shift)| u32::from(byte) << shift).sum(),
    }
}

/// Keeps so many bytes of a head.
#[inline(always)]
fn head_mask(len: usize) -> u32 {
    !((u64::from(u32::MAX) >> (8 * len.min(4))) as u32)
}

/// Offsets, in order, and the text that they index.
pub(crate) struct Offsets<'a, O>(pub(crate) &'a [O], pub(crate) &'a [u8]);

impl<O: Copy + Into<i64>> Offsets<'_, O> {
    #[inline(always)]
    fn at(&self, row: usize) -> usize {
        self.0[row].into() as usize
    }
}

impl<O: Copy + Into<i64>> Strings for Offsets<'_, O> {
    fn count(&self) -> usize {
        self.0.len() - 1
    }

    #[inline(always)]
    fn bytes(&self, row: usize) -> &[u8] {
        &self.1[self.at(row)..self.at(row + 1)]
    }

    #[inline(always)]
    fn glance(&self, row: usize) -> (usize, u32) {
        let len = self.at(row + 1) - self.at(row);
        (len, head(&self.1[self.at(row)..]) & head_mask(len))
    }

    /// One search runs through all the strings, since starting one costs more than a short string.
    fn set_containing(&self, finder: &Finder<'_>, bits: &mut [u64]) {
        let (mut row, text) = (0, &self.1[..self.at(self.count())]);
        while row < self.count()
            && let Some(distance) = finder.find(&text[self.at(row)..])
        {
            let end = self.at(row) + distance + finder.needle().len();
            // If this match runs over the end of its string, so do all later ones that start there.
            while self.at(row + 1) < (end + 1 - finder.needle().len()).min(end) {
                row += 1;
            }
            bits[row / 64] |= u64::from(end <= self.at(row + 1)) << (row % 64);
            row += 1;
        }
    }
}

/// Arrow's views, and the buffers that hold their longer strings.
pub(crate) struct Views<'a, B>(pub(crate) &'a [u128], pub(crate) &'a [B]);

impl<B: std::ops::Deref<Target = [u8]>> Strings for Views<'_, B> {
    fn count(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn bytes(&self, row: usize) -> &[u8] {
        match bytemuck::cast::<_, [u32; 4]>(self.0[row]) {
            [len @ ..=12, _, _, _] => &bytemuck::bytes_of(&self.0[row])[4..][..len as usize],
            [len, _, buffer, offset] => &self.1[buffer as usize][offset as usize..][..len as usize],
        }
    }

    #[inline(always)]
    fn glance(&self, row: usize) -> (usize, u32) {
        (self.0[row] as u32 as usize, ((self.0[row] >> 32) as u32).swap_bytes())
    }

    /// A short string is all in its view, and the repeats of a long one mostly share theirs.
    fn set_equal(&self, string: &[u8], bits: &mut [u64]) {
        if string.len() <= MAX_INLINE {
            let mut view = (string.len() as u128).to_le_bytes();
            view[4..][..string.len()].copy_from_slice(string);
            let (view, used) = (u128::from_le_bytes(view), inline_mask(string.len()));
            return set_rows(self.count(), bits, |row| self.0[row] & used == view);
        }
        let mut latest_match = 0;
        set_alike(self, string, bits, |row| {
            if self.0[row] != latest_match && self.bytes(row) == string {
                latest_match = self.0[row];
            }
            self.0[row] == latest_match
        });
    }

    /// New text mostly follows the text before it, so a search runs on beyond its own string. Other
    /// views are repeats, whose answers are remembered.
    fn set_containing(&self, finder: &Finder<'_>, bits: &mut [u64]) {
        const AHEAD_BYTES: usize = 4 << 10;
        const REMEMBERED: usize = 256;
        let needle = finder.needle().len();
        // The latest search: its buffer, and its range, which ends with the match if it found one.
        let (mut searched, mut range, mut found) = (0, 0..0, false);
        let mut answers = [(0, false); REMEMBERED];
        set_rows(self.count(), bits, |row| {
            let view = self.0[row];
            let [len, _, buffer, start] = bytemuck::cast::<_, [u32; 4]>(view).map(|n| n as usize);
            if len <= MAX_INLINE {
                return len >= needle && finder.find(self.bytes(row)).is_some();
            }
            let answer = &mut answers[start % REMEMBERED];
            if answer.0 == view {
                return answer.1;
            }
            let (text, end) = (&*self.1[buffer], start + len);
            let contains = if (buffer, start) < (searched, range.start) {
                finder.find(&text[start..end]).is_some()
            } else {
                let is_settled = if found { start + needle <= range.end } else { end <= range.end };
                if buffer != searched || !is_settled {
                    let ahead = text.len().min(end + AHEAD_BYTES);
                    let distance = finder.find(&text[start..ahead]);
                    (searched, found) = (buffer, distance.is_some());
                    range = start..distance.map_or(ahead, |distance| start + distance + needle);
                }
                found && range.end <= end
            };
            *answer = (view, contains);
            contains
        });
    }
}

impl Pattern<'_> {
    /// Sets the bits of the strings that match.
    pub(crate) fn test(&self, strings: &impl Strings, bits: &mut [u64]) {
        let count = strings.count();
        match self {
            Self::Range(low, high) => {
                let side = |bound: Bound<&[u8]>, inside: Ordering, bits: &mut [u64]| {
                    let (Bound::Included(limit) | Bound::Excluded(limit)) = bound else {
                        return bits.fill(u64::MAX);
                    };
                    let (limit_head, included) = (head(limit), matches!(bound, Bound::Included(_)));
                    set_rows(count, bits, |row| {
                        let order = match strings.glance(row).1 {
                            head if head == limit_head => strings.bytes(row).cmp(limit),
                            head => head.cmp(&limit_head),
                        };
                        (order == inside) | (included & order.is_eq())
                    });
                };
                let mut below_high = vec![0; bits.len()];
                side(*low, Ordering::Greater, bits);
                side(*high, Ordering::Less, &mut below_high);
                bits.iter_mut().zip(below_high).for_each(|(word, other)| *word &= other);
            }
            Self::Among(members) if members.len() > 4 => {
                set_rows(count, bits, |row| members.binary_search(&strings.bytes(row)).is_ok());
            }
            Self::Among(members) => {
                members.iter().for_each(|member| strings.set_equal(member, bits))
            }
            Self::Prefix(prefix) => {
                let (mask, prefix_head) = (head_mask(prefix.len()), head(prefix));
                set_rows(count, bits, |row| {
                    let (len, head) = strings.glance(row);
                    (len >= prefix.len()) & (head & mask == prefix_head)
                        && (prefix.len() <= 4 || strings.bytes(row).starts_with(prefix))
                });
            }
            Self::Contains(finder) => strings.set_containing(finder, bits),
        }
    }
}

#[inline(always)]
fn set_rows(count: usize, bits: &mut [u64], mut holds: impl FnMut(usize) -> bool) {
    for (word, first) in bits.iter_mut().zip((0..count).step_by(64)) {
        *word |= (0..(count - first).min(64))
            .fold(0, |word, bit| word | u64::from(holds(first + bit)) << bit);
    }
}

/// Sets the rows that are like `string` at a glance, and that `confirm` then accepts. In one pass, the
/// branch between the two would often be mispredicted.
#[inline(always)]
fn set_alike(
    strings: &(impl Strings + ?Sized),
    string: &[u8],
    bits: &mut [u64],
    mut confirm: impl FnMut(usize) -> bool,
) {
    let (count, (len, head)) = (strings.count(), (string.len(), head(string)));
    for (word, first) in bits.iter_mut().zip((0..count).step_by(64)) {
        let mut alike = [0];
        set_rows(count - first, &mut alike, |bit| {
            let glance = strings.glance(first + bit);
            (glance.0 == len) & (glance.1 == head)
        });
        let [mut alike] = alike;
        while alike != 0 {
            let bit = alike.trailing_zeros();
            *word |= u64::from(confirm(first + bit as usize)) << bit;
            alike &= alike - 1;
        }
    }
}

#[test]
fn views_in_any_order_contain_what_their_strings_do() {
    let mut random = fastrand::Rng::with_seed(1);
    let buffers = [(); 2].map(|()| (0..12_000).map(|_| random.u8(..3)).collect::<Vec<_>>());
    let mut next = 0;
    let view = |row: u32| {
        let len = random.u32(13..60);
        let start = if random.bool() { next } else { random.u32(..=next / 50) * 50 };
        next = (next + random.u32(..40)) % 11_900;
        bytemuck::cast([len, 0, row / 700 % 2, start])
    };
    let views: Vec<u128> = (0..3000).map(view).flat_map(|view| [view; 2]).collect();
    for len in 0..14 {
        let (views, finder) = (Views(&views, &buffers), Finder::new(&buffers[0][100..100 + len]));
        let [mut found, mut expected] = [[0; 94]; 2];
        views.set_containing(&finder, &mut found);
        set_rows(6000, &mut expected, |row| finder.find(views.bytes(row)).is_some());
        assert_eq!(found, expected, "{len}");
    }
}

#[test]
fn strings_that_differ_in_any_one_byte_are_not_equal() {
    for len in 0..20 {
        let wanted = vec![b'a'; len];
        let others = (0..len).map(|place| [&wanted[..place], b"b", &wanted[place + 1..]].concat());
        let strings: Vec<_> =
            others.chain([[&wanted[..], b"\0"].concat(), wanted.clone()]).collect();
        let strings: Vec<_> = strings.iter().cycle().take(100).flat_map(|one| [one; 2]).collect();
        let views = arrow_array::BinaryViewArray::from_iter_values(&strings);
        let offsets = arrow_array::BinaryArray::from_iter_values(&strings);
        let [mut in_views, mut in_offsets, mut expected] = [[0; 4]; 3];
        Views(views.views(), views.data_buffers()).set_equal(&wanted, &mut in_views);
        Offsets(offsets.value_offsets(), offsets.value_data()).set_equal(&wanted, &mut in_offsets);
        set_rows(200, &mut expected, |row| *strings[row] == wanted);
        assert_eq!([in_views, in_offsets], [expected; 2], "{len}");
    }
}
