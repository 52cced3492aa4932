//! Vortex's default compressor.

use anyhow::{Result, anyhow};
use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use vortex_array::VortexSessionExecute;
use vortex_arrow::ArrowSessionExt;
use vortex_btrblocks::{BtrBlocksCompressor, CompressionSession};
use vortex_edition::declarations::core::CORE_2026_08_3;
use vortex_edition::{EDITION_DECLARATIONS, EDITION_FAMILIES, EditionSessionExt};
use vortex_session::VortexSession;

use super::codings::Coding;
use super::stores::Weighed;
use crate::table::Table;

/// The encodings and the edition of its default session. Without either it compresses nothing.
fn session() -> Result<VortexSession> {
    let session = vortex_array::array_session().with::<CompressionSession>();
    let parts: [fn(&VortexSession); _] = [
        vortex_arrow::initialize,
        vortex_alp::initialize,
        vortex_bytebool::initialize,
        vortex_datetime_parts::initialize,
        vortex_decimal_byte_parts::initialize,
        vortex_fastlanes::initialize,
        vortex_fsst::initialize,
        vortex_onpair::initialize,
        vortex_runend::initialize,
        vortex_sequence::initialize,
        vortex_sparse::initialize,
        vortex_zigzag::initialize,
    ];
    parts.iter().for_each(|initialize| initialize(&session));
    EDITION_FAMILIES
        .iter()
        .try_for_each(|family| session.editions().declare_family(family))
        .and_then(|()| {
            EDITION_DECLARATIONS.iter().try_for_each(|edition| session.register_edition(edition))
        })
        .and_then(|()| session.enable_edition(CORE_2026_08_3))
        .map_err(|error| anyhow!("{error}"))?;
    Ok(session)
}

pub struct Vortex {
    session: VortexSession,
    compressor: BtrBlocksCompressor,
    fields: Vec<Field>,
}

impl Vortex {
    pub fn new(table: &Table) -> Result<Self> {
        let session = session()?;
        let field = |id| Ok(Field::new("", table.decode(id)?.data_type().clone(), true));
        let fields = (0..table.columns).map(field).collect::<Result<_>>()?;
        Ok(Self { compressor: BtrBlocksCompressor::from_session(&session), session, fields })
    }
}

/// By its own count, which is less than the heap that it holds.
impl Weighed for vortex_array::ArrayRef {
    fn bytes(&self) -> usize {
        self.nbytes() as usize
    }
}

impl Coding for Vortex {
    type Held = vortex_array::ArrayRef;

    fn encode(&self, _: usize, array: ArrayRef) -> Result<Self::Held> {
        let field = Field::new("", array.data_type().clone(), array.is_nullable());
        let plain = self.session.arrow().from_arrow_array(array, &field)?;
        Ok(self.compressor.compress(&plain, &mut self.session.create_execution_ctx())?)
    }

    fn decode(&self, id: usize, held: &Self::Held) -> Result<ArrayRef> {
        let (field, context) =
            (&self.fields[id % self.fields.len()], &mut self.session.create_execution_ctx());
        Ok(self.session.arrow().execute_arrow(held.clone(), Some(field), context)?)
    }
}
