//! The names of the ways in which bytes can be encoded.

use std::fmt;
use std::ops::BitOr;

use crate::error::{Error, Result};

/// One step of an encoding. The values are stored, as tags and as bits of an [`Encoding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    Raw = 0,
    Constant = 1,
    Runs = 2,
    Dictionary = 3,
    Decimal = 4,
    Planes = 5,
    Scaled = 6,
    Delta = 7,
    Packed = 8,
    Lengths = 9,
    Tokens = 10,
    Lz4 = 11,
    Zstd = 12,
    Snappy = 13,
}

const SCHEMES: [(Scheme, &str); 14] = [
    (Scheme::Raw, "raw"),
    (Scheme::Constant, "constant"),
    (Scheme::Runs, "runs"),
    (Scheme::Dictionary, "dictionary"),
    (Scheme::Decimal, "decimal"),
    (Scheme::Planes, "planes"),
    (Scheme::Scaled, "scaled"),
    (Scheme::Delta, "delta"),
    (Scheme::Packed, "packed"),
    (Scheme::Lengths, "lengths"),
    (Scheme::Tokens, "tokens"),
    (Scheme::Lz4, "lz4"),
    (Scheme::Zstd, "zstd"),
    (Scheme::Snappy, "snappy"),
];

impl Scheme {
    pub(super) fn from_tag(tag: u8) -> Result<Self> {
        let known = SCHEMES.get(usize::from(tag)).map(|&(scheme, _)| scheme);
        known.ok_or_else(|| Error::corrupt(format!("unknown scheme {tag}")))
    }

    #[cold]
    pub(super) fn misplaced(self) -> Error {
        Error::corrupt(format!("the scheme '{}' cannot stand here", SCHEMES[self as usize].1))
    }
}

/// The schemes that a buffer's bytes are encoded with, for display: `plain`, `lz4`,
/// `dictionary+packed` and so on. `|` joins those of several buffers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Encoding(pub(super) u16);

impl Encoding {
    pub(super) fn has(self, scheme: Scheme) -> bool {
        self.0 & Self::from(scheme).0 != 0
    }
}

impl From<Scheme> for Encoding {
    fn from(scheme: Scheme) -> Self {
        Self(1 << scheme as u8)
    }
}

impl BitOr for Encoding {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // These two say nothing beside the others: small parts are raw, and strings have lengths.
        let tells = |scheme| self.has(scheme) && !matches!(scheme, Scheme::Raw | Scheme::Lengths);
        let names: Vec<_> =
            SCHEMES.iter().filter(|(s, _)| tells(*s)).map(|(_, name)| *name).collect();
        match (self.0, names.is_empty()) {
            (0, _) => f.pad("plain"),
            (_, true) => f.pad("raw"),
            (_, false) => f.pad(&names.join("+")),
        }
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
