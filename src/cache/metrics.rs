//! Statistics through the `metrics` crate.
//!
//! The cache counts in its own memory and copies the totals out. Calling the crate on each event
//! would cost a registry look-up, and a handle kept from before the recorder was installed is dead.

use std::time::Duration;
use std::{array, thread};

use metrics::{Label, counter, describe_counter, describe_gauge, gauge};

use super::Stats;
use crate::error::{Error, Result};
use crate::sync::mpsc::{self, RecvTimeoutError, Sender};

const INTERVAL: Duration = Duration::from_secs(1);

/// A metric's name and help, the label that tells its series apart, and each one's label and value.
type Family<'a, T> = (&'static str, &'static str, &'static str, &'a [(&'static str, T)]);

impl Stats {
    /// Gives these figures to the [`metrics`](::metrics) recorder, with `cache_name` as their `cache`
    /// label. [`CacheBuilder::metrics`](crate::CacheBuilder::metrics) does so once a second.
    #[rustfmt::skip]
    pub fn publish(&self, cache_name: &str) {
        let Self { memory, disk, .. } = self;
        let factors = ["0.25", "0.5", "1", "2", "4"];
        let curve: [_; 5] = array::from_fn(|point| (factors[point], self.curve[point]));
        let counters: &[Family<'_, u64>] = &[
            ("colcache_hits_total", "Requests that found a value.", "tier",
                &[("plain", self.plain_hits), ("compressed", self.compressed_hits), ("disk", self.disk_hits)]),
            ("colcache_misses_total", "Requests that found nothing.", "", &[("", self.misses)]),
            ("colcache_curve_misses_total", "Requests that would have missed memory at a multiple of the budget.", "factor",
                &curve.map(|(factor, point)| (factor, point.misses))),
            ("colcache_hit_bytes_total", "Plain bytes of the values hit.", "", &[("", self.hit_bytes)]),
            ("colcache_miss_bytes_total", "Plain bytes of the values missed.", "", &[("", self.miss_bytes)]),
            ("colcache_loads_total", "Loads that ended.", "outcome",
                &[("loaded", self.loads), ("failed", self.loads_failed)]),
            ("colcache_loads_passed_total", "Loads that were handed back uncopied.", "", &[("", self.loads_passed)]),
            ("colcache_inserts_total", "Inserts and prewarms.", "outcome",
                &[("cached", self.inserts), ("refused", self.inserts_refused)]),
            ("colcache_evictions_total", "Values taken out of memory to make room.", "", &[("", self.evictions)]),
            ("colcache_compressions_total", "Compressions, by what became of the result.", "outcome",
                &[("replaced", self.compressions_replaced), ("skipped", self.compressions_skipped),
                  ("rejected", self.compressions_rejected)]),
            ("colcache_decompressions_total", "Decompressions, by what became of the result.", "outcome",
                &[("replaced", self.decompressions_replaced), ("skipped", self.decompressions_skipped)]),
            ("colcache_heap_fallbacks_total", "Reads served outside the budget.", "", &[("", self.heap_fallbacks)]),
            ("colcache_disk_writes_total", "Evicted values offered to the disk.", "outcome",
                &[("written", disk.writes), ("dropped", disk.writes_dropped)]),
            ("colcache_disk_written_bytes_total", "Bytes of the values written.", "", &[("", disk.written_bytes)]),
            ("colcache_disk_errors_total", "Failed disk calls, and entries that failed their checks.", "kind",
                &[("io", disk.errors), ("corrupt", disk.corrupt_entries)]),
        ];
        let gauges: &[Family<'_, f64>] = &[
            ("colcache_hit_ratio", "Share of all requests so far that hit.", "", &[("", self.hit_rate())]),
            ("colcache_byte_hit_ratio", "Share of all requested bytes so far that hit.", "", &[("", self.byte_hit_rate())]),
            ("colcache_curve_miss_ratio", "Share of all requests so far that would have missed memory.", "factor",
                &curve.map(|(factor, point)| (factor, point.miss_ratio()))),
            ("colcache_entries", "Values in memory.", "", &[("", self.entries as f64)]),
            ("colcache_sources", "Sources with an entry or a handle.", "", &[("", self.sources as f64)]),
            ("colcache_stored_bytes", "Bytes of buffers, by form.", "form",
                &[("plain", self.plain_bytes as f64), ("compressed", self.compressed_bytes as f64)]),
            ("colcache_compressed_plain_bytes", "Plain length of the compressed buffers.", "",
                &[("", self.compressed_plain_bytes as f64)]),
            ("colcache_budget_bytes", "The memory budget.", "", &[("", memory.budget_bytes as f64)]),
            ("colcache_used_bytes", "Memory in use.", "", &[("", memory.used_bytes as f64)]),
            ("colcache_resident_bytes", "Memory held, used or free.", "", &[("", memory.resident_bytes as f64)]),
            ("colcache_peak_resident_bytes", "The most memory held so far.", "", &[("", memory.peak_resident_bytes as f64)]),
            ("colcache_retained_bytes", "Bytes that pins hold.", "", &[("", memory.retained_bytes as f64)]),
            ("colcache_overflow_bytes", "Heap copies outside the budget.", "", &[("", memory.overflow_bytes as f64)]),
            ("colcache_disk_on", "1 while the disk tier is in use.", "", &[("", disk.is_on.into())]),
            ("colcache_disk_entries", "Values on the disk.", "", &[("", disk.entries as f64)]),
            ("colcache_disk_budget_bytes", "The disk tier's cap.", "", &[("", disk.budget_bytes as f64)]),
            ("colcache_disk_file_bytes", "The length of its files.", "", &[("", disk.file_bytes as f64)]),
            ("colcache_disk_queued_bytes", "Memory held by values that wait to be written.", "", &[("", disk.queued_bytes as f64)]),
        ];

        let cache = Label::new("cache", cache_name.to_owned());
        let labels = |key: &'static str, value: &'static str| -> Vec<Label> {
            [cache.clone()].into_iter().chain((!key.is_empty()).then(|| Label::new(key, value))).collect()
        };
        for &(name, help, key, series) in counters {
            describe_counter!(name, help);
            series.iter().for_each(|&(label, count)| counter!(name, labels(key, label)).absolute(count));
        }
        for &(name, help, key, series) in gauges {
            describe_gauge!(name, help);
            series.iter().for_each(|&(label, level)| gauge!(name, labels(key, label)).set(level));
        }
    }
}

/// A thread that publishes until this is dropped, and then once more.
pub(super) struct Reporter {
    _stop: Sender<()>,
}

impl Reporter {
    pub(super) fn start(name: String, stats: impl Fn() -> Stats + Send + 'static) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let report = move || {
            stats().publish(&name);
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                stats().publish(&name);
            }
            stats().publish(&name);
        };
        let started = thread::Builder::new().name("colcache-metrics".into()).spawn(report);
        started.map_err(|source| Error::System { call: "starting the metrics thread", source })?;
        Ok(Self { _stop: stop })
    }
}
