//! Each of recovery's judgements, on files that are made to lie just on either side of it.

use super::*;
use crate::error::Error;
use crate::storage::{Access, SimulatedDisk};

/// Takes a payload for whole if it has no zero and no 9.
const CHECKSUMMED: Depth =
    Depth::Checksummed(|payload| payload.iter().all(|byte| ![0, 9].contains(byte)));

struct Raw {
    data: Vec<u8>,
    offsets: Vec<u64>,
    journal: Word,
}

/// A closed log with payloads of these lengths.
fn closed(lens: &[usize]) -> Raw {
    let journal = Journal::at_rest(lens.len() as u64);
    let mut raw = Raw { data: Vec::new(), offsets: Vec::new(), journal };
    for &len in lens {
        raw.offsets.push(raw.data.len() as u64);
        raw.data.extend([&len.to_be_bytes()[..], &vec![1; len]].concat());
    }
    raw
}

fn crashed(lens: &[usize], synced: u64) -> Raw {
    Raw { journal: Journal::appending(synced), ..closed(lens) }
}

impl Raw {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn open(&self, depth: Depth) -> (Result<(Files, Survey)>, usize) {
        let disk = SimulatedDisk::default();
        let dir = disk.dir("log");
        dir.create().unwrap();
        let offsets: Vec<_> = self.offsets.iter().flat_map(|start| start.to_be_bytes()).collect();
        for (name, bytes) in [("data", &self.data[..]), ("ofst", &offsets), ("jrnl", &self.journal)]
        {
            dir.open(name, Access::Write).unwrap().write_at(bytes, 0).unwrap();
        }
        (open_and_repair(dir, depth), disk.bytes_read())
    }

    /// How many entries are kept, unless the log is found damaged.
    fn entries(&self, depth: Depth) -> Option<usize> {
        match self.open(depth).0 {
            Ok((_, survey)) => Some(survey.bounds.len() - 1),
            Err(Error::LogDamaged { .. }) => None,
            Err(error) => panic!("{error}"),
        }
    }

    fn repairs(&self) -> Repairs {
        self.open(Depth::EveryFrame).0.unwrap().1.repairs
    }
}

#[test]
fn any_one_repair_is_an_inconsistency_and_is_named() {
    let none = Repairs::default();
    for (repairs, text) in [
        (Repairs { torn_bytes: 2, ..none }, "torn bytes at the end of data: 2"),
        (Repairs { unindexed_entries: 1, ..none }, "entries missing from ofst: 1"),
        (Repairs { stray_index_bytes: 1, ..none }, "stray bytes at the end of ofst: 1"),
        (Repairs { unfinished_nulls: 1, ..none }, "unfinished nulls: 1"),
    ] {
        assert_eq!((repairs.is_consistent(), &*repairs.to_string()), (false, text));
    }
    assert!(Repairs { journal: true, ..none }.is_consistent());
}

#[test]
fn repairs_are_counted_exactly() {
    let none = Repairs::default();
    let torn = closed(&[5, 6, 7]).with(|raw| raw.data.truncate(13 + 14 + 11));
    assert_eq!(
        torn.repairs(),
        Repairs { torn_bytes: 11, stray_index_bytes: 8, journal: true, ..none }
    );
    let unindexed = crashed(&[5, 6, 7], 1).with(|raw| raw.offsets[1..].fill(0));
    let expected = Repairs { unindexed_entries: 2, journal: true, synced: Some(1), ..none };
    assert_eq!(unindexed.repairs(), expected);
    // Zeros at the end of `ofst` are no witnesses, but its first word is one.
    assert_eq!(
        closed(&[5, 6, 7]).with(|raw| raw.offsets[1..].fill(0)).repairs().unindexed_entries,
        2
    );
    assert_eq!([closed(&[5]).repairs(), closed(&[0; 9]).repairs()], [none; 2]);
}

#[test]
fn the_index_is_trusted_only_if_the_log_was_closed_and_all_of_it_is_plausible() {
    let bad_prefix = || closed(&[5, 6, 7]).with(|raw| raw.data[7] = 4);
    assert_eq!(
        [Depth::TrustIndex, Depth::EveryFrame].map(|d| bad_prefix().entries(d)),
        [Some(3), None]
    );
    let doubts: [fn(&mut Raw); 5] = [
        |raw| raw.journal = Journal::at_rest(4),
        |raw| raw.offsets[0] = 1,
        |raw| raw.offsets[1] = 7,
        |raw| raw.offsets[2] = raw.data.len() as u64,
        |raw| raw.offsets[2] = 1000,
    ];
    for doubt in doubts {
        assert_eq!(bad_prefix().with(doubt).entries(Depth::TrustIndex), None);
    }
}

#[test]
fn only_a_log_that_trusts_its_index_stays_marked_as_unclosed() {
    let journal = |raw: Raw, depth| raw.open(depth).0.unwrap().0.read_journal().unwrap();
    assert!(journal(crashed(&[5], 1), Depth::TrustIndex) == Journal::Appending { synced: 1 });
    assert!(journal(crashed(&[5], 1), Depth::EveryFrame) == Journal::Count(1));
    let ahead = closed(&[5]).with(|raw| raw.journal = Journal::at_rest(2));
    assert!(journal(ahead, Depth::TrustIndex) == Journal::Count(1));
}

