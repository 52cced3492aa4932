//! A scan's projection and filter in the terms of one kind of file. The files of a table are mostly
//! of one kind, and share this.

use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::config::ParquetOptions;
use datafusion::datasource::physical_plan::parquet::PagePruningAccessPlanFilter;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::{ProjectionExprs, Projector};
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};

use crate::floats::reads_floats;
use crate::sieve::{Sieve, columns_of};

/// The projection and the predicate, on their way from the table's terms to a file's.
pub(crate) struct Exprs {
    pub(crate) projection: ProjectionExprs,
    pub(crate) predicate: Option<Arc<dyn PhysicalExpr>>,
}

impl Exprs {
    pub(crate) fn rewrite(
        self,
        rewrite: impl Fn(Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>>,
    ) -> Result<Self> {
        Ok(Self {
            predicate: self.predicate.map(&rewrite).transpose()?,
            projection: self.projection.try_map_exprs(&rewrite)?,
        })
    }

    /// Whether DataFusion would read only some fields of a nested column.
    pub(crate) fn prune_nested(&self, schema: &Schema) -> Result<bool> {
        let computed = self.outputs().filter(|expr| expr.downcast_ref::<Column>().is_none());
        let columns = columns_of(computed.chain(&self.predicate), schema)?;
        Ok(has_structs(&schema.project(&columns)?))
    }

    fn outputs(&self) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
        self.projection.iter().map(|output| &output.expr)
    }
}

pub(crate) fn has_structs(schema: &Schema) -> bool {
    schema.flattened_fields().iter().any(|field| matches!(field.data_type(), DataType::Struct(_)))
}

pub(crate) struct Query {
    pub(crate) options: Arc<ParquetOptions>,
    /// All the file's columns, with the types that they are decoded as.
    pub(crate) file_schema: SchemaRef,
    /// Those that are read: each one's number in the file, in order, and the name of its type.
    pub(crate) columns: Vec<(usize, Arc<str>)>,
    /// The places among those of the columns that the projector takes, and their schema.
    pub(crate) inputs: (Vec<usize>, SchemaRef),
    pub(crate) projector: Projector,
    schema: SchemaRef,
    predicate: Option<Arc<dyn PhysicalExpr>>,
    sieve: Latest<Sieve>,
    on_statistics: Latest<Option<Arc<PruningPredicate>>>,
    on_pages: Latest<PagePruningAccessPlanFilter>,
}

/// What was made of the predicate, and the generation that its dynamic filters had then.
type Latest<T> = Mutex<Option<(u64, Arc<T>)>>;

impl Query {
    pub(crate) fn new(
        exprs: Exprs,
        file_schema: SchemaRef,
        options: Arc<ParquetOptions>,
    ) -> Result<Self> {
        let read = columns_of(exprs.outputs().chain(&exprs.predicate), &file_schema)?;
        let schema = Arc::new(file_schema.project(&read)?);
        let types = schema.fields().iter().map(|field| field.data_type().to_string().into());
        let inputs = columns_of(exprs.outputs(), &schema)?;
        let input_schema = Arc::new(schema.project(&inputs)?);
        let projection =
            exprs.projection.try_map_exprs(|expr| reassign_expr_columns(expr, &input_schema))?;
        Ok(Self {
            options,
            file_schema,
            columns: read.into_iter().zip(types).collect(),
            projector: projection.make_projector(&input_schema)?,
            inputs: (inputs, input_schema),
            schema,
            predicate: exprs.predicate,
            sieve: Latest::default(),
            on_statistics: Latest::default(),
            on_pages: Latest::default(),
        })
    }

    /// It changes whenever a dynamic filter does.
    pub(crate) fn generation(&self) -> u64 {
        self.predicate.as_ref().map_or(0, snapshot_generation)
    }

    pub(crate) fn tests_floats(&self) -> Result<bool> {
        self.predicate.as_ref().map_or(Ok(false), |predicate| reads_floats(predicate, &self.schema))
    }

    pub(crate) fn sieve(&self) -> Result<Option<Arc<Sieve>>> {
        self.latest(&self.sieve, |predicate| {
            Sieve::new(predicate, &self.schema, self.options.pushdown_filters)
        })
    }

    pub(crate) fn on_statistics(&self) -> Result<Option<Arc<PruningPredicate>>> {
        let made = self.latest(&self.on_statistics, |predicate| {
            let builder = PruningPredicateBuilder::new().with_file_schema(self.file_schema.clone());
            Ok(builder
                .with_max_in_list_size(self.options.max_in_list_size)
                .build(predicate.clone()))
        })?;
        Ok(made.and_then(|made| Option::clone(&made)))
    }

    pub(crate) fn on_pages(&self) -> Result<Option<Arc<PagePruningAccessPlanFilter>>> {
        let made = self.latest(&self.on_pages, |predicate| {
            Ok(PagePruningAccessPlanFilter::new(predicate, self.file_schema.clone()))
        })?;
        Ok(made.filter(|made| made.filter_number() > 0))
    }

    fn latest<T>(
        &self,
        latest: &Latest<T>,
        make: impl FnOnce(&Arc<dyn PhysicalExpr>) -> Result<T>,
    ) -> Result<Option<Arc<T>>> {
        let Some(predicate) = &self.predicate else { return Ok(None) };
        let (generation, mut latest) =
            (self.generation(), latest.lock().unwrap_or_else(PoisonError::into_inner));
        if latest.as_ref().is_none_or(|&(made_at, _)| made_at != generation) {
            *latest = Some((generation, Arc::new(make(predicate)?)));
        }
        Ok(latest.as_ref().map(|(_, made)| made.clone()))
    }
}
