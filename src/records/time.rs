//! Times, frontiers of them, and the description that bounds a part's.

use std::fmt::Debug;

/// A value that crosses the interface, and is stored, as eight bytes.
pub trait Codec64: Sized {
    /// Its bytes.
    fn encode(&self) -> [u8; 8];
    /// The value with these bytes.
    fn decode(bytes: [u8; 8]) -> Self;
}

/// A partially ordered time.
///
/// `Ord` sorts records, and must agree with [`less_equal`](Self::less_equal) wherever that holds.
/// The provided methods suit a total order; for any other, write all three.
pub trait Timestamp: Codec64 + Ord + Clone + Debug + Send + Sync {
    /// The time that is at or before every other.
    fn minimum() -> Self;

    /// The partial order.
    fn less_equal(&self, other: &Self) -> bool {
        self <= other
    }

    /// The least time that is at or after both.
    fn join(&self, other: &Self) -> Self {
        self.max(other).clone()
    }

    /// The greatest time that is at or before both.
    fn meet(&self, other: &Self) -> Self {
        self.min(other).clone()
    }
}

macro_rules! integer_times {
    ($($type:ty),*) => {$(
        impl Codec64 for $type {
            #[inline]
            fn encode(&self) -> [u8; 8] {
                self.to_le_bytes()
            }

            #[inline]
            fn decode(bytes: [u8; 8]) -> Self {
                Self::from_le_bytes(bytes)
            }
        }

        impl Timestamp for $type {
            fn minimum() -> Self {
                Self::MIN
            }
        }
    )*};
}
integer_times!(u64, i64);

/// A frontier: times of which none is before another. The empty one is beyond all times.
#[derive(Clone, Debug)]
pub struct Antichain<T>(Vec<T>);

impl<T: Timestamp> Antichain<T> {
    /// The empty antichain.
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// The antichain of one time.
    pub fn from_elem(time: T) -> Self {
        Self(vec![time])
    }

    /// Adds a time unless one is at or before it, and removes those after it. Tells whether it did.
    pub fn insert(&mut self, time: T) -> bool {
        let is_new = !self.less_equal(&time);
        if is_new {
            self.0.retain(|other| !time.less_equal(other));
            self.0.push(time);
        }
        is_new
    }

    /// Its times, in the order of their insertion.
    pub fn elements(&self) -> &[T] {
        &self.0
    }

    /// Whether one of its times is at or before this one.
    #[inline]
    pub fn less_equal(&self, time: &T) -> bool {
        self.0.iter().any(|own| own.less_equal(time))
    }

    /// Whether one of its times is before this one.
    #[inline]
    pub fn less_than(&self, time: &T) -> bool {
        self.0.iter().any(|own| own != time && own.less_equal(time))
    }

    /// Whether it is at or before every time of the other.
    pub fn precedes(&self, other: &Self) -> bool {
        other.0.iter().all(|time| self.less_equal(time))
    }

    /// The time that no reader at or beyond this frontier can tell from `time`.
    #[inline]
    pub fn advance(&self, time: T) -> T {
        self.0.iter().map(|own| own.join(&time)).reduce(|a, b| a.meet(&b)).unwrap_or(time)
    }
}

impl<T: Timestamp> Default for Antichain<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Timestamp> FromIterator<T> for Antichain<T> {
    fn from_iter<I: IntoIterator<Item = T>>(times: I) -> Self {
        let mut antichain = Self::new();
        times.into_iter().for_each(|time| _ = antichain.insert(time));
        antichain
    }
}

impl<T: PartialEq> PartialEq for Antichain<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.0.iter().all(|time| other.0.contains(time))
    }
}

impl<T: Eq> Eq for Antichain<T> {}

/// Bounds on a part's times. They were written in `[lower, upper)`, and compaction may since have
/// moved them forward to `since`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description<T> {
    lower: Antichain<T>,
    upper: Antichain<T>,
    since: Antichain<T>,
}

impl<T> Description<T> {
    /// Any three frontiers. A part's `validate` refuses an empty range.
    pub fn new(lower: Antichain<T>, upper: Antichain<T>, since: Antichain<T>) -> Self {
        Self { lower, upper, since }
    }

    /// The frontier at which the times begin.
    pub fn lower(&self) -> &Antichain<T> {
        &self.lower
    }

    /// The frontier before which they end. If it is empty, they never do.
    pub fn upper(&self) -> &Antichain<T> {
        &self.upper
    }

    /// The frontier before which they cannot be told apart.
    pub fn since(&self) -> &Antichain<T> {
        &self.since
    }
}
