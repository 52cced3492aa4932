//! Runs a query on workers that are processes of their own, on loopback, and checks where its files
//! are cached: twice with all of them, then with one gone.

mod common;

use std::env;
use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use colcache_datafusion::colcache::Cache;
use colcache_datafusion::{ScanCache, distributed};
use common::{parse_size, register, run, same_rows};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{
    DistributedExt, SessionStateBuilderExt, Worker, WorkerQueryContext, WorkerResolver,
};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use url::Url;

/// Runs SQL on a cluster of local processes, each with its own cache
#[derive(Parser)]
struct Arguments {
    /// Each worker's cache
    #[arg(long, default_value = "256MiB", value_parser = parse_size)]
    budget: usize,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..))]
    workers: u8,
    /// A Parquet file, or a folder of them
    #[arg(long, value_name = "NAME=PATH")]
    table: Vec<String>,
    /// Be a worker
    #[arg(long, hide = true)]
    serve: bool,
    #[arg(required_unless_present = "serve")]
    sql: Option<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match &arguments.sql {
        Some(sql) => coordinate(&arguments, sql).await,
        None => serve(arguments.budget).await,
    }
}

/// Prints its address, and then its counts for each line of its input. It ends when that does.
async fn serve(budget: usize) -> Result<()> {
    let cache = ScanCache::new(Cache::builder().memory(budget).build()?);
    let shared = cache.clone();
    let worker = Worker::from_session_builder(move |query: WorkerQueryContext| {
        let builder = distributed::worker(query.builder, &shared);
        async { Ok(builder.build()) }
    });
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    println!("http://{}", incoming.local_addr()?);
    tokio::spawn(
        Server::builder().add_service(worker.into_worker_server()).serve_with_incoming(incoming),
    );
    for _ in stdin().lines().map_while(Result::ok) {
        let stats = cache.stats();
        println!("{} {} {}", stats.sources, stats.hits(), stats.misses);
    }
    Ok(())
}

struct WorkerProcess {
    child: Child,
    output: BufReader<ChildStdout>,
    /// Its hits and misses when it was last asked.
    counted: [u64; 2],
}

impl WorkerProcess {
    fn start(budget: usize) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["--serve", "--budget", &budget.to_string()]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self {
            output: BufReader::new(child.stdout.take().context("it has no output")?),
            child,
            counted: [0; 2],
        })
    }

    fn line(&mut self) -> Result<String> {
        (&mut self.output).lines().next().context("a worker ended")?.map_err(Into::into)
    }

    fn report(&mut self) -> Result<String> {
        writeln!(self.child.stdin.as_ref().context("it has no input")?)?;
        let counts = self.line()?.split(' ').map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        let [files, hits, misses] = counts[..] else {
            anyhow::bail!("a worker answered {counts:?}")
        };
        let before = std::mem::replace(&mut self.counted, [hits, misses]);
        Ok(format!("{files} files, {} hits, {} misses", hits - before[0], misses - before[1]))
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// In a real cluster, service discovery keeps this up to date.
#[derive(Clone, Default)]
struct Members(Arc<Mutex<Vec<Url>>>);

impl WorkerResolver for Members {
    fn get_urls(&self) -> datafusion::error::Result<Vec<Url>> {
        Ok(self.0.lock().expect("no holder panics").clone())
    }
}

async fn coordinate(arguments: &Arguments, sql: &str) -> Result<()> {
    let mut workers = (0..arguments.workers)
        .map(|_| WorkerProcess::start(arguments.budget))
        .collect::<Result<Vec<_>>>()?;
    let urls =
        workers.iter_mut().map(|worker| Ok(worker.line()?.parse()?)).collect::<Result<_>>()?;
    let members = Members(Arc::new(Mutex::new(urls)));
    let builder = SessionStateBuilder::new()
        .with_default_features()
        .with_distributed_worker_resolver(members.clone())
        .with_distributed_planner();
    let (cluster, local) =
        (SessionContext::from(distributed::coordinator(builder).build()), SessionContext::new());
    register(&cluster, &arguments.table).await?;
    register(&local, &arguments.table).await?;

    let (expected, time) = run(&local, sql).await?;
    println!("local: {time:.1?}");
    for name in ["cold", "warm", "one gone"] {
        if name == "one gone" {
            workers.pop();
            members.0.lock().expect("no holder panics").pop();
        }
        let (found, time) = run(&cluster, sql).await?;
        ensure!(
            same_rows(&found, &expected)?,
            "the run \"{name}\" gave other rows than the local one"
        );
        println!("{name}: {time:.1?}");
        for (number, worker) in workers.iter_mut().enumerate() {
            println!("  worker {number}: {}", worker.report()?);
        }
    }
    Ok(())
}
