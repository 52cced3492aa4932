//! A cache on each worker of [`datafusion_distributed`], with each file on one of them.
//!
//! A file goes to the worker whose URL hashes highest with its path (rendezvous hashing), so a
//! worker that comes or goes moves only its own share of the files.

use std::sync::Arc;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExt, DistributedLeafExec,
    RouteTasksEvent, RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, get_distributed_worker_resolver,
};
use twox_hash::XxHash3_64;
use url::Url;

use crate::session::ScanCache;
use crate::settings;

/// Marks a scan that has only its worker's own files. Of what a plan carries to a worker, the
/// name for writing Parquet under is a free-form part, and a scan has no other use for it.
const OWN_FILES: &str = "colcache.own_files";

/// Makes a coordinator's sessions send each Parquet file to the same worker every time.
pub fn coordinator(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    settings::register(builder.config().get_or_insert_default().options_mut());
    builder
        .with_distributed_desired_task_count_handler(every_worker)
        .with_distributed_scale_up_leaf_node_handler(split_by_owner)
        .with_distributed_route_tasks_handler(in_order)
}

/// Makes a worker's sessions cache the files that a [`coordinator`] has found to be theirs.
pub fn worker(builder: SessionStateBuilder, cache: &ScanCache) -> SessionStateBuilder {
    let cache = cache.clone();
    builder.with_distributed_worker_plan_rewrite_handler(
        move |event: WorkerPlanRewriteEvent<'_>| {
            let is_own = |source: &ParquetSource| {
                source.table_parquet_options().global.created_by == OWN_FILES
            };
            cache.wrap_scans(event.plan, is_own).map(WorkerPlanRewriteEventResponse::new)
        },
    )
}

/// A scan whose partitions mean something is left for the default to divide.
fn divisible<'a>(
    plan: &'a Arc<dyn ExecutionPlan>,
    config: &SessionConfig,
) -> Option<(&'a FileScanConfig, &'a ParquetSource)> {
    let (scan, source) = plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source()?;
    (scan.output_partitioning.is_none() && settings::is_enabled(config.options()))
        .then_some((scan, source))
}

/// The workers in the order of their tasks, if a stage has a task for each.
fn workers(config: &SessionConfig, tasks: usize) -> Option<Vec<Url>> {
    // The default handlers meet the same error, and report it.
    let mut urls = get_distributed_worker_resolver(config).ok()?.get_urls().ok()?;
    urls.sort();
    (urls.len() == tasks).then_some(urls)
}

fn every_worker(event: DesiredTaskCountEvent<'_>) -> Option<Result<DesiredTaskCountEventResponse>> {
    divisible(event.plan, event.session_config)
        .map(|_| Ok(DesiredTaskCountEventResponse::desired(usize::MAX)))
}

fn split_by_owner(event: ScaleUpLeafNodeEvent<'_>) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let (scan, source) = divisible(event.plan, event.session_config)?;
    let workers = workers(event.session_config, event.task_count)?;
    let owner = |file: &PartitionedFile| {
        let seed = XxHash3_64::oneshot(file.object_meta.location.as_ref().as_bytes());
        workers
            .iter()
            .max_by_key(|worker| XxHash3_64::oneshot_with_seed(seed, worker.as_str().as_bytes()))
    };
    let mut options = source.table_parquet_options().clone();
    options.global.created_by = OWN_FILES.into();
    let marked = Arc::new(source.clone().with_table_parquet_options(options));
    // Each task keeps every group, so what is in order within one stays so.
    let task = |worker: &Url| {
        let own = |group: &FileGroup| {
            FileGroup::new(
                group.iter().filter(|file| owner(file) == Some(worker)).cloned().collect(),
            )
        };
        let mut task = scan.clone();
        (task.file_groups, task.file_source) =
            (scan.file_groups.iter().map(own).collect(), marked.clone());
        DataSourceExec::from_data_source(task) as Arc<dyn ExecutionPlan>
    };
    let leaf = DistributedLeafExec::try_new(event.plan.clone(), workers.iter().map(task));
    Some(leaf.map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))))
}

fn in_order(event: RouteTasksEvent<'_>) -> Option<Result<RouteTasksEventResponse>> {
    workers(event.task_ctx.session_config(), event.task_count)
        .map(|urls| Ok(RouteTasksEventResponse::new(urls)))
}
