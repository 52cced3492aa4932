//! Keys, as the bytes that the cache stores and compares.

use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, iter};

use smallvec::SmallVec;

/// A type whose values name cache entries.
///
/// The cache keeps a key as bytes, so it can measure it, and no hash collision can confuse two.
/// Integers, strings, paths, slices, options and tuples are keys. For your own type, encode every
/// field that tells two values apart, and for an enum the variant's number first:
///
/// ```
/// use colcache::{Key, KeyBytes};
///
/// struct ChunkId { row_group: u32, column: String }
///
/// impl Key for ChunkId {
///     fn encode(&self, out: &mut KeyBytes) {
///         (self.row_group, &self.column).encode(out);
///     }
/// }
/// ```
///
/// A type and its [`Borrow`](std::borrow::Borrow)ed form must encode alike, as `String` and `str` do.
pub trait Key {
    /// Appends this key to `out`.
    fn encode(&self, out: &mut KeyBytes);

    /// Appends a list of keys. Bytes override this to do it in one copy.
    fn encode_list(keys: &[Self], out: &mut KeyBytes)
    where
        Self: Sized,
    {
        out.push_number(LIST, keys.len() as u128);
        keys.iter().for_each(|key| key.encode(out));
    }
}

/// Each part of a key begins with its kind, plus the length in bytes of the number that follows:
/// its value, or for a list its length. So keys of different shapes never share their bytes.
const UNSIGNED: u8 = 0x00;
/// The number is the value's complement.
const NEGATIVE: u8 = 0x20;
const BYTES: u8 = 0x40;
const LIST: u8 = 0x60;

const SHORT_BYTES: usize = size_of::<u128>();

/// The bytes of a [`Key`] being encoded. They do not depend on the platform or the process.
pub struct KeyBytes {
    /// The bytes, for as long as they fit. Most keys do, and so never leave the CPU's registers.
    short: u128,
    len: usize,
    /// The bytes, from then on.
    long: SmallVec<[u8; 64]>,
}

impl KeyBytes {
    #[inline]
    pub(super) fn behind(prefix: &[u8], key: &impl Key) -> Self {
        let mut bytes = Self { short: 0, len: 0, long: SmallVec::new() };
        bytes.push_bytes(prefix);
        key.encode(&mut bytes);
        bytes
    }

    /// That of a source. The name is one part, so that none of it can pass for the version.
    pub(super) fn identity(name: impl Key, version: impl Key) -> Self {
        Self::behind(&[], &(Self::behind(&[], &name).as_slice(), version))
    }

    #[inline]
    fn push_number(&mut self, kind: u8, number: u128) {
        let len = 16 - number.leading_zeros() as usize / 8;
        if self.len + len < SHORT_BYTES {
            self.short |= (number << 8 | u128::from(kind + len as u8)) << (8 * self.len);
            self.len += 1 + len;
        } else {
            self.push_long(&[kind + len as u8]);
            self.push_bytes(&number.to_le_bytes()[..len]);
        }
    }

    #[inline]
    fn push_bytes(&mut self, bytes: &[u8]) {
        if self.len + bytes.len() > SHORT_BYTES {
            return self.push_long(bytes);
        }
        self.short |= word_of(bytes).unbounded_shl(8 * self.len as u32);
        self.len += bytes.len();
    }

    fn push_long(&mut self, bytes: &[u8]) {
        if self.len + bytes.len() <= SHORT_BYTES {
            return self.push_bytes(bytes);
        }
        if self.len <= SHORT_BYTES {
            self.long.extend_from_slice(&self.short.to_le_bytes()[..self.len]);
        }
        self.long.extend_from_slice(bytes);
        self.len += bytes.len();
    }

    #[inline]
    pub(super) fn as_slice(&self) -> &[u8] {
        bytemuck::bytes_of(&self.short).get(..self.len).unwrap_or_else(|| &self.long)
    }

    #[inline]
    pub(super) fn as_label(&self) -> Label<'_> {
        Label { bytes: self.as_slice(), short: self.short }
    }
}

/// The name and the version in an [identity](KeyBytes::identity), for people to read.
pub(super) fn describe_identity(mut identity: &[u8]) -> (String, String) {
    let name = take_part(&mut identity).map(|(.., name)| name).unwrap_or_default();
    (describe(name), describe(identity))
}

/// A key's numbers and texts, with spaces between.
fn describe(mut key: &[u8]) -> String {
    let words = iter::from_fn(|| take_part(&mut key)).filter_map(|part| match part {
        (UNSIGNED, number, _) => Some(number.to_string()),
        (NEGATIVE, number, _) => Some((!number.cast_signed()).to_string()),
        (BYTES, _, bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
        _ => None,
    });
    words.collect::<Vec<_>>().join(" ")
}

/// The next part's kind, its number and any bytes.
fn take_part<'a>(key: &mut &'a [u8]) -> Option<(u8, u128, &'a [u8])> {
    let &head = key.split_off_first()?;
    let (kind, number) = (head & LIST, word_of(key.split_off(..usize::from(head & !LIST))?));
    Some((kind, number, key.split_off(..if kind == BYTES { number as usize } else { 0 })?))
}

/// The number of a source and then the bytes of a key, as they are hashed and compared.
#[derive(Clone, Copy)]
pub(super) struct Label<'a> {
    bytes: &'a [u8],
    /// The same bytes, if they fit.
    short: u128,
}

