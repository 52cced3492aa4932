//! Records and parts beside their baselines: `cargo bench --features records --bench records`.
//!
//! Numbers after `--` replace the counts of records.
//! Keys are `customer-` and nine random digits. Values are some 40 bytes with few distinct ones.

use std::hint::black_box;
use std::time::{Duration, Instant};

use colcache::arrow_array::RecordBatch;
use colcache::arrow_array::cast::AsArray;
use colcache::arrow_array::types::Int64Type;
use colcache::bytes::Bytes;
use colcache::records::*;
use colcache::{Cache, Compression, Fetch};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Encoding;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};

type Part = BlobTraceBatchPart<u64>;
type Owned = (Vec<u8>, Vec<u8>, u64, i64);

/// The median time of `run`. Neither making its input nor dropping its output is timed.
fn time<S, T>(mut prepare: impl FnMut() -> S, mut run: impl FnMut(S) -> T) -> Duration {
    let (mut times, begun) = (Vec::new(), Instant::now());
    while times.len() < 3 || begun.elapsed() < Duration::from_millis(300) {
        let (input, start) = (prepare(), Instant::now());
        let output = black_box(run(input));
        times.push(start.elapsed());
        drop(output);
    }
    times.sort();
    times[times.len() / 2]
}

fn compare<A, B>(
    case: &str,
    mut ours: impl FnMut() -> A,
    baseline: &str,
    mut theirs: impl FnMut() -> B,
) {
    report(case, time(|| (), |()| ours()), baseline, time(|| (), |()| theirs()));
}

fn report(case: &str, ours: Duration, baseline: &str, theirs: Duration) {
    println!(
        "  {case:22} {ours:9.1?}   {baseline:22} {theirs:9.1?}   {:5.2}x",
        theirs.div_duration_f64(ours)
    );
}

fn generate(count: usize) -> ColumnarRecords {
    let (mut random, mut builder) =
        (fastrand::Rng::with_seed(1), ColumnarRecordsBuilder::default());
    for _ in 0..count {
        let key = format!("customer-{:09}", random.usize(..count * 4));
        let val = format!(
            "status={};region={};plan=standard",
            ["open", "shipped", "returned"][random.usize(..3)],
            random.u8(..25)
        );
        assert!(builder.push((
            (key.as_bytes(), val.as_bytes()),
            random.u64(..100).encode(),
            [1i64, 1, -1][random.usize(..3)].encode()
        )));
    }
    builder.finish()
}

#[inline]
fn digest(key: &[u8], val: &[u8], time: i64, diff: i64) -> i64 {
    i64::from(key[key.len() - 1]) + i64::from(val[val.len() - 1]) + time + diff
}

fn digest_records(records: &ColumnarRecords) -> i64 {
    records
        .iter()
        .map(|((key, val), time, diff)| digest(key, val, i64::decode(time), i64::decode(diff)))
        .sum()
}

fn digest_batch(batch: &RecordBatch) -> i64 {
    let [keys, vals] = [0, 1].map(|column| batch.column(column).as_binary::<i32>());
    let [times, diffs] = [2, 3].map(|column| batch.column(column).as_primitive::<Int64Type>());
    (0..batch.num_rows())
        .map(|row| digest(keys.value(row), vals.value(row), times.value(row), diffs.value(row)))
        .sum()
}

fn digest_cached(part: &CachedPart<u64>) -> i64 {
    part.chunks().map(|chunk| digest_records(&chunk.unwrap().records().unwrap())).sum()
}

fn bare_encode(batch: &RecordBatch) -> Vec<u8> {
    let properties = WriterProperties::builder()
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::PLAIN)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_data_page_row_count_limit(usize::MAX)
        .set_max_row_group_row_count(None);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).and_then(|()| writer.into_inner()).unwrap()
}

