//! One thread's random calls.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::{io, thread};

use arrow_array::{ArrayRef, BooleanArray};
use futures_lite::future::{block_on, poll_once, yield_now};

use super::values::*;
use super::{BUDGET, KEYS, SOURCES, Shared};
use crate::memory::fault;
use crate::{
    BufferFactory, BufferPin, ColumnBuffer, Error, Fetch, Fill, Predicate, Result, Source,
};

const HELD: usize = 6;

enum Held {
    Handle(ColumnBuffer),
    Pin(BufferPin),
    Array(ArrayRef),
}

pub(super) struct Worker<'a> {
    shared: &'a Shared<'a>,
    random: fastrand::Rng,
    /// With their keys and versions, to be checked again when they are let go.
    held: VecDeque<(u64, u64, Held)>,
}

/// Runs `$call` with the key's kind of `$value`.
macro_rules! with_value {
    ($key:expr, |$value:ident| $call:expr) => {
        if is_slice($key) {
            let $value = |version| numbers($key, version);
            $call
        } else {
            let $value = |version| array($key, version);
            $call
        }
    };
}

impl<'a> Worker<'a> {
    pub(super) fn new(shared: &'a Shared<'a>, seed: u64) -> Self {
        Self { shared, random: fastrand::Rng::with_seed(seed), held: VecDeque::new() }
    }

    pub(super) fn step(&mut self) {
        if self.random.u16(..500) == 0 {
            fault::fail_after(self.random.usize(..3));
        }
        let key = (KEYS as f64 * self.random.f64().powi(3)) as u64;
        let source = self.shared.cache.source(key % SOURCES, "v1");
        let outcome = match self.random.u32(..100_000) {
            0..84_000 => self.read(&source, key),
            84_000..99_900 => self.write(&source, key),
            _ => self.manage(&source, key),
        };
        match outcome {
            Ok(()) | Err(Error::Load(_) | Error::System { .. }) => {}
            Err(Error::File { .. } | Error::Closed { .. }) if self.shared.disk_fails => {}
            Err(Error::Closed { .. }) if self.shared.closes_early => {}
            Err(error) => panic!("key {key}: {error:?}"),
        }
    }

    fn read(&mut self, source: &Source<u64>, key: u64) -> Result<()> {
        let history = self.shared.history;
        let check = history.reading(key);
        let found = match self.random.u8(..20) {
            0..3 => source.get(&key),
            3 => block_on(source.get_async(&key)),
            4 => source.contains(&key).then(|| source.peek(&key)).flatten(),
            5 => {
                let modes = [
                    Fetch::Original,
                    Fetch::Compress,
                    Fetch::Decompress,
                    Fetch::DecompressIfInMemory,
                ];
                let pin = source.fetch(&key, modes[self.random.usize(..4)])?;
                pin.map(|pin| {
                    let mut bytes = Vec::new();
                    pin.write_to(&mut bytes)?;
                    BufferFactory::on_heap().read_from(&bytes[..])
                })
                .transpose()?
            }
            _ => self.load(source, key)?,
        };
        let Some(buffer) = found else { return Ok(()) };
        let (version, view) = look(key, &buffer)?;
        check(version);
        if let (Held::Array(array), 0) = (&view, self.random.u8(..8)) {
            self.filter(&buffer, array)?;
        }
        self.held.push_back((
            key,
            version,
            if self.random.bool() { view } else { Held::Handle(buffer) },
        ));
        match (self.held.len() > HELD)
            .then(|| self.held.swap_remove_back(self.random.usize(..HELD)))
            .flatten()
        {
            Some((key, version, Held::Handle(buffer))) => {
                assert_eq!(look(key, &buffer)?.0, version)
            }
            Some((key, version, Held::Pin(pin))) => {
                assert_eq!(version_of_slice(key, pin.as_slice()?), version)
            }
            Some((key, version, Held::Array(array))) => {
                assert_eq!(version_of_array(key, &array), version)
            }
            None => {}
        }
        Ok(())
    }

