//! Trace batch parts: invariants, Parquet, consolidation, and reading through a cache.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use colcache::arrow_array::RecordBatch;
use colcache::bytes::{Buf, Bytes};
use colcache::records::*;
use colcache::{Cache, Error};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;

use crate::records::{Owned, build, numbered, owned};
use crate::support::*;

type Part = BlobTraceBatchPart<u64>;
/// Lower 0, upper 3, since 0, index 0.
const INLINE: &str = "CAISDwoDCgEAEgMKAQMaAwoBAA==";

pub fn part([lower, upper, since]: [u64; 3], updates: Vec<ColumnarRecords>) -> Part {
    let [lower, upper, since] = [lower, upper, since].map(Antichain::from_elem);
    Part { desc: Description::new(lower, upper, since), index: 0, updates }
}

pub fn encode<T: Timestamp>(part: &BlobTraceBatchPart<T>) -> Bytes {
    let mut bytes = Vec::new();
    part.encode(&mut bytes).unwrap();
    bytes.into()
}

/// A file as another writer might make it: unchecked, with dictionaries and Snappy.
pub fn foreign(inline: &str, records: &ColumnarRecords) -> Bytes {
    let entry = KeyValue::new("MZ:inline".into(), inline.to_owned());
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(vec![entry]));
    let batch = RecordBatch::from(records);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).and_then(|()| writer.into_inner()).unwrap().into()
}

