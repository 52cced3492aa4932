//! What can go wrong with records and parts.

pub(super) type Result<T, E = RecordsError> = std::result::Result<T, E>;

/// Why records or a part were refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecordsError {
    /// The bytes, message or batch are not records or a part.
    #[error("malformed records: {0}")]
    Malformed(String),

    /// A part breaks one of its invariants.
    #[error("invalid part: {invariant}: {subject}")]
    Invalid {
        /// The one that failed.
        invariant: Invariant,
        /// The record's position among all of the part's, unless the description is at fault.
        record: Option<usize>,
        /// That record, or the description, as text.
        subject: String,
    },

    /// A part cannot be read at a time that compaction has passed.
    #[error("cannot read at {time}, which is not at or beyond since {since}")]
    BeforeSince {
        /// The time asked for.
        time: String,
        /// The part's `since`.
        since: String,
    },

    /// The diffs of one key, value and time add up to more than an `i64` holds.
    #[error("the diffs of {0} overflow")]
    DiffOverflow(String),

    /// The cache failed, or fetching or writing a part's bytes did.
    #[error(transparent)]
    Cache(#[from] crate::Error),
}

/// What [`BlobTraceBatchPart::validate`](super::BlobTraceBatchPart::validate) checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invariant {
    /// `[lower, upper)` is not empty.
    #[error("[lower, upper) must not be empty")]
    NonEmptyRange,
    /// No time is below `lower`.
    #[error("times must not be below lower")]
    NotBelowLower,
    /// If `upper` is beyond `since`, times are below `upper`. Otherwise they are at most `since`.
    #[error("times must be below upper if that is beyond since, and otherwise at most since")]
    BelowUpperOrSince,
    /// Records are sorted by key, value and time, across all of `updates`.
    #[error("records must be sorted by (key, val, time)")]
    Sorted,
    /// Each key, value and time occurs once.
    #[error("each (key, val, time) must occur once")]
    Consolidated,
    /// No diff is zero.
    #[error("diffs must not be zero")]
    NonZeroDiff,
}

impl RecordsError {
    #[cold]
    pub(super) fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }
}
