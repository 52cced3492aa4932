//! How well values compress, which the miss-ratio curve must know even of those that stay plain.
//!
//! Values of about one size tend to be of one type, so each size has its own estimate.

/// Four for each power of two.
const CLASSES: usize = 4 * 32;
/// An estimate is a mean of about this many of the latest values.
const MEMORY: u8 = 32;
/// Fewer values than this are worth encoding another just to see.
const ENOUGH: u8 = 8;
/// The bytes that must be stored for each that is encoded just to see, before and after that.
const TRIAL_PRICES: [usize; 2] = [128, 4096];
/// Enough for a first few.
const FIRST_CREDIT: usize = (512 << 10) * TRIAL_PRICES[0];
/// A larger trial would hold up its caller for long.
const MAX_TRIAL_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
struct Mean {
    share: f32,
    count: u8,
}

impl Mean {
    fn add(&mut self, share: f32) {
        self.count = MEMORY.min(self.count + 1);
        self.share += (share - self.share) / f32::from(self.count);
    }
}

pub(super) struct Ratios {
    by_size: [Mean; CLASSES],
    overall: Mean,
    credit: usize,
}

impl Default for Ratios {
    fn default() -> Self {
        Self { by_size: [Mean::default(); CLASSES], overall: Mean::default(), credit: FIRST_CREDIT }
    }
}

impl Ratios {
    pub(super) fn learn(&mut self, plain: usize, compressed: usize) {
        let share = compressed as f32 / plain.max(1) as f32;
        self.by_size[class(plain)].add(share);
        self.overall.add(share);
    }

    /// The likely size of a compressed value.
    pub(super) fn estimate(&self, plain: usize) -> usize {
        let known = [self.by_size[class(plain)], self.overall].into_iter().find(|m| m.count > 0);
        (plain as f32 * known.map_or(0.5, |mean| mean.share)) as usize
    }

    /// Notes that `weight` values of this size have been stored, and tells whether to try one.
    pub(super) fn earns_trial(&mut self, plain: usize, weight: f64) -> bool {
        let price = plain * TRIAL_PRICES[usize::from(self.by_size[class(plain)].count >= ENOUGH)];
        self.credit = self.credit.saturating_add((plain as f64 * weight) as usize);
        let earned = plain <= MAX_TRIAL_BYTES && self.credit >= price;
        if earned {
            self.credit = (self.credit - price).min(MAX_TRIAL_BYTES * TRIAL_PRICES[0]);
        }
        earned
    }
}

fn class(bytes: usize) -> usize {
    let octave = bytes.max(4).ilog2() as usize;
    (4 * octave + (bytes >> (octave - 2)) % 4).min(CLASSES - 1)
}
