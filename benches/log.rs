//! The offset log with 256-byte entries, beside bare writes and the `commitlog` crate.
//!
//! `cargo bench --bench log`. The files stay in the page cache, and no timed part syncs them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use colcache::OffsetLog;
use commitlog::message::{HEADER_SIZE, MessageBuf, MessageSet};
use commitlog::{CommitLog, LogOptions, ReadLimit};
use tempfile::TempDir;

const PAYLOAD: [u8; 256] = [7; 256];
const BATCH: usize = 1000;

/// The median time per entry, in nanoseconds. `prepare` makes what `run` uses, untimed.
fn time<S>(entries: usize, mut prepare: impl FnMut() -> S, mut run: impl FnMut(&mut S)) -> f64 {
    let mut times = [(); 7].map(|()| {
        let mut subject = prepare();
        let start = Instant::now();
        run(&mut subject);
        start.elapsed()
    });
    times.sort();
    times[3].as_nanos() as f64 / entries as f64
}

fn report(case: &str, ours: f64, baseline: &str, theirs: f64) {
    println!("  {case:18} {ours:7.0} ns   {baseline:14} {theirs:7.0} ns   {:5.2}x", theirs / ours);
}

/// Each starts with one entry, so that creating files is not timed.
fn ours() -> (OffsetLog, TempDir) {
    let dir = TempDir::new().unwrap();
    let log = OffsetLog::open(dir.path()).unwrap();
    log.append(PAYLOAD).unwrap();
    (log, dir)
}

fn theirs() -> (CommitLog, TempDir) {
    let dir = TempDir::new().unwrap();
    let mut options = LogOptions::new(dir.path());
    options.index_max_items(2_000_000).message_max_bytes(16 << 20);
    let mut log = CommitLog::new(options).unwrap();
    log.append_msg(PAYLOAD).unwrap();
    (log, dir)
}

fn main() {
    for entries in [10_000, 1_000_000] {
        println!("{entries} entries");
        single_appends(entries.min(200_000));
        let payloads = [&PAYLOAD; BATCH];
        let fill_ours = |(log, _): &mut (OffsetLog, _)| {
            (0..entries / BATCH).for_each(|_| _ = log.append_batch(&payloads).unwrap())
        };
        let mut batch = MessageBuf::default();
        let mut fill_theirs = |(log, _): &mut (CommitLog, _)| {
            for _ in 0..entries / BATCH {
                batch.clear();
                payloads.iter().for_each(|payload| batch.push(payload).unwrap());
                log.append(&mut batch).unwrap();
            }
        };
        report(
            "batched append",
            time(entries, ours, fill_ours),
            "commitlog",
            time(entries, theirs, &mut fill_theirs),
        );

        let bare = time(
            entries,
            || tempfile::tempfile().unwrap(),
            |file| {
                let frames = [7; 264 * BATCH];
                (0..entries / BATCH).for_each(|batch| {
                    file.write_all_at(&frames, (batch * frames.len()) as u64).unwrap()
                });
            },
        );
        report("batched append", time(entries, ours, fill_ours), "bare writes", bare);

        let (mut our_log, mut their_log) = (ours(), theirs());
        fill_ours(&mut our_log);
        fill_theirs(&mut their_log);
        reads("", &our_log.0, &their_log.0, entries);
        reads(", mapped", &our_log.0.mapped().unwrap(), &their_log.0, entries);
    }
}

fn single_appends(entries: usize) {
    let files = || [(); 2].map(|()| tempfile::tempfile().unwrap());
    let bare = time(entries, files, |[data, offsets]: &mut [File; 2]| {
        for seq in 0..entries as u64 {
            data.write_all_at(&[7; 264], seq * 264).unwrap();
            offsets.write_all_at(&seq.to_be_bytes(), seq * 8).unwrap();
        }
    });
    let appends =
        time(entries, ours, |(log, _)| (0..entries).for_each(|_| _ = log.append(PAYLOAD).unwrap()));
    report("single append", appends, "bare writes", bare);
}

fn reads(mode: &str, ours: &OffsetLog, theirs: &CommitLog, entries: usize) {
    let random = |read: &dyn Fn(u64) -> u8| {
        time(
            entries,
            || fastrand::Rng::with_seed(1),
            |random| {
                (0..entries).for_each(|_| assert_eq!(read(random.u64(..entries as u64)), 7));
            },
        )
    };
    let one_message = || ReadLimit::max_bytes(HEADER_SIZE + PAYLOAD.len() + 1);
    let our_gets = random(&|seq| ours.get(seq).unwrap().unwrap().payload.unwrap()[255]);
    let their_gets = random(&|seq| {
        theirs.read(seq, one_message()).unwrap().iter().next().unwrap().payload()[255]
    });
    report(&format!("random get{mode}"), our_gets, "commitlog", their_gets);

    let our_scan = time(
        entries,
        || (),
        |()| {
            assert_eq!(
                ours.range(..)
                    .filter(|entry| entry.as_ref().unwrap().payload.as_ref().unwrap()[255] == 7)
                    .count(),
                entries + 1
            );
        },
    );
    let their_scan = time(
        entries,
        || 0,
        |seq| {
            while *seq <= entries as u64 {
                let messages = theirs.read(*seq, ReadLimit::max_bytes(256 << 10)).unwrap();
                *seq +=
                    messages.iter().filter(|message| message.payload()[255] == 7).count() as u64;
            }
        },
    );
    report(&format!("scan{mode}"), our_scan, "commitlog", their_scan);
}
