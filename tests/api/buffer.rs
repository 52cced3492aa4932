//! A buffer on its own: pins, states and arenas.

use colcache::{
    Arena, BufferFactory, ColumnBuffer, Compression, Error, Fetch, Fill, MAX_BUFFER_BYTES,
};

use crate::support::*;

fn compressible() -> ColumnBuffer {
    ColumnBuffer::new(column(1, 1, 64 * KIB)).unwrap()
}

fn compress(buffer: &ColumnBuffer) -> i32 {
    buffer.fetch(Fetch::Compress).unwrap();
    buffer.compression_state()
}

#[test]
fn pins_are_counted_and_handles_are_not() {
    let buffer = compressible();
    let handle = buffer.clone();
    assert_eq!(buffer.retain_count(), 0);
    let first = handle.retain().unwrap();
    let second = first.clone();
    assert_eq!((buffer.retain_count(), first.as_ptr()), (2, second.as_ptr()));
    assert_eq!(first.as_ptr().addr() % 64, 0);
    drop(first);
    assert_eq!(buffer.retain_count(), 1);
}

#[test]
fn the_third_compress_request_replaces() {
    let buffer = compressible();
    assert_eq!(buffer.compression_state(), 1);
    for state in [2, 3, 0, 0] {
        assert!(buffer.fetch(Fetch::Compress).unwrap().is_compressed());
        assert_eq!(buffer.compression_state(), state);
        assert_eq!(buffer.fetch(Fetch::Original).unwrap().is_compressed(), state == 0);
        assert_eq!(buffer.stored_len() < buffer.plain_len(), state == 0);
    }
}

#[test]
fn a_decompressing_read_returns_the_state_to_one() {
    for request in [Fetch::Decompress, Fetch::DecompressIfInMemory] {
        for requests in 1..=3 {
            let buffer = compressible();
            (0..requests).for_each(|_| _ = compress(&buffer));
            assert!(!buffer.fetch(request).unwrap().is_compressed());
            assert_eq!((buffer.compression_state(), version_of(&buffer, 1)), (1, 1));
        }
    }
}

#[test]
fn pinned_plain_bytes_hold_off_the_replacement() {
    let buffer = compressible();
    let pin = buffer.retain().unwrap();
    assert_eq!([(); 4].map(|()| compress(&buffer)), [2, 3, 4, 5]);
    drop(pin);
    assert_eq!(compress(&buffer), 0);
}

#[test]
fn a_pin_on_compressed_bytes_outlives_their_replacement() {
    let buffer = on_heap(eager()).create(column(1, 1, 64 * KIB)).unwrap();
    let compressed = buffer.fetch(Fetch::Compress).unwrap();
    let before = compressed.to_vec();
    assert_eq!(version_of(&buffer, 1), 1);
    drop(buffer);
    assert_eq!(*compressed, before);
}

#[test]
fn small_and_poorly_compressing_buffers_are_negative() {
    let state_after =
        |compression, bytes: Vec<u8>| compress(&on_heap(compression).create(bytes).unwrap());
    let with_noise = |share: f64| {
        [noise((8192.0 * share) as usize, 1), vec![0; (8192.0 * (1.0 - share)) as usize]].concat()
    };
    let default = Compression::default();
    assert_eq!(state_after(default, vec![]), -1);
    assert_eq!(state_after(default, vec![0; 2047]), -1);
    assert_eq!(state_after(default, vec![0; 2048]), 2);
    assert_eq!(state_after(default.min_bytes(100), vec![0; 100]), 2);
    assert_eq!(state_after(default, with_noise(0.72)), 2);
    assert_eq!(state_after(default, with_noise(0.76)), -1);
    assert_eq!(state_after(default.max_ratio(0.9), with_noise(0.76)), 2);

    let buffer = ColumnBuffer::new(noise(8192, 1)).unwrap();
    assert!(!buffer.fetch(Fetch::Compress).unwrap().is_compressed());
    buffer.retain().unwrap();
    assert_eq!(buffer.compression_state(), -1);
}

