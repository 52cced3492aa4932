//! Queries through the cache, beside DataFusion's own reader, tables in memory and LiquidCache.
//!
//! `cargo bench -p colcache-datafusion --bench queries -- [--hits FILE] [--liquid PROGRAM]`

#[allow(dead_code, reason = "the examples need more of it")]
#[path = "../../examples/common/mod.rs"]
mod common;
mod hits;
mod liquid;
mod tpch;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Parser;
use colcache_datafusion::ScanCache;
use common::{register, run, same_rows};
use datafusion::arrow::array::RecordBatch;
use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};
use liquid::Liquid;

const COPIES: usize = 16;
const SCAN_HEAVY: [usize; 6] = [1, 6, 12, 14, 15, 19];
const WARMING_RUNS: usize = 2;

/// Times TPC-H at scale 1, with a budget of 25%. Paths must be absolute.
#[derive(Parser)]
struct Arguments {
    /// Time queries on 16 copies of this sample of ClickBench's hits instead
    #[arg(long)]
    hits: Option<PathBuf>,
    /// The program liquid-sql, from benches/peers
    #[arg(long)]
    liquid: Option<PathBuf>,
    /// The numbers of the queries to run
    #[arg(long, value_delimiter = ',')]
    only: Vec<usize>,
    /// Each time is the median of so many
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

struct Contenders {
    dir: PathBuf,
    stock: SessionContext,
    pushdown: SessionContext,
    memory: SessionContext,
    cached: SessionContext,
    cache: ScanCache,
    liquid: Vec<Liquid>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let (arguments, scratch) = (Arguments::parse(), tempfile::tempdir()?);
    let dir = scratch.path().join("tables");
    let queries: Vec<_> = match &arguments.hits {
        Some(file) => {
            fs::create_dir_all(dir.join("hits"))?;
            (0..COPIES).try_for_each(|copy| {
                fs::copy(file, dir.join(format!("hits/{copy}.parquet"))).map(drop)
            })?;
            hits::QUERIES.map(|sql| vec![sql.to_owned()]).into()
        }
        None => tpch::generate(&dir, 1.0).map(|_| (1..=22).map(tpch::statements).collect())?,
    };
    let mut contenders = Contenders::start(dir, arguments.liquid.as_deref()).await?;

    println!("query    stock pushdown   memory   liquid     cold     warm  warm/stock  cold/stock");
    let mut scan_heavy = Vec::new();
    let is_chosen = |number: &usize| arguments.only.is_empty() || arguments.only.contains(number);
    for (number, statements) in (1..).zip(&queries).filter(|(number, _)| is_chosen(number)) {
        let [off, on, memory, cold, warm, liquid] =
            contenders.time(statements, arguments.rounds).await?;
        let stock = off.min(on);
        println!(
            "{number:5} {off:8.1} {on:8.1} {memory:8.1} {liquid:8.1} {cold:8.1} {warm:8.1} {:11.2} {:11.2}",
            warm / stock,
            cold / stock
        );
        if arguments.hits.is_some() || SCAN_HEAVY.contains(&number) {
            scan_heavy.push([stock / warm, liquid / warm, warm / memory]);
        }
    }
    let [stock, liquid, memory] = [0, 1, 2].map(|column| {
        let logs: Vec<_> =
            scan_heavy.iter().map(|row| row[column].ln()).filter(|log| !log.is_nan()).collect();
        (logs.iter().sum::<f64>() / logs.len() as f64).exp()
    });
    println!(
        "scan-heavy: {stock:.2}x stock, {liquid:.2}x LiquidCache, {memory:.2}x the time of memory"
    );
    println!("{}", contenders.cache.stats());
    Ok(())
}

impl Contenders {
    async fn start(dir: PathBuf, liquid: Option<&Path>) -> Result<Self> {
        let (stock, pushdown, cached) =
            (open(&dir, false).await?, open(&dir, true).await?, open(&dir, false).await?);
        let ((memory, bytes), tables) = (in_memory(&stock).await?, tpch::tables(&dir)?);
        println!("{:.0} MB; times in ms", bytes as f64 / 1e6);
        let cache = colcache_datafusion::enable(&cached, bytes / 4)?;
        // The cache is in use before the first cold query.
        for table in table_names(&cached) {
            run(&cached, &format!("EXPLAIN ANALYZE SELECT * FROM {table}")).await?;
        }
        let liquid =
            liquid.map_or(Ok(Vec::new()), |program| Liquid::start(program, bytes / 4, &tables))?;
        Ok(Self { dir, stock, pushdown, memory, cached, cache, liquid })
    }

