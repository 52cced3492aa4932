//! The `colcache` command: try the cache on your own files.

mod budget;
mod chart;
mod input;
mod ipc_check;
mod lineitem;
mod log;
mod measure;
mod page;
mod part;
mod report;
mod scan;
mod tables;
mod terminal;
mod timeline;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand, value_parser};

use crate::budget::Budget;
use crate::page::PageFile;

/// An off-heap, compressed column buffer cache for query engines.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Read every value of some files through the cache, several times, and report on it
    Scan(ScanArgs),
    /// Look into an offset log. Nothing is changed or repaired
    #[command(subcommand)]
    Log(LogCommand),
    /// Describe and validate a trace batch part. The exit status is 1 only if it cannot be decoded
    Part {
        file: PathBuf,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Write TPC-H lineitem to a new Snappy Parquet file
    Generate {
        /// The file to write. It must not exist
        file: PathBuf,
        /// The TPC-H scale; 0.5 is about 500 MB in memory
        #[arg(long, default_value_t = lineitem::DEFAULT_SCALE, value_parser = lineitem::parse_scale)]
        scale: f64,
    },
}

#[derive(Subcommand)]
enum LogCommand {
    /// Check that its files agree. The exit status is 1 if they do not
    Check { dir: PathBuf },
    /// Print its entries
    Dump {
        dir: PathBuf,
        /// Print one JSON object, with every byte
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
struct ScanArgs {
    /// Parquet or Arrow IPC files. With none, TPC-H lineitem is generated
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The cache's memory: a size such as 512MiB, or a share of the logical bytes
    #[arg(long, default_value = "25%")]
    budget: Budget,
    /// Add a disk tier in this directory. It stays warm from run to run
    #[arg(long, value_name = "DIR", conflicts_with = "no_cache")]
    disk: Option<PathBuf>,
    /// The disk tier's cap: a size, or a share of the logical bytes
    #[arg(long, value_name = "SIZE", default_value = "10GiB", requires = "disk")]
    disk_budget: Budget,
    /// How many times to read everything
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u32).range(1..))]
    passes: u32,
    /// How many threads read
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..=1024))]
    threads: u32,
    /// Compare every read with the file. The times then include that
    #[arg(long)]
    verify: bool,
    /// Decode the files on every pass
    #[arg(long)]
    no_cache: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write a page with charts to this file
    #[arg(long, value_name = "FILE.html", conflicts_with = "no_cache")]
    report: Option<PathBuf>,
    /// The TPC-H scale, if no file is given
    #[arg(long, default_value_t = lineitem::DEFAULT_SCALE, value_parser = lineitem::parse_scale, conflicts_with = "files")]
    scale: f64,
}

fn main() -> ExitCode {
    input::quiet_reader_panics();
    let outcome = match Cli::parse().command {
        Command::Scan(args) => scan(args),
        Command::Part { file, json } => part::describe(&file, json),
        Command::Log(LogCommand::Check { dir }) => log::check(&dir),
        Command::Log(LogCommand::Dump { dir, json }) => log::dump(&dir, json),
        Command::Generate { file, scale } => lineitem::write(&file, scale),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("colcache: {}", terminal::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn scan(args: ScanArgs) -> Result<()> {
    let page = args.report.as_deref().map(PageFile::create).transpose()?;
    let generated = args.files.is_empty().then(|| lineitem::temporary(args.scale)).transpose()?;
    let files = generated.as_ref().map_or(args.files, |generated| vec![generated.path()]);
    let settings = scan::Settings {
        budget: (!args.no_cache).then_some(args.budget),
        disk: args.disk.map(|dir| (dir, args.disk_budget)),
        passes: args.passes,
        threads: args.threads,
        verify: args.verify,
        timeline: page.is_some(),
    };
    let report = scan::run(&files, &settings)?;
    let written = page.map_or(Ok(()), |page| page.write(&report));
    let text = if args.json { serde_json::to_string(&report)? } else { report.to_string() };
    written.and(writeln!(io::stdout(), "{text}").map_err(Into::into))
}
