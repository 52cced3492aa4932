//! Values and checks that the tests share.

#[cfg(feature = "arrow")]
use {std::fs, std::path::Path, tempfile::TempDir};

use colcache::{BufferFactory, Cache, ColumnBuffer, Compression, Error};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

pub fn cache(budget: usize) -> Cache<u64> {
    Cache::builder().memory(budget).build().unwrap()
}

/// Settings under which the first compress request replaces any buffer that is not empty.
pub fn eager() -> Compression {
    Compression::default().min_bytes(0).max_ratio(f64::INFINITY).max_consecutive(0)
}

pub fn on_heap(compression: Compression) -> BufferFactory {
    BufferFactory::on_heap().compression(compression).unwrap()
}

pub fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A column of about `len` bytes that compresses some 7 times. It begins with its key and version,
/// and the rest follows from them, so a wrong or stale value cannot pass for the right one.
pub fn column(key: u64, version: u64, len: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(key << 32 | version);
    [key, version].into_iter().chain((2..len / 8).map(|_| random.u64(..256))).collect()
}

/// The version of a [`column`], after checking all of it.
pub fn version_of(buffer: &ColumnBuffer, key: u64) -> u64 {
    let pin = buffer.retain().unwrap();
    let values = pin.as_slice::<u64>().unwrap();
    assert!(values == column(key, values[1], pin.len()), "key {key} has other bytes");
    values[1]
}

pub fn load(cache: &Cache<u64>, key: u64, len: usize) -> ColumnBuffer {
    cache.get_or_load(&key, || Ok::<_, Error>(column(key, 0, len))).unwrap()
}

pub fn serialize(buffer: &ColumnBuffer) -> Vec<u8> {
    let mut bytes = Vec::new();
    buffer.write_to(&mut bytes).unwrap();
    bytes
}

/// Checks that the cache, once cleared, holds nothing at all.
pub fn assert_empties<K>(cache: &Cache<K>) {
    cache.clear().unwrap();
    let stats = cache.stats();
    assert_eq!((stats.entries, stats.plain_bytes, stats.compressed_bytes), (0, 0, 0));
    assert_eq!((stats.memory.retained_bytes, stats.memory.overflow_bytes), (0, 0));
    cache.resize(0).unwrap();
    assert_eq!(cache.stats().memory.resident_bytes, 0);
}

/// Copies of a serialized buffer with a few bytes changed, most of them near the headers.
pub fn damaged(bytes: &[u8], copies: u64) -> impl Iterator<Item = Vec<u8>> {
    (0..copies).map(|seed| {
        let (mut random, mut copy) = (fastrand::Rng::with_seed(seed), bytes.to_vec());
        for _ in 0..random.usize(1..4) {
            let reach = if random.bool() { copy.len().min(200) } else { copy.len() };
            let at = random.usize(..reach);
            copy[at] =
                [0, 1, 0xff, copy[at] ^ 1 << random.u8(..8), random.u8(..)][random.usize(..5)];
        }
        copy
    })
}

#[cfg(feature = "arrow")]
pub fn copy_into(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().path()) {
        let target = to.join(path.file_name().unwrap());
        // Not `fs::copy`, which would keep a read-only file so.
        if path.is_dir() {
            copy_into(&path, &target)
        } else {
            fs::write(target, fs::read(path).unwrap()).unwrap()
        }
    }
}

/// A copy of a directory, which a test may change.
#[cfg(feature = "arrow")]
pub fn copy_of(dir: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    copy_into(dir, copy.path());
    copy
}
