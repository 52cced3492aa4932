//! The 22 queries of TPC-H.

use std::fs::File;
use std::path::Path;

use datafusion::arrow::array::{RecordBatch, RecordBatchReader};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::SessionContext;
use tpchgen::generators::*;
use tpchgen::q_and_a::{answers_sf1, queries};
use tpchgen_arrow::*;

use crate::common::{register, same_rows};
use crate::support::*;

/// The specification's parameters for validation.
const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.0001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

/// Writes the tables, and returns them as `NAME=PATH`, and their size in memory.
fn generate(dir: &Path, scale: f64) -> (Vec<String>, usize) {
    let tables: [(_, Box<dyn RecordBatchReader>); 8] = [
        ("region", Box::new(RegionArrow::new(RegionGenerator::new(scale, 1, 1)))),
        ("nation", Box::new(NationArrow::new(NationGenerator::new(scale, 1, 1)))),
        ("supplier", Box::new(SupplierArrow::new(SupplierGenerator::new(scale, 1, 1)))),
        ("customer", Box::new(CustomerArrow::new(CustomerGenerator::new(scale, 1, 1)))),
        ("part", Box::new(PartArrow::new(PartGenerator::new(scale, 1, 1)))),
        ("partsupp", Box::new(PartSuppArrow::new(PartSuppGenerator::new(scale, 1, 1)))),
        ("orders", Box::new(OrderArrow::new(OrderGenerator::new(scale, 1, 1)))),
        ("lineitem", Box::new(LineItemArrow::new(LineItemGenerator::new(scale, 1, 1)))),
    ];
    let mut bytes = 0;
    let write = |(name, batches): (_, Box<dyn RecordBatchReader>)| {
        let path = dir.join(format!("{name}.parquet"));
        let mut writer =
            ArrowWriter::try_new(File::create(&path).unwrap(), batches.schema(), None).unwrap();
        for batch in batches.map(Result::unwrap) {
            bytes += batch.get_array_memory_size();
            writer.write(&batch).unwrap();
        }
        writer.close().unwrap();
        format!("{name}={}", path.display())
    };
    (tables.map(write).into(), bytes)
}

async fn answer(session: &SessionContext, number: usize) -> Vec<RecordBatch> {
    let mut sql =
        queries::query(number as i32).unwrap().replace(":s", "").replace("day (3)", "day");
    for (index, value) in
        PARAMETERS[number - 1].split('|').enumerate().collect::<Vec<_>>().into_iter().rev()
    {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    let mut answer = Vec::new();
    for statement in sql.split(';').filter(|statement| !statement.trim().is_empty()) {
        answer.extend(rows(session, statement).await);
    }
    answer
}

/// With a budget of a quarter of the tables.
async fn pair(dir: &Path, scale: f64) -> [Pair; 2] {
    let (tables, bytes) = generate(dir, scale);
    // Query 6 needs 0.06 + 0.01 to be 0.07.
    let pairs = [false, true].map(|pushdown| {
        Pair::new(config(pushdown).set_bool("datafusion.sql_parser.parse_float_as_decimal", true))
    });
    for pair in &pairs {
        register(&pair.cached, &tables).await.and(register(&pair.stock, &tables).await).unwrap();
        pair.cache.resize(bytes / 4).unwrap();
    }
    pairs
}

#[tokio::test(flavor = "multi_thread")]
async fn at_a_small_scale_it_agrees_with_the_stock_reader() {
    let dir = tempfile::tempdir().unwrap();
    for Pair { cached, stock, cache } in pair(dir.path(), 0.02).await {
        for number in 1..=22 {
            let expected = answer(&stock, number).await;
            assert!(
                same_rows(&answer(&cached, number).await, &expected).unwrap(),
                "query {number}"
            );
        }
        assert!(
            cache.stats().hit_rate() > 0.3 && cache.stats().compressed_hits > 0,
            "{}",
            cache.stats()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a release build"]
async fn at_scale_1_it_gives_the_published_answers() {
    let dir = tempfile::tempdir().unwrap();
    for Pair { cached, .. } in pair(dir.path(), 1.0).await {
        for number in (1..=22).chain(1..=22) {
            let published: Vec<_> =
                answers_sf1::answer(number as i32).unwrap().trim().lines().skip(1).collect();
            let batches = answer(&cached, number).await;
            let found: Vec<_> = batches
                .iter()
                .flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)))
                .collect();
            // For these the answer is only the first rows.
            assert!(
                found.len() == published.len()
                    || ([2, 3, 10, 18, 21].contains(&number) && found.len() > published.len())
            );
            for ((batch, row), line) in found.into_iter().zip(published) {
                for (column, expected) in batch.columns().iter().zip(line.split('|')) {
                    let cell = array_value_to_string(column, row).unwrap();
                    let close = |(a, b): (f64, f64)| {
                        (a - b).abs()
                            <= 0.005f64.max(if number == 17 { 0.05 } else { 0.0 }) + 1e-14 * b.abs()
                    };
                    let numbers = cell.parse().ok().zip(expected.trim().parse().ok());
                    assert!(
                        cell.trim() == expected.trim() || numbers.is_some_and(close),
                        "query {number}: {cell} and not {expected}"
                    );
                }
            }
        }
    }
}
