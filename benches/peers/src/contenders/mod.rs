//! The contenders. Most are a [`Store`] of chunks in some [`Coding`].

pub mod codings;
pub mod liquid;
pub mod stores;
pub mod vortex;

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, bail};
use arrow::array::ArrayRef;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::codings::{Buffers, Coding, General, Plain};
use self::stores::{Hybrid, Store};
use self::vortex::Vortex;
use crate::chunk;
use crate::job::Figures;
use crate::table::Table;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Name {
    Colcache,
    LiquidCache,
    #[value(name = "quick_cache")]
    QuickCache,
    #[value(name = "quick_cache+lz4")]
    QuickCacheLz4,
    #[value(name = "quick_cache+vortex")]
    QuickCacheVortex,
    Moka,
    Foyer,
    #[value(name = "foyer+lz4")]
    FoyerLz4,
    NoCache,
    /// Everything in memory as it is, whatever the budget
    Plain,
    Lz4,
    Zstd,
    Parquet,
    Vortex,
    Lru,
    Belady,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

pub trait Scanner: Sync {
    /// Reads a chunk through the cache.
    fn sum(&self, table: &Table, id: usize) -> Result<u64>;

    /// Waits for the writes that are under way.
    fn settle(&self) {}

    fn add_own_figures(&self, _figures: &mut Figures) {}
}

/// What a contender may use.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub memory: usize,
    pub dir: &'a Path,
    /// The size of the disk tier, if there is to be one.
    pub disk: Option<usize>,
}

pub fn scanner(name: Name, table: &Table, room: Room<'_>) -> Result<Box<dyn Scanner>> {
    fn pair<C: Coding + 'static>(
        coding: C,
        store: impl Store<C::Held> + 'static,
    ) -> Box<dyn Scanner> {
        Box::new(Pair { coding, store })
    }
    let (memory, entries) = (room.memory, table.chunk_count());
    // Each shard has its own share of the budget, which must be ample for the largest chunk.
    let largest = (0..entries).map(|id| table.bytes_of(id)).fold(1, usize::max);
    let shards = 1 << (memory / largest / 64).clamp(1, 16).ilog2();
    let buffers = |general| Buffers::new(table, general);
    Ok(match (name, room.disk) {
        (Name::Colcache, _) => Box::new(colcache(room)?),
        (Name::LiquidCache, _) => Box::new(liquid::Liquid::new(table, room)?),
        (Name::QuickCache, None) => pair(Plain, stores::quick_cache(memory, entries, shards)?),
        (Name::QuickCacheLz4, None) => {
            pair(buffers(General::Lz4)?, stores::quick_cache(memory, entries, shards)?)
        }
        (Name::QuickCacheVortex, None) => {
            pair(Vortex::new(table)?, stores::quick_cache(memory, entries, shards)?)
        }
        (Name::Moka, None) => pair(Plain, stores::moka(memory)),
        (Name::Foyer, None) => pair(Plain, stores::foyer(memory, shards)),
        (Name::Foyer, Some(_)) => pair(buffers(General::None)?, Hybrid::open(room)?),
        (Name::FoyerLz4, Some(_)) => pair(buffers(General::Lz4)?, Hybrid::open(room)?),
        (Name::NoCache, _) => Box::new(NoCache),
        (Name::Plain, _) => Box::new(Limit(vec![OnceLock::new(); entries])),
        _ => bail!("{name} does not scan"),
    })
}

pub fn colcache<K>(room: Room<'_>) -> Result<colcache::Cache<K>> {
    let builder = colcache::Cache::builder().memory(room.memory);
    Ok(match room.disk {
        Some(bytes) => builder.disk(room.dir, bytes as u64).build()?,
        None => builder.build()?,
    })
}

impl Scanner for colcache::Cache<usize> {
    fn sum(&self, table: &Table, id: usize) -> Result<u64> {
        Ok(chunk::sum(&self.get_or_load(&id, || table.decode(id))?.to_arrow()?))
    }

    fn settle(&self) {
        self.flush();
    }

    fn add_own_figures(&self, figures: &mut Figures) {
        figures.add("loads_passed", self.stats().loads_passed as f64);
        figures.add("heap_fallbacks", self.stats().heap_fallbacks as f64);
    }
}

struct Pair<C, S> {
    coding: C,
    store: S,
}

impl<C: Coding, S: Store<C::Held>> Scanner for Pair<C, S> {
    fn sum(&self, table: &Table, id: usize) -> Result<u64> {
        if let Some(sum) = self.store.read(id as u64, |held| self.coding.sum(id, held))? {
            return sum;
        }
        let array = table.decode(id)?;
        let sum = chunk::sum(&array);
        self.store.put(id as u64, self.coding.encode(id, array)?);
        Ok(sum)
    }

    fn settle(&self) {
        self.store.settle();
    }
}

struct NoCache;

impl Scanner for NoCache {
    fn sum(&self, table: &Table, id: usize) -> Result<u64> {
        Ok(chunk::sum(&table.decode(id)?))
    }
}

struct Limit(Vec<OnceLock<ArrayRef>>);

impl Scanner for Limit {
    fn sum(&self, table: &Table, id: usize) -> Result<u64> {
        if let Some(array) = self.0[id].get() {
            return Ok(chunk::sum(array));
        }
        let array = Plain.encode(id, table.decode(id)?)?;
        Ok(chunk::sum(self.0[id].get_or_init(|| array)))
    }
}
