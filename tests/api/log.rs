//! The offset log on real files.

use std::fs::{self, File};
use std::ops::Bound::{Excluded, Unbounded};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::thread;

use colcache::{Error, LogEntry, OffsetLog, Result};
use tempfile::TempDir;

use crate::support::*;

pub const FILES: [&str; 3] = ["data", "ofst", "jrnl"];

pub fn contents(dir: &Path) -> [Vec<u8>; 3] {
    FILES.map(|name| fs::read(dir.join(name)).unwrap_or_default())
}

pub fn file(dir: &Path, name: &str) -> File {
    File::options().write(true).open(dir.join(name)).unwrap()
}

/// A closed log of entries 0 to 5, each ten bytes of its number.
pub fn six_entries() -> TempDir {
    let dir = TempDir::new().unwrap();
    OffsetLog::open(&dir).unwrap().append_batch(&[0, 1, 2, 3, 4, 5].map(|seq| [seq; 10])).unwrap();
    dir
}

/// The entries' numbers, negated for those that are nulled.
fn seqs(entries: impl Iterator<Item = Result<LogEntry>>) -> Vec<i64> {
    let signed = |LogEntry { seq, payload }| match payload {
        Some(payload) => Some(seq as i64).filter(|_| payload[..] == [seq as u8; 10]).unwrap(),
        None => -(seq as i64),
    };
    entries.map(|entry| signed(entry.unwrap())).collect()
}

