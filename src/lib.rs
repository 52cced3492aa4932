//! An off-heap, compressed column buffer cache for query engines.
//!
//! An engine retains and releases reference-counted column buffers. They stay plain while hot,
//! are compressed when warm and go to disk when cold, under one memory budget that covers
//! everything the cache holds.
//!
//! ```
//! use colcache::Cache;
//!
//! // Keys here are (row group, column).
//! let cache: Cache<(u32, u32)> = Cache::builder().memory(64 << 20).build()?;
//! let file = cache.source("s3://bucket/t/0.parquet", "etag-1");
//!
//! let read_chunk = || std::io::Result::Ok((0..8192).collect::<Vec<i64>>());
//! let chunk = file.get_or_load(&(0, 3), read_chunk)?; // one load, however many ask
//! let pin = chunk.retain()?; // plain bytes, until the pin is dropped
//! assert_eq!(pin.as_slice::<i64>()?[100], 100);
//! # Ok::<(), colcache::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | make, resize and observe a cache | [`Cache`], [`CacheBuilder`], [`Stats`] |
//! | see who holds the memory, and what more would buy | [`SourceStats`], [`CurvePoint`] |
//! | get, load, insert and invalidate | [`Source`], [`Key`], [`Value`] |
//! | read, compress and serialize a value | [`ColumnBuffer`], [`BufferPin`], [`Fetch`] |
//! | tune compression | [`Compression`] |
//! | add a disk tier | [`CacheBuilder::disk`], [`Cache::close`] |
//! | keep an append-only log | [`OffsetLog`] |
//! | store records, parts and changes | `records` and `cdc`, with the feature `records` |
//! | use buffers without a cache | [`BufferFactory`], [`Arena`] |
//!
//! With the default feature `arrow`, any Arrow array is a [`Value`], and `ColumnBuffer::to_arrow`
//! gives it back with no copy. `filter` tests its rows against a `Predicate`, and `select` decodes
//! the chosen ones, both straight from the compressed form.

// `loom-tests` compiles this file too, and has no use for a second set of unit tests.
#![cfg(not(all(test, colcache_loom)))]

#[cfg(not(all(unix, target_endian = "little", target_pointer_width = "64")))]
compile_error!("colcache needs a 64-bit, little-endian Unix");

// Each module imports only from those listed before it.
mod error;

mod sync;

mod memory;

mod codec;

mod storage;

mod log;

mod buffer;

mod cache;

#[cfg(feature = "arrow")]
mod arrow;

#[cfg(feature = "records")]
pub mod records;

#[cfg(feature = "records")]
pub mod cdc;

#[cfg(feature = "arrow")]
pub use arrow::{Literal, Predicate};
pub use buffer::{BufferFactory, BufferPin, ColumnBuffer, Compression, Fetch, Fill, Scalar, Value};
/// The byte buffers of logs, parts and changes.
pub use bytes;
pub use cache::{
    Cache, CacheBuilder, CurvePoint, DiskStats, Key, KeyBytes, Source, SourceStats, Stats,
};
pub use codec::{Codec, Encoding};
pub use error::{Error, Result};
pub use log::{Canceller, Changes, Entries, LogEntry, OffsetLog, Repairs, Tail};
pub use memory::{Arena, ArenaUsage, MAX_BUFFER_BYTES};
#[cfg(colcache_loom)]
pub use storage::SimulatedDisk;
/// The Arrow crates, in the version that this one uses.
#[cfg(feature = "arrow")]
pub use {arrow_array, arrow_buffer, arrow_schema};

#[cfg(all(test, feature = "arrow"))]
mod stress;

/// Compiles and runs the examples in the manual.
#[cfg(all(doctest, feature = "arrow"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/disk.md")]
#[doc = include_str!("../docs/log.md")]
#[doc = include_str!("../docs/metrics.md")]
#[cfg_attr(feature = "records", doc = include_str!("../docs/records.md"))]
struct Manual;
