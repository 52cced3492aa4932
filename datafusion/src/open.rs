//! Opens one file of a scan: its version, its footer, and the query in the file's own terms.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use colcache::Cache;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    ParquetFileMetrics, ParquetFileReaderFactory, apply_file_schema_type_coercions,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStore;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaData};
use datafusion::parquet::schema::types::TypePtr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, TryCastExpr};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::simplifier::PhysicalExprSimplifier;
use datafusion::physical_expr_adapter::rewrite::rewrite_input_file_name_in_projection;
use datafusion::physical_expr_adapter::{
    PhysicalExprAdapterFactory, replace_columns_with_literals,
};
use datafusion::physical_optimizer::pruning::FilePruner;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use datafusion::scalar::ScalarValue;
use futures::stream::{self, BoxStream, StreamExt};

use crate::chunks::{FileChunks, TierCounts};
use crate::echo::Echoes;
use crate::footer::{Connect, Footer};
use crate::key::ChunkKey;
use crate::lend::Lender;
use crate::order::GroupOrder;
use crate::prune::Pruner;
use crate::query::{Exprs, Query};
use crate::rows::{Output, Rows};
use crate::version;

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
    pub(crate) order: GroupOrder,
    /// Set only if any rows will do.
    pub(crate) limit: Option<usize>,
    pub(crate) output: Output,
    pub(crate) partition: usize,
    pub(crate) metrics: ExecutionPlanMetricsSet,
    pub(crate) counts: TierCounts,
    pub(crate) echoes: Echoes,
    /// The latest file's, unless it was left to DataFusion's own reader.
    pub(crate) latest: Mutex<Option<(FileKind, Arc<Query>)>>,
}

/// All of a file that its [`Query`] depends on.
#[derive(PartialEq)]
pub(crate) struct FileKind {
    columns: TypePtr,
    /// These may refine the columns' types.
    notes: Option<Vec<KeyValue>>,
    given_schema: Option<SchemaRef>,
    partition_values: Vec<ScalarValue>,
    /// It may have the file's name in it.
    projection: ProjectionExprs,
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
        let version = version::of(&mut file, &*self.store, &self.store_url).await;
        let (scan, bytes) = (self.clone(), file.clone());
        let hint = file.metadata_size_hint.or(self.options.metadata_size_hint);
        let connect: Connect = Arc::new(move || {
            Ok(scan.readers.create_reader(scan.partition, bytes.clone(), hint, &scan.metrics)?)
        });
        let timer = metrics.metadata_load_time.timer();
        let metadata = connect()?.get_metadata(Some(&reader_options(&file))).await?;
        drop(timer);

        // The Parquet crate would cut batches to the file's count, and then they are not chunks.
        let groups = metadata.row_groups();
        if groups.iter().any(|group| group.num_rows() > metadata.file_metadata().num_rows()) {
            return Ok(None);
        }
        let Some(query) = self.query(&file, &metadata, exprs)? else { return Ok(None) };
        metrics.files_ranges_pruned_statistics.add_matched(1);
        let order = self.order.apply(&metadata, &query.file_schema);
        let (generation, footer) =
            (query.generation(), Footer::new(metadata, query.file_schema.clone(), connect));
        let mut pruner = Pruner { footer, query, metrics };
        let plan = pruner.plan(&file, self.limit).await?;

        let source =
            version.map(|version| self.cache.source(format!("{}{path}", self.store_url), version));
        let chunks = FileChunks {
            path,
            source,
            pruner,
            counts: self.counts.clone(),
            echoes: self.echoes.clone(),
        };
        let lender = Lender::new(self.cache.clone());
        Ok(Some(Rows::stream(self.output.clone(), lender, chunks, (plan, generation), order)))
    }

    fn query(
        &self,
        file: &PartitionedFile,
        footer: &Arc<ParquetMetaData>,
        mut exprs: Exprs,
    ) -> Result<Option<Arc<Query>>> {
        let kind = FileKind {
            columns: footer.file_metadata().schema_descr().root_schema_ptr(),
            notes: footer.file_metadata().key_value_metadata().cloned(),
            given_schema: file.arrow_schema.clone(),
            partition_values: file.partition_values.clone(),
            projection: exprs.projection.clone(),
        };
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, query)) = latest.as_ref().filter(|(latest, _)| *latest == kind) {
            return Ok(Some(query.clone()));
        }
        let (table, own) = (
            self.table.file_schema(),
            ArrowReaderMetadata::try_new(footer.clone(), reader_options(file))?,
        );
        // The types that the table wants, where the file can be decoded as those.
        let schema = apply_file_schema_type_coercions(table, own.schema())
            .map_or_else(|| own.schema().clone(), Arc::new);
        if exprs.predicate.is_some() || *table != schema {
            let adapter = self.adapters.create(table.clone(), schema.clone())?;
            exprs = exprs.rewrite(|expr| simplify(adapter.rewrite(expr)?, &schema))?;
        }
        if exprs.prune_nested(&schema)? {
            return Ok(None);
        }
        let query = Arc::new(Query::new(exprs, schema, self.options.clone())?);
        Ok(Some(latest.insert((kind, query)).1.clone()))
    }
}

/// DataFusion's simplifier moves a cast from a column to the constant that it is compared with, even
/// one that rounds.
fn simplify(expr: Arc<dyn PhysicalExpr>, schema: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
    let may_round = |expr: &Arc<dyn PhysicalExpr>| match expr.downcast_ref::<CastExpr>() {
        Some(cast) => Ok(!cast.is_bigger_cast(&cast.expr().data_type(schema)?)),
        None => Ok(expr.downcast_ref::<TryCastExpr>().is_some()),
    };
    if expr.exists(may_round)? {
        Ok(expr)
    } else {
        PhysicalExprSimplifier::new(schema).simplify(expr)
    }
}

fn reader_options(file: &PartitionedFile) -> ArrowReaderOptions {
    file.arrow_schema
        .iter()
        .cloned()
        .fold(ArrowReaderOptions::new(), ArrowReaderOptions::with_schema)
}
