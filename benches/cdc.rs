//! The durable change log beside redb: `cargo bench --features records --bench cdc`.
//!
//! Both sync each commit before it returns. Both read into the same types, and redb's keys and rows
//! share one copy of each commit.

use std::ops::Bound::{Included, Unbounded};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use colcache::Cache;
use colcache::bytes::{Buf, BufMut, Bytes};
use colcache::cdc::*;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tempfile::TempDir;

const TABLE: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("cdc");
const PAGE: usize = 1024;

fn commit(version: u64, changes: u64) -> Cdc {
    let insert = |at| SystemChange::Insert {
        key: format!("customer-{:09}", version * changes + at).into(),
        post: vec![at as u8; 64].into(),
    };
    Cdc {
        version: CommitVersion(version),
        timestamp: version,
        system_changes: (0..changes).map(insert).collect(),
    }
}

struct Redb(Database);

impl Redb {
    fn write(&self, commits: &[Cdc]) {
        let transaction = self.0.begin_write().unwrap();
        let mut table = transaction.open_table(TABLE).unwrap();
        for cdc in commits {
            let mut bytes = cdc.timestamp.to_le_bytes().to_vec();
            bytes.put_u32_le(cdc.system_changes.len() as u32);
            for change in &cdc.system_changes {
                let SystemChange::Insert { key, post } = change else { unreachable!() };
                [key, post].into_iter().for_each(|field| {
                    bytes.put((field.len() as u32).to_le_bytes().chain(&field[..]))
                });
            }
            table.insert(cdc.version.0, &bytes[..]).unwrap();
        }
        drop(table);
        transaction.commit().unwrap();
    }

    fn page(&self, from: u64) -> Vec<Cdc> {
        let table = self.0.begin_read().unwrap().open_table(TABLE).unwrap();
        let decode = |version, bytes: &[u8]| {
            let mut bytes = Bytes::copy_from_slice(bytes);
            let (timestamp, changes) = (bytes.get_u64_le(), bytes.get_u32_le());
            let mut field = || {
                let len = bytes.get_u32_le();
                bytes.split_to(len as usize)
            };
            let system_changes = (0..changes)
                .map(|_| SystemChange::Insert { key: field(), post: field() })
                .collect();
            Cdc { version: CommitVersion(version), timestamp, system_changes }
        };
        table
            .range(from..)
            .unwrap()
            .take(PAGE)
            .map(Result::unwrap)
            .map(|(key, value)| decode(key.value(), value.value()))
            .collect()
    }
}

fn open() -> (CdcStore, Redb, TempDir) {
    let (dir, cache) =
        (TempDir::new().unwrap(), Cache::<()>::builder().memory(2 << 30).build().unwrap());
    let theirs =
        Database::builder().set_cache_size(2 << 30).create(dir.path().join("redb")).unwrap();
    (CdcStore::durable(dir.path().join("ours"), &cache).unwrap(), Redb(theirs), dir)
}

/// Calls `run` for each of `count` versions, spread over threads, and returns the time for each.
fn nanos_each(count: u64, threads: u64, run: impl Fn(u64) + Sync) -> f64 {
    let (start, run) = (Instant::now(), &run);
    thread::scope(|scope| {
        (0..threads).for_each(|first| {
            _ = scope.spawn(move || (first..count).step_by(threads as usize).for_each(run))
        })
    });
    start.elapsed().as_nanos() as f64 / count as f64
}

fn report(case: &str, mut measure: impl FnMut() -> [f64; 2]) {
    let mut runs = [(); 5].map(|()| measure());
    runs.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
    let [ours, theirs] = runs[2];
    println!("{case:52} {ours:9.0} ns   redb {theirs:9.0} ns   {:5.2}x", theirs / ours);
}

fn main() {
    for threads in [1, 8] {
        report(&format!("write a commit of 1 change, {threads} threads"), || {
            let (ours, theirs, _dir) = open();
            [
                nanos_each(1000, threads, |version| ours.write(&commit(version, 1)).unwrap()),
                nanos_each(1000, threads, |version| theirs.write(&[commit(version, 1)])),
            ]
        });
    }
    // Writers take versions from one counter, as an engine's do, or drift apart on their own.
    for (commits, changes, drift) in [
        (1000, 1, false),
        (100_000, 1, false),
        (100_000, 100, false),
        (1000, 1, true),
        (100_000, 1, true),
        (100_000, 100, true),
    ] {
        let (ours, theirs, _dir) = open();
        let counter = AtomicU64::new(0);
        nanos_each(commits, 64, |own| {
            let version = if drift { own } else { counter.fetch_add(1, Ordering::Relaxed) };
            ours.write(&commit(version, changes)).unwrap();
        });
        nanos_each(commits / 1000, 1, |batch| {
            theirs
                .write(&(0..1000).map(|at| commit(batch * 1000 + at, changes)).collect::<Vec<_>>())
        });
        let our_page = |from| ours.range(Included(CommitVersion(from)), Unbounded).unwrap().items;
        assert!(our_page(0) == theirs.page(0));
        let scan = |page: &(dyn Fn(u64) -> Vec<Cdc> + Sync)| {
            let read_all = |_| {
                assert_eq!(
                    (0..commits).step_by(PAGE).map(|from| page(from).len() as u64).sum::<u64>(),
                    commits
                )
            };
            nanos_each((1_000_000 / (commits * changes)).max(1), 1, read_all) / commits as f64
        };
        let order = if drift { ", drifted" } else { "" };
        report(&format!("read each of {commits} commits of {changes} changes{order}"), || {
            [scan(&our_page), scan(&|from| theirs.page(from))]
        });
    }
}
