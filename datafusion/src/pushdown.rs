//! Leaves a filter wholly to its scan if all of it runs on compressed chunks. Above the scan it would
//! need its columns decoded, only to test them again.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;

use crate::floats::reads_floats;
use crate::native::Native;
use crate::query::has_structs;
use crate::settings;
use crate::source::is_cacheable;

#[derive(Debug)]
pub(crate) struct NativePushdown;

impl NativePushdown {
    /// It goes just before DataFusion's own pushdown, when joins have been ordered by the filters'
    /// estimates. A session without that rule gets none.
    pub(crate) fn add_to(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
        rules.retain(|rule| rule.name() != Self.name());
        let stock = FilterPushdown::new();
        if let Some(place) = rules.iter().position(|rule| rule.name() == stock.name()) {
            rules.insert(place, Arc::new(Self));
        }
    }
}

impl PhysicalOptimizerRule for NativePushdown {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !settings::is_enabled(options) {
            return Ok(plan);
        }
        let push = |node: Arc<dyn ExecutionPlan>| {
            if !node.downcast_ref().is_some_and(is_native_on_a_scan) {
                return Ok(Transformed::no(node));
            }
            let mut options = options.clone();
            options.execution.parquet.pushdown_filters = true;
            FilterPushdown::new().optimize(node, &options).map(Transformed::yes)
        };
        plan.transform_up(push).data()
    }

    fn name(&self) -> &str {
        "colcache_filters"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn is_native_on_a_scan(filter: &FilterExec) -> bool {
    let (predicate, schema) = (filter.predicate(), filter.input().schema());
    let scan = filter.input().downcast_ref::<DataSourceExec>();
    scan.and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>)
        .is_some_and(|(_, source)| is_cacheable(source))
        && Native::of(predicate, &schema).is_some()
        // DataFusion's own reader filters wrongly on NaN and through a cast that rounds. It takes
        // over for an expression on a struct, and for a faulty footer.
        && !has_structs(&schema)
        && reads_floats(predicate, &schema).is_ok_and(|floats| !floats)
}
