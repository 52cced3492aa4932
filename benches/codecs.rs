//! Ratio, encoding speed and decoding speed of the typed cascade beside LZ4 and zstd, on one thread.
//!
//! `cargo bench --features cli --bench codecs -- [--columns] [--views] [FILE.parquet...]`
//!
//! With no file it uses generated columns, one for each kind of encoding.

use std::fs::File;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use colcache::arrow_array::cast::AsArray;
use colcache::arrow_array::*;
use colcache::{Cache, Codec, Compression, Encoding, Fetch};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

const ROWS: usize = 8192;
const MIN_DECODED_BYTES: usize = 100 << 20;

type Columns = Vec<(String, Vec<ArrayRef>)>;

#[derive(Clone, Copy, Default)]
struct Figures {
    plain_bytes: f64,
    stored_bytes: f64,
    encode_nanos: f64,
    decode_nanos: f64,
    encoding: Encoding,
}

fn main() -> Result<()> {
    let (flags, files): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|arg| arg.starts_with("--"));
    let flag = |name: &str| flags.iter().any(|flag| flag == name);
    let mut tables: Vec<_> =
        files.iter().map(|path| Ok((path.as_str(), read(path)?))).collect::<Result<_>>()?;
    if tables.is_empty() {
        tables.push(("generated", generate()));
    }
    let typed = Compression::default().max_consecutive(0);
    let contenders = [
        ("cascade", typed),
        ("lz4", typed.typed(false)),
        ("zstd", typed.typed(false).codec(Codec::Zstd)),
    ];
    for (table, mut columns) in tables {
        if flag("--views") {
            columns.iter_mut().flat_map(|(_, chunks)| chunks).for_each(to_views);
        }
        println!("{table}\n{:24} {:>7} {:>12} {:>12}", "", "ratio", "encode MB/s", "decode GB/s");
        for (contender, compression) in contenders {
            let mut total = Figures::default();
            for (name, chunks) in &columns {
                let figures = measure(chunks, compression)?;
                if contender == "cascade" && (flag("--columns") || files.is_empty()) {
                    print(&format!("  {name}"), figures);
                }
                total.plain_bytes += figures.plain_bytes;
                total.stored_bytes += figures.stored_bytes;
                total.encode_nanos += figures.encode_nanos;
                total.decode_nanos += figures.decode_nanos;
            }
            print(contender, total);
        }
    }
    Ok(())
}

fn print(name: &str, figures: Figures) {
    let Figures { plain_bytes, stored_bytes, encode_nanos, decode_nanos, encoding } = figures;
    let (ratio, encode, decode) =
        (plain_bytes / stored_bytes, 1e3 * plain_bytes / encode_nanos, plain_bytes / decode_nanos);
    let encoding =
        if encoding == Encoding::default() { String::new() } else { encoding.to_string() };
    println!("{name:24} {ratio:7.1} {encode:12.0} {decode:12.1}  {encoding}");
}

fn measure(chunks: &[ArrayRef], compression: Compression) -> Result<Figures> {
    let cache = Cache::<usize>::builder().memory(usize::MAX).compression(compression).build()?;
    let load = |(key, chunk)| cache.get_or_load(&key, || anyhow::Ok(chunk));
    let buffers = chunks.iter().enumerate().map(load).collect::<Result<Vec<_>, _>>()?;
    // Once out of the cache they stay compressed, and each read makes a temporary copy.
    cache.clear()?;

    let mut figures = Figures::default();
    let start = Instant::now();
    for buffer in &buffers {
        let pin = buffer.fetch(Fetch::Compress)?;
        figures.plain_bytes += buffer.plain_len() as f64;
        figures.stored_bytes += pin.len() as f64;
        figures.encoding = figures.encoding | pin.encoding();
    }
    figures.encode_nanos = start.elapsed().as_nanos() as f64;

    let mut times = Vec::new();
    for _ in 0..(MIN_DECODED_BYTES / figures.plain_bytes as usize).clamp(5, 1000) {
        let start = Instant::now();
        buffers
            .iter()
            .try_for_each(|buffer| buffer.to_arrow().map(|array| drop(black_box(array))))?;
        times.push(start.elapsed());
    }
    times.sort();
    figures.decode_nanos = times[times.len() / 2].as_nanos() as f64;
    Ok(figures)
}

fn read(path: &str) -> Result<Columns> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?
        .with_batch_size(ROWS)
        .build()?;
    let mut columns: Columns =
        reader.schema().fields().iter().map(|field| (field.name().clone(), Vec::new())).collect();
    for batch in reader {
        columns
            .iter_mut()
            .zip(batch?.columns())
            .for_each(|((_, chunks), array)| chunks.push(array.clone()));
    }
    Ok(columns)
}

fn to_views(array: &mut ArrayRef) {
    if let Some(strings) = array.as_string_opt::<i32>() {
        *array = Arc::new(StringViewArray::from(strings));
    } else if let Some(bytes) = array.as_binary_opt::<i32>() {
        *array = Arc::new(BinaryViewArray::from(bytes));
    }
}

fn generate() -> Columns {
    fn column<T, A: Array + From<Vec<T>> + 'static>(
        name: &str,
        mut value: impl FnMut(i64) -> T,
    ) -> (String, Vec<ArrayRef>) {
        let chunk = |start: i64| {
            Arc::new(A::from((start..).take(ROWS).map(&mut value).collect())) as ArrayRef
        };
        (name.into(), (0..).step_by(ROWS).take(64).map(chunk).collect())
    }
    fastrand::seed(1);
    let word = |_| (0..fastrand::usize(2..10)).map(|_| fastrand::lowercase()).collect::<String>();
    let words: Vec<_> = (0..2000).map(word).collect();
    let any_word = |among: usize| words[fastrand::usize(..among)].as_str();
    vec![
        column::<_, Int16Array>("small i16", |_| fastrand::i16(0..500)),
        column::<_, Int32Array>("dates", |_| fastrand::i32(8000..11_000)),
        column::<_, Int64Array>("random i64", |_| fastrand::i64(0..1 << 20)),
        column::<_, Int64Array>("sorted i64", |row| row * 1000 + fastrand::i64(0..30)),
        column::<_, Int64Array>("runs of i64", |row| {
            (row / 20).wrapping_mul(0x2545_f491_4f6c_dd1d)
        }),
        column::<_, Int64Array>("few hashes", |_| {
            fastrand::i64(0..200).wrapping_mul(0x2545_f491_4f6c_dd1d)
        }),
        column::<_, Int64Array>("mostly null", |row| (fastrand::u8(..) < 8).then_some(row)),
        column::<_, Decimal128Array>("decimals", |_| fastrand::i128(0..10_000_000)),
        column::<_, Float64Array>("prices as f64", |_| f64::from(fastrand::u32(..100_000)) / 100.0),
        column::<_, StringArray>("few strings", |_| any_word(10)),
        column::<_, StringArray>("many strings", |_| any_word(2000)),
        column::<_, StringArray>("prose", |_| [(); 5].map(|()| any_word(100)).join(" ")),
    ]
}
