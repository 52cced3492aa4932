//! Where the callers who want one key wait for the one among them who loads it.

use std::task::{Poll, Waker};
use std::{future, mem};

use crate::buffer::ColumnBuffer;
use crate::sync::{Mutex, Signal};

/// A load in flight. Threads and tasks can wait for it side by side.
pub(super) struct Load {
    pub(super) purpose: Purpose,
    state: Mutex<State>,
    ended: Signal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    ReadDisk,
    /// Running a caller's loader.
    Load,
}

/// The value, or `None` if the leader failed, panicked or was dropped, and another must try.
type Outcome = Option<ColumnBuffer>;

#[derive(Default)]
struct State {
    outcome: Option<Outcome>,
    /// A slot for each waiting task. Cancelled tasks leave theirs for others to reuse.
    wakers: Vec<Option<Waker>>,
    free_slots: Vec<usize>,
}

impl Load {
    pub(super) fn new(purpose: Purpose) -> Self {
        Self { purpose, state: Mutex::default(), ended: Signal::default() }
    }

    pub(super) fn end(&self, outcome: Outcome) {
        let mut state = self.state.lock();
        state.outcome = Some(outcome);
        let wakers = mem::take(&mut state.wakers);
        drop(state);
        self.ended.notify_all();
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    pub(super) fn wait(&self) -> Outcome {
        let mut state = self.state.lock();
        loop {
            match &state.outcome {
                Some(outcome) => return outcome.clone(),
                None => state = self.ended.wait(state),
            }
        }
    }

    pub(super) async fn wait_async(&self) -> Outcome {
        let mut waiter = Waiter { load: self, slot: None };
        future::poll_fn(|context| waiter.poll(context.waker())).await
    }
}

struct Waiter<'a> {
    load: &'a Load,
    slot: Option<usize>,
}

impl Waiter<'_> {
    fn poll(&mut self, waker: &Waker) -> Poll<Outcome> {
        // Cloning and dropping a waker run the executor's code, so both happen outside the lock.
        let mut waker = Some(waker.clone());
        let mut state = self.load.state.lock();
        if let Some(outcome) = &state.outcome {
            return Poll::Ready(outcome.clone());
        }
        let slot = *self.slot.get_or_insert_with(|| {
            state.free_slots.pop().unwrap_or_else(|| {
                state.wakers.push(None);
                state.wakers.len() - 1
            })
        });
        mem::swap(&mut state.wakers[slot], &mut waker);
        Poll::Pending
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let _waker = self.slot.and_then(|slot| {
            let mut state = self.load.state.lock();
            state.free_slots.push(slot);
            state.wakers.get_mut(slot)?.take()
        });
    }
}
