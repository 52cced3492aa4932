//! The passes over the files.

use std::collections::HashMap;
use std::hint::black_box;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use colcache::arrow_array::ArrayRef;
use colcache::{Cache, ColumnBuffer, Fetch, Source, Stats};

use crate::budget::Budget;
use crate::input::{Input, Part, Reader};
use crate::measure::Measure;
use crate::report::{Column, Columns, CurveRow, FileRow, Pass, Report};
use crate::terminal::{printable, progress};
use crate::timeline;

pub struct Settings {
    /// Without one there is no cache.
    pub budget: Option<Budget>,
    pub disk: Option<(PathBuf, Budget)>,
    pub passes: u32,
    pub threads: u32,
    pub verify: bool,
    pub timeline: bool,
}

/// The row group or batch, the chunk in it, and the column.
type ChunkKey = (u32, u32, u32);

/// A part of one of the inputs.
struct Job<'a> {
    input: &'a Input,
    part: Part,
    chunks: usize,
    source: Option<Source<ChunkKey>>,
}

pub fn run(files: &[PathBuf], settings: &Settings) -> Result<Report> {
    let inputs = files
        .iter()
        .map(|path| Input::open(path).with_context(|| path.display().to_string()))
        .collect::<Result<Vec<_>>>()?;
    let parts =
        inputs.iter().flat_map(|input| input.parts().into_iter().map(move |part| (input, part)));
    let mut jobs: Vec<_> =
        parts.map(|(input, part)| Job { input, part, chunks: 0, source: None }).collect();

    // A share of the logical bytes needs their total, which only decoding tells.
    let mut columns = Columns::new(&inputs);
    for (job, (chunks, sizes)) in
        for_each(&jobs, "measuring".into(), settings, survey)?.into_iter().enumerate()
    {
        jobs[job].chunks = chunks;
        columns.add(jobs[job].input, &jobs[job].part, sizes);
    }
    let logical_bytes = columns.logical_bytes();

    let budget_bytes = settings.budget.map(|budget| budget.bytes(logical_bytes));
    let builder = match &settings.disk {
        Some((dir, cap)) => Cache::builder().disk(dir, cap.bytes(logical_bytes) as u64),
        None => Cache::builder(),
    };
    let cache = budget_bytes.map(|bytes| builder.memory(bytes).build()).transpose()?;
    for job in &mut jobs {
        job.source =
            cache.as_ref().map(|cache| cache.source(job.input.identity, job.input.version));
    }
    let stats = || cache.as_ref().map(Cache::stats).unwrap_or_default();

    let work = || passes(&jobs, settings, logical_bytes, stats);
    let ((passes, before_last_pass), timeline) =
        if settings.timeline { timeline::record(stats, work)? } else { (work()?, Vec::new()) };
    let end = stats();
    let files = cache.as_ref().map(|cache| files_in(cache, &inputs)).unwrap_or_default();

    if let Some(cache) = &cache {
        cache.close()?;
        if let Some(error) = cache.last_disk_error() {
            eprintln!("colcache: the disk tier had trouble, most lately: {}", printable(&error));
        }
        cache.resize(0)?;
        for (job, encodings) in
            jobs.iter().zip(for_each(&jobs, "describing".into(), settings, describe)?)
        {
            columns.add(job.input, &job.part, encodings);
        }
    }
    Ok(Report {
        budget_bytes: budget_bytes.unwrap_or(0),
        peak_cache_bytes: end.memory.peak_resident_bytes,
        verified: settings.verify && cache.is_some(),
        passes,
        files,
        curve: cache.map(|_| CurveRow::all(&before_last_pass, &end)).unwrap_or_default(),
        timeline,
        ..Report::new(columns)
    })
}

