//! Aligned columns that fit the page. Where they would not, text wraps; it is never cut.

use console::{Alignment, measure_text_width, pad_str};

use super::{WIDTH, safe};

const GAP: &str = "  ";
const NARROWEST: usize = 8;

pub(crate) struct Table {
    alignments: Vec<Alignment>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// One character a column: `<` for text and `>` for figures.
    pub(crate) fn new(columns: &str) -> Self {
        let alignment = |column| if column == '>' { Alignment::Right } else { Alignment::Left };
        Self { alignments: columns.chars().map(alignment).collect(), rows: Vec::new() }
    }

    pub(crate) fn row<S: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = S>) {
        // Figures are ours, and their padding lines them up.
        let cell = |(text, alignment): (S, &Alignment)| match alignment {
            Alignment::Right => text.as_ref().to_owned(),
            _ => safe(text.as_ref()),
        };
        self.rows.push(cells.into_iter().zip(&self.alignments).map(cell).collect());
    }

    pub(crate) fn draw(&self) -> String {
        let widths = self.widths();
        let mut page = String::new();
        for row in &self.rows {
            let wrap = |(cell, width): (&String, &usize)| {
                let options = textwrap::Options::new(*width).subsequent_indent(" ");
                let fits = measure_text_width(cell) <= *width;
                if fits {
                    vec![cell.clone()]
                } else {
                    textwrap::wrap(cell, options).into_iter().map(Into::into).collect()
                }
            };
            let cells: Vec<Vec<String>> = row.iter().zip(&widths).map(wrap).collect();
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let padded = cells.iter().zip(&widths).zip(&self.alignments).map(
                    |((cell, width), alignment)| {
                        pad_str(cell.get(line).map_or("", String::as_str), *width, *alignment, None)
                    },
                );
                page.extend([padded.collect::<Vec<_>>().join(GAP).trim_end(), "\n"]);
            }
        }
        page
    }

    /// Each column's natural width, less what the widest columns of text have to give up.
    fn widths(&self) -> Vec<usize> {
        let widest = |column| {
            self.rows
                .iter()
                .filter_map(|row| row.get(column))
                .map(|it: &String| measure_text_width(it))
                .max()
        };
        let mut widths: Vec<_> = (0..self.alignments.len())
            .map(|column| widest(column).unwrap_or(0).min(WIDTH))
            .collect();
        while widths.iter().sum::<usize>() + GAP.len() * (widths.len() - 1) > WIDTH {
            let text =
                widths.iter_mut().zip(&self.alignments).filter(|(_, it)| **it == Alignment::Left);
            match text.map(|(width, _)| width).max() {
                Some(width) if *width > NARROWEST => *width -= 1,
                _ => break,
            }
        }
        widths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_and_hostile_text_wraps_within_the_page() {
        let mut table = Table::new("<>");
        table.row(["長い名前 ".repeat(30) + "\x1b[2J", "12.5".into()]);
        let page = table.draw();
        assert!(
            page.lines().all(|line| measure_text_width(line) <= WIDTH) && !page.contains('\x1b')
        );
        assert_eq!(page.matches("長い名前").count(), 30);
    }
}
