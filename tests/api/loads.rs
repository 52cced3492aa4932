//! Get-or-load: one load however many ask, whatever becomes of the one who loads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, thread};

use colcache::{Cache, ColumnBuffer, Error, Result};
use futures_lite::future::{self, block_on, poll_once, yield_now};

use crate::support::*;

type Request<'a> = Pin<Box<dyn Future<Output = Result<ColumnBuffer>> + Send + 'a>>;

/// A request for key 0 whose loader yields `awaits` times and then gives `version`.
fn request(cache: &Cache<u64>, version: u64, awaits: usize) -> Request<'_> {
    Box::pin(cache.get_or_load_async(&0, move || async move {
        for _ in 0..awaits {
            yield_now().await;
        }
        Ok::<_, Error>(column(0, version, KIB))
    }))
}

/// The same, polled once, so that it is leading or waiting.
fn started(cache: &Cache<u64>, version: u64, awaits: usize) -> Request<'_> {
    let mut request = request(cache, version, awaits);
    assert!(block_on(poll_once(&mut request)).is_none());
    request
}

fn finish(request: Request<'_>) -> u64 {
    version_of(&block_on(request).unwrap(), 0)
}

fn wait_for_misses(cache: &Cache<u64>, misses: u64) {
    while cache.stats().misses < misses {
        thread::yield_now();
    }
}

#[test]
fn threads_and_tasks_share_one_load() {
    let (cache, loads) = (cache(MIB), AtomicUsize::new(0));
    let load = || {
        loads.fetch_add(1, Ordering::Relaxed);
        wait_for_misses(&cache, 16);
        Ok::<_, Error>(column(0, 1, KIB))
    };
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| version_of(&cache.get_or_load(&0, load).unwrap(), 0));
            scope.spawn(|| {
                version_of(&block_on(cache.get_or_load_async(&0, async || load())).unwrap(), 0)
            });
        }
    });
    assert_eq!(
        (loads.into_inner(), cache.stats().loads, cache.stats().miss_bytes),
        (1, 1, 16 * 1024)
    );
}

#[test]
fn an_error_reaches_its_caller_and_is_not_cached() {
    let cache = cache(MIB);
    let failed =
        cache.get_or_load(&0, || Err::<Vec<u8>, _>(io::Error::from(io::ErrorKind::TimedOut)));
    let Err(Error::Load(cause)) = failed else { panic!("{failed:?}") };
    assert_eq!(cause.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
    assert_eq!(finish(request(&cache, 2, 0)), 2);
    assert_eq!((cache.stats().loads_failed, cache.stats().loads), (1, 1));
}

#[test]
fn a_loader_may_use_the_cache() {
    let cache = cache(MIB);
    let outer = cache.get_or_load(&0, || {
        cache.prewarm(&1, column(1, 1, KIB))?;
        Ok::<_, Error>(column(0, version_of(&load(&cache, 2, KIB), 2), KIB))
    });
    assert_eq!((version_of(&outer.unwrap(), 0), cache.stats().entries), (0, 3));
}

/// foyer 1310.
#[test]
fn a_late_result_is_never_cached() {
    type Write = fn(&Cache<u64>);
    let writes: [(Write, _); 4] = [
        (|cache| _ = cache.insert(&0, column(0, 2, KIB)), Some(2)),
        (|cache| _ = cache.remove(&0), None),
        (|cache| cache.invalidate().unwrap(), None),
        (|cache| cache.clear().unwrap(), None),
    ];
    for (write, expected) in writes {
        let cache = cache(MIB);
        let paused = started(&cache, 1, 1);
        write(&cache);
        assert_eq!(finish(paused), 1);
        assert_eq!(cache.get(&0).map(|found| version_of(&found, 0)), expected);

        // Nor does a caller who comes after the write wait for it.
        cache.clear().unwrap();
        let paused = started(&cache, 1, 1);
        write(&cache);
        assert_eq!(
            [finish(request(&cache, 2, 0)), finish(paused), finish(request(&cache, 3, 0))],
            [2, 1, 2]
        );
    }
}

/// moka 59.
#[test]
fn a_waiter_takes_over_from_a_leader_dropped_at_any_await() {
    for polls in 0..3 {
        let cache = cache(MIB);
        let mut leader = started(&cache, 1, 3);
        (0..polls).for_each(|_| assert!(block_on(poll_once(&mut leader)).is_none()));
        drop(started(&cache, 2, 0));
        thread::scope(|scope| {
            let waiter = started(&cache, 3, 0);
            let waiter = scope.spawn(|| finish(waiter));
            drop(leader);
            assert_eq!(waiter.join().unwrap(), 3);
        });
        assert_empties(&cache);
    }
}

/// moka 309.
#[test]
fn a_waiter_takes_over_from_a_leader_that_panics() {
    let (cache, mut waiter) = (cache(MIB), None);
    let panicking = || -> Result<Vec<u8>> {
        waiter = Some(started(&cache, 2, 0));
        panic!("a loader's bug")
    };
    assert!(catch_unwind(AssertUnwindSafe(|| cache.get_or_load(&0, panicking))).is_err());
    assert_eq!(finish(waiter.unwrap()), 2);
    assert_empties(&cache);
}

/// foyer 1140.
#[test]
fn a_cancelled_read_leaves_the_next_buffer_intact() {
    let cache = cache(256 * KIB);
    for version in 0..50 {
        {
            let cancelled = pin!(cache.get_or_load_async(&0, future::pending::<Result<Vec<u8>>>));
            assert!(block_on(poll_once(cancelled)).is_none());
            cache.insert(&1, column(1, version, 100 * KIB)).unwrap();
        }
        assert_eq!(version_of(&cache.get(&1).unwrap(), 1), version);
    }
    assert_empties(&cache);
}

/// quick_cache 40.
#[test]
fn a_leader_a_waiter_and_a_put_all_finish() {
    for _ in 0..200 {
        let cache = cache(MIB);
        thread::scope(|scope| {
            scope.spawn(|| finish(request(&cache, 1, 2)));
            scope.spawn(|| version_of(&load(&cache, 0, KIB), 0));
            cache.insert(&0, column(0, 2, KIB)).unwrap();
        });
        assert_eq!(version_of(&cache.get(&0).unwrap(), 0), 2);
    }
}
