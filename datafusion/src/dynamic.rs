//! Finds the dynamic filters that would drop rows which their own operator needs.
//!
//! DataFusion's reader is wrong with these too, but less often: by default it tries them only on
//! statistics.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;

use crate::floats::has_floats;

/// Their expressions' ids.
#[derive(Clone)]
pub(crate) struct UnsoundFilters(Arc<[u64]>);

impl UnsoundFilters {
    pub(crate) fn of(plan: &Arc<dyn ExecutionPlan>) -> Result<Self> {
        let mut ids = Vec::new();
        plan.apply(|node| {
            if is_unsound(node) {
                let filters = node.dynamic_expressions_produced();
                ids.extend(filters.iter().filter_map(|filter| filter.expression_id()));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self(ids.into()))
    }

    pub(crate) fn remove_from(
        &self,
        predicate: Arc<dyn PhysicalExpr>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let remove = |expr: Arc<dyn PhysicalExpr>| {
            Ok(match expr.expression_id() {
                Some(id) if self.0.contains(&id) => Transformed::yes(lit(true)),
                _ => Transformed::no(expr),
            })
        };
        predicate.transform_down(remove).data()
    }
}

fn is_unsound(node: &Arc<dyn ExecutionPlan>) -> bool {
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        // Its filter leaves out the aggregates of expressions, and those that have no value yet.
        return aggregate.aggr_expr().len() > 1;
    }
    // To a join the two zeros are equal, and to its filter they are not.
    node.downcast_ref::<HashJoinExec>().is_some_and(|join| {
        let schema = join.left().schema();
        join.on().iter().any(|(key, _)| key.data_type(&schema).map_or(true, has_floats))
    })
}
