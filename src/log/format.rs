//! What the words in a log's files mean. Each is a big-endian `i64`.

use crate::storage::SECTOR_BYTES;

pub(super) const WORD: u64 = 8;
pub(super) type Word = [u8; WORD as usize];

/// A length prefix and its payload, in `data`.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) seq: u64,
    pub(super) start: u64,
    pub(super) end: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Present,
    Nulled,
    /// The prefix spans two sectors, and a null reached only one of them.
    HalfNulled,
}

impl Frame {
    pub(super) fn payload_start(self) -> u64 {
        self.start + WORD
    }

    pub(super) fn payload_len(self) -> usize {
        (self.end - self.payload_start()) as usize
    }

    pub(super) fn nulled_prefix(self) -> Word {
        (-(self.payload_len() as i64)).to_be_bytes()
    }

    /// How many bytes of the prefix lie in its first sector.
    fn seam(self) -> usize {
        (SECTOR_BYTES - self.start % SECTOR_BYTES).min(WORD) as usize
    }

    pub(super) fn spans_sectors(self) -> bool {
        self.seam() < WORD as usize
    }

    /// What `prefix` says of this frame, if it fits it.
    #[inline]
    pub(super) fn state(self, prefix: Word) -> Option<State> {
        let (present, nulled) = ((self.payload_len() as u64).to_be_bytes(), self.nulled_prefix());
        if prefix == present {
            return Some(State::Present);
        }
        if prefix == nulled {
            return Some(State::Nulled);
        }
        let seam = self.seam();
        let joins = |first: Word, second: Word| {
            prefix[..seam] == first[..seam] && prefix[seam..] == second[seam..]
        };
        (joins(present, nulled) || joins(nulled, present)).then_some(State::HalfNulled)
    }
}

/// The contents of `jrnl`.
///
/// Upstream raises it before each append, and accepts any number that is ahead of the entries. That
/// cannot tell a sector lost in a power failure from damage to synced entries. So while appending
/// we keep it far ahead, and use its low bits for how many entries are known to be synced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Journal {
    /// The number of entries whose append has begun.
    Count(u64),
    Appending {
        synced: u64,
    },
    Unreadable,
}

const APPENDING: u64 = 1 << 62;

impl Journal {
    pub(super) fn parse(word: Word) -> Self {
        match u64::try_from(i64::from_be_bytes(word).wrapping_add(1)) {
            Ok(count) if count > APPENDING => Self::Appending { synced: count - 1 - APPENDING },
            Ok(count) => Self::Count(count),
            Err(_) => Self::Unreadable,
        }
    }

    pub(super) fn appending(synced: u64) -> Word {
        (APPENDING + synced).to_be_bytes()
    }

    pub(super) fn at_rest(count: u64) -> Word {
        count.wrapping_sub(1).to_be_bytes()
    }
}
