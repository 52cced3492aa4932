//! Scans under a budget: warm ones, from memory or the disk, and those that are never repeated.

use std::time::Duration;

use anyhow::Result;

use super::median;
use crate::Case;
use crate::contenders::{self, Name, Room};
use crate::job::{Figures, Job};
use crate::memory::Baseline;
use crate::queries::{self, Runner};
use crate::table::{Strings, Table};

const TIMED: Duration = Duration::from_millis(800);
const ONCE_ROUNDS: usize = 7;

pub fn warm(job: &Job, percent: u32, strings: Strings) -> Result<Figures> {
    let (table, dir) = (&Table::open(&job.scratch, strings)?, &job.own_dir());
    let disk = (job.options.case == Case::Disk).then(|| (4 * table.bytes()).max(1 << 30));
    let room = Room { memory: table.bytes() * percent as usize / 100, dir, disk };
    let list = queries::zipf_list(table, job.options.seed);
    let scanner = &*contenders::scanner(job.contender, table, room)?;
    let runner = Runner { table, scanner, threads: job.options.threads };

    let baseline = Baseline::now()?;
    let warming = runner.warm_up(&list)?;
    scanner.settle();
    let timed = runner.run(&list, TIMED)?;

    let mut figures =
        Figures { wrong_sums: warming.wrong_sums + timed.wrong_sums, ..Figures::default() };
    figures.add("gb_per_s", timed.gb_per_s());
    figures.add("rss_over_budget", baseline.peak_growth()? / room.memory.max(1) as f64);
    figures.add("warming_gb_per_s", warming.gb_per_s());
    if warming.cut_short || timed.cut_short {
        figures.add("cut_short", 1.0);
    }
    scanner.add_own_figures(&mut figures);
    Ok(figures)
}

/// Each scan through the cache follows one without it, so that both meet the same machine.
pub fn once(job: &Job, percent: u32, strings: Strings) -> Result<Figures> {
    let (table, dir) = (&Table::open(&job.scratch, strings)?, &job.own_dir());
    let room = Room { memory: table.bytes() * percent as usize / 100, dir, disk: None };
    let open = |name| contenders::scanner(name, table, room);
    let runner = |scanner| Runner { table, scanner, threads: job.options.threads };
    let (cache, no_cache) = (open(job.contender)?, open(Name::NoCache)?);
    let (cached, uncached) = (runner(&*cache), runner(&*no_cache));

    let mut figures = Figures::default();
    let mut slowdown = |copy| {
        let scan = queries::schema_order(table, copy);
        let (without, with) =
            (uncached.run(&scan, Duration::ZERO)?, cached.run(&scan, Duration::ZERO)?);
        figures.wrong_sums += without.wrong_sums + with.wrong_sums;
        anyhow::Ok(without.gb_per_s() / with.gb_per_s())
    };
    uncached.run(&queries::schema_order(table, 0), Duration::ZERO)?;
    let first_fill = slowdown(0)?;
    let warming = cached.warm_up(&queries::zipf_list(table, job.options.seed))?;
    let in_use = median((1..=ONCE_ROUNDS).map(slowdown).collect::<Result<_>>()?);

    figures.wrong_sums += warming.wrong_sums;
    figures.add("time_over_no_cache", in_use);
    figures.add("first_fill_over_no_cache", first_fill);
    cache.add_own_figures(&mut figures);
    Ok(figures)
}
