//! Spreads large jobs over the machine's threads.

use std::{panic, thread};

/// Fewer records than this are done before a thread has started.
const RECORDS_PER_THREAD: usize = 50_000;

/// How many threads a job on so many records is worth.
pub(super) fn threads_for(records: usize) -> usize {
    match records / RECORDS_PER_THREAD {
        0 | 1 => 1,
        wanted => wanted.min(thread::available_parallelism().map_or(1, usize::from)),
    }
}

/// Maps the jobs in order, each on a thread of its own if `threads` is more than one.
pub(super) fn map<J: Send, T: Send>(
    threads: usize,
    jobs: impl IntoIterator<Item = J>,
    work: impl Fn(J) -> T + Sync,
) -> Vec<T> {
    if threads == 1 {
        return jobs.into_iter().map(work).collect();
    }
    let work = &work;
    thread::scope(|scope| {
        let running: Vec<_> = jobs.into_iter().map(|job| scope.spawn(move || work(job))).collect();
        running
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
            .collect()
    })
}
