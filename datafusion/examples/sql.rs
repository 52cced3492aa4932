//! A small SQL shell over Parquet files, with the cache on.

mod common;

use std::io::stdin;

use anyhow::{Result, ensure};
use clap::Parser;
use colcache_datafusion::ScanCache;
use common::{parse_size, register, run, same_rows};
use datafusion::arrow::util::pretty::print_batches;
use datafusion::prelude::{SessionConfig, SessionContext};

/// Runs SQL on Parquet files through colcache. DATAFUSION_* variables set DataFusion's options.
#[derive(Parser)]
struct Arguments {
    /// The cache's memory
    #[arg(long, default_value = "1GiB", value_parser = parse_size)]
    budget: usize,
    /// A Parquet file, or a folder of them
    #[arg(long, value_name = "NAME=PATH")]
    table: Vec<String>,
    /// Run each statement uncached, cold and warm, and fail if the rows differ
    #[arg(long)]
    compare: bool,
    /// Statements. Without any, one is read from each line of the input
    sql: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let session =
        SessionContext::new_with_config(SessionConfig::from_env()?.with_information_schema(true));
    let cache = colcache_datafusion::enable(&session, arguments.budget)?;
    register(&session, &arguments.table).await?;
    let typed = arguments.sql.is_empty().then(|| stdin().lines()).into_iter().flatten();
    for sql in arguments.sql.iter().cloned().map(Ok).chain(typed) {
        match sql?.trim() {
            "" => {}
            sql if arguments.compare => compare(&session, &cache, sql).await?,
            sql => {
                let (batches, time) = run(&session, sql).await?;
                print_batches(&batches)?;
                eprintln!("{time:.1?}");
            }
        }
    }
    Ok(())
}

async fn compare(session: &SessionContext, cache: &ScanCache, sql: &str) -> Result<()> {
    run(session, "SET colcache.enabled = false").await?;
    // The first run of all also reads the footers, and starts the threads.
    run(session, sql).await?;
    let (expected, time) = run(session, sql).await?;
    print_batches(&expected)?;
    println!("{:8} {time:10.1?}", "uncached");
    run(session, "SET colcache.enabled = true").await?;
    cache.clear()?;
    // A full cache compresses during the second run.
    for name in ["cold", "warming", "warm"] {
        let (found, time) = run(session, sql).await?;
        println!("{name:8} {time:10.1?}");
        ensure!(
            same_rows(&found, &expected)?,
            "the {name} run gave other rows than the uncached one"
        );
    }
    println!("{}", cache.stats());
    Ok(())
}
