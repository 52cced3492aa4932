//! A small SQL shell over Parquet files, with the cache on.

mod common;

use std::io::stdin;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use colcache_datafusion::ScanCache;
use common::{parse_size, register, run, same_rows};
use datafusion::arrow::util::pretty::print_batches;
use datafusion::logical_expr::LogicalPlan;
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
    /// Run each query uncached, cold and warm, and fail if the rows differ
    #[arg(long)]
    compare: bool,
    /// Statements. Without any, one is read from each line of the input
    sql: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let session =
        SessionContext::new_with_config(SessionConfig::from_env()?.with_information_schema(true));
    let cache = colcache_datafusion::enable(&session, arguments.budget)?;
    register(&session, &arguments.table).await?;
    let execute = async |sql: &str| {
        if arguments.compare && is_query(&session, sql).await? {
            return compare(&session, &cache, sql).await;
        }
        let (batches, time) = run(&session, sql).await?;
        print_batches(&batches)?;
        eprintln!("{time:.1?}");
        Ok(())
    };
    let typed = arguments.sql.is_empty().then(|| stdin().lines()).into_iter().flatten();
    let mut status = ExitCode::SUCCESS;
    for sql in arguments.sql.iter().cloned().map(Ok).chain(typed) {
        if let sql = sql?.trim()
            && !sql.is_empty()
            && let Err(error) = execute(sql).await
        {
            eprintln!("Error: {error}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

/// Whether it can be run again, and should give the same rows.
async fn is_query(session: &SessionContext, sql: &str) -> Result<bool> {
    use LogicalPlan::*;
    let plan = session.state().create_logical_plan(sql).await?;
    Ok(!matches!(plan, Ddl(_) | Dml(_) | Copy(_) | Statement(_) | Explain(_) | Analyze(_)))
}

async fn compare(session: &SessionContext, cache: &ScanCache, sql: &str) -> Result<()> {
    run(session, "SET colcache.enabled = false").await?;
    // The first run of all also reads the footers, and starts the threads.
    let uncached = run(session, sql).await.and(run(session, sql).await);
    run(session, "SET colcache.enabled = true").await?;
    let (expected, time) = uncached?;
    print_batches(&expected)?;
    println!("{:8} {time:10.1?}", "uncached");
    cache.clear()?;
    // A full cache compresses during the second run.
    for name in ["cold", "warming", "warm"] {
        let (found, time) = run(session, sql).await?;
        println!("{name:8} {time:10.1?}");
        if !same_rows(&found, &expected)? {
            print_batches(&found)?;
            bail!("the {name} run gave these rows, and not the uncached one's");
        }
    }
    println!("{}", cache.stats());
    Ok(())
}
