//! Adjusts the texts that are embedded or ranked.

use regatta_shared::spec::workload::filler::MARKER_WORDS;

/// Removes up to `count` words from the end of a text, but never its first word.
pub(super) fn without_last_words(text: &str, count: u32) -> &str {
    let cut = text.rmatch_indices(' ').take(count as usize).last();
    cut.map_or(text, |(position, _)| &text[..position])
}

/// Opens a text with a marker. In generated text the marker takes the place of the first words, so
/// the text keeps its length.
pub(super) fn with_marker(marker: &str, text: &str, is_generated: bool) -> String {
    if marker.is_empty() {
        return text.to_owned();
    }
    let replaced = if is_generated { MARKER_WORDS as usize } else { 0 };
    let rest = text.splitn(replaced + 1, ' ').last().unwrap_or_default();
    format!("{} {rest}", marker.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_loses_words_at_its_end_and_gains_a_marker_at_its_start() {
        assert_eq!([0, 2, 9].map(|count| without_last_words("a b c", count)), ["a b c", "a", "a"]);
        assert_eq!(with_marker(" x y z\n", "a b c d e", true), "x y z d e");
        assert_eq!(with_marker(" x y z\n", "a b", false), "x y z a b");
    }
}
