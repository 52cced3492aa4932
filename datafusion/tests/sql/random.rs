//! Seeded random queries agree with uncached DataFusion, in every state of the cache.

use std::path::{Path, PathBuf};
use std::{env, fs};

use colcache_datafusion::ScanCache;
use colcache_datafusion::colcache::Cache;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;
use fastrand::Rng;
use futures::FutureExt;

use crate::common::{register, run};
use crate::support::*;

/// Makes queries on `t` whose constants come from its rows.
struct Author {
    sample: Vec<RecordBatch>,
    random: Rng,
}

impl Author {
    fn column(&mut self) -> (usize, String) {
        let index = self.random.usize(..self.sample[0].num_columns());
        (index, format!("\"{}\"", self.sample[0].schema().field(index).name().replace('"', "\"\"")))
    }

    /// A value's text, and the value as SQL.
    fn constant(&mut self, column: usize) -> Option<(String, String)> {
        let array = self.sample[self.random.usize(..self.sample.len())].column(column);
        let row = self.random.usize(..array.len());
        let (data_type, text) =
            (array.data_type(), array_value_to_string(array, row).ok()?.replace('\'', "''"));
        let comparable = data_type.is_numeric()
            || data_type.is_string()
            || matches!(data_type, DataType::Boolean | DataType::Date32 | DataType::Dictionary(..));
        (comparable && array.is_valid(row))
            .then(|| (text.clone(), format!("arrow_cast('{text}', '{data_type}')")))
    }

    fn condition(&mut self, depth: u8) -> String {
        if depth > 0 && self.random.u8(..3) > 0 {
            let join = ["AND", "AND", "OR", "AND NOT"][self.random.usize(..4)];
            return format!("({} {join} {})", self.condition(depth - 1), self.condition(depth - 1));
        }
        let ((index, name), not) =
            (self.column(), if self.random.u8(..4) == 0 { "NOT" } else { "" });
        let constants: Option<Vec<_>> = (0..5).map(|_| self.constant(index)).collect();
        let Some(constants) = constants else { return format!("{name} IS {not} NULL") };
        let ((text, first), second) = (&constants[0], &constants[1].1);
        let start: String = text.chars().filter(|&letter| letter != '\'').take(3).collect();
        match self.random.u8(..12) {
            0 | 1 => format!("{name} {not} BETWEEN {first} AND {second}"),
            2 => format!(
                "{name} {not} IN ({})",
                constants.iter().map(|constant| &*constant.1).collect::<Vec<_>>().join(", ")
            ),
            3 => format!("CAST({name} AS VARCHAR) {not} LIKE '{start}%'"),
            4 => format!("CAST({name} AS VARCHAR) {not} LIKE '%{start}%'"),
            5 => format!("{first} > {name}"),
            6 => format!("coalesce({name}, {first}) <= {second}"),
            _ => format!(
                "{name} {} {first}",
                ["=", "<>", "<", "<=", ">", ">="][self.random.usize(..6)]
            ),
        }
    }

    fn query(&mut self) -> String {
        let (condition, [a, b, c]) = (self.condition(2), [(); 3].map(|()| self.column().1));
        let is_float = |name: &str| {
            let field = self.sample[0].schema_ref().field_with_name(name.trim_matches('"'));
            field.is_ok_and(|field| field.data_type().is_floating())
        };
        // Statistics leave out NaNs, so what DataFusion makes of those depends on its threads.
        let shapes = if is_float(&a) { 6 } else { 9 };
        match self.random.u8(..shapes) {
            0 => format!("SELECT count(*) FROM t WHERE {condition}"),
            1 => format!("SELECT {a}, count({b}) FROM t WHERE {condition} GROUP BY 1"),
            2 => format!("SELECT {a} FROM t WHERE {condition} ORDER BY 1 LIMIT 7"),
            3 => format!("SELECT count(*) FROM (SELECT {a} FROM t WHERE {condition} LIMIT 9000)"),
            6 => format!(
                "SELECT {a} AS a, {b} AS b FROM t WHERE {condition} ORDER BY 1 DESC, 2 LIMIT 7"
            ),
            7 => format!("SELECT max({a}) FROM t WHERE {condition}"),
            8 => format!(
                "SELECT count({b}) FROM t WHERE {a} IN (SELECT {a} FROM t WHERE {condition} ORDER BY 1 LIMIT 7)"
            ),
            _ => format!("SELECT {a} AS a, {b} AS b, {c} AS c FROM t WHERE {condition}"),
        }
    }
}

