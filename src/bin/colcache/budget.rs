//! The `--budget` argument.

use std::str::FromStr;

use bytesize::ByteSize;

#[derive(Clone, Copy)]
pub enum Budget {
    Bytes(u64),
    /// Of the logical bytes, in percent.
    Share(f64),
}

impl Budget {
    pub fn bytes(self, logical_bytes: u64) -> usize {
        match self {
            Self::Bytes(bytes) => bytes as usize,
            Self::Share(percent) => (logical_bytes as f64 * percent / 100.0) as usize,
        }
    }
}

impl FromStr for Budget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let budget = match text.trim().strip_suffix('%') {
            Some(percent) => percent
                .trim()
                .parse()
                .ok()
                .filter(|p| (0.0..f64::INFINITY).contains(p))
                .map(Self::Share),
            None => text.trim().parse().ok().map(|size: ByteSize| Self::Bytes(size.as_u64())),
        };
        budget.ok_or("give a size such as 512MiB, or a share such as 25%")
    }
}
