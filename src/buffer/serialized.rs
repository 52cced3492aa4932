//! The serialized form: SnappyData's 8-byte header, then the bytes as they are stored.
//!
//! SnappyData tells compressed from plain by the first four bytes alone, and so misreads a plain
//! column of -1. Its header has a padding byte that it ignores, which we use to say more.

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use super::{Contents, Form, Origin};
use crate::codec::{Frame, FrameId, Layout};
use crate::error::{Error, Result};
use crate::memory::MAX_BUFFER_BYTES;

const HEADER_BYTES: usize = 8;
const TYPE_IDS: [u8; 3] = [0x01, 0xec, 0x72];
/// A length up to this is allocated on the header's word, even on the heap.
const TRUSTED_LEN: usize = 1 << 20;

/// The padding byte.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    /// SnappyData's rule reads the value rightly.
    Upstream = 0,
    /// Plain bytes that it would take for compressed, or that are too short for it.
    Plain = 1,
    /// A frame of a codec that it lacks.
    OwnCodec = 2,
}

fn upstream_takes_for_compressed(bytes: &[u8]) -> bool {
    matches!(FrameId::of(bytes), Some(FrameId::Lz4 | FrameId::Snappy))
}

impl Mark {
    fn of(bytes: &[u8], compressed: bool) -> Self {
        let readable = !(1..4).contains(&bytes.len());
        match compressed {
            _ if readable && upstream_takes_for_compressed(bytes) == compressed => Self::Upstream,
            true => Self::OwnCodec,
            false => Self::Plain,
        }
    }

    fn means_compressed(self, bytes: &[u8]) -> bool {
        match self {
            Self::Upstream => upstream_takes_for_compressed(bytes),
            Self::Plain => false,
            Self::OwnCodec => true,
        }
    }
}

pub(super) fn write(mut writer: impl Write, bytes: &[u8], compressed: bool) -> io::Result<()> {
    let mut header = [0; HEADER_BYTES];
    header[..3].copy_from_slice(&TYPE_IDS);
    header[3] = Mark::of(bytes, compressed) as u8;
    header[4..].copy_from_slice(&(bytes.len() as u32).to_be_bytes());
    // One call for both parts spares a socket a packet of eight bytes.
    let mut parts = &mut [IoSlice::new(&header), IoSlice::new(bytes)][..];
    while !parts.is_empty() {
        match writer.write_vectored(parts) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut parts, written),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Reads a header. The bytes are read when the contents are written, straight to their place.
///
/// An arena checks the length against its budget. The heap has none, so for it (`on_heap`) long
/// values are first read in growing steps, and a false length allocates only what really comes.
pub(super) fn read<'a>(mut reader: impl Read + 'a, on_heap: bool) -> Result<Contents<'a>> {
    let mut header = [0; HEADER_BYTES];
    // Only an input that ends between buffers has ended cleanly.
    reader.read_exact(&mut header[..1])?;
    read_all(&mut reader, &mut header[1..], || Error::corrupt("the input ends inside a header"))?;
    let [a, b, c, mark, len @ ..] = header;
    if [a, b, c] != TYPE_IDS {
        return Err(Error::corrupt(format!(
            "the header begins {a:02x} {b:02x} {c:02x}, not 01 ec 72"
        )));
    }
    let marks = [Mark::Upstream, Mark::Plain, Mark::OwnCodec];
    let unknown = || Error::corrupt(format!("format {mark} is unknown to this version"));
    let mark = *marks.get(usize::from(mark)).ok_or_else(unknown)?;
    let len = u32::from_be_bytes(len) as usize;
    Error::check_limit("a serialized buffer's length in bytes", len, MAX_BUFFER_BYTES)?;

    let fill_from = move |reader: &mut dyn Read, bytes: &mut [u8]| {
        read_all(reader, bytes, || cut_short(len))?;
        let compressed = mark.means_compressed(bytes);
        let layout = if compressed { Frame::parse(bytes)?.layout() } else { Layout::Image };
        Ok(Form { origin: Origin::Plain(layout), compressed })
    };
    if on_heap && len > TRUSTED_LEN {
        let mut arrived = Vec::new();
        if reader.take(len as u64).read_to_end(&mut arrived)? < len {
            return Err(cut_short(len));
        }
        return Ok(Contents::new(len, move |bytes| fill_from(&mut &arrived[..], bytes)));
    }
    Ok(Contents::new(len, move |bytes| fill_from(&mut reader, bytes)))
}

impl Contents<'_> {
    pub(crate) fn serialized_len(&self) -> usize {
        HEADER_BYTES + self.len
    }
}

fn read_all(reader: &mut dyn Read, bytes: &mut [u8], at_end: impl FnOnce() -> Error) -> Result<()> {
    reader.read_exact(bytes).map_err(|error| {
        if error.kind() == ErrorKind::UnexpectedEof { at_end() } else { error.into() }
    })
}

fn cut_short(len: usize) -> Error {
    Error::corrupt(format!("the input ends before the {len} bytes that its header promises"))
}
