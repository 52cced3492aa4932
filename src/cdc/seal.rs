//! From changes to a part.

use std::ops::Bound::{Excluded, Included};
use std::ops::Range;

use super::{CdcError, CdcResult, CdcStorage, CommitVersion, SystemChange};
use crate::records::{Antichain, Batches, BlobTraceBatchPart, Codec64, Description};

/// The changes in a range of versions as a valid part, whose times are the versions.
///
/// The row before a change gets a diff of -1, and the row after it +1. So a delete that does not
/// give its row is an error. Versions that were never written or have been dropped add nothing.
/// An empty range is an error too, because no valid part has one.
pub fn seal(
    storage: &impl CdcStorage,
    versions: Range<CommitVersion>,
) -> CdcResult<BlobTraceBatchPart<u64>> {
    let (mut records, mut start) = (Batches::default(), Some(Included(versions.start)));
    while let Some(from) = start {
        let page = storage.range(from, Excluded(versions.end))?;
        for cdc in &page.items {
            for change in &cdc.system_changes {
                if let SystemChange::Delete { key, pre: None } = change {
                    return Err(CdcError::DeleteWithoutRow {
                        version: cdc.version,
                        key: key.to_vec().into(),
                    });
                }
                for (row, diff) in change.rows().into_iter().zip([-1i64, 1]) {
                    row.map(|row| {
                        records.push(((change.key(), row), cdc.version.0.encode(), diff.encode()))
                    })
                    .transpose()?;
                }
            }
        }
        start = page.items.last().filter(|_| page.has_more).map(|last| Excluded(last.version));
    }
    let [lower, upper, since] = [versions.start.0, versions.end.0, 0].map(Antichain::from_elem);
    Ok(BlobTraceBatchPart::consolidated(
        Description::new(lower, upper, since),
        0,
        &records.finish(),
    )?)
}
