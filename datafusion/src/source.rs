//! Stands in for DataFusion's Parquet source in a plan, and passes on all but the reading.

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;

use colcache::Cache;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{
    FileOpener, FileScanConfig, FileSource, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_expr_adapter::DefaultPhysicalExprAdapterFactory;
use datafusion::physical_plan::filter_pushdown::FilterPushdownPropagation;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::{DisplayFormatType, SortOrderPushdownResult};
use datafusion_datasource::morsel::{Morsel, MorselPlan, MorselPlanner, Morselizer};
use futures::stream::BoxStream;

use crate::chunks::TierCounts;
use crate::dynamic::UnsoundFilters;
use crate::echo::Echoes;
use crate::key::{CHUNK_ROWS, ChunkKey};
use crate::open::Scan;
use crate::order::GroupOrder;
use crate::rows::Output;

#[derive(Clone)]
pub(crate) struct CachedSource {
    stock: Arc<dyn FileSource>,
    cache: Cache<ChunkKey>,
    echoes: Echoes,
    unsound: UnsoundFilters,
    batch_size: usize,
}

impl CachedSource {
    pub(crate) fn new(
        stock: Arc<dyn FileSource>,
        cache: Cache<ChunkKey>,
        echoes: Echoes,
        unsound: UnsoundFilters,
    ) -> Self {
        Self { stock, cache, echoes, unsound, batch_size: CHUNK_ROWS }
    }

    /// What the stock source returns must be wrapped again, or the cache would silently be dropped.
    fn around(&self, stock: Arc<dyn FileSource>) -> Arc<dyn FileSource> {
        Arc::new(Self { stock, ..self.clone() })
    }

    fn cacheable(&self) -> Option<&ParquetSource> {
        self.stock.downcast_ref().filter(|stock| is_cacheable(stock))
    }
}

/// It is, unless it is set up for something that only its own reader does.
pub(crate) fn is_cacheable(stock: &ParquetSource) -> bool {
    let options = stock.table_parquet_options();
    stock.table_schema().virtual_columns().is_empty()
        && options.crypto.file_decryption.is_none()
        && options.crypto.factory_id.is_none()
        && options.global.coerce_int96.is_none()
}

impl FileSource for CachedSource {
    fn create_morselizer(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Box<dyn Morselizer>> {
        let Some((stock, projection)) = self.cacheable().zip(self.projection()) else {
            return self.stock.create_morselizer(store, config, partition);
        };
        let predicate = self.filter().map(|filter| self.unsound.remove_from(filter)).transpose()?;
        let sound = predicate.clone().map(|predicate| stock.with_predicate(predicate));
        let fallback =
            sound.as_ref().unwrap_or(stock).create_morselizer(store.clone(), config, partition)?;
        let readers = stock.parquet_file_reader_factory().cloned();
        let scan = Scan {
            cache: self.cache.clone(),
            readers: readers
                .unwrap_or_else(|| Arc::new(DefaultParquetFileReaderFactory::new(store.clone()))),
            store,
            store_url: config.object_store_url.clone(),
            adapters: config
                .expr_adapter_factory
                .clone()
                .unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory)),
            options: Arc::new(stock.table_parquet_options().global.clone()),
            table: self.table_schema().clone(),
            projection: projection.clone(),
            predicate,
            order: GroupOrder::of(stock, config),
            limit: config.limit.filter(|_| !config.preserve_order),
            output: Output {
                schema: Arc::new(projection.project_schema(self.table_schema().table_schema())?),
                batch_size: self.batch_size,
                compute_time: MetricBuilder::new(self.metrics()).elapsed_compute(partition),
            },
            partition,
            metrics: self.metrics().clone(),
            counts: TierCounts::new(self.metrics(), partition),
            echoes: self.echoes.clone(),
            latest: Default::default(),
        };
        Ok(Box::new(Opener { scan: Arc::new(scan), fallback: fallback.into() }))
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { stock: self.stock.with_batch_size(batch_size), batch_size, ..self.clone() })
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let mut pushed = self.stock.try_pushdown_filters(filters, config)?;
        pushed.updated_node = pushed.updated_node.map(|stock| self.around(stock));
        Ok(pushed)
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
        properties: &EquivalenceProperties,
    ) -> Result<SortOrderPushdownResult<Arc<dyn FileSource>>> {
        Ok(self.stock.try_pushdown_sort(order, properties)?.map(|stock| self.around(stock)))
    }

    fn try_pushdown_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn FileSource>>> {
        Ok(self.stock.try_pushdown_projection(projection)?.map(|stock| self.around(stock)))
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender && self.cacheable().is_some() {
            f.write_str(", cache=colcache")?;
        }
        self.stock.fmt_extra(format, f)
    }

    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        self.stock.create_file_opener(store, config, partition)
    }

    fn table_schema(&self) -> &TableSchema {
        self.stock.table_schema()
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        self.stock.filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.stock.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.stock.metrics()
    }

    fn file_type(&self) -> &str {
        self.stock.file_type()
    }

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        self.stock.reorder_files(files)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }
}

#[derive(Clone)]
struct Opener {
    scan: Arc<Scan>,
    fallback: Arc<dyn Morselizer>,
}

impl Morselizer for Opener {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let Self { scan, fallback } = self.clone();
        let planner = async move {
            match scan.open(file.clone()).await? {
                Some(batches) => Ok(Box::new(Planned(
                    MorselPlan::new().with_morsels(vec![Box::new(Batches(batches))]),
                )) as _),
                None => fallback.plan_file(file),
            }
        };
        Ok(Box::new(Planned(MorselPlan::new().with_pending_planner(planner))))
    }
}

struct Planned(MorselPlan);

impl MorselPlanner for Planned {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        Ok(Some(self.0))
    }
}

struct Batches(BoxStream<'static, Result<RecordBatch>>);

impl Morsel for Batches {
    fn into_stream(self: Box<Self>) -> BoxStream<'static, Result<RecordBatch>> {
        self.0
    }
}

macro_rules! debug_by_name {
    ($($type:ident),*) => {$(
        impl Debug for $type {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($type)).finish_non_exhaustive()
            }
        }
    )*};
}
debug_by_name!(Opener, Planned, Batches);
