//! Runs the shipped code through every schedule with up to three preemptions.
//!
//! Besides the assertions here, loom checks that each read of a block is ordered after its fill
//! and before its free, and that no thread is left waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use colcache_under_loom::{
    Arena, BufferFactory, Cache, ColumnBuffer, Compression, Error, Fetch, SimulatedDisk,
};
use loom::thread::{self, JoinHandle};

const LEN: usize = 4096;

fn model(preemptions: usize, scenario: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || spawn(scenario).join().unwrap());
}

/// Loom's default stack is too small for a codec's tables.
fn spawn<T: Send + 'static>(run: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 15).spawn(run).unwrap()
}

/// Runs `run` on another thread, with its own clone of `shared`.
fn with<S: Clone + Send + 'static, T: Send + 'static>(
    shared: &S,
    run: impl FnOnce(S) -> T + Send + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    spawn(move || run(shared))
}

/// The byte that fills the buffer.
fn read(buffer: &ColumnBuffer) -> u8 {
    let pin = buffer.retain().unwrap();
    assert_eq!(*pin, [pin[0]; LEN]);
    pin[0]
}

fn cache(budget: usize) -> Cache<u8> {
    Cache::builder()
        .memory(budget)
        .compression(Compression::default().max_consecutive(0))
        .build()
        .unwrap()
}

fn assert_empties(cache: &Cache<u8>) {
    cache.clear().unwrap();
    let stats = cache.stats();
    let sizes = (stats.plain_bytes, stats.compressed_bytes, stats.memory.retained_bytes);
    assert_eq!(sizes, (0, 0, 0));
    cache.resize(0).unwrap();
    assert_eq!(cache.stats().memory.resident_bytes, 0);
}

#[test]
fn retain_against_last_release() {
    model(3, || {
        let arena = Arena::new(1 << 20);
        let buffer = BufferFactory::in_arena(&arena).create([7u8; LEN]).unwrap();
        let pin = buffer.retain().unwrap();
        let retainer = with(&buffer, |buffer| assert_eq!(read(&buffer), 7));
        let releaser = spawn(move || assert_eq!(pin.clone()[0], 7));
        drop(buffer);
        retainer.join().unwrap();
        releaser.join().unwrap();
        assert_eq!(arena.usage().retained_bytes, 0);
        arena.resize(0).unwrap();
        assert_eq!(arena.usage().resident_bytes, 0);
    });
}

#[test]
fn compress_against_decompress_against_read() {
    for start_compressed in [false, true] {
        model(2, move || {
            let cache = cache(1 << 20);
            cache.insert(&0, [7u8; LEN]).unwrap();
            let buffer = cache.get(&0).unwrap();
            if start_compressed {
                buffer.fetch(Fetch::Compress).unwrap();
            }
            let compressor = with(&buffer, |buffer| {
                assert!(buffer.fetch(Fetch::Compress).unwrap().is_compressed())
            });
            let decompressor = with(&buffer, |buffer| assert_eq!(read(&buffer), 7));
            assert_eq!(read(&buffer), 7);
            compressor.join().unwrap();
            decompressor.join().unwrap();

            let (stats, pin) = (cache.stats(), buffer.fetch(Fetch::Original).unwrap());
            assert_eq!(pin.is_compressed(), pin.len() < LEN);
            assert_eq!(stats.plain_bytes + stats.compressed_bytes, pin.len() as u64);
            let compressed_now = stats.compressions_replaced - stats.decompressions_replaced;
            assert_eq!(compressed_now, u64::from(pin.is_compressed()));
            drop((pin, buffer));
            assert_empties(&cache);
        });
    }
}

#[test]
fn pinned_plain_bytes_are_never_replaced() {
    model(3, || {
        let buffers =
            BufferFactory::on_heap().compression(Compression::default().max_consecutive(0));
        let buffer = buffers.unwrap().create([7u8; LEN]).unwrap();
        let compressor = with(&buffer, |buffer| drop(buffer.fetch(Fetch::Compress)));
        let pin = buffer.retain().unwrap();
        compressor.join().unwrap();
        assert!(buffer.compression_state() > 0);
        assert_eq!((buffer.retain_count(), pin.len()), (1, LEN));
    });
}

#[test]
fn evict_against_get() {
    static HITS_ON_EVICTED: AtomicUsize = AtomicUsize::new(0);
    model(3, || {
        // The budget leaves no room to compress in.
        let cache = cache(5 * LEN);
        assert!(cache.insert(&0, [1u8; LEN]).unwrap());
        let reader =
            with(&cache, |cache| cache.get(&0).inspect(|hit| assert_eq!(read(hit), 1)).is_some());
        cache.resize(LEN).unwrap();
        let hit = reader.join().unwrap();
        let stats = cache.stats();
        assert_eq!((stats.entries, stats.evictions, stats.plain_bytes), (0, 1, 0));
        assert!(stats.memory.resident_bytes <= LEN);
        HITS_ON_EVICTED.fetch_add(hit.into(), Ordering::Relaxed);
        assert_empties(&cache);
    });
    assert!(HITS_ON_EVICTED.load(Ordering::Relaxed) > 0, "no schedule evicted what was read");
}

