//! A value for each thread, which the others can look at too.
//!
//! A pin may be dropped by a thread-local's destructor, after the `thread_local` crate would panic.
//! Here such a late caller is simply told that it has no value of its own.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::CachePadded;

/// Loom would explore a lock of each.
const FIRST: usize = if cfg!(colcache_loom) { 0 } else { 16 };
const UNASSIGNED: usize = 0;
const EXITING: usize = usize::MAX;

/// The numbers given back by threads that have ended, and the highest given out.
static NUMBERS: Mutex<(BTreeSet<usize>, usize)> = Mutex::new((BTreeSet::new(), UNASSIGNED));

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(UNASSIGNED) };
    static ON_EXIT: GiveBack = const { GiveBack };
}

struct GiveBack;

impl Drop for GiveBack {
    fn drop(&mut self) {
        NUMBERS.lock().unwrap_or_else(PoisonError::into_inner).0.insert(NUMBER.replace(EXITING));
    }
}

#[cold]
fn assign_number() -> Option<usize> {
    ON_EXIT.try_with(|_| ()).ok()?;
    let (free, highest) = &mut *NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
    NUMBER.set(free.pop_first().unwrap_or_else(|| {
        *highest += 1;
        *highest
    }));
    Some(NUMBER.get())
}

/// A thread that ends leaves its value to the next one that starts.
#[derive(Default)]
pub(crate) struct PerThread<T> {
    /// Those of the first threads, which are found with the least work.
    first: [CachePadded<T>; FIRST],
    /// Bucket `b` has the values of the `2^b` threads that follow those of the buckets before.
    buckets: [OnceLock<Box<[CachePadded<T>]>>; 24],
}

impl<T: Default> PerThread<T> {
    /// The calling thread's value, unless the thread is ending.
    #[inline(always)]
    pub(crate) fn own(&self) -> Option<&T> {
        match self.first.get(NUMBER.get().wrapping_sub(1)) {
            Some(value) => Some(value),
            None => self.find_own(),
        }
    }

    #[inline(never)]
    fn find_own(&self) -> Option<&T> {
        let number = match NUMBER.get() {
            UNASSIGNED => assign_number()?,
            EXITING => return None,
            number => number,
        };
        if let Some(value) = self.first.get(number - 1) {
            return Some(value);
        }
        let (later, bucket) = (number - FIRST, (number - FIRST).ilog2() as usize);
        let values = self
            .buckets
            .get(bucket)?
            .get_or_init(|| (0..1 << bucket).map(|_| CachePadded::default()).collect());
        Some(&values[later - values.len()])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        let later = self.buckets.iter().filter_map(OnceLock::get).flatten();
        self.first.iter().chain(later).map(|padded| &**padded)
    }
}
