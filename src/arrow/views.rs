//! Plans a view array's image: its views, and one buffer with only the text that they show.
//!
//! Long strings that repeat are stored once, so their views are equal and the cascade can make a
//! dictionary of them. A sample decides, so that a column of distinct strings is not hashed.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use arrow_array::{Array, BinaryViewArray};
use arrow_data::{ByteView, MAX_INLINE_VIEW_LEN};
use foldhash::fast::RandomState;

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

fn long_views(array: &BinaryViewArray) -> impl Iterator<Item = ByteView> {
    let valid = array
        .views()
        .iter()
        .enumerate()
        .filter(|&(row, &view)| is_long(view) && array.is_valid(row));
    valid.map(|(_, &view)| view.into())
}

pub(super) fn add(plan: &mut ImagePlan<'static>, array: &BinaryViewArray) -> Result<()> {
    let Text { pieces, len, offsets } = choose_text(array);
    Error::check_limit("a view array's text in bytes", len, MAX_BUFFER_BYTES)?;
    let source = array.clone();
    plan.push(Kind::Views, array.len(), move |out| {
        let mut offsets = offsets.into_iter();
        for (row, (out, &view)) in
            bytemuck::cast_slice_mut(out).iter_mut().zip(source.views()).enumerate()
        {
            *out = match view {
                _ if source.is_null(row) => 0,
                view if is_long(view) => {
                    u128::from(view as u64) | u128::from(offsets.next().unwrap_or(0)) << 96
                }
                view => view,
            };
        }
    });
    let source = array.clone();
    plan.push(Kind::Bytes, len, move |mut out| {
        for Piece { buffer, start, len } in pieces {
            let (head, rest) = out.split_at_mut(len);
            head.copy_from_slice(&source.data_buffers()[buffer][start..][..len]);
            out = rest;
        }
    });
    Ok(())
}

fn choose_text(array: &BinaryViewArray) -> Text {
    let shown: usize = long_views(array).map(|view| view.length as usize).sum();
    let held: usize = array.data_buffers().iter().map(|buffer| buffer.len()).sum();
    let bytes = |view: ByteView| {
        &array.data_buffers()[view.buffer_index as usize][view.offset as usize..]
            [..view.length as usize]
    };
    if shown > held {
        // The views share already, so their places identify them without reading any text.
        let text = distinct_by(array, ByteView::as_u128);
        // They may also be overlapping parts of longer strings, which is best left as it is.
        return if text.len <= held { text } else { whole_buffers(array) };
    }
    let sample = (0..array.len())
        .step_by((array.len() / SAMPLE_ROWS) | 1)
        .filter(|&row| array.is_valid(row));
    let mut seen = HashSet::with_hasher(RandomState::default());
    let sampled = sample.map(|row| array.views()[row]).filter(|&view| is_long(view));
    if sampled.filter(|&view| !seen.insert(bytes(view.into()))).count() > 1 {
        return distinct_by(array, bytes);
    }
    let mut text = Text::default();
    text.offsets = long_views(array).map(|view| text.append_string(view)).collect();
    text
}

fn distinct_by<K: Hash + Eq>(array: &BinaryViewArray, identity: impl Fn(ByteView) -> K) -> Text {
    let mut text = Text::default();
    let mut known = HashMap::with_hasher(RandomState::default());
    let offset_of = |view| *known.entry(identity(view)).or_insert_with(|| text.append_string(view));
    text.offsets = long_views(array).map(offset_of).collect();
    text
}

fn whole_buffers(array: &BinaryViewArray) -> Text {
    let mut text = Text::default();
    let buffers = array.data_buffers().iter().enumerate();
    let starts: Vec<_> =
        buffers.map(|(index, buffer)| text.append(index, 0, buffer.len())).collect();
    text.offsets = long_views(array)
        .map(|view| starts[view.buffer_index as usize].wrapping_add(view.offset))
        .collect();
    text
}
