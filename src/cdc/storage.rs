//! The interface that every backend has.

use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use super::{Cdc, CdcBatch, CdcResult, CommitVersion, DropBeforeResult};

const DEFAULT_BATCH_SIZE: u64 = 1024;

/// Commits by version. Clones share their data.
///
/// ```
/// use colcache::cdc::*;
///
/// let log = CdcStore::memory();
/// let change = SystemChange::Insert { key: "k".into(), post: "row".into() };
/// log.write(&Cdc { version: CommitVersion(7), timestamp: 0, system_changes: vec![change] })?;
/// assert_eq!((log.count(CommitVersion(7))?, log.scan(10)?.items.len()), (1, 1));
/// # Ok::<(), CdcError>(())
/// ```
pub trait CdcStorage: Send + Sync + Clone + 'static {
    /// Stores a commit, wholly replacing any with its version. Versions may come in any order.
    fn write(&self, cdc: &Cdc) -> CdcResult<()>;

    /// The commit with this version.
    fn read(&self, version: CommitVersion) -> CdcResult<Option<Cdc>>;

    /// The first `batch_size` commits within the bounds. Inverted bounds hold none.
    fn read_range(
        &self,
        start: Bound<CommitVersion>,
        end: Bound<CommitVersion>,
        batch_size: u64,
    ) -> CdcResult<CdcBatch>;

    /// The number of changes in a commit, or 0 if there is none with this version.
    fn count(&self, version: CommitVersion) -> CdcResult<usize>;

    /// The lowest version that is stored.
    fn min_version(&self) -> CdcResult<Option<CommitVersion>>;

    /// The highest version that is stored.
    fn max_version(&self) -> CdcResult<Option<CommitVersion>>;

    /// Removes the commits below this version. A lower one that is written afterwards is kept.
    fn drop_before(&self, version: CommitVersion) -> CdcResult<DropBeforeResult>;

    /// Whether there is a commit with this version.
    fn exists(&self, version: CommitVersion) -> CdcResult<bool> {
        Ok(self.read(version)?.is_some())
    }

    /// [`read_range`](Self::read_range) with a batch size of 1,024.
    fn range(&self, start: Bound<CommitVersion>, end: Bound<CommitVersion>) -> CdcResult<CdcBatch> {
        self.read_range(start, end, DEFAULT_BATCH_SIZE)
    }

    /// The first `batch_size` commits.
    fn scan(&self, batch_size: u64) -> CdcResult<CdcBatch> {
        self.read_range(Bound::Unbounded, Bound::Unbounded, batch_size)
    }
}

/// The versions within some bounds, if there are any.
pub(super) fn versions(
    start: Bound<CommitVersion>,
    end: Bound<CommitVersion>,
) -> Option<RangeInclusive<u64>> {
    let inclusive = |bound, step, unbounded| match bound {
        Bound::Included(CommitVersion(version)) => Some(version),
        Bound::Excluded(CommitVersion(version)) => version.checked_add_signed(step),
        Bound::Unbounded => Some(unbounded),
    };
    Some(inclusive(start, 1, 0)?..=inclusive(end, -1, u64::MAX)?)
        .filter(|versions| !versions.is_empty())
}

/// Implements every method by a call on another storage. `$on!(self, method(arguments))` makes it.
macro_rules! delegate {
    ($on:ident) => {
        delegate! {
            $on;
            write(cdc: &Cdc) -> ();
            read(version: CommitVersion) -> Option<Cdc>;
            read_range(start: Bound<CommitVersion>, end: Bound<CommitVersion>, batch_size: u64) -> CdcBatch;
            count(version: CommitVersion) -> usize;
            min_version() -> Option<CommitVersion>;
            max_version() -> Option<CommitVersion>;
            drop_before(version: CommitVersion) -> DropBeforeResult;
            exists(version: CommitVersion) -> bool;
            range(start: Bound<CommitVersion>, end: Bound<CommitVersion>) -> CdcBatch;
            scan(batch_size: u64) -> CdcBatch;
        }
    };
    ($on:ident; $($method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $method(&self, $($argument: $type),*) -> CdcResult<$output> {
            $on!(self, $method($($argument),*))
        }
    )*};
}
pub(super) use delegate;

macro_rules! on_pointee {
    ($self:ident, $($call:tt)*) => { (**$self).$($call)* };
}

impl<T: CdcStorage> CdcStorage for Arc<T> {
    delegate!(on_pointee);
}
