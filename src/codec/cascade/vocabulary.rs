//! Finds the tokens of a text: every byte, and then pairs of tokens that often follow each other.
//!
//! This is byte-pair encoding in one pass, as OnPair does it (Gargiulo and Venturini, 2025): a pair
//! becomes a token as soon as it has been seen often enough, and the pass goes on with it.

pub(super) const MAX_TOKENS: usize = 4096;
pub(super) const MAX_TOKEN_BYTES: usize = size_of::<u128>();
/// The first tokens are the bytes.
pub(super) const BYTE_TOKENS: usize = 256;

const SLOTS: usize = 1 << 15;
const PREFIXES: usize = 1 << 13;
/// All of [`Vocabulary`], the counts that train it, and a block of codes on its way out.
pub(super) const TRAINING_HEAP: usize = MAX_TOKENS * 48 + SLOTS * 4 + PREFIXES * 4 + (16 << 10);

/// Training reads pieces of this size from all over the text, up to a limit.
const PIECE_BYTES: usize = 256;
const MAX_PIECES: usize = 2048;
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct Vocabulary {
    /// Each token's bytes, padded with zeros.
    words: Box<[u128; MAX_TOKENS]>,
    lengths: Box<[u8; MAX_TOKENS]>,
    /// The two halves of each token that is not a byte.
    pub(super) pairs: Vec<i64>,
    /// Tokens by their hash. One that finds its slot taken is not made.
    slots: Box<[u16; SLOTS]>,
    /// By the hash of three and of eight bytes, a bit for the length of each token that begins so.
    short_lengths: Box<[u16; PREFIXES]>,
    long_lengths: Box<[u16; PREFIXES]>,
}

impl Vocabulary {
    /// The text must be at least a piece long.
    pub(super) fn train(text: &[u8]) -> Self {
        let mut vocabulary = Self {
            words: zeros(),
            lengths: zeros(),
            pairs: Vec::with_capacity(2 * MAX_TOKENS),
            slots: zeros(),
            short_lengths: zeros(),
            long_lengths: zeros(),
        };
        vocabulary
            .words
            .iter_mut()
            .zip(0..BYTE_TOKENS as u128)
            .for_each(|(word, byte)| *word = byte);
        vocabulary.lengths[..BYTE_TOKENS].fill(1);
        vocabulary.learn(text);
        // A few tokens past a power of two would cost every code a bit.
        let round = 1 << vocabulary.len().ilog2();
        if round > BYTE_TOKENS && vocabulary.len() < round + round / 3 {
            vocabulary.lengths[round..].fill(0);
            vocabulary.pairs.truncate(2 * (round - BYTE_TOKENS));
        }
        vocabulary
    }

    fn learn(&mut self, text: &[u8]) {
        let pieces = text.len() / PIECE_BYTES;
        let enough = if pieces > MAX_PIECES { 4 } else { 3 };
        // The high bits of each tell which pair it counts. A newcomer takes the slot.
        let mut counts = zeros::<u16, SLOTS>();
        // A prime that is larger than any count of pieces visits each once, in a scattered order.
        for (done, piece) in
            (0..pieces.min(MAX_PIECES)).map(|n| n * 2_654_435_761 % pieces).enumerate()
        {
            let (mut at, end) = (piece * PIECE_BYTES, (piece + 1) * PIECE_BYTES);
            let mut previous = self.longest(&text[at..]);
            at += previous.1;
            while at < end {
                let (first, second) = (previous, self.longest(&text[at..]));
                (previous, at) = (second, at + second.1);
                if first.1 + second.1 > MAX_TOKEN_BYTES {
                    continue;
                }
                let hash = ((first.0 << 16 | second.0) as u64).wrapping_mul(ODD);
                let (count, tag) = (&mut counts[top_bits(hash, SLOTS)], (hash >> 32) as u16 & !0xf);
                *count = 1 + if *count & !0xf == tag { *count } else { tag };
                if *count & 0xf < enough {
                    continue;
                }
                *count = 0;
                let Some(joined) = self.join(first.0, second.0) else { continue };
                previous = joined;
                // Where tokens have come this slowly, the rest would not pay for another bit.
                if self.len() == MAX_TOKENS
                    || (self.len().is_power_of_two() && done * 5 > pieces * 2)
                {
                    return;
                }
            }
        }
    }

    fn len(&self) -> usize {
        BYTE_TOKENS + self.pairs.len() / 2
    }

    /// The longest token that the text begins with, and its length. The text must not be empty.
    #[inline(always)]
    pub(super) fn longest(&self, text: &[u8]) -> (usize, usize) {
        let Some(word) = text.first_chunk().copied().map(u128::from_le_bytes) else {
            return (text[0].into(), 1);
        };
        let mut lengths =
            self.short_lengths[short_prefix(word)] | self.long_lengths[long_prefix(word)] | 0b10;
        while let Some(bit) = lengths.checked_ilog2() {
            let (word, len) = (word & FIRST_BYTES[bit as usize], bit as usize + 1);
            let token = usize::from(self.slots[slot(word, len)]) % MAX_TOKENS;
            if self.words[token] == word && usize::from(self.lengths[token]) == len {
                return (token, len);
            }
            lengths ^= 1 << bit;
        }
        (text[0].into(), 1)
    }

    fn join(&mut self, first: usize, second: usize) -> Option<(usize, usize)> {
        let word = self.words[first] | self.words[second] << (8 * self.lengths[first]);
        let (token, len) = (self.len(), usize::from(self.lengths[first] + self.lengths[second]));
        *Some(&mut self.slots[slot(word, len)]).filter(|slot| **slot == 0)? = token as u16;
        (self.words[token], self.lengths[token]) = (word, len as u8);
        self.pairs.extend([first as i64, second as i64]);
        match len {
            8.. => self.long_lengths[long_prefix(word)] |= 1 << (len - 1),
            3.. => self.short_lengths[short_prefix(word)] |= 1 << (len - 1),
            _ => {}
        }
        Some((token, len))
    }
}

/// Masks for one byte up to sixteen.
const FIRST_BYTES: [u128; MAX_TOKEN_BYTES] = {
    let (mut masks, mut last) = ([0; MAX_TOKEN_BYTES], 0);
    while last < MAX_TOKEN_BYTES {
        masks[last] = u128::MAX >> (8 * (MAX_TOKEN_BYTES - 1 - last));
        last += 1;
    }
    masks
};

fn zeros<T: Copy + Default, const N: usize>() -> Box<[T; N]> {
    vec![T::default(); N].try_into().unwrap_or_else(|_| unreachable!("the vector has that length"))
}

#[inline(always)]
fn top_bits(hash: u64, slots: usize) -> usize {
    (hash >> (64 - slots.ilog2())) as usize
}

#[inline(always)]
fn slot(word: u128, len: usize) -> usize {
    let (low, high) = (word as u64, (word >> 64) as u64);
    top_bits((low.wrapping_mul(ODD) ^ high.wrapping_add(len as u64)).wrapping_mul(ODD), SLOTS)
}

#[inline(always)]
fn short_prefix(word: u128) -> usize {
    top_bits((word as u64).wrapping_mul(ODD << 40), PREFIXES)
}

#[inline(always)]
fn long_prefix(word: u128) -> usize {
    top_bits((word as u64).wrapping_mul(ODD), PREFIXES)
}
