//! Kills a real process while it writes a log and a disk tier, 200 times over the same files.
//!
//! The child is this test binary again. It makes seeded calls, and prints a line before and after
//! each. The parent replays the lines to learn what each call promised.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, thread};

use colcache::{Cache, OffsetLog, Source};
use tempfile::TempDir;

use crate::support::*;

const KEYS: u64 = 120;

fn open(dir: &Path) -> (OffsetLog, [Source<u64>; 2], Cache<u64>) {
    let cache = crate::disk::open(&dir.join("tier"), 256 * KIB, MIB);
    (OffsetLog::open(dir.join("log")).unwrap(), [0, 1].map(|name| cache.source(name, ())), cache)
}

fn payload(seq: u64) -> Vec<u8> {
    noise(1 + (seq * seq % 700) as usize, seq)
}

fn write_until_killed(dir: &Path, round: u64) -> ! {
    let (mut random, (log, sources, _cache)) = (fastrand::Rng::with_seed(round), open(dir));
    for version in round << 20.. {
        let key = random.u64(..KEYS);
        let source = &sources[key as usize % 2];
        let call = |name: &str, number: u64, run: &dyn Fn() -> colcache::Result<()>| {
            println!("begin {name} {number} {version}");
            run().unwrap();
            println!("end {name} {number} {version}");
        };
        let next = log.seq().map_or(0, |last| last + 1);
        match random.u8(..200) {
            0..140 => call("insert", key, &|| {
                source.insert(&key, column(key, version, 24 * KIB)).map(drop)
            }),
            140..150 => call("remove", key, &|| source.remove(&key).map(drop)),
            150 => call("invalidate", key, &|| source.invalidate()),
            151..155 if next > 0 => call("null", next - 1, &|| log.null(next - 1)),
            155..165 => call("sync", next, &|| log.sync()),
            _ => call("append", next + 2, &|| {
                log.append_batch(&[payload(next), payload(next + 1)]).map(drop)
            }),
        }
    }
    unreachable!()
}

#[test]
fn a_killed_process_leaves_no_wrong_value_and_loses_no_entry() {
    if let Some(dir) = env::var_os("COLCACHE_KILL_DIR") {
        write_until_killed(dir.as_ref(), env::var("COLCACHE_KILL_ROUND").unwrap().parse().unwrap());
    }
    let (dir, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(1));
    let (mut allowed, mut nulled) = (HashMap::<u64, Vec<u64>>::new(), HashMap::<u64, bool>::new());
    let (mut appended, mut hits) = (0, 0);
    for round in 0..200 {
        let mut child = Command::new(env::current_exe().unwrap());
        child
            .args([thread::current().name().unwrap_or("kill::"), "--nocapture", "--quiet"])
            .stdout(Stdio::piped());
        let mut child = child
            .env("COLCACHE_KILL_DIR", dir.path())
            .env("COLCACHE_KILL_ROUND", round.to_string())
            .spawn()
            .unwrap();
        let kill_at = random.usize(..200);
        for (index, line) in
            BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap).enumerate()
        {
            if index == kill_at {
                thread::sleep(std::time::Duration::from_micros(random.u64(..1500)));
                child.kill().unwrap();
            }
            let [phase @ ("begin" | "end"), name, number, version] =
                line.split(' ').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let (ended, number, version) =
                (phase == "end", number.parse().unwrap(), version.parse().unwrap());
            match (name, ended) {
                ("insert", false) => allowed.entry(number).or_default().push(version),
                ("insert", true) => _ = allowed.insert(number, vec![version]),
                ("remove", true) => _ = allowed.remove(&number),
                ("invalidate", true) => allowed.retain(|key, _| key % 2 != number % 2),
                ("null", _) => *nulled.entry(number).or_default() |= ended,
                ("append" | "sync", true) => appended = number,
                _ => {}
            }
        }
        assert_eq!(child.wait().unwrap().code(), None, "the child ended by itself");
        // Every third child finds the files just as the last one left them.
        if round % 3 == 0 {
            continue;
        }

        let (log, sources, _cache) = open(dir.path());
        assert!(log.range(..).count() as u64 >= appended);
        for entry in log.range(..).map(Result::unwrap) {
            match entry.payload {
                Some(bytes) => {
                    assert!(bytes == payload(entry.seq) && nulled.get(&entry.seq) != Some(&true))
                }
                None => assert!(nulled.contains_key(&entry.seq)),
            }
        }
        for key in 0..KEYS {
            let found = sources[key as usize % 2].get(&key).map(|found| version_of(&found, key));
            assert!(
                found.is_none_or(|version| allowed
                    .get(&key)
                    .is_some_and(|all| all.contains(&version))),
                "key {key}"
            );
            hits += usize::from(found.is_some());
        }
    }
    assert!(hits > 2000 && appended > 1000, "{hits} hits, {appended} entries");
}
