//! One contender's turn, in a process of its own, and the figures that come back.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fmt};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::contenders::Name;
use crate::table::Strings;
use crate::{Case, Options};

const VARIABLE: &str = "COLCACHE_PEERS_JOB";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub options: Options,
    pub contender: Name,
    pub variant: Variant,
    /// Holds the prepared table, and the job's own files. It outlives a job that crashes.
    pub scratch: PathBuf,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Variant {
    Budget { percent: u32, strings: Strings },
    Strings(Strings),
    Entries(u64),
    Bytes(usize),
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Budget { percent, strings } => write!(f, "{percent}%/{strings}"),
            Self::Strings(strings) => write!(f, "{strings}"),
            Self::Entries(count) => write!(f, "{count} entries"),
            Self::Bytes(bytes) => write!(f, "{}MiB", bytes >> 20),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Figures {
    pub metrics: Vec<(String, f64)>,
    /// Reads whose sum was not that of the table.
    pub wrong_sums: u64,
}

impl Figures {
    pub fn add(&mut self, metric: impl Into<String>, value: f64) {
        self.metrics.push((metric.into(), value));
    }
}

/// A line of `--json`.
#[derive(Serialize, Deserialize)]
pub struct Line {
    pub case: Case,
    pub contender: String,
    pub variant: String,
    pub metric: String,
    pub value: f64,
}

impl Job {
    pub fn of_this_process() -> Result<Option<Self>> {
        Ok(env::var(VARIABLE).ok().map(|job| serde_json::from_str(&job)).transpose()?)
    }

    pub fn answer(&self, figures: Figures) -> Result<()> {
        Ok(serde_json::to_writer(io::stdout(), &figures)?)
    }

    /// A peer that cannot handle the table gives `None`. A wrong sum ends the run, whoever has it.
    pub fn run(&self) -> Result<Option<Figures>> {
        let mut process = Command::new(env::current_exe()?);
        process.env(VARIABLE, serde_json::to_string(self)?).stderr(Stdio::inherit());
        let output = process.output()?;
        let turn = format!("{} at {}", self.contender, self.variant);
        if !output.status.success() {
            ensure!(self.contender != Name::Colcache, "{turn} failed with {}", output.status);
            eprintln!("{turn} failed with {}, and is left out", output.status);
            return Ok(None);
        }
        let figures: Figures = serde_json::from_slice(&output.stdout)?;
        ensure!(figures.wrong_sums == 0, "{turn} gave {} wrong sums", figures.wrong_sums);
        Ok(Some(figures))
    }
}

pub fn print(options: &Options, contender: &str, variant: &str, figures: &Figures) -> Result<()> {
    let out = &mut io::stdout().lock();
    if !options.json {
        let cells = figures.metrics.iter().map(|(metric, value)| format!("  {metric} {value:.3}"));
        return Ok(writeln!(out, "{variant:16} {contender:20}{}", cells.collect::<String>())?);
    }
    for (metric, value) in figures.metrics.iter().cloned() {
        let (contender, variant) = (contender.into(), variant.into());
        let line = Line { case: options.case, contender, variant, metric, value };
        writeln!(out, "{}", serde_json::to_string(&line)?)?;
    }
    Ok(())
}