/// A loader that reads a table which another thread rewrites before it tells the cache.
fn load_from(table: &loom::sync::Mutex<u8>) -> Result<[u8; LEN], Error> {
    Ok([*table.lock().unwrap(); LEN])
}

#[test]
fn load_against_insert_and_remove() {
    let writes: [fn(&Cache<u8>); 4] = [
        |cache| assert!(cache.insert(&0, [2u8; LEN]).unwrap()),
        |cache| _ = cache.remove(&0).unwrap(),
        |cache| cache.invalidate().unwrap(),
        |cache| cache.clear().unwrap(),
    ];
    for write in writes {
        model(3, move || {
            let (cache, table) = (cache(1 << 20), Arc::new(loom::sync::Mutex::new(1)));
            let loader = with(&(cache.clone(), table.clone()), |(cache, table)| {
                read(&cache.get_or_load(&0, || load_from(&table)).unwrap())
            });
            *table.lock().unwrap() = 2;
            write(&cache);
            assert_eq!(read(&cache.get_or_load(&0, || load_from(&table)).unwrap()), 2);
            loader.join().unwrap();
            assert_eq!(read(&cache.get(&0).unwrap()), 2);
            assert_empties(&cache);
        });
    }
}

#[test]
fn one_load_serves_a_thread_and_a_task_even_if_the_first_fails() {
    for fail_first in [false, true] {
        model(3, move || {
            let (cache, failing) = (cache(1 << 20), Arc::new(AtomicBool::new(fail_first)));
            let load = move || {
                if failing.swap(false, Ordering::Relaxed) { Err("refused") } else { Ok([7u8; LEN]) }
            };
            let thread = with(&(cache.clone(), load.clone()), |(cache, load)| {
                cache.get_or_load(&0, load).is_ok()
            });
            let task = loom::future::block_on(cache.get_or_load_async(&0, async || load())).is_ok();
            let successes = u8::from(task) + u8::from(thread.join().unwrap());
            assert_eq!((successes, cache.stats().loads), (2 - u8::from(fail_first), 1));
            assert_empties(&cache);
        });
    }
}

#[test]
fn budget_reserve_against_release() {
    const LARGE: usize = 10 * LEN;
    model(3, || {
        let arena = Arena::new(LARGE * 3 / 2);
        let buffers = BufferFactory::in_arena(&arena);
        let first = buffers.create(vec![1u8; LARGE]).unwrap();
        let reserve = |buffers: BufferFactory| buffers.create(vec![2u8; LARGE]).ok();
        let rival = with(&buffers, reserve);
        drop(first);
        let winners = [reserve(buffers.clone()), rival.join().unwrap()];
        assert_eq!(winners.iter().flatten().count(), 1);
        assert!(arena.usage().peak_resident_bytes <= arena.usage().budget_bytes);
    });
}

#[test]
fn a_copy_released_during_a_shrink_goes_back_to_the_system() {
    model(3, || {
        let arena = Arena::new(1 << 20);
        let mut random = fastrand::Rng::with_seed(1);
        let half_noise: Vec<_> =
            (0..LEN).map(|at| if at < LEN / 2 { random.u8(..) } else { 0 }).collect();
        let copy = BufferFactory::in_arena(&arena)
            .create(half_noise)
            .unwrap()
            .fetch(Fetch::Compress)
            .unwrap();
        let releaser = spawn(move || drop(copy));
        arena.resize(0).unwrap();
        releaser.join().unwrap();
        assert_eq!(arena.usage().resident_bytes, 0);
    });
}

#[test]
fn spill_against_remove() {
    static SPILLS_REMOVED_FROM_DISK: AtomicUsize = AtomicUsize::new(0);
    let writes: [fn(&Cache<u8>); 4] = [
        |cache| _ = cache.remove(&0).unwrap(),
        |cache| _ = cache.insert(&0, [2u8; LEN]).unwrap(),
        |cache| cache.invalidate().unwrap(),
        |cache| cache.clear().unwrap(),
    ];
    for write in writes {
        model(2, move || {
            let open = |disk: &SimulatedDisk| {
                let plain = Compression::default().min_bytes(usize::MAX);
                Cache::<u8>::builder()
                    .memory(1 << 20)
                    .compression(plain)
                    .simulated_disk(disk, 1 << 20, false)
                    .build()
                    .unwrap()
            };
            let disk = SimulatedDisk::default();
            let cache = open(&disk);
            cache.insert(&0, [1u8; LEN]).unwrap();
            let spiller = with(&cache, |cache| cache.spill_all());
            write(&cache);
            let (written, crashed) = (cache.stats().disk.writes, disk.after_power_loss(1));
            assert_ne!(cache.get(&0).map(|found| read(&found)), Some(1));
            spiller.join().unwrap();
            assert_ne!(cache.get(&0).map(|found| read(&found)), Some(1));

            drop(cache);
            for disk in [crashed, disk] {
                assert_ne!(open(&disk).get(&0).map(|found| read(&found)), Some(1));
            }
            SPILLS_REMOVED_FROM_DISK.fetch_add(written as usize, Ordering::Relaxed);
        });
    }
    assert!(
        SPILLS_REMOVED_FROM_DISK.load(Ordering::Relaxed) > 0,
        "no schedule wrote the value first"
    );
}
