//! A scan's filter, split into what runs on compressed chunks and what needs arrays.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};

use crate::native::Native;
use crate::optional::Optional;

// The share of the rows that each kind of test may leave, and still pay.
/// The filter that follows copies the rows again.
const BEFORE_A_FILTER: f64 = 0.5;
const DYNAMIC_ON_CHUNKS: f64 = 0.9;
/// It costs more than the look-up in a join that it spares, so it must spare the operators between.
const DYNAMIC_ON_ARRAYS: f64 = 1.0 / 256.0;

pub(crate) struct Sieve {
    /// Those that run on compressed chunks come first.
    pub(crate) conjuncts: Vec<Conjunct>,
    /// Unless it must be exact.
    pub(crate) optional: Option<Optional>,
}

pub(crate) struct Conjunct {
    pub(crate) native: Option<Native>,
    /// The columns that it reads, of the scan's.
    pub(crate) columns: Vec<usize>,
    /// Of those columns alone, as `expr` numbers them.
    pub(crate) schema: SchemaRef,
    pub(crate) expr: Arc<dyn PhysicalExpr>,
    /// For a dynamic filter, whose own operator would drop the same rows.
    pub(crate) optional: Option<Optional>,
}

impl Sieve {
    /// As the dynamic filters are now. Unless it must be `exact`, another filter follows the scan,
    /// and of that one's conjuncts only those that save decoding are worth running twice.
    pub(crate) fn new(
        predicate: &Arc<dyn PhysicalExpr>,
        schema: &Schema,
        exact: bool,
    ) -> Result<Self> {
        let mut conjuncts = Vec::new();
        for part in split_conjunction(predicate) {
            let is_dynamic = snapshot_generation(part) != 0;
            for expr in split_conjunction(&snapshot_physical_expr(part.clone())?) {
                let native = Native::of(&reassign_expr_columns(expr.clone(), schema)?, schema);
                let columns = columns_of([expr], schema)?;
                let share = if native.is_some() { DYNAMIC_ON_CHUNKS } else { DYNAMIC_ON_ARRAYS };
                let optional =
                    (is_dynamic && !columns.is_empty()).then(|| Optional::paying_at(share));
                if exact || optional.is_some() || native.is_some() {
                    let schema = Arc::new(schema.project(&columns)?);
                    let expr = reassign_expr_columns(expr.clone(), &schema)?;
                    conjuncts.push(Conjunct { native, columns, schema, expr, optional });
                }
            }
        }
        conjuncts.sort_by_key(|conjunct| conjunct.native.is_none());
        Ok(Self { conjuncts, optional: (!exact).then(|| Optional::paying_at(BEFORE_A_FILTER)) })
    }
}

/// The numbers in `schema` of the columns that the expressions read, in order.
pub(crate) fn columns_of<'a>(
    exprs: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>,
    schema: &Schema,
) -> Result<Vec<usize>> {
    let named = exprs.into_iter().flat_map(collect_columns);
    let mut columns =
        named.map(|column| schema.index_of(column.name())).collect::<Result<Vec<_>, _>>()?;
    columns.sort_unstable();
    columns.dedup();
    Ok(columns)
}
