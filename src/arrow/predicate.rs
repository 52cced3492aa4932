//! Conditions on a column's values, and what they mean for each type.

use std::ops::{Bound, Not, RangeBounds};

use arrow_array::ArrowPrimitiveType;
use arrow_array::types::Float16Type;
use arrow_schema::{DataType, IntervalUnit};
use memchr::memmem::Finder;

use crate::codec::{Pattern, Ranges};
use crate::error::{Error, Result};

/// A condition on each value of a column, for [`ColumnBuffer::filter`](crate::ColumnBuffer::filter).
///
/// It gives what Arrow's kernel of the same name does. A null gives a null, except to the null
/// tests. Floats are in IEEE 754's total order, so a NaN equals itself and -0.0 is less than 0.0.
/// Strings compare as bytes. `!` gives the opposite condition.
///
/// ```
/// use colcache::Predicate;
///
/// let cheap = Predicate::lt(100);
/// let in_1994 = Predicate::range(8766..9131); // days since 1970
/// let by_land = !Predicate::is_in(["AIR", "SHIP"]);
/// ```
#[derive(Clone, Debug)]
pub struct Predicate {
    pub(super) test: Test,
    pub(super) negated: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Test {
    Range(Bound<Literal>, Bound<Literal>),
    Among(Vec<Literal>),
    Null,
    Prefix(Vec<u8>),
    Contains(Box<Finder<'static>>),
}

/// What a [`Predicate`] compares with: an integer, a float, a `bool`, a string or bytes.
///
/// Dates, times and durations take the integer that they are stored as, and decimals their digits
/// without the point. A column of floats takes any number, rounded to its width.
#[derive(Clone, Debug)]
pub struct Literal(Constant);

#[derive(Clone, Debug)]
enum Constant {
    Bool(bool),
    Integer(i128),
    /// Widening would change the bits of some NaNs.
    F32(f32),
    F64(f64),
    Bytes(Vec<u8>),
}

macro_rules! literals {
    ($($variant:ident: $($type:ty),*;)*) => {$($(
        impl From<$type> for Literal {
            fn from(value: $type) -> Self {
                Self(Constant::$variant(value.into()))
            }
        }
    )*)*};
}
literals! {
    Bool: bool;
    Integer: i8, i16, i32, i64, i128, u8, u16, u32, u64;
    F32: f32;
    F64: f64;
    Bytes: &str, String, &[u8], Vec<u8>;
}

impl Predicate {
    fn new(test: Test) -> Self {
        Self { test, negated: false }
    }

    /// `value = literal`
    pub fn eq(literal: impl Into<Literal>) -> Self {
        Self::is_in([literal])
    }

    /// `value <> literal`
    pub fn neq(literal: impl Into<Literal>) -> Self {
        !Self::eq(literal)
    }

    /// `value < literal`
    pub fn lt(literal: impl Into<Literal>) -> Self {
        Self::range(..literal.into())
    }

    /// `value <= literal`
    pub fn lt_eq(literal: impl Into<Literal>) -> Self {
        Self::range(..=literal.into())
    }

    /// `value > literal`
    pub fn gt(literal: impl Into<Literal>) -> Self {
        Self::new(Test::Range(Bound::Excluded(literal.into()), Bound::Unbounded))
    }

    /// `value >= literal`
    pub fn gt_eq(literal: impl Into<Literal>) -> Self {
        Self::range(literal.into()..)
    }

    /// Values in a range such as `1..5` or `"a"..="b"`, or between a pair of [`Bound`]s.
    pub fn range<L: Clone + Into<Literal>>(range: impl RangeBounds<L>) -> Self {
        let literal = |bound: Bound<&L>| bound.cloned().map(Into::into);
        Self::new(Test::Range(literal(range.start_bound()), literal(range.end_bound())))
    }

    /// `value IN (literals)`
    pub fn is_in(literals: impl IntoIterator<Item = impl Into<Literal>>) -> Self {
        let mut literals: Vec<_> = literals.into_iter().map(Into::into).collect();
        // Each chunk needs them in order, and finds that out quickly if they are.
        literals.sort_by(|a: &Literal, b| (a.integer(), a.bytes()).cmp(&(b.integer(), b.bytes())));
        Self::new(Test::Among(literals))
    }

    /// `value IS NULL`, for a column of any type.
    pub fn is_null() -> Self {
        Self::new(Test::Null)
    }

    /// `value IS NOT NULL`, for a column of any type.
    pub fn is_not_null() -> Self {
        !Self::is_null()
    }

    /// Strings or bytes that begin with `prefix`.
    pub fn starts_with(prefix: impl AsRef<[u8]>) -> Self {
        Self::new(Test::Prefix(prefix.as_ref().into()))
    }

    /// Strings or bytes that have `part` in them.
    pub fn contains(part: impl AsRef<[u8]>) -> Self {
        Self::new(Test::Contains(Box::new(Finder::new(&part).into_owned())))
    }
}

impl Not for Predicate {
    type Output = Self;

    fn not(self) -> Self {
        Self { negated: !self.negated, ..self }
    }
}

impl Literal {
    fn integer(&self) -> Option<i128> {
        if let Constant::Integer(value) = self.0 { Some(value) } else { None }
    }

    fn bytes(&self) -> Option<&[u8]> {
        if let Constant::Bytes(bytes) = &self.0 { Some(bytes) } else { None }
    }

    /// An integer that is in the same order as the values of the type.
    fn rank(&self, data_type: &DataType) -> Option<i128> {
        let float = || match self.0 {
            Constant::Integer(value) => Some(value as f64),
            Constant::F32(value) => Some(value.into()),
            Constant::F64(value) => Some(value),
            _ => None,
        };
        let bits: i64 = match (data_type, &self.0) {
            (DataType::Boolean, &Constant::Bool(value)) => return Some(value.into()),
            (DataType::Boolean, _) => return None,
            (DataType::Float16, _) => {
                <Float16Type as ArrowPrimitiveType>::Native::from_f64(float()?)
                    .to_bits()
                    .cast_signed()
                    .into()
            }
            (DataType::Float32, Constant::F32(value)) => value.to_bits().cast_signed().into(),
            (DataType::Float32, _) => (float()? as f32).to_bits().cast_signed().into(),
            (DataType::Float64, _) => float()?.to_bits().cast_signed(),
            _ => return self.integer(),
        };
        Some(if bits < 0 { mirror(bits.into(), data_type) } else { bits.into() })
    }
}

/// The bits of negative floats fall as the floats rise. This turns them round, or back.
fn mirror(negative: i128, data_type: &DataType) -> i128 {
    least_signed(data_type) - 1 - negative
}

fn least_signed(data_type: &DataType) -> i128 {
    -1 << (8 * data_type.primitive_width().unwrap_or(1) - 1)
}

/// A test for a column of some type.
pub(super) enum Matcher<'a> {
    Numbers(Ranges),
    Strings(Pattern<'a>),
}

impl Test {
    pub(super) fn for_type(&self, data_type: &DataType) -> Result<Matcher<'_>> {
        use DataType::*;
        let matcher = match data_type {
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView
            | FixedSizeBinary(_) => self.pattern().map(Matcher::Strings),
            Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano) => None,
            _ if data_type.is_primitive() || *data_type == Boolean => {
                self.ranges(data_type).map(Matcher::Numbers)
            }
            _ => None,
        };
        matcher.ok_or_else(|| {
            Error::WrongType(format!(
                "a column of {data_type} cannot be tested with {}",
                self.describe()
            ))
        })
    }

