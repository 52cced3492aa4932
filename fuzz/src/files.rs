//! The offset log, and the disk tier's and the change log's entries in it.
//!
//! The last two take a log's `data` file. Their checksums are put right as `docs/formats.md` has
//! them, or no input would get past.

use std::path::Path;
use std::{fs, iter};

use colcache::cdc::{CdcStorage, CdcStore, CommitVersion};
use colcache::records::CachedPart;
use colcache::{Cache, OffsetLog};
use tempfile::tempdir;
use twox_hash::XxHash3_64;

/// The input is a byte with the length of `jrnl`, one with that of `ofst`, and those and `data`.
pub fn log(input: &[u8]) {
    let [journal_len, offsets_len, input @ ..] = input else { return };
    let Some((journal, input)) = input.split_at_checked((journal_len % 17).into()) else { return };
    let Some((offsets, data)) = input.split_at_checked((*offsets_len).into()) else { return };
    let dir = tempdir().unwrap();
    for (name, bytes) in [("jrnl", journal), ("ofst", offsets), ("data", data)] {
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    let entries = |log: &OffsetLog| log.range(..).map(|e| e.unwrap().payload).collect::<Vec<_>>();
    let promised = OffsetLog::open_read_only(&dir).map(|log| entries(&log));
    let Ok(log) = OffsetLog::open(&dir) else {
        // A refusal changes nothing.
        return assert!(promised.is_err() && fs::read(dir.path().join("data")).unwrap() == data);
    };
    let mut expected = promised.unwrap();
    assert_eq!(entries(&log), expected);
    log.append("next").and_then(|_| log.close()).unwrap();
    expected.push(Some("next".into()));
    let log = OffsetLog::open(&dir).unwrap();
    assert!(log.repairs().is_consistent() && entries(&log) == expected);
}

/// Writes the frames of `data` to a new log.
fn write_log(dir: &Path, mut data: &[u8], reseal: impl Fn(u64, &mut [u8])) {
    let frames = iter::from_fn(|| {
        let len = i64::from_be_bytes(data.split_off(..8)?.try_into().ok()?);
        data.split_off(..data.len().min(len.unsigned_abs() as usize)).map(<[u8]>::to_vec)
    });
    let mut entries: Vec<_> = frames.collect();
    (0..).zip(&mut entries).for_each(|(seq, entry)| reseal(seq, entry));
    OffsetLog::open(dir).and_then(|log| log.append_batch(&entries)).unwrap();
}

pub fn disk(input: &[u8]) {
    let dir = tempdir().unwrap();
    let marker = include_bytes!("../../tests/golden/tier-1/colcache.tier");
    fs::write(dir.path().join("colcache.tier"), marker).unwrap();
    write_log(&dir.path().join("colcache-segment-00000001"), input, |seq, entry| {
        let Some((head, rest)) = entry.split_first_chunk_mut::<40>() else { return };
        let key_len = u32::from_le_bytes(head[28..32].try_into().unwrap()) as usize;
        let body = XxHash3_64::oneshot(rest.get(key_len..).unwrap_or_default());
        head[32..].copy_from_slice(&body.to_le_bytes());
        // A body that passes its checksum is trusted if it says that it is a valid array.
        head[9] = if head[9] == 2 { 1 } else { head[9] };
        let own = XxHash3_64::oneshot_with_seed(1 << 32 | seq, &head[8..]);
        head[..8].copy_from_slice(&own.to_le_bytes());
    });
    let cache =
        Cache::<(&str, i32)>::builder().memory(16 << 20).disk(&dir, 1 << 30).build().unwrap();
    // The keys of the golden directories.
    let source = cache.source("t", 2);
    for name in ["numbers", "constant", "runs", "decimal", "booleans", "list", "dictionary"] {
        source
            .get(&(name, -300))
            .or_else(|| cache.get(&(name, -300)))
            .inspect(crate::buffers::read);
    }
    if let Ok(part) = CachedPart::<u64>::open(&cache, "part", 1, || Err("no file")) {
        part.chunks().flatten().for_each(|chunk| _ = chunk.records());
        _ = part.lookup(b"key", &5);
    }
    source.invalidate().unwrap();
}

pub fn change(input: &[u8]) {
    let dir = tempdir().unwrap();
    write_log(&dir.path().join("colcache-cdc-00000001"), input, |_, entry| {
        let Some((head, body)) = entry.split_first_chunk_mut::<26>() else { return };
        head[18..].copy_from_slice(&XxHash3_64::oneshot(body).to_le_bytes());
        let own = XxHash3_64::oneshot(&head[4..]) as u32;
        head[..4].copy_from_slice(&own.to_le_bytes());
    });
    let cache = Cache::<()>::builder().memory(1 << 20).build().unwrap();
    let Ok(log) = CdcStore::durable(&dir, &cache) else { return };
    if let Ok(all) = log.scan(u64::MAX) {
        assert!(all.items.is_sorted_by(|a, b| a.version < b.version));
        assert!(all.items.iter().all(|cdc| log.read(cdc.version).unwrap().as_ref() == Some(cdc)));
    }
    _ = log.drop_before(CommitVersion(4));
}