#[test]
fn each_invariant_is_named_with_its_record() {
    use Invariant::*;
    let at = |time| vec![build(&[("k", "v", time, 1)])];
    let across = |key, val, time| {
        vec![build(&[("k", "v", 1, 1)]), build::<&str>(&[]), build(&[(key, val, time, 1)])]
    };
    let cases = [
        ([0, 2, 0], across("k", "w", 0), None),
        ([0, 2, 0], vec![], None),
        ([2, 0, 0], vec![], Some((NonEmptyRange, None))),
        ([0, 0, 0], vec![], Some((NonEmptyRange, None))),
        ([1, 2, 0], at(0), Some((NotBelowLower, Some(0)))),
        ([1, 2, 0], at(2), Some((BelowUpperOrSince, Some(0)))),
        ([1, 4, 2], at(4), Some((BelowUpperOrSince, Some(0)))),
        ([1, 2, 2], at(2), None),
        ([1, 2, 4], at(4), None),
        ([1, 2, 4], at(5), Some((BelowUpperOrSince, Some(0)))),
        ([0, 2, 0], across("j", "w", 1), Some((Sorted, Some(1)))),
        ([0, 2, 0], across("k", "v", 0), Some((Sorted, Some(1)))),
        ([0, 2, 0], across("k", "v", 1), Some((Consolidated, Some(1)))),
        ([0, 1, 0], vec![build(&[("k", "v", 0, 0)])], Some((NonZeroDiff, Some(0)))),
        // As stored, the second time is negative.
        ([0, u64::MAX, 0], across("k", "v", 1 << 63), None),
    ];
    for (bounds, updates, expected) in cases {
        let (part, mut bytes) = (part(bounds, updates), Vec::new());
        for outcome in [part.validate(), part.encode(&mut bytes)] {
            let found = outcome.err().map(|error| match error {
                RecordsError::Invalid { invariant, record, .. } => (invariant, record),
                other => panic!("{other}"),
            });
            assert_eq!(found, expected, "{part:?}");
        }
        assert!(if expected.is_some() {
            bytes.is_empty()
        } else {
            Part::decode(&bytes[..]).unwrap() == part
        });
    }
    let message =
        part([1, 2, 0], vec![build(&[("k\n", "v", 0, 7)])]).validate().unwrap_err().to_string();
    assert!(message.contains(r#"below lower: record 0 is (("k\n", "v"), 0, 7)"#), "{message}");
}

#[test]
fn the_file_has_upstreams_layout_and_footer() {
    let mut part = part(
        [0, 3, 0],
        vec![build(&[("a", "x", 1, 1)]), build::<&str>(&[]), build(&[("b", "", 2, -1)])],
    );
    let footer =
        |part: &Part| ParquetMetaDataReader::new().parse_and_finish(&encode(part)).unwrap();
    let inline = |part: &Part| {
        footer(part).file_metadata().key_value_metadata().unwrap()[0].value.clone().unwrap()
    };
    let (metadata, bytes) = (footer(&part), encode(&part));
    assert_eq!(
        (
            inline(&part).as_str(),
            metadata.file_metadata().schema().name(),
            metadata.file_metadata().version()
        ),
        (INLINE, "root", 2)
    );
    assert_eq!(
        metadata.row_groups().iter().map(|group| group.num_rows()).collect::<Vec<_>>(),
        [1, 0, 1]
    );
    assert!(
        metadata.row_group(0).columns().iter().all(
            |column| column.statistics().is_none() && column.dictionary_page_offset().is_none()
        )
    );
    assert_eq!(
        Part::decode(bytes.slice(..9).chain(&bytes[9..50]).chain(bytes.slice(50..))).unwrap(),
        part
    );
    assert!(matches!(part.encode(&mut &mut [0; 100][..]), Err(RecordsError::Cache(Error::Io(_)))));

    part = Part {
        desc: Description::new(Antichain::from_elem(5), Antichain::new(), Antichain::from_elem(7)),
        index: 1,
        updates: vec![],
    };
    assert_eq!((inline(&part).as_str(), part.key_lower()), ("CAISDAoDCgEFEgAaAwoBBxgB", &b""[..]));
    assert_eq!(Part::decode(encode(&part)).unwrap(), part);
}

#[test]
fn decoding_accepts_what_upstream_does_and_refuses_the_rest_by_name() {
    let unsorted = build(&[("z", "", 1, 1), ("a", "", 2, 1), ("a", "", 2, -1)]);
    let decoded = Part::decode(foreign(INLINE, &unsorted)).unwrap();
    assert!(
        decoded.updates == [unsorted.clone()]
            && decoded.key_lower() == b"a"
            && decoded.validate().is_err()
    );
    // The footer of early 2022, with lower 0, upper 5 and since 25.
    assert_eq!(
        Part::decode(foreign("EhMSDwoDCgEAEgMKAQUaAwoBGSgC", &numbered(1))).unwrap().desc,
        part([0, 5, 25], vec![]).desc
    );
    let repeats = build(&vec![("k", "v", 1, 1); 200_000]);
    assert_eq!(Part::decode(foreign(INLINE, &repeats)).unwrap().updates, [repeats]);

    let varied = build(
        &(0..30_000)
            .map(|row| (format!("{}", row * row % 701), format!("{}", row / 900), row % 3, 1))
            .collect::<Vec<_>>(),
    );
    let (uncached, _) = open(&cache(0), &foreign(INLINE, &varied));
    assert!(
        owned(
            &uncached.chunks().map(|chunk| chunk.unwrap().records().unwrap()).collect::<Vec<_>>()
        ) == owned([&varied])
    );

    let cases = [
        (foreign(INLINE, &build(&[("k", "", 3, 1)])), "below upper"),
        (foreign(INLINE, &build(&[("k", "", 0, 0)])), "not be zero"),
        (foreign("CAI=", &unsorted), "must not be empty"),
        (foreign("CAM=", &unsorted), "format 3"),
        (foreign("not base64", &unsorted), "MZ:inline"),
        (foreign("////", &unsorted), "MZ:inline"),
        (Bytes::from("PAR1"), "not a Parquet file"),
    ];
    for (bytes, cause) in cases {
        assert!(Part::decode(bytes).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn consolidation_agrees_with_a_map() {
    for (seed, len) in
        (0..60).map(|seed| (seed, 1 << (seed % 13))).chain([(60, 0), (61, 150_000), (62, 150_000)])
    {
        let mut random = fastrand::Rng::with_seed(seed);
        let (shared, longest) = (noise(random.usize(..30), seed), random.usize(1..20));
        let bytes = |random: &mut fastrand::Rng| {
            let own = (0..random.usize(..longest))
                .map(|_| if random.u8(..) < 200 { 0 } else { [1, 0xff][random.usize(..2)] })
                .collect::<Vec<_>>();
            [&shared[..], &own].concat()
        };
        let record = |_| {
            (
                bytes(&mut random),
                bytes(&mut random),
                [0, 1, 256, 1 << 63][random.usize(..4)],
                random.i64(-1..2),
            )
        };
        let records: Vec<Owned> = (0..len).map(record).collect();
        let mut sums = BTreeMap::<_, i64>::new();
        records
            .iter()
            .for_each(|(key, val, time, diff)| *sums.entry((key, val, time)).or_default() += diff);
        let expected: Vec<_> = sums
            .into_iter()
            .filter(|&(_, sum)| sum != 0)
            .map(|((key, val, time), sum)| (key.clone(), val.clone(), *time, sum))
            .collect();

        let batches: Vec<_> = records.chunks(len / 3 + 1).map(build).collect();
        let consolidated =
            Part::consolidated(part([0, u64::MAX, 0], vec![]).desc, 4, &batches).unwrap();
        assert!(
            owned(&consolidated.updates) == expected && consolidated.updates.len() <= 1,
            "seed {seed}"
        );
        assert_eq!(Part::decode(encode(&consolidated)).unwrap(), consolidated);
    }
    let consolidate =
        |records| Part::consolidated(part([0, 3, 0], vec![]).desc, 0, &[build(records)]);
    assert!(matches!(
        consolidate(&[("k", "", 0, i64::MAX), ("k", "", 0, 1)]),
        Err(RecordsError::DiffOverflow(_))
    ));
    assert!(consolidate(&[("k", "", 0, i64::MAX), ("k", "", 0, 1), ("k", "", 0, -1)]).is_ok());
    assert!(matches!(consolidate(&[("k", "", 3, 1)]), Err(RecordsError::Invalid { .. })));
}

/// Ordered by both halves at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Pair(u32, u32);

impl Codec64 for Pair {
    fn encode(&self) -> [u8; 8] {
        (u64::from(self.0) << 32 | u64::from(self.1)).encode()
    }
    fn decode(bytes: [u8; 8]) -> Self {
        Self((u64::decode(bytes) >> 32) as u32, u64::decode(bytes) as u32)
    }
}

impl Timestamp for Pair {
    fn minimum() -> Self {
        Self(0, 0)
    }
    fn less_equal(&self, other: &Self) -> bool {
        self.0 <= other.0 && self.1 <= other.1
    }
    fn join(&self, other: &Self) -> Self {
        Self(self.0.max(other.0), self.1.max(other.1))
    }
    fn meet(&self, other: &Self) -> Self {
        Self(self.0.min(other.0), self.1.min(other.1))
    }
}

#[test]
fn a_frontier_or_an_expansion_past_its_limit_is_refused() {
    let encode_with = |times: u32| {
        let since = (0..times).map(|time| Pair(time, times - time)).collect();
        let desc = Description::new(Antichain::from_elem(Pair(0, 0)), Antichain::new(), since);
        let mut bytes = Vec::new();
        BlobTraceBatchPart { desc, index: 0, updates: vec![] }.encode(&mut bytes).map(|()| bytes)
    };
    let widest = BlobTraceBatchPart::<Pair>::decode(&encode_with(4096).unwrap()[..]).unwrap();
    assert_eq!(widest.desc.since().elements().len(), 4096);
    assert!(matches!(
        encode_with(4097),
        Err(RecordsError::Cache(Error::TooLarge { actual: 4097, limit: 4096, .. }))
    ));

    let key = "k".repeat(16 * KIB);
    let decode = |rows| Part::decode(foreign(INLINE, &build(&vec![(&*key, "", 1, 1); rows])));
    assert_eq!(decode(4000).unwrap().updates[0].len(), 4000);
    assert!(matches!(decode(5000), Err(RecordsError::Cache(Error::TooLarge { .. }))));
}

#[test]
fn partially_ordered_times_advance_to_a_frontier() {
    assert_eq!(Antichain::from_iter([5u64, 3, 4]), Antichain::from_elem(3));
    let since = Antichain::from_iter([Pair(1, 3), Pair(3, 3), Pair(2, 1)]);
    assert_eq!(since, Antichain::from_iter([Pair(2, 1), Pair(1, 3)]));
    let records = build(
        &[Pair(0, 0), Pair(0, 5), Pair(4, 0)].map(|time| ("k", "", u64::decode(time.encode()), 1)),
    );
    let desc = Description::new(Antichain::from_elem(Pair(0, 0)), Antichain::new(), since);
    let part = BlobTraceBatchPart::<Pair>::decode(encode(&BlobTraceBatchPart {
        desc,
        index: 0,
        updates: vec![records],
    }))
    .unwrap();
    let times_at = |time| {
        part.read_at(&time)
            .map(|seen| seen[0].iter().map(|(_, time, _)| Pair::decode(time)).collect::<Vec<_>>())
    };
    assert_eq!(times_at(Pair(1, 9)).unwrap(), [Pair(1, 1), Pair(1, 5)]);
    assert_eq!(times_at(Pair(4, 1)).unwrap(), [Pair(1, 1), Pair(4, 1)]);
    assert!(matches!(times_at(Pair(1, 2)), Err(RecordsError::BeforeSince { .. })));
}

/// Opens a part, and counts how often its bytes are fetched.
fn open(cache: &Cache<u64>, bytes: &Bytes) -> (CachedPart<u64>, Arc<AtomicUsize>) {
    let (bytes, fetches) = (bytes.clone(), Arc::new(AtomicUsize::new(0)));
    let counter = fetches.clone();
    let fetch = move || {
        Ok::<_, Error>(bytes.clone()).inspect(|_| _ = counter.fetch_add(1, Ordering::Relaxed))
    };
    (CachedPart::open(cache, "part", 1, fetch).unwrap(), fetches)
}

#[test]
fn a_cached_part_reads_the_same_at_any_budget_and_fetches_once_a_read() {
    let records = owned([&numbered(50_000)]);
    let part = part(
        [0, 10, 4],
        vec![build(&records[..30_000]), build::<&str>(&[]), build(&records[30_000..])],
    );
    for budget in [0, MIB, 64 * MIB] {
        let cache = cache(budget);
        let (cached, fetches) = open(&cache, &encode(&part));
        assert_eq!((cached.desc(), cached.len()), (&part.desc, 50_000));
        let chunks: Vec<_> =
            cached.chunks().map(|chunk| chunk.unwrap().records().unwrap()).collect();
        assert!(owned(&chunks) == records);
        drop(chunks);
        assert_eq!(
            cached.times_and_diffs().map(|chunk| chunk.unwrap().0.iter().sum::<i64>()).sum::<i64>(),
            45 * 5000
        );

        let expected: Vec<_> = records
            .iter()
            .filter(|record| record.2 <= 6)
            .map(|(k, v, time, d)| (k.clone(), v.clone(), *time.max(&4), *d))
            .collect();
        assert!(owned(&part.read_at(&6).unwrap()) == expected);
        assert!(
            owned(&cached.read_at(&6).unwrap().map(Result::unwrap).collect::<Vec<_>>()) == expected
        );
        assert!(
            part.read_at(&3).is_err()
                && cached.read_at(&3).is_err()
                && cached.lookup(b"", &3).is_err()
        );
        assert!(fetches.load(Ordering::Relaxed) <= if budget == 64 * MIB { 1 } else { 4 });
        assert!(budget < 64 * MIB || open(&cache, &Bytes::new()).1.load(Ordering::Relaxed) == 0);
        cached.invalidate().unwrap();
        assert_eq!(cache.stats().entries, 0);
    }
}

#[test]
fn a_lookup_reads_only_the_chunks_whose_bounds_can_hold_the_key() {
    // Three chunks, out of order, with one key in the first and the last.
    let long = "x".repeat(100);
    let key = |row: u64| format!("{}{row:05}", ["m", "a", &long][row as usize / 8192]);
    let mut records: Vec<_> = (0..3 * 8192).map(|row| (key(row), String::new(), 1, 1)).collect();
    records.push(("m00007".into(), "again".into(), 2, 1));
    let cache = cache(64 * MIB);
    let (cached, _) = open(&cache, &foreign(INLINE, &build(&records)));
    let look_up = |key: &str, time| {
        let before = cache.stats().hits();
        (owned(&cached.lookup(key.as_bytes(), &time).unwrap()).len(), cache.stats().hits() - before)
    };
    assert_eq!(
        [look_up("m00007", 2), look_up("m00007", 1), look_up("a08200", 2)],
        [(2, 8), (1, 8), (1, 4)]
    );
    assert_eq!(
        [look_up("b", 2), look_up("a08200x", 2), look_up(&key(20_000), 2)],
        [(0, 0), (0, 1), (1, 4)]
    );
}

#[test]
fn a_failed_fetch_and_bad_bytes_keep_their_errors() {
    let open = |fetched: fn() -> Result<Bytes, &'static str>| {
        CachedPart::<u64>::open(&cache(MIB), "part", 1, fetched).unwrap_err()
    };
    assert!(
        matches!(open(|| Err("gone")), RecordsError::Cache(Error::Load(cause)) if cause.to_string() == "gone")
    );
    assert!(matches!(open(|| Ok(Bytes::new())), RecordsError::Malformed(_)));
}

#[test]
fn a_small_file_may_not_expand_without_bound() {
    use parquet::file::metadata::ParquetMetaDataReader;
    use parquet::file::properties::WriterProperties;
    let repeated = |batches: usize| {
        let value = "v".repeat(10_000);
        let records = crate::records::build(&[("k", &value[..], 1, 1); 1000]);
        let [lower, upper, since] = [0u64, 2, 0].map(Antichain::from_elem);
        let empty = BlobTraceBatchPart {
            desc: Description::new(lower, upper, since),
            index: 0,
            updates: vec![],
        };
        let ours = ParquetMetaDataReader::new().parse_and_finish(&encode(&empty)).unwrap();
        let properties = WriterProperties::builder()
            .set_key_value_metadata(ours.file_metadata().key_value_metadata().cloned());
        let batch = colcache::arrow_array::RecordBatch::from(&records);
        let mut writer = parquet::arrow::ArrowWriter::try_new(
            Vec::new(),
            batch.schema(),
            Some(properties.build()),
        )
        .unwrap();
        (0..batches).for_each(|_| writer.write(&batch).unwrap());
        BlobTraceBatchPart::<u64>::decode(&writer.into_inner().unwrap()[..])
    };
    assert_eq!(repeated(2).unwrap().updates[0].len(), 2000);
    assert!(repeated(12).unwrap_err().to_string().contains("decoded size"));
}
