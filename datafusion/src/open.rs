//! Opens one file of a scan: its version, its footer, and the query in the file's own terms.

use std::collections::HashMap;
use std::sync::Arc;

use colcache::Cache;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::config::ParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    ParquetFileMetrics, ParquetFileReaderFactory, apply_file_schema_type_coercions,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::simplifier::PhysicalExprSimplifier;
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr_adapter::rewrite::rewrite_input_file_name_in_projection;
use datafusion::physical_expr_adapter::{
    PhysicalExprAdapterFactory, replace_columns_with_literals,
};
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_optimizer::pruning::FilePruner;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, Time};
use futures::stream::{self, BoxStream, StreamExt};

use crate::chunks::{FileChunks, TierCounts};
use crate::key::ChunkKey;
use crate::prune::{Connect, Pruner};
use crate::rows::{Query, Rows};
use crate::sieve::columns_of;

/// One partition of a scan.
pub(crate) struct Scan {
    pub(crate) cache: Cache<ChunkKey>,
    pub(crate) store: Arc<dyn ObjectStore>,
    pub(crate) store_url: ObjectStoreUrl,
    pub(crate) readers: Arc<dyn ParquetFileReaderFactory>,
    pub(crate) adapters: Arc<dyn PhysicalExprAdapterFactory>,
    pub(crate) options: Arc<ParquetOptions>,
    pub(crate) table: TableSchema,
    pub(crate) projection: ProjectionExprs,
    pub(crate) predicate: Option<Arc<dyn PhysicalExpr>>,
    /// Set only if any rows will do.
    pub(crate) limit: Option<usize>,
    pub(crate) batch_size: usize,
    pub(crate) partition: usize,
    pub(crate) metrics: ExecutionPlanMetricsSet,
    pub(crate) counts: TierCounts,
    pub(crate) compute_time: Time,
}

/// The projection and the predicate, on their way from the table's terms to a file's.
struct Exprs {
    projection: ProjectionExprs,
    predicate: Option<Arc<dyn PhysicalExpr>>,
}

impl Exprs {
    fn rewrite(
        self,
        rewrite: impl Fn(Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>>,
    ) -> Result<Self> {
        Ok(Self {
            predicate: self.predicate.map(&rewrite).transpose()?,
            projection: self.projection.try_map_exprs(&rewrite)?,
        })
    }

    /// Whether DataFusion would read only some fields of a nested column.
    fn prune_nested(&self, schema: &Schema) -> Result<bool> {
        let computed = self
            .projection
            .iter()
            .map(|output| &output.expr)
            .filter(|expr| expr.downcast_ref::<Column>().is_none());
        let columns = columns_of(computed.chain(&self.predicate), schema)?;
        let has_struct = |&column: &usize| {
            Schema::new(vec![schema.field(column).clone()])
                .flattened_fields()
                .iter()
                .any(|field| matches!(field.data_type(), DataType::Struct(_)))
        };
        Ok(columns.iter().any(has_struct))
    }
}

impl Scan {
    /// Gives `None` for a file that is left to DataFusion's own reader.
    pub(crate) async fn open(
        self: Arc<Self>,
        mut file: PartitionedFile,
    ) -> Result<Option<BoxStream<'static, Result<RecordBatch>>>> {
        let path = file.object_meta.location.to_string();
        let partition_columns =
            self.table.table_partition_cols().iter().map(|field| field.name().clone());
        let constants: HashMap<_, _> =
            partition_columns.zip(file.partition_values.clone()).collect();
        let mut exprs =
            Exprs { projection: self.projection.clone(), predicate: self.predicate.clone() }
                .rewrite(|expr| replace_columns_with_literals(expr, &constants))?;
        exprs.projection = rewrite_input_file_name_in_projection(exprs.projection, &path)?;

        let metrics = ParquetFileMetrics::new(self.partition, &path, &self.metrics);
        let by_file = |predicate| {
            FilePruner::try_new(predicate, self.table.file_schema(), &file, Count::new())
        };
        if exprs
            .predicate
            .clone()
            .and_then(by_file)
            .map_or(Ok(false), |mut pruner| pruner.should_prune())?
        {
            metrics.files_ranges_pruned_statistics.add_pruned(1);
            return Ok(Some(stream::empty().boxed()));
        }
        if !self.refresh(&mut file).await {
            return Ok(None);
        }
        let (scan, bytes) = (self.clone(), file.clone());
        let hint = file.metadata_size_hint.or(self.options.metadata_size_hint);
        let connect: Connect = Arc::new(move || {
            Ok(scan.readers.create_reader(scan.partition, bytes.clone(), hint, &scan.metrics)?)
        });
        let timer = metrics.metadata_load_time.timer();
        let footer = self.footer(&file, &connect).await?;
        drop(timer);