#[test]
fn the_count_limit_is_configurable() {
    let buffer = on_heap(Compression::default().max_consecutive(4)).create([0u8; 4096]).unwrap();
    assert_eq!([(); 5].map(|()| compress(&buffer)), [2, 3, 4, 5, 0]);
}

#[test]
fn a_ratio_that_is_no_number_is_refused() {
    let settings = Compression::default().max_ratio(f64::NAN);
    assert!(matches!(
        BufferFactory::on_heap().compression(settings),
        Err(Error::InvalidSetting(_))
    ));
}

#[test]
fn typed_views_need_plain_whole_values() {
    let buffer = on_heap(eager()).create([1u32, 2, 3]).unwrap();
    assert_eq!(buffer.retain().unwrap().as_slice::<u16>().unwrap(), [1, 0, 2, 0, 3, 0]);
    assert!(matches!(buffer.retain().unwrap().as_slice::<u64>(), Err(Error::WrongType(_))));
    assert!(matches!(
        buffer.fetch(Fetch::Compress).unwrap().as_slice::<u8>(),
        Err(Error::WrongType(_))
    ));
}

#[test]
fn the_last_release_frees_at_once() {
    let arena = Arena::new(4 * MIB);
    let buffer = BufferFactory::in_arena(&arena).create(noise(MIB, 1)).unwrap();
    let pin = buffer.retain().unwrap();
    drop(buffer);
    assert!(arena.usage().used_bytes > MIB && arena.usage().retained_bytes > MIB);
    drop(pin);
    assert!(arena.usage().used_bytes < KIB);
    assert_eq!(arena.usage().retained_bytes, 0);
}

#[test]
fn a_full_arena_refuses_new_buffers_but_not_reads() {
    let arena = Arena::new(MIB);
    let buffers = BufferFactory::in_arena(&arena).compression(eager()).unwrap();
    let compressed = buffers.create(column(1, 1, 64 * KIB)).unwrap();
    assert_eq!(compress(&compressed), 0);
    let ballast: Vec<_> = std::iter::from_fn(|| buffers.create([0u8; 4 * KIB]).ok()).collect();
    assert!(ballast.len() > 200);
    assert!(matches!(buffers.create([0u8; 4 * KIB]), Err(Error::Full { budget: MIB, .. })));

    assert!(compressed.fetch(Fetch::DecompressIfInMemory).unwrap().is_compressed());
    assert!(!ballast[0].fetch(Fetch::Compress).unwrap().is_compressed());
    assert_eq!(ballast[0].compression_state(), 1);
    let copy = compressed.retain().unwrap();
    assert_eq!(copy.as_slice::<u64>().unwrap(), column(1, 1, 64 * KIB));
    assert!(arena.usage().overflow_bytes > 64 * KIB && arena.usage().peak_resident_bytes <= MIB);
    drop(copy);
    assert_eq!(arena.usage().overflow_bytes, 0);
}

#[test]
fn a_fill_never_sees_an_earlier_value() {
    let buffers = BufferFactory::in_arena(&Arena::new(MIB));
    drop(buffers.create([0xaau8; 64 * KIB]).unwrap());
    let buffer = buffers.create(Fill::new(64 * KIB, |_: &mut [u8]| Ok(()))).unwrap();
    assert_eq!(*buffer.retain().unwrap(), [0; 64 * KIB]);
}

#[test]
fn a_length_past_the_limit_is_refused_before_it_is_allocated() {
    for count in [MAX_BUFFER_BYTES / 8 + 1, usize::MAX] {
        let fill = || Fill::new(count, |_: &mut [u64]| unreachable!());
        assert!(matches!(ColumnBuffer::new(fill()), Err(Error::TooLarge { .. })));
        assert!(matches!(cache(MIB).insert(&0, fill()), Err(Error::TooLarge { .. })));
    }
}
