//! Columnar records, their message, their batch and their chunks.

use std::sync::Arc;

use colcache::arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray};
use colcache::records::*;
use colcache::{BufferFactory, Fetch};

use crate::support::*;

pub type Owned = (Vec<u8>, Vec<u8>, u64, i64);

pub fn build<K: AsRef<[u8]>>(records: &[(K, K, u64, i64)]) -> ColumnarRecords {
    let mut builder = ColumnarRecordsBuilder::default();
    for (key, val, time, diff) in records {
        assert!(builder.push(((key.as_ref(), val.as_ref()), time.encode(), diff.encode())));
    }
    builder.finish()
}

pub fn owned<'a>(updates: impl IntoIterator<Item = &'a ColumnarRecords>) -> Vec<Owned> {
    let own = |((key, val), time, diff): Record<'_>| {
        (key.to_vec(), val.to_vec(), u64::decode(time), i64::decode(diff))
    };
    updates.into_iter().flatten().map(own).collect()
}

pub fn numbered(records: u64) -> ColumnarRecords {
    build(
        &(0..records)
            .map(|row| (format!("key-{row:08}"), format!("val-{}", row % 7), row % 10, 1))
            .collect::<Vec<_>>(),
    )
}

fn sample() -> ColumnarRecords {
    build(&[("a", "x", 1, 1), ("bc", "", 2, -1)])
}

#[test]
fn records_keep_their_order_and_their_oddities() {
    let given = [("z", "", u64::MAX, 0), ("", "", 0, i64::MIN), ("z", "", u64::MAX, 0)];
    let records = build(&given);
    assert_eq!(
        owned([&records]),
        given.map(|(key, val, time, diff)| (key.into(), val.into(), time, diff))
    );
    assert_eq!((records.len(), records.goodbytes(), records.get(3)), (3, 50, None));
    let mut iter = records.iter();
    assert_eq!((iter.next(), iter.len()), (records.get(0), 2));
    assert!(records.clone().get(0).unwrap().0.0.as_ptr() == records.get(0).unwrap().0.0.as_ptr());
    assert!(records == build(&given) && records != build(&[given[1], given[0], given[2]]));
}

#[test]
fn the_builder_refuses_what_would_not_fit_and_stays_usable() {
    let mut builder = ColumnarRecordsBuilder::default();
    assert!(builder.push(((b"ab", b""), [0; 8], [0; 8])));
    assert_eq!([16, 17].map(|limit| builder.can_fit(b"cde", b"", limit)), [false, true]);
    assert_eq!([21, 22].map(|limit| builder.can_fit(b"", &[0; 10], limit)), [false, true]);
    // Never touched, so it takes no memory.
    let huge = vec![0; KEY_VAL_DATA_MAX_LEN - 13];
    assert!(
        !builder.push(((&huge, b""), [0; 8], [0; 8]))
            && builder.push(((b"c", b"d"), [0; 8], [0; 8]))
    );
    assert_eq!(builder.finish(), build(&[("ab", "", 0, 0), ("c", "d", 0, 0)]));
    assert_eq!(ColumnarRecordsBuilder::columnar_record_size(3, 5), 32);
}

#[test]
fn the_message_has_upstreams_bytes() {
    let bytes = b"\x08\x02\x12\x03\0\x01\x03\x1a\x03abc\x22\x03\0\x01\x01\x2a\x01x\x32\x02\x01\x02\x3a\x0b\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    for (records, bytes) in [(sample(), &bytes[..]), (build::<&str>(&[]), b"\x12\x01\0\x22\x01\0")]
    {
        assert_eq!(records.into_proto().to_bytes(), bytes);
        assert_eq!(
            ColumnarRecords::from_proto(ProtoColumnarRecords::from_bytes(bytes).unwrap()).unwrap(),
            records
        );
    }
}

