//! Text as packed codes, each of which stands for a token of up to 16 bytes.
//!
//! A code is one fixed-width copy to decode, with no branch. A token is stored as the two earlier
//! ones that it joins. Each group of codes states the length of its text, so that a part of the text
//! can be decoded alone.

use std::ops::Range;

use super::bitpack::{self, BLOCK, PackedBlock, Packing};
use super::dictionary::check_codes;
use super::stream::{Decoder, Encoder, Scratch};
use super::vocabulary::{BYTE_TOKENS, MAX_TOKEN_BYTES, MAX_TOKENS, Vocabulary};
use crate::codec::encoding::Scheme;
use crate::error::{Error, Result};

const GROUP: usize = 256;
/// Codes per step of the decoder.
const STEP: usize = 8;
/// Holds a step's output, and any store at a position of one byte, so it needs no bounds checks.
type Window = [u8; 256 + MAX_TOKEN_BYTES];

pub(super) const SCRATCH_BYTES: usize = size_of::<Words>() + MAX_TOKENS * 5 + 256;

/// The spare one takes what making the last token writes beyond it.
type Words = [[u8; MAX_TOKEN_BYTES]; MAX_TOKENS + 1];

/// Writes the text unless it takes more than `limit` bytes, and tells whether it did.
pub(super) fn encode(encoder: &mut Encoder<'_>, mut text: &[u8], limit: usize) -> bool {
    let (start, summary) = (encoder.out.len(), encoder.summary);
    let vocabulary = Vocabulary::train(text);
    encoder.scheme(Scheme::Tokens);
    encoder.length(vocabulary.pairs.len() / 2);
    Packing::of(&vocabulary.pairs).write(encoder, &vocabulary.pairs);
    let mut codes = Vec::with_capacity(BLOCK);
    while !text.is_empty() && encoder.out.len() - start <= limit {
        let mut group_bytes = [0u16; BLOCK / GROUP];
        codes.clear();
        while codes.len() < BLOCK && !text.is_empty() {
            let (token, len) = vocabulary.longest(text);
            group_bytes[codes.len() / GROUP] += len as u16;
            codes.push(token as i64);
            text = &text[len..];
        }
        encoder.bytes(&(codes.len() as u16).to_le_bytes());
        encoder.bytes(bytemuck::bytes_of(&group_bytes));
        Packing::of(&codes).write(encoder, &codes);
    }
    if encoder.out.len() - start > limit {
        encoder.out.truncate(start);
        encoder.summary = summary;
        return false;
    }
    encoder.decoder_borrows(SCRATCH_BYTES);
    true
}

/// Decodes the groups whose range of the text is `wanted`.
pub(super) fn decode(
    decoder: &mut Decoder<'_>,
    out: &mut [u8],
    wanted: impl Fn(Range<usize>) -> bool,
    scratch: &mut Scratch<'_>,
) -> Result<()> {
    let scratch = &mut scratch.borrow();
    let pairs = scratch.take::<[u16; 2]>(decoder.length_up_to(MAX_TOKENS - BYTE_TOKENS)?)?;
    bitpack::decode(decoder, pairs.as_flattened_mut())?;
    let table = Table::build(if wanted(0..out.len()) { pairs } else { &[] }, scratch)?;
    let (mut codes, mut at) = ([0; BLOCK], 0);
    while at < out.len() {
        let codes = codes
            .get_mut(..u16::from_le_bytes(decoder.array()?).into())
            .filter(|codes| !codes.is_empty())
            .ok_or_else(misfit)?;
        let group_bytes: [u16; BLOCK / GROUP] = bytemuck::cast(decoder.array::<8>()?);
        let block = PackedBlock::read(decoder, codes.len())?;
        if wanted(at..at + group_bytes.into_iter().map(usize::from).sum::<usize>()) {
            block.unpack(codes);
            check_codes(codes, table.count)?;
        }
        for (codes, len) in codes.chunks(GROUP).zip(group_bytes.map(usize::from)) {
            if wanted(at..at + len)
                && out.get_mut(at..).and_then(|out| table.expand(codes, out)) != Some(len)
            {
                return Err(misfit());
            }
            at += len;
        }
    }
    Ok(())
}

fn misfit() -> Error {
    Error::corrupt("tokens do not fit their text")
}

/// Past `count`, and past each token's length, it holds whatever the scratch space did.
struct Table<'a> {
    words: &'a Words,
    lengths: &'a [u8; MAX_TOKENS],
    count: usize,
}

impl<'a> Table<'a> {
    fn build(pairs: &[[u16; 2]], scratch: &mut Scratch<'a>) -> Result<Self> {
        let (words, lengths) =
            (&mut scratch.take::<Words>(1)?[0], &mut scratch.take::<[u8; MAX_TOKENS]>(1)?[0]);
        words.iter_mut().zip(0..=u8::MAX).for_each(|(word, byte)| word[0] = byte);
        lengths[..BYTE_TOKENS].fill(1);
        for (token, pair) in (BYTE_TOKENS..MAX_TOKENS).zip(pairs) {
            let [first, second] = pair.map(usize::from);
            if first >= token
                || second >= token
                || lengths[first] + lengths[second] > MAX_TOKEN_BYTES as u8
            {
                return Err(Error::corrupt("a token is not made of two earlier ones that fit it"));
            }
            let (head, tail) = (words[first], words[second]);
            let both =
                &mut words.as_flattened_mut()[token * MAX_TOKEN_BYTES..][..2 * MAX_TOKEN_BYTES];
            both[..MAX_TOKEN_BYTES].copy_from_slice(&head);
            both[usize::from(lengths[first]) % MAX_TOKEN_BYTES..][..MAX_TOKEN_BYTES]
                .copy_from_slice(&tail);
            lengths[token] = lengths[first] + lengths[second];
        }
        Ok(Self { words, lengths, count: BYTE_TOKENS + pairs.len() })
    }

    /// Returns the length of the codes' text. It may write anything behind that.
    fn expand(&self, mut codes: &[u16], out: &mut [u8]) -> Option<usize> {
        let Self { words, lengths, .. } = *self;
        let (room, mut out) = (out.len(), out);
        while let Some((step, rest)) = codes.split_first_chunk::<STEP>()
            && let Some::<&mut Window>(window) = out.first_chunk_mut()
        {
            let mut end = 0u8;
            for token in step.iter().map(|&code| usize::from(code) % MAX_TOKENS) {
                window[end.into()..][..MAX_TOKEN_BYTES].copy_from_slice(&words[token]);
                end = end.wrapping_add(lengths[token]);
            }
            (codes, out) = (rest, &mut out[end.into()..]);
        }
        for token in codes.iter().map(|&code| usize::from(code)) {
            let word = &words[token][..lengths[token].into()];
            out.split_off_mut(..word.len())?.copy_from_slice(word);
        }
        Some(room - out.len())
    }
}
