//! colcache beside other caches. `docs/performance.md` has the method.
//!
//! Each measurement is a [`Job`], which runs in a process of its own, so that no contender inherits
//! another's heap or threads.

mod cache;
mod cases;
mod chart;
mod chunk;
mod contenders;
mod generate;
mod job;
mod memory;
mod queries;
mod table;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};
#[allow(
    clippy::single_component_path_imports,
    reason = "`chunk` and the policy's source import these from the root"
)]
use {arrow, cache::sync, parquet};

use crate::generate::Shape;
use crate::job::Job;
use crate::table::Strings;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Case {
    /// Zipf-chosen columns under a budget
    Scan,
    /// A scan that is never repeated
    Once,
    /// Ratio, encoding and decoding
    Codec,
    /// A hit by key, and the memory of an entry
    Hot,
    /// Replays of recorded traces
    HitRatio,
    /// Resident memory while values of 100 B to 64 MiB come and go
    Churn,
    /// A scan from the disk tier, and reopening it
    Disk,
    /// Predicates and selections on compressed chunks
    Filter,
    /// Draws, as SVG, the output of `scan --json` that is in the file `--data`
    Chart,
}

/// colcache beside other caches, in one run
#[derive(Clone, Parser, Serialize, Deserialize)]
struct Options {
    case: Case,
    /// A Parquet file, or for hit-ratio a folder of traces
    #[arg(long)]
    data: Option<PathBuf>,
    /// Chooses the queries
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Print a JSON object for each figure
    #[arg(long)]
    json: bool,
    /// The table to generate when there is no --data
    #[arg(long, default_value = "lineitem", conflicts_with = "data")]
    generate: Shape,
    /// Its size: 1 is about 1 GB
    #[arg(long, default_value_t = 0.5)]
    scale: f64,
    /// Repeat the table under distinct keys [default: for --data, up to 16 times, to reach 300 MB]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    copies: Option<u32>,
    /// Rows in a chunk
    #[arg(long, default_value_t = 8192, value_parser = clap::value_parser!(u32).range(1..))]
    chunk_rows: u32,
    /// Threads that scan
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    threads: u32,
    /// For scan: budgets, in percent of the logical size
    #[arg(long, value_delimiter = ',', default_value = "10,25,50,200", value_parser = clap::value_parser!(u32).range(1..))]
    budgets: Vec<u32>,
    /// The Arrow types that strings are read as
    #[arg(long, value_delimiter = ',', default_value = "utf8,view")]
    strings: Vec<Strings>,
    /// Entries [default: 100,000 for hot, and a million to reopen]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    entries: Option<u64>,
    /// Run only these contenders
    #[arg(long, value_delimiter = ',')]
    only: Vec<contenders::Name>,
}

fn main() -> Result<()> {
    match Job::of_this_process()? {
        Some(job) => job.answer(cases::measure(&job)?),
        None => cases::run(&Options::parse()),
    }
}
