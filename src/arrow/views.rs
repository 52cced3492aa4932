//! Plans a view array's image: its views, and one buffer with only the text that they show.
//!
//! Long strings that repeat are stored once, so their views are equal and the cascade can make a
//! dictionary of them. A sample decides, so that a column of distinct strings is not hashed.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use arrow_array::GenericByteViewArray;
use arrow_array::types::ByteViewType;
use arrow_buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow_data::{ByteView, MAX_INLINE_VIEW_LEN};
use foldhash::fast::RandomState;

use super::rows::Rows;
use crate::codec::{ImagePlan, Kind};
use crate::error::{Error, Result};
use crate::memory::MAX_BUFFER_BYTES;

const SAMPLE_ROWS: usize = 128;

/// Bytes of one of the source's buffers that go into the new one.
struct Piece {
    buffer: usize,
    start: usize,
    len: usize,
}

#[derive(Default)]
struct Text {
    pieces: Vec<Piece>,
    len: usize,
    /// The new offset of each long string, in order.
    offsets: Vec<u32>,
}

impl Text {
    /// Returns the offset at which the bytes will stand.
    fn append(&mut self, buffer: usize, start: usize, len: usize) -> u32 {
        match self.pieces.last_mut() {
            Some(last) if last.buffer == buffer && last.start + last.len == start => {
                last.len += len
            }
            _ => self.pieces.push(Piece { buffer, start, len }),
        }
        self.len += len;
        (self.len - len) as u32
    }

    fn append_string(&mut self, view: ByteView) -> u32 {
        self.append(view.buffer_index as usize, view.offset as usize, view.length as usize)
    }
}

fn is_long(view: u128) -> bool {
    view as u32 > MAX_INLINE_VIEW_LEN
}

/// The chosen rows of a view array.
struct Source {
    views: ScalarBuffer<u128>,
    nulls: Option<NullBuffer>,
    buffers: Arc<[Buffer]>,
}

impl Source {
    /// A null is an empty string, whatever lay under it.
    fn view(&self, row: usize) -> u128 {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            0
        } else {
            self.views[row]
        }
    }

    fn long_views(&self, step: usize) -> impl Iterator<Item = ByteView> {
        let views = (0..self.views.len()).step_by(step).map(|row| self.view(row));
        views.filter(|&view| is_long(view)).map(ByteView::from)
    }

    fn bytes(&self, view: ByteView) -> &[u8] {
        &self.buffers[view.buffer_index as usize][view.offset as usize..][..view.length as usize]
    }
}

pub(super) fn add<T: ByteViewType>(
    plan: &mut ImagePlan<'static>,
    array: &GenericByteViewArray<T>,
    rows: &Rows,
    nulls: Option<NullBuffer>,
) -> Result<()> {
    let source = Source {
        views: rows.values(array.views()),
        nulls,
        buffers: array.data_buffers().to_vec().into(),
    };
    let Text { pieces, len, offsets } = choose_text(&source);
    Error::check_limit("a view array's text in bytes", len, MAX_BUFFER_BYTES)?;
    let buffers = source.buffers.clone();
    plan.push(Kind::Views, rows.len(), move |out| {
        let mut offsets = offsets.into_iter();
        for (row, out) in bytemuck::cast_slice_mut(out).iter_mut().enumerate() {
            *out = match source.view(row) {
                view if is_long(view) => {
                    u128::from(view as u64) | u128::from(offsets.next().unwrap_or(0)) << 96
                }
                view => view,
            };
        }
    });
    plan.push(Kind::Bytes, len, move |mut out| {
        for Piece { buffer, start, len } in pieces {
            let (head, rest) = out.split_at_mut(len);
            head.copy_from_slice(&buffers[buffer][start..][..len]);
            out = rest;
        }
    });
    Ok(())
}

fn choose_text(source: &Source) -> Text {
    let shown: usize = source.long_views(1).map(|view| view.length as usize).sum();
    let held: usize = source.buffers.iter().map(Buffer::len).sum();
    if shown > held {
        // The views share already, so their places identify them without reading any text.
        let text = distinct_by(source, ByteView::as_u128);
        // They may also be overlapping parts of longer strings, which is best left as it is.
        return if text.len <= held { text } else { whole_buffers(source) };
    }
    let mut seen = HashSet::with_hasher(RandomState::default());
    let sample = source.long_views((source.views.len() / SAMPLE_ROWS) | 1);
    if sample.filter(|&view| !seen.insert(source.bytes(view))).count() > 1 {
        return distinct_by(source, |view| source.bytes(view));
    }
    let mut text = Text::default();
    text.offsets = source.long_views(1).map(|view| text.append_string(view)).collect();
    text
}

fn distinct_by<K: Hash + Eq>(source: &Source, identity: impl Fn(ByteView) -> K) -> Text {
    let mut text = Text::default();
    let mut known = HashMap::with_hasher(RandomState::default());
    let offset_of = |view| *known.entry(identity(view)).or_insert_with(|| text.append_string(view));
    text.offsets = source.long_views(1).map(offset_of).collect();
    text
}

fn whole_buffers(source: &Source) -> Text {
    let mut text = Text::default();
    let buffers = source.buffers.iter().enumerate();
    let starts: Vec<_> =
        buffers.map(|(index, buffer)| text.append(index, 0, buffer.len())).collect();
    let moved = |view: ByteView| starts[view.buffer_index as usize].wrapping_add(view.offset);
    text.offsets = source.long_views(1).map(moved).collect();
    text
}
