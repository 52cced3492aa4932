//! Floats have two zeros, and Parquet's statistics leave out their NaNs. Some of DataFusion's
//! shortcuts overlook that.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;

use crate::sieve::columns_of;

pub(crate) fn reads_floats(expr: &Arc<dyn PhysicalExpr>, schema: &Schema) -> Result<bool> {
    let columns = columns_of([expr], schema)?;
    Ok(columns.into_iter().any(|column| has_floats(schema.field(column).data_type().clone())))
}

pub(crate) fn has_floats(data_type: DataType) -> bool {
    let schema = Schema::new(vec![Field::new("", data_type, true)]);
    schema.flattened_fields().iter().any(|field| match field.data_type() {
        DataType::Dictionary(_, values) => values.is_floating(),
        other => other.is_floating(),
    })
}
