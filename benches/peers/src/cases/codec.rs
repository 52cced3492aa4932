//! The whole table through each codec, on one thread.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::median;
use crate::chunk;
use crate::contenders::Name;
use crate::contenders::codings::{Buffers, Coding, Colcache, General, Parquet};
use crate::contenders::liquid::Transcoder;
use crate::contenders::vortex::Vortex;
use crate::job::{Figures, Job};
use crate::memory::heap_in_use;
use crate::table::{Strings, Table};

const DECODING_ROUNDS: usize = 7;

pub fn measure(job: &Job, strings: Strings) -> Result<Figures> {
    let table = &Table::open(&job.scratch, strings)?;
    match job.contender {
        Name::Colcache => of_coding(table, Colcache::new()?),
        Name::Vortex => of_coding(table, Vortex::new(table)?),
        Name::Lz4 => of_coding(table, Buffers::new(table, General::Lz4)?),
        Name::Zstd => of_coding(table, Buffers::new(table, General::Zstd)?),
        Name::Parquet => of_coding(table, Parquet(strings)),
        Name::LiquidCache => {
            let liquid = Transcoder::new(table)?;
            time(
                table,
                |id| liquid.load(id),
                |id, array| Ok(liquid.encode(id, &array)),
                |_, held| Ok(Transcoder::decode(held)),
                Transcoder::is_same,
                heap_in_use,
            )
        }
        other => bail!("{other} is not a codec"),
    }
}

fn of_coding(table: &Table, coding: impl Coding) -> Result<Figures> {
    time(
        table,
        |id| table.decode(id),
        |id, array| coding.encode(id, array),
        |id, held| coding.decode(id, held),
        chunk::is_same,
        || heap_in_use() + coding.off_heap_bytes(),
    )
}

fn time<Array, Held>(
    table: &Table,
    load: impl Fn(usize) -> Result<Array>,
    encode: impl Fn(usize, Array) -> Result<Held>,
    decode: impl Fn(usize, &Held) -> Result<Array>,
    is_same: impl Fn(&Array, &Array) -> bool,
    memory: impl Fn() -> usize,
) -> Result<Figures> {
    let mut all = Vec::with_capacity(table.chunk_count());
    let (memory_before, mut encoding) = (memory(), Duration::ZERO);
    for id in 0..table.chunk_count() {
        let (array, start) = (load(id)?, Instant::now());
        all.push(encode(id, array)?);
        encoding += start.elapsed();
    }
    let held_bytes = memory().saturating_sub(memory_before).max(1);

    let mut figures = Figures::default();
    for (id, held) in all.iter().enumerate() {
        figures.wrong_sums += u64::from(!is_same(&decode(id, held)?, &load(id)?));
    }
    let decode_all = |_| {
        let start = Instant::now();
        all.iter()
            .enumerate()
            .try_for_each(|(id, held)| decode(id, held).map(|array| drop(black_box(array))))?;
        Ok(start.elapsed().as_secs_f64())
    };
    let decoding = median((0..DECODING_ROUNDS).map(decode_all).collect::<Result<_>>()?);

    let bytes = table.bytes() as f64;
    figures.add("ratio", bytes / held_bytes as f64);
    figures.add("encode_mb_per_s", bytes / 1e6 / encoding.as_secs_f64());
    figures.add("decode_gb_per_s", bytes / 1e9 / decoding);
    Ok(figures)
}
