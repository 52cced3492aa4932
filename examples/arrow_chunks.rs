//! Scans a column that is four times the cache's budget: `cargo run --release --example arrow_chunks`.
//!
//! The first pass only fills the cache, the second compresses, and from the third on all of it hits.

use std::convert::Infallible;

use colcache::Cache;
use colcache::arrow_array::Int64Array;
use colcache::arrow_array::cast::AsArray;
use colcache::arrow_array::types::Int64Type;

const CHUNKS: u32 = 2000;

/// Stands in for decoding a chunk of a file.
fn read_chunk(chunk: u32) -> Result<Int64Array, Infallible> {
    Ok((0..8192).map(|row| Some((i64::from(chunk) + row * 7) % 1000)).collect())
}

fn main() -> colcache::Result<()> {
    let cache: Cache<u32> = Cache::builder().memory(32 << 20).build()?;
    let file = cache.source("s3://bucket/t/0.parquet", "etag-1");
    for pass in 1..=4 {
        let (hits_before, mut sum) = (cache.stats().hits(), 0);
        for chunk in 0..CHUNKS {
            let array = file.get_or_load(&chunk, || read_chunk(chunk))?.to_arrow()?;
            sum += array.as_primitive::<Int64Type>().values().iter().sum::<i64>();
        }
        println!("pass {pass}: sum {sum}, {} of {CHUNKS} hit", cache.stats().hits() - hits_before);
    }
    println!("{}", cache.stats());
    Ok(())
}
