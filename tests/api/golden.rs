//! Bytes that a release wrote must open in every later one.
//!
//! Each file in `tests/golden/buffers` is a compressed buffer, followed by the same one plain.
//! Never rewrite one. For a new case, `COLCACHE_ADD_GOLDEN=1` writes the files that are missing.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use colcache::arrow_array::types::{Int8Type, Int32Type};
use colcache::arrow_array::*;
use colcache::{BufferFactory, Cache, Codec, Compression, Fetch, OffsetLog};

use crate::support::*;

fn cases() -> Vec<(&'static str, Compression, ArrayRef)> {
    let hash = |row: i64| {
        row.wrapping_mul(0x2545_f491_4f6c_dd1d).rotate_left(17).wrapping_mul(0x2545_f491_4f6c_dd1d)
    };
    let pick = move |row: i64, among: i64| hash(row).rem_euclid(among);
    let numbers =
        |value: &dyn Fn(i64) -> i64| Arc::new(Int64Array::from_iter_values((0..1100).map(value)));
    let words = ["ash", "birch", "", "a cedar of some age", "elm", "дуб", "fir", "hazel"];
    let word = move |row: i64| words[pick(row, 8) as usize];
    let prose = || (0..900).map(|row| format!("{} {:x} {}", word(row), hash(row), pick(row, 999)));
    let wide = (0..200).map(|row| i128::from(pick(row, 50)) * 10i128.pow(20));
    let prices = (0..300).map(|row| {
        (row % 7 != 0).then(|| if row == 5 { f64::NAN } else { pick(row, 9999) as f64 / 100.0 })
    });
    let lists = (0..100).map(|row| (row % 3 != 0).then(|| (0..row % 5).map(Some)));
    vec![
        ("lz4", eager().typed(false), numbers(&|row| row % 10)),
        ("zstd", eager().typed(false).codec(Codec::Zstd), numbers(&|row| row % 10)),
        ("constant", eager(), numbers(&|_| -1)),
        ("packed", eager(), numbers(&|row| pick(row, 1 << 40) - 77)),
        ("runs", eager(), numbers(&|row| hash(row / 9 % 12))),
        ("delta", eager(), numbers(&|row| (row * 50 + pick(row, 3)) * 1000)),
        ("planes", eager(), Arc::new(Decimal128Array::from_iter_values(wide))),
        ("decimal", eager(), Arc::new(Float64Array::from_iter(prices))),
        (
            "booleans",
            eager(),
            Arc::new(BooleanArray::from_iter((0..999).map(|row| Some(pick(row, 9) == 0)))),
        ),
        (
            "strings-dictionary",
            eager(),
            Arc::new(StringArray::from_iter_values((0..500).map(word))),
        ),
        ("strings-tokens", eager(), Arc::new(LargeStringArray::from_iter_values(prose()))),
        (
            "strings-zstd",
            eager().codec(Codec::Zstd),
            Arc::new(BinaryArray::from_iter_values(prose().take(100))),
        ),
        ("views", eager(), Arc::new(StringViewArray::from_iter_values(prose().take(200)))),
        (
            "views-dictionary",
            eager(),
            Arc::new(StringViewArray::from_iter_values((0..500).map(word))),
        ),
        ("list", eager(), Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        (
            "dictionary",
            eager(),
            Arc::new((0..100).map(word).collect::<DictionaryArray<Int8Type>>()),
        ),
    ]
}

#[test]
fn stored_buffers_keep_opening() {
    let mut schemes = BTreeSet::new();
    for (name, compression, array) in cases() {
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/golden/buffers/{name}.bin"));
        if env::var_os("COLCACHE_ADD_GOLDEN").is_some() && !path.exists() {
            let buffer = on_heap(compression).create(&array).unwrap();
            let plain = serialize(&buffer);
            buffer.fetch(Fetch::Compress).unwrap();
            fs::write(&path, [serialize(&buffer), plain].concat()).unwrap();
        }
        let mut file = fs::File::open(path).unwrap();
        let [compressed, plain] =
            [(); 2].map(|()| BufferFactory::on_heap().read_from(&mut file).unwrap());
        let encoding = compressed.fetch(Fetch::Original).unwrap().encoding().to_string();
        schemes.extend(encoding.split('+').map(String::from));
        assert_eq!(*compressed.retain().unwrap(), *plain.retain().unwrap(), "{name}");
        assert_eq!(&plain.to_arrow().unwrap(), &array, "{name}");
    }
    let all = [
        "constant",
        "decimal",
        "delta",
        "dictionary",
        "tokens",
        "lz4",
        "packed",
        "planes",
        "runs",
        "scaled",
        "zstd",
    ];
    assert!(all.iter().all(|scheme| schemes.contains(*scheme)), "{schemes:?}");
}

/// `tests/golden/tier-1` is a closed directory: a source whose first version was invalidated, and
/// every case above under its second, with one of them removed.
#[test]
fn a_stored_disk_tier_keeps_opening() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/tier-1");
    let open = |dir: &Path| Cache::<(String, i32)>::builder().disk(dir, 1 << 30).build().unwrap();
    let key = |name: &str| (name.to_owned(), -300);
    if env::var_os("COLCACHE_ADD_GOLDEN").is_some() && !golden.exists() {
        let cache = open(&golden);
        cache.source("t", 1).insert(&key("old"), b"void").unwrap();
        cache.insert(&key("numbers"), [7i32; 1000]).unwrap();
        cases()
            .into_iter()
            .for_each(|(name, _, array)| _ = cache.source("t", 2).insert(&key(name), array));
        cache.close().unwrap();
        let cache = open(&golden);
        cache
            .source("t", 1)
            .invalidate()
            .and_then(|()| cache.source("t", 2).remove(&key("zstd")))
            .unwrap();
    }
    let copy = copy_of(&golden);
    let cache = open(copy.path());
    assert!(cache.source("t", 1).get(&key("old")).is_none());
    assert_eq!(
        cache.get(&key("numbers")).unwrap().retain().unwrap().as_slice::<i32>().unwrap(),
        [7; 1000]
    );
    for (name, _, array) in cases() {
        let found = cache.source("t", 2).get(&key(name)).map(|found| found.to_arrow().unwrap());
        assert_eq!(found, (name != "zstd").then_some(array), "{name}");
    }
}

