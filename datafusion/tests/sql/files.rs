//! Files that change, differ from their table, or are not on the local disk.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, thread};

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StructArray};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::object_store::memory::InMemory;

use crate::support::*;
use crate::unversioned::Unversioned;

fn numbers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(values)) as ArrayRef)])
        .unwrap()
}

/// Comet 4995.
#[tokio::test]
async fn a_file_rewritten_at_the_same_size_gives_its_new_rows() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("t.parquet");
    write(&path, &numbers(1000..1100));
    for table in [dir.path(), &path] {
        let pair = Pair::on(table, config(false)).await;
        for first in [2000, 3000] {
            let size = fs::metadata(&path).unwrap().len();
            pair.agree("SELECT n FROM t").await;
            write(&path, &numbers(first..first + 100));
            assert_eq!(fs::metadata(&path).unwrap().len(), size);
            assert_rows(&pair.cached, "SELECT n FROM t", &[numbers(first..first + 100)]).await;
        }
        assert!(pair.cache.stats().hits() >= 2);
    }
}

#[tokio::test]
async fn a_local_file_rewritten_with_its_time_put_back_gives_its_new_rows() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("t.parquet");
    let write_from = |first| {
        write(&path, &numbers(first..first + 100));
        let time = UNIX_EPOCH + Duration::from_secs(1 << 30);
        fs::File::open(&path).unwrap().set_modified(time).unwrap();
    };
    write_from(1000);
    let pair = Pair::on(&path, config(false)).await;
    pair.agree("SELECT n FROM t").await;
    // A file system's clock is coarse.
    thread::sleep(Duration::from_millis(20));
    write_from(2000);
    assert_rows(&pair.cached, "SELECT n FROM t", &[numbers(2000..2100)]).await;
}

#[tokio::test]
async fn a_file_that_has_grown_behind_a_kept_listing_is_read_whole() {
    let dir = tempfile::tempdir().unwrap();
    write(&dir.path().join("t.parquet"), &numbers(0..50_000));
    let pair = Pair::on(dir.path(), config(false)).await;
    pair.agree("SELECT n FROM t").await;
    write(&dir.path().join("t.parquet"), &numbers(7..130_000));
    assert_rows(&pair.cached, "SELECT n FROM t", &[numbers(7..130_000)]).await;
}

/// DataFusion 23072.
#[tokio::test]
async fn one_file_under_narrow_wide_reordered_and_retyped_schemas() {
    let dir = tempfile::tempdir().unwrap();
    write(&dir.path().join("t.parquet"), &table(0, 9000));
    let schemas = [
        "word VARCHAR, small SMALLINT",
        "id BIGINT, absent INT, small SMALLINT, word VARCHAR, prose VARCHAR",
        "prose VARCHAR, word VARCHAR, small SMALLINT, id BIGINT",
        "small DOUBLE, word BYTEA, id VARCHAR",
    ];
    for pushdown in [false, true] {
        let pair = Pair::new(config(pushdown));
        for (number, columns) in schemas.into_iter().enumerate() {
            pair.execute(&format!(
                "SET datafusion.sql_parser.map_string_types_to_utf8view = {}",
                number % 2 == 0
            ))
            .await;
            pair.execute(&format!(
                "CREATE EXTERNAL TABLE t{number} ({columns}) STORED AS PARQUET LOCATION '{}/'",
                dir.path().display()
            ))
            .await;
        }
        for number in 0..schemas.len() {
            assert!(
                pair.agree(&format!(
                    "SELECT * FROM t{number} WHERE small > 3 AND word IS NOT NULL"
                ))
                .await
                    > 1000
            );
        }
        assert_eq!(pair.agree("SELECT id FROM t1 WHERE absent IS NULL AND id < 5").await, 5);
    }
}

#[tokio::test]
async fn filters_see_values_as_the_table_rounds_them() {
    let (dir, pair) = (tempfile::tempdir().unwrap(), Pair::new(config(false)));
    let path = dir.path().join("t.parquet");
    let cents = "value id, cast(value / 100.0 AS DECIMAL(10, 2)) d, struct(value AS n) s";
    rows(&pair.stock, &format!("COPY (SELECT {cents} FROM range(3000)) TO '{}'", path.display()))
        .await;
    for (number, (kind, value, count)) in
        [("DECIMAL(10, 1)", "1.2", 10), ("BIGINT", "5", 100)].into_iter().enumerate()
    {
        let table = format!("t{number} (id BIGINT, d {kind}, s STRUCT<n BIGINT>)");
        pair.execute(&format!(
            "CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{}'",
            path.display()
        ))
        .await;
        for (output, more) in [("id", ""), ("id", "AND id % 1 = 0"), ("get_field(s, 'n')", "")] {
            let sql = format!("SELECT {output} FROM t{number} WHERE d = {value} {more}");
            assert_eq!(pair.agree(&sql).await, count, "{sql}");
        }
        pair.agree(&format!("SELECT min(d) FROM t{number} WHERE d > {value}")).await;
        pair.agree(&format!("SELECT d = {value} FROM t{number} WHERE id > 5")).await;
    }
}

