//! Generated text: the prompts of `fixed` workloads, and the markers that defeat prompt caches.

use std::sync::LazyLock;

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng as _, SeedableRng as _},
};

use crate::base::digest::Digest;

/// 256 common words. With a leading space, each is one token in the widely used vocabularies.
const WORD_LIST: &str = include_str!("words.txt");
pub(super) static WORDS: LazyLock<Vec<&str>> =
    LazyLock::new(|| WORD_LIST.split_whitespace().collect());

pub const MARKER_WORDS: u32 = 3;

/// Asks for a long reply, for engines that cannot ignore the end-of-sequence token. The text works
/// both as a chat message and as text to continue.
const INVITATION: &str = ". Write a very long story with these words. Once upon a time";
const INVITATION_TOKENS: u32 = 14;

/// Identifies the generator. This digest is part of a workload's digest.
pub(super) fn digest() -> Digest {
    Digest::of(format!("{}{INVITATION}", WORDS.join(" ")))
}

/// The three words that start the `index`th prompt. Any 256 consecutive markers have different
/// first words, and markers with one seed never repeat, so a prompt cache can reuse almost nothing.
pub fn marker(seed: u64, index: u32) -> String {
    let start = Digest::of(seed.to_le_bytes()).seed();
    let digits = start.wrapping_add(index.into()).to_le_bytes();
    digits[..MARKER_WORDS as usize].iter().flat_map(|d| [" ", WORDS[usize::from(*d)]]).collect()
}

/// The `index`th prompt of a `fixed` workload, which will follow a [`marker`].
#[derive(Clone, Copy, Debug)]
pub struct Filler {
    seed: u64,
    asks_for_long_reply: bool,
}

impl Filler {
    /// `room` is the number of tokens that the filler may use.
    pub fn new(seed: u32, index: u32, room: u32) -> Self {
        Self {
            seed: u64::from(seed) << 32 | u64::from(index),
            asks_for_long_reply: room >= INVITATION_TOKENS,
        }
    }

    /// The number of random words that fill `room` tokens, if each word is one token.
    pub fn words_for(self, room: u32) -> u32 {
        room.saturating_sub(if self.asks_for_long_reply { INVITATION_TOKENS } else { 0 })
    }

    /// Generates `words` random words, then `padding` short words that are one token each in any
    /// vocabulary.
    pub fn text(self, words: u32, padding: u32) -> String {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        let words = (0..words).map(|_| WORDS[random.next_u32() as usize % WORDS.len()]);
        let padding = ["a", "of", "the"].into_iter().cycle().take(padding as usize);
        let mut text: String = words.chain(padding).flat_map(|word| [" ", word]).collect();
        text.push_str(if self.asks_for_long_reply { INVITATION } else { "" });
        text
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn neighbouring_markers_differ_from_their_first_word() {
        let first = |index| marker(9, index).split_whitespace().next().unwrap().to_owned();
        assert_eq!(WORDS.len(), 256);
        assert_eq!((100..356).map(first).collect::<HashSet<_>>().len(), 256);
    }

    #[test]
    fn markers_repeat_neither_within_a_seed_nor_across_seeds() {
        let all: HashSet<_> = (0..5000).flat_map(|i| [marker(1, i), marker(2, i)]).collect();
        assert_eq!(all.len(), 10_000);
    }
}
