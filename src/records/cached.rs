//! A part that is read through a cache, a column of a chunk at a time.

use std::error::Error as StdError;
use std::fmt;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::ScalarBuffer;
use bytes::Bytes;
use prost::Message;

use super::builder::Batches;
use super::chunk::RecordsChunk;
use super::columnar::{ColumnarRecords, DIFFS, KEYS, TIMES, binary_column, integer_column};
use super::error::{RecordsError, Result};
use super::footer;
use super::part::{BlobTraceBatchPart, View};
use super::reader::PartFile;
use super::time::{Description, Timestamp};
use crate::buffer::ColumnBuffer;
use crate::cache::{Cache, Key, Source};

/// Bounds keep this much of a key.
const BOUND_BYTES: usize = 64;
/// The name of the layout of a part's entries, which a disk tier may keep. A new layout needs a
/// new name.
const LAYOUT: &str = "colcache.part.1";

/// A chunk and a column, or `None` for the summary.
type EntryKey = Option<(usize, usize)>;
type Fetch = dyn Fn() -> Result<Bytes, Box<dyn StdError + Send + Sync>> + Send + Sync;

/// All that is known of a part without its records.
#[derive(Message)]
struct Summary {
    #[prost(string, tag = "1")]
    inline: String,
    #[prost(message, repeated, tag = "2")]
    chunks: Vec<ChunkSummary>,
}

#[derive(Message)]
struct ChunkSummary {
    #[prost(uint32, tag = "1")]
    group: u32,
    #[prost(uint32, tag = "2")]
    first_row: u32,
    #[prost(uint32, tag = "3")]
    rows: u32,
    /// The least and the greatest key, measured and cut short.
    #[prost(bytes, tag = "4")]
    min_key: Vec<u8>,
    #[prost(bytes, tag = "5")]
    max_key: Vec<u8>,
}

/// Cutting keeps order, though it may make different keys equal.
fn cut(key: &[u8]) -> &[u8] {
    &key[..key.len().min(BOUND_BYTES)]
}

/// A [`BlobTraceBatchPart`] whose records live in a [`Cache`], under its budget.
///
/// Only the description and each chunk's key bounds are held here. What has been evicted is decoded
/// again from the part's bytes, which one read fetches at most once.
pub struct CachedPart<T> {
    source: Source<EntryKey>,
    fetch: Box<Fetch>,
    desc: Description<T>,
    index: u64,
    chunks: Vec<ChunkSummary>,
}

impl<T: Timestamp> CachedPart<T> {
    /// Opens the part that `fetch` gives the bytes of. Unless the cache knows it already, it is
    /// fetched, [decoded](BlobTraceBatchPart::decode) and prewarmed.
    ///
    /// `name` and `version` must stand for those bytes alone, as for [`Cache::source`]. The cache's
    /// key type does not matter, so one cache can serve parts and anything else.
    pub fn open<K, E>(
        cache: &Cache<K>,
        name: impl Key,
        version: impl Key,
        fetch: impl Fn() -> Result<Bytes, E> + Send + Sync + 'static,
    ) -> Result<Self>
    where
        E: Into<Box<dyn StdError + Send + Sync>>,
    {
        let source = cache.with_key().source((LAYOUT, name), version);
        let fetch: Box<Fetch> = Box::new(move || fetch().map_err(Into::into));
        let summary = load(&source, None, || {
            prewarm::<T>(&source, &open_file(&fetch)?).map(|summary| summary.encode_to_vec())
        })?;
        let Summary { inline, chunks } =
            Summary::decode(&*summary.retain()?).map_err(RecordsError::malformed)?;
        let (desc, index) = footer::decode(&inline)?;
        Ok(Self { source, fetch, desc, index, chunks })
    }

    /// Bounds on the times.
    pub fn desc(&self) -> &Description<T> {
        &self.desc
    }

    /// Its position among the parts of its batch.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.rows as usize).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// The records as they are stored, a chunk at a time.
    pub fn chunks(&self) -> impl Iterator<Item = Result<RecordsChunk>> {
        self.each_chunk(|reader, chunk| {
            RecordsChunk::from_buffers(|column| reader.buffer(chunk, column))
        })
    }

    /// Each chunk's times and diffs, as little-endian integers. Keys and values are not even loaded.
    pub fn times_and_diffs(
        &self,
    ) -> impl Iterator<Item = Result<(ScalarBuffer<i64>, ScalarBuffer<i64>)>> {
        self.each_chunk(|reader, chunk| {
            Ok((
                integer_column("times", &reader.array(chunk, TIMES)?)?,
                integer_column("diffs", &reader.array(chunk, DIFFS)?)?,
            ))
        })
    }

