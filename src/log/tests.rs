//! The log on a disk that fails, tears and forgets.

use super::*;
use crate::storage::SimulatedDisk;

type Payloads = Vec<Option<Vec<u8>>>;

fn open(disk: &SimulatedDisk) -> Result<OffsetLog> {
    OffsetLog::open_in(disk.dir("a/log"), Depth::EveryFrame)
}

fn payloads(log: &OffsetLog) -> Payloads {
    log.range(..).map(|entry| entry.unwrap().payload.map(Vec::from)).collect()
}

/// What the calls that have returned promise.
#[derive(Default)]
struct Promises {
    entries: Payloads,
    synced: usize,
    /// Entries that a call was changing, which may be found either way.
    nulling: Option<usize>,
    replaced: Vec<usize>,
}

impl Promises {
    /// Makes one random call.
    fn step(&mut self, log: &OffsetLog, random: &mut fastrand::Rng) -> Result<()> {
        let (operation, batch_len) = (random.u8(..10), random.usize(1..5));
        let target = random
            .choice(0..self.entries.len())
            .filter(|&seq| self.entries[seq].as_ref().is_some_and(|p| !p.is_empty()));
        // A first entry of 500 bytes puts the second's prefix across two sectors.
        let is_first = self.entries.is_empty();
        let mut payload = |at| {
            vec![
                random.u8(1..);
                if is_first && at == 0 {
                    500
                } else {
                    [0, 1, 77, 250, 700, 9000][random.usize(..6)]
                }
            ]
        };
        match (operation, target) {
            (0 | 1, _) => log.sync().map(|()| self.settle())?,
            (2 | 3, Some(seq)) => {
                self.nulling = Some(seq);
                log.null(seq as u64)?;
                (self.entries[seq], self.nulling) = (None, None);
                self.settle();
            }
            (4, Some(seq)) => {
                self.replaced.push(seq);
                log.replace(seq as u64, [9])?;
                self.entries[seq]
                    .iter_mut()
                    .flatten()
                    .enumerate()
                    .for_each(|(at, byte)| *byte = 9 * u8::from(at == 0));
            }
            _ => {
                let batch: Vec<_> = (0..batch_len).map(&mut payload).collect();
                assert_eq!(log.append_batch(&batch)?.start, self.entries.len() as u64);
                self.entries.extend(batch.into_iter().map(Some));
            }
        }
        Ok(())
    }

    fn settle(&mut self) {
        self.synced = self.entries.len();
        self.replaced.clear();
    }

    fn run(&mut self, disk: &SimulatedDisk, seed: u64) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..2 {
            let log = open(disk)?;
            (0..14).try_for_each(|_| self.step(&log, &mut random))?;
            log.close().map(|()| self.settle())?;
        }
        Ok(())
    }

    fn verify(&self, disk: &SimulatedDisk) {
        let log = open(disk).unwrap();
        let found = payloads(&log);
        assert!(
            found.len() >= self.synced,
            "{} of {} synced entries are left",
            found.len(),
            self.synced
        );
        for seq in (0..self.synced).filter(|seq| !self.replaced.contains(seq)) {
            assert!(
                found[seq] == self.entries[seq]
                    || (found[seq].is_none() && self.nulling == Some(seq)),
                "entry {seq}"
            );
        }
        assert_eq!(log.check().unwrap(), Repairs::default());
        assert_eq!(log.append("more").unwrap(), found.len() as u64);
    }
}

#[test]
fn no_synced_entry_is_lost_in_a_crash_at_any_step() {
    let mut crashes = 0;
    for seed in 0..12 {
        for step in 0.. {
            let (disk, mut promises) = (SimulatedDisk::default(), Promises::default());
            disk.fail(step..usize::MAX);
            let _ = promises.run(&disk, seed);
            for loss in 0..8 {
                let after = disk.after_power_loss(loss);
                // The repair may be cut short too.
                after.fail(loss as usize..usize::MAX);
                drop(open(&after));
                promises.verify(&after.after_power_loss(loss));
                promises.verify(&disk.after_power_loss(loss + 100));
            }
            if !disk.has_failed() {
                break;
            }
            crashes += 1;
        }
    }
    assert!(crashes > 1000);
}

#[test]
fn a_failed_append_rolls_back_and_the_log_goes_on() {
    let batch = [vec![1; 600], vec![2; 20_000], vec![3; 10]];
    for step in 0..4 {
        let disk = SimulatedDisk::default();
        let log = open(&disk).unwrap();
        log.append("first").unwrap();
        let before = disk.bytes();
        disk.fail(step..step + 1);
        assert!(matches!(log.append_batch(&batch), Err(Error::File { action: "write", .. })));
        assert_eq!((disk.bytes(), log.seq()), (before, Some(0)));
        assert_eq!(
            payloads(&open(&disk.after_power_loss(step as u64)).unwrap()),
            [Some(b"first".into())]
        );
        assert_eq!(log.append("second").unwrap(), 1);
        assert_eq!(log.check().unwrap().to_string(), "nothing to repair");
    }
}

#[test]
fn after_a_failed_sync_or_rollback_the_log_reads_but_takes_no_writes() {
    let failures: [fn(&OffsetLog) -> Result<()>; 2] =
        [OffsetLog::sync, |log| log.append("b").map(drop)];
    for failure in failures {
        let disk = SimulatedDisk::default();
        let log = open(&disk).unwrap();
        log.append("a").unwrap();
        disk.fail(0..2);
        assert!(matches!(failure(&log), Err(Error::File { .. })));
        disk.fail(0..0);
        assert!(matches!(
            (log.append("c"), log.sync()),
            (Err(Error::Closed { .. }), Err(Error::Closed { .. }))
        ));
        assert_eq!(payloads(&log), [Some(b"a".into())]);
    }
}

#[test]
fn a_commit_syncs_one_file_and_a_second_sync_none() {
    let disk = SimulatedDisk::default();
    let log = open(&disk).unwrap();
    log.append("a").unwrap();
    let before = disk.syncs();
    log.sync().and_then(|()| log.sync()).unwrap();
    assert_eq!(disk.syncs(), before + 1);
}

#[test]
fn a_prefix_across_two_sectors_is_never_mistaken() {
    // With these lengths, half of a negated prefix reads as the length of one entry, or of two.
    for (first, last) in (496..505).flat_map(|first| [100, 156].map(|last| (first, last))) {
        for (nulls, step) in
            [false, true].into_iter().flat_map(|nulls| (0..9).map(move |step| (nulls, step)))
        {
            let disk = SimulatedDisk::default();
            let log = open(&disk).unwrap();
            let synced = vec![Some(vec![1; first]), Some(vec![2; last])];
            log.append_batch(&[vec![1; first], vec![2; last]]).and_then(|_| log.sync()).unwrap();
            disk.fail(step..usize::MAX);
            let _ = if nulls { log.null(1) } else { log.append([3; 48]).map(drop) };
            let promises = Promises {
                entries: synced,
                synced: 2,
                nulling: nulls.then_some(1),
                replaced: vec![],
            };
            (0..24).for_each(|loss| promises.verify(&disk.after_power_loss(loss)));
        }
    }
}
