//! Decides which rows of a file need not be read, with DataFusion's own parts and in its order.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_err;
use datafusion::config::ParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    BloomFilterStatistics, PagePruningAccessPlanFilter, ParquetAccessPlan, ParquetFileMetrics,
    ParquetRowSelection, RowGroupAccessPlanFilter,
};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, parquet_column};
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;

/// Opens the file's bytes.
pub(crate) type Connect = Arc<dyn Fn() -> Result<Box<dyn AsyncFileReader>> + Send + Sync>;

pub(crate) struct Pruner {
    /// With the types that the columns are decoded as.
    pub(crate) footer: ArrowReaderMetadata,
    pub(crate) connect: Connect,
    pub(crate) options: Arc<ParquetOptions>,
    pub(crate) metrics: ParquetFileMetrics,
}

impl Pruner {
    /// `limit` is given only if any rows will do.
    pub(crate) async fn plan(
        &mut self,
        file: &PartitionedFile,
        predicate: Option<&Arc<dyn PhysicalExpr>>,
        limit: Option<usize>,
    ) -> Result<ParquetAccessPlan> {
        let metadata = self.footer.metadata().clone();
        let mut groups = RowGroupAccessPlanFilter::new(self.given_plan(file)?);
        file.range.iter().for_each(|range| groups.prune_by_range(metadata.row_groups(), range));
        let on_statistics = predicate.and_then(|predicate| self.on_statistics(predicate));
        match on_statistics.as_ref().filter(|_| self.options.pruning) {
            Some(predicate) => self.prune_by_statistics(&mut groups, predicate, &self.metrics),
            None => self
                .metrics
                .row_groups_pruned_statistics
                .add_matched(groups.remaining_row_group_count()),
        }
        match on_statistics.filter(|_| self.options.bloom_filter_on_read && !groups.is_empty()) {
            Some(predicate) => {
                let filters = self.bloom_filters(&groups, &predicate).await?;
                groups.prune_by_bloom_filters(&predicate, &self.metrics, &filters);
            }
            None => self
                .metrics
                .row_groups_pruned_bloom_filter
                .add_matched(groups.remaining_row_group_count()),
        }
        limit
            .into_iter()
            .for_each(|limit| groups.prune_by_limit(limit, metadata.row_groups(), &self.metrics));

        let undecided = groups.row_group_indexes().any(|group| !groups.is_fully_matched()[group]);
        let pages = predicate.filter(|_| self.options.enable_page_index && undecided);
        let pages = pages
            .map(|predicate| PagePruningAccessPlanFilter::new(predicate, self.schema().clone()));
        let Some(pages) = pages.filter(|pages| pages.filter_number() > 0) else {
            return Ok(groups.build());
        };
        self.load_page_index().await?;
        Ok(pages.prune_plan_with_page_index(
            groups.build(),
            self.schema(),
            self.footer.parquet_schema(),
            self.footer.metadata(),
            &self.metrics,
        ))
    }

    /// The row groups that a filter rules out by now, having changed since the plan was made.
    pub(crate) fn prune_again(
        &self,
        plan: &mut ParquetAccessPlan,
        predicate: &Arc<dyn PhysicalExpr>,
    ) {
        let Some(predicate) = self.on_statistics(predicate).filter(|_| self.options.pruning) else {
            return;
        };
        let mut groups = RowGroupAccessPlanFilter::new(plan.clone());
        let before = groups.remaining_row_group_count();
        // They have been counted as matched once already.
        self.prune_by_statistics(
            &mut groups,
            &predicate,
            &ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new()),
        );
        self.metrics
            .row_groups_pruned_dynamic_filter
            .add(before - groups.remaining_row_group_count());
        *plan = groups.build();
    }

    fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    fn given_plan(&self, file: &PartitionedFile) -> Result<ParquetAccessPlan> {
        let (groups, path) = (self.footer.metadata().row_groups(), &file.object_meta.location);
        match (
            file.extensions.get::<ParquetAccessPlan>(),
            file.extensions.get::<ParquetRowSelection>(),
        ) {
            (None, None) => Ok(ParquetAccessPlan::new_all(groups.len())),
            (None, Some(rows)) => ParquetAccessPlan::try_new_from_overall_row_selection(
                rows.selection().clone(),
                groups,
            ),
            (Some(plan), None) if plan.len() == groups.len() => {
                // This checks each selection against its row group.
                plan.clone().into_overall_row_selection(groups).map(|_| plan.clone())
            }
            (Some(plan), None) => exec_err!(
                "{path} has {} row groups, and its access plan {}",
                groups.len(),
                plan.len()
            ),
            (Some(_), Some(_)) => exec_err!("{path} has both an access plan and a row selection"),
        }
    }

    fn on_statistics(&self, predicate: &Arc<dyn PhysicalExpr>) -> Option<Arc<PruningPredicate>> {
        let builder = PruningPredicateBuilder::new().with_file_schema(self.schema().clone());
        builder.with_max_in_list_size(self.options.max_in_list_size).build(predicate.clone())
    }

    fn prune_by_statistics(
        &self,
        groups: &mut RowGroupAccessPlanFilter,
        predicate: &PruningPredicate,
        metrics: &ParquetFileMetrics,
    ) {
        let row_groups = self.footer.metadata().row_groups();
        groups.prune_by_statistics(
            self.schema(),
            self.footer.parquet_schema(),
            row_groups,
            predicate,
            metrics,
        );
    }

    async fn bloom_filters(
        &self,
        groups: &RowGroupAccessPlanFilter,
        predicate: &PruningPredicate,
    ) -> Result<Vec<BloomFilterStatistics>> {
        let mut filters =
            vec![BloomFilterStatistics::new(); self.footer.metadata().num_row_groups()];
        let mut reader = ParquetRecordBatchStreamBuilder::new_with_metadata(
            (self.connect)()?,
            self.footer.clone(),
        );
        for name in predicate.literal_columns() {
            let Some((leaf, _)) =
                parquet_column(self.footer.parquet_schema(), self.schema(), &name)
            else {
                continue;
            };
            let column = self.footer.parquet_schema().column(leaf);
            for group in groups.row_group_indexes() {
                match reader.get_row_group_column_bloom_filter(group, leaf).await {
                    Ok(Some(filter)) => filters[group].insert(
                        &name,
                        filter,
                        column.physical_type(),
                        column.type_length(),
                    ),
                    Ok(None) => {}
                    // The rows are read instead.
                    Err(_) => self.metrics.predicate_evaluation_errors.add(1),
                }
            }
        }
        Ok(filters)
    }

    async fn load_page_index(&mut self) -> Result<()> {
        let metadata = self.footer.metadata();
        let has_index = metadata
            .row_groups()
            .iter()
            .flat_map(|group| group.columns())
            .any(|column| column.column_index_offset().is_some());
        if !has_index || (metadata.column_index().is_some() && metadata.offset_index().is_some()) {
            return Ok(());
        }
        let mut reader = ParquetMetaDataReader::new_with_metadata((**metadata).clone())
            .with_page_index_policy(PageIndexPolicy::Optional);
        reader.load_page_index(&mut (self.connect)()?).await?;
        let options = ArrowReaderOptions::new().with_schema(self.schema().clone());
        self.footer = ArrowReaderMetadata::try_new(Arc::new(reader.finish()?), options)?;
        Ok(())
    }
}
