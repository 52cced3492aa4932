//! Turns a file's chunks into batches: filters, decodes the rows that pass, and projects.

use std::sync::Arc;
use std::{mem, vec};

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat_batches, filter, prep_null_mask_filter};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, RowGroupAccess};
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Time;
use futures::stream::{self, BoxStream, StreamExt};

use crate::chunks::{Chunk, FileChunks, GroupChunks, rows_of};
use crate::external;
use crate::key::CHUNK_ROWS;
use crate::lend::Lender;
use crate::optional::Optional;
use crate::prune::Pruner;
use crate::sieve::Conjunct;

/// The batches that a scan gives.
#[derive(Clone)]
pub(crate) struct Output {
    pub(crate) schema: SchemaRef,
    pub(crate) batch_size: usize,
    pub(crate) compute_time: Time,
}

pub(crate) struct Rows {
    output: Output,
    lender: Lender,
    file: Arc<FileChunks>,
    /// Row groups are struck out as they are begun.
    plan: ParquetAccessPlan,
    /// That of the dynamic filters when the plan was last pruned.
    planned_generation: u64,
    /// The row groups that are left, with those that the plan skips.
    order: vec::IntoIter<usize>,
    group: Option<Group>,
    /// Batches that are too small to hand on alone.
    pending: Vec<RecordBatch>,
}

struct Group {
    chunks: GroupChunks,
    rows: usize,
    /// The rows that the access plan leaves, unless that is all.
    planned: Option<BooleanBuffer>,
    left: vec::IntoIter<usize>,
}

impl Rows {
    pub(crate) fn stream(
        output: Output,
        lender: Lender,
        file: FileChunks,
        (plan, planned_generation): (ParquetAccessPlan, u64),
        order: Vec<usize>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (file, order) = (Arc::new(file), order.into_iter());
        let rows = Self {
            output,
            lender,
            file,
            plan,
            planned_generation,
            order,
            group: None,
            pending: Vec::new(),
        };
        stream::try_unfold(rows, |mut rows| async {
            Ok(rows.next().await?.map(|batch| (batch, rows)))
        })
        .boxed()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while !self.has_enough() {
            let Some(mut group) =
                self.group.take().map_or_else(|| self.next_group(), |g| Ok(Some(g)))?
            else {
                return (!self.pending.is_empty()).then(|| self.emit()).transpose();
            };
            // Even an empty batch is worth giving: it lets the task yield, or be cancelled.
            let Some(chunk) = group.left.next() else { break };
            let batch = self.read(&mut group, chunk).await?;
            self.pending.extend(batch);
            self.group = Some(group);
        }
        self.emit().map(Some)
    }

    fn has_enough(&self) -> bool {
        let rows: usize = self.pending.iter().map(RecordBatch::num_rows).sum();
        // Joining dictionaries could overflow their keys.
        let joinable = |data_type: &DataType| {
            !data_type.is_nested() && !matches!(data_type, DataType::Dictionary(..))
        };
        let is_joinable = || {
            self.file.pruner.query.inputs.1.fields().iter().all(|field| joinable(field.data_type()))
        };
        rows > 0 && (rows * 4 >= self.output.batch_size.min(CHUNK_ROWS) || !is_joinable())
    }

    fn emit(&mut self) -> Result<RecordBatch> {
        let (Output { schema: output, batch_size, compute_time }, query) =
            (&self.output, &self.file.pruner.query);
        let _timer = compute_time.timer();
        let mut batch = match mem::take(&mut self.pending) {
            none if none.is_empty() => return Ok(RecordBatch::new_empty(output.clone())),
            mut one if one.len() == 1 => one.remove(0),
            many => concat_batches(&query.inputs.1, &many)?,
        };
        if batch.num_rows() > *batch_size {
            self.pending.push(batch.slice(*batch_size, batch.num_rows() - batch_size));
            batch = batch.slice(0, *batch_size);
        }
        // The table's fields may differ from the file's in their metadata and in allowing nulls.
        let (_, columns, rows) = query.projector.project_batch(&batch)?.into_parts();
        batch_of(output, columns, rows)
    }

    fn next_group(&mut self) -> Result<Option<Group>> {
        let pruner = &self.file.pruner;
        let generation = pruner.query.generation();
        if mem::replace(&mut self.planned_generation, generation) != generation {
            pruner.prune_again(&mut self.plan)?;
        }
        let Some(index) = self.order.find(|&index| self.plan.should_scan(index)) else {
            return Ok(None);
        };
        let rows = pruner.footer.metadata.row_group(index).num_rows().max(0) as usize;
        let planned = match &self.plan.inner()[index] {
            RowGroupAccess::Selection(selection) => {
                let mut planned = BooleanBufferBuilder::new(rows);
                selection.iter().for_each(|run| planned.append_n(run.row_count, !run.skip));
                planned.resize(rows);
                Some(planned.finish())
            }
            _ => None,
        };
        self.plan.skip(index);
        let is_planned = |&chunk: &usize| {
            part_of(planned.as_ref(), chunk).is_none_or(|part| part.count_set_bits() > 0)
        };
        let wanted: Vec<_> = (0..rows.div_ceil(CHUNK_ROWS)).filter(is_planned).collect();
        let chunks = GroupChunks::new(self.file.clone(), index, rows, wanted.clone());
        Ok(Some(Group { chunks, rows, planned, left: wanted.into_iter() }))
    }

