//! Tests on public data sets, which are not in the repository.
//!
//! They are ignored unless asked for, and then read the folder that `COLCACHE_TEST_DATA` names.
//! `docs/reliability.md` says what goes in it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use arrow_ipc::reader::FileReader;
use colcache::arrow_array::{ArrayRef, RecordBatch};
use colcache::records::{BlobTraceBatchPart, ColumnarRecords, ProtoColumnarRecords};
use colcache::{Cache, Error, OffsetLog};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use sha2::{Digest, Sha256};

use crate::cli::{run, scan};
use crate::codecs::{Suite, all_codecs};
use crate::log::contents;
use crate::support::*;

pub fn data(name: &str) -> PathBuf {
    Path::new(
        &std::env::var_os("COLCACHE_TEST_DATA").expect("COLCACHE_TEST_DATA names the data folder"),
    )
    .join(name)
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(
            path.extension().is_some_and(|e| e == "parquet" || e == "arrow_file").then_some(path),
        ),
    }
}

/// Each file, with its columns if the Arrow crates can read it.
fn tables() -> Vec<(PathBuf, Option<Vec<ArrayRef>>)> {
    let read = |path: &Path| -> anyhow::Result<Vec<RecordBatch>> {
        Ok(match path.extension().is_some_and(|extension| extension == "parquet") {
            true => ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?
                .with_batch_size(8192)
                .build()?
                .collect::<Result<_, _>>()?,
            false => FileReader::try_new(File::open(path)?, None)?.collect::<Result<_, _>>()?,
        })
    };
    let columns = |path: &Path| {
        Some(read(path).ok()?.iter().flat_map(|batch| batch.columns().to_vec()).collect())
    };
    let paths = ["nano_hits.parquet", "parquet-testing", "arrow-integration"]
        .map(data)
        .into_iter()
        .flat_map(files_under);
    let tables: Vec<_> = paths.map(|path| (path.clone(), columns(&path))).collect();
    assert!(tables.iter().filter(|(_, columns)| columns.is_some()).count() > 80);
    tables
}

#[test]
#[ignore = "needs COLCACHE_TEST_DATA"]
fn every_readable_file_is_verified_at_a_roomy_and_a_tight_budget() {
    for (path, columns) in tables() {
        if columns.is_none() {
            let output = run(&["scan"], &[&path]);
            assert!(
                output.status.code() == Some(1)
                    && output.stderr.split(|&byte| byte == b'\n').count() == 2,
                "{path:?}"
            );
            continue;
        }
        for budget in ["256MiB", "25%", "40KiB"] {
            let report = scan(&["--verify", "--passes", "3", "--budget", budget], &[&path]);
            assert_eq!(report["verified"], true);
            assert!(report["peak_cache_bytes"].as_u64() <= report["budget_bytes"].as_u64());
            assert!(
                budget != "256MiB"
                    || report["logical_bytes"] == 0
                    || report["passes"][2]["hit_rate"] == 1.0
            );
        }
    }
}

#[test]
#[ignore = "needs COLCACHE_TEST_DATA"]
fn every_column_survives_every_codec_and_a_full_cache_with_the_thresholds_off() {
    let columns: Vec<_> =
        tables().into_iter().filter_map(|(_, columns)| columns).flatten().collect();
    let mut suite = Suite::new();
    columns.iter().for_each(|column| suite.check(column));

    for compression in all_codecs() {
        let cache: Cache<usize> =
            Cache::builder().memory(2 * MIB).compression(compression).build().unwrap();
        // Neighbouring columns are read four times over, so that they are worth compressing.
        let keys: Vec<_> = (0..columns.len()).collect();
        for key in keys.chunks(100).flat_map(|neighbours| neighbours.repeat(4)) {
            let column = &columns[key];
            let found =
                cache.get_or_load(&key, || Ok::<_, Error>(column)).unwrap().to_arrow().unwrap();
            found.to_data().validate_full().unwrap();
            assert!(found.to_data() == column.to_data(), "{} changed", column.data_type());
        }
        let stats = cache.stats();
        assert!(
            stats.compressions_replaced > 100
                && stats.compressed_hits > 100
                && stats.evictions > 100,
            "{stats:?}"
        );
    }
}

