//! Prompts of generated words, whose length can be adjusted until it is exact.

use regatta_shared::spec::workload::{
    Words,
    filler::{Filler, MARKER_WORDS},
};

/// A prompt that follows a marker, and to which the agent applies no template.
pub(super) enum Generated {
    /// The fields of a `Part::Filler`, which shares nothing with other prompts.
    Filler { seed: u32, index: u32, tokens: u32 },
    /// A prompt that may share its start with others.
    Words(Words),
}

impl Generated {
    /// The wanted length, marker included.
    pub(super) fn tokens(&self) -> u32 {
        match self {
            Self::Filler { tokens, .. } => *tokens,
            Self::Words(words) => words.tokens(),
        }
    }

    /// Text of about the right length, made without a tokenizer. `overhead` is the number of tokens
    /// that the server adds.
    pub(super) fn estimated_text(&self, overhead: i32) -> String {
        let room = self.tokens().saturating_add_signed(-overhead).saturating_sub(MARKER_WORDS);
        let ending = self.ending(room);
        // A server's template comes before the text, so it takes the place of the first words. What
        // two prompts share then keeps its length.
        self.text_from(overhead.max(0) as u32, ending, ending.words_for(room), 0)
    }

    /// Makes the text's end. With enough `room`, the text ends by asking for a long reply.
    pub(super) fn ending(&self, room: u32) -> Filler {
        match *self {
            Self::Filler { seed, index, .. } => Filler::new(seed, index, room),
            // These words hold their own invitation, so the ending only pads.
            Self::Words(_) => Filler::new(0, 0, 0),
        }
    }

    /// Generates `count` words, and then `padding` words that are one token each in any vocabulary.
    pub(super) fn text(&self, ending: Filler, count: u32, padding: u32) -> String {
        self.text_from(0, ending, count, padding)
    }

    fn text_from(&self, skipped: u32, ending: Filler, count: u32, padding: u32) -> String {
        let Self::Words(words) = self else { return ending.text(count, padding) };
        let words = words.words().skip((MARKER_WORDS + skipped) as usize).take(count as usize);
        let text: String = words.flat_map(|word| [" ", word]).collect();
        text + &ending.text(0, padding)
    }
}
