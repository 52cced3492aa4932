//! Opening a disk tier that was closed with many entries in it.

use std::time::Instant;

use anyhow::{Result, bail};
use bytes::Bytes;

use super::median;
use crate::contenders::stores::{Hybrid, Store};
use crate::contenders::{self, Name, Room};
use crate::job::{Figures, Job};

const ROUNDS: usize = 3;
const CHECKED_KEYS: u64 = 1000;
/// foyer gives each entry a page of its own.
const DISK_BYTES_PER_ENTRY: usize = 4400;
/// foyer drops writes unless it is given time for them.
const ENTRIES_PER_PAUSE: u64 = 10_000;

fn value(key: u64) -> Vec<u8> {
    key.to_le_bytes().repeat(128)
}

pub fn measure(job: &Job, entries: u64) -> Result<Figures> {
    let disk = Some(entries as usize * DISK_BYTES_PER_ENTRY + (64 << 20));
    // colcache keeps no more on the disk than a share of its memory can list.
    let room = Room { memory: (entries as usize * 1024).max(256 << 20), dir: &job.own_dir(), disk };
    match job.contender {
        Name::Colcache => {
            let cache = contenders::colcache::<u64>(room)?;
            (0..entries).try_for_each(|key| cache.insert(&key, value(key)).map(drop))?;
            cache.close()?;
            let get = |cache: &colcache::Cache<u64>, key| {
                Ok(cache.get(&key).map(|found| found.retain()).transpose()?.map(|pin| pin.to_vec()))
            };
            time(entries, || contenders::colcache(room), get, |cache| Ok(cache.close()?))
        }
        Name::Foyer => {
            // What it holds in memory at the close may overflow its write buffer.
            let cache = Hybrid::open(Room { memory: 1 << 20, ..room })?;
            for key in 0..entries {
                cache.put(key, value(key).into());
                if key % ENTRIES_PER_PAUSE == 0 {
                    cache.settle();
                }
            }
            cache.close()?;
            let get = |cache: &Hybrid, key| cache.read(key, |found: &Bytes| found.to_vec());
            time(entries, || Hybrid::open(room), get, Hybrid::close)
        }
        other => bail!("{other} does not reopen"),
    }
}

fn time<C>(
    entries: u64,
    open: impl Fn() -> Result<C>,
    get: impl Fn(&C, u64) -> Result<Option<Vec<u8>>>,
    close: impl Fn(C) -> Result<()>,
) -> Result<Figures> {
    let (mut figures, mut times, mut found) = (Figures::default(), Vec::new(), 0);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let cache = open()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
        for key in (0..CHECKED_KEYS).map(|step| step * entries / CHECKED_KEYS) {
            let bytes = get(&cache, key)?;
            found += u64::from(bytes.is_some());
            figures.wrong_sums += u64::from(bytes.is_some_and(|bytes| bytes != value(key)));
        }
        close(cache)?;
    }
    figures.add("reopen_ms", median(times));
    figures.add("share_found", found as f64 / (CHECKED_KEYS * ROUNDS as u64) as f64);
    Ok(figures)
}