impl<'a> From<&'a [u8]> for Label<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, short: if bytes.len() <= SHORT_BYTES { word_of(bytes) } else { 0 } }
    }
}

impl Label<'_> {
    #[inline]
    pub(super) fn is(self, other: &[u8]) -> bool {
        other.len() == self.bytes.len()
            && if other.len() <= SHORT_BYTES {
                word_of(other) == self.short
            } else {
                other == self.bytes
            }
    }
}

impl Hash for Label<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.bytes.len() {
            // Trailing zeros are keys too, so the length counts.
            len @ ..=SHORT_BYTES => state.write_u128(self.short ^ (len as u128) << 120),
            _ => state.write(self.bytes),
        }
    }
}

/// Up to 16 bytes as a little-endian number. Loads that overlap spare it a loop.
#[inline]
fn word_of(bytes: &[u8]) -> u128 {
    #[inline]
    fn ends<const N: usize>(bytes: &[u8], number: impl Fn([u8; N]) -> u128) -> Option<u128> {
        Some(
            number(*bytes.first_chunk()?) | number(*bytes.last_chunk()?) << (8 * (bytes.len() - N)),
        )
    }
    let of_fours = || ends(bytes, |four| u32::from_le_bytes(four).into());
    match bytes.len() {
        9.. => ends(bytes, |eight| u64::from_le_bytes(eight).into()),
        _ => of_fours().map(|word| u128::from(word as u64)),
    }
    .unwrap_or_else(|| bytes.iter().rfold(0, |word, &byte| word << 8 | u128::from(byte)))
}

impl fmt::Debug for KeyBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeyBytes").field(&self.as_slice()).finish()
    }
}

impl Key for u128 {
    #[inline]
    fn encode(&self, out: &mut KeyBytes) {
        out.push_number(UNSIGNED, *self);
    }
}

impl Key for i128 {
    #[inline]
    fn encode(&self, out: &mut KeyBytes) {
        let (kind, number) = if *self < 0 { (NEGATIVE, !*self) } else { (UNSIGNED, *self) };
        out.push_number(kind, number.cast_unsigned());
    }
}

impl Key for u8 {
    #[inline]
    fn encode(&self, out: &mut KeyBytes) {
        out.push_number(UNSIGNED, (*self).into());
    }

    #[inline]
    fn encode_list(keys: &[Self], out: &mut KeyBytes) {
        out.push_number(BYTES, keys.len() as u128);
        out.push_bytes(keys);
    }
}

macro_rules! encode_as {
    ($([$($generics:tt)*] $type:ty, |$key:ident| $as:expr;)*) => {$(
        impl<$($generics)*> Key for $type {
            #[inline]
            fn encode(&self, out: &mut KeyBytes) {
                let $key = self;
                Key::encode($as, out);
            }
        }
    )*};
}
encode_as! {
    [] u16, |key| &u128::from(*key);
    [] u32, |key| &u128::from(*key);
    [] u64, |key| &u128::from(*key);
    [] i8, |key| &i128::from(*key);
    [] i16, |key| &i128::from(*key);
    [] i32, |key| &i128::from(*key);
    [] i64, |key| &i128::from(*key);
    [] usize, |key| &(*key as u64);
    [] isize, |key| &(*key as i64);
    [] bool, |key| &u8::from(*key);
    [] char, |key| &u32::from(*key);
    [] str, |key| key.as_bytes();
    [] String, |key| key.as_str();
    [] PathBuf, |key| key.as_path();
    [T: Key] Vec<T>, |key| key.as_slice();
    [T: Key] Option<T>, |key| key.as_slice();
    [T: Key, const N: usize] [T; N], |key| key.as_slice();
    [T: Key + ?Sized] &T, |key| &**key;
    [T: Key + ?Sized] Box<T>, |key| &**key;
    [T: Key + ?Sized] Arc<T>, |key| &**key;
}

impl Key for Path {
    /// Paths that compare equal, such as `a/b` and `a//b`, are one key.
    fn encode(&self, out: &mut KeyBytes) {
        self.components().collect::<PathBuf>().as_os_str().as_encoded_bytes().encode(out);
    }
}

impl<T: Key> Key for [T] {
    #[inline]
    fn encode(&self, out: &mut KeyBytes) {
        T::encode_list(self, out);
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Key),*> Key for ($($part,)*) {
            #[inline]
            fn encode(&self, _out: &mut KeyBytes) {
                $(self.$index.encode(_out);)*
            }
        }
    )*};
}
tuples! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use super::*;

    #[test]
    fn parts_follow_each_other_across_the_end_of_the_register() {
        let hashing = foldhash::fast::RandomState::default();
        for (text_len, number_len) in (0..20).flat_map(|text| (1..=16).map(move |n| (text, n))) {
            let (text, digits) = (&b"abcdefghijklmnopqrst"[..text_len], &[9; 16][..number_len]);
            let key = KeyBytes::behind(&[1, 2], &(text, word_of(digits), 0));
            let text_head =
                if text_len == 0 { vec![BYTES] } else { vec![BYTES + 1, text_len as u8] };
            let expected =
                [&[1, 2], &text_head[..], text, &[number_len as u8], digits, &[0]].concat();
            assert_eq!(key.as_slice(), expected);
            assert!(key.as_label().is(&expected));
            assert!(!key.as_label().is(&expected[..expected.len() - 1]));
            assert_eq!(
                hashing.hash_one(key.as_label()),
                hashing.hash_one(Label::from(&expected[..]))
            );
        }
    }
}
