//! The typed cascade: each segment of a column gets the light encodings that suit its values.
//!
//! Segments are cut into pages, and each page chooses for itself. That bounds the working memory
//! whatever the chunk's size, keeps dictionaries in the CPU's cache, and lets codes be 16 bits.
//! Each module holds an encoding's writer beside its reader.

mod bitpack;
mod dictionary;
#[cfg(feature = "arrow")]
mod filter;
mod floats;
mod gather;
mod integers;
mod lane;
#[cfg(feature = "arrow")]
mod pick;
mod runs;
#[cfg(feature = "arrow")]
mod segments;
pub(super) mod simd;
mod stream;
mod strings;
mod text;
mod tokens;
mod views;
mod vocabulary;

use bytemuck::{cast_slice, cast_slice_mut};
#[cfg(feature = "arrow")]
pub(crate) use segments::Segments;
use stream::{Decoder, Encoder, Scratch};

use super::layout::{Image, Kind, Layout, Segment};
use super::{Codec, Encoding, Grant, Necessity, Reader, Summary};
use crate::error::{Error, Result};
use crate::memory::MAX_BUFFER_BYTES;

const PAGE_ROWS: usize = 16_384;
/// Bounds the heap that encoding a page takes, and the scratch that decoding it does, leaving
/// text aside. `tests/budget.rs` holds the encoders to it.
const WORKING_BYTES_PER_ROW: usize = 64;
const SUMMARY_BYTES: usize = 10;
/// Stands where a bare segment has its kind.
const IMAGE_TAG: u8 = 0xff;

/// Plain bytes that the cascade can reproduce exactly.
pub(super) enum Columns<'a> {
    Bare(Kind, &'a [u8]),
    Image(Image<'a>, &'a [u8]),
}

impl<'a> Columns<'a> {
    pub(super) fn find(plain: &'a [u8], layout: Layout) -> Option<Self> {
        match layout {
            Layout::Opaque => None,
            Layout::Values(kind) => Some(Self::Bare(kind, plain)),
            Layout::Image => {
                let image = Image::parse(plain, plain.len()).ok()?;
                let clean = image.gaps().all(|gap| plain[gap].iter().all(|&byte| byte == 0));
                clean.then_some(Self::Image(image, plain))
            }
        }
    }

    pub(super) fn guess_slow_bytes(&self) -> usize {
        let Self::Image(image, plain) = self else { return 0 };
        let slow = |(index, text): (Segment, Option<Segment>)| match (index.kind, text) {
            (Kind::Offsets32, Some(text)) => strings::guess_slow_bytes::<i32>(
                cast_slice(&plain[index.range]),
                &plain[text.range],
            ),
            (Kind::Offsets64, Some(text)) => strings::guess_slow_bytes::<i64>(
                cast_slice(&plain[index.range]),
                &plain[text.range],
            ),
            (_, Some(text)) => text.range.len(),
            (Kind::Bytes, None) => index.range.len(),
            _ => 0,
        };
        with_text(image).map(slow).sum()
    }

    fn page_rows(&self) -> usize {
        let rows =
            |kind: Kind, len: usize| if kind == Kind::Bytes { 0 } else { len / kind.width() };
        let most = match self {
            Self::Bare(kind, plain) => rows(*kind, plain.len()),
            Self::Image(image, _) => {
                image.segments().map(|s| rows(s.kind, s.range.len())).max().unwrap_or(0)
            }
        };
        most.min(PAGE_ROWS)
    }
}

/// Appends the encoded columns to `frame`.
pub(super) fn encode(
    columns: &Columns<'_>,
    codec: Codec,
    grant: Grant<'_>,
    mut frame: Vec<u8>,
) -> Option<Vec<u8>> {
    if !grant(columns.page_rows() * WORKING_BYTES_PER_ROW, Necessity::Required) {
        return None;
    }
    let summary_at = frame.len();
    frame.extend([0; SUMMARY_BYTES]);
    let mut encoder = Encoder::new(frame, codec, grant);
    match *columns {
        Columns::Bare(kind, plain) => {
            encoder.byte(kind as u8);
            encode_values(&mut encoder, kind, plain);
        }
        Columns::Image(image, plain) => {
            encoder.byte(IMAGE_TAG);
            encoder.length(image.header.len());
            encoder.bytes(image.header);
            for (segment, text) in with_text(&image) {
                let values = &plain[segment.range];
                match text {
                    Some(text) => {
                        encode_strings(&mut encoder, segment.kind, values, &plain[text.range])
                    }
                    None => encode_values(&mut encoder, segment.kind, values),
                }
            }
        }
    }
    let (mut frame, summary) = encoder.finish();
    let fields = &mut frame[summary_at..][..SUMMARY_BYTES];
    fields[..2].copy_from_slice(&summary.encoding.0.to_le_bytes());
    fields[2..6].copy_from_slice(&(summary.scratch_bytes as u32).to_le_bytes());
    fields[6..].copy_from_slice(&(summary.slow_bytes.min(MAX_BUFFER_BYTES) as u32).to_le_bytes());
    Some(frame)
}

