//! What a change log holds, and what its calls return.

use bytes::Bytes;

use crate::records::RecordsError;

/// The number of a commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommitVersion(pub u64);

/// The changes of one commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cdc {
    /// Its number.
    pub version: CommitVersion,
    /// When it was made, in nanoseconds since the Unix epoch.
    pub timestamp: u64,
    /// Its inserts, updates and deletes, in order.
    pub system_changes: Vec<SystemChange>,
}

/// A change to the row with some key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`pre` is the row before and `post` the row after")]
pub enum SystemChange {
    Insert { key: Bytes, post: Bytes },
    Update { key: Bytes, pre: Bytes, post: Bytes },
    Delete { key: Bytes, pre: Option<Bytes> },
}

impl SystemChange {
    /// The row's key.
    pub fn key(&self) -> &Bytes {
        let (Self::Insert { key, .. } | Self::Update { key, .. } | Self::Delete { key, .. }) = self;
        key
    }

    /// The length of the rows before and after, without the key.
    pub fn value_bytes(&self) -> u64 {
        self.rows().into_iter().flatten().map(|row| row.len() as u64).sum()
    }

    /// The row before and the row after.
    pub(super) fn rows(&self) -> [Option<&Bytes>; 2] {
        match self {
            Self::Insert { post, .. } => [None, Some(post)],
            Self::Update { pre, post, .. } => [Some(pre), Some(post)],
            Self::Delete { pre, .. } => [pre.as_ref(), None],
        }
    }
}

/// A page of a range of commits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CdcBatch {
    /// By ascending version.
    pub items: Vec<Cdc>,
    /// Whether the range holds more. To read on, exclude the last version of this page.
    pub has_more: bool,
}

impl CdcBatch {
    /// No commits, and none to follow.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Whether it has no commits.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }
}

/// What [`drop_before`](super::CdcStorage::drop_before) removed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DropBeforeResult {
    /// The number of commits.
    pub count: usize,
    /// Their changes, by version and then by position.
    pub entries: Vec<DroppedCdcEntry>,
}

/// A change that was dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DroppedCdcEntry {
    /// Its key.
    pub key: Bytes,
    /// Its [`value_bytes`](SystemChange::value_bytes).
    pub value_bytes: u64,
}

impl DropBeforeResult {
    pub(super) fn note_changes(&mut self, cdc: &Cdc) {
        // A copy, so that a key does not keep its whole commit in memory.
        let dropped = |change: &SystemChange| DroppedCdcEntry {
            key: Bytes::copy_from_slice(change.key()),
            value_bytes: change.value_bytes(),
        };
        self.entries.extend(cdc.system_changes.iter().map(dropped));
    }
}

/// The result of a call on a change log.
pub type CdcResult<T> = Result<T, CdcError>;

/// Why a call on a change log failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CdcError {
    /// For other backends' own failures. Ours give the variants below.
    #[error("change log: {0}")]
    Internal(String),

    /// For callers and other backends. Ours give `None` for a version that is absent.
    #[error("version {} is not in the change log", .0.0)]
    NotFound(CommitVersion),

    /// A stored commit is damaged.
    #[error("change log: {0}")]
    Codec(String),

    /// The files or the cache failed, or a commit is too large.
    #[error(transparent)]
    Storage(#[from] crate::Error),

    /// A delete cannot be sealed, because a part must retract the very row that it had.
    #[error("version {} deletes the key \"{}\" without giving its row", version.0, key.escape_ascii())]
    DeleteWithoutRow {
        /// The commit.
        version: CommitVersion,
        /// The key.
        key: Bytes,
    },

    /// The changes do not make a valid part.
    #[error(transparent)]
    Part(#[from] RecordsError),
}