    /// With a loader that may dawdle, fail, panic or be cancelled.
    fn load(&mut self, source: &Source<u64>, key: u64) -> Result<Option<ColumnBuffer>> {
        let (history, fate, polls) =
            (self.shared.history, self.random.u8(..40), self.random.u8(..40));
        let version = || {
            let version = history.load(key);
            match fate {
                0 => return Err(io::Error::other("a failed load")),
                1 => panic::resume_unwind(Box::new(LoaderPanic)),
                2..10 => thread::yield_now(),
                _ => {}
            }
            Ok(version)
        };
        let call = || {
            with_value!(key, |value| if polls >= 20 {
                source.get_or_load(&key, || version().map(value)).map(Some)
            } else {
                let mut load = pin!(source.get_or_load_async(&key, || async {
                    let loaded = version().map(value);
                    yield_now().await;
                    loaded
                }));
                match polls {
                    0..3 => (0..polls).find_map(|_| block_on(poll_once(&mut load))).transpose(),
                    _ => block_on(load).map(Some),
                }
            })
        };
        panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
            match panic.is::<LoaderPanic>() {
                true => Ok(None),
                false => panic::resume_unwind(panic),
            }
        })
    }

    fn filter(&mut self, buffer: &ColumnBuffer, array: &ArrayRef) -> Result<()> {
        let bound = self.random.u64(..) >> self.random.u8(..64);
        let predicate = match array.data_type().is_numeric() {
            true => Predicate::lt(bound),
            false => Predicate::starts_with((bound % 10).to_string()),
        };
        let rows: BooleanArray = buffer.filter(&predicate)?;
        assert_eq!(rows, ColumnBuffer::new(array)?.filter(&predicate)?);
        assert_eq!(&buffer.select(&rows)?, &arrow_select::filter::filter(array, &rows).unwrap());
        Ok(())
    }

    fn write(&mut self, source: &Source<u64>, key: u64) -> Result<()> {
        let (history, kind) = (self.shared.history, self.random.u8(..10));
        if kind < 2 {
            return history.remove([key], || source.remove(&key)).map(drop);
        }
        let write = |version| {
            with_value!(key, |value| match kind {
                2 => source.prewarm(&key, value(version)),
                3 => {
                    let (buffer, mut bytes) =
                        (ColumnBuffer::new(value(version)).unwrap(), Vec::new());
                    buffer.fetch(Fetch::Compress).unwrap().write_to(&mut bytes).unwrap();
                    source.insert_serialized(&key, &bytes[..])
                }
                4 if is_slice(key) => {
                    let numbers = numbers(key, version);
                    source.insert(
                        &key,
                        Fill::new(numbers.len(), |out| {
                            out.copy_from_slice(&numbers);
                            Ok(())
                        }),
                    )
                }
                _ => source.insert(&key, value(version)),
            })
        };
        history.write(key, write).map(drop)
    }

    fn manage(&mut self, source: &Source<u64>, key: u64) -> Result<()> {
        let Shared { cache, history, resizing, .. } = self.shared;
        match self.random.u8(..100) {
            0 => history.remove(0..KEYS, || cache.clear())?,
            1..6 => history
                .remove((key % SOURCES..KEYS).step_by(SOURCES as usize), || source.invalidate())?,
            6..16 => assert!(cache.flush()),
            16..26 => assert!(cache.source_stats().len() as u64 <= SOURCES),
            26..46 => {
                let _alone = resizing.lock().unwrap();
                let budget = [0, BUDGET / 8, BUDGET / 2, BUDGET][self.random.usize(..4)];
                let shrunk = cache.resize(budget).map(|()| {
                    // What readers hold may lie above the budget, but that must only fall.
                    let [before, after] = [(); 2].map(|()| {
                        thread::yield_now();
                        cache.stats().memory.resident_bytes
                    });
                    assert!(after <= before.max(budget), "{before} grew to {after} with {budget}");
                });
                cache.resize(BUDGET).and(shrunk)?;
            }
            _ => self.shared.check_limits(),
        }
        Ok(())
    }
}

struct LoaderPanic;

fn look(key: u64, buffer: &ColumnBuffer) -> Result<(u64, Held)> {
    Ok(if is_slice(key) {
        let pin = buffer.retain()?;
        (version_of_slice(key, pin.as_slice()?), Held::Pin(pin))
    } else {
        let array = buffer.to_arrow()?;
        (version_of_array(key, &array), Held::Array(array))
    })
}