    fn describe(&self) -> String {
        let kind = |literal: &Literal| match literal.0 {
            Constant::Bool(_) => "a boolean",
            Constant::Integer(_) => "an integer",
            Constant::F32(_) | Constant::F64(_) => "a float",
            Constant::Bytes(_) => "a string",
        };
        let mut kinds: Vec<_> = match self {
            Self::Range(low, high) => [low, high].into_iter().filter_map(limit).map(kind).collect(),
            Self::Among(literals) => literals.iter().map(kind).collect(),
            Self::Null | Self::Prefix(_) | Self::Contains(_) => vec!["a string"],
        };
        kinds.sort_unstable();
        kinds.dedup();
        if kinds.is_empty() { "a comparison".into() } else { kinds.join(" and ") }
    }

    fn pattern(&self) -> Option<Pattern<'_>> {
        Some(match self {
            Self::Range(low, high) => {
                Pattern::Range(convert(low, Literal::bytes)?, convert(high, Literal::bytes)?)
            }
            Self::Among(literals) => {
                Pattern::Among(literals.iter().map(Literal::bytes).collect::<Option<_>>()?)
            }
            Self::Prefix(prefix) => Pattern::Prefix(prefix),
            Self::Contains(finder) => Pattern::Contains(finder),
            Self::Null => return None,
        })
    }

    fn ranges(&self, data_type: &DataType) -> Option<Ranges> {
        let rank = |literal: &Literal| literal.rank(data_type);
        let ranks: Ranges = match self {
            Self::Range(low, high) => {
                let inclusive = |bound, extreme, inwards| match bound {
                    Bound::Included(rank) => Some(rank),
                    Bound::Excluded(rank) => i128::checked_add(rank, inwards),
                    Bound::Unbounded => Some(extreme),
                };
                let low = inclusive(convert(low, rank)?, i128::MIN, 1);
                low.zip(inclusive(convert(high, rank)?, i128::MAX, -1)).into_iter().collect()
            }
            Self::Among(literals) => literals
                .iter()
                .map(|literal| rank(literal).map(|rank| (rank, rank)))
                .collect::<Option<_>>()?,
            _ => return None,
        };
        if *data_type != DataType::UInt64 && !data_type.is_floating() {
            return Some(ranks);
        }
        // These are stored as signed integers, whose negative half is out of order.
        let least = least_signed(data_type);
        let (floating, positive) = (data_type.is_floating(), ranks.within(0, !least));
        let (min, max) = if floating { (least, -1) } else { (-least, -2 * least - 1) };
        let stored = |(low, high)| match floating {
            true => (mirror(high, data_type), mirror(low, data_type)),
            false => (low + 2 * least, high + 2 * least),
        };
        Some(ranks.within(min, max).map(stored).chain(positive).collect())
    }
}

fn limit<T>(bound: &Bound<T>) -> Option<&T> {
    if let Bound::Included(limit) | Bound::Excluded(limit) = bound { Some(limit) } else { None }
}

fn convert<'a, T>(
    bound: &'a Bound<Literal>,
    convert: impl Fn(&'a Literal) -> Option<T>,
) -> Option<Bound<T>> {
    let Some(limit) = limit(bound) else { return Some(Bound::Unbounded) };
    convert(limit).map(|limit| bound.as_ref().map(|_| limit))
}
