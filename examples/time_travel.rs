//! Commits changes, seals them into parts, and answers "the table as of version v" through a small
//! cache: `cargo run --release --features records --example time_travel`.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use colcache::Cache;
use colcache::bytes::Bytes;
use colcache::cdc::{Cdc, CdcStorage, CdcStore, CommitVersion, SystemChange, seal};
use colcache::records::{CachedPart, Codec64, ColumnarRecords};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Rows = BTreeMap<Bytes, Bytes>;

/// A table's whole history: sealed parts for the older versions, and a change log for the rest.
struct History {
    dir: PathBuf,
    cache: Cache<()>,
    log: CdcStore,
    parts: Vec<CachedPart<u64>>,
}

impl History {
    fn open(dir: &Path, budget: usize) -> Result<Self> {
        let cache = Cache::builder().memory(budget).build()?;
        let log = CdcStore::durable(dir.join("log"), &cache)?;
        let mut history = Self { dir: dir.into(), cache, log, parts: Vec::new() };
        while history.next_part_path().exists() {
            history.open_next_part()?;
        }
        Ok(history)
    }

    fn next_part_path(&self) -> PathBuf {
        self.dir.join(format!("part-{}.parquet", self.parts.len()))
    }

    fn open_next_part(&mut self) -> Result<()> {
        let path = self.next_part_path();
        // A part never changes, so its name is version enough.
        self.parts.push(CachedPart::open(&self.cache, path.clone(), (), move || {
            fs::read(&path).map(Bytes::from)
        })?);
        Ok(())
    }

    /// The first version that is not in a part.
    fn sealed_until(&self) -> CommitVersion {
        CommitVersion(self.parts.last().map_or(0, |part| part.desc().upper().elements()[0]))
    }

    fn seal_before(&mut self, upper: CommitVersion) -> Result<()> {
        let mut bytes = Vec::new();
        seal(&self.log, self.sealed_until()..upper)?.encode(&mut bytes)?;
        // The part must be whole and durable before the log lets go of its changes.
        let unfinished = self.dir.join("unfinished");
        File::create(&unfinished)
            .and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_all()))?;
        fs::rename(unfinished, self.next_part_path())
            .and_then(|()| File::open(&self.dir)?.sync_all())?;
        self.open_next_part()?;
        self.log.drop_before(upper)?;
        Ok(())
    }

    fn as_of(&self, version: u64) -> Result<Rows> {
        let mut counts = BTreeMap::<(Bytes, Bytes), i64>::new();
        let mut add = |records: &ColumnarRecords| {
            for ((key, row), _, diff) in records {
                *counts
                    .entry((Bytes::copy_from_slice(key), Bytes::copy_from_slice(row)))
                    .or_default() += i64::decode(diff);
            }
        };
        for part in self.parts.iter().filter(|part| part.desc().lower().less_equal(&version)) {
            part.read_at(&version)?.try_for_each(|records| records.map(|records| add(&records)))?;
        }
        if self.sealed_until().0 <= version {
            seal(&self.log, self.sealed_until()..CommitVersion(version + 1))?
                .updates
                .iter()
                .for_each(add);
        }
        Ok(counts.into_iter().filter(|&(_, count)| count > 0).map(|(pair, _)| pair).collect())
    }
}

/// Makes random changes to some of the `keys` of `table`, and returns them as a commit.
fn random_commit(table: &mut Rows, version: u64, changes: usize, keys: u32) -> Cdc {
    let change = |_| {
        let key = Bytes::from(format!("customer-{:06}", fastrand::u32(..keys)));
        let post = Bytes::from(format!("tier={};region={}", fastrand::u8(..3), fastrand::u8(..9)));
        match table.insert(key.clone(), post.clone()) {
            None => SystemChange::Insert { key, post },
            Some(pre) if fastrand::bool() => SystemChange::Update { key, pre, post },
            pre => SystemChange::Delete {
                key: table.remove_entry(&key).map_or(key, |(key, _)| key),
                pre,
            },
        }
    };
    Cdc {
        version: CommitVersion(version),
        timestamp: 0,
        system_changes: (0..changes).map(change).collect(),
    }
}

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (mut history, mut table) = (History::open(dir.path(), 8 << 20)?, Rows::new());
    for version in 0..1050 {
        history.log.write(&random_commit(&mut table, version, 400, 50_000))?;
        if version % 100 == 99 {
            history.seal_before(CommitVersion(version + 1))?;
        }
    }
    let records: usize = history.parts.iter().map(CachedPart::len).sum();
    println!("{records} records in {} parts", history.parts.len());
    for version in [10, 500, 1049, 500, 1049] {
        let before = history.cache.stats();
        let rows = history.as_of(version)?.len();
        let (hits, misses) = (
            history.cache.stats().hits() - before.hits(),
            history.cache.stats().misses - before.misses,
        );
        println!(
            "as of {version:4}: {rows:5} rows, {:5.1}% hits",
            100.0 * hits as f64 / (hits + misses) as f64
        );
    }
    println!("{}", history.cache.stats());
    Ok(())
}

#[test]
fn every_version_equals_a_plain_map_across_restarts() -> Result<()> {
    for seed in 0..6 {
        fastrand::seed(seed);
        let (dir, budget) = (tempfile::tempdir()?, [0, 200 << 10, 16 << 20][seed as usize % 3]);
        let (mut history, mut table, mut snapshots) =
            (History::open(dir.path(), budget)?, Rows::new(), Vec::new());
        for version in 0..120 {
            // Some versions are never written.
            if fastrand::u8(..8) > 0 {
                history.log.write(&random_commit(
                    &mut table,
                    version,
                    fastrand::usize(..60),
                    200,
                ))?;
            }
            snapshots.push(table.clone());
            match fastrand::u8(..12) {
                0 => history.seal_before(CommitVersion(
                    fastrand::u64(history.sealed_until().0..=version) + 1,
                ))?,
                1 => {
                    drop(history);
                    history = History::open(dir.path(), budget)?;
                }
                _ => {}
            }
            for past in [fastrand::u64(..=version), version] {
                assert_eq!(
                    history.as_of(past)?,
                    snapshots[past as usize],
                    "seed {seed}, as of {past}"
                );
            }
        }
        assert!(history.parts.len() > 2 && (budget == 0 || history.cache.stats().hits() > 0));
    }
    Ok(())
}
