//! A scan's filter, split into what runs on compressed chunks and what needs arrays.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};

use crate::native::Native;

/// The conjuncts that run on compressed chunks come first.
#[derive(Default)]
pub(crate) struct Sieve(pub(crate) Vec<Conjunct>);

pub(crate) struct Conjunct {
    pub(crate) native: Option<Native>,
    /// The columns that it reads, of the scan's.
    pub(crate) columns: Vec<usize>,
    /// Of those columns alone, as `expr` numbers them.
    pub(crate) schema: SchemaRef,
    pub(crate) expr: Arc<dyn PhysicalExpr>,
}

impl Sieve {
    /// Unless it must be `exact`, another filter follows the scan, and only the conjuncts that save
    /// decoding are worth running twice.
    pub(crate) fn new(
        predicate: &Arc<dyn PhysicalExpr>,
        schema: &Schema,
        exact: bool,
    ) -> Result<Self> {
        let mut conjuncts = Vec::new();
        for expr in split_conjunction(predicate) {
            let native = Native::of(&reassign_expr_columns(expr.clone(), schema)?, schema);
            if exact || native.is_some() {
                let columns = columns_of([expr], schema)?;
                let schema = Arc::new(schema.project(&columns)?);
                conjuncts.push(Conjunct {
                    native,
                    columns,
                    expr: reassign_expr_columns(expr.clone(), &schema)?,
                    schema,
                });
            }
        }
        conjuncts.sort_by_key(|conjunct| conjunct.native.is_none());
        Ok(Self(conjuncts))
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
