//! The cost of a hit on a plain value, beside quick_cache: `cargo bench --bench hot`.

use std::hint::black_box;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use colcache::{Cache, Result};

const KEYS: u64 = 100_000;
const OPERATIONS: usize = 2_000_000;
const VALUE: [u8; 100] = [7; 100];

/// The median time of one operation on a random key, in nanoseconds.
fn time(threads: u64, operation: impl Fn(u64) + Sync) -> f64 {
    let run = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..OPERATIONS).for_each(|_| operation(random.u64(..KEYS)));
    };
    let mut times = [(); 5].map(|()| {
        let start = Instant::now();
        thread::scope(|scope| (0..threads).for_each(|seed| _ = scope.spawn(move || run(seed))));
        start.elapsed()
    });
    times.sort();
    times[2].as_nanos() as f64 / OPERATIONS as f64
}

fn main() -> Result<()> {
    let ours = Cache::<u64>::builder().build()?;
    let peer = quick_cache::sync::Cache::<u64, Arc<[u8]>>::new(2 * KEYS as usize);
    for key in 0..KEYS {
        ours.insert(&key, VALUE)?;
        peer.insert(key, VALUE.into());
    }
    let per_entry = ours.stats().memory.resident_bytes / KEYS as usize - VALUE.len();
    println!("charged per entry beyond its {} bytes: {per_entry}", VALUE.len());

    let handles: Vec<_> = (0..KEYS).filter_map(|key| ours.get(&key)).collect();
    let cases: [(&str, &(dyn Fn(u64) + Sync)); 5] = [
        ("quick_cache get", &|key| drop(black_box(peer.get(&key)))),
        ("get", &|key| drop(black_box(ours.get(&key)))),
        ("retain and release", &|key| drop(black_box(handles[key as usize].retain()))),
        ("quick_cache insert", &|key| peer.insert(key, VALUE.into())),
        ("insert", &|key| drop(black_box(ours.insert(&key, VALUE)))),
    ];
    println!("{:20} {:>12} {:>12}", "ns per operation", "1 thread", "2 threads");
    for (name, operation) in cases {
        println!("{name:20} {:12.1} {:12.1}", time(1, operation), time(2, operation));
    }
    Ok(())
}
