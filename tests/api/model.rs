//! Random operations against a map, with the books recounted after each.

use std::collections::HashMap;

use colcache::{BufferPin, ColumnBuffer, Error, Fetch, Source};
use fastrand::Rng;

use crate::support::*;

const KEYS: u64 = 40;
const SOURCES: u64 = 3;

struct Run {
    cache: colcache::Cache<u64>,
    sources: Vec<Source<u64>>,
    /// The version that each key must have if it is cached. A key that is absent must miss.
    model: HashMap<u64, u64>,
    /// Every buffer that the run still holds, with what must be in it.
    handles: Vec<(u64, u64, ColumnBuffer)>,
    pins: Vec<(Vec<u8>, BufferPin)>,
    /// The most that may be resident: the budget, or what readers held through a shrink.
    allowed: usize,
    random: Rng,
}

impl Run {
    fn step(&mut self, version: u64) {
        let key = self.random.u64(..KEYS * SOURCES);
        let (source, len) = (&self.sources[(key % SOURCES) as usize], 16 << self.random.u32(..13));
        let value = || column(key, version, len);
        match self.random.u32(..200) {
            0..25 => {
                let cached = if version.is_multiple_of(2) {
                    source.insert(&key, value())
                } else {
                    source.prewarm(&key, value())
                };
                self.model.remove(&key);
                self.model.extend(cached.unwrap().then_some((key, version)));
            }
            25..140 => {
                let loads = self.cache.stats().loads;
                let buffer = source.get_or_load(&key, || Ok::<_, Error>(value())).unwrap();
                if self.cache.stats().loads > loads {
                    self.model.insert(key, version);
                }
                assert_eq!(version_of(&buffer, key), self.model[&key]);
                self.handles
                    .extend(version.is_multiple_of(8).then(|| (key, self.model[&key], buffer)));
            }
            140..170 => {
                let requests = [
                    Fetch::Original,
                    Fetch::Compress,
                    Fetch::Decompress,
                    Fetch::DecompressIfInMemory,
                ];
                let pin = source
                    .get(&key)
                    .map(|found| found.fetch(requests[self.random.usize(..4)]).unwrap());
                self.pins.extend(pin.map(|pin| (pin.to_vec(), pin)));
            }
            170..190 => self.release(2),
            190..197 => {
                let had = source.peek(&key).is_some();
                assert_eq!(source.remove(&key).unwrap(), had);
                self.model.remove(&key);
            }
            197 => {
                source.invalidate().unwrap();
                self.model.retain(|other, _| other % SOURCES != key % SOURCES);
            }
            _ => {
                let budget = [0, 100 * KIB, 400 * KIB, MIB, MIB, 2 * MIB][self.random.usize(..6)];
                self.cache.resize(budget).unwrap();
                self.allowed = budget.max(self.cache.stats().memory.resident_bytes);
                assert!(self.allowed == budget || self.handles.len() + self.pins.len() > 0);
            }
        }
    }

    fn release(&mut self, most: usize) {
        for (key, version, buffer) in self.handles.drain(..most.min(self.handles.len())) {
            assert_eq!(version_of(&buffer, key), version);
        }
        for (bytes, pin) in self.pins.drain(..most.min(self.pins.len())) {
            assert!(bytes == *pin);
        }
    }

    fn recount(&mut self) {
        let (mut entries, mut plain, mut compressed) = (0, 0, 0);
        for key in 0..KEYS * SOURCES {
            let Some(buffer) = self.sources[(key % SOURCES) as usize].peek(&key) else { continue };
            assert!(self.model.contains_key(&key), "key {key} came back");
            entries += 1;
            *(if buffer.compression_state() == 0 { &mut compressed } else { &mut plain }) +=
                buffer.stored_len() as u64;
        }
        let stats = self.cache.stats();
        let (stored, memory) = (stats.plain_bytes + stats.compressed_bytes, stats.memory);
        assert_eq!(stats.entries, entries);
        let handled: usize = self.handles.iter().map(|(_, _, buffer)| buffer.stored_len()).sum();
        assert!(stats.plain_bytes >= plain && stats.compressed_bytes >= compressed);
        let pinned: usize = self.pins.iter().map(|(_, pin)| pin.len()).sum();
        assert!(stored <= plain + compressed + (handled + pinned) as u64);
        assert_eq!(memory.retained_bytes == 0, self.pins.is_empty());

        let bookkeeping = 400 * (entries + self.handles.len() + self.pins.len())
            + 4 * KIB
            + memory.budget_bytes / 64;
        assert!(stored as usize <= memory.used_bytes && memory.used_bytes <= memory.resident_bytes);
        assert!(
            memory.used_bytes <= stored as usize + memory.retained_bytes + bookkeeping,
            "{stats:?}"
        );
        assert!(memory.resident_bytes <= self.allowed, "{stats:?}");
        self.allowed = memory.resident_bytes.max(memory.budget_bytes);
    }
}

#[test]
fn random_operations_agree_with_a_map_and_keep_the_budget() {
    let mut turned_plain = 0;
    for seed in 0..8 {
        let cache = cache(MIB);
        let sources = (0..SOURCES).map(|name| cache.source(name, ())).collect();
        let (model, handles, pins) = Default::default();
        let mut run = Run {
            cache,
            sources,
            model,
            handles,
            pins,
            allowed: MIB,
            random: Rng::with_seed(seed),
        };
        for version in 0..4000 {
            run.step(version);
            run.recount();
        }
        run.release(usize::MAX);
        let stats = run.cache.stats();
        assert!(stats.hit_rate() > 0.15 && stats.evictions > 0, "{stats}");
        assert!(stats.compressions_replaced > 0, "{stats:?}");
        turned_plain += stats.decompressions_replaced;
        assert_empties(&run.cache);
    }
    assert!(turned_plain > 0);
}