#[test]
#[ignore = "needs COLCACHE_TEST_DATA"]
fn margarets_logs_read_as_it_reads_them_and_are_written_alike() {
    for name in ["empty", "plain", "altered", "journal-ahead"] {
        let dir = data("offset2").join(name);
        let expected: serde_json::Value =
            serde_json::from_slice(&fs::read(dir.join("expected.json")).unwrap()).unwrap();
        let (original, rewritten) = (copy_of(&dir), tempfile::tempdir().unwrap());
        assert!(run(&["log", "check"], &[original.path()]).status.success());
        let (log, ours) =
            (OffsetLog::open(&original).unwrap(), OffsetLog::open(&rewritten).unwrap());
        assert_eq!(log.seq().map_or(-1, u64::cast_signed), expected["seq"]);

        let offsets: Vec<_> = contents(&dir)[1]
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_be_bytes(word) as usize)
            .collect();
        for (entry, expected) in
            log.range(..).map(Result::unwrap).zip(expected["entries"].as_array().unwrap())
        {
            let digest = entry.payload.as_ref().map(|bytes| hex::encode(Sha256::digest(bytes)));
            let state = if digest.is_some() { "present" } else { "nulled" };
            let length = entry.payload.as_ref().map(|bytes| bytes.len());
            assert_eq!(
                *expected,
                serde_json::json!({"seq": entry.seq, "state": state, "length": length, "sha256": digest})
            );

            // Each goes in as other bytes, and is then replaced or nulled.
            let end =
                offsets.get(entry.seq as usize + 1).copied().unwrap_or(contents(&dir)[0].len());
            let seq = ours.append(vec![0xee; end - offsets[entry.seq as usize] - 8]).unwrap();
            match entry.payload {
                Some(bytes) => ours.replace(
                    seq,
                    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)],
                ),
                None => ours.null(seq),
            }
            .unwrap();
        }
        drop((log, ours));
        assert!(contents(rewritten.path()) == contents(original.path()), "{name}");
        assert!(contents(original.path())[..2] == contents(&dir)[..2]);
        let journal =
            contents(original.path())[2].first_chunk().map(|&word| i64::from_be_bytes(word));
        assert_eq!(serde_json::json!(journal), expected["journal_after_open"]);
    }
}

fn json(path: PathBuf) -> serde_json::Map<String, serde_json::Value> {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Each record as `[key hex, value hex, time, diff]`.
fn as_json(records: &ColumnarRecords) -> serde_json::Value {
    let records = crate::records::owned([records]).into_iter();
    records
        .map(|(key, val, time, diff)| {
            serde_json::json!([hex::encode(key), hex::encode(val), time, diff])
        })
        .collect()
}

#[test]
#[ignore = "needs COLCACHE_TEST_DATA"]
fn materializes_parts_and_messages_decode_as_expected() {
    for dir in ["persist/real-2022", "persist/rebuilt-2024"].map(data) {
        let parts = json(dir.join("expected.json"));
        assert_eq!(parts.len(), 6);
        for (name, expected) in parts {
            let part =
                BlobTraceBatchPart::<u64>::decode(&fs::read(dir.join(&name)).unwrap()[..]).unwrap();
            assert_eq!(
                part.updates.iter().map(as_json).collect::<serde_json::Value>(),
                expected["row_groups"],
                "{name}"
            );
            assert!(
                expected.get("key_lower").is_none_or(|key| *key == hex::encode(part.key_lower()))
            );
            let described: serde_json::Value =
                serde_json::from_slice(&run(&["part", "--json"], &[&dir.join(&name)]).stdout)
                    .unwrap();
            assert!(
                ["lower", "upper", "since", "index"]
                    .iter()
                    .all(|field| described[field] == expected[field]),
                "{name}"
            );
            assert_eq!(
                described["valid"],
                !["unsorted-duplicates.parquet", "compacted-past-since.parquet"].contains(&&*name),
                "{name}"
            );
        }
    }
    for (name, expected) in json(data("persist/columnar-proto-vectors.json")) {
        let bytes = hex::decode(expected["proto"].as_str().unwrap()).unwrap();
        let records =
            ColumnarRecords::from_proto(ProtoColumnarRecords::from_bytes(&bytes[..]).unwrap())
                .unwrap();
        assert!(
            as_json(&records) == expected["records"]
                && records.goodbytes() == expected["goodbytes"],
            "{name}"
        );
        assert_eq!(records.into_proto().to_bytes(), bytes);
    }
}

#[test]
#[ignore = "needs COLCACHE_TEST_PYTHON"]
fn pyarrow_reads_the_parts_that_we_write() {
    use crate::{parts, records};
    const SCRIPT: &str = "import sys, json, pyarrow.parquet as pq
file = pq.ParquetFile(sys.argv[1])
groups = [file.read_row_group(n).to_pylist() for n in range(file.num_row_groups)]
print(json.dumps({
    'schema': [[field.name, str(field.type), field.nullable] for field in file.schema_arrow],
    'inline': file.metadata.metadata[b'MZ:inline'].decode(),
    'groups': [[[r['k'].hex(), r['v'].hex(), r['t'], r['d']] for r in group] for group in groups],
}))";
    let long: Vec<_> =
        (0..120_000).map(|row| (format!("b{row:09}"), "v".repeat(row % 30), 2, -3)).collect();
    let part = parts::part(
        [0, 3, 0],
        vec![records::build(&[("", "x", 1, 1)]), records::numbered(0), records::build(&long)],
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, parts::encode(&part)).unwrap();

    let python = std::env::var_os("COLCACHE_TEST_PYTHON")
        .expect("COLCACHE_TEST_PYTHON names a Python that has pyarrow");
    let output =
        std::process::Command::new(python).args(["-c", SCRIPT]).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected = serde_json::json!({
        "schema": [["k", "binary", false], ["v", "binary", false], ["t", "int64", false], ["d", "int64", false]],
        "inline": "CAISDwoDCgEAEgMKAQMaAwoBAA==",
        "groups": part.updates.iter().map(as_json).collect::<Vec<_>>(),
    });
    assert!(serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap() == expected);
}