/// `tests/golden/log-unclosed` was copied from under its writer, after a sync of two entries.
#[test]
fn a_log_that_was_not_closed_keeps_opening() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/log-unclosed");
    if env::var_os("COLCACHE_ADD_GOLDEN").is_some() && !golden.exists() {
        let dir = tempfile::tempdir().unwrap();
        let log = OffsetLog::open(&dir).unwrap();
        log.append_batch(&["one", "two"])
            .and_then(|_| log.null(0))
            .and_then(|()| log.append("three"))
            .unwrap();
        copy_into(dir.path(), &golden);
    }
    assert_eq!(fs::read(golden.join("jrnl")).unwrap(), [0x40, 0, 0, 0, 0, 0, 0, 2]);
    let copy = copy_of(&golden);
    let payloads: Vec<_> =
        OffsetLog::open(&copy).unwrap().range(..).map(|entry| entry.unwrap().payload).collect();
    assert_eq!(payloads, [None, Some("two".into()), Some("three".into())]);
}

/// `tests/golden/cdc-1` has versions 1 to 5, then a drop before 3, an overwrite of 4, and version 2.
#[cfg(feature = "records")]
#[test]
fn a_stored_change_log_keeps_opening() {
    use colcache::cdc::{CdcStorage, CdcStore, CommitVersion};

    use crate::cdc::commit;
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/cdc-1");
    if env::var_os("COLCACHE_ADD_GOLDEN").is_some() && !golden.exists() {
        let log = CdcStore::durable(&golden, &cache(MIB)).unwrap();
        (1..=5).for_each(|version| log.write(&commit(version, 4)).unwrap());
        log.drop_before(CommitVersion(3))
            .and_then(|_| log.write(&commit(4, 0)))
            .and_then(|()| log.write(&commit(2, 1)))
            .unwrap();
    }
    let found = CdcStore::durable(copy_of(&golden).path(), &cache(MIB)).unwrap().scan(9).unwrap();
    assert_eq!(found.items, [commit(2, 1), commit(3, 4), commit(4, 0), commit(5, 4)]);
}

/// `tests/golden/part-1` is a part's file, and a disk tier that has cached it.
#[cfg(feature = "records")]
#[test]
fn a_stored_part_and_its_cached_form_keep_opening() {
    use colcache::records::{BlobTraceBatchPart, CachedPart};

    use crate::{parts, records};
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/part-1");
    let part = parts::part([0, 10, 2], vec![records::numbered(100)]);
    if env::var_os("COLCACHE_ADD_GOLDEN").is_some() && !golden.exists() {
        let (cache, bytes) = (crate::disk::open(&golden, 16 * MIB, 16 * MIB), parts::encode(&part));
        fs::write(golden.join("part.parquet"), &bytes).unwrap();
        CachedPart::<u64>::open(&cache, "part", 1, move || Ok::<_, colcache::Error>(bytes.clone()))
            .unwrap();
        cache.close().unwrap();
    }
    assert_eq!(
        BlobTraceBatchPart::decode(&fs::read(golden.join("part.parquet")).unwrap()[..]).unwrap(),
        part
    );
    let copy = copy_of(&golden);
    let cached = CachedPart::<u64>::open(
        &crate::disk::open(copy.path(), 16 * MIB, 16 * MIB),
        "part",
        1,
        || Err("the tier has it"),
    )
    .unwrap();
    assert_eq!(
        (cached.desc(), cached.chunks().next().unwrap().unwrap().records().unwrap()),
        (&part.desc, part.updates[0].clone())
    );
}
