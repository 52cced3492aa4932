//! Lists of queries, and the threads that run them.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

use crate::contenders::Scanner;
use crate::table::Table;

const COLUMNS_PER_QUERY: usize = 4;
/// A list reads about this many times the table's size.
const TABLES_PER_LIST: usize = 6;
const MIN_QUERIES: usize = 24;
/// A run other than the fill is cut short after this long for each GB of the table. That stops only contenders that are
/// several times slower than no cache, of which some would take minutes.
const PATIENCE_PER_GB: Duration = Duration::from_secs(12);

/// The chunks that a query reads, in order.
pub type Query = Vec<usize>;

/// A rank below `count`, with a chance that is inverse to it.
pub fn zipf(random: &mut Rng, count: usize) -> usize {
    let weights = || (1..=count).map(|rank| 1.0 / rank as f64);
    let mut left = random.f64() * weights().sum::<f64>();
    weights()
        .take(count - 1)
        .take_while(|weight| {
            left -= weight;
            left > 0.0
        })
        .count()
}

/// The seed decides which columns are popular, and which each query has.
pub fn zipf_list(table: &Table, seed: u64) -> Vec<Query> {
    let mut random = Rng::with_seed(seed);
    let mut by_rank: Vec<_> = (0..table.columns).collect();
    random.shuffle(&mut by_rank);
    let query = |_| {
        let mut columns = Vec::new();
        while columns.len() < COLUMNS_PER_QUERY.min(table.columns) {
            let column = by_rank[zipf(&mut random, table.columns)];
            columns.extend((!columns.contains(&column)).then_some(column));
        }
        let rows = (0..table.chunk_count()).step_by(table.columns);
        rows.flat_map(|first| columns.iter().map(move |column| first + column)).collect()
    };
    (0..MIN_QUERIES.max(TABLES_PER_LIST * table.columns / COLUMNS_PER_QUERY)).map(query).collect()
}

/// Each column in turn, of the given copy of the table.
pub fn schema_order(table: &Table, copy: usize) -> Vec<Query> {
    let (first, end) = (copy * table.chunk_count(), (copy + 1) * table.chunk_count());
    (0..table.columns)
        .map(|column| (first + column..end).step_by(table.columns).collect())
        .collect()
}

#[derive(Clone, Copy, Default)]
pub struct Run {
    pub bytes: usize,
    pub time: Duration,
    pub wrong_sums: u64,
    pub cut_short: bool,
}

impl Run {
    pub fn gb_per_s(&self) -> f64 {
        self.bytes as f64 / self.time.as_nanos() as f64
    }
}

impl AddAssign for Run {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.time += other.time;
        self.wrong_sums += other.wrong_sums;
        self.cut_short |= other.cut_short;
    }
}

pub struct Runner<'a> {
    pub table: &'a Table,
    pub scanner: &'a dyn Scanner,
    pub threads: u32,
}

impl Runner<'_> {
    /// Runs the list once, and again for as long as less than `at_least` has passed.
    pub fn run(&self, list: &[Query], at_least: Duration) -> Result<Run> {
        let patience =
            PATIENCE_PER_GB.mul_f64(self.table.bytes() as f64 / 1e9).max(Duration::from_secs(4));
        self.run_within(list, at_least, patience)
    }

    fn run_within(&self, list: &[Query], at_least: Duration, patience: Duration) -> Result<Run> {
        let Self { table, scanner, threads } = *self;
        let (next, end) = (AtomicUsize::new(0), AtomicUsize::new(usize::MAX));
        let start = Instant::now();
        let work = || {
            let mut run = Run::default();
            loop {
                let turn = next.fetch_add(1, Ordering::Relaxed);
                if turn > 0 && turn % list.len() == 0 && start.elapsed() >= at_least {
                    end.fetch_min(turn, Ordering::Relaxed);
                }
                if turn >= end.load(Ordering::Relaxed) {
                    return anyhow::Ok(run);
                }
                for (index, &id) in list[turn % list.len()].iter().enumerate() {
                    if index % 64 == 0 && start.elapsed() > patience {
                        return Ok(Run { cut_short: true, ..run });
                    }
                    run.wrong_sums += u64::from(scanner.sum(table, id)? != table.sum(id));
                    run.bytes += table.bytes_of(id);
                }
            }
        };
        thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            let mut total = Run::default();
            for worker in workers {
                total += worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
            Ok(Run { time: start.elapsed(), ..total })
        })
    }

    /// Fills the cache and runs the list twice.
    pub fn warm_up(&self, list: &[Query]) -> Result<Run> {
        let mut run =
            self.run_within(&schema_order(self.table, 0), Duration::ZERO, Duration::MAX)?;
        for _ in 0..2 {
            run += self.run(list, Duration::ZERO)?;
        }
        Ok(run)
    }
}
