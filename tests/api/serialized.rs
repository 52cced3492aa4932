//! The serialized form, and its agreement with SnappyData's.

use std::io::{self, ErrorKind, Write};

use colcache::{Arena, BufferFactory, Codec, ColumnBuffer, Error, Fetch};

use crate::support::*;

fn framed(mark: u8, body: &[u8]) -> Vec<u8> {
    [&[0x01, 0xec, 0x72, mark], &(body.len() as u32).to_be_bytes(), body].concat()
}

fn read(bytes: &[u8]) -> colcache::Result<Vec<u8>> {
    Ok(BufferFactory::on_heap().read_from(bytes)?.retain()?.to_vec())
}

#[test]
fn plain_values_are_upstreams_bytes() {
    let abcd = [0x01, 0xec, 0x72, 0, 0, 0, 0, 4, 0x61, 0x62, 0x63, 0x64];
    assert_eq!(serialize(&ColumnBuffer::new(b"abcd").unwrap()), abcd);
    assert_eq!(read(&abcd).unwrap(), b"abcd");
    assert_eq!(serialize(&ColumnBuffer::new(b"").unwrap()), [0x01, 0xec, 0x72, 0, 0, 0, 0, 0]);
}

#[test]
fn lz4_values_are_upstreams_bytes() {
    let plain = b"a column of text, ".repeat(500);
    let buffer = on_heap(eager()).create(&plain).unwrap();
    buffer.fetch(Fetch::Compress).unwrap();
    let bytes = serialize(&buffer);
    let head = [[0xff; 4], 9000i32.to_le_bytes()].concat();
    assert_eq!(bytes, framed(0, &[&head, &bytes[16..]].concat()));
    assert_eq!(lz4_flex::block::decompress(&bytes[16..], 9000).unwrap(), plain);

    let read_back = BufferFactory::on_heap().read_from(&bytes[..]).unwrap();
    assert_eq!((read_back.compression_state(), read_back.plain_len()), (0, 9000));
    assert_eq!(*read_back.retain().unwrap(), plain);
}

#[test]
fn upstreams_snappy_values_are_read() {
    // Length 12, the literal "abc", then a copy of 9 bytes from 3 back.
    let body = [0xfe, 0xff, 0xff, 0xff, 12, 0, 0, 0, 12, 0x08, b'a', b'b', b'c', 0x15, 3];
    let buffer = BufferFactory::on_heap().read_from(&framed(0, &body)[..]).unwrap();
    assert_eq!(serialize(&buffer), framed(0, &body));
    assert_eq!(*buffer.retain().unwrap(), *b"abcabcabcabc");
}

#[test]
fn the_padding_byte_is_zero_exactly_when_upstream_reads_the_value_rightly() {
    for (first, mark) in [(-1i32, 1), (-2, 1), (-3, 0), (-4, 0), (0, 0), (1, 0)] {
        let plain = first.to_le_bytes().repeat(1000);
        let bytes = serialize(&ColumnBuffer::new(&plain).unwrap());
        assert_eq!(bytes, framed(mark, &plain));
        assert_eq!(read(&bytes).unwrap(), plain);
    }
    for len in 1..4 {
        let plain = vec![0xff; len];
        assert_eq!(serialize(&ColumnBuffer::new(&plain).unwrap()), framed(1, &plain));
        assert_eq!(read(&framed(0, &plain)).unwrap(), plain);
    }
    for (compression, mark) in
        [(eager(), 2), (eager().typed(false).codec(Codec::Zstd), 2), (eager().typed(false), 0)]
    {
        let buffer = on_heap(compression).create([-1i32; 1000]).unwrap();
        buffer.fetch(Fetch::Compress).unwrap();
        assert_eq!(serialize(&buffer)[3], mark);
        assert_eq!(read(&serialize(&buffer)).unwrap(), [0xff; 4000]);
    }
}

#[test]
fn the_writer_is_handed_the_buffers_own_bytes() {
    /// Takes five bytes at a time, and notes where it was shown them.
    struct Slow(Vec<u8>, Vec<*const u8>);
    impl Write for Slow {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1.push(bytes.as_ptr());
            self.0.write(&bytes[..bytes.len().min(5)])
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let pin = ColumnBuffer::new(noise(100, 1)).unwrap().retain().unwrap();
    let mut writer = Slow(Vec::new(), Vec::new());
    pin.write_to(&mut writer).unwrap();
    assert_eq!(writer.0, framed(0, &pin));
    assert!(writer.1.contains(&pin.as_ptr()));
}

#[test]
fn a_stream_of_buffers_is_read_one_by_one_into_the_arena() {
    let values = [noise(3 * MIB, 1), vec![], noise(10, 2)];
    let stream: Vec<_> = values.iter().flat_map(|value| framed(0, value)).collect();
    let arena = Arena::new(4 * MIB);
    for buffers in [BufferFactory::in_arena(&arena), BufferFactory::on_heap()] {
        let mut reader = &stream[..];
        for value in &values {
            assert_eq!(*buffers.read_from(&mut reader).unwrap().retain().unwrap(), **value);
        }
        assert!(
            matches!(buffers.read_from(reader), Err(Error::Io(e)) if e.kind() == ErrorKind::UnexpectedEof)
        );
    }
    assert!(arena.usage().peak_resident_bytes > 3 * MIB);

    let (cache, mut reader) = (cache(MIB), &stream[..]);
    assert_eq!(
        [0, 1, 2].map(|key| cache.insert_serialized(&key, &mut reader).unwrap()),
        [false, true, true]
    );
    assert_eq!(*cache.get(&2).unwrap().retain().unwrap(), values[2]);
}

#[test]
fn bad_headers_are_refused_by_name() {
    let message = |bytes: &[u8]| read(bytes).unwrap_err().to_string();
    let lz4 = |len: u32, block: &[u8]| framed(0, &[&[0xff; 4], &len.to_le_bytes(), block].concat());
    assert!(message(b"PAR1....").contains("not 01 ec 72"));
    assert!(message(&framed(9, b"abcd")).contains("format 9"));
    assert!(
        message(&[0x01, 0xec, 0x72, 0, 0x80, 0, 0, 0]).contains("past the limit of 2147483647")
    );
    assert!(message(&[0x01, 0xec, 0x72, 0, 0x7f, 0xff, 0xff, 0xff, 1]).contains("ends before"));
    assert!(message(&framed(0, b"abcd")[..10]).contains("ends before"));
    assert!(message(&framed(0, b"abcd")[..5]).contains("inside a header"));
    assert!(message(&framed(2, b"abcdefgh")).contains("unknown codec"));
    assert!(message(&lz4(1 << 30, b"\x10a")).contains("cannot expand"));
    assert!(message(&lz4(1 << 31, b"\x10a")).contains("at most 2147483647"));
    assert!(message(&lz4(2, b"\x10a")).contains("gave 1 bytes of 2"));
}

#[test]
fn compressed_numbers_keep_their_type() {
    let buffer = on_heap(eager()).create((0..8192).collect::<Vec<i64>>()).unwrap();
    let compressed = buffer.fetch(Fetch::Compress).unwrap();
    let read_back = on_heap(eager()).read_from(&serialize(&buffer)[..]).unwrap();
    read_back.retain().unwrap();
    assert_eq!(*read_back.fetch(Fetch::Compress).unwrap(), *compressed);
}
