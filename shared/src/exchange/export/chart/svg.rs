//! Writes a drawing as SVG. Its text stays text, which can be searched and edited.

use super::{
    drawing::{Drawing, PAPER, Shape},
    font,
};
use crate::base::text::one_line;

impl Drawing {
    pub fn svg(&self) -> String {
        let Self { width, height, .. } = self;
        let mut lines = vec![
            format!(
                r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}" font-family="{}" role="img">"#,
                font::FAMILIES
            ),
            format!("<title>{}</title>", escaped(&one_line(&self.title))),
            format!(r##"<rect width="100%" height="100%" fill="#{}"/>"##, hex::encode(PAPER)),
        ];
        for (shape, colour) in &self.shapes {
            let fill = format!(r##"fill="#{}""##, hex::encode(colour));
            lines.push(match shape {
                Shape::Polygon(corners) => {
                    let corners =
                        Vec::from_iter(corners.iter().map(|(x, y)| format!("{x:.1},{y:.1}")));
                    format!(r#"<polygon points="{}" {fill}/>"#, corners.join(" "))
                }
                Shape::Text { at: (x, y), size, text } => format!(
                    r#"<text x="{x:.1}" y="{y:.1}" font-size="{size}" {fill}>{}</text>"#,
                    escaped(text)
                ),
            });
        }
        lines.join("\n") + "\n</svg>\n"
    }
}

/// XML has no way at all to write U+FFFE and U+FFFF.
fn escaped(text: &str) -> String {
    let text = text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
