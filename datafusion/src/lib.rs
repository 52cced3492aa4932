//! Caches DataFusion's Parquet scans in [`colcache`], decoded, and compressed when warm.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//!
//! let session = SessionContext::new();
//! let cache = colcache_datafusion::enable(&session, 256 << 20)?;
//! // Register tables and run queries as before.
//! println!("{}", cache.stats());
//! # Ok::<(), datafusion::error::DataFusionError>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | add a disk tier, or share a cache among sessions | [`ScanCache`] |
//! | bypass the cache | `SET colcache.enabled = false` |
//! | let queries take memory back | [`ReclaimingPool`] |
//! | cache on several machines | `distributed`, with the feature of that name |

// Each module imports only from those listed before it.
mod key;

mod echo;

mod native;

mod optional;

mod sieve;

mod floats;

mod query;

mod footer;

mod prune;

mod chunks;

mod order;

mod lend;

mod rows;

mod version;

mod open;

mod dynamic;

mod source;

mod settings;

mod pushdown;

mod session;

mod pool;

#[cfg(feature = "distributed")]
pub mod distributed;

/// The cache's own crate, in the version that this one uses.
pub use colcache;
pub use key::ChunkKey;
pub use pool::ReclaimingPool;
pub use session::{ScanCache, enable};

fn external(error: colcache::Error) -> datafusion::error::DataFusionError {
    datafusion::error::DataFusionError::External(Box::new(error))
}

/// Compiles and runs the examples in the manual.
#[cfg(all(doctest, feature = "distributed"))]
#[doc = include_str!("../../docs/datafusion.md")]
struct Manual;
