//! Queries through the cache, beside DataFusion's own reader and tables in memory.
//!
//! `cargo bench -p colcache-datafusion --bench queries [-- HITS.parquet]`
//!
//! It runs TPC-H at scale 1, or queries on 16 copies of the file, with a budget of 25%.

#[allow(dead_code, reason = "the examples need more of it")]
#[path = "../../examples/common/mod.rs"]
mod common;
mod hits;
mod tpch;

use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Result, ensure};
use colcache_datafusion::ScanCache;
use common::{register, run, same_rows};
use datafusion::arrow::array::RecordBatch;
use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};

const ROUNDS: usize = 3;
const COPIES: usize = 16;
const SCAN_HEAVY: [usize; 6] = [1, 6, 12, 14, 15, 19];

#[tokio::main]
async fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (dir, hits) = (
        scratch.path().join("tables"),
        env::args().skip(1).find(|argument| !argument.starts_with("--")),
    );
    let queries: Vec<_> = match &hits {
        Some(file) => {
            fs::create_dir_all(dir.join("hits"))?;
            (0..COPIES).try_for_each(|copy| {
                fs::copy(file, dir.join(format!("hits/{copy}.parquet"))).map(drop)
            })?;
            hits::QUERIES.map(|sql| vec![sql.to_owned()]).into()
        }
        None => tpch::generate(&dir, 1.0).map(|_| (1..=22).map(tpch::statements).collect())?,
    };
    let (stock, pushdown, cached) =
        (open(&dir, false).await?, open(&dir, true).await?, open(&dir, false).await?);
    let (memory, bytes) = in_memory(&stock).await?;
    let cache = colcache_datafusion::enable(&cached, bytes / 4)?;
    // The cache is in use before the first cold query.
    for table in table_names(&cached) {
        run(&cached, &format!("EXPLAIN ANALYZE SELECT * FROM {table}")).await?;
    }

    println!("{:.0} MB; times in ms", bytes as f64 / 1e6);
    println!("query    stock pushdown   memory     cold     warm  stock/warm  cold/stock");
    let mut gains = Vec::new();
    for (number, statements) in (1..).zip(&queries) {
        let expected = time(&stock, statements).await?.0;
        for _ in 0..2 {
            ensure!(
                same_rows(&time(&cached, statements).await?.0, &expected)?,
                "query {number} gave other rows"
            );
        }
        let mut times = [const { Vec::new() }; 5];
        for round in 0..ROUNDS {
            let unseen =
                unseen_copy(&dir, &scratch.path().join(format!("{number}-{round}")), &cache)
                    .await?;
            for (times, session) in
                times.iter_mut().zip([&stock, &pushdown, &memory, &unseen, &cached])
            {
                times.push(time(session, statements).await?.1);
            }
        }
        let [stock, pushdown, memory, cold, warm] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        let (gain, cost) = (stock.min(pushdown) / warm, cold / stock.min(pushdown));
        println!(
            "{number:5} {stock:8.1} {pushdown:8.1} {memory:8.1} {cold:8.1} {warm:8.1} {gain:11.2} {cost:11.2}"
        );
        gains.extend(
            (hits.is_some() || SCAN_HEAVY.contains(&number))
                .then_some((gain.ln(), (warm / memory).ln())),
        );
    }
    let mean = |logs: Vec<f64>| (logs.iter().sum::<f64>() / logs.len() as f64).exp();
    let (over_stock, over_memory) = gains.into_iter().unzip();
    println!(
        "scan-heavy: {:.2}x as fast as stock, in {:.2}x the time of memory",
        mean(over_stock),
        mean(over_memory)
    );
    println!("{}", cache.stats());
    Ok(())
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
            fs::hard_link(file.path(), copy.join(table.file_name()).join(file.file_name()))?;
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