#[test]
fn an_entry_that_was_promised_must_be_there() {
    assert_eq!(
        [1, 2, 3].map(|synced| crashed(&[5, 6], synced).entries(Depth::EveryFrame)),
        [Some(2), Some(2), None]
    );
    let ahead = closed(&[5, 6]).with(|raw| raw.journal = Journal::at_rest(3));
    assert_eq!([Depth::EveryFrame, CHECKSUMMED].map(|depth| ahead.entries(depth)), [Some(2), None]);

    let left = |data: usize, offsets: usize| {
        let mut raw = closed(&[5]);
        raw.data.truncate(data);
        raw.offsets.truncate(offsets);
        raw.entries(CHECKSUMMED)
    };
    assert_eq!([left(0, 0), left(0, 1), left(8, 0), left(8, 1)], [Some(0), None, None, None]);
}

#[test]
fn a_wrong_offset_is_damage_unless_a_crash_explains_it() {
    // The second entry begins at 0x0308.
    let with_second_at =
        |start, raw: Raw| raw.with(|raw| raw.offsets[1] = start).entries(Depth::EveryFrame);
    let lens = [0x300, 5, 6];
    for (start, after_a_crash) in [(0x0300, Some(3)), (0x0008, Some(3)), (0x0309, None)] {
        assert_eq!(with_second_at(start, crashed(&lens, 3)), after_a_crash);
        assert_eq!(with_second_at(start, closed(&lens)), None);
    }
    // It belongs to an entry that was not synced, so it may be anything.
    assert_eq!(
        [0, 1, 2].map(|synced| with_second_at(0x0309, crashed(&lens, synced))),
        [Some(3), Some(3), None]
    );
}

#[test]
fn zeros_are_empty_entries_only_if_indexed_or_synced() {
    let entries = |synced, indexed| {
        crashed(&[5, 0, 0], synced)
            .with(|raw| raw.offsets.truncate(indexed))
            .entries(Depth::EveryFrame)
    };
    assert_eq!([entries(1, 1), entries(1, 2), entries(3, 1)], [Some(1), Some(2), Some(3)]);
}

#[test]
fn a_bad_payload_is_dropped_only_if_it_was_not_synced_and_a_lost_sector_explains_it() {
    // The second payload lies at 116..2116.
    let entries = |synced, range: std::ops::Range<usize>, byte| {
        crashed(&[100, 2000, 5], synced).with(|raw| raw.data[range].fill(byte)).entries(CHECKSUMMED)
    };
    for sector in [116..512, 1024..1536, 2048..2116] {
        assert_eq!([1, 2].map(|synced| entries(synced, sector.clone(), 0)), [Some(1), Some(3)]);
        assert_eq!(entries(1, sector.start + 1..sector.end, 0), Some(3));
        assert_eq!(entries(1, sector, 9), Some(3));
    }
    // If the prefix spans two sectors, the length itself may be what was lost.
    let across = |byte| crashed(&[500, 7], 1).with(|raw| raw.data[520] = byte).entries(CHECKSUMMED);
    assert_eq!([across(1), across(9)], [Some(2), Some(1)]);
}

#[test]
fn a_null_is_unfinished_while_any_byte_is_left() {
    const LEN: usize = 150_000;
    for left in [&[][..], &[0], &[5, 6], &[70_000], &[LEN - 1]] {
        let mut raw = closed(&[LEN, 5]);
        raw.data[..8].copy_from_slice(&(-(LEN as i64)).to_be_bytes());
        raw.data[8..8 + LEN].fill(0);
        left.iter().for_each(|at| raw.data[8 + at] = 1);
        assert_eq!(raw.repairs().unfinished_nulls, u64::from(!left.is_empty()));
    }
}

#[test]
fn long_payloads_are_skipped_and_not_read() {
    let (opened, bytes_read) = closed(&[2000; 100]).open(Depth::EveryFrame);
    assert!(opened.is_ok() && bytes_read <= 8 + 100 * (8 + 64), "{bytes_read}");
}

#[test]
fn of_the_index_one_offset_is_read_beyond_those_that_the_data_could_need() {
    let with_more = |more: &[u64]| closed(&[0; 3]).with(|raw| raw.offsets.extend(more));
    assert_eq!([24, 25].map(|next| with_more(&[next]).entries(Depth::EveryFrame)), [Some(3), None]);
    assert_eq!(with_more(&[24; 1000]).open(Depth::EveryFrame).1, 8 + 4 * 8 + 24);
}

#[test]
fn a_torn_data_file_on_its_own_is_not_taken_for_a_log() {
    let (dir, data) = (SimulatedDisk::default().dir("log"), closed(&[5]).data);
    dir.create().and_then(|()| dir.open("data", Access::Write)?.write_at(&data[..10], 0)).unwrap();
    assert!(matches!(open_and_repair(dir, Depth::EveryFrame), Err(Error::LogDamaged { .. })));
}