/// The queries that DataFusion can run on the table, with their rows.
async fn cases(stock: &SessionContext, count: usize, seed: u64) -> Vec<(String, Vec<RecordBatch>)> {
    // It panics on some odd files.
    let attempt = async |sql: &str| {
        Some(std::panic::AssertUnwindSafe(run(stock, sql)).catch_unwind().await.ok()?.ok()?.0)
    };
    let Some(mut sample) = attempt("SELECT * FROM t").await else { return Vec::new() };
    let mut cases = vec![("SELECT * FROM t".to_owned(), sample.clone())];
    sample.retain(|batch| batch.num_rows() > 0 && batch.num_columns() > 0);
    // Partitions finish in any order.
    sample.sort_by_cached_key(|batch| format!("{:?}", batch.slice(0, 1)));
    let mut author = Author { sample, random: Rng::with_seed(seed) };
    for _ in 0..if author.sample.is_empty() { 0 } else { count } {
        let sql = author.query();
        cases.extend(attempt(&sql).await.map(|rows| (sql, rows)));
    }
    cases
}

/// Returns the hits that were plain, compressed and from the disk, and the evictions.
async fn check_every_state(
    session: &SessionContext,
    cases: &[(String, Vec<RecordBatch>)],
) -> [u64; 4] {
    let check_all = async || {
        for (sql, expected) in cases {
            assert_rows(session, sql, expected).await;
        }
    };
    let dir = tempfile::tempdir().unwrap();
    let open =
        || ScanCache::new(Cache::builder().memory(256 * MIB).disk(&dir, 1 << 30).build().unwrap());
    let saved = open();
    saved.enable(session);
    for (sql, expected) in cases {
        saved.clear().unwrap();
        assert_rows(session, sql, expected).await;
    }
    rows(session, "SELECT * FROM t").await;
    saved.close().unwrap();
    let reopened = open();
    reopened.enable(session);
    check_all().await;

    let cache = colcache_datafusion::enable(session, 256 * MIB).unwrap();
    rows(session, "SELECT * FROM t").await;
    check_all().await;
    let plain_bytes = cache.stats().plain_bytes as usize;
    for share in [2, 6] {
        cache.resize(plain_bytes / share).unwrap();
        check_all().await;
    }
    let stats = cache.stats();
    assert_eq!(stats.memory.retained_bytes, 0);
    [stats.plain_hits, stats.compressed_hits, reopened.stats().disk_hits, stats.evictions]
}

async fn on_generated_tables(pushdown: bool) {
    let dir = tempfile::tempdir().unwrap();
    write(&dir.path().join("a.parquet"), &table(0, 29_000));
    write_with(
        &dir.path().join("b.parquet"),
        &table(29_000, 9000),
        properties().set_bloom_filter_enabled(true),
    );
    let Pair { cached, stock, .. } = Pair::on(dir.path(), config(pushdown)).await;
    let cases = cases(&stock, 60, pushdown.into()).await;
    assert!(cases.len() > 50);
    let counts = check_every_state(&cached, &cases).await;
    assert!(counts.iter().all(|&count| count > 10), "{counts:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_pushdown() {
    on_generated_tables(true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_pushdown() {
    on_generated_tables(false).await;
}

fn parquet_files(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let files = |path: PathBuf| if path.is_dir() { parquet_files(&path) } else { vec![path] };
    paths
        .into_iter()
        .flat_map(files)
        .filter(|path| path.extension().is_some_and(|end| end == "parquet"))
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs COLCACHE_TEST_DATA"]
async fn on_the_files_of_parquet_testing() {
    let dir = Path::new(&env::var_os("COLCACHE_TEST_DATA").unwrap()).join("parquet-testing");
    let mut checked = 0;
    // That one holds strings of a gigabyte.
    for (seed, path) in (0..)
        .zip(parquet_files(&dir))
        .filter(|(_, path)| !path.to_string_lossy().contains("large_string_map"))
    {
        for pushdown in [false, true] {
            let Pair { cached, stock, .. } = Pair::new(config(pushdown));
            let table = [format!("t={}", path.display())];
            if register(&stock, &table).await.and(register(&cached, &table).await).is_ok() {
                eprintln!("{}", path.display());
                let cases = cases(&stock, 6, seed).await;
                if !cases.is_empty() {
                    check_every_state(&cached, &cases).await;
                    checked += 1;
                }
            }
        }
    }
    assert!(checked > 100, "{checked}");
}
