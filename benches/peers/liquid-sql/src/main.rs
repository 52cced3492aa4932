//! LiquidCache's local mode, in a process of its own because it is on another DataFusion.
//!
//! `liquid-sql default|tuned BUDGET NAME=PATH...` runs each line of its input as a statement, and
//! answers with the number of rows and the milliseconds, or with `error` and the reason.

use std::time::Instant;
use std::{env, io};

use anyhow::{Context, Result, bail};
use datafusion::prelude::{SessionConfig, SessionContext};
use liquid_cache_datafusion_local::LiquidCacheLocalBuilder;
use liquid_cache_datafusion_local::storage::cache::NoHydration;
use liquid_cache_datafusion_local::storage::cache::squeeze_policies::TranscodeEvict;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().collect();
    let [_, settings, budget, tables @ ..] = &arguments[..] else {
        bail!("usage: liquid-sql default|tuned BUDGET NAME=PATH...");
    };
    let scratch = tempfile::tempdir()?;
    let mut builder = LiquidCacheLocalBuilder::new()
        .with_max_memory_bytes(budget.parse()?)
        .with_cache_dir(scratch.path().into());
    if settings == "tuned" {
        builder = builder
            .with_squeeze_policy(Box::new(TranscodeEvict))
            .with_hydration_policy(Box::new(NoHydration::new()));
    }
    let (session, _cache) = builder.build(SessionConfig::new()).await?;
    for table in tables {
        let (name, path) = table.split_once('=').context("a table is NAME=PATH")?;
        session.register_parquet(name, path, Default::default()).await?;
    }
    for sql in io::stdin().lines() {
        let (session, sql, start) = (session.clone(), sql?, Instant::now());
        // In a task, so that a panic fails only its own statement.
        match tokio::spawn(count_rows(session, sql)).await.unwrap_or_else(|e| Err(e.into())) {
            Ok(rows) => println!("{rows} {}", start.elapsed().as_secs_f64() * 1e3),
            Err(error) => println!("error {:?}", error.to_string()),
        }
    }
    Ok(())
}

async fn count_rows(session: SessionContext, sql: String) -> Result<usize> {
    Ok(session.sql(&sql).await?.collect().await?.iter().map(|batch| batch.num_rows()).sum())
}
