//! The cache: an index of buffers, the policy that decides their fate, and single-flight loads.
//!
//! Readers touch only the index and their buffer. Every change to the index is made under the
//! lock of the [`ledger`], which also knows the loads in flight, so that a change and the
//! cancelling of the loads that it outdates are one step.
//!
//! Locks nest in this order: the ledger, the disk tier's state, an index shard or a buffer, the
//! arena. Codecs, loaders and other user code run with none held.

mod allowance;
mod builder;
mod curve;
mod disk;
mod engine;
mod handle;
mod index;
mod key;
mod ledger;
mod load;
mod maintenance;
mod metrics;
mod owner;
mod policy;
mod ratios;
mod request;
mod sources;
mod stats;

pub use builder::CacheBuilder;
pub use handle::{Cache, Source};
pub use key::{Key, KeyBytes};
pub use stats::{CurvePoint, DiskStats, SourceStats, Stats};
