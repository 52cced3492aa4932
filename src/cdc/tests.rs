//! The durable backend on a disk that fails, tears and forgets.

use super::*;
use crate::storage::SimulatedDisk;

fn open(disk: &SimulatedDisk) -> CdcResult<DurableCdcStorage> {
    DurableCdcStorage::open_in(
        disk.dir("cdc"),
        &crate::Cache::<()>::builder().memory(1 << 20).build()?,
        3000,
    )
}

fn all(storage: &impl CdcStorage) -> Vec<Cdc> {
    storage.scan(u64::MAX).unwrap().items
}

/// Makes seeded calls until one fails. Returns the commits before and after the last call.
fn run(disk: &SimulatedDisk, seed: u64) -> [Vec<Cdc>; 2] {
    let (mut random, model) = (fastrand::Rng::with_seed(seed), MemoryCdcStorage::new());
    for _ in 0..2 {
        let Ok(durable) = open(disk) else { break };
        for timestamp in 0..30 {
            let (before, version) = (all(&model), CommitVersion(random.u64(..20)));
            let change = SystemChange::Insert {
                key: "k".into(),
                post: vec![random.u8(1..); random.usize(..1500)].into(),
            };
            let cdc = Cdc { version, timestamp, system_changes: vec![change] };
            let outcome = match random.u8(..6) {
                0 => model.drop_before(version).and_then(|expected| {
                    durable.drop_before(version).map(|found| assert_eq!(found, expected))
                }),
                _ => model.write(&cdc).and_then(|()| durable.write(&cdc)),
            };
            if outcome.is_err() {
                return [before, all(&model)];
            }
            assert_eq!(all(&durable), all(&model));
        }
    }
    [all(&model), all(&model)]
}

#[test]
fn every_call_that_returned_survives_a_crash_at_any_step() {
    let mut crashes = 0;
    for (seed, failures) in [(0, usize::MAX), (1, usize::MAX), (2, 1)] {
        for step in 0usize.. {
            let disk = SimulatedDisk::default();
            disk.fail(step..step.saturating_add(failures));
            let allowed = run(&disk, seed);
            for loss in 0..3 {
                let after = disk.after_power_loss(3 * step as u64 + loss);
                // Recovery may be cut short too.
                after.fail((step + loss as usize) % 15..usize::MAX);
                drop(open(&after));
                let found = open(&after.after_power_loss(loss)).map(|storage| all(&storage));
                assert!(
                    found.as_ref().is_ok_and(|found| allowed.contains(found)),
                    "seed {seed}, step {step}, loss {loss}: {:?}",
                    found.err()
                );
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
fn overwriting_for_ever_takes_bounded_space() {
    let disk = SimulatedDisk::default();
    let storage = open(&disk).unwrap();
    let commit =
        |version| Cdc { version: CommitVersion(version), timestamp: 0, system_changes: vec![] };
    (0..5000)
        .for_each(|round| storage.write(&commit(if round < 10 { round } else { 10 })).unwrap());
    assert!(disk.bytes() < 10_000 && all(&storage).len() == 11);
}

#[test]
fn any_bytes_with_right_checksums_decode_or_are_refused() {
    let change = SystemChange::Update { key: "key".into(), pre: "old".into(), post: "new".into() };
    let entry = entry::encode(&Cdc {
        version: CommitVersion(1),
        timestamp: 2,
        system_changes: vec![change; 3],
    })
    .unwrap();
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let mut bytes = entry[..random.usize(27..entry.len() * 2).min(entry.len())].to_vec();
        let at = random.usize(26..bytes.len());
        bytes[at] = random.u8(..);

        let (block, changes) = (bytes.into(), [3, u32::MAX][random.usize(..2)]);
        refused += usize::from(entry::decode(1, changes, &block as &bytes::Bytes, &block).is_err());
    }
    assert!((10_000..19_000).contains(&refused));
}

fn filled(version: u64) -> Cdc {
    let change =
        SystemChange::Insert { key: "k".into(), post: vec![b'a' + version as u8; 1000].into() };
    Cdc { version: CommitVersion(version), timestamp: 1, system_changes: vec![change] }
}

#[test]
fn a_flipped_bit_behind_a_lagging_journal_costs_one_commit() {
    use crate::storage::Access;
    let mut lagged = 0;
    for seed in 0..20 {
        let disk = SimulatedDisk::default();
        let storage = open(&disk).unwrap();
        (0..3).for_each(|version| storage.write(&filled(version)).unwrap());
        let after = disk.after_power_loss(seed);
        let file = |name| after.dir("cdc/colcache-cdc-00000001").open(name, Access::Write).unwrap();
        let mut journal = [0; 8];
        file("jrnl").read_at(&mut journal, 0).unwrap();
        lagged += usize::from(journal[7] < 2);
        file("data").write_at(b"c", 1500).unwrap();

        let storage = open(&after).unwrap();
        assert!(storage.read(CommitVersion(1)).is_err());
        assert_eq!(storage.read(CommitVersion(2)).unwrap(), Some(filled(2)));
    }
    assert!(lagged > 0);
}

#[test]
fn a_segment_that_lost_its_data_is_not_taken_for_a_deleted_one() {
    let disk = SimulatedDisk::default();
    let storage = open(&disk).unwrap();
    (0..8).for_each(|version| storage.write(&filled(version)).unwrap());
    drop(storage);
    disk.dir("cdc/colcache-cdc-00000001").remove_file("data").unwrap();
    assert!(open(&disk).unwrap_err().to_string().contains("was synced, but is not whole"));
}
