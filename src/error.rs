//! The crate's one error type.

use std::io;
use std::path::PathBuf;

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An [`Arena`](crate::Arena) has no room. Drop some buffers or raise its budget.
    ///
    /// A cache never returns this: it evicts, or hands out an uncached copy.
    #[error("cannot allocate {requested} bytes: {used} of the arena's {budget} are in use")]
    Full {
        /// The bytes asked for.
        requested: usize,
        /// The bytes in use at that moment.
        used: usize,
        /// The arena's budget.
        budget: usize,
    },

    /// A value is past one of the crate's limits.
    #[error("{what} is {actual}, past the limit of {limit}")]
    TooLarge {
        /// The quantity that is limited.
        what: &'static str,
        /// Its value.
        actual: usize,
        /// The most that is allowed.
        limit: usize,
    },

    /// Serialized or compressed bytes are damaged, cut short or of an unknown format.
    #[error("corrupt buffer: {0}")]
    Corrupt(String),

    /// Bytes were viewed as something that they do not hold.
    #[error("wrong type: {0}")]
    WrongType(String),

    /// A setting is outside its range.
    #[error("invalid setting: {0}")]
    InvalidSetting(String),

    /// The loader given to a get-or-load call failed. Its error can be downcast.
    #[error("the loader failed")]
    Load(#[source] Box<dyn std::error::Error + Send + Sync>),

    /// The operating system refused a request.
    #[error("{call} failed")]
    System {
        /// What was asked of it.
        call: &'static str,
        /// Its answer.
        source: io::Error,
    },

    /// A file could not be used.
    #[error("cannot {action} {}", path.display())]
    File {
        /// What was being done to it.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The operating system's answer.
        source: io::Error,
    },

    /// Another log or cache, in this process or another, has the directory open for writing.
    #[error("{} is in use by another writer", .0.display())]
    Locked(PathBuf),

    /// A log or a disk tier takes no more writes.
    #[error("cannot write to {}: {why}", path.display())]
    Closed {
        /// Its directory.
        path: PathBuf,
        /// The reason.
        why: &'static str,
    },

    /// A log is damaged in a way that no crash explains.
    #[error("{} is damaged at entry {seq}, byte {position} of data: {cause}", path.display())]
    LogDamaged {
        /// The log's directory.
        path: PathBuf,
        /// The first entry that cannot be trusted.
        seq: u64,
        /// Where that entry starts in the file `data`.
        position: u64,
        /// What is wrong there.
        cause: String,
    },

    /// A log entry cannot be nulled or replaced.
    #[error("cannot change entry {seq}: {why}")]
    InvalidEdit {
        /// The entry's number.
        seq: u64,
        /// The reason.
        why: &'static str,
    },

    /// The caller's reader or writer failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    #[cold]
    pub(crate) fn corrupt(cause: impl ToString) -> Self {
        Self::Corrupt(cause.to_string())
    }

    pub(crate) fn check_limit(what: &'static str, actual: usize, limit: usize) -> Result<()> {
        if actual > limit {
            return Err(Self::TooLarge { what, actual, limit });
        }
        Ok(())
    }
}
