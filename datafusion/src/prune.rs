//! Decides which rows of a file need not be read, with DataFusion's own parts and in its order.

use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    BloomFilterStatistics, ParquetAccessPlan, ParquetFileMetrics, ParquetRowSelection,
    RowGroupAccessPlanFilter,
};
use datafusion::error::Result;
use datafusion::parquet::arrow::parquet_column;
use datafusion::parquet::schema::types::SchemaDescriptor;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;

use crate::footer::Footer;
use crate::query::Query;

pub(crate) struct Pruner {
    pub(crate) footer: Footer,
    pub(crate) query: Arc<Query>,
    pub(crate) metrics: ParquetFileMetrics,
}

impl Pruner {
    /// `limit` is given only if any rows will do.
    pub(crate) async fn plan(
        &mut self,
        file: &PartitionedFile,
        limit: Option<usize>,
    ) -> Result<ParquetAccessPlan> {
        let (metadata, options) = (self.footer.metadata.clone(), self.query.options.clone());
        let mut groups = RowGroupAccessPlanFilter::new(self.given_plan(file)?);
        file.range.iter().for_each(|range| groups.prune_by_range(metadata.row_groups(), range));
        let on_statistics = self.query.on_statistics()?;
        match on_statistics.as_ref().filter(|_| options.pruning) {
            Some(predicate) => self.prune_by_statistics(&mut groups, predicate, &self.metrics),
            None => self
                .metrics
                .row_groups_pruned_statistics
                .add_matched(groups.remaining_row_group_count()),
        }
        let has_blooms = || {
            let mut columns =
                groups.row_group_indexes().flat_map(|group| metadata.row_group(group).columns());
            columns.any(|column| column.bloom_filter_offset().is_some())
        };
        match on_statistics.filter(|_| options.bloom_filter_on_read && has_blooms()) {
            Some(predicate) => {
                let filters = self.bloom_filters(&groups, &predicate).await?;
                groups.prune_by_bloom_filters(&predicate, &self.metrics, &filters);
            }
            None => self
                .metrics
                .row_groups_pruned_bloom_filter
                .add_matched(groups.remaining_row_group_count()),
        }
        // Statistics leave out NaN, so by them more rows may seem to pass than do.
        if let Some(limit) = limit
            && !self.query.tests_floats()?
        {
            groups.prune_by_limit(limit, metadata.row_groups(), &self.metrics);
        }

        let undecided = groups.row_group_indexes().any(|group| !groups.is_fully_matched()[group]);
        let pages = (options.enable_page_index && undecided).then(|| self.query.on_pages());
        Ok(match pages.transpose()?.flatten() {
            Some(pages) if self.footer.load_page_index().await? => pages
                .prune_plan_with_page_index(
                    groups.build(),
                    &self.query.file_schema,
                    self.parquet_schema(),
                    &self.footer.metadata,
                    &self.metrics,
                ),
            _ => groups.build(),
        })
    }

    /// The row groups that a filter rules out by now, having changed since the plan was made.
    pub(crate) fn prune_again(&self, plan: &mut ParquetAccessPlan) -> Result<()> {
        let Some(predicate) = self.query.on_statistics()?.filter(|_| self.query.options.pruning)
        else {
            return Ok(());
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
        Ok(())
    }

    fn parquet_schema(&self) -> &SchemaDescriptor {
        self.footer.metadata.file_metadata().schema_descr()
    }

    fn given_plan(&self, file: &PartitionedFile) -> Result<ParquetAccessPlan> {
        let (groups, path) = (self.footer.metadata.row_groups(), &file.object_meta.location);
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

    fn prune_by_statistics(
        &self,
        groups: &mut RowGroupAccessPlanFilter,
        predicate: &PruningPredicate,
        metrics: &ParquetFileMetrics,
    ) {
        let row_groups = self.footer.metadata.row_groups();
        groups.prune_by_statistics(
            &self.query.file_schema,
            self.parquet_schema(),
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
        let mut filters = vec![BloomFilterStatistics::new(); self.footer.metadata.num_row_groups()];
        for name in predicate.literal_columns() {
            let Some((leaf, _)) =
                parquet_column(self.parquet_schema(), &self.query.file_schema, &name)
            else {
                continue;
            };
            let column = self.parquet_schema().column(leaf);
            let has_filter = |&group: &usize| {
                self.footer.metadata.row_group(group).column(leaf).bloom_filter_offset().is_some()
            };
            for group in groups.row_group_indexes().filter(has_filter) {
                match self.footer.reader()?.get_row_group_column_bloom_filter(group, leaf).await {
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
}
