//! Reads the final number of a reply, in the form that GSM8K uses. Stored digests hold both
//! constants, so they never change.

use crate::base::text;

pub(crate) const INSTRUCTION: &str = "Work this out step by step. Then end with a line that has \
    #### followed by the final answer as a plain number.";

/// Matches `####` and a number. If the last group matches, the number is part of a fraction or of a
/// Markdown heading such as `#### 2. Add them`, and is not an answer.
pub(crate) const ANSWER: &str =
    r"####[\s*$:\\{]*(-?)\$?([0-9][0-9,]*(?:\.[0-9]+)?|\.[0-9]+)([.):]\**[ \t]+\S|/[0-9])?";

/// The number after the last `####` that has one.
pub(crate) fn extract(text: &str) -> Option<f64> {
    let found =
        text::pattern!(ANSWER).captures_iter(text).filter(|found| found.get(3).is_none()).last()?;
    format!("{}{}", &found[1], found[2].replace(',', "")).parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        fixtures::seeded,
        spec::grade::{Answer, Grade, Grader, Reply},
    };

    #[test]
    fn only_the_number_after_the_mark_counts() {
        for (reply, at_limit, expected) in [
            ("It is 7.\n#### 1,200", false, Grade::Correct),
            ("#### **$1200.00**.", false, Grade::Correct),
            ("#### 5\nNo, wait.\n####\n1200 eggs", false, Grade::Correct),
            ("#### 1200\n#### 2. Checking", false, Grade::Correct),
            ("#### -1200", false, Grade::Wrong),
            ("#### 1200.5", false, Grade::Wrong),
            ("#### 1200/7", false, Grade::Unanswered),
            ("#### Step 1\nThe answer is 1200.", false, Grade::Unanswered),
            ("<think>#### 1200", true, Grade::CutOff),
        ] {
            let grade = Answer::new(Grader::Number, "1200").grade(Reply {
                text: reply,
                tool_calls: &[],
                at_limit,
            });
            assert_eq!(grade, expected, "{reply}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_final_line_is_read_whatever_comes_before(before in "(?s:.){0,40}", answer in -9999..9999) {
            prop_assert_eq!(extract(&format!("{before}\n#### {answer}\n")), Some(f64::from(answer)));
        }
    }
}
