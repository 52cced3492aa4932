//! A value for each thread, which the others can look at too.
//!
//! A pin may be dropped by a thread-local's destructor, after the `thread_local` crate would panic.
//! Here such a late caller is simply told that it has no value of its own.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::CachePadded;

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
    /// Bucket `b` has the values of threads `2^b` to `2^(b+1) - 1`.
    buckets: [OnceLock<Box<[CachePadded<T>]>>; 32],
}

impl<T: Default> PerThread<T> {
    /// The calling thread's value, unless the thread is ending.
    #[inline]
    pub(crate) fn own(&self) -> Option<&T> {
        let number = match NUMBER.get() {
            UNASSIGNED => assign_number()?,
            EXITING => return None,
            number => number,
        };
        let first = 1 << number.ilog2();
        let bucket = self.buckets[number.ilog2() as usize]
            .get_or_init(|| (0..first).map(|_| CachePadded::default()).collect());
        Some(&bucket[number - first])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.buckets.iter().filter_map(OnceLock::get).flatten().map(|padded| &**padded)
    }
}
