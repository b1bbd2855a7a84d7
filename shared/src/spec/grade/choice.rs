//! Writes a multiple-choice question, and reads the letter that a reply chose.

use crate::base::text::pattern;

pub(crate) const MAX_CHOICES: usize = 26;
const INSTRUCTION: &str = "Answer with the letter of the right choice, and nothing else.";

/// The question, its choices under the letters from A, and the instruction.
pub(crate) fn prompt(question: &str, choices: &[String]) -> String {
    let line = |(letter, choice): (char, &String)| format!("\n{letter}. {}", choice.trim());
    let list: String = ('A'..='Z').zip(choices).map(line).collect();
    let gap = if list.is_empty() { "" } else { "\n" };
    format!("{}{gap}{list}\n\n{INSTRUCTION}", question.trim())
}

/// Reads text that is one letter, with any punctuation around it.
pub(crate) fn letter(text: &str) -> Option<char> {
    let found = pattern!(r"^\W*([A-Za-z])\W*$").captures(text)?;
    found[1].to_ascii_uppercase().chars().next()
}

/// The letter that stands alone, or else the last one that is called the answer, or else one that
/// opens the reply as it would open a choice. A letter elsewhere in a sentence is not a choice.
pub(super) fn extract(reply: &str) -> Option<char> {
    let named = || {
        let answer = pattern!(
            r"(?m)(?:(?i:answer|choice|option)[\s*]*(?:is:?|:)|\\boxed)[\s*(\[{$]*([A-Z])(?:[^\w\s'’/]|[ \t\r]*$|\s+(?:because|since|as)\b)"
        );
        letter(&answer.captures_iter(reply).last()?[1])
    };
    let opening = || {
        let mut labels = pattern!(r"(?m)^[ \t*(\[]*([A-Z])(?:[.):\]*]+\s|[.):\]*]*[ \t\r]*$)")
            .captures_iter(reply.trim_start());
        let first = labels.next().filter(|found| found.get_match().start() == 0)?;
        // A reply that repeats the list of choices has chosen none of them.
        letter(&first[1]).filter(|_| labels.next().is_none())
    };
    letter(reply).or_else(named).or_else(opening)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    #[test]
    fn a_letter_counts_only_where_it_is_a_choice() {
        for (reply, expected) in [
            (" b\n", Some('B')),
            ("**(C)**", Some('C')),
            ("B. Paris", Some('B')),
            ("D\n\nThe others are rivers.", Some('D')),
            ("A river is not a city, so the answer is **C**.", Some('C')),
            ("Answer: A\nNo, wait.\nAnswer: B", Some('B')),
            ("The correct option is B because it is even", Some('B')),
            (r"$\boxed{D}$", Some('D')),
            ("A cat is an animal.", None),
            ("Answer: I think it depends.", None),
            ("The answer is A or B.", None),
            ("A. Rome\nB. Paris\nC. Oslo", None),
            ("U.S. law says no.", None),
        ] {
            assert_eq!(extract(reply), expected, "{reply}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_final_line_is_read_whatever_comes_before(
            before in "(?s:.){0,40}", chosen in proptest::char::range('A', 'Z'),
        ) {
            prop_assert_eq!(extract(&format!("{before}\nAnswer: {chosen}\n")), Some(chosen));
        }
    }
}
