//! Replays recorded queries in several mixes. Nothing is timed, so it needs no processes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, UInt64Type};
use fastrand::Rng;
use foldhash::HashMap;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::cache::Replay;
use crate::contenders::Name;
use crate::contenders::stores::{self, Store, Weighed};
use crate::job::{self, Figures};
use crate::{Options, queries};

const PEERS: [Name; 4] = [Name::Lru, Name::QuickCache, Name::Moka, Name::Foyer];

struct Traces {
    /// Each query's name and keys, which are numbered from 0.
    queries: Vec<(String, Vec<usize>)>,
    /// Each key's, as first seen.
    sizes: Vec<usize>,
}

pub fn run(options: &Options) -> Result<()> {
    let dir = options.data.as_ref().context("hit-ratio needs --data, a folder of traces")?;
    let traces = Traces::read(dir).with_context(|| dir.display().to_string())?;
    let mut gains = Vec::new();
    for (mix, order) in traces.mixes(options.seed) {
        let keys: Vec<_> =
            order.iter().flat_map(|&query| &traces.queries[query].1).copied().collect();
        let mut distinct = keys.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let distinct_bytes: usize = distinct.iter().map(|&key| traces.sizes[key]).sum();
        for percent in [10, 25, 50] {
            let mix_at =
                Mix { keys: &keys, sizes: &traces.sizes, capacity: distinct_bytes * percent / 100 };
            let mut ratios = Vec::new();
            for name in [&[Name::Colcache, Name::Belady][..], &PEERS].concat() {
                if options.has(name) {
                    let mut figures = Figures::default();
                    ratios.push(mix_at.hit_ratio(name, distinct.len())?);
                    figures.add("hit_ratio", ratios[ratios.len() - 1]);
                    job::print(options, &name.to_string(), &format!("{percent}%/{mix}"), &figures)?;
                }
            }
            if let (true, [ours, belady, peers @ ..]) = (options.only.is_empty(), &ratios[..]) {
                let best = peers.iter().copied().fold(0.0, f64::max);
                gains.extend((*belady > best).then(|| (ours - best) / (belady - best)));
            }
        }
    }
    if gains.is_empty() {
        return Ok(());
    }
    let mut figures = Figures::default();
    figures.add("way_to_belady", gains.iter().sum::<f64>() / gains.len() as f64);
    job::print(options, &Name::Colcache.to_string(), "mean", &figures)
}

impl Traces {
    fn read(dir: &Path) -> Result<Self> {
        let mut paths =
            fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "parquet"));
        ensure!(!paths.is_empty(), "no Parquet files are there");
        // So that q2 comes before q10.
        paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        let (mut numbers, mut sizes, mut queries) = (HashMap::default(), Vec::new(), Vec::new());
        for path in paths {
            let mut keys = Vec::new();
            for batch in ParquetRecordBatchReaderBuilder::try_new(File::open(&path)?)?.build()? {
                let batch = batch?;
                for (id, size) in numbers_in(&batch, "entry_id")?
                    .into_iter()
                    .zip(numbers_in(&batch, "entry_size")?)
                {
                    keys.push(*numbers.entry(id).or_insert_with(|| {
                        sizes.push(size.max(1) as usize);
                        sizes.len() - 1
                    }));
                }
            }
            queries.push((path.file_stem().unwrap_or_default().display().to_string(), keys));
        }
        Ok(Self { queries, sizes })
    }

    fn mixes(&self, seed: u64) -> [(String, Vec<usize>); 5] {
        let (random, count) = (&mut Rng::with_seed(seed), self.queries.len());
        let shuffled = |random: &mut Rng| {
            let mut order: Vec<_> = (0..count).collect();
            random.shuffle(&mut order);
            order
        };
        let phase = |random: &mut Rng| {
            let chosen = shuffled(random);
            (0..40).map(|_| chosen[random.usize(..count.min(6))]).collect::<Vec<_>>()
        };
        let by_rank = shuffled(random);
        let looped = self.queries.iter().position(|(name, _)| name == "q22").unwrap_or(0);
        [
            ("in-order".into(), (0..4).flat_map(|_| 0..count).collect()),
            ("shuffled".into(), (0..4).flat_map(|_| shuffled(random)).collect()),
            ("zipf".into(), (0..160).map(|_| by_rank[queries::zipf(random, count)]).collect()),
            ("phases".into(), (0..4).flat_map(|_| phase(random)).collect()),
            (self.queries[looped].0.clone(), vec![looped; 20]),
        ]
    }
}

