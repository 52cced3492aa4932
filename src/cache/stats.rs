//! What a cache counts, and the snapshot that it gives of it.

use std::fmt;

use super::key::describe_identity;
use super::policy::Resident;
use crate::buffer::{Buffer, Count, Home};
use crate::memory::ArenaUsage;
use crate::sync::Tally;

#[derive(Clone, Copy)]
pub(super) enum Event {
    PlainHits,
    CompressedHits,
    HitBytes,
    DiskHits,
    /// Apart from `HitBytes`, which drives the clock.
    DiskHitBytes,
    Misses,
    MissBytes,
    /// The bytes of all loads and inserts, which drive the policy's clock as hits do.
    OfferedBytes,
    Offers,
    Loads,
    LoadsPassed,
    LoadsFailed,
    Inserts,
    InsertsRefused,
    Evictions,
}

#[derive(Default)]
pub(super) struct Events(Tally<{ Event::Evictions as usize + 1 }>);

impl Events {
    pub(super) fn note(&self, event: Event) {
        self.add(event, 1);
    }

    /// Returns this thread's share of the count before.
    pub(super) fn add(&self, event: Event, amount: usize) -> u64 {
        self.0.row().add(event as usize, amount)
    }

    pub(super) fn total(&self, event: Event) -> u64 {
        self.0.total(event as usize)
    }

    /// Returns this thread's share of the bytes hit before.
    #[inline]
    pub(super) fn note_hit(&self, compressed: bool, bytes: usize) -> u64 {
        let row = self.0.row();
        row.add(if compressed { Event::CompressedHits } else { Event::PlainHits } as usize, 1);
        row.add(Event::HitBytes as usize, bytes)
    }
}

/// A snapshot of a cache. Counts run from its creation; sizes are as of now.
///
/// The figures are read one after another, so under load they need not add up exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The budget and what is held under it.
    pub memory: ArenaUsage,
    /// The disk tier. Without one, all of it is zero.
    pub disk: DiskStats,
    /// How the same requests would have fared with a quarter, a half, one, two and four times the
    /// budget. The middle one is counted, and the others are estimated from a sample of the keys.
    pub curve: [CurvePoint; 5],
    /// Values in memory.
    pub entries: usize,
    /// Sources that have an entry or a handle.
    pub sources: usize,
    /// Bytes of the buffers that are plain, with evicted ones that a reader still holds.
    pub plain_bytes: u64,
    /// The same for the buffers that are compressed.
    pub compressed_bytes: u64,
    /// What the compressed buffers would take if they were plain.
    pub compressed_plain_bytes: u64,
    /// Requests that found a plain value.
    pub plain_hits: u64,
    /// Requests that found a compressed value.
    pub compressed_hits: u64,
    /// Requests that were served from the disk, or from the queue on the way there.
    pub disk_hits: u64,
    /// Requests that found nothing, with those that then waited for another's load.
    pub misses: u64,
    /// The plain length of the values that were hit.
    pub hit_bytes: u64,
    /// The plain length of the values that were missed, known once they are loaded or inserted.
    pub miss_bytes: u64,
    /// Loads that gave a value.
    pub loads: u64,
    /// Those of them whose array was handed back as it was, because it would not have been kept.
    pub loads_passed: u64,
    /// Loads that failed, panicked or were cancelled.
    pub loads_failed: u64,
    /// Inserts and prewarms that were cached.
    pub inserts: u64,
    /// Inserts and prewarms that found no room.
    pub inserts_refused: u64,
    /// Values taken out of memory to make room.
    pub evictions: u64,
    /// Compressions whose result replaced the plain form.
    pub compressions_replaced: u64,
    /// Compressions whose result was a temporary copy.
    pub compressions_skipped: u64,
    /// Compressions that did not shrink the buffer enough.
    pub compressions_rejected: u64,
    /// Decompressions whose result replaced the compressed form.
    pub decompressions_replaced: u64,
    /// Decompressions whose result was a temporary copy.
    pub decompressions_skipped: u64,
    /// Reads that got a copy on the heap, because the budget had no room.
    pub heap_fallbacks: u64,
}

/// A point of the miss-ratio [curve](Stats::curve). Like the other counts these run from the cache's
/// creation, so subtract two snapshots to leave out its warming up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CurvePoint {
    /// The budget that it stands for now.
    pub budget_bytes: usize,
    /// Requests that memory would have served.
    pub hits: u64,
    /// The other requests, whether or not a disk tier would have served them.
    pub misses: u64,
}

impl CurvePoint {
    /// The share of requests that would have missed memory, from 0 to 1.
    pub fn miss_ratio(&self) -> f64 {
        share(self.misses, self.hits)
    }
}

/// What one version of a source has in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceStats {
    /// The texts and numbers of its name, with spaces between. The cache's own keys have none.
    pub name: String,
    /// The same for its version.
    pub version: String,
    /// Its values.
    pub entries: usize,
    /// All the memory that they take, with their keys and bookkeeping.
    pub bytes: u64,
    /// Bytes of the values that are plain.
    pub plain_bytes: u64,
    /// Bytes of the values that are compressed.
    pub compressed_bytes: u64,
    /// What those would take if they were plain.
    pub compressed_plain_bytes: u64,
}

