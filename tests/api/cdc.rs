//! One suite for every change log, and then what only the durable one promises.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::path::Path;
use std::sync::Arc;
use std::{fs, thread};

use colcache::cdc::*;
use tempfile::TempDir;

use crate::records::owned;
use crate::support::*;

const fn v(version: u64) -> CommitVersion {
    CommitVersion(version)
}

pub fn commit(version: u64, changes: usize) -> Cdc {
    let change = |at: usize| {
        let (key, row) = (format!("k{at:02}").into(), || format!("row{version:02}").into());
        match at % 4 {
            0 => SystemChange::Insert { key, post: row() },
            1 => SystemChange::Update { key, pre: "".into(), post: row() },
            _ => SystemChange::Delete { key, pre: (at % 4 == 2).then(row) },
        }
    };
    Cdc {
        version: v(version),
        timestamp: version.wrapping_add(changes as u64),
        system_changes: (0..changes).map(change).collect(),
    }
}

fn with(storage: impl CdcStorage, versions: impl IntoIterator<Item = u64>) -> impl CdcStorage {
    versions.into_iter().for_each(|version| storage.write(&commit(version, 1)).unwrap());
    storage
}

fn page(
    storage: &impl CdcStorage,
    start: Bound<u64>,
    end: Bound<u64>,
    size: u64,
) -> (Vec<u64>, bool) {
    let batch = storage.read_range(start.map(v), end.map(v), size).unwrap();
    (batch.items.iter().map(|cdc| cdc.version.0).collect(), batch.has_more)
}

fn ends(storage: &impl CdcStorage) -> [Option<u64>; 2] {
    [storage.min_version(), storage.max_version()]
        .map(|version| version.unwrap().map(|version| version.0))
}

fn suite<S: CdcStorage>(new: impl Fn() -> S) {
    let log = new();
    assert_eq!(
        (ends(&log), log.drop_before(v(9)).unwrap()),
        ([None; 2], DropBeforeResult::default())
    );
    for changes in [3, 5, 0, 2] {
        log.write(&commit(1, changes)).unwrap();
        assert_eq!(
            (log.read(v(1)).unwrap(), log.count(v(1)).unwrap()),
            (Some(commit(1, changes)), changes)
        );
    }
    assert!(log.exists(v(1)).unwrap() && !log.exists(v(2)).unwrap());
    assert_eq!((log.read(v(2)).unwrap(), log.count(v(2)).unwrap()), (None, 0));
    assert_eq!(ends(&with(new(), [5, 3, 8])), [Some(3), Some(8)]);

    let log = with(new(), 1..=10);
    assert_eq!(page(&log, Included(3), Included(7), 100), (vec![3, 4, 5, 6, 7], false));
    assert_eq!(page(&log, Unbounded, Unbounded, 3), (vec![1, 2, 3], true));
    assert_eq!(page(&log, Excluded(2), Included(4), 2), (vec![3, 4], false));
    assert_eq!(page(&log, Included(2), Excluded(4), u64::MAX), (vec![2, 3], false));
    assert_eq!(page(&log, Unbounded, Unbounded, 0), (vec![], true));
    let log = with(log, [0, u64::MAX]);
    for (start, end) in [
        (Included(10), Included(5)),
        (Excluded(5), Excluded(6)),
        (Excluded(5), Excluded(5)),
        (Unbounded, Excluded(0)),
        (Excluded(u64::MAX), Unbounded),
    ] {
        assert_eq!(page(&log, start, end, 10), (vec![], false));
    }
    let log = with(new(), 0..1030);
    let (range, scan) = (log.range(Unbounded, Unbounded).unwrap(), log.scan(2).unwrap());
    assert_eq!(
        (range.items.len(), range.has_more, scan.items),
        (1024, true, vec![commit(0, 1), commit(1, 1)])
    );

    let log = with(new(), [9, 1, 3, 5, 7]);
    assert_eq!(log.drop_before(v(1)).unwrap(), DropBeforeResult::default());
    let entry = DroppedCdcEntry { key: "k00".into(), value_bytes: 5 };
    assert_eq!(
        log.drop_before(v(5)).unwrap(),
        DropBeforeResult { count: 2, entries: vec![entry; 2] }
    );
    assert_eq!(ends(&log), [Some(5), Some(9)]);
    log.write(&commit(2, 4)).unwrap();
    let dropped = log.drop_before(v(100)).unwrap();
    assert_eq!(
        (dropped.count, dropped.entries.iter().map(|entry| entry.value_bytes).collect::<Vec<_>>()),
        (4, vec![5, 5, 5, 0, 5, 5, 5])
    );
    assert_eq!(ends(&log), [None; 2]);

    thread::scope(|scope| {
        (0..10)
            .map(|version| (version, log.clone()))
            .for_each(|(version, log)| _ = scope.spawn(move || with(log, [version])))
    });
    assert_eq!(page(&log, Unbounded, Unbounded, 99).0, Vec::from_iter(0..10));
}

