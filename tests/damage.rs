//! Cut and altered parts cause no panic, not even one that is caught, and no large allocation.
//!
//! The panic hook and the allocator are the whole process's, so this is one test in its own binary.
#![cfg(feature = "records")]

use std::alloc::System;
use std::panic;
use std::sync::atomic::{AtomicUsize, Ordering};

use cap::Cap;
use colcache::arrow_array::RecordBatch;
use colcache::records::*;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, 64 << 20);
static PANICS: AtomicUsize = AtomicUsize::new(0);

/// A part as we write it, and as a writer with dictionaries and Snappy would.
fn files() -> [Vec<u8>; 2] {
    let mut records = ColumnarRecordsBuilder::default();
    for row in 0..12u64 {
        assert!(records.push(((&[row as u8; 3], b"value"), (row % 3).encode(), 1i64.encode())));
    }
    let [lower, upper, since] = [0u64, 3, 0].map(Antichain::from_elem);
    let part = BlobTraceBatchPart {
        desc: Description::new(lower, upper, since),
        index: 0,
        updates: vec![records.finish()],
    };
    let (mut ours, batch) = (Vec::new(), RecordBatch::from(&part.updates[0]));
    part.encode(&mut ours).unwrap();

    let inline = KeyValue::new("MZ:inline".into(), "CAISDwoDCgEAEgMKAQMaAwoBAA==".to_owned());
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(vec![inline]));
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    [ours, writer.write(&batch).and_then(|()| writer.into_inner()).unwrap()]
}

#[test]
fn no_damaged_part_panics_or_allocates_much() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        PANICS.fetch_add(1, Ordering::Relaxed);
        report(panic);
    }));
    let decodes = |bytes: &[u8]| {
        BlobTraceBatchPart::<u64>::decode(bytes)
            .is_ok_and(|part| part.key_lower().len() <= bytes.len())
    };
    for file in files() {
        assert!(decodes(&file) && (0..file.len()).all(|len| !decodes(&file[..len])));
        let mut refused = 0;
        for at in 0..file.len() {
            let flips = (0..8).map(|bit| vec![file[at] ^ 1 << bit]);
            // The last two make a size or a count, and a list's length, enormous.
            for patch in flips.chain([
                vec![0],
                vec![0xff],
                vec![0xfe, 0xff, 0xff, 0xff, 0x07],
                vec![0xfc, 0xff, 0xff, 0xff, 0x7f],
            ]) {
                let overwritten =
                    [&file[..at], &patch, file.get(at + patch.len()..).unwrap_or_default()]
                        .concat();
                // The same with the footer's length put right, so that the rest of it still parses.
                let mut inserted = [&file[..at], &patch, &file[at + 1..]].concat();
                let footer_len = inserted.len() - 8;
                inserted[footer_len] = inserted[footer_len].wrapping_add(patch.len() as u8 - 1);
                refused += usize::from(!decodes(&overwritten))
                    + usize::from(patch.len() > 1 && !decodes(&inserted));
            }
        }
        assert!(refused > 3 * file.len());
    }
    assert_eq!(PANICS.load(Ordering::Relaxed), 0);
}
