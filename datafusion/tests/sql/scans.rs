//! What a scan reads, skips, shows and leaves behind.

use std::sync::Arc;

use colcache_datafusion::ReclaimingPool;
use datafusion::arrow::array::{Float64Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::StreamExt;
use tempfile::TempDir;

use crate::common::register;
use crate::support::*;

const ROWS: usize = 3 * GROUP_ROWS;

/// Three row groups of three chunks each.
async fn pair(config: SessionConfig) -> (TempDir, Pair) {
    let dir = tempfile::tempdir().unwrap();
    write_with(
        &dir.path().join("t.parquet"),
        &table(0, ROWS),
        properties().set_bloom_filter_enabled(true),
    );
    let pair = Pair::on(dir.path(), config).await;
    (dir, pair)
}

#[tokio::test]
async fn enabling_keeps_tables_and_settings_and_a_setting_bypasses() {
    let (_dir, Pair { stock: session, .. }) =
        pair(config(false).with_information_schema(true).with_batch_size(1000)).await;
    let settings = async || {
        text(
            &session,
            "SELECT * FROM information_schema.df_settings WHERE name LIKE 'datafusion%' ORDER BY 1",
        )
        .await
    };
    let before = (settings().await, session.state().session_id().to_owned());
    let cache = colcache_datafusion::enable(&session, 64 * MIB).unwrap();
    assert_eq!((settings().await, session.state().session_id().to_owned()), before);

    rows(&session, "SET colcache.enabled = false").await;
    rows(&session, "SELECT id FROM t").await;
    assert_eq!(cache.stats().entries, 0);
    assert!(text(&session, "SHOW colcache.enabled").await.contains("false"));
    rows(&session, "SET colcache.enabled = true").await;
    let sizes: Vec<_> =
        rows(&session, "SELECT id FROM t").await.iter().map(|batch| batch.num_rows()).collect();
    assert_eq!(
        (cache.stats().entries, sizes.iter().sum(), sizes.iter().max()),
        (9, ROWS, Some(&1000))
    );
}

#[tokio::test]
async fn explain_analyze_shows_each_tier_and_a_warm_scan_reads_nothing() {
    let (_dir, Pair { cached, cache, .. }) = pair(config(false)).await;
    let sql = "SELECT sum(id + small) FROM t";
    assert_eq!(metric(&cached, sql, "colcache_misses").await, "18");
    assert_eq!(metric(&cached, sql, "colcache_hits_plain").await, "18");
    assert_eq!(metric(&cached, sql, "bytes_scanned").await, "0");
    cache.resize(4 * MIB).unwrap();
    rows(&cached, "SELECT prose, word, price, huge FROM t").await;
    cache.resize(3 * MIB).unwrap();
    assert_ne!(metric(&cached, sql, "colcache_hits_compressed").await, "0");
    assert_eq!(metric(&cached, sql, "colcache_hits_disk").await, "0");
}

#[tokio::test]
async fn statistics_pages_bloom_filters_and_limits_spare_loads() {
    let (_dir, pair) = pair(config(true).with_target_partitions(1)).await;
    for (sql, chunks) in [
        ("SELECT id FROM t WHERE id < 0", 0),
        ("SELECT id FROM t WHERE id = 30000", 1),
        ("SELECT id FROM t WHERE word = 'beech'", 0),
        ("SELECT id FROM t LIMIT 10", 1),
        // The bound that the first row group sets rules out the others.
        ("SELECT id FROM t ORDER BY id LIMIT 10", 3),
        ("SELECT id FROM t ORDER BY id DESC LIMIT 10", 3),
        // So does the other side of a join.
        ("SELECT id FROM (VALUES (5), (9)) AS v(n) JOIN t ON n = id", 1),
    ] {
        pair.cache.clear().unwrap();
        pair.agree(sql).await;
        assert_eq!(pair.cache.stats().entries, chunks, "{sql}");
    }
}

#[tokio::test]
async fn later_columns_are_not_touched_where_no_row_passes() {
    for pushdown in [false, true] {
        let (_dir, pair) = pair(config(pushdown)).await;
        pair.agree("SELECT prose, huge FROM t").await;
        let before = pair.cache.stats().hits();
        assert_eq!(pair.agree("SELECT huge FROM t WHERE prose LIKE '% 30000 %'").await, 1);
        assert_eq!(pair.cache.stats().hits() - before, 2 * (9 + 1));
    }
}

/// LiquidCache 312.
#[tokio::test]
async fn filters_that_skip_whole_chunks_with_a_limit() {
    for pushdown in [false, true] {
        let (_dir, pair) = pair(config(pushdown).with_target_partitions(1)).await;
        for budget in [256 * MIB, 2 * MIB, MIB, 0] {
            pair.cache.resize(budget).unwrap();
            for limit in [1, 150, 1000] {
                let sql = format!(
                    "SELECT id, prose FROM t WHERE id % 25000 >= 24900 AND small IS NOT NULL LIMIT {limit}"
                );
                assert!(pair.agree(&sql).await >= limit.min(150));
            }
        }
    }
}

/// Spark 24467.
#[tokio::test]
async fn a_stream_dropped_after_one_batch_leaves_nothing_retained() {
    let (_dir, Pair { cached, cache, .. }) = pair(config(true).with_target_partitions(1)).await;
    for (limit, is_warm) in [("", false), ("", true), ("LIMIT 1", true)] {
        let query = cached.sql(&format!("SELECT * FROM t {limit}")).await.unwrap();
        let mut stream = query.execute_stream().await.unwrap();
        let batch = stream.next().await.unwrap().unwrap();
        assert_eq!(cache.stats().memory.retained_bytes > 0, is_warm);
        drop((batch, stream));
        assert_eq!(cache.stats().memory.retained_bytes, 0);
    }
}

#[tokio::test]
async fn a_join_that_holds_more_than_the_budget_succeeds() {
    let (_dir, pair) = pair(config(false)).await;
    for budget in [0, 100_000, 2 * MIB] {
        pair.cache.resize(budget).unwrap();
        pair.agree("SELECT count(a.prose), max(b.prose) FROM t a JOIN t b ON a.id = b.id + 1")
            .await;
        assert!(pair.cache.stats().memory.resident_bytes <= budget);
    }
}

#[tokio::test]
async fn queries_take_memory_from_the_cache_and_give_it_back() {
    let (dir, Pair { cache, stock, .. }) = pair(config(false)).await;
    let budget = || cache.stats().memory.budget_bytes;
    let pools: [Arc<dyn MemoryPool>; 2] =
        [Arc::new(GreedyMemoryPool::new(64 * MIB)), Arc::new(FairSpillPool::new(64 * MIB))];
    for pool in pools {
        cache.resize(256 * MIB).unwrap();
        let pool: Arc<dyn MemoryPool> = Arc::new(ReclaimingPool::new(pool, &cache).unwrap());
        assert_eq!(budget(), 64 * MIB);

        let reservation = MemoryConsumer::new("query").register(&pool);
        assert!(reservation.try_grow(65 * MIB).is_err() && budget() == 64 * MIB);
        reservation.try_grow(40 * MIB).unwrap();
        assert_eq!(budget(), 16 * MIB);
        drop(reservation);
        assert_eq!(budget(), 64 * MIB);

        // The cache starts with all of the pool, and a hash join cannot spill.
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().unwrap();
        let session = SessionContext::new_with_config_rt(config(false), runtime);
        cache.enable(&session);
        register(&session, &[format!("t={}", dir.path().display())]).await.unwrap();
        let sql = "SELECT count(a.prose) FROM t a JOIN t b ON a.id = b.id + 1";
        assert_rows(&session, sql, &rows(&stock, sql).await).await;
    }
}

#[tokio::test]
async fn reading_a_table_twice_in_one_query_is_one_request() {
    let (_dir, Pair { cached, cache, .. }) = pair(config(false).with_target_partitions(1)).await;
    let sql = "SELECT count(*) FROM t WHERE prose > (SELECT min(prose) FROM t)";
    cache.resize(MIB).unwrap();
    rows(&cached, sql).await;
    let stats = cache.stats();
    assert_eq!((stats.hits(), stats.misses, stats.compressions_replaced), (0, 9, 0));
    rows(&cached, sql).await;
    assert!(cache.stats().hits() > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_narrows_the_scan_and_a_key_that_fails_on_filtered_rows_is_no_error() {
    let (_dir, pair) = pair(config(false)).await;
    let join = "SELECT b.prose FROM (SELECT id FROM t WHERE id % 30000 = 7) a JOIN t b";
    assert_eq!(pair.agree(&format!("{join} ON a.id = b.id + 1")).await, 2);
    let sql = format!("{join} ON a.id = 70 / b.small WHERE abs(b.small) > 0");
    assert!(pair.agree(&sql).await > 1000);
}

#[tokio::test]
async fn a_top_k_begins_with_the_likeliest_row_group() {
    let dir = tempfile::tempdir().unwrap();
    let groups = [1, 2, 0, 1].map(|group| table(group * GROUP_ROWS, GROUP_ROWS));
    write(&dir.path().join("t.parquet"), &concat_batches(groups[0].schema_ref(), &groups).unwrap());
    let pair = Pair::on(dir.path(), config(false).with_target_partitions(1)).await;
    for direction in ["ASC", "DESC"] {
        pair.cache.clear().unwrap();
        pair.agree(&format!("SELECT id FROM t ORDER BY id {direction} LIMIT 10")).await;
        assert_eq!(pair.cache.stats().entries, 3);
    }
}

#[tokio::test]
async fn dynamic_filters_that_would_lose_rows_are_not_used() {
    for pushdown in [false, true] {
        let (_dir, pair) = pair(config(pushdown).with_target_partitions(2)).await;
        rows(&pair.stock, "SET datafusion.optimizer.enable_dynamic_filter_pushdown = false").await;
        pair.agree("SELECT min(small), max(id + 1) FROM t WHERE small > 0").await;
        pair.agree("SELECT count(*) FROM (VALUES (0.0), (1e9)) AS v(n) JOIN t ON n = ratio").await;
    }
}

#[tokio::test]
async fn flags_dictionaries_and_zeros_are_tested_before_they_are_decoded() {
    let (_dir, pair) = pair(config(false).with_target_partitions(1)).await;
    for condition in [
        "flag",
        "NOT flag",
        "coded = 'ash'",
        "coded IN ('ash', 'дуб', 'elm_', 'oak')",
        "coded LIKE 'b%'",
        "ratio = 0",
        "ratio > 0",
        "ratio >= 0 AND small > 5",
        "ratio < 0",
        "ratio <= 0 AND small > 5",
        "ratio <> 0 AND small > 9",
    ] {
        let sql = format!("SELECT id FROM t WHERE {condition}");
        assert!(pair.agree(&sql).await > 1000);
        assert_ne!(metric(&pair.cached, &sql, "pushdown_rows_pruned").await, "0", "{sql}");
    }
}

#[tokio::test]
async fn only_a_filter_that_runs_wholly_on_chunks_is_left_to_the_scan() {
    let (_dir, pair) = pair(config(false)).await;
    let has_filter = async |sql: &str| {
        text(&pair.cached, &format!("EXPLAIN {sql}")).await.contains("FilterExec")
    };
    for (condition, stays) in [
        ("small > 5 AND (flag OR prose LIKE '%ash%')", false),
        ("small > 5 AND id % 2 = 0", true),
        ("ratio < 5", true),
    ] {
        let sql = format!("SELECT id FROM t WHERE {condition}");
        assert!(pair.agree(&sql).await > 1000);
        assert_eq!(has_filter(&sql).await, stays, "{sql}");
    }
    rows(&pair.cached, "SET colcache.enabled = false").await;
    assert!(has_filter("SELECT id FROM t WHERE small > 5").await);
}

#[tokio::test]
async fn a_limit_is_met_though_statistics_hide_nans() {
    let dir = tempfile::tempdir().unwrap();
    let values = (0..3 * GROUP_ROWS).map(|row| if row % 2 == 0 { 1.0 } else { f64::NAN });
    let column = Arc::new(Float64Array::from_iter_values(values));
    write(
        &dir.path().join("t.parquet"),
        &RecordBatch::try_from_iter([("x", column as _)]).unwrap(),
    );
    for pushdown in [false, true] {
        let pair = Pair::on(dir.path(), config(pushdown).with_target_partitions(1)).await;
        let sql = format!("SELECT x FROM t WHERE x < 5 LIMIT {GROUP_ROWS}");
        let found = rows(&pair.cached, &sql).await;
        assert_eq!(found.iter().map(RecordBatch::num_rows).sum::<usize>(), GROUP_ROWS);
    }
}

#[tokio::test]
async fn a_result_that_is_held_leaves_most_of_the_cache_unpinned() {
    let (_dir, pair) = pair(config(true).with_target_partitions(1)).await;
    pair.cache.resize(4 * MIB).unwrap();
    for sql in ["SELECT * FROM t", "SELECT * FROM t WHERE id % 1000 = 0"] {
        pair.agree(sql).await;
        let _held = rows(&pair.cached, sql).await;
        let memory = pair.cache.stats().memory;
        assert!((1..MIB).contains(&memory.retained_bytes), "{sql}: {memory:?}");
        assert_eq!(memory.overflow_bytes, 0);
    }
}