    /// The projector's columns for the rows of a chunk that pass, if any do.
    async fn read(&mut self, group: &mut Group, chunk: usize) -> Result<Option<RecordBatch>> {
        let (Pruner { query, metrics, .. }, compute_time) =
            (&self.file.pruner, &self.output.compute_time);
        let (planned, len) =
            (part_of(group.planned.as_ref(), chunk), rows_of(chunk, group.rows).len());
        let unfiltered = || Passing::new(len, planned.clone(), query.columns.len());
        let (mut passing, is_due) =
            (unfiltered(), |work: &Option<Optional>| work.as_ref().is_none_or(Optional::is_due));
        let planned_count = passing.count;
        let sieve = query.sieve()?.filter(|sieve| !sieve.conjuncts.is_empty());
        if let Some(sieve) = sieve.as_ref().filter(|sieve| is_due(&sieve.optional)) {
            for conjunct in &sieve.conjuncts {
                if passing.count == 0 || !is_due(&conjunct.optional) {
                    continue;
                }
                group.chunks.fetch(chunk, &conjunct.columns).await?;
                let _timers = (compute_time.timer(), metrics.row_pushdown_eval_time.timer());
                let (before, outcome) = (passing.count, passing.apply(conjunct, &group.chunks));
                match &conjunct.optional {
                    // It may have failed on a row that the filter above would have spared it.
                    Some(optional) => _ = optional.note(before, passing.count),
                    None => outcome?,
                }
            }
            if sieve.optional.as_ref().is_some_and(|all| !all.note(planned_count, passing.count)) {
                passing = unfiltered();
            }
        }
        if sieve.is_some() {
            metrics.pushdown_rows_matched.add(passing.count);
            metrics.pushdown_rows_pruned.add(planned_count - passing.count);
        }
        if passing.count == 0 {
            return Ok(None);
        }
        group.chunks.fetch(chunk, &query.inputs.0).await?;
        let _timer = compute_time.timer();
        let lend = |&column: &usize| {
            let array = passing.column(column, &group.chunks)?;
            match group.chunks.column(column) {
                Chunk::Found(buffer) => self.lender.lend(array, len, buffer).map_err(external),
                Chunk::Loaded(..) => Ok(array),
            }
        };
        let columns = query.inputs.0.iter().map(lend).collect::<Result<_>>()?;
        batch_of(&query.inputs.1, columns, passing.count).map(Some)
    }
}

fn part_of(planned: Option<&BooleanBuffer>, chunk: usize) -> Option<BooleanBuffer> {
    planned.map(|planned| planned.slice(chunk * CHUNK_ROWS, rows_of(chunk, planned.len()).len()))
}

fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

/// The rows of a chunk that have passed so far, and the columns that have been decoded for them.
struct Passing {
    /// Unless that is all.
    rows: Option<BooleanArray>,
    count: usize,
    decoded: Vec<Option<ArrayRef>>,
}

impl Passing {
    fn new(len: usize, rows: Option<BooleanBuffer>, columns: usize) -> Self {
        let count = rows.as_ref().map_or(len, BooleanBuffer::count_set_bits);
        Self {
            rows: rows.filter(|_| count < len).map(Into::into),
            count,
            decoded: vec![None; columns],
        }
    }

    fn apply(&mut self, conjunct: &Conjunct, chunks: &GroupChunks) -> Result<()> {
        let buffer = |column| chunks.column(column).buffer();
        if let Some(native) = &conjunct.native
            && conjunct.columns.iter().all(|&column| buffer(column).is_some())
        {
            let mut rows = native
                .evaluate(&|column| buffer(column).expect("each was checked"))
                .map_err(external)?;
            self.rows.iter().for_each(|before| rows &= before.values());
            *self = Self::new(rows.len(), Some(rows), self.decoded.len());
            return Ok(());
        }
        let columns = conjunct.columns.iter().map(|&column| self.column(column, chunks));
        let batch = batch_of(&conjunct.schema, columns.collect::<Result<_>>()?, self.count)?;
        let answer = conjunct.expr.evaluate(&batch)?.into_array(self.count)?;
        let answer = as_boolean_array(&answer)?;
        let kept =
            if answer.null_count() > 0 { prep_null_mask_filter(answer) } else { answer.clone() };
        if kept.true_count() == self.count {
            return Ok(());
        }
        let narrow =
            |array: &Option<ArrayRef>| array.as_ref().map(|array| filter(array, &kept)).transpose();
        self.decoded = self.decoded.iter().map(narrow).collect::<Result<_, _>>()?;
        self.count = kept.true_count();
        self.rows = Some(match self.rows.take() {
            None => kept,
            Some(before) => {
                let mut rows = BooleanBufferBuilder::new(before.len());
                rows.append_n(before.len(), false);
                before
                    .values()
                    .set_indices()
                    .zip(kept.values())
                    .for_each(|(row, kept)| rows.set_bit(row, kept));
                rows.finish().into()
            }
        });
        Ok(())
    }

    fn column(&mut self, column: usize, chunks: &GroupChunks) -> Result<ArrayRef> {
        let array = self.decoded[column]
            .take()
            .map_or_else(|| chunks.column(column).select(self.rows.as_ref()), Ok)?;
        Ok(self.decoded[column].insert(array).clone())
    }
}
