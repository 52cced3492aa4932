//! The `colcache` command, as a user runs it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Arc;

use arrow_ipc::writer::{FileWriter, StreamWriter};
use colcache::arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use serde_json::Value;
use tempfile::TempDir;

const ROWS: usize = 100_000;
/// Eight bytes of number, four of offset and five of text in a row, and a last offset in a chunk.
const LOGICAL_BYTES: usize = ROWS * 17 + 13 * 4;

pub fn run(arguments: &[&str], files: &[&Path]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_colcache")).args(arguments).args(files).output().unwrap()
}

pub fn scan(arguments: &[&str], files: &[&Path]) -> Value {
    let output = run(&[&["scan", "--json"], arguments].concat(), files);
    assert!(output.status.success(), "{files:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// One table as Parquet, an IPC file and an IPC stream, under names that do not tell which.
fn table_files(dir: &TempDir) -> [PathBuf; 3] {
    let numbers: ArrayRef =
        Arc::new(Int64Array::from_iter_values((0..ROWS as i64).map(|row| row * row % 1000)));
    let names: ArrayRef =
        Arc::new(StringArray::from_iter_values((0..ROWS).map(|row| format!("{:05}", row % 7))));
    let batch =
        RecordBatch::try_from_iter([("number", numbers), ("name\x1b[31m\n", names)]).unwrap();
    let paths = ["a.arrow", "b.parquet", "c"].map(|name| dir.path().join(name));
    let [parquet, file, stream] = paths.each_ref().map(|path| File::create(path).unwrap());

    let mut parquet = ArrowWriter::try_new(parquet, batch.schema(), None).unwrap();
    let mut file = FileWriter::try_new(file, &batch.schema()).unwrap();
    let mut stream = StreamWriter::try_new(stream, &batch.schema()).unwrap();
    for part in [batch.slice(0, 6 * 8192), batch.slice(6 * 8192, ROWS - 6 * 8192)] {
        parquet.write(&part).and_then(|()| parquet.flush()).unwrap();
        file.write(&part).and_then(|()| stream.write(&part)).unwrap();
    }
    parquet.close().unwrap();
    file.finish().and_then(|()| stream.finish()).unwrap();
    paths
}

#[test]
fn each_format_is_told_by_content_and_verified() {
    let dir = TempDir::new().unwrap();
    for path in table_files(&dir) {
        let report = scan(&["--verify", "--budget", "8MiB", "--passes", "2"], &[&path]);
        assert_eq!(
            (&report["logical_bytes"], &report["budget_bytes"]),
            (&LOGICAL_BYTES.into(), &(8 << 20).into())
        );
        assert_eq!(report["verified"], true);
        assert_eq!(
            [0, 1].map(|pass| report["passes"][pass]["hit_rate"].as_f64().unwrap()),
            [0.0, 1.0]
        );
        let pass = |field: &str| report["passes"][1][field].as_f64().unwrap();
        assert!(
            (pass("gb_per_s") * pass("seconds") * 1e9 / LOGICAL_BYTES as f64 - 1.0).abs() < 1e-6
        );

        let report = scan(&["--verify", "--budget", "30%", "--threads", "3"], &[&path]);
        assert_eq!(report["budget_bytes"], LOGICAL_BYTES * 3 / 10);
        assert!(report["peak_cache_bytes"].as_u64() <= report["budget_bytes"].as_u64());

        let report = scan(&["--no-cache"], &[&path]);
        assert_eq!((&report["verified"], &report["peak_cache_bytes"]), (&false.into(), &0.into()));
    }
}

#[test]
fn the_tables_name_columns_as_text() {
    let dir = TempDir::new().unwrap();
    let [parquet, ipc, _] = table_files(&dir);
    let text =
        String::from_utf8(run(&["scan", "--budget", "1GB"], &[&parquet, &ipc]).stdout).unwrap();
    let rows: Vec<_> = text.lines().filter(|line| line.contains("Utf8")).collect();
    assert!(
        matches!(rows[..], [row] if row.contains(r"name\u{1b}[31m\n") && row.contains("dictionary")),
        "{text}"
    );
    assert!(text.contains("GB/s") && text.contains("compressed hits"));
}

#[test]
fn a_bad_file_gets_one_line_that_names_it_and_the_cause() {
    let dir = TempDir::new().unwrap();
    let good = table_files(&dir);
    let write = |name: &str, bytes: &[u8]| fs::write(dir.path().join(name), bytes).unwrap();
    for (name, path) in ["cut.parquet", "cut.arrow", "cut.arrows"].into_iter().zip(&good) {
        write(name, &fs::read(path).unwrap()[..5000]);
    }
    write("empty", b"");
    write("boast.arrows", b"\xff\xff\xff\xff\xff\xff\xff\x3fabc");
    write("table.csv", b"a,b\n1,2\n");
    fs::create_dir(dir.path().join("folder")).unwrap();
    let cases = [
        ("missing", "No such file"),
        ("folder", "directory"),
        ("empty", "empty"),
        ("table.csv", "not a Parquet or Arrow IPC file"),
        ("cut.parquet", "truncated"),
        ("cut.arrow", "truncated"),
        ("cut.arrows", "truncated"),
        ("boast.arrows", "do not fit"),
    ];
    for (name, cause) in cases {
        let output = run(&["scan"], &[&good[0], &dir.path().join(name)]);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && output.stdout.is_empty());
        assert!(
            message.lines().count() == 1
                && message.contains(&format!("{name}: "))
                && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn bad_arguments_are_refused() {
    for argument in
        ["--budget=lots", "--budget=-5%", "--budget=NaN%", "--passes=0", "--threads=0", "--scale=0"]
    {
        assert_eq!(run(&["scan", argument], &[]).status.code(), Some(2), "{argument}");
    }
}

#[test]
fn with_no_file_it_scans_lineitem() {
    let report = scan(&["--scale", "0.1", "--passes", "4", "--verify"], &[]);
    assert_eq!(report["columns"][15]["name"], "l_comment");
    assert!(report["passes"][3]["hit_rate"].as_f64().unwrap() >= 0.9, "{report}");
    assert!(report["ratio"].as_f64().unwrap() >= 5.5, "{report}");
}

#[test]
fn a_disk_tier_is_warm_on_the_next_run_unless_the_file_has_changed() {
    let dir = TempDir::new().unwrap();
    let ([_, path, _], tier) = (table_files(&dir), dir.path().join("tier"));
    let arguments = [
        "--verify",
        "--passes=1",
        "--budget=8MiB",
        "--disk-budget=1GiB",
        "--disk",
        tier.to_str().unwrap(),
    ];
    let disk_hit_rate =
        || scan(&arguments, &[&path])["passes"][0]["disk_hit_rate"].as_f64().unwrap();
    assert_eq!([disk_hit_rate(), disk_hit_rate()], [0.0, 1.0]);

    // Other rows, at the same size and with the same time.
    let (modified, mut bytes) =
        (path.metadata().unwrap().modified().unwrap(), fs::read(&path).unwrap());
    let at = bytes.windows(10).position(|window| window == b"0000100002").unwrap();
    bytes[at] = b'9';
    fs::write(&path, bytes).and_then(|()| File::open(&path)?.set_modified(modified)).unwrap();
    assert_eq!([disk_hit_rate(), disk_hit_rate()], [0.0, 1.0]);
}

#[test]
fn a_log_is_checked_and_dumped_without_being_changed() {
    use crate::log::{contents, file, six_entries};
    let dir = six_entries();
    colcache::OffsetLog::open(&dir).unwrap().null(1).unwrap();
    let text = |arguments: &[&str]| {
        let (before, output) = (contents(dir.path()), run(arguments, &[dir.path()]));
        assert_eq!(contents(dir.path()), before);
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    assert_eq!(text(&["log", "check"]), (0, "ok: 6 entries; nothing to repair\n".into()));

    file(dir.path(), "data").set_len(40).unwrap();
    assert!(
        matches!(text(&["log", "check"]), (1, message) if message.contains("torn bytes at the end of data: 4"))
    );
    let entries = r#"{"seq":0,"state":"present","length":10,"hex":"00000000000000000000"},{"seq":1,"state":"nulled","length":null,"hex":null}"#;
    assert_eq!(
        text(&["log", "dump", "--json"]),
        (0, format!("{{\"seq\":1,\"entries\":[{entries}]}}\n"))
    );
    assert_eq!(text(&["log", "dump"]).1.lines().count(), 2);

    std::os::unix::fs::FileExt::write_all_at(&file(dir.path(), "data"), &[9], 7).unwrap();
    assert!(
        matches!(text(&["log", "dump"]), (1, message) if message.contains("damaged at entry 0, byte 0"))
    );
    let missing = dir.path().join("missing");
    assert!(run(&["log", "check"], &[&missing]).status.code() == Some(1) && !missing.exists());
}

#[test]
fn a_part_is_described_and_validated() {
    use crate::parts::{encode, foreign, part};
    use crate::records::build;
    let (dir, sorted) = (TempDir::new().unwrap(), [("a", "x", 1, 1), ("b", "", 2, -1)]);
    let describe = |bytes: &[u8], flags: &[&str]| {
        fs::write(dir.path().join("p"), bytes).unwrap();
        run(&[&["part"], flags].concat(), &[&dir.path().join("p")])
    };
    let json = |bytes: &[u8]| {
        serde_json::from_slice::<Value>(&describe(bytes, &["--json"]).stdout).unwrap()
    };
    let valid = encode(&part([1, 3, 0], vec![build(&sorted)]));
    let expected = serde_json::json!({"lower": [1], "upper": [3], "since": [0], "index": 0, "records": 2, "row_groups": 1, "goodbytes": 35, "valid": true, "error": null});
    assert_eq!(json(&valid), expected);
    let unsorted = foreign("CAISDwoDCgEAEgMKAQMaAwoBAA==", &build(&[sorted[1], sorted[0]]));
    assert_eq!(json(&unsorted)["valid"], false);
    assert!(String::from_utf8(describe(&unsorted, &[]).stdout).unwrap().contains("must be sorted"));
    let cut = describe(&valid[..100], &[]);
    assert!(
        cut.status.code() == Some(1)
            && String::from_utf8(cut.stderr).unwrap().contains("/p: malformed")
    );
}

#[test]
fn the_page_stands_alone_and_keeps_names_as_text() {
    let dir = TempDir::new().unwrap();
    let [data, page] = ["<img src=x>&.parquet", "page.html"].map(|name| dir.path().join(name));
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS as i64));
    let batch = RecordBatch::try_from_iter([("</td><script>\"\n", numbers)]).unwrap();
    let mut writer =
        ArrowWriter::try_new(File::create(&data).unwrap(), batch.schema(), None).unwrap();
    writer.write(&batch).and_then(|()| writer.close()).unwrap();

    let report = scan(&["--budget", "8MiB", "--report"], &[&page, &data]);
    assert_eq!(report["files"][0]["entries"], 13);
    assert_eq!(report["curve"][4]["budget_bytes"], 32 << 20);
    let html = fs::read_to_string(&page).unwrap();
    assert!(
        html.contains("&lt;/td&gt;&lt;script&gt;&quot;\\n")
            && html.contains("&lt;img src=x&gt;&amp;")
    );
    assert!(
        ["<script", "<img", "href", "url(", "NaN", "inf"].iter().all(|bad| !html.contains(bad))
    );
    assert_eq!((html.matches("<svg").count(), html.matches("<polygon").count()), (3, 7));

    // Forgetting the page's name must not cost the first file.
    let before = fs::read(&data).unwrap();
    let refused = run(&["scan", "--report"], &[&data, &data]);
    assert!(refused.status.code() == Some(1) && fs::read(&data).unwrap() == before);
    for (name, cause) in [("new/", "a folder"), ("new/page.html", "No such file")] {
        let refused = run(&["scan", "--report"], &[&dir.path().join(name), &data]);
        assert!(
            refused.stdout.is_empty() && String::from_utf8_lossy(&refused.stderr).contains(cause)
        );
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
}
