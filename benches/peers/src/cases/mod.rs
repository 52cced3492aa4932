//! What each case runs, and for whom.

mod churn;
mod codec;
mod filter;
mod hit_ratio;
mod hot;
mod reopen;
mod scan;

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::contenders::Name::{self, *};
use crate::job::{self, Figures, Job, Variant};
use crate::table::Table;
use crate::{Case, Options, chart};

const SCAN_CACHES: [Name; 7] =
    [Colcache, LiquidCache, QuickCache, QuickCacheLz4, QuickCacheVortex, Moka, Foyer];
const BYTE_CACHES: [Name; 5] = [Colcache, LiquidCache, QuickCache, Moka, Foyer];
const CHURN_BUDGET: usize = 256 << 20;

impl Options {
    fn has(&self, contender: Name) -> bool {
        self.only.is_empty() || self.only.contains(&contender)
    }

    fn has_any(&self, contenders: &[Name]) -> bool {
        contenders.iter().any(|&name| self.has(name))
    }
}

impl Job {
    /// Where the contender may write. It is empty at first.
    fn own_dir(&self) -> PathBuf {
        self.scratch.join("contender")
    }
}

/// In the first process: starts a job for each figure.
pub fn run(options: &Options) -> Result<()> {
    let scratch = TempDir::with_prefix("colcache-peers-")?;
    let run = |contenders: &[Name], variant: Variant| {
        let names: Vec<_> = contenders.iter().map(Name::to_string).collect();
        ensure!(options.has_any(contenders), "this case runs only {}", names.join(", "));
        contenders.iter().filter(|&&name| options.has(name)).try_for_each(|&contender| {
            let job = Job {
                options: options.clone(),
                contender,
                variant,
                scratch: scratch.path().into(),
            };
            fs::create_dir(job.own_dir())?;
            if let Some(figures) = job.run()? {
                job::print(options, &contender.to_string(), &variant.to_string(), &figures)?;
            }
            anyhow::Ok(fs::remove_dir_all(job.own_dir())?)
        })
    };
    let on_table = |contenders: &[Name], budgets: &[u32]| {
        Table::prepare(options, scratch.path())?;
        options.strings.iter().try_for_each(|&strings| match budgets {
            [] => run(contenders, Variant::Strings(strings)),
            _ => budgets
                .iter()
                .try_for_each(|&percent| run(contenders, Variant::Budget { percent, strings })),
        })
    };
    let entries = |default| Variant::Entries(options.entries.unwrap_or(default));
    match options.case {
        Case::Scan => on_table(&[&SCAN_CACHES[..], &[NoCache, Plain]].concat(), &options.budgets),
        Case::Once => on_table(&SCAN_CACHES, &[25]),
        Case::Codec => on_table(&[Colcache, LiquidCache, Vortex, Lz4, Zstd, Parquet], &[]),
        Case::Hot => run(&[&BYTE_CACHES[..], &[Plain]].concat(), entries(100_000)),
        Case::HitRatio => hit_ratio::run(options),
        Case::Churn => run(&BYTE_CACHES, Variant::Bytes(CHURN_BUDGET)),
        Case::Disk => {
            on_table(&[Colcache, LiquidCache, Foyer, FoyerLz4, NoCache], &[5])?;
            let reopened = [Colcache, Foyer];
            if options.has_any(&reopened) { run(&reopened, entries(1_000_000)) } else { Ok(()) }
        }
        Case::Filter => filter::run(options, scratch.path()),
        Case::Chart => chart::draw(options),
    }
}

/// In a job's own process.
pub fn measure(job: &Job) -> Result<Figures> {
    match (job.options.case, job.variant) {
        (Case::Once, Variant::Budget { percent, strings }) => scan::once(job, percent, strings),
        (_, Variant::Budget { percent, strings }) => scan::warm(job, percent, strings),
        (_, Variant::Strings(strings)) => codec::measure(job, strings),
        (Case::Hot, Variant::Entries(count)) => hot::measure(job, count),
        (_, Variant::Entries(count)) => reopen::measure(job, count),
        (_, Variant::Bytes(budget)) => churn::measure(job, budget),
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
