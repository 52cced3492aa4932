//! The time of each basic operation, on a small and a large value, on one thread and on two.
//!
//! `cargo bench --bench operations [-- PART_OF_A_NAME]`

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use colcache::arrow_array::{ArrayRef, Int64Array, StringArray};
use colcache::{Arena, BufferFactory, Cache, ColumnBuffer, Compression, Fetch, Fill, Result};
use futures_lite::future::block_on;

/// Few enough to stay in the CPU's cache, so that this times our code and not the memory.
const KEYS: usize = 64;
const ROUND: Duration = Duration::from_millis(30);

type Operation<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

/// The median time that each thread takes for one call, in nanoseconds. Threads share no key.
fn time(threads: usize, operation: Operation<'_>) -> Result<f64> {
    let run = |thread: usize| {
        let (start, mut calls) = (Instant::now(), 0);
        while start.elapsed() < ROUND {
            (thread * KEYS..).take(KEYS).try_for_each(operation)?;
            calls += KEYS;
        }
        Ok(start.elapsed().as_nanos() as f64 / calls as f64)
    };
    let mut times = Vec::new();
    for _ in 0..5 {
        thread::scope(|scope| {
            let workers: Vec<_> =
                (0..threads).map(|thread| scope.spawn(move || run(thread))).collect();
            times.extend(workers.into_iter().map(|worker| worker.join().expect("no panic")));
        });
    }
    let mut times = times.into_iter().collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn done<T>(outcome: Result<T>) -> Result<()> {
    outcome.map(|value| drop(black_box(value)))
}

fn main() -> Result<()> {
    let wanted = env::args().skip(1).find(|arg| !arg.starts_with("--")).unwrap_or_default();
    for rows in [256, 8192] {
        let numbers: Vec<_> = (0..rows).map(|_| fastrand::i64(0..1 << 20)).collect();
        let array: ArrayRef = Arc::new(Int64Array::from(numbers.clone()));
        let strings: ArrayRef =
            Arc::new(StringArray::from_iter_values(numbers.iter().map(i64::to_string)));

        let at_once = Compression::default().max_consecutive(0);
        let cache = Cache::<usize>::builder().compression(at_once).build()?;
        let load_all = |name: &str, array: &ArrayRef| -> Result<Vec<ColumnBuffer>> {
            let source = cache.source(name, 0);
            (0..2 * KEYS).map(|key| source.get_or_load(&key, || io::Result::Ok(array))).collect()
        };
        let (plain, pinned) = (load_all("plain", &array)?, load_all("pinned", &array)?);
        let (text, compressed) = (load_all("text", &strings)?, load_all("compressed", &array)?);
        // Pinned, these stay plain. Out of the cache, those stay compressed.
        let _pins = pinned.iter().map(ColumnBuffer::retain).collect::<Result<Vec<_>>>()?;
        cache.source("compressed", 0).invalidate()?;
        compressed.iter().try_for_each(|buffer| done(buffer.fetch(Fetch::Compress)))?;

        let (hits, scratch) = (cache.source("plain", 0), cache.source("scratch", 0));
        let in_arena = BufferFactory::in_arena(&Arena::new(1 << 30));
        let mut serialized = Vec::new();
        plain[0].write_to(&mut serialized)?;
        let load = || io::Result::Ok(&numbers);
        let after_removal = |key| scratch.remove(&key).map(|_| key);

        let operations: [(&str, Operation<'_>); _] = [
            ("allocate and zero", &|_| {
                done(in_arena.create(Fill::new(rows, |_: &mut [i64]| Ok(()))))
            }),
            ("retain and release", &|key| done(plain[key].retain())),
            ("fetch Original", &|key| done(plain[key].fetch(Fetch::Original))),
            ("fetch Compress", &|key| done(pinned[key].fetch(Fetch::Compress))),
            ("fetch Decompress", &|key| done(compressed[key].fetch(Fetch::Decompress))),
            ("fetch DecompressIfInMemory", &|key| {
                done(compressed[key].fetch(Fetch::DecompressIfInMemory))
            }),
            ("get", &|key| done(Ok(hits.get(&key)))),
            ("get_or_load, a hit", &|key| done(hits.get_or_load(&key, load))),
            ("get_or_load_async, a hit", &|key| {
                done(block_on(hits.get_or_load_async(&key, async || load())))
            }),
            ("insert", &|key| done(scratch.insert(&key, &numbers))),
            ("remove and get_or_load", &|key| {
                done(scratch.get_or_load(&after_removal(key)?, load))
            }),
            ("remove and get_or_load_async", &|key| {
                done(block_on(scratch.get_or_load_async(&after_removal(key)?, async || load())))
            }),
            ("write_to", &|key| {
                let mut out = Vec::with_capacity(serialized.len());
                done(plain[key].write_to(&mut out).map(|()| out).map_err(Into::into))
            }),
            ("read_from", &|_| done(in_arena.read_from(&serialized[..]))),
            ("from Arrow, integers", &|_| done(in_arena.create(&array))),
            ("from Arrow, strings", &|_| done(in_arena.create(&strings))),
            ("to_arrow, integers", &|key| done(plain[key].to_arrow())),
            ("to_arrow, strings", &|key| done(text[key].to_arrow())),
        ];
        println!("{:30} {:>10} {:>10}", format!("{rows} rows, ns"), "1 thread", "2 threads");
        for (name, operation) in operations.into_iter().filter(|(name, _)| name.contains(&wanted)) {
            println!("{name:30} {:10.0} {:10.0}", time(1, operation)?, time(2, operation)?);
        }
    }
    Ok(())
}