#[test]
fn the_memory_backend_passes_the_suite() {
    suite(CdcStore::memory);
    suite(|| Arc::new(MemoryCdcStorage::new()));
}

#[test]
fn the_durable_backend_passes_the_suite_at_any_budget() {
    let dir = TempDir::new().unwrap();
    for cache in [cache(0), cache(MIB)] {
        suite(|| CdcStore::durable(TempDir::new_in(&dir).unwrap().keep(), &cache).unwrap());
        assert_empties(&cache);
    }
}

fn bytes_in(dir: &Path) -> u64 {
    let size =
        |path: &Path| if path.is_dir() { bytes_in(path) } else { path.metadata().unwrap().len() };
    fs::read_dir(dir).unwrap().map(|entry| size(&entry.unwrap().path())).sum()
}

fn large(version: u64) -> Cdc {
    Cdc {
        system_changes: vec![SystemChange::Insert {
            key: "k".into(),
            post: noise(100 * KIB, version).into(),
        }],
        ..commit(version, 0)
    }
}

#[test]
fn a_commit_past_the_limit_is_refused_and_the_log_goes_on() {
    let dir = TempDir::new().unwrap();
    let log = CdcStore::durable(&dir, &cache(MIB)).unwrap();
    let change = SystemChange::Insert { key: "k".into(), post: vec![0; MIB].into() };
    assert!(matches!(
        log.write(&Cdc { system_changes: vec![change; 1024], ..commit(1, 0) }),
        Err(CdcError::Storage(colcache::Error::TooLarge { limit: 0x4000_0000, .. }))
    ));
    assert_eq!(ends(&with(log, [2])), [Some(2); 2]);
}

#[test]
fn a_drop_lasts_gives_the_space_back_and_leaves_no_floor() {
    let (dir, cache) = (TempDir::new().unwrap(), cache(4 * MIB));
    let open = || CdcStore::durable(&dir, &cache).unwrap();
    let log = with(open(), [1000]);
    assert!(matches!(
        CdcStore::durable(&dir, &cache),
        Err(CdcError::Storage(colcache::Error::Locked(_)))
    ));
    (0..200).for_each(|version| log.write(&large(version)).unwrap());
    assert!(bytes_in(dir.path()) > 19 * MIB as u64);
    assert_eq!(log.drop_before(v(190)).unwrap().count, 190);
    assert!(bytes_in(dir.path()) < 3 * MIB as u64);
    drop(with(log, [7]));

    let log = open();
    let expected: Vec<_> =
        [commit(7, 1)].into_iter().chain((190..200).map(large)).chain([commit(1000, 1)]).collect();
    assert!(log.scan(99).unwrap().items == expected);
    log.drop_before(v(u64::MAX)).unwrap();
    assert!(bytes_in(dir.path()) < KIB as u64 && cache.stats().entries == 0);
}