fn words(words: &[i64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

#[test]
fn the_bytes_are_upstreams_and_private() {
    let parent = TempDir::new().unwrap();
    let dir = parent.path().join("new/log");
    drop(OffsetLog::open(&dir).unwrap());
    assert_eq!(contents(&dir), [b""; 3]);

    let log = OffsetLog::open(&dir).unwrap();
    assert_eq!((log.seq(), log.path()), (None, &*dir));
    assert_eq!(["hi", "", "abc"].map(|payload| log.append(payload).unwrap()), [0, 1, 2]);
    log.null(2).and_then(|()| log.close()).unwrap();
    let data = [words(&[2]), b"hi".into(), words(&[0, -3]), vec![0; 3]].concat();
    assert_eq!(contents(&dir), [data, words(&[0, 10, 18]), words(&[2])]);
    let mode = |name| fs::metadata(dir.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(""), FILES.map(mode)), (0o700, [0o600; 3]));
}

#[test]
fn null_and_replace() {
    let dir = TempDir::new().unwrap();
    let log = OffsetLog::open(&dir).unwrap();
    log.append_batch(&["hello", "", "gone"]).unwrap();
    let payload = |seq| log.get(seq).unwrap().unwrap().payload;
    log.replace(0, "hi").unwrap();
    assert_eq!(payload(0).unwrap(), &b"hi\0\0\0"[..]);
    assert!(matches!(log.replace(0, "longer"), Err(Error::TooLarge { actual: 6, limit: 5, .. })));
    log.null(2).and_then(|()| log.null(2)).unwrap();
    for refused in [log.null(1), log.null(3), log.replace(2, "x"), log.replace(u64::MAX, "x")] {
        assert!(matches!(refused, Err(Error::InvalidEdit { .. })));
    }
    assert_eq!((payload(1).unwrap().len(), payload(2), log.get(3).unwrap()), (0, None, None));
}

#[test]
fn bounds_limits_and_reverse_combine() {
    let dir = six_entries();
    let log = OffsetLog::open(&dir).unwrap();
    log.null(3).unwrap();
    assert_eq!(seqs(log.range(..)), [0, 1, 2, -3, 4, 5]);
    assert_eq!(seqs(log.range(..).rev()), [5, 4, -3, 2, 1, 0]);
    assert_eq!(seqs(log.range(..3).rev()), [2, 1, 0]);
    assert_eq!(seqs(log.range(2..=u64::MAX).rev().take(3)), [5, 4, -3]);
    assert_eq!(seqs(log.range((Excluded(1), Unbounded)).take(2)), [2, -3]);
    for (start, end) in [(4, 2), (6, 9), (0, 0), (u64::MAX, u64::MAX)] {
        assert_eq!(log.range(start..end).count() + log.range(start..end).rev().count(), 0);
    }

    let (mut forwards, backwards) = (log.range(..), log.range(5..).rev());
    forwards.next();
    log.append([6; 10]).and_then(|_| log.null(1)).unwrap();
    assert_eq!((seqs(forwards), seqs(backwards)), (vec![-1, 2, -3, 4, 5, 6], vec![5]));
}

#[test]
fn long_ranges_agree_with_a_list_in_both_directions() {
    let (dir, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(1));
    let payloads: Vec<_> = (0..2000)
        .map(|seq| noise(random.usize(..1 << (seq % 20)) >> random.u32(..6), seq))
        .collect();
    payloads
        .chunks(700)
        .for_each(|batch| _ = OffsetLog::open(&dir).unwrap().append_batch(batch).unwrap());
    let open = || OffsetLog::open_read_only(&dir).unwrap();
    for log in [open(), open().mapped().unwrap()].iter().cycle().take(20) {
        let range = random.usize(..2000)..2000 - random.usize(..500);
        let mut expected = payloads.get(range.clone()).unwrap_or_default().iter();
        let mut found = log
            .range(range.start as u64..range.end as u64)
            .map(|entry| Vec::from(entry.unwrap().payload.unwrap()));
        assert!(found.by_ref().rev().take(300).eq(expected.by_ref().rev().take(300).cloned()));
        assert!(found.eq(expected.cloned()));
    }
}

#[test]
fn tails_and_subscriptions_follow_appends_until_they_end() {
    let dir = TempDir::new().unwrap();
    let log = OffsetLog::open(&dir).unwrap();
    let (changes, cancelled) = (log.changes(), log.tail(100..));
    let canceller = cancelled.canceller();
    thread::scope(|scope| {
        let bounded = scope.spawn(|| seqs(log.tail(2..4)));
        let limited = scope.spawn(|| seqs(log.tail(1..).take(2)));
        let (endless, cancelled) =
            (scope.spawn(|| seqs(log.tail(3..))), scope.spawn(|| seqs(cancelled)));
        let changes = scope.spawn(|| changes.collect::<Vec<_>>());
        (0..5).for_each(|seq| _ = log.append([seq; 10]).unwrap());
        assert_eq!((bounded.join().unwrap(), limited.join().unwrap()), (vec![2, 3], vec![1, 2]));
        canceller.cancel();
        assert!(cancelled.join().unwrap().is_empty());
        assert_eq!(log.changes().next(), Some(Some(4)));
        log.close().unwrap();
        assert_eq!(endless.join().unwrap(), [3, 4]);
        assert_eq!(changes.join().unwrap(), [None, Some(0), Some(1), Some(2), Some(3), Some(4)]);
    });
}

#[test]
fn readers_never_see_half_an_append_or_edit() {
    let dirs = [(); 2].map(|()| TempDir::new().unwrap());
    read_while_writing(OffsetLog::open(&dirs[0]).unwrap());
    read_while_writing(OffsetLog::open(&dirs[1]).unwrap().mapped().unwrap());
}

fn read_while_writing(log: OffsetLog) {
    log.append([1; 50_000]).unwrap();
    let is_whole = |entry: LogEntry| {
        entry
            .payload
            .is_none_or(|bytes| bytes[0] != 0 && bytes.iter().all(|&byte| byte == bytes[0]))
    };
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 1..200u8 {
                let seq = log.append([round; 50_000]).unwrap();
                log.replace(0, [round; 50_000]).unwrap();
                (round % 10 == 0).then(|| log.null(seq).unwrap());
            }
        });
        for _ in 0..2 {
            scope.spawn(|| {
                while log.seq() < Some(199) {
                    assert!(
                        is_whole(log.get(0).unwrap().unwrap())
                            && log.range(..).rev().take(3).all(|entry| is_whole(entry.unwrap()))
                    );
                }
            });
        }
        writer.join().unwrap();
    });
}

#[test]
fn a_second_writer_is_refused_and_a_reader_is_not() {
    let dir = six_entries();
    let log = OffsetLog::open(&dir).unwrap();
    log.append([6; 10]).unwrap();
    assert!(matches!(OffsetLog::open(&dir), Err(Error::Locked(_))));
    let reader = OffsetLog::open_read_only(&dir).unwrap();
    assert!(reader.seq() == Some(6) && matches!(reader.append("x"), Err(Error::Closed { .. })));
    drop(reader);
    assert!(matches!(OffsetLog::open(&dir), Err(Error::Locked(_))));
    log.close().unwrap();
    assert!(matches!(log.append("x"), Err(Error::Closed { .. })) && OffsetLog::open(&dir).is_ok());
}

