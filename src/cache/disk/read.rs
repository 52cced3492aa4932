//! Faulting values back in, and the threads that do it for async callers.

use std::cell::Cell;
use std::{iter, thread};

use super::debts::Scope;
use super::record::{DiskKey, HEAD_BYTES, Head, Position};
use super::{Status, Tier};
use crate::buffer::{Contents, Form};
use crate::error::{Error, Result};
use crate::log::OffsetLog;
use crate::sync::mpsc::{self, Sender};
use crate::sync::{Arc, Mutex};

/// Enough to keep a solid-state disk busy with reads of a chunk each.
const READER_THREADS: usize = 8;

impl Tier {
    pub(in crate::cache) fn may_have(&self, key: &DiskKey) -> bool {
        let state = self.state.lock();
        state.status == Status::On
            && (state.catalog.find(key.id).is_some() || state.queue.find(key.id).is_some())
    }

    /// Hands the key's value to `store`, which gives it a place to be read into. Any failure is a
    /// counted miss. No lock may be held.
    pub(in crate::cache) fn read<T>(
        &self,
        key: &DiskKey,
        store: impl FnOnce(Contents<'_>) -> Result<T>,
    ) -> Option<T> {
        let state = self.state.lock();
        if let Some((_, spill)) = state.queue.find(key.id) {
            let value = (spill.key.bytes == key.bytes).then(|| spill.value.clone());
            drop(state);
            return store(value?.contents()).ok();
        }
        let position = state.catalog.find(key.id).filter(|_| state.status == Status::On)?;
        let log = state.catalog.log(position.segment)?;
        drop(state);

        // An entry may have been nulled after its segment's index was written.
        let nulled = Cell::new(false);
        let len =
            log.payload_len(position.seq.into()).ok()?.saturating_sub(HEAD_BYTES + key.bytes.len());
        let read = |body: &mut [u8]| {
            let form = read_value(&log, position, key, body)?;
            nulled.set(form.is_none());
            form.ok_or_else(|| Error::corrupt("the entry is nulled"))
        };
        let error = match store(Contents::new(len, read)) {
            Ok(stored) => return Some(stored),
            Err(error) => error,
        };

        let mut state = self.state.lock();
        if !nulled.get() {
            state.note_error(&error);
        }
        match (state.catalog.find(key.id) == Some(position), nulled.get()) {
            (false, _) => {}
            (true, true) => state.catalog.remove(key.id),
            (true, false) => {
                drop(state);
                // It might read well another day, so it cannot just be forgotten. If the key is
                // rewritten meanwhile, this costs the new value its place and no more.
                if self.outdate(Scope::key(key)).must_settle {
                    let _ = self.settle();
                }
            }
        }
        None
    }
}

/// Reads a value into `body`. No decoder sees it before both checksums and the key have matched.
fn read_value(
    log: &OffsetLog,
    at: Position,
    key: &DiskKey,
    body: &mut [u8],
) -> Result<Option<Form>> {
    let mut front = smallvec::SmallVec::<[u8; 256]>::from_elem(0, HEAD_BYTES + key.bytes.len());
    if !log.read_into(at.seq.into(), &mut front, body)? {
        return Ok(None);
    }
    let head = Head::parse(&front, at)?;
    if head.key_len != key.bytes.len() || front[HEAD_BYTES..] != *key.bytes {
        return Err(Error::corrupt("a disk entry holds another key"));
    }
    head.check_body(body).map(|()| Some(head.form))
}

/// Threads that wait for the disk so that an async caller's thread need not. They end when this
/// is dropped.
pub(in crate::cache) struct Readers(Sender<Box<dyn FnOnce() + Send>>);

impl Readers {
    /// Gives `None` if not even one thread can be started.
    pub(in crate::cache) fn start() -> Option<Self> {
        let (sender, receiver) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let receiver = Arc::new(Mutex::new(receiver));
        let start_one = |_: &usize| {
            let receiver = receiver.clone();
            let jobs = iter::from_fn(move || receiver.lock().recv().ok());
            thread::Builder::new()
                .name("colcache-read".into())
                .spawn(move || jobs.for_each(|job| job()))
                .is_ok()
        };
        ((0..READER_THREADS).filter(start_one).count() > 0).then_some(Self(sender))
    }

    /// A job that cannot be sent is dropped, which wakes those who wait for it.
    pub(in crate::cache) fn run(&self, job: impl FnOnce() + Send + 'static) {
        let _ = self.0.send(Box::new(job));
    }
}