        let schema = footer.schema().clone();
        if exprs.predicate.is_some() || *self.table.file_schema() != schema {
            let (adapter, simplifier) = (
                self.adapters.create(self.table.file_schema().clone(), schema.clone())?,
                PhysicalExprSimplifier::new(&schema),
            );
            exprs = exprs.rewrite(|expr| simplifier.simplify(adapter.rewrite(expr)?))?;
        }
        if exprs.prune_nested(&schema)? {
            return Ok(None);
        }
        metrics.files_ranges_pruned_statistics.add_matched(1);
        let generation = exprs.predicate.as_ref().map_or(0, snapshot_generation);
        let mut pruner =
            Pruner { footer, connect: connect.clone(), options: self.options.clone(), metrics };
        let plan = pruner.plan(&file, exprs.predicate.as_ref(), self.limit).await?;

        let read = columns_of(
            exprs.projection.iter().map(|output| &output.expr).chain(&exprs.predicate),
            &schema,
        )?;
        let columns = read
            .iter()
            .map(|&column| (column, schema.field(column).data_type().to_string().into()))
            .collect();
        let meta = &file.object_meta;
        let modified =
            (meta.last_modified.timestamp(), meta.last_modified.timestamp_subsec_nanos());
        let source = self.cache.source(
            format!("{}{path}", self.store_url),
            (meta.size, modified, &meta.e_tag, &meta.version),
        );
        let chunks = FileChunks {
            source,
            footer: pruner.footer.clone(),
            connect,
            columns,
            counts: self.counts.clone(),
        };
        let query = self.query(exprs, Arc::new(schema.project(&read)?))?;
        Ok(Some(Rows::stream(query, chunks, pruner, (plan, generation))))
    }

    /// Asks the store for the file's version, since DataFusion keeps listings and drops e-tags from
    /// the plans that it sends. Tells whether there is one.
    async fn refresh(&self, file: &mut PartitionedFile) -> bool {
        let Ok(now) = self.store.head(&file.object_meta.location).await else { return false };
        // The last range of a file that has grown must still reach its end.
        if let Some(range) =
            file.range.as_mut().filter(|range| range.end >= file.object_meta.size as i64)
        {
            range.end = range.end.max(now.size as i64);
        }
        file.object_meta = now;
        file.object_meta.e_tag.is_some() || file.object_meta.last_modified.timestamp() != 0
    }

    /// With the types that the table wants, where the file can be decoded as those.
    async fn footer(
        &self,
        file: &PartitionedFile,
        connect: &Connect,
    ) -> Result<ArrowReaderMetadata> {
        let as_schema = |schema: SchemaRef| ArrowReaderOptions::new().with_schema(schema);
        let options = file.arrow_schema.clone().map_or_else(ArrowReaderOptions::new, as_schema);
        let footer = ArrowReaderMetadata::load_async(&mut connect()?, options).await?;
        Ok(match apply_file_schema_type_coercions(self.table.file_schema(), footer.schema()) {
            Some(schema) => {
                ArrowReaderMetadata::try_new(footer.metadata().clone(), as_schema(schema.into()))?
            }
            None => footer,
        })
    }

    fn query(&self, exprs: Exprs, schema: SchemaRef) -> Result<Query> {
        let inputs = columns_of(exprs.projection.iter().map(|output| &output.expr), &schema)?;
        let input_schema = Arc::new(schema.project(&inputs)?);
        let projection =
            exprs.projection.try_map_exprs(|expr| reassign_expr_columns(expr, &input_schema))?;
        Ok(Query {
            schema,
            predicate: exprs.predicate,
            exact: self.options.pushdown_filters,
            projector: projection.make_projector(&input_schema)?,
            inputs: (inputs, input_schema),
            output: Arc::new(self.projection.project_schema(self.table.table_schema())?),
            batch_size: self.batch_size,
            compute_time: self.compute_time.clone(),
        })
    }
}
