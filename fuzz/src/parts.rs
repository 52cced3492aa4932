//! Records as protobuf, and parts as Parquet.

use colcache::records::{BlobTraceBatchPart, ColumnarRecords, ProtoColumnarRecords};

pub fn records(input: &[u8]) {
    let Ok(records) = ProtoColumnarRecords::from_bytes(input).and_then(ColumnarRecords::from_proto)
    else {
        return;
    };
    assert_eq!(records.iter().count(), records.len());
    assert_eq!(ColumnarRecords::from_proto(records.into_proto()).unwrap(), records);
}

pub fn part(input: &[u8]) {
    let Ok(part) = BlobTraceBatchPart::<u64>::decode(input) else { return };
    assert!(part.updates.iter().all(|records| records.iter().count() == records.len()));
    _ = part.read_at(&5);
    let mut again = Vec::new();
    if part.encode(&mut again).is_ok() {
        let again = BlobTraceBatchPart::<u64>::decode(&again[..]).unwrap();
        let [old, new] = [&part, &again].map(|part| part.updates.iter().flat_map(|u| u.iter()));
        assert!(old.eq(new) && again.desc == part.desc);
    }
}
