//! The backend that keeps nothing across a restart.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::storage::versions;
use super::{Cdc, CdcBatch, CdcResult, CdcStorage, CommitVersion, DropBeforeResult};
use crate::sync::{Arc, RwLock};

/// A change log in an ordered map. Its calls never fail.
#[derive(Clone, Debug, Default)]
pub struct MemoryCdcStorage(Arc<RwLock<BTreeMap<u64, Cdc>>>);

impl MemoryCdcStorage {
    /// An empty log.
    pub fn new() -> Self {
        Self::default()
    }
}

impl CdcStorage for MemoryCdcStorage {
    fn write(&self, cdc: &Cdc) -> CdcResult<()> {
        let cdc = cdc.clone();
        self.0.write().insert(cdc.version.0, cdc);
        Ok(())
    }

    fn read(&self, version: CommitVersion) -> CdcResult<Option<Cdc>> {
        Ok(self.0.read().get(&version.0).cloned())
    }

    fn read_range(
        &self,
        start: Bound<CommitVersion>,
        end: Bound<CommitVersion>,
        batch_size: u64,
    ) -> CdcResult<CdcBatch> {
        let commits = self.0.read();
        let mut within =
            versions(start, end).into_iter().flat_map(|versions| commits.range(versions));
        let items = within.by_ref().take(batch_size as usize).map(|(_, cdc)| cdc.clone()).collect();
        Ok(CdcBatch { items, has_more: within.next().is_some() })
    }

    fn count(&self, version: CommitVersion) -> CdcResult<usize> {
        Ok(self.0.read().get(&version.0).map_or(0, |cdc| cdc.system_changes.len()))
    }

    fn min_version(&self) -> CdcResult<Option<CommitVersion>> {
        Ok(self.0.read().first_key_value().map(|(_, cdc)| cdc.version))
    }

    fn max_version(&self) -> CdcResult<Option<CommitVersion>> {
        Ok(self.0.read().last_key_value().map(|(_, cdc)| cdc.version))
    }

    fn drop_before(&self, version: CommitVersion) -> CdcResult<DropBeforeResult> {
        let mut dropped = DropBeforeResult::default();
        for (_, cdc) in self.0.write().extract_if(..version.0, |_, _| true) {
            dropped.count += 1;
            dropped.note_changes(&cdc);
        }
        Ok(dropped)
    }
}