    /// [`BlobTraceBatchPart::read_at`], a chunk at a time. Of a chunk whose records are all later,
    /// only the times are decoded.
    pub fn read_at(
        &self,
        time: &T,
    ) -> Result<impl Iterator<Item = Result<ColumnarRecords>> + use<'_, T>> {
        let view = View::new(self.desc.since(), time)?;
        let seen = self.each_chunk(move |reader, chunk| {
            let times = reader.array(chunk, TIMES)?;
            if integer_column("times", &times)?.iter().all(|&time| view.advance(time).is_none()) {
                return Ok(None);
            }
            let records = reader.records(chunk, (TIMES, times))?;
            Ok(Some(view.select(&records, 0..records.len())))
        });
        Ok(seen.filter_map(Result::transpose))
    }

    /// The records with this key that a reader at `time` sees.
    ///
    /// Only chunks whose bounds can hold the key have their keys decoded, and only those that do
    /// hold it the rest. The bounds are measured, so the part need not be sorted.
    pub fn lookup(&self, key: &[u8], time: &T) -> Result<Vec<ColumnarRecords>> {
        let (view, mut reader, mut found) = (
            View::new(self.desc.since(), time)?,
            Reader { part: self, file: None },
            Batches::default(),
        );
        for (chunk, bounds) in self.chunks.iter().enumerate() {
            if (&bounds.min_key[..]..=&bounds.max_key[..]).contains(&cut(key)) {
                let array = reader.array(chunk, KEYS)?;
                let keys = binary_column("keys", &array)?;
                let rows: Vec<_> = (0..keys.len()).filter(|&row| keys.value(row) == key).collect();
                if !rows.is_empty() {
                    found.extend(
                        &view.select(&reader.records(chunk, (KEYS, array))?, rows.into_iter()),
                    );
                }
            }
        }
        Ok(found.finish())
    }

    /// Frees the part's entries now, for a part that will not be read again.
    pub fn invalidate(&self) -> Result<()> {
        Ok(self.source.invalidate()?)
    }

    fn each_chunk<R>(
        &self,
        mut read: impl FnMut(&mut Reader<'_, T>, usize) -> Result<R>,
    ) -> impl Iterator<Item = Result<R>> {
        let mut reader = Reader { part: self, file: None };
        (0..self.chunks.len()).map(move |chunk| read(&mut reader, chunk))
    }
}

fn open_file(fetch: &Fetch) -> Result<PartFile> {
    PartFile::open(fetch().map_err(crate::Error::Load)?)
}

/// Gets or loads, and gives a loader's error back as it was.
fn load<V: crate::Value>(
    source: &Source<EntryKey>,
    key: EntryKey,
    loader: impl FnOnce() -> Result<V>,
) -> Result<ColumnBuffer> {
    source.get_or_load(&key, loader).map_err(|error| match error {
        crate::Error::Load(cause) => {
            cause.downcast().map_or_else(|cause| crate::Error::Load(cause).into(), |ours| *ours)
        }
        error => error.into(),
    })
}

fn prewarm<T: Timestamp>(source: &Source<EntryKey>, file: &PartFile) -> Result<Summary> {
    let mut chunks = Vec::new();
    for (group, records) in (0..).zip(BlobTraceBatchPart::<T>::from_file(file)?.updates) {
        for rows in records.chunk_rows() {
            let chunk = records.slice(rows.clone());
            for (column, array) in chunk.columns().into_iter().enumerate() {
                source.prewarm(&Some((chunks.len(), column)), array)?;
            }
            let keys = || chunk.keys.iter().flatten();
            let [min_key, max_key] =
                [keys().min(), keys().max()].map(|key| cut(key.unwrap_or_default()).to_vec());
            chunks.push(ChunkSummary {
                group,
                first_row: rows.start as u32,
                rows: rows.len() as u32,
                min_key,
                max_key,
            });
        }
    }
    Ok(Summary { inline: file.inline()?.into(), chunks })
}

/// One read of a part, which keeps the part's bytes from its first miss on.
struct Reader<'a, T> {
    part: &'a CachedPart<T>,
    file: Option<PartFile>,
}

impl<T> Reader<'_, T> {
    fn buffer(&mut self, chunk: usize, column: usize) -> Result<ColumnBuffer> {
        let ChunkSummary { group, first_row, rows, .. } = self.part.chunks[chunk];
        load(&self.part.source, Some((chunk, column)), || {
            let file = self.file.take().map_or_else(|| open_file(&self.part.fetch), Ok)?;
            self.file.insert(file).column(
                group as usize,
                column,
                first_row as usize..(first_row + rows) as usize,
            )
        })
    }

    fn array(&mut self, chunk: usize, column: usize) -> Result<ArrayRef> {
        Ok(self.buffer(chunk, column)?.to_arrow()?)
    }

    /// A chunk of which one column has been decoded already.
    fn records(
        &mut self,
        chunk: usize,
        (decoded, array): (usize, ArrayRef),
    ) -> Result<ColumnarRecords> {
        ColumnarRecords::from_columns(|column| {
            if column == decoded { Ok(array.clone()) } else { self.array(chunk, column) }
        })
    }
}

impl<T: fmt::Debug> fmt::Debug for CachedPart<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedPart")
            .field("desc", &self.desc)
            .field("index", &self.index)
            .finish_non_exhaustive()
    }
}
