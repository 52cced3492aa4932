//! Records for streaming engines, after Materialize's `persist`, whose names and bytes they keep.
//!
//! [`ColumnarRecords`] holds `((key, val), time, diff)` records in columns. A
//! [`BlobTraceBatchPart`] is some of them with a [`Description`] of their times, stored as Parquet.
//! A [`CachedPart`] reads one through a [`Cache`](crate::Cache), as [`RecordsChunk`]s.

mod builder;
mod cached;
mod chunk;
mod columnar;
mod consolidate;
mod error;
mod footer;
mod pages;
mod parallel;
mod part;
mod proto;
mod reader;
mod strings;
mod thrift;
mod time;
mod writer;

pub(crate) use builder::Batches;
pub use builder::ColumnarRecordsBuilder;
pub use cached::CachedPart;
pub use chunk::RecordsChunk;
pub use columnar::{ColumnarRecords, ColumnarRecordsIter, KEY_VAL_DATA_MAX_LEN, Record};
pub use error::{Invariant, RecordsError};
pub use part::BlobTraceBatchPart;
pub use proto::ProtoColumnarRecords;
pub use time::{Antichain, Codec64, Description, Timestamp};