/// Also gives the statistics from before the last.
fn passes(
    jobs: &[Job<'_>],
    settings: &Settings,
    logical_bytes: u64,
    stats: impl Fn() -> Stats,
) -> Result<(Vec<Pass>, Stats)> {
    let (mut passes, mut before) = (Vec::new(), Stats::default());
    for pass in 1..=settings.passes {
        before = stats();
        let (start, title) = (Instant::now(), format!("pass {pass} of {}", settings.passes));
        black_box(for_each(jobs, title, settings, |job, reader| {
            read(job, reader, settings.verify)
        })?);
        passes.push(Pass::new(start.elapsed(), logical_bytes, &before, &stats()));
    }
    Ok((passes, before))
}

fn files_in(cache: &Cache<ChunkKey>, inputs: &[Input]) -> Vec<FileRow> {
    let name = |input: &Input| format!("{} {}", input.identity.0, input.identity.1);
    let by_name: HashMap<_, _> = inputs.iter().map(|input| (name(input), input)).collect();
    cache
        .source_stats()
        .iter()
        .filter_map(|held| Some(FileRow::new(by_name.get(&held.name)?, held)))
        .collect()
}

/// Runs the jobs on the threads, and gives their results in order.
fn for_each<'a, T: Send>(
    jobs: &[Job<'a>],
    title: String,
    settings: &Settings,
    work: impl Fn(&Job<'a>, &mut Reader<'a>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (next, bar) = (AtomicUsize::new(0), progress(title, jobs.len() as u64));
    let worker = || -> Result<Vec<(usize, T)>> {
        let (mut reader, mut results) = (Reader::default(), Vec::new());
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && let Some(job) = jobs.get(index)
        {
            reader.rewind();
            let result =
                work(job, &mut reader).with_context(|| job.input.path.display().to_string());
            let result = result.inspect_err(|_| next.store(jobs.len(), Ordering::Relaxed))?;
            results.push((index, result));
            bar.inc(1);
        }
        Ok(results)
    };
    let mut results = thread::scope(|scope| -> Result<_> {
        let others =
            (1..settings.threads).map(|_| thread::Builder::new().spawn_scoped(scope, worker));
        let others: Vec<_> = others.collect::<Result<_, _>>().context("starting a thread")?;
        let mut results = worker()?;
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })?;
    results.sort_unstable_by_key(|&(index, _)| index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Counts a part's chunks, and its columns' logical bytes.
fn survey<'a>(job: &Job<'a>, reader: &mut Reader<'a>) -> Result<(usize, Vec<Column>)> {
    let (mut chunks, mut columns) = (0, vec![Column::default(); job.part.columns.len()]);
    while let Some(arrays) = reader.chunk(job.input, &job.part, chunks)? {
        for (column, array) in columns.iter_mut().zip(arrays) {
            let mut measure = Measure::default();
            measure.add(array)?;
            *column += Column {
                logical_bytes: measure.bytes,
                largest_chunk_bytes: measure.bytes,
                ..Column::default()
            };
        }
        chunks += 1;
    }
    Ok((chunks, columns))
}

fn read<'a>(job: &Job<'a>, reader: &mut Reader<'a>, verify: bool) -> Result<u64> {
    let mut measure = Measure::default();
    for (chunk, column) in job.cells() {
        let Some(source) = &job.source else {
            measure.add(&job.decode(reader, chunk, column)?)?;
            continue;
        };
        let key = (job.part.group as u32, chunk as u32, column as u32);
        let buffer = source.get_or_load(&key, || job.decode(reader, chunk, column));
        let array = buffer?.to_arrow()?;
        measure.add(&array)?;
        if verify {
            let name = job.input.schema.field(column).name();
            let same = array.to_data() == job.decode(reader, chunk, column)?.to_data();
            ensure!(same, "the cache changed chunk {chunk} of column '{name}'");
        }
    }
    Ok(measure.sum)
}

/// How a part's columns compress, whether or not the cache had need or room to compress them.
fn describe<'a>(job: &Job<'a>, reader: &mut Reader<'a>) -> Result<Vec<Column>> {
    let mut columns = vec![Column::default(); job.part.columns.len()];
    for (chunk, column) in job.cells() {
        let pin = ColumnBuffer::new(job.decode(reader, chunk, column)?)?.fetch(Fetch::Compress)?;
        let share = Column {
            compressed_bytes: pin.len() as u64,
            encoding: pin.encoding(),
            ..Column::default()
        };
        columns[column - job.part.columns.start] += share;
    }
    Ok(columns)
}

impl<'a> Job<'a> {
    /// Each chunk's number with each column's, in the order in which they are decoded.
    fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.chunks)
            .flat_map(|chunk| self.part.columns.clone().map(move |column| (chunk, column)))
    }

    fn decode(&self, reader: &mut Reader<'a>, chunk: usize, column: usize) -> Result<ArrayRef> {
        let array = reader
            .chunk(self.input, &self.part, chunk)?
            .and_then(|all| all.get(column - self.part.columns.start));
        array.cloned().context("the file changed while it was read")
    }
}
