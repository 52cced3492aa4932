//! Keys, as the bytes that the cache stores and compares.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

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

/// The bytes of a [`Key`] being encoded. They do not depend on the platform or the process.
pub struct KeyBytes(SmallVec<[u8; 64]>);

impl KeyBytes {
    #[inline]
    pub(super) fn behind(prefix: &[u8], key: &impl Key) -> Self {
        let mut bytes = Self(SmallVec::from_slice(prefix));
        key.encode(&mut bytes);
        bytes
    }

    #[inline]
    fn push_number(&mut self, kind: u8, number: u128) {
        let len = 16 - number.leading_zeros() as usize / 8;
        let end = self.0.len() + 1 + len;
        self.0.push(kind + len as u8);
        // A copy of fixed length is faster than one of just what is needed.
        self.0.extend_from_slice(&number.to_le_bytes());
        self.0.truncate(end);
    }

    #[inline]
    pub(super) fn as_slice(&self) -> &[u8] {
        &self.0
    }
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
        out.0.extend_from_slice(keys);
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
