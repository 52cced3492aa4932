//! What can be put in a buffer.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use crate::codec::{Kind, Layout};
use crate::error::Result;

/// Something that can be copied into a buffer.
///
/// That is a slice, array or `Vec` of bytes or other [`Scalar`]s; a [`Fill`]; any Arrow array,
/// behind an `Arc` or a reference. The type chooses the encodings, and the size is measured.
pub trait Value: sealed::Source {}

impl<V: sealed::Source> Value for V {}

/// A number whose slices are [`Value`]s. `u8` stands for bytes of no known type.
pub trait Scalar: Pod + sealed::Typed {}

pub(super) mod sealed {
    use super::*;

    pub trait Source {
        fn contents<'a>(self) -> Result<Contents<'a>>
        where
            Self: 'a;

        /// The value itself, if callers can have it back as it is and it is cheap to share.
        fn lend(&self) -> Option<Loan> {
            None
        }
    }

    pub trait Typed {
        const LAYOUT: ScalarLayout;
    }

    pub struct ScalarLayout(pub(super) Layout);
}

/// Writes a buffer's bytes, every one of them, and tells what they are.
type Writer<'a> = Box<dyn FnOnce(&mut [u8]) -> Result<Form> + 'a>;

/// A value whose length is known and whose bytes are yet to be written.
pub struct Contents<'a> {
    pub(crate) len: usize,
    pub(super) write: Writer<'a>,
}

/// A value that has not been copied.
pub struct Loan {
    /// About its plain length.
    pub(crate) bytes: usize,
    pub(crate) value: Box<dyn Any + Send + Sync>,
    pub(crate) to_contents: fn(&dyn Any) -> Result<Contents<'static>>,
}

impl Loan {
    pub(super) fn contents(&self) -> Result<Contents<'static>> {
        (self.to_contents)(&*self.value)
    }
}

/// What a buffer's stored bytes are.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub(crate) origin: Origin,
    pub(crate) compressed: bool,
}

/// What a buffer's plain bytes are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Bytes that may be anything, with a hint for the codecs.
    Plain(Layout),
    /// An image that we made from a valid Arrow array, which needs no checking on the way out.
    Arrow,
}

impl<'a> Contents<'a> {
    pub(crate) fn new(len: usize, write: impl FnOnce(&mut [u8]) -> Result<Form> + 'a) -> Self {
        Self { len, write: Box::new(write) }
    }

    pub(crate) fn plain(
        len: usize,
        origin: Origin,
        write: impl FnOnce(&mut [u8]) -> Result<()> + 'a,
    ) -> Self {
        Self::new(len, move |bytes| write(bytes).map(|()| Form { origin, compressed: false }))
    }

    fn copy_of<T: Scalar>(values: impl AsRef<[T]> + 'a) -> Self {
        Self::plain(size_of_val(values.as_ref()), Origin::Plain(T::LAYOUT.0), move |bytes| {
            bytes.copy_from_slice(bytemuck::cast_slice(values.as_ref()));
            Ok(())
        })
    }
}

macro_rules! scalars {
    ($($type:ty => $layout:expr,)*) => {$(
        impl Scalar for $type {}
        impl sealed::Typed for $type {
            const LAYOUT: sealed::ScalarLayout = sealed::ScalarLayout($layout);
        }
    )*};
}
scalars! {
    u8 => Layout::Opaque,
    i8 => Layout::Values(Kind::I8),
    u16 => Layout::Values(Kind::U16),
    i16 => Layout::Values(Kind::I16),
    u32 => Layout::Values(Kind::U32),
    i32 => Layout::Values(Kind::I32),
    u64 => Layout::Values(Kind::I64),
    i64 => Layout::Values(Kind::I64),
    u128 => Layout::Values(Kind::I128),
    i128 => Layout::Values(Kind::I128),
    f32 => Layout::Values(Kind::F32),
    f64 => Layout::Values(Kind::F64),
}

macro_rules! slices {
    ($([$($generics:tt)*] $type:ty,)*) => {$(
        impl<T: Scalar, $($generics)*> sealed::Source for $type {
            fn contents<'a>(self) -> Result<Contents<'a>>
            where
                Self: 'a,
            {
                Ok(Contents::copy_of(self))
            }
        }
    )*};
}
slices! {
    [] &[T],
    [] Vec<T>,
    [] &Vec<T>,
    [] Box<[T]>,
    [] Arc<[T]>,
    [const N: usize] [T; N],
    [const N: usize] &[T; N],
}

/// A [`Value`] that is written straight into the buffer's own memory, with no copy.
///
/// ```
/// use colcache::{ColumnBuffer, Fill};
///
/// let squares = ColumnBuffer::new(Fill::new(4, |values: &mut [u32]| {
///     values.iter_mut().zip(0..).for_each(|(value, i)| *value = i * i);
///     Ok(())
/// }))?;
/// assert_eq!(squares.retain()?.as_slice::<u32>()?, [0, 1, 4, 9]);
/// # Ok::<(), colcache::Error>(())
/// ```
pub struct Fill<'a>(Contents<'a>);

impl<'a> Fill<'a> {
    /// `count` values, which start as zeros and which `fill` then sets. It is not called if the
    /// value is refused, and its error is returned as [`Error::Io`](crate::Error::Io).
    pub fn new<T: Scalar>(
        count: usize,
        fill: impl FnOnce(&mut [T]) -> std::io::Result<()> + 'a,
    ) -> Self {
        let len = count.saturating_mul(size_of::<T>());
        Self(Contents::plain(len, Origin::Plain(T::LAYOUT.0), |bytes| {
            // The block may have held another value, which is none of this caller's business.
            bytes.fill(0);
            Ok(fill(bytemuck::cast_slice_mut(bytes))?)
        }))
    }
}

impl sealed::Source for Fill<'_> {
    fn contents<'a>(self) -> Result<Contents<'a>>
    where
        Self: 'a,
    {
        Ok(self.0)
    }
}

impl fmt::Debug for Fill<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fill").field("len", &self.0.len).finish_non_exhaustive()
    }
}