pub(super) fn read_summary(reader: &mut Reader<'_>, plain_len: usize) -> Result<Summary> {
    let most_scratch =
        plain_len + plain_len.min(PAGE_ROWS) * WORKING_BYTES_PER_ROW + tokens::SCRATCH_BYTES + 4096;
    Ok(Summary {
        encoding: Encoding(u16::from_le_bytes(reader.array()?)),
        scratch_bytes: reader.length_up_to(most_scratch)?,
        slow_bytes: reader.length()?,
    })
}

pub(super) fn decode(body: &[u8], plain: &mut [u8], scratch: &mut [u8]) -> Result<()> {
    let mut decoder = Decoder::new(body);
    match decoder.byte()? {
        IMAGE_TAG => {
            let image = Image::parse(decoder.sized()?, plain.len())?;
            plain[..image.header.len()].copy_from_slice(image.header);
            image.gaps().for_each(|gap| plain[gap].fill(0));
            for (segment, text) in with_text(&image) {
                match text {
                    Some(text) => {
                        let (before, after) = plain.split_at_mut(text.range.start);
                        let (index, text) =
                            (&mut before[segment.range], &mut after[..text.range.len()]);
                        decode_strings(&mut decoder, segment.kind, index, text, scratch)?;
                    }
                    None => decode_values(
                        &mut decoder,
                        segment.kind,
                        &mut plain[segment.range],
                        scratch,
                    )?,
                }
            }
        }
        tag => {
            let kind = Kind::from_tag(tag)?;
            if !plain.len().is_multiple_of(kind.width()) {
                return Err(Error::corrupt("the plain length ends inside a value"));
            }
            decode_values(&mut decoder, kind, plain, scratch)?;
        }
    }
    // Only padding may follow.
    if decoder.rest().iter().all(|&byte| byte == 0) { Ok(()) } else { decoder.finish() }
}

/// The segments, with each one of offsets or views joined to the text that it indexes.
fn with_text<'a>(image: &Image<'a>) -> impl Iterator<Item = (Segment, Option<Segment>)> + use<'a> {
    let mut segments = image.segments().peekable();
    std::iter::from_fn(move || {
        let segment = segments.next()?;
        let indexes = matches!(segment.kind, Kind::Offsets32 | Kind::Offsets64 | Kind::Views);
        Some((segment, segments.next_if(|next| indexes && next.kind == Kind::Bytes)))
    })
}

fn encode_values(encoder: &mut Encoder<'_>, kind: Kind, values: &[u8]) {
    if kind == Kind::Bytes {
        encoder.start_page();
        return text::encode(encoder, values);
    }
    for page in values.chunks(PAGE_ROWS * kind.width()) {
        encoder.start_page();
        match kind {
            Kind::I8 => integers::encode_page::<i8>(encoder, cast_slice(page)),
            Kind::U8 | Kind::Bytes => integers::encode_page::<u8>(encoder, page),
            Kind::I16 => integers::encode_page::<i16>(encoder, cast_slice(page)),
            Kind::U16 => integers::encode_page::<u16>(encoder, cast_slice(page)),
            Kind::I32 | Kind::Offsets32 => integers::encode_page::<i32>(encoder, cast_slice(page)),
            Kind::U32 => integers::encode_page::<u32>(encoder, cast_slice(page)),
            Kind::I64 | Kind::Offsets64 => integers::encode_page::<i64>(encoder, cast_slice(page)),
            Kind::I128 | Kind::Views => integers::encode_wide_page::<2>(encoder, cast_slice(page)),
            Kind::I256 => integers::encode_wide_page::<4>(encoder, cast_slice(page)),
            Kind::F32 => floats::encode::<f32>(encoder, cast_slice(page)),
            Kind::F64 => floats::encode::<f64>(encoder, cast_slice(page)),
        }
    }
}

