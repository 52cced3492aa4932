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

    /// Appends each of `keys`. Numbers override this to do it in one copy.
    fn encode_each(keys: &[Self], out: &mut KeyBytes)
    where
        Self: Sized,
    {
        keys.iter().for_each(|key| key.encode(out));
    }
}

/// The bytes of a [`Key`] being encoded. They do not depend on the platform or the process.
pub struct KeyBytes(SmallVec<[u8; 64]>);

impl KeyBytes {
    #[inline]
    pub(super) fn of(key: &impl Key) -> Self {
        let mut bytes = Self(SmallVec::new());
        key.encode(&mut bytes);
        bytes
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

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Key for $type {
            #[inline]
            fn encode(&self, out: &mut KeyBytes) {
                out.0.extend_from_slice(&self.to_le_bytes());
            }

            #[inline]
            fn encode_each(keys: &[Self], out: &mut KeyBytes) {
                out.0.extend_from_slice(bytemuck::cast_slice(keys));
            }
        }
    )*};
}
numbers!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);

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
        let components = self.components().map(|part| part.as_os_str().as_encoded_bytes());
        components.collect::<Vec<_>>().encode(out);
    }
}

impl<T: Key> Key for [T] {
    #[inline]
    fn encode(&self, out: &mut KeyBytes) {
        // The length keeps ("ab", "c") apart from ("a", "bc").
        (self.len() as u32).encode(out);
        T::encode_each(self, out);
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
