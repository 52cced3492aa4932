//! The policy's three lists of residents. Each resident carries its own place, so it can be
//! removed in constant time for one pointer of memory.

use std::collections::VecDeque;

use super::Resident;
use crate::memory::{Releasing, Table};

const POSITION_BITS: u32 = 30;
const POSITION_MASK: usize = (1 << POSITION_BITS) - 1;
/// The window has at most one gap per resident, and all of it must fit the positions.
pub(in crate::cache) const MAX_RESIDENTS: usize = POSITION_MASK / 2;

/// A place of 0 means that the resident is in no list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum List {
    /// Newcomers, oldest first.
    Window = 1,
    /// Admitted, and able to give room by being compressed.
    Plain = 2,
    /// Admitted, and as small as they will get.
    Settled = 3,
}

pub(super) struct Roster<R> {
    /// With each one's size when it entered.
    window: VecDeque<Option<(R, usize)>>,
    /// The position of the window's front, which wraps.
    window_start: usize,
    window_gaps: usize,
    pub(super) window_bytes: usize,
    pub(super) plain: Table<R>,
    pub(super) settled: Table<R>,
}

impl<R: Resident> Roster<R> {
    pub(super) fn new() -> Self {
        let (window, plain, settled) =
            (VecDeque::new(), Table::new_in(Releasing), Table::new_in(Releasing));
        Self { window, window_start: 0, window_gaps: 0, window_bytes: 0, plain, settled }
    }

    pub(super) fn window_len(&self) -> usize {
        self.window.len() - self.window_gaps
    }

    pub(super) fn len(&self) -> usize {
        self.window_len() + self.plain.len() + self.settled.len()
    }

    pub(super) fn oldest_newcomer(&self) -> Option<&R> {
        self.window.front()?.as_ref().map(|(resident, _)| resident)
    }

    pub(super) fn list_of(resident: &R) -> Option<List> {
        [List::Window, List::Plain, List::Settled]
            .into_iter()
            .find(|&list| list as u32 == resident.place() >> POSITION_BITS)
    }

    pub(super) fn push(&mut self, list: List, resident: R) {
        match list {
            List::Window => {
                resident.set_place(place(list, self.window_start + self.window.len()));
                let bytes = resident.bytes();
                self.window_bytes += bytes;
                self.window.push_back(Some((resident, bytes)));
            }
            List::Plain | List::Settled => {
                let residents = self.admitted(list);
                resident.set_place(place(list, residents.len()));
                push_tightly(residents, resident);
            }
        }
    }

    pub(super) fn remove(&mut self, resident: &R) -> Option<R> {
        let position = resident.place() as usize & POSITION_MASK;
        let removed = match Self::list_of(resident)? {
            List::Window => self.remove_newcomer(position),
            list => {
                let residents = self.admitted(list);
                let removed = swap_remove_tightly(residents, position);
                residents.get(position).inspect(|moved| moved.set_place(place(list, position)));
                Some(removed)
            }
        };
        resident.set_place(0);
        removed
    }

    pub(super) fn move_to(&mut self, list: List, resident: &R) {
        if let Some(resident) = self.remove(resident) {
            self.push(list, resident);
        }
    }

    /// Puts `new` in the place of `old`.
    pub(super) fn substitute(&mut self, old: &R, new: R) {
        let position = old.place() as usize & POSITION_MASK;
        new.set_place(old.place());
        match Self::list_of(old) {
            Some(List::Window) => {
                let slot =
                    &mut self.window[position.wrapping_sub(self.window_start) & POSITION_MASK];
                *slot = slot.take().map(|(_, bytes)| (new, bytes));
            }
            Some(list) => self.admitted(list)[position] = new,
            None => {}
        }
        old.set_place(0);
    }

    /// The slots of all three lists, from this one on. A gap in the window is `None`.
    pub(super) fn slots(&self, skip: usize) -> impl Iterator<Item = Option<&R>> {
        let window = self.window.iter().map(|slot| slot.as_ref().map(|(resident, _)| resident));
        let mut admitted = self.settled.iter().chain(&self.plain);
        let beyond = skip.saturating_sub(self.settled.len() + self.plain.len());
        skip.checked_sub(1).and_then(|last| admitted.nth(last));
        admitted.map(Some).chain(window.skip(beyond))
    }

    fn admitted(&mut self, list: List) -> &mut Table<R> {
        if list == List::Plain { &mut self.plain } else { &mut self.settled }
    }

    fn remove_newcomer(&mut self, position: usize) -> Option<R> {
        let (removed, bytes) =
            self.window[position.wrapping_sub(self.window_start) & POSITION_MASK].take()?;
        self.window_bytes -= bytes;
        self.window_gaps += 1;
        while self.window.pop_front_if(|slot| slot.is_none()).is_some() {
            self.window_start = (self.window_start + 1) & POSITION_MASK;
            self.window_gaps -= 1;
        }
        if self.window_gaps > self.window_len() {
            self.window.retain(Option::is_some);
            self.window_gaps = 0;
            for (position, (resident, _)) in (self.window_start..).zip(self.window.iter().flatten())
            {
                resident.set_place(place(List::Window, position));
            }
        }
        if self.window.len() < self.window.capacity() / 4 {
            self.window.shrink_to(2 * self.window.len());
        }
        Some(removed)
    }
}

fn place(list: List, position: usize) -> u32 {
    (list as u32) << POSITION_BITS | (position & POSITION_MASK) as u32
}

/// Grows by an eighth and not by half, because spare capacity is memory under the budget.
pub(in crate::cache) fn push_tightly<T>(list: &mut Table<T>, item: T) {
    if list.len() == list.capacity() {
        list.reserve_exact(list.len() / 8 + 4);
    }
    list.push(item);
}

pub(in crate::cache) fn swap_remove_tightly<T>(list: &mut Table<T>, position: usize) -> T {
    let item = list.swap_remove(position);
    if list.len() + 8 < list.capacity() * 3 / 4 {
        list.shrink_to(list.len() + list.len() / 8);
    }
    item
}
