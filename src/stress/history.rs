//! Which versions of each key a read may find.
//!
//! A version is a tick of one clock. A write outdates the versions that were complete when it began,
//! and from its return no read that begins may find those.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::Result;

const UNFINISHED: u64 = u64::MAX;

pub(super) struct History {
    clock: AtomicU64,
    keys: Vec<Mutex<Versions>>,
}

#[derive(Default)]
struct Versions {
    /// Each with the time at which it was complete.
    live: Vec<(u64, u64)>,
    /// Outdated only by calls that failed, so a reopened disk may still have them.
    doubtful: Vec<u64>,
}

impl History {
    pub(super) fn new(keys: u64) -> Self {
        Self { clock: AtomicU64::new(1), keys: (0..keys).map(|_| Mutex::default()).collect() }
    }

    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, SeqCst)
    }

    fn of<T>(&self, key: u64, visit: impl FnOnce(&mut Versions) -> T) -> T {
        visit(&mut self.keys[key as usize].lock().unwrap())
    }

    fn add(&self, key: u64, complete: impl FnOnce(u64) -> u64) -> u64 {
        self.of(key, |versions| {
            let version = self.tick();
            versions.live.push((version, complete(version)));
            version
        })
    }

    /// Call it before a read, and what it returns with the version that was found.
    pub(super) fn reading(&self, key: u64) -> impl Fn(u64) {
        let (live, start) = self.of(key, |versions| (versions.live.clone(), self.tick()));
        move |found| {
            let is_live = live.iter().any(|&(version, _)| version == found);
            assert!(is_live || found > start, "at {start}, key {key} had {found} and not {live:?}");
        }
    }

    /// For a loader to return. Any write that begins after this outdates it.
    pub(super) fn load(&self, key: u64) -> u64 {
        self.add(key, |version| version)
    }

    pub(super) fn write<T>(&self, key: u64, write: impl FnOnce(u64) -> Result<T>) -> Result<T> {
        let version = self.add(key, |_| UNFINISHED);
        let outcome = self.remove([key], || write(version));
        self.of(key, |versions| {
            versions
                .live
                .iter_mut()
                .filter(|own| own.0 == version)
                .for_each(|own| own.1 = self.tick())
        });
        outcome
    }

    pub(super) fn remove<T>(
        &self,
        keys: impl IntoIterator<Item = u64>,
        remove: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (start, outcome) = (self.tick(), remove());
        for key in keys {
            self.of(key, |Versions { live, doubtful }| {
                doubtful.extend(
                    live.extract_if(.., |&mut (_, complete)| complete < start).map(|old| old.0),
                );
                doubtful.retain(|&version| outcome.is_err() || version > start);
            });
        }
        outcome
    }

    pub(super) fn reopen(&self) {
        for key in 0..self.keys.len() as u64 {
            self.of(key, |Versions { live, doubtful }| {
                live.extend(doubtful.drain(..).map(|v| (v, v)))
            });
        }
    }
}

#[test]
#[should_panic = "key 0 had"]
fn it_refuses_a_load_that_a_removal_overtook() {
    let history = History::new(1);
    let loaded = history.load(0);
    history.reading(0)(loaded);
    history.remove([0], || Ok(())).unwrap();
    history.reading(0)(loaded);
}
