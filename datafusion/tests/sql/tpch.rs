//! The 22 queries of TPC-H.

#[path = "../../benches/queries/tpch.rs"]
mod workload;

use std::path::Path;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;
use tpchgen::q_and_a::answers_sf1;

use crate::common::{register, same_rows};
use crate::support::*;

async fn answer(session: &SessionContext, number: usize) -> Vec<RecordBatch> {
    let mut answer = Vec::new();
    for statement in workload::statements(number) {
        answer.extend(rows(session, &statement).await);
    }
    answer
}

/// With a budget of a quarter of the tables.
async fn pair(dir: &Path, scale: f64) -> [Pair; 2] {
    let (bytes, tables) = (workload::generate(dir, scale).unwrap(), workload::tables(dir).unwrap());
    let pairs = [false, true].map(|pushdown| Pair::new(config(pushdown)));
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
                    let mut cell = array_value_to_string(column, row).unwrap();
                    // tpchgen's copy of this answer lacks the last two digits of each key.
                    if number == 11 && column.data_type().is_integer() {
                        cell.truncate(cell.len().saturating_sub(2));
                    }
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
