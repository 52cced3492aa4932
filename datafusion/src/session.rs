//! Turns the cache on in a session.

use std::ops::Deref;
use std::sync::Arc;

use colcache::Cache;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;

use crate::dynamic::UnsoundFilters;
use crate::echo::Echoes;
use crate::key::ChunkKey;
use crate::pushdown::NativePushdown;
use crate::source::CachedSource;
use crate::{external, settings};

/// Gives the session's Parquet scans a new cache of `budget_bytes`, and returns it.
pub fn enable(session: &SessionContext, budget_bytes: usize) -> Result<ScanCache> {
    let cache = ScanCache::new(Cache::builder().memory(budget_bytes).build().map_err(external)?);
    cache.enable(session);
    Ok(cache)
}

/// A cache of Parquet scans. Clones share it, and it derefs to the [`Cache`] for its statistics,
/// resizing and clearing.
///
/// It is also the optimizer rule that puts it into plans, which must run after the others.
#[derive(Clone, Debug)]
pub struct ScanCache(Cache<ChunkKey>);

impl ScanCache {
    /// Uses a cache that you have built, with a disk tier or metrics for example.
    pub fn new(cache: Cache<ChunkKey>) -> Self {
        Self(cache)
    }

    /// Makes the session's Parquet scans use this cache, in place of any other. Its tables and its
    /// settings stay as they are. Statements that it has prepared with `PREPARE` are forgotten.
    pub fn enable(&self, session: &SessionContext) {
        let shared = session.state_ref();
        let mut state = shared.write();
        let others = state.physical_optimizers().iter().filter(|rule| rule.name() != self.name());
        let mut rules = others.cloned().chain([Arc::new(self.clone()) as _]).collect();
        NativePushdown::add_to(&mut rules);
        // Building anew is the only way to add a rule, and changes a setting.
        let config = state.config().clone();
        let builder = SessionStateBuilder::new_from_existing(state.clone())
            .with_session_id(state.session_id().into());
        *state = builder.with_physical_optimizer_rules(rules).build();
        *state.config_mut() = config;
        settings::register(state.config_mut().options_mut());
    }

    /// Puts the cache into the plan's Parquet scans for which `chosen` holds.
    pub(crate) fn wrap_scans(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        chosen: impl Fn(&ParquetSource) -> bool,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut echoes, unsound) = (Echoes::default(), UnsoundFilters::of(&plan)?);
        let mut wrapped = |node: &Arc<dyn ExecutionPlan>| {
            let scan = node.downcast_ref::<DataSourceExec>()?;
            let mut config =
                scan.downcast_to_file_source().filter(|(_, source)| chosen(source))?.0.clone();
            config.file_source = Arc::new(CachedSource::new(
                config.file_source,
                self.0.clone(),
                echoes.next_scan(),
                unsound.clone(),
            ));
            Some(Transformed::yes(Arc::new(scan.clone().with_data_source(Arc::new(config))) as _))
        };
        plan.transform_up(|node| Ok(wrapped(&node).unwrap_or(Transformed::no(node)))).data()
    }
}

impl PhysicalOptimizerRule for ScanCache {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.wrap_scans(plan, |_| settings::is_enabled(options))
    }

    fn name(&self) -> &str {
        "colcache"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl Deref for ScanCache {
    type Target = Cache<ChunkKey>;

    fn deref(&self) -> &Cache<ChunkKey> {
        &self.0
    }
}
