//! Off-heap memory under one budget.
//!
//! [`Arena`] guards a [`pool::Pool`], which does the bookkeeping in plain addresses. [`Space`]
//! turns an address range into bytes that one owner may write, [`Block`] shares them, frozen,
//! under a reference count, and a [`Node`] names a block that may be swapped for another. Nothing
//! here makes room: a full arena says so, and its caller evicts.

mod arena;
mod block;
mod counts;
mod extents;
mod heap;
mod node;
mod pages;
mod poison;
mod pool;
mod slabs;
mod space;

pub use arena::{Arena, ArenaUsage};
pub(crate) use arena::{Charge, Lifetime};
pub(crate) use block::{Block, BlockPin, BlockSpace};
pub(crate) use heap::{Releasing, Table, free_scratch};
pub(crate) use node::{Header, Locked, Node, NodePin};
#[cfg(test)]
pub(crate) use pages::fault;
pub(crate) use space::{Control, Space};

/// The alignment of every buffer's bytes: a cache line, and what Arrow recommends.
pub(crate) const ALIGN: usize = 64;

/// The longest buffer, in bytes. The serialized form has a signed 32-bit length.
pub const MAX_BUFFER_BYTES: usize = i32::MAX as usize;

/// A range of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Extent {
    start: usize,
    len: usize,
}

impl Extent {
    fn between(start: usize, end: usize) -> Self {
        Self { start, len: end.saturating_sub(start) }
    }

    fn end(self) -> usize {
        self.start + self.len
    }

    /// The whole pages that lie inside.
    fn whole_pages(self) -> Self {
        let page = pages::page_size();
        Self::between((self.start + page - 1) & !(page - 1), self.end() & !(page - 1))
    }
}
