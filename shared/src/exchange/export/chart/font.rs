//! The font that charts are laid out for, and that a PNG is drawn with.

use std::sync::LazyLock;

use ttf_parser::{Face, GlyphId};

/// An SVG's viewer may lack the first of these. None of the others is wider, so the text still fits.
pub(super) const FAMILIES: &str = "'DejaVu Sans', Verdana, sans-serif";

pub(super) static FACE: LazyLock<Face> =
    LazyLock::new(|| Face::parse(dejavu::sans::regular(), 0).expect("the font is valid"));

/// Returns a character's glyph, and how far it advances as a share of the font's size. A character
/// that the font lacks gets an empty box.
pub(super) fn glyph(character: char) -> (GlyphId, f32) {
    let Some(glyph) = FACE.glyph_index(character) else { return (GlyphId(0), 1.0) };
    let advance = FACE.glyph_hor_advance(glyph).unwrap_or(0);
    (glyph, f32::from(advance) / f32::from(FACE.units_per_em()))
}

pub(super) fn width(text: &str, size: f32) -> f32 {
    size * text.chars().map(|character| glyph(character).1).sum::<f32>()
}

/// Breaks text into lines at its spaces, and inside a word that is too long for a line.
pub(super) fn wrap(text: &str, size: f32, max_width: f32) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    for character in text.chars() {
        line.push(character);
        if width(&line, size) > max_width {
            let last = line.len() - character.len_utf8();
            let rest = line.split_off(line.rfind(' ').unwrap_or(last));
            lines.push(line);
            line = rest.trim_start().to_owned();
        }
    }
    lines.push(line);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_text_fits_and_loses_nothing() {
        let text = format!("one two {} 模型 three", "w".repeat(40));
        let lines = wrap(&text, 12.0, 100.0);
        assert_eq!(lines[0], "one two");
        assert!(lines.iter().all(|line| width(line, 12.0) <= 100.0), "{lines:?}");
        assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
    }
}
