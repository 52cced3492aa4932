//! liquid-cache, tuned: an FSST table for each column, no `O_DSYNC`, reads that box no future, and
//! no moving of entries back from the disk, which slows a scan.

#[allow(clippy::duplicate_mod, reason = "it is compiled for another version of Arrow")]
#[path = "../chunk.rs"]
mod chunk;

use std::hint::black_box;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{Array, ArrayRef, UInt8Array};
use arrow::buffer::BooleanBuffer;
use datafusion_common::ScalarValue;
use datafusion_expr_common::operator::Operator;
use datafusion_physical_expr::expressions::{BinaryExpr, Column, Literal};
use futures_lite::future::block_on;
use liquid_cache::cache::squeeze_policies::TranscodeEvict;
use liquid_cache::cache::*;
use liquid_cache::liquid_array::LiquidArrayRef;
use {arrow58 as arrow, parquet58 as parquet};

use self::chunk::Chunk;
use super::{Room, Scanner};
use crate::table::Table;

#[derive(Debug)]
struct TablePerColumn(Vec<Arc<LiquidCompressorStates>>);

impl TablePerColumn {
    fn new(columns: usize) -> Self {
        Self((0..columns).map(|_| Arc::new(LiquidCompressorStates::new())).collect())
    }
}

impl EntryMetadata for TablePerColumn {
    fn get_compressor(&self, id: &EntryID) -> Arc<LiquidCompressorStates> {
        self.0[usize::from(*id) % self.0.len()].clone()
    }
}

fn open(room: Room<'_>, columns: usize) -> Result<Arc<LiquidCache>> {
    // It always spills. Where the others have no disk, the page cache must not add to its budget.
    let options =
        t4::MountOptions { dsync: false, direct_io: room.disk.is_none(), ..Default::default() };
    let store = block_on(t4::mount_with_options(room.dir.join("liquid.t4"), options))?;
    let builder = LiquidCacheBuilder::new()
        .with_max_memory_bytes(room.memory)
        .with_metadata(Arc::new(TablePerColumn::new(columns)))
        .with_squeeze_policy(Box::new(TranscodeEvict))
        .with_hydration_policy(Box::new(NoHydration::new()))
        .with_store(store);
    Ok(block_on(builder.build()))
}

fn open_chunks(table: &Table) -> Result<Vec<Chunk>> {
    table.files.iter().map(|file| Chunk::open(file.clone(), table.strings)).collect()
}

/// The table's chunks are opened before memory is measured, as they are for the others.
pub struct Liquid {
    cache: Arc<LiquidCache>,
    chunks: Vec<Chunk>,
}

impl Liquid {
    pub fn new(table: &Table, room: Room<'_>) -> Result<Self> {
        Ok(Self { cache: open(room, table.columns)?, chunks: open_chunks(table)? })
    }
}

impl Scanner for Liquid {
    fn sum(&self, _: &Table, id: usize) -> Result<u64> {
        if let Some(array) = block_on(self.cache.get(&id.into()).read()) {
            return Ok(chunk::sum(&array));
        }
        let mut array = self.chunks[id % self.chunks.len()].decode()?;
        array.shrink_to_fit();
        let sum = chunk::sum(&array);
        // A refusal is a miss the next time.
        let _ = block_on(self.cache.insert(id.into(), array).into_future());
        Ok(sum)
    }
}

/// Its encodings on their own.
pub struct Transcoder {
    tables: TablePerColumn,
    chunks: Vec<Chunk>,
}

/// Types that it cannot encode stay as they are.
pub type Transcoded = Result<LiquidArrayRef, ArrayRef>;

impl Transcoder {
    pub fn new(table: &Table) -> Result<Self> {
        Ok(Self { tables: TablePerColumn::new(table.columns), chunks: open_chunks(table)? })
    }

    pub fn load(&self, id: usize) -> Result<ArrayRef> {
        self.chunks[id].decode()
    }

    pub fn encode(&self, id: usize, array: &ArrayRef) -> Transcoded {
        transcode_liquid_inner(array, &self.tables.get_compressor(&id.into())).map_err(Arc::clone)
    }

    pub fn decode(held: &Transcoded) -> ArrayRef {
        held.as_ref().map_or_else(Arc::clone, |liquid| liquid.to_arrow_array())
    }

    pub fn is_same(a: &ArrayRef, b: &ArrayRef) -> bool {
        chunk::is_same(a, b)
    }

    /// The sum of the chosen rows if `check`, and otherwise their count.
    pub fn select(held: &Transcoded, rows: &BooleanBuffer, check: bool) -> Result<u64> {
        let picked = match held {
            Ok(liquid) => liquid.filter(rows),
            Err(plain) => arrow::compute::filter(plain, &rows.clone().into())?,
        };
        Ok(if check { chunk::sum(&picked) } else { black_box(picked).len() as u64 })
    }

    /// `value <= bound`, where the bound is that row of that chunk.
    pub fn at_most(&self, id: usize, row: usize) -> Result<Option<LiquidExpr>> {
        let array = self.load(id)?;
        let bound = Literal::new(ScalarValue::try_from_array(&array, row)?);
        let test = BinaryExpr::new(Arc::new(Column::new("c", 0)), Operator::LtEq, Arc::new(bound));
        Ok(LiquidExpr::try_new(Arc::new(test), array.data_type(), None)
            .filter(|_| self.encode(id, &array).is_ok()))
    }

    /// The rows that pass.
    pub fn count(held: &Transcoded, predicate: &LiquidExpr) -> Result<u64> {
        let liquid = held.as_ref().ok().context("a chunk was not encoded")?;
        Ok(liquid.try_eval_predicate(predicate, &BooleanBuffer::new_set(liquid.len())).true_count()
            as u64)
    }
}

/// The cache with plain bytes for values.
pub struct OfBytes(Arc<LiquidCache>);

impl OfBytes {
    pub fn new(room: Room<'_>) -> Result<Self> {
        open(room, 1).map(Self)
    }

    pub fn put(&self, key: u64, value: &[u8]) {
        let array = Arc::new(UInt8Array::from(value.to_vec()));
        let _ = block_on(self.0.insert((key as usize).into(), array).into_future());
    }

    pub fn get(&self, key: u64) -> Option<ArrayRef> {
        block_on(self.0.get(&(key as usize).into()).read())
    }
}
