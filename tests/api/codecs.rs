//! One property suite, which every codec passes on every kind of value.

use std::collections::BTreeSet;

use colcache::{Arena, BufferFactory, Codec, ColumnBuffer, Compression, Fetch, Scalar, Value};
use fastrand::Rng;

use crate::support::*;

pub const LENGTHS: [usize; 12] = [1, 2, 31, 32, 33, 100, 1023, 1024, 1025, 8192, 16_385, 40_000];

pub fn all_codecs() -> [Compression; 4] {
    [
        eager(),
        eager().codec(Codec::Zstd),
        eager().typed(false),
        eager().typed(false).codec(Codec::Zstd),
    ]
}

/// Checks the properties on values, and notes which schemes they reached.
pub struct Suite {
    arena: Arena,
    pub schemes: BTreeSet<String>,
}

impl Suite {
    pub fn new() -> Self {
        Self { arena: Arena::new(256 * MIB), schemes: BTreeSet::new() }
    }

    pub fn check(&mut self, value: impl Value + Copy) {
        for compression in all_codecs() {
            let buffers = BufferFactory::in_arena(&self.arena).compression(compression).unwrap();
            let buffer = buffers.create(value).unwrap();
            let plain = buffer.retain().unwrap().to_vec();
            let compressed = buffer.fetch(Fetch::Compress).unwrap();
            assert_eq!(buffer.compression_state(), 0);
            self.schemes.extend(compressed.encoding().to_string().split('+').map(String::from));
            let bytes = serialize(&buffer);

            // It barely grows, and comes back exactly, even into memory that held something else.
            assert!(compressed.len() <= plain.len() + plain.len() / 16 + 128);
            drop(buffers.create(vec![0xa5u8; plain.len()]));
            assert!(*buffer.retain().unwrap() == plain, "{compressed:?} changed the bytes");
            assert!(*buffers.read_from(&bytes[..]).unwrap().retain().unwrap() == plain);

            // Damage is an error or other bytes of the stated length, and never a panic.
            for bytes in damaged(&bytes, 12) {
                let Ok(buffer) = buffers.read_from(&bytes[..]) else { continue };
                assert!(buffer.retain().map_or(true, |pin| pin.len() == buffer.plain_len()));
            }
            // A frame that is cut short is always an error.
            let mut cut = bytes[..8 + compressed.len() * 7 / 8].to_vec();
            let len = cut.len() as u32 - 8;
            cut[4..8].copy_from_slice(&len.to_be_bytes());
            assert!(buffers.read_from(&cut[..]).and_then(|buffer| buffer.retain()).is_err());
        }
    }

    pub fn assert_reached(&self, schemes: &[&str]) {
        assert!(schemes.iter().all(|scheme| self.schemes.contains(*scheme)), "{:?}", self.schemes);
    }
}

pub const INTEGER_SHAPES: usize = 9;

/// Integers of one of the shapes that columns have, with a random base and spread.
pub fn integers(shape: usize, len: usize, random: &mut Rng) -> Vec<i64> {
    let base = [0, -1, i64::MIN, i64::MAX - 100, random.i64(..)][random.usize(..5)];
    let mask = (u64::MAX >> random.u32(..64)) as i64;
    let pool: Vec<_> = (0..random.usize(2..400)).map(|_| random.i64(..)).collect();
    let mut last = base;
    let value = |row: usize| {
        last = match shape {
            0 => base,
            1 => base.wrapping_add(random.i64(..) & mask),
            2 => last.wrapping_add(random.i64(0..9)),
            3 if random.u8(..) < 240 => last,
            3 | 4 => pool[random.usize(..pool.len())],
            5 => base.wrapping_add(random.i64(0..3000) * 1000),
            6 if random.u8(..) < 250 => random.i64(0..4),
            7 => base.wrapping_sub((row / 7) as i64 * 86_400),
            _ => [i64::MIN, i64::MAX, 0, -1, random.i64(..)][random.usize(..5)],
        };
        last
    };
    (0..len).map(value).collect()
}

fn check_integers<T: Scalar>(convert: impl Fn(i64) -> T) -> Suite {
    let (mut suite, mut random) = (Suite::new(), Rng::with_seed(size_of::<T>() as u64));
    for (shape, len) in (0..INTEGER_SHAPES).flat_map(|shape| LENGTHS.map(|len| (shape, len))) {
        suite.check(
            &integers(shape, len, &mut random).into_iter().map(&convert).collect::<Vec<_>>(),
        );
    }
    suite
}

#[test]
fn narrow_integers() {
    check_integers(|value| value as u8).assert_reached(&["lz4", "zstd"]);
    check_integers(|value| value as i8).assert_reached(&["constant", "runs", "packed"]);
    check_integers(|value| value as i16).assert_reached(&["dictionary", "delta"]);
    check_integers(|value| value as u16);
}

#[test]
fn word_integers() {
    check_integers(|value| value as i32);
    check_integers(|value| value as u32);
    check_integers(|value| value).assert_reached(&[
        "constant",
        "runs",
        "dictionary",
        "scaled",
        "delta",
        "packed",
        "raw",
    ]);
}

#[test]
fn wide_integers() {
    check_integers(i128::from).assert_reached(&["packed", "dictionary"]);
    check_integers(|value| i128::from(value) * 1_000_000_007).assert_reached(&["planes"]);
}

#[test]
fn every_bit_width() {
    let (mut suite, mut random) = (Suite::new(), Rng::with_seed(1));
    for bits in 1..64 {
        let values: Vec<_> =
            (0..1100).map(|_| random.i64(0..=i64::MAX >> (63 - bits)) - 5).collect();
        suite.check(&values);
        suite.check(&values.iter().map(|&value| i128::from(value)).collect::<Vec<_>>());
        let packed = ColumnBuffer::new(&values[..1024]).unwrap().fetch(Fetch::Compress).unwrap();
        assert!(bits > 47 || packed.len() <= 128 * bits + 40, "{bits} bits: {packed:?}");
    }
}

#[test]
fn floats() {
    let odd = [
        f64::NAN,
        -f64::NAN,
        f64::from_bits(0x7ff0_0000_0000_0001),
        -0.0,
        f64::INFINITY,
        f64::MIN_POSITIVE / 2.0,
    ];
    let price = |value: i64| match value % 97 {
        at @ 0..6 => odd[at as usize],
        _ => (value % 10_000_000) as f64 / 100.0,
    };
    check_integers(price).assert_reached(&["decimal"]);
    check_integers(|value| price(value / 300) as f32).assert_reached(&["decimal"]);
    check_integers(|value| value as f64);
    check_integers(|value| f64::from_bits(value as u64));
    check_integers(|value| f32::from_bits(value as u32));
}
