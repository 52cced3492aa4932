//! A change log, after ReifyDB's `CdcStorage`, whose names it keeps.
//!
//! Changes are committed by version, read back by range, and dropped once they have been consumed,
//! for example by [`seal`]ing them into a part.

mod change;
mod cleaning;
mod durable;
mod entry;
mod index;
mod memory;
mod seal;
mod storage;
mod store;
#[cfg(test)]
mod tests;

pub use change::{
    Cdc, CdcBatch, CdcError, CdcResult, CommitVersion, DropBeforeResult, DroppedCdcEntry,
    SystemChange,
};
pub use durable::DurableCdcStorage;
pub use memory::MemoryCdcStorage;
pub use seal::seal;
pub use storage::CdcStorage;
pub use store::CdcStore;