fn numbers_in(batch: &RecordBatch, column: &str) -> Result<Vec<u64>> {
    let column = batch.column_by_name(column).with_context(|| format!("a trace lacks {column}"))?;
    Ok(cast(column, &DataType::UInt64)?.as_primitive::<UInt64Type>().values().to_vec())
}

#[derive(Clone)]
struct Size(usize);

impl Weighed for Size {
    fn bytes(&self) -> usize {
        self.0
    }
}

struct Mix<'a> {
    keys: &'a [usize],
    sizes: &'a [usize],
    capacity: usize,
}

impl Mix<'_> {
    fn hit_ratio(&self, name: Name, distinct_keys: usize) -> Result<f64> {
        Ok(match name {
            Name::QuickCache => {
                self.of_store(stores::quick_cache(self.capacity, distinct_keys, 1)?)
            }
            Name::Moka => self.of_store(stores::moka(self.capacity)),
            Name::Foyer => {
                self.of_store(stores::foyer_with(self.capacity, 1, foyer::S3FifoConfig::default()))
            }
            Name::Lru => self.evicting_lowest(|turn| turn),
            Name::Belady => {
                let (mut upcoming, end) = (vec![None; self.sizes.len()], self.keys.len());
                let mut until_end = vec![0; end];
                for (turn, &key) in self.keys.iter().enumerate().rev() {
                    until_end[turn] = 2 * end - upcoming[key].replace(turn).unwrap_or(end + turn);
                }
                self.evicting_lowest(|turn| until_end[turn])
            }
            _ => {
                let mut ours = Replay::new(self.capacity);
                self.replay(|_, key| ours.request(key as u64, self.sizes[key]))
            }
        })
    }

    /// The share of the bytes that hit, leaving out the first quarter of the requests.
    fn replay(&self, mut request: impl FnMut(usize, usize) -> bool) -> f64 {
        let mut run = |turns: Range<usize>| {
            turns.fold((0, 0), |(hit, all), turn| {
                let key = self.keys[turn];
                (hit + usize::from(request(turn, key)) * self.sizes[key], all + self.sizes[key])
            })
        };
        run(0..self.keys.len() / 4);
        let (hit, all) = run(self.keys.len() / 4..self.keys.len());
        hit as f64 / all.max(1) as f64
    }

    fn of_store(&self, store: impl Store<Size>) -> f64 {
        self.replay(|_, key| {
            let hit = matches!(store.read(key as u64, |_| ()), Ok(Some(())));
            if !hit {
                store.put(key as u64, Size(self.sizes[key]));
                // Otherwise moka holds more than its capacity.
                store.settle();
            }
            hit
        })
    }

    /// Each request gives its key a rank that no other has.
    fn evicting_lowest(&self, rank_at: impl Fn(usize) -> usize) -> f64 {
        let (mut by_rank, mut ranks, mut used) = (BTreeMap::new(), vec![None; self.sizes.len()], 0);
        self.replay(|turn, key| {
            let hit =
                ranks[key].replace(rank_at(turn)).and_then(|old| by_rank.remove(&old)).is_some();
            by_rank.insert(rank_at(turn), key);
            used += if hit { 0 } else { self.sizes[key] };
            while used > self.capacity
                && let Some((_, victim)) = by_rank.pop_first()
            {
                ranks[victim] = None;
                used -= self.sizes[victim];
            }
            hit
        })
    }
}