#[test]
fn writers_readers_and_drops_run_side_by_side() {
    let dir = TempDir::new().unwrap();
    let log = &CdcStore::durable(&dir, &cache(2 * MIB)).unwrap();
    thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for version in (thread..400).step_by(4) {
                    log.write(&large(version)).unwrap();
                    assert!(
                        log.read(v(version)).unwrap().is_some_and(|found| found == large(version))
                            || version < 300
                    );
                    assert!(
                        log.scan(3)
                            .unwrap()
                            .items
                            .iter()
                            .all(|found| *found == large(found.version.0))
                    );
                    log.drop_before(v(
                        version.saturating_sub(60).min(300) * u64::from(version % 25 == 0)
                    ))
                    .unwrap();
                }
            });
        }
    });
    assert_eq!(page(log, Included(300), Unbounded, 999).0, Vec::from_iter(300..400));
}

#[test]
fn reads_hit_the_cache_and_following_the_log_does_not_fill_it() {
    let (dir, cache) = (TempDir::new().unwrap(), cache(16 * MIB));
    let log = CdcStore::durable(&dir, &cache).unwrap();
    for version in 0..300 {
        log.write(&commit(version, 9)).unwrap();
        assert_eq!(log.read(v(version)).unwrap(), Some(commit(version, 9)));
    }
    let before = cache.stats();
    assert!(before.plain_bytes < bytes_in(dir.path()));
    assert_eq!((log.scan(999).unwrap().items.len(), cache.stats().misses), (300, before.misses));
}

#[test]
fn damage_is_an_error_and_costs_no_more_than_it_must() {
    use std::os::unix::fs::FileExt;
    let (dir, cache) = (TempDir::new().unwrap(), cache(MIB));
    drop(with(CdcStore::durable(&dir, &cache).unwrap(), 0..3));
    let data = crate::log::file(&dir.path().join("colcache-cdc-00000001"), "data");
    let frame = data.metadata().unwrap().len() / 3;
    data.write_all_at(b"!", 2 * frame - 1).unwrap();
    let log = CdcStore::durable(&dir, &cache).unwrap();
    assert!(
        matches!(log.read(v(1)), Err(CdcError::Codec(cause)) if cause.contains("version 1") && cause.contains("checksum"))
    );
    assert_eq!(
        [0, 2].map(|version| log.read(v(version)).unwrap()),
        [0, 2].map(|version| Some(commit(version, 1)))
    );
    assert_eq!(log.drop_before(v(2)).unwrap().count, 2);
    drop(log);

    data.write_all_at(b"!", frame + 20).unwrap();
    assert!(
        matches!(CdcStore::durable(&dir, &cache), Err(CdcError::Codec(cause)) if cause.contains("entry 1"))
    );
    data.set_len(frame - 1).unwrap();
    assert!(matches!(
        CdcStore::durable(&dir, &cache),
        Err(CdcError::Storage(colcache::Error::LogDamaged { .. }))
    ));
}

#[test]
fn a_range_of_versions_seals_into_a_valid_part() {
    let log = with(CdcStore::memory(), 10..2100);
    let update = |pre: &'static str, post: &'static str| SystemChange::Update {
        key: "k".into(),
        pre: pre.into(),
        post: post.into(),
    };
    log.write(&Cdc { system_changes: vec![update("a", "b"), update("b", "c")], ..commit(3, 0) })
        .unwrap();
    log.write(&commit(4, 4)).unwrap();
    let part = seal(&log, v(0)..v(4)).unwrap();
    assert_eq!(
        owned(&part.updates),
        [(b"k".into(), b"a".into(), 3, -1), (b"k".into(), b"c".into(), 3, 1)]
    );
    assert_eq!(part.desc, crate::parts::part([0, 4, 0], vec![]).desc);
    assert!(matches!(
        seal(&log, v(0)..v(5)),
        Err(CdcError::DeleteWithoutRow { version: CommitVersion(4), .. })
    ));
    assert!(matches!(seal(&log, v(9)..v(9)), Err(CdcError::Part(_))));
    let long = seal(&log, v(5)..v(2099)).unwrap();
    assert!(long.validate().is_ok() && long.updates[0].len() == 2089);
}