#[test]
fn a_message_is_checked_at_the_door() {
    type Harm = fn(&mut ProtoColumnarRecords);
    let cases: [(Harm, &str); 7] = [
        (|proto| *proto = Default::default(), "key offsets number 0"),
        (|proto| proto.len = u64::MAX, "key offsets number 3"),
        (|proto| proto.key_offsets[0] = 1, "start at 1"),
        (|proto| proto.key_offsets[1] = -1, "key offsets go backwards"),
        (|proto| proto.val_offsets[1] = 9, "value offsets go backwards"),
        (|proto| proto.val_data.clear(), "end at 1, in 0 bytes"),
        (|proto| proto.diffs.push(1), "number [2, 2, 2, 3]"),
    ];
    for (harm, cause) in cases {
        let mut proto = sample().into_proto();
        harm(&mut proto);
        assert!(
            ColumnarRecords::from_proto(proto).unwrap_err().to_string().contains(cause),
            "{cause}"
        );
    }
    let read = |bytes: Vec<u8>| {
        Some(owned([&ColumnarRecords::from_proto(
            ProtoColumnarRecords::from_bytes(&bytes[..]).ok()?,
        )
        .ok()?]))
    };
    let survivors = damaged(&numbered(5).into_proto().to_bytes(), 20_000).filter_map(read).count();
    assert!((1000..19_000).contains(&survivors));
}

#[test]
fn a_batch_converts_both_ways_even_as_a_slice() {
    let batch = RecordBatch::from(&sample());
    assert_eq!(ColumnarRecords::try_from(&batch).unwrap(), sample());
    let (tail, expected) =
        (ColumnarRecords::try_from(&batch.slice(1, 1)).unwrap(), build(&[("bc", "", 2, -1)]));
    assert_eq!((tail.goodbytes(), tail.into_proto()), (18, expected.into_proto()));

    let (bytes, numbers): (ArrayRef, ArrayRef) =
        (Arc::new(BinaryArray::from_vec(vec![b"x"])), Arc::new(Int64Array::from(vec![1])));
    let (text, null): (ArrayRef, ArrayRef) =
        (Arc::new(StringArray::from(vec!["x"])), Arc::new(Int64Array::from(vec![None])));
    for (names, columns) in [
        ("kvdt", [&bytes, &bytes, &numbers, &numbers]),
        ("kvtd", [&text, &bytes, &numbers, &numbers]),
        ("kvtd", [&bytes, &bytes, &null, &numbers]),
    ] {
        let batch = RecordBatch::try_from_iter(
            names.chars().map(String::from).zip(columns.map(Arc::clone)),
        )
        .unwrap();
        assert!(matches!(ColumnarRecords::try_from(&batch), Err(RecordsError::Malformed(_))));
    }
}

#[test]
fn chunks_are_not_copied_when_plain_and_compress_by_column() {
    let records = numbered(20_000);
    let chunks = records.to_chunks(&on_heap(eager())).unwrap();
    let plain: Vec<_> = chunks.iter().map(|chunk| chunk.records().unwrap()).collect();
    assert_eq!((chunks.len(), owned(&plain)), (3, owned([&records])));
    assert!(
        chunks[1].buffers()[0]
            .retain()
            .unwrap()
            .as_ptr_range()
            .contains(&plain[1].get(0).unwrap().0.0.as_ptr())
    );
    drop(plain);

    let encodings = chunks[0]
        .buffers()
        .each_ref()
        .map(|buffer| buffer.fetch(Fetch::Compress).unwrap().encoding().to_string());
    assert_eq!(encodings[1..], ["dictionary+packed", "packed", "constant"]);
    let (times, diffs) = chunks[0].times_and_diffs().unwrap();
    assert_eq!((times[13], diffs[13]), (3, 1));
    assert_eq!(
        chunks[0].buffers().each_ref().map(|buffer| buffer.compression_state()),
        [0, 0, 1, 1]
    );

    let wide = build(&vec![(vec![], vec![0; 300 * KIB], 0, 1); 10])
        .to_chunks(&BufferFactory::on_heap())
        .unwrap();
    assert_eq!(
        wide.iter().map(|chunk| chunk.records().unwrap().len()).collect::<Vec<_>>(),
        [4, 4, 2]
    );
}