type Harm = fn(&Path) -> std::io::Result<()>;

#[test]
fn what_a_crash_of_upstream_leaves_is_repaired() {
    let cases: [(Harm, usize, &str); 12] = [
        (|dir| fs::write(dir.join("jrnl"), words(&[6])), 6, "journal"),
        (|dir| fs::write(dir.join("jrnl"), words(&[2])), 6, "journal"),
        (|dir| fs::write(dir.join("jrnl"), b"a wrong size"), 6, "journal"),
        (|dir| fs::remove_file(dir.join("jrnl")), 6, "journal"),
        (|dir| fs::remove_file(dir.join("ofst")), 6, "missing from ofst: 6"),
        (|dir| file(dir, "ofst").set_len(43), 6, "missing from ofst: 1"),
        (|dir| file(dir, "ofst").write_all_at(&[0; 24], 32), 6, "missing from ofst: 2"),
        (|dir| file(dir, "ofst").write_all_at(&[0, 0, 1], 48), 6, "end of ofst: 3"),
        (|dir| file(dir, "data").write_all_at(&words(&[10, 1]), 108), 6, "end of data: 16"),
        (|dir| file(dir, "data").write_all_at(&[0; 3], 108), 6, "end of data: 3"),
        (|dir| file(dir, "data").set_len(100), 5, "end of data: 10"),
        (|dir| file(dir, "data").set_len(50), 2, "end of data: 14"),
    ];
    let whole = contents(six_entries().path());
    for (harm, left, report) in cases {
        let dir = six_entries();
        harm(dir.path()).unwrap();
        let harmed = contents(dir.path());
        let repairs = OffsetLog::open_read_only(&dir).unwrap().repairs();
        assert!(
            repairs.to_string().contains(report) && contents(dir.path()) == harmed,
            "{repairs}"
        );

        let log = OffsetLog::open(&dir).unwrap();
        assert_eq!(
            (log.repairs(), log.check().unwrap().to_string()),
            (repairs, "nothing to repair".into())
        );
        assert_eq!(
            contents(dir.path()),
            [&whole[0][..18 * left], &whole[1][..8 * left], &words(&[left as i64 - 1])]
        );
    }
}

#[test]
fn an_interrupted_null_is_completed() {
    let dir = six_entries();
    file(dir.path(), "data").write_all_at(&[words(&[-10]), vec![0; 4]].concat(), 36).unwrap();
    let log = OffsetLog::open(&dir).unwrap();
    assert_eq!((log.repairs().unfinished_nulls, seqs(log.range(1..4))), (1, vec![1, -2, 3]));
    assert_eq!(contents(dir.path())[0][44..54], [0; 10]);
}

#[test]
fn damage_in_the_middle_is_an_error_that_names_the_place_and_changes_nothing() {
    let cases: [(Harm, u64); 6] = [
        (|dir| file(dir, "data").write_all_at(&words(&[11]), 36), 2),
        (|dir| file(dir, "data").write_all_at(&words(&[0]), 36), 2),
        (|dir| file(dir, "data").write_all_at(&words(&[1 << 50]), 36), 2),
        (|dir| file(dir, "data").write_all_at(&words(&[i64::MIN]), 0), 0),
        (|dir| file(dir, "ofst").write_all_at(&words(&[55]), 24), 2),
        (|dir| file(dir, "ofst").write_all_at(&words(&[1]), 0), 0),
    ];
    for (harm, place) in cases {
        let dir = six_entries();
        let open = OffsetLog::open_read_only(&dir).unwrap();
        harm(dir.path()).unwrap();
        let harmed = contents(dir.path());
        for error in [open.check().unwrap_err(), OffsetLog::open(&dir).unwrap_err()] {
            assert!(
                matches!(error, Error::LogDamaged { seq, position, .. } if (seq, position) == (place, 18 * place)),
                "{error}"
            );
        }
        assert_eq!(contents(dir.path()), harmed);
    }
}

#[test]
fn a_foreign_file_named_data_is_left_alone() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("data"), "a,b\n1,2\n3,4\n").unwrap();
    assert!(matches!(OffsetLog::open(&dir), Err(Error::LogDamaged { .. })));
    assert_eq!((contents(dir.path())[0].len(), fs::read_dir(&dir).unwrap().count()), (12, 1));
}