fn decode_values(
    decoder: &mut Decoder<'_>,
    kind: Kind,
    values: &mut [u8],
    scratch: &mut [u8],
) -> Result<()> {
    if kind == Kind::Bytes {
        return text::decode(decoder, values, &mut Scratch::new(scratch));
    }
    values.chunks_mut(PAGE_ROWS * kind.width()).try_for_each(|page| {
        let scratch = &mut Scratch::new(scratch);
        // Truncation makes no difference between signed and unsigned, so one decoder serves both.
        match kind {
            Kind::I8 | Kind::U8 | Kind::Bytes => integers::decode::<u8>(decoder, page, scratch),
            Kind::I16 | Kind::U16 => {
                integers::decode::<u16>(decoder, cast_slice_mut(page), scratch)
            }
            Kind::I32 | Kind::U32 | Kind::Offsets32 => {
                integers::decode::<i32>(decoder, cast_slice_mut(page), scratch)
            }
            Kind::I64 | Kind::Offsets64 => {
                integers::decode::<i64>(decoder, cast_slice_mut(page), scratch)
            }
            Kind::I128 | Kind::Views => {
                integers::decode_wide::<2>(decoder, cast_slice_mut(page), scratch)
            }
            Kind::I256 => integers::decode_wide::<4>(decoder, cast_slice_mut(page), scratch),
            Kind::F32 => floats::decode::<f32>(decoder, cast_slice_mut(page), scratch),
            Kind::F64 => floats::decode::<f64>(decoder, cast_slice_mut(page), scratch),
        }
    })
}

fn encode_strings(encoder: &mut Encoder<'_>, kind: Kind, index: &[u8], text: &[u8]) {
    // An image from outside may hold anything, and must come back exactly all the same.
    let regular = match kind {
        Kind::Offsets32 => strings::tiles::<i32>(cast_slice(index), text),
        Kind::Offsets64 => strings::tiles::<i64>(cast_slice(index), text),
        _ => views::are_canonical(cast_slice(index), text),
    };
    encoder.byte(regular.into());
    match (regular, kind) {
        (true, Kind::Offsets32) => strings::encode::<i32>(encoder, cast_slice(index), text),
        (true, Kind::Offsets64) => strings::encode::<i64>(encoder, cast_slice(index), text),
        (true, _) => views::encode(encoder, cast_slice(index), text),
        (false, _) => {
            encode_values(encoder, kind, index);
            encode_values(encoder, Kind::Bytes, text);
        }
    }
}

fn decode_strings(
    decoder: &mut Decoder<'_>,
    kind: Kind,
    index: &mut [u8],
    text: &mut [u8],
    scratch: &mut [u8],
) -> Result<()> {
    match (decoder.byte()? != 0, kind) {
        (true, Kind::Offsets32) => {
            strings::decode::<i32>(decoder, cast_slice_mut(index), text, scratch)
        }
        (true, Kind::Offsets64) => {
            strings::decode::<i64>(decoder, cast_slice_mut(index), text, scratch)
        }
        (true, _) => views::decode(decoder, cast_slice_mut(index), text, scratch),
        (false, _) => {
            decode_values(decoder, kind, index, scratch)?;
            decode_values(decoder, Kind::Bytes, text, scratch)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::simd::BASELINE_ONLY;
    use crate::{BufferFactory, Compression, Fetch, Scalar};

    /// Each instruction set must write the same frame, and read the other's.
    fn cross_check<T: Scalar>(convert: impl Fn(i64) -> T) {
        let settings =
            Compression::default().min_bytes(0).max_ratio(f64::INFINITY).max_consecutive(0);
        let buffers = BufferFactory::on_heap().compression(settings).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for bits in 1..=8 * size_of::<T>().min(8) {
            let values: Vec<_> =
                (0..1500).map(|_| convert(random.i64(..) >> (64 - bits))).collect();
            let frames = [true, false].map(|baseline| {
                let buffer = buffers.create(&values).unwrap();
                BASELINE_ONLY.set(baseline);
                let frame = buffer.fetch(Fetch::Compress).unwrap().to_vec();
                BASELINE_ONLY.set(!baseline);
                assert_eq!(*buffer.retain().unwrap(), *bytemuck::cast_slice(&values));
                frame
            });
            assert_eq!(frames[0], frames[1]);
        }
    }

    #[test]
    fn the_baseline_instruction_set_agrees_with_the_best() {
        cross_check(|value| value as i8);
        cross_check(|value| value as i16);
        cross_check(|value| value as i32);
        cross_check(|value| value);
        cross_check(i128::from);
        cross_check(|value| value as f64 / 100.0);
    }
}
