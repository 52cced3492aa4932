//! FSST: each byte of the output stands for a symbol of up to eight bytes of text.
//!
//! `fsst-rs` trains the table and finds the symbols. We move the escaped bytes out of the code
//! stream, into patches, so that the decoder's loop has no branch, and decode it ourselves because
//! the library's decoder panics on damaged input.

use fsst::{Compressor, ESCAPE_CODE};

use super::stream::{Decoder, Encoder};
use crate::codec::encoding::Scheme;
use crate::error::{Error, Result};

/// Text is coded in pieces of this size, so that a patch's position fits 16 bits.
pub(super) const PIECE_BYTES: usize = 1 << 16;
/// The library's counters and queue, and one piece's codes and patches.
pub(super) const TRAINING_HEAP: usize = 3_900_000;

/// Codes per step. All their loads come before their stores: some CPUs, and virtual machines that
/// disable speculative store bypass, hold a load back until earlier stores know their addresses.
const GROUP: usize = 4;
/// Holds a group's output, and any store at a position of one byte, so it needs no bounds checks.
type Window = [u8; 256 + 8];

struct Table {
    symbols: [[u8; 8]; 256],
    lengths: [u8; 256],
}

/// Writes the text unless it takes more than `limit` bytes, and tells whether it did.
pub(super) fn encode(encoder: &mut Encoder<'_>, text: &[u8], limit: usize) -> bool {
    let (start, summary) = (encoder.out.len(), encoder.summary);
    let compressor = Compressor::train(&vec![text]);
    let lengths = compressor.symbol_lengths();
    encoder.scheme(Scheme::Fsst);
    encoder.byte(lengths.len() as u8);
    for (symbol, &len) in compressor.symbol_table().iter().zip(lengths) {
        encoder.byte(len);
        encoder.bytes(&symbol.to_u64().to_le_bytes()[..usize::from(len)]);
    }
    for piece in text.chunks(PIECE_BYTES) {
        let mut codes = compressor.compress(piece);
        let patches = extract_escapes(&mut codes, lengths);
        if encoder.out.len() - start + codes.len() + patches.len() > limit {
            encoder.out.truncate(start);
            encoder.summary = summary;
            return false;
        }
        for part in [codes, patches] {
            encoder.length(part.len());
            encoder.bytes(&part);
        }
    }
    true
}

/// Removes the byte that follows each escape code, and returns them with their positions.
fn extract_escapes(codes: &mut Vec<u8>, lengths: &[u8]) -> Vec<u8> {
    let mut patches = Vec::new();
    let (mut position, mut escaped) = (0u16, false);
    codes.retain(|&code| {
        if std::mem::take(&mut escaped) {
            patches.extend(position.to_le_bytes());
            patches.push(code);
            position = position.wrapping_add(1);
            return false;
        }
        match code {
            ESCAPE_CODE => escaped = true,
            _ => position = position.wrapping_add(lengths[usize::from(code)].into()),
        }
        true
    });
    patches
}

pub(super) fn decode(decoder: &mut Decoder<'_>, out: &mut [u8]) -> Result<()> {
    // Codes without a symbol, the escape among them, leave one byte for a patch to fill.
    let mut table = Table { symbols: [[0; 8]; 256], lengths: [1; 256] };
    for code in 0..usize::from(decoder.byte()?) {
        let len = decoder.byte()?;
        if !(1..=8).contains(&len) {
            return Err(Error::corrupt(format!("an FSST symbol of {len} bytes")));
        }
        table.lengths[code] = len;
        table.symbols[code][..usize::from(len)].copy_from_slice(decoder.take(len.into())?);
    }
    let damaged = || Error::corrupt("FSST codes do not fit their text");
    for piece in out.chunks_mut(PIECE_BYTES) {
        expand(&table, decoder.sized()?, piece).ok_or_else(damaged)?;
        for &[low, high, byte] in decoder.sized()?.as_chunks().0 {
            *piece.get_mut(usize::from(u16::from_le_bytes([low, high]))).ok_or_else(damaged)? =
                byte;
        }
    }
    Ok(())
}

fn expand(table: &Table, mut codes: &[u8], mut out: &mut [u8]) -> Option<()> {
    while let Some((group, rest)) = codes.split_first_chunk::<GROUP>()
        && let Some::<&mut Window>(window) = out.first_chunk_mut()
    {
        let symbols = group.map(|code| u64::from_le_bytes(table.symbols[usize::from(code)]));
        let lengths = group.map(|code| table.lengths[usize::from(code)]);
        let mut end = 0;
        for (symbol, len) in symbols.into_iter().zip(lengths) {
            window[end % 256..][..8].copy_from_slice(&symbol.to_le_bytes());
            end += usize::from(len);
        }
        (codes, out) = (rest, &mut out[end..]);
    }
    for code in codes.iter().map(|&code| usize::from(code)) {
        let symbol = &table.symbols[code][..table.lengths[code].into()];
        out.split_off_mut(..symbol.len())?.copy_from_slice(symbol);
    }
    out.is_empty().then_some(())
}