#[tokio::test]
async fn partition_columns_and_files_of_different_schemas() {
    let dir = tempfile::tempdir().unwrap();
    write(&dir.path().join("year=1/a.parquet"), &table(0, 9000).project(&[0, 1]).unwrap());
    write(&dir.path().join("year=2/b.parquet"), &table(9000, 9000).project(&[8, 0]).unwrap());
    for pushdown in [false, true] {
        let pair = Pair::new(config(pushdown));
        let columns = "id BIGINT, small SMALLINT, word VARCHAR, year INT";
        pair.execute(&format!("CREATE EXTERNAL TABLE t ({columns}) STORED AS PARQUET PARTITIONED BY (year) LOCATION '{}/'", dir.path().display())).await;
        for condition in
            ["year = 2", "word = 'ash'", "small > year * 10 OR word < 'b'", "year = 2 OR id < 10"]
        {
            assert!(
                pair.agree(&format!("SELECT year, word, id + year FROM t WHERE {condition}")).await
                    > 0
            );
        }
        assert_eq!(pair.agree("SELECT year FROM t").await, 18_000);
        assert!(pair.cache.stats().hits() > 0);
    }
}

#[tokio::test]
async fn a_file_with_no_version_is_read_and_never_cached() {
    let (dir, pair) = (tempfile::tempdir().unwrap(), Pair::new(config(false)));
    write(&dir.path().join("t.parquet"), &table(0, 30_000));
    let url = ObjectStoreUrl::parse("vague://store").unwrap();
    for session in [&pair.cached, &pair.stock] {
        let files = LocalFileSystem::new_with_prefix(dir.path()).unwrap();
        session.register_object_store(url.as_ref(), Arc::new(Unversioned(files)));
    }
    pair.execute("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'vague://store/t.parquet'")
        .await;
    assert!(pair.agree("SELECT id, prose FROM t WHERE small > 5").await > 10_000);
    assert_eq!(pair.cache.stats().entries, 0);
}

#[tokio::test]
async fn one_path_in_two_stores() {
    let (dir, pair) = (tempfile::tempdir().unwrap(), Pair::new(config(true)));
    for (name, first) in [("a", 1000), ("b", 2000)] {
        write(&dir.path().join(name), &numbers(first..first + 100));
        let store = Arc::new(InMemory::new());
        store
            .put(&"t.parquet".into(), fs::read(dir.path().join(name)).unwrap().into())
            .await
            .unwrap();
        for session in [&pair.cached, &pair.stock] {
            session.register_object_store(
                ObjectStoreUrl::parse(format!("memory://{name}")).unwrap().as_ref(),
                store.clone(),
            );
        }
        pair.execute(&format!(
            "CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION 'memory://{name}/t.parquet'"
        ))
        .await;
        assert_eq!(pair.agree(&format!("SELECT n FROM {name}")).await, 100);
    }
    assert_eq!((pair.cache.stats().hits(), pair.cache.stats().misses), (2, 2));
}

#[tokio::test]
async fn fields_of_a_struct_are_left_to_the_stock_reader_and_a_whole_one_is_cached() {
    let dir = tempfile::tempdir().unwrap();
    let field = |first| Arc::new(Int32Array::from_iter_values(first..first + 100)) as ArrayRef;
    let point = StructArray::try_from(vec![("x", field(0)), ("y", field(50))]).unwrap();
    write(
        &dir.path().join("t.parquet"),
        &RecordBatch::try_from_iter([("point", Arc::new(point) as ArrayRef)]).unwrap(),
    );
    let pair = Pair::on(dir.path(), config(true)).await;
    assert_eq!(
        (pair.agree("SELECT point.x FROM t WHERE point.y < 60").await, pair.cache.stats().entries),
        (10, 0)
    );
    assert_eq!((pair.agree("SELECT point FROM t").await, pair.cache.stats().entries), (100, 1));
}

#[tokio::test]
async fn files_that_differ_only_in_their_name_or_their_arrow_types_are_not_taken_for_one_kind() {
    let dir = tempfile::tempdir().unwrap();
    let batch = table(0, 100);
    let [coded, word] = ["coded", "word"].map(|name| batch.column_by_name(name).unwrap().clone());
    for (name, column) in [("a", &word), ("b", &coded), ("c", &coded), ("d", &word)] {
        let batch = RecordBatch::try_from_iter([("word", column.clone())]).unwrap();
        write(&dir.path().join(format!("{name}.parquet")), &batch);
    }
    let pair = Pair::new(config(true).with_target_partitions(1));
    let folder = dir.path().display();
    pair.execute(&format!(
        "CREATE EXTERNAL TABLE t (word VARCHAR) STORED AS PARQUET LOCATION '{folder}/'"
    ))
    .await;
    assert!(pair.agree("SELECT word FROM t WHERE word > 'b'").await > 200);
    assert_eq!(pair.agree("SELECT input_file_name(), max(word) FROM t GROUP BY 1").await, 4);
}
