//! Statistics, as a snapshot and through the `metrics` crate.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use colcache::{Cache, Fetch};
use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};

use crate::support::*;

/// The series in Prometheus's notation, without the quotes.
fn series(snapshotter: &Snapshotter) -> BTreeMap<String, f64> {
    let entries = snapshotter.snapshot().into_vec().into_iter().map(|(key, _, help, value)| {
        let labels: Vec<_> =
            key.key().labels().map(|label| format!("{}={}", label.key(), label.value())).collect();
        let (name, is_counter) = (key.key().name(), matches!(value, DebugValue::Counter(_)));
        assert!(
            help.is_some()
                && name.starts_with("colcache_")
                && name.ends_with("_total") == is_counter
        );
        let value = match value {
            DebugValue::Counter(count) => count as f64,
            DebugValue::Gauge(level) => level.0,
            DebugValue::Histogram(_) => unreachable!(),
        };
        (format!("{name}{{{}}}", labels.join(",")), value)
    });
    entries.collect()
}

#[test]
fn each_event_is_counted_and_published() {
    let cache = cache(4 * MIB);
    let buffer = load(&cache, 0, 64 * KIB);
    cache.get(&0).unwrap();
    (0..3).for_each(|_| _ = buffer.fetch(Fetch::Compress));
    cache.get(&0).unwrap();
    assert!(cache.get(&1).is_none() && cache.peek(&1).is_none() && cache.peek(&0).is_some());
    cache.insert(&1, [0u8; 16 * KIB]).unwrap();
    cache.insert(&2, [0u8; 16 * KIB]).unwrap();
    let _pin = cache.peek(&1).unwrap().retain().unwrap();

    let recorder = DebuggingRecorder::new();
    metrics::with_local_recorder(&recorder, || cache.stats().publish("a"));
    let series = series(&recorder.snapshotter());
    let expected = [
        ("hits_total{cache=a,tier=plain}", 1.0),
        ("hits_total{cache=a,tier=compressed}", 1.0),
        ("misses_total{cache=a}", 2.0),
        ("hit_ratio{cache=a}", 0.5),
        ("byte_hit_ratio{cache=a}", 128.0 / (128.0 + 64.0 + 16.0)),
        ("loads_total{cache=a,outcome=loaded}", 1.0),
        ("inserts_total{cache=a,outcome=cached}", 2.0),
        ("compressions_total{cache=a,outcome=skipped}", 2.0),
        ("compressions_total{cache=a,outcome=replaced}", 1.0),
        ("stored_bytes{cache=a,form=plain}", 32_768.0),
        ("stored_bytes{cache=a,form=compressed}", buffer.stored_len() as f64),
        ("compressed_plain_bytes{cache=a}", 65_536.0),
        ("retained_bytes{cache=a}", 16_448.0),
        ("entries{cache=a}", 3.0),
    ];
    for (name, value) in expected {
        assert_eq!(series[&format!("colcache_{name}")], value, "{name}");
    }
    let manual = include_str!("../../docs/metrics.md");
    assert!(series.keys().all(|name| manual.contains(name.split('{').next().unwrap())));
}

#[test]
fn named_caches_publish_by_themselves_to_a_recorder_installed_later() {
    let caches = ["x", "y"].map(|name| Cache::<u64>::builder().metrics(name).build().unwrap());
    caches[1].insert(&0, b"").unwrap();
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    let start = Instant::now();
    // Not through `series`: the recorder may have come between a metric's help and its value.
    let has_entry_of_y = || {
        snapshotter.snapshot().into_vec().iter().any(|(key, .., value)| {
            let labels: Vec<_> = key.key().labels().map(|label| label.value()).collect();
            (key.key().name(), &labels[..]) == ("colcache_entries", &["y"][..])
                && *value == DebugValue::Gauge(1.0.into())
        })
    };
    while !has_entry_of_y() {
        assert!(start.elapsed() < Duration::from_secs(60), "nothing was published");
        std::thread::sleep(Duration::from_millis(50));
    }
}
