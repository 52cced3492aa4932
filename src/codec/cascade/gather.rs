//! Writes a page of strings out from its dictionary.
//!
//! Copies have a fixed width whatever a string's length, which spares most a branch. The next string
//! overwrites the excess.

use super::dictionary::{self, Codes, SMALL};
use super::lane::Lane;
use super::runs::{Runs, space_evenly};
use super::simd::vectorized;
use super::stream::Scratch;
use crate::error::{Error, Result};

/// Bytes behind a dictionary's text, so that the widest copy can read past its last string.
pub(super) const PADDING: usize = 256;

/// Where a page of strings goes.
pub(super) struct Page<'a, O> {
    /// The offset at which each string ends.
    pub(super) ends: &'a mut [O],
    pub(super) text: &'a mut [u8],
    /// The offset of `text`.
    pub(super) start: usize,
}

pub(super) fn misfit() -> Error {
    Error::corrupt("string lengths do not add up to their text")
}

/// A dictionary's strings.
pub(super) struct Distinct<'a> {
    /// In order, from 0.
    pub(super) offsets: &'a [u32],
    /// With [`PADDING`].
    pub(super) text: &'a [u8],
    /// The length of the strings, if all have the same.
    pub(super) uniform: Option<usize>,
}

impl Distinct<'_> {
    pub(super) fn gather<'s, O: Lane>(
        &self,
        codes: Codes<'s>,
        page: Page<'_, O>,
        scratch: &mut Scratch<'s>,
    ) -> Result<()> {
        match codes {
            Codes::Runs(runs) if runs.are_long() => vectorized!(self.gather_runs(&runs, page)),
            codes => self.gather_rows(codes.into_rows(scratch)?, page),
        }
        .ok_or_else(misfit)
    }

    pub(super) fn gather_rows<O: Lane>(&self, codes: &[u16], page: Page<'_, O>) -> Option<()> {
        if let Some(len @ (1 | 2 | 3 | 4 | 8 | 16)) = self.uniform
            && page.text.len() == len * codes.len()
        {
            let gather = match len {
                1 => gather_uniform::<1>,
                2 => gather_uniform::<2>,
                3 => gather_uniform::<3>,
                4 => gather_uniform::<4>,
                8 => gather_uniform::<8>,
                _ => gather_uniform::<16>,
            };
            gather(&self.text[..self.text.len() - PADDING], codes, page.text);
            vectorized!(space_evenly(page.ends, page.start as i64, len as i64));
            return Some(());
        }
        let longest = vectorized!(self.longest());
        match (longest, page.text.len() / codes.len().max(1)) {
            (..=8, _) => self.gather_short::<O, 8>(codes, page),
            (..=16, _) => self.gather_short::<O, 16>(codes, page),
            (..=32, _) => self.gather_short::<O, 32>(codes, page),
            (_, ..48) => vectorized!(self.gather_any::<O, 64>(codes, page)),
            (_, ..128) => vectorized!(self.gather_any::<O, 128>(codes, page)),
            _ => vectorized!(self.gather_any::<O, PADDING>(codes, page)),
        }
    }

    #[inline(always)]
    fn longest(&self) -> u32 {
        self.offsets
            .iter()
            .zip(&self.offsets[1..])
            .fold(0, |longest, (from, to)| longest.max(to - from))
    }

    #[inline(always)]
    fn place(&self, code: u16) -> (usize, usize) {
        let [from, to] = [0, 1].map(|next| self.offsets[usize::from(code) + next] as usize);
        (from, to - from)
    }

    /// No string is longer than `STRIDE`.
    fn gather_short<O: Lane, const STRIDE: usize>(
        &self,
        codes: &[u16],
        page: Page<'_, O>,
    ) -> Option<()> {
        let Page { ends, text, start } = page;
        let (mut rows, mut len) = (0, 0);
        if self.offsets.len() <= SMALL && codes.len() > SMALL {
            (rows, len) = vectorized!(self.gather_few::<O, STRIDE>(codes, ends, text, start));
        }
        let rest = Page { ends: &mut ends[rows..], text: &mut text[len..], start: start + len };
        vectorized!(self.gather_any::<O, STRIDE>(&codes[rows..], rest))
    }

    /// Gathers short strings of a small dictionary until the text is nearly full, with tables and a
    /// window whose sizes make bounds checks needless. Returns the rows and the bytes that it did.
    #[inline(always)]
    fn gather_few<O: Lane, const STRIDE: usize>(
        &self,
        codes: &[u16],
        ends: &mut [O],
        text: &mut [u8],
        start: usize,
    ) -> (usize, usize) {
        const GROUP: usize = 8;
        let (mut strings, mut lengths) = ([[0; STRIDE]; SMALL], [0u8; SMALL]);
        for (code, pair) in self.offsets.windows(2).enumerate() {
            strings[code].copy_from_slice(&self.text[pair[0] as usize..][..STRIDE]);
            lengths[code] = (pair[1] - pair[0]) as u8;
        }
        let (mut rows, mut at) = (0, 0);
        for (codes, ends) in
            codes.as_chunks::<GROUP>().0.iter().zip(ends.as_chunks_mut::<GROUP>().0)
        {
            let Some(window) =
                text.get_mut(at..).and_then(<[u8]>::first_chunk_mut::<{ (GROUP + 1) * 256 }>)
            else {
                break;
            };
            let mut len = 0;
            for (&code, end) in codes.iter().zip(ends) {
                window[len..][..STRIDE].copy_from_slice(&strings[usize::from(code as u8)]);
                len += usize::from(lengths[usize::from(code as u8)]);
                *end = O::from_i64((start + at + len) as i64);
            }
            (rows, at) = (rows + GROUP, at + len);
        }
        (rows, at)
    }

    #[inline(always)]
    fn gather_any<O: Lane, const STRIDE: usize>(
        &self,
        codes: &[u16],
        page: Page<'_, O>,
    ) -> Option<()> {
        let Page { ends, mut text, start: mut at } = page;
        for (end, &code) in ends.iter_mut().zip(codes) {
            let (from, len) = self.place(code);
            self.copy::<STRIDE>(from, len, text)?;
            (text, at) = (&mut text[len..], at + len);
            *end = O::from_i64(at as i64);
        }
        text.is_empty().then_some(())
    }

    #[inline(always)]
    fn copy<const STRIDE: usize>(&self, from: usize, len: usize, text: &mut [u8]) -> Option<()> {
        if len + STRIDE > text.len() {
            return text
                .get_mut(..len)
                .map(|text| text.copy_from_slice(&self.text[from..from + len]));
        }
        text[..STRIDE].copy_from_slice(&self.text[from..from + STRIDE]);
        let mut done = STRIDE;
        while done < len {
            text[done..done + STRIDE]
                .copy_from_slice(&self.text[from + done..from + done + STRIDE]);
            done += STRIDE;
        }
        Some(())
    }

    #[inline(always)]
    fn gather_runs<O: Lane>(&self, runs: &Runs<'_, u16>, page: Page<'_, O>) -> Option<()> {
        let Page { mut ends, mut text, mut start } = page;
        for (code, rows) in runs.iter() {
            let (from, len) = self.place(code);
            space_evenly(ends.split_off_mut(..rows)?, start as i64, len as i64);
            let run = text.split_off_mut(..rows * len)?;
            start += run.len();
            if !run.is_empty() {
                // Each copy doubles what is there.
                run[..len].copy_from_slice(&self.text[from..from + len]);
                let mut done = len;
                while done < run.len() {
                    run.copy_within(..done.min(run.len() - done), done);
                    done *= 2;
                }
            }
        }
        text.is_empty().then_some(())
    }
}

fn gather_uniform<const LEN: usize>(distinct: &[u8], codes: &[u16], text: &mut [u8]) {
    dictionary::gather(distinct.as_chunks::<LEN>().0, codes, text.as_chunks_mut().0);
}
