//! Generated prompts that start alike. A prompt is a few numbers until its words are asked for, so
//! memory grows with the number of prompts and not with their tokens.

use super::filler::WORDS;
use crate::spec::random::Random;

/// Ends a request's own words, for engines that cannot ignore the end-of-sequence token. A prompt
/// that shares those words has the invitation too, so it changes nothing that a cache could reuse.
const INVITATION: [&str; 14] = [
    ".", "Write", "a", "very", "long", "story", "with", "these", "words", ".", "Once", "upon", "a",
    "time",
];

/// A whole prompt of random words: stretches that other prompts have too, then words of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Words {
    pub(super) seed: u32,
    pub(super) stretches: Vec<Stretch>,
    pub(super) own: Source,
    pub(super) tokens: u32,
    pub(super) shared_tokens: u32,
    pub(super) root: u32,
}

/// The first words of a source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stretch {
    pub(super) source: Source,
    pub(super) tokens: u32,
    /// How many of the source's words are in the prompt that it first appeared in.
    pub(super) own_tokens: u32,
}

/// An endless sequence of words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Request(u32),
    Prefix(u32),
    Warmup(u32),
}

impl Words {
    /// A prompt that shares nothing.
    pub(super) fn alone(seed: u32, own: Source, tokens: u32) -> Self {
        Self { seed, stretches: Vec::new(), own, tokens, shared_tokens: 0, root: own.index() }
    }

    /// The length that the prompt should have, with its marker.
    pub fn tokens(&self) -> u32 {
        self.tokens
    }

    /// The tokens that an ideal cache would hold from the round's earlier prompts.
    pub fn shared_tokens(&self) -> u32 {
        self.shared_tokens
    }

    /// Prompts that share anything have the same root, and must get the same marker.
    pub fn root(&self) -> u32 {
        self.root
    }

    /// The prompt's words, without end. With a leading space, each is one token in the widely used
    /// vocabularies.
    pub fn words(&self) -> impl Iterator<Item = &'static str> + use<'_> {
        let seed = self.seed;
        let shared_tokens: u32 = self.stretches.iter().map(|stretch| stretch.tokens).sum();
        let shared = self.stretches.iter().flat_map(move |stretch| {
            stretch.source.with_invitation(seed, stretch.own_tokens).take(stretch.tokens as usize)
        });
        shared.chain(self.own.with_invitation(seed, self.tokens.saturating_sub(shared_tokens)))
    }
}

impl Source {
    fn index(self) -> u32 {
        let (Self::Request(index) | Self::Prefix(index) | Self::Warmup(index)) = self;
        index
    }

    /// The source's words, of which the first `own_tokens` end with the invitation if there is room.
    /// The first word always stays, and a prefix ends no prompt.
    fn with_invitation(self, seed: u32, own_tokens: u32) -> impl Iterator<Item = &'static str> {
        let start = (own_tokens as usize).checked_sub(INVITATION.len());
        let start = start.filter(|start| *start > 0 && !matches!(self, Self::Prefix(_)));
        self.words(seed).enumerate().map(move |(position, word)| {
            let offset = start.and_then(|start| position.checked_sub(start));
            offset.and_then(|offset| INVITATION.get(offset).copied()).unwrap_or(word)
        })
    }

    /// Any 256 neighbouring sources have different first words, so prompts part at once.
    pub(super) fn words(self, seed: u32) -> impl Iterator<Item = &'static str> {
        let purpose = match self {
            Self::Request(_) => "request",
            Self::Prefix(_) => "prefix",
            Self::Warmup(_) => "warm-up",
        };
        let mut random = Random::new(purpose, seed, self.index().into());
        let count = WORDS.len();
        let rest = std::iter::repeat_with(move || random.below(count as u64) as usize);
        std::iter::once(self.index() as usize % count).chain(rest).map(|word| WORDS[word])
    }
}

/// Remembers, for each prompt so far, which earlier prompt it starts like.
#[derive(Default)]
pub(super) struct PrefixTree {
    branches: Vec<Branch>,
}

#[derive(Clone, Copy)]
struct Branch {
    /// The prompt whose own words this one shares last. It is unused if `shared_tokens` is 0.
    parent: u32,
    shared_tokens: u32,
    own_tokens: u32,
}

impl PrefixTree {
    /// Adds the next prompt, which has the first `shared_tokens` of the prompt numbered `parent`.
    /// A parent that is not an earlier prompt shares nothing.
    pub(super) fn add(&mut self, seed: u32, parent: u32, shared_tokens: u32, tokens: u32) -> Words {
        let number = self.branches.len() as u32;
        let shared_tokens = if parent < number { shared_tokens.min(tokens) } else { 0 };
        let mut stretches = Vec::new();
        let mut owner = parent;
        let mut end = shared_tokens;
        while end > 0 {
            let branch = self.branches[owner as usize];
            if branch.shared_tokens < end {
                let tokens = end - branch.shared_tokens;
                stretches.push(Stretch {
                    source: Source::Request(owner),
                    tokens,
                    own_tokens: branch.own_tokens,
                });
                end = branch.shared_tokens;
            }
            owner = branch.parent;
        }
        let owner_of =
            |stretch: Option<&Stretch>| stretch.map_or(number, |found| found.source.index());
        self.branches.push(Branch {
            parent: owner_of(stretches.first()),
            shared_tokens,
            own_tokens: tokens - shared_tokens,
        });
        let root = owner_of(stretches.last());
        stretches.reverse();
        Words { seed, stretches, own: Source::Request(number), tokens, shared_tokens, root }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    #[test]
    fn a_prompt_ends_with_the_invitation_and_the_next_turn_shares_all_of_it() {
        let mut tree = PrefixTree::default();
        let text = |words: Words| Vec::from_iter(words.words().take(words.tokens() as usize));
        let first = text(tree.add(1, 0, 0, 40));
        let second = text(tree.add(1, 0, 40, 70));
        assert!(first.ends_with(&INVITATION) && second.ends_with(&INVITATION));
        assert!(second.starts_with(&first));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_prompt_has_its_parents_start_and_then_parts_from_it(
            rows in prop::collection::vec((0..12u32, 0..40u32), 1..12),
        ) {
            let mut tree = PrefixTree::default();
            let mut prompts: Vec<Words> = Vec::new();
            for (parent, shared_tokens) in rows {
                // One word can match by chance, so four are compared, all before the invitation.
                let words = tree.add(1, parent, shared_tokens, 60);
                let start = |words: &Words, count| Vec::from_iter(words.words().take(count as usize));
                match prompts.get(parent as usize) {
                    Some(parent) => {
                        prop_assert_eq!(words.shared_tokens(), shared_tokens);
                        prop_assert_eq!(start(&words, shared_tokens), start(parent, shared_tokens));
                        prop_assert_ne!(start(&words, shared_tokens + 4), start(parent, shared_tokens + 4));
                        prop_assert_eq!(words.root() == parent.root(), shared_tokens > 0);
                    }
                    None => prop_assert_eq!(words.shared_tokens(), 0),
                }
                prompts.push(words);
            }
        }
    }
}
