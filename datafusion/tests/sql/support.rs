//! Tables, sessions and the comparison with DataFusion's own reader.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use colcache_datafusion::ScanCache;
use datafusion::arrow::array::*;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int32Type};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;

use crate::common::{register, run, same_rows};

pub const MIB: usize = 1 << 20;
pub const GROUP_ROWS: usize = 20_000;

/// `id` counts the rows from `first`. The other columns are random, and have nulls.
pub fn table(first: usize, rows: usize) -> RecordBatch {
    fn column<A: Array + FromIterator<Option<T>> + 'static, T>(
        rows: usize,
        random: &mut Rng,
        mut value: impl FnMut(&mut Rng, usize) -> T,
    ) -> ArrayRef {
        Arc::new(
            (0..rows).map(|row| (random.u8(..20) > 0).then(|| value(random, row))).collect::<A>(),
        )
    }
    let random = &mut Rng::with_seed(first as u64);
    let words = ["ash", "birch", "", "a cedar of some age", "elm_", "дуб", "fir%", "hazel"];
    let odd = [0.0, -0.0, f64::NAN, f64::INFINITY];
    let word = column::<StringArray, _>(rows, random, |random, _| words[random.usize(..8)]);
    let cents = column::<Int64Array, _>(rows, random, |random, _| random.i64(-500..100_000));
    let lists = (0..rows).map(|row| (row % 9 > 0).then(|| (0..row as i32 % 4).map(Some)));
    let columns: [(_, ArrayRef); _] = [
        ("id", Arc::new(Int64Array::from_iter_values((first as i64..).take(rows)))),
        ("small", column::<Int16Array, _>(rows, random, |random, _| random.i16(-5..20))),
        ("huge", column::<UInt64Array, _>(rows, random, |random, _| random.u64(..))),
        ("day", column::<Date32Array, _>(rows, random, |_, row| 9000 + (first + row) as i32 / 700)),
        ("price", cast(&cents, &DataType::Decimal128(12, 2)).unwrap()),
        (
            "ratio",
            column::<Float64Array, _>(rows, random, |random, _| {
                odd.get(random.usize(..60))
                    .copied()
                    .unwrap_or_else(|| f64::from(random.i8(..)) / 4.0)
            }),
        ),
        ("flag", column::<BooleanArray, _>(rows, random, |random, _| random.bool())),
        (
            "coded",
            cast(&word, &DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()))
                .unwrap(),
        ),
        ("word", word),
        (
            "prose",
            column::<StringArray, _>(rows, random, |random, row| {
                format!("{} {row} {}", words[random.usize(..8)], words[random.usize(..8)])
            }),
        ),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
        .unwrap()
}

pub fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_max_row_group_row_count(Some(GROUP_ROWS))
        .set_data_page_row_count_limit(3000)
}

pub fn write_with(path: &Path, batch: &RecordBatch, properties: WriterPropertiesBuilder) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut writer =
        ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties.build()))
            .unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

pub fn write(path: &Path, batch: &RecordBatch) {
    write_with(path, batch, properties());
}

/// Even small files are split by range among its partitions.
pub fn config(pushdown: bool) -> SessionConfig {
    let config = SessionConfig::new().with_target_partitions(3).with_repartition_file_min_size(1);
    config.set_bool("datafusion.execution.parquet.pushdown_filters", pushdown)
}

/// A session with the cache, and one without.
pub struct Pair {
    pub cached: SessionContext,
    pub stock: SessionContext,
    pub cache: ScanCache,
}

impl Pair {
    pub fn new(config: SessionConfig) -> Self {
        let [cached, stock] = [(); 2].map(|()| SessionContext::new_with_config(config.clone()));
        Self { cache: colcache_datafusion::enable(&cached, 256 * MIB).unwrap(), cached, stock }
    }

    /// With the table `t`.
    pub async fn on(path: &Path, config: SessionConfig) -> Self {
        let pair = Self::new(config);
        for session in [&pair.cached, &pair.stock] {
            register(session, &[format!("t={}", path.display())]).await.unwrap();
        }
        pair
    }

    pub async fn execute(&self, sql: &str) {
        for session in [&self.cached, &self.stock] {
            run(session, sql).await.unwrap();
        }
    }

    /// Checks the cached rows twice, and returns how many there are.
    pub async fn agree(&self, sql: &str) -> usize {
        let expected = rows(&self.stock, sql).await;
        for _ in 0..2 {
            assert_rows(&self.cached, sql, &expected).await;
        }
        expected.iter().map(RecordBatch::num_rows).sum()
    }
}

pub async fn rows(session: &SessionContext, sql: &str) -> Vec<RecordBatch> {
    run(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}")).0
}

pub async fn assert_rows(session: &SessionContext, sql: &str, expected: &[RecordBatch]) {
    let found = rows(session, sql).await;
    let shown = |batches: &[RecordBatch]| {
        pretty_format_batches(batches).unwrap().to_string().chars().take(1500).collect::<String>()
    };
    assert!(
        same_rows(&found, expected).unwrap(),
        "{sql}\ngave\n{}\nand not\n{}",
        shown(&found),
        shown(expected)
    );
}

pub async fn text(session: &SessionContext, sql: &str) -> String {
    pretty_format_batches(&rows(session, sql).await).unwrap().to_string()
}

/// What follows `name=` in `EXPLAIN ANALYZE`, up to the next comma.
pub async fn metric(session: &SessionContext, sql: &str, name: &str) -> String {
    let plan = text(session, &format!("EXPLAIN ANALYZE {sql}")).await;
    let (_, rest) =
        plan.split_once(&format!("{name}=")).unwrap_or_else(|| panic!("no {name} in {plan}"));
    rest.split([',', ']']).next().unwrap().into()
}
