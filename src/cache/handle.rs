//! The handles that users hold: [`Cache`] and [`Source`].

use std::borrow::Borrow;
use std::error::Error as StdError;
use std::fmt;
use std::io::Read;
use std::marker::PhantomData;
use std::ops::Deref;

use super::disk::Patience;
use super::engine::{Engine, Occasion, Target};
use super::key::{Key, KeyBytes};
use super::owner::Owner;
use super::request::{Caller, Resolved, run_blocking};
use super::sources::SourceId;
use super::stats::{SourceStats, Stats};
use crate::buffer::{BufferPin, ColumnBuffer, Fetch, Value};
use crate::error::Result;
use crate::sync::Arc;

/// A concurrent cache of [`ColumnBuffer`]s under one memory budget.
///
/// Clones share the cache. It derefs to a [`Source`] of its own, which has the methods that get
/// and put values; [`source`](Self::source) makes others.
///
/// ```
/// use colcache::Cache;
///
/// let cache: Cache<(u32, u32)> = Cache::builder().memory(64 << 20).build()?;
/// let file = cache.source("t/0.parquet", "etag-1");
/// let prices = file.get_or_load(&(0, 3), || std::io::Result::Ok(vec![10i64, 20, 30]))?;
/// assert_eq!(prices.retain()?.as_slice::<i64>()?, [10, 20, 30]);
///
/// file.invalidate()?;
/// assert!(file.get(&(0, 3)).is_none());
/// # Ok::<(), colcache::Error>(())
/// ```
pub struct Cache<K>(Source<K>);

/// The entries of a [`Cache`] that come from one version of one file, table or other source.
///
/// Clones share it, and keep the cache alive. Its entries stay when the last handle is dropped.
pub struct Source<K> {
    opened: Arc<Opened>,
    key: PhantomData<fn(&K)>,
}

/// Counts as one handle in the table of sources.
struct Opened {
    id: SourceId,
    engine: Arc<Engine>,
    owner: Arc<Owner>,
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.engine.ledger().sources.close(self.id);
    }
}

impl<K> Cache<K> {
    pub(super) fn start(owner: Owner) -> Self {
        Self(Source::open(Arc::new(owner), &[]))
    }

    /// The same cache, for a layer that names sources and keys of its own.
    #[cfg(feature = "records")]
    pub(crate) fn with_key<Other>(&self) -> Cache<Other> {
        Cache(Source { opened: self.opened.clone(), key: PhantomData })
    }

    /// The entries of one version of a source, such as a file's path and its e-tag.
    ///
    /// Both are part of every key, so one version never sees another's entries. Those of a version
    /// that is no longer read age out, or go at once if it is [invalidated](Source::invalidate).
    /// Integers compare by value, whatever their type, and a path equals its text.
    pub fn source(&self, name: impl Key, version: impl Key) -> Source<K> {
        let identity = KeyBytes::identity(name, version);
        Source::open(self.opened.owner.clone(), identity.as_slice())
    }

    /// Removes every entry of every source. Loads that are under way will not be cached.
    pub fn clear(&self) -> Result<()> {
        self.engine().remove(Target::Everything).map(drop)
    }

    /// Changes the budget while the cache is in use.
    ///
    /// A shrink compresses and evicts, and gives the pages back to the system before it returns.
    /// What readers hold above the new budget is given back as they let go.
    pub fn resize(&self, budget_bytes: usize) -> Result<()> {
        self.engine().resize(budget_bytes)
    }

    /// Waits until the values that have been evicted so far are on the disk or dropped, and tells
    /// whether that happened. It gives up on a disk that finishes nothing for ten seconds.
    pub fn flush(&self) -> bool {
        self.engine().tier().is_none_or(|tier| tier.flush(&self.engine().home, Patience::Long))
    }

    /// Moves what is in memory to the disk tier too, syncs, and releases the directory.
    ///
    /// Dropping the last handle does the same, but saves only what was evicted and cannot report
    /// an error. Handles that are left can still read and load, in memory alone. Calls that remove
    /// or replace then fail with [`Error::Closed`](crate::Error::Closed), since the directory would
    /// not hear of them. Without a disk tier this does nothing.
    pub fn close(&self) -> Result<()> {
        let engine = self.engine();
        engine.tier().inspect(|tier| engine.maintenance.save_all(tier, &engine.home));
        self.opened.owner.close()
    }