    /// Stock without pushdown and with it, in memory, cold, warm, and the faster LiquidCache.
    async fn time(&mut self, statements: &[String], rounds: u32) -> Result<[f64; 6]> {
        let expected = time(&self.stock, statements).await?.0;
        let rows: usize = expected.iter().map(RecordBatch::num_rows).sum();
        let mut liquid = || {
            let time = |liquid: &mut Liquid| {
                let outcome = liquid.time(statements).and_then(|(found, millis)| {
                    ensure!(found == rows, "it gave {found} rows and not {rows}");
                    Ok(millis)
                });
                outcome.inspect_err(|error| eprintln!("LiquidCache is left out: {error}")).ok()
            };
            self.liquid.iter_mut().filter_map(time).fold(f64::NAN, f64::min)
        };
        for _ in 0..WARMING_RUNS {
            liquid();
            ensure!(same_rows(&time(&self.cached, statements).await?.0, &expected)?, "wrong rows");
        }
        let mut times = [const { Vec::new() }; 6];
        for _ in 0..rounds {
            let copy = tempfile::tempdir_in(self.dir.with_file_name(""))?;
            let unseen = unseen_copy(&self.dir, copy.path(), &self.cache).await?;
            let sessions = [&self.stock, &self.pushdown, &self.memory, &unseen, &self.cached];
            for (times, session) in times.iter_mut().zip(sessions) {
                times.push(time(session, statements).await?.1);
            }
            times[5].push(liquid());
        }
        Ok(times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        }))
    }
}

async fn open(dir: &Path, pushdown: bool) -> Result<SessionContext> {
    let setting = |config: SessionConfig, name| {
        config.set_bool(&format!("datafusion.execution.parquet.{name}_filters"), pushdown)
    };
    let session = SessionContext::new_with_config(
        ["pushdown", "reorder"].into_iter().fold(SessionConfig::new(), setting),
    );
    register(&session, &tpch::tables(dir)?).await?;
    // This reads the footers.
    for table in table_names(&session) {
        run(&session, &format!("SELECT count(*) FROM {table}")).await?;
    }
    Ok(session)
}

fn table_names(session: &SessionContext) -> Vec<String> {
    let schema = session.catalog("datafusion").and_then(|catalog| catalog.schema("public"));
    schema.map(|schema| schema.table_names()).unwrap_or_default()
}

/// The same tables in memory, and their logical size.
async fn in_memory(source: &SessionContext) -> Result<(SessionContext, usize)> {
    let (session, mut bytes) = (SessionContext::new(), 0);
    for name in table_names(source) {
        let table = source.table(&name).await?;
        let (schema, partitions) =
            (table.schema().inner().clone(), table.collect_partitioned().await?);
        bytes += partitions.iter().flatten().map(tpch::logical_bytes).sum::<Result<usize>>()?;
        session.register_table(&name, Arc::new(MemTable::try_new(schema, partitions)?))?;
    }
    Ok((session, bytes))
}

/// The same files, under paths that the cache has not seen.
async fn unseen_copy(dir: &Path, copy: &Path, cache: &ScanCache) -> Result<SessionContext> {
    for table in fs::read_dir(dir)? {
        let table = table?;
        fs::create_dir_all(copy.join(table.file_name()))?;
        for file in fs::read_dir(table.path())? {
            let file = file?;
            // A hard link would change the file's time of change, which is part of its version.
            std::os::unix::fs::symlink(
                file.path(),
                copy.join(table.file_name()).join(file.file_name()),
            )?;
        }
    }
    open(copy, false).await.inspect(|session| cache.enable(session))
}

/// The rows and the milliseconds.
async fn time(session: &SessionContext, statements: &[String]) -> Result<(Vec<RecordBatch>, f64)> {
    let (mut rows, mut millis) = (Vec::new(), 0.0);
    for statement in statements {
        let (batches, time) = run(session, statement).await?;
        rows.extend(batches);
        millis += time.as_secs_f64() * 1e3;
    }
    Ok((rows, millis))
}
