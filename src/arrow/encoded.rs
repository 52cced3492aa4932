//! A flat array's compressed bytes, opened so that parts of them can be read.

use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_schema::DataType;

use super::types;
use crate::buffer::{ColumnBuffer, Fetch, Need, Origin};
use crate::codec::{Frame, Reader, Segments};
use crate::error::Result;

pub(super) struct Encoded<'a> {
    pub(super) data_type: DataType,
    pub(super) rows: usize,
    pub(super) nulls: Option<NullBuffer>,
    /// At the values.
    pub(super) segments: Segments<'a>,
    pub(super) scratch: &'a mut [u8],
}

/// Runs `read` if the buffer holds numbers or strings in the typed encodings. Bytes that came from
/// outside are left to be decoded and validated. The buffer keeps its form.
pub(super) fn with_encoded<T>(
    buffer: &ColumnBuffer,
    read: impl FnOnce(Encoded<'_>) -> Result<Option<T>>,
) -> Result<Option<T>> {
    if buffer.loan().is_some()
        || buffer.compression_state() != 0
        || buffer.buffer()?.origin() != Origin::Arrow
    {
        return Ok(None);
    }
    let pin = buffer.fetch(Fetch::Original)?;
    // It may have turned plain in the meantime.
    let frame = pin.is_compressed().then(|| Frame::parse(&pin)).transpose()?;
    let Some(frame) = frame else { return Ok(None) };
    let Some(mut segments) = Segments::of(&frame)? else { return Ok(None) };
    let mut note = Reader::new(segments.image.note);
    let data_type = types::read(&mut note, 0)?;
    use DataType::{Binary, BinaryView, LargeBinary, LargeUtf8, Utf8, Utf8View};
    if !data_type.is_primitive()
        && !matches!(data_type, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView)
    {
        return Ok(None);
    }
    let (rows, null_count) = (note.length()?, note.length()?);
    buffer.buffer()?.home().with_scratch(
        &frame,
        segments.scratch_bytes(rows),
        Need::Decode,
        |scratch| {
            let bitmap = (null_count > 0).then(|| segments.bitmap(scratch)).transpose()?;
            let nulls = bitmap.map(|bitmap| {
                NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(bitmap), 0, rows))
            });
            read(Encoded { data_type, rows, nulls, segments, scratch })
        },
    )
}