fn bare_decode(file: &Bytes, batch_size: usize) -> impl Iterator<Item = RecordBatch> {
    ParquetRecordBatchReaderBuilder::try_new(file.clone())
        .unwrap()
        .with_batch_size(batch_size)
        .build()
        .unwrap()
        .map(Result::unwrap)
}

fn sort_and_merge(mut tuples: Vec<Owned>) -> Vec<Owned> {
    tuples.sort_unstable();
    tuples.dedup_by(|next, kept| {
        (&next.0, &next.1, next.2) == (&kept.0, &kept.1, kept.2) && {
            kept.3 += next.3;
            true
        }
    });
    tuples.retain(|tuple| tuple.3 != 0);
    tuples
}

fn main() {
    let asked: Vec<usize> = std::env::args().filter_map(|count| count.parse().ok()).collect();
    for count in if asked.is_empty() { vec![1000, 10_000_000] } else { asked } {
        println!("{count} records");
        let records = [generate(count)];
        let [lower, upper, since] = [0, 100, 0].map(Antichain::from_elem);
        let consolidate = || {
            Part::consolidated(
                Description::new(lower.clone(), upper.clone(), since.clone()),
                0,
                &records,
            )
            .unwrap()
        };
        let tuples = || {
            records[0]
                .iter()
                .map(|((key, val), time, diff)| {
                    (key.to_vec(), val.to_vec(), u64::decode(time), i64::decode(diff))
                })
                .collect()
        };
        report(
            "consolidate",
            time(|| (), |()| consolidate()),
            "sort and merge tuples",
            time(tuples, sort_and_merge),
        );

        let part = consolidate();
        let batch = RecordBatch::from(&part.updates[0]);
        let encode = || {
            let mut file = Vec::new();
            part.encode(&mut file).map(|()| file).unwrap()
        };
        compare("encode", encode, "Parquet crate", || bare_encode(&batch));
        let file = Bytes::from(encode());
        compare(
            "decode",
            || Part::decode(file.clone()).unwrap(),
            "Parquet crate",
            || bare_decode(&file, count).collect::<Vec<_>>(),
        );
        cached_reads(&file, &batch);
    }
}

fn cached_reads(file: &Bytes, batch: &RecordBatch) {
    let cache = Cache::<()>::builder()
        .memory(4 << 30)
        .compression(Compression::default().max_consecutive(0))
        .build()
        .unwrap();
    let bytes = file.clone();
    let cached =
        CachedPart::open(&cache, "part", 1, move || Ok::<_, RecordsError>(bytes.clone())).unwrap();
    assert_eq!(digest_cached(&cached), digest_batch(batch));
    let pinned: Vec<_> = cached.chunks().map(|chunk| chunk.unwrap().records().unwrap()).collect();
    compare(
        "iterate pinned",
        || pinned.iter().map(digest_records).sum::<i64>(),
        "Arrow arrays",
        || digest_batch(batch),
    );
    compare(
        "look up and iterate",
        || digest_cached(&cached),
        "Arrow arrays",
        || digest_batch(batch),
    );
    drop(pinned);

    // Out of the cache's index they stay compressed, and each read decodes into its memory.
    let chunks: Vec<_> = cached.chunks().map(Result::unwrap).collect();
    cached.invalidate().unwrap();
    chunks
        .iter()
        .flat_map(RecordsChunk::buffers)
        .for_each(|buffer| assert!(buffer.fetch(Fetch::Compress).unwrap().is_compressed()));
    let read = || chunks.iter().map(|chunk| digest_records(&chunk.records().unwrap())).sum::<i64>();
    compare("read compressed", read, "decode the part", || {
        digest_records(&Part::decode(file.clone()).unwrap().updates[0])
    });
    compare("read compressed", read, "stream its Parquet", || {
        bare_decode(file, 8192).map(|batch| digest_batch(&batch)).sum::<i64>()
    });
    assert_eq!(cache.stats().decompressions_replaced, 0);
}