    /// The disk tier's latest error. [`DiskStats`](crate::DiskStats) counts them all.
    pub fn last_disk_error(&self) -> Option<String> {
        self.engine().tier()?.last_error()
    }

    /// A snapshot of the counters and gauges.
    pub fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// What each source has in memory, the largest first. It visits every entry.
    pub fn source_stats(&self) -> Vec<SourceStats> {
        self.engine().source_stats()
    }
}

impl<K> Source<K> {
    fn open(owner: Arc<Owner>, identity: &[u8]) -> Self {
        let engine = owner.engine.clone();
        let id = engine.ledger().sources.open(identity);
        Self { opened: Arc::new(Opened { id, engine, owner }), key: PhantomData }
    }

    #[inline]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.opened.engine
    }

    #[inline]
    fn label(&self, key: impl Key) -> KeyBytes {
        KeyBytes::behind(&self.opened.id.to_le_bytes(), &key)
    }

    /// Removes every entry of this source. Loads that are under way will not be cached, and the
    /// source stays usable.
    pub fn invalidate(&self) -> Result<()> {
        self.engine().remove(Target::Source(self.opened.id)).map(drop)
    }

    /// The key's value, in whatever form it is in. Nothing is decoded until it is retained.
    ///
    /// A value on the disk is read back in, once however many ask. If that fails, it is a miss.
    #[inline]
    pub fn get<Q: Key + ?Sized>(&self, key: &Q) -> Option<ColumnBuffer>
    where
        K: Borrow<Q>,
    {
        let (engine, label) = (self.engine(), self.label(key));
        engine
            .lookup(label.as_label())
            .map(Into::into)
            .or_else(|| run_blocking(engine.find(label.as_slice(), Caller::Thread)))
    }

    /// [`get`](Self::get) for any async runtime. The disk is read on the cache's own threads.
    pub async fn get_async<Q: Key + ?Sized>(&self, key: &Q) -> Option<ColumnBuffer>
    where
        K: Borrow<Q>,
    {
        self.engine().find(self.label(key).as_slice(), Caller::Task).await
    }

    /// [`get`](Self::get) and then [`ColumnBuffer::fetch`], except that
    /// [`Fetch::DecompressIfInMemory`] gives `None` for a value that is only on the disk.
    pub fn fetch<Q: Key + ?Sized>(&self, key: &Q, request: Fetch) -> Result<Option<BufferPin>>
    where
        K: Borrow<Q>,
    {
        let found = match request {
            Fetch::DecompressIfInMemory => {
                self.engine().lookup(self.label(key).as_label()).map(Into::into)
            }
            _ => self.get(key),
        };
        found.map(|buffer| buffer.fetch(request)).transpose()
    }

    /// The key's value if it is in memory. Neither the statistics nor the policy count the request.
    pub fn peek<Q: Key + ?Sized>(&self, key: &Q) -> Option<ColumnBuffer>
    where
        K: Borrow<Q>,
    {
        self.engine().peek(self.label(key).as_slice()).map(Into::into)
    }

    /// Whether the key has a value in memory or on the disk. It reads nothing, and counts as no
    /// request. A [`get`](Self::get) can still miss, if the value goes or cannot be read.
    pub fn contains<Q: Key + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.engine().contains(self.label(key).as_slice())
    }

    /// The key's value, from `load` if it is not cached.
    ///
    /// However many ask at once, one loads and the others wait for it. If it fails, panics or is
    /// cancelled, nothing is cached and one of the others runs its own `load`. The result is not
    /// cached if the key was written, removed or invalidated meanwhile, or if there is no room.
    /// It is returned all the same, at worst as a copy on the heap. An Arrow array that a full cache
    /// would soon evict unread is not even copied.
    ///
    /// `load` may use the cache, but would wait for ever if it asked to load its own key.
    pub fn get_or_load<Q, V, E>(
        &self,
        key: &Q,
        load: impl FnOnce() -> Result<V, E>,
    ) -> Result<ColumnBuffer>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
        V: Value,
        E: Into<Box<dyn StdError + Send + Sync>>,
    {
        let (engine, label) = (self.engine(), self.label(key));
        if let Some(hit) = engine.lookup(label.as_label()) {
            return Ok(hit.into());
        }
        match run_blocking(engine.find_or_lead(label.as_slice(), Caller::Thread)) {
            Resolved::Found(found) => Ok(found),
            Resolved::Missing(leader) => leader.finish(load(), Caller::Thread),
        }
    }

    /// [`get_or_load`](Self::get_or_load) for any async runtime. It can be cancelled at any point,
    /// and shares loads with callers who block.
    ///
    /// The disk is read on the cache's own threads. Storing a loaded value, and compressing others
    /// to make room, runs on the polling thread.
    pub async fn get_or_load_async<Q, V, E, F>(
        &self,
        key: &Q,
        load: impl FnOnce() -> F,
    ) -> Result<ColumnBuffer>
    where
        K: Borrow<Q>,
        Q: Key + ?Sized,
        V: Value,
        E: Into<Box<dyn StdError + Send + Sync>>,
        F: Future<Output = Result<V, E>>,
    {
        let (engine, label) = (self.engine(), self.label(key));
        match engine.find_or_lead(label.as_slice(), Caller::Task).await {
            Resolved::Found(found) => Ok(found),
            Resolved::Missing(leader) => leader.finish(load().await, Caller::Task),
        }
    }

    /// Copies a value into the cache, and tells whether it was cached. To write it in place, pass
    /// a [`Fill`](crate::Fill).
    ///
    /// It is refused only if it cannot fit beside what readers hold and the bookkeeping. Whatever the result,
    /// an error included, the key's old value is gone. This counts as one request, so under
    /// pressure the value is evicted, not compressed, unless it is asked for again soon.
    pub fn insert<Q: Key + ?Sized>(&self, key: &Q, value: impl Value) -> Result<bool>
    where
        K: Borrow<Q>,
    {
        self.engine().insert(self.label(key).as_slice(), value.contents(), Occasion::Insert)
    }

    /// [`insert`](Self::insert) for a value that is expected to be read: it counts as a second
    /// request, so the cache compresses to keep it.
    pub fn prewarm<Q: Key + ?Sized>(&self, key: &Q, value: impl Value) -> Result<bool>
    where
        K: Borrow<Q>,
    {
        self.engine().insert(self.label(key).as_slice(), value.contents(), Occasion::Prewarm)
    }

    /// [`insert`](Self::insert) for a [serialized](ColumnBuffer::write_to) buffer, which is read
    /// straight into the cache's memory and keeps its form. Even if it is refused, the reader is
    /// left just behind it. Room is made for the length in its header, before its bytes arrive.
    pub fn insert_serialized<Q: Key + ?Sized>(&self, key: &Q, mut reader: impl Read) -> Result<bool>
    where
        K: Borrow<Q>,
    {
        let mut reader = reader.by_ref().take(u64::MAX);
        let contents = self.engine().home.serialized(&mut reader);
        let len = contents.as_ref().map_or(0, |contents| contents.serialized_len());
        let cached =
            self.engine().insert(self.label(key).as_slice(), contents, Occasion::Insert)?;
        reader.set_limit(len as u64 - (u64::MAX - reader.limit()));
        std::io::copy(&mut reader, &mut std::io::sink())?;
        Ok(cached)
    }

    /// Removes the key's value, and tells whether it had one. A load of it that is under way will
    /// not be cached. The memory is freed when the last handle and pin are dropped.
    ///
    /// A reopened disk tier may still list a value that was removed before, and then answers true.
    pub fn remove<Q: Key + ?Sized>(&self, key: &Q) -> Result<bool>
    where
        K: Borrow<Q>,
    {
        self.engine().remove(Target::Label(self.label(key).as_slice()))
    }
}

impl<K> Deref for Cache<K> {
    type Target = Source<K>;

    #[inline]
    fn deref(&self) -> &Source<K> {
        &self.0
    }
}

impl<K> Clone for Cache<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Clone for Source<K> {
    fn clone(&self) -> Self {
        Self { opened: self.opened.clone(), key: PhantomData }
    }
}

impl<K> fmt::Debug for Cache<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(&self.stats()).finish()
    }
}

impl<K> fmt::Debug for Source<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("id", &self.opened.id).finish_non_exhaustive()
    }
}