impl SourceStats {
    pub(super) fn new(identity: &[u8]) -> Self {
        let (name, version) = describe_identity(identity);
        Self { name, version, ..Self::default() }
    }

    pub(super) fn add(&mut self, member: &Buffer) {
        self.entries += 1;
        self.bytes += member.bytes() as u64;
        if member.is_compressed() {
            self.compressed_bytes += member.stored_len() as u64;
            self.compressed_plain_bytes += member.plain_len() as u64;
        } else {
            self.plain_bytes += member.plain_len() as u64;
        }
    }
}

/// A snapshot of a cache's disk tier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskStats {
    /// False once the tier is closed, or has turned itself off because it could not record a removal.
    pub is_on: bool,
    /// The limit.
    pub budget_bytes: u64,
    /// The length of its files.
    pub file_bytes: u64,
    /// Values on the disk. After a reopening this includes removed ones, until they are asked for.
    pub entries: usize,
    /// The memory that evicted values hold while they wait to be written.
    pub queued_bytes: usize,
    /// Values written.
    pub writes: u64,
    /// The length of their keys and bodies.
    pub written_bytes: u64,
    /// Evicted values that were not written: the queue was full, or the disk refused them.
    pub writes_dropped: u64,
    /// Reads, writes and syncs that failed.
    pub errors: u64,
    /// Entries and segments that failed their checks.
    pub corrupt_entries: u64,
}

impl Stats {
    pub(super) fn new(
        memory: ArenaUsage,
        entries: usize,
        sources: usize,
        events: &Events,
        home: &Home,
    ) -> Self {
        let total = |event| events.total(event);
        Self {
            memory,
            disk: DiskStats::default(),
            curve: Default::default(),
            entries,
            sources,
            plain_bytes: home.count(Count::PlainBytes),
            compressed_bytes: home.count(Count::CompressedBytes),
            compressed_plain_bytes: home.count(Count::CompressedPlainBytes),
            plain_hits: total(Event::PlainHits),
            compressed_hits: total(Event::CompressedHits),
            disk_hits: total(Event::DiskHits),
            misses: total(Event::Misses),
            hit_bytes: total(Event::HitBytes) + total(Event::DiskHitBytes),
            miss_bytes: total(Event::MissBytes),
            loads: total(Event::Loads),
            loads_passed: total(Event::LoadsPassed),
            loads_failed: total(Event::LoadsFailed),
            inserts: total(Event::Inserts),
            inserts_refused: total(Event::InsertsRefused),
            evictions: total(Event::Evictions),
            compressions_replaced: home.count(Count::CompressionsReplaced),
            compressions_skipped: home.count(Count::CompressionsSkipped),
            compressions_rejected: home.count(Count::CompressionsRejected),
            decompressions_replaced: home.count(Count::DecompressionsReplaced),
            decompressions_skipped: home.count(Count::DecompressionsSkipped),
            heap_fallbacks: home.count(Count::HeapFallbacks),
        }
    }

    /// Hits in any tier.
    pub fn hits(&self) -> u64 {
        self.plain_hits + self.compressed_hits + self.disk_hits
    }

    /// The share of requests that hit, from 0 to 1. It is 0 before the first.
    pub fn hit_rate(&self) -> f64 {
        share(self.hits(), self.misses)
    }

    /// The share of the requested bytes that hit, from 0 to 1.
    pub fn byte_hit_rate(&self) -> f64 {
        share(self.hit_bytes, self.miss_bytes)
    }
}

fn share(part: u64, rest: u64) -> f64 {
    part as f64 / part.saturating_add(rest).max(1) as f64
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let Self {
            memory,
            entries,
            plain_hits,
            compressed_hits,
            disk_hits,
            misses,
            evictions,
            disk,
            ..
        } = self;
        writeln!(
            f,
            "{entries} entries in {:.1} of {:.1} MiB: {:.1} plain, {:.1} compressed from {:.1}, {:.1} retained",
            mib(memory.resident_bytes as u64),
            mib(memory.budget_bytes as u64),
            mib(self.plain_bytes),
            mib(self.compressed_bytes),
            mib(self.compressed_plain_bytes),
            mib(memory.retained_bytes as u64),
        )?;
        if disk.budget_bytes > 0 {
            let (used, budget, state) = (
                mib(disk.file_bytes),
                mib(disk.budget_bytes),
                if disk.is_on { "on" } else { "off" },
            );
            let faults = disk.errors + disk.corrupt_entries;
            writeln!(
                f,
                "disk {state}: {} entries in {used:.1} of {budget:.1} MiB, {faults} errors",
                disk.entries
            )?;
        }
        let [a, b, _, c, d] = self.curve.map(|point| 100.0 * share(point.hits, point.misses));
        writeln!(
            f,
            "memory would hit {a:.0}% at 1/4 of the budget, {b:.0}% at 1/2, {c:.0}% at 2x, {d:.0}% at 4x"
        )?;
        write!(
            f,
            "{:.1}% hits ({plain_hits} plain, {compressed_hits} compressed, {disk_hits} disk), {misses} misses, \
             {evictions} evictions, {} heap fallbacks",
            100.0 * self.hit_rate(),
            self.heap_fallbacks,
        )
    }
}
