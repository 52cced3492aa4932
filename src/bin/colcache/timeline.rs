//! Snapshots of the cache while the passes run, in bounded number however long they take.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use colcache::Stats;

const FIRST_INTERVAL: Duration = Duration::from_millis(2);
const MAX_MOMENTS: usize = 240;

#[derive(Clone, Copy)]
pub struct Moment {
    pub seconds: f64,
    pub stats: Stats,
}

/// Runs `work`, and gives the moments from its start to its end.
pub fn record<T>(
    stats: impl Fn() -> Stats + Sync,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<Moment>)> {
    let start = Instant::now();
    let now = &|| Moment { stats: stats(), seconds: start.elapsed().as_secs_f64() };
    let (mut moments, (running, ended)) = (vec![now()], mpsc::channel::<()>());
    let watch = move || {
        let mut interval = FIRST_INTERVAL;
        while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            moments.push(now());
            if moments.len() > MAX_MOMENTS {
                moments = moments.into_iter().step_by(2).collect();
                interval *= 2;
            }
        }
        moments.push(now());
        moments
    };
    thread::scope(move |scope| {
        let watcher =
            thread::Builder::new().spawn_scoped(scope, watch).context("starting a thread")?;
        let outcome = work();
        drop(running);
        Ok((outcome?, watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })
}
