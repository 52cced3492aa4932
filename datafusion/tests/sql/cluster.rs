//! Three workers, as the example runs them.

use std::env;
use std::process::Command;

use crate::support::*;

const FILES: u64 = 24;

#[test]
fn each_file_stays_on_one_worker_and_the_others_keep_theirs_when_one_goes() {
    let dir = tempfile::tempdir().unwrap();
    (0..FILES as usize).for_each(|file| {
        write(&dir.path().join(format!("{file}.parquet")), &table(file * 1000, 1000))
    });
    // `cargo test` builds the examples beside the tests' own folder.
    let example =
        env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join("cluster");
    let sql = "SELECT word, count(*), sum(price) FROM t WHERE small > 3 GROUP BY word";
    let output = Command::new(example)
        .args(["--table", &format!("t={}", dir.path().display()), sql])
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    // It fails unless each run has the local rows.
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));

    let numbers = |line: &str| {
        line.split(' ')
            .filter_map(|word| word.parse().ok())
            .collect::<Vec<u64>>()
            .try_into()
            .unwrap()
    };
    let reports: Vec<[u64; 3]> =
        text.lines().filter(|line| line.contains("worker")).map(numbers).collect();
    let (cold, warm, reduced) = (&reports[..3], &reports[3..6], &reports[6..]);
    let files = |reports: &[[u64; 3]]| reports.iter().map(|report| report[0]).sum::<u64>();
    assert_eq!([cold, warm, reduced].map(files), [FILES; 3], "{text}");
    assert!(warm.iter().all(|&[files, hits, misses]| hits == 3 * files && misses == 0), "{text}");
    assert!(
        reduced.len() == 2 && reduced.iter().zip(warm).all(|(now, before)| now[1] == before[1]),
        "{text}"
    );
}
