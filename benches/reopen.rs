//! Reopening a disk tier of a million values, beside reading its files: `cargo bench --bench reopen`.

use std::fs::{self, File};
use std::io;
use std::time::Instant;

use colcache::{Cache, Result};

const VALUES: u64 = 1_000_000;

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let open = || Cache::<u64>::builder().memory(1 << 30).disk(&dir, 8 << 30).build();
    let cache = open()?;
    let start = Instant::now();
    (0..VALUES).try_for_each(|key| cache.insert(&key, [key; 128]).map(drop))?;
    cache.close()?;
    println!("{:32} {:8.0?}", "inserting and closing", start.elapsed());

    for _ in 0..3 {
        let start = Instant::now();
        let cache = open()?;
        println!(
            "{:32} {:8.0?}",
            format!("reopening {} values", cache.stats().disk.entries),
            start.elapsed()
        );
    }
    let (start, mut bytes) = (Instant::now(), 0);
    for segment in fs::read_dir(&dir)? {
        bytes += File::open(segment?.path().join("data"))
            .map_or(Ok(0), |mut data| io::copy(&mut data, &mut io::sink()))?;
    }
    println!("{:32} {:8.0?}", format!("reading their {} MB", bytes / 1_000_000), start.elapsed());
    Ok(())
}
