//! Serialized buffers, their frames and their Arrow images.

use std::sync::Arc;

use colcache::arrow_array::*;
use colcache::{BufferFactory, Cache, ColumnBuffer, Compression, Fetch, Predicate};

/// Larger values are allowed, but would leave time for few inputs.
const MAX_DECODED_BYTES: usize = 4 << 20;

fn eager() -> BufferFactory {
    let always = Compression::default().min_bytes(0).max_ratio(f64::INFINITY).max_consecutive(0);
    BufferFactory::on_heap().compression(always).unwrap()
}

pub fn header(input: &[u8]) {
    let cache = Cache::<u8>::builder().memory(1 << 20).build().unwrap();
    if cache.insert_serialized(&0, input).is_ok_and(|cached| cached) {
        read(&cache.get(&0).unwrap());
    }
    _ = eager().read_from(input).inspect(read);
    assert!(cache.stats().memory.peak_resident_bytes <= 1 << 20);
}

pub fn frame<const ID: i32>(input: &[u8]) {
    deserialize(2, &[&(-ID).to_le_bytes(), input].concat());
}

pub fn image(input: &[u8]) {
    deserialize(1, input);
}

fn deserialize(mark: u8, body: &[u8]) {
    let bytes = [&[0x01, 0xec, 0x72, mark], &(body.len() as u32).to_be_bytes(), body].concat();
    _ = eager().read_from(&bytes[..]).inspect(read);
}

/// Whatever a buffer decodes to must be a valid array, if any, and must survive being compressed.
pub fn read(buffer: &ColumnBuffer) {
    let small = Some(buffer).filter(|buffer| buffer.plain_len() <= MAX_DECODED_BYTES);
    let Some(Ok(plain)) = small.map(|buffer| buffer.retain().map(|pin| pin.to_vec())) else {
        return;
    };
    if let Ok(array) = buffer.to_arrow() {
        array.to_data().validate_full().unwrap();
        // Nulls and runs take no bytes, so an array can have far more rows than those.
        if array.len() <= MAX_DECODED_BYTES {
            _ = buffer.filter(&Predicate::is_not_null()).map(|rows| buffer.select(&rows));
        }
    }
    buffer.fetch(Fetch::Compress).unwrap();
    assert!(*buffer.retain().unwrap() == plain);
}

/// The encoders, and the filters on what they write, with the input as the values.
pub fn round_trip(input: &[u8]) {
    let [kind, repeats, bound, input @ ..] = input else { return };
    let input = input.repeat(usize::from(repeats % 8) + 1);
    let words = input.as_chunks().0.iter().map(|&word| i64::from_le_bytes(word));
    let small = input.iter().map(|&byte| (byte != 7).then_some(i64::from(byte) * 1000 - 9));
    let texts = input.split(|&byte| byte == 0);
    let (number, text) = (Predicate::lt(i64::from(*bound) << (bound % 56)), [*bound]);
    let (array, predicate): (ArrayRef, _) = match kind % 8 {
        0 => (Arc::new(Int64Array::from_iter_values(words)), number),
        1 => (Arc::new(Int64Array::from_iter(small)), number),
        2 => (Arc::new(Float64Array::from_iter_values(words.map(|w| w as f64 / 100.0))), number),
        3 => (
            Arc::new(Float64Array::from_iter_values(words.map(|w| f64::from_bits(w as u64)))),
            number,
        ),
        4 => (
            Arc::new(Decimal128Array::from_iter_values(
                words.map(|w| i128::from(w) << (bound % 64)),
            )),
            number,
        ),
        5 => (Arc::new(BinaryArray::from_iter_values(texts)), Predicate::contains(text)),
        6 => (Arc::new(BinaryViewArray::from_iter_values(texts)), Predicate::gt_eq(&text[..])),
        _ => (Arc::new(UInt8Array::from(input.clone())), number),
    };
    let [plain, compressed] = [(); 2].map(|()| eager().create(&array).unwrap());
    compressed.fetch(Fetch::Compress).unwrap();
    let rows = plain.filter(&predicate).unwrap();
    assert_eq!(compressed.filter(&predicate).unwrap(), rows);
    assert_eq!(&compressed.select(&rows).unwrap(), &plain.select(&rows).unwrap());
    assert_eq!(&compressed.to_arrow().unwrap(), &array);
}
