//! How the reply to a question is graded. `accuracy` workloads and the canary share these rules.

mod calls;
pub(crate) mod choice;
pub(crate) mod number;
mod text;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::text::{contains_json, normalize};
pub use super::reply::Reply;
use super::{reply::without_reasoning, tools};
use crate::base::text::Invalid;

keyword! {
    /// The grade of one reply.
    pub enum Grade {
        Correct = "correct",
        Wrong = "wrong",
        /// The reply reached its limit before it gave an answer.
        CutOff = "cut_off",
        /// The reply ended by itself, with no answer in the form that was asked for.
        Unanswered = "unanswered",
        ..
    }
}

keyword! {
    /// A rule for comparing a reply with its answer.
    pub enum Grader {
        Exact = "exact",
        /// A regular expression that matches somewhere in the reply.
        Pattern = "pattern",
        /// The value between the reply's outermost braces or brackets.
        Json = "json",
        /// The number after the reply's last `####`.
        Number = "number",
        /// The letter of one of a question's choices.
        Choice = "choice",
        /// The calls that the reply makes, by name and arguments, in any order.
        ToolCall = "tool_call",
    }
}

/// The right answer to a question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub grader: Grader,
    /// A reply that matches any of these is correct.
    pub accepted: Vec<String>,
}

impl Answer {
    pub fn new(grader: Grader, expected: impl Into<String>) -> Self {
        Self { grader, accepted: vec![expected.into()] }
    }

    pub fn grade(&self, reply: Reply<'_>) -> Grade {
        let verdicts = self.accepted.iter().map(|expected| self.grader.matches(reply, expected));
        match verdicts.max().flatten() {
            Some(true) => Grade::Correct,
            Some(false) => Grade::Wrong,
            None if reply.at_limit => Grade::CutOff,
            None => Grade::Unanswered,
        }
    }

    /// Fails if no reply could be right, or if an empty one would be. `offered` are the tools of
    /// the question.
    pub(crate) fn check_with(&self, offered: &[Value]) -> Result<(), Invalid> {
        let grader = self.grader;
        match self.accepted.iter().find_map(|expected| grader.fault(expected, offered)) {
            Some(cause) => Err(Invalid(format!("this `{grader}` cannot be used: {cause}"))),
            None => Ok(()),
        }
    }
}

impl Grader {
    /// Whether the reply's answer is `expected`. Returns `None` if the reply gives no answer.
    fn matches(self, reply: Reply<'_>, expected: &str) -> Option<bool> {
        let text = without_reasoning(reply.text);
        let is_right = match self {
            Self::Number => {
                return Some(expected.trim().parse::<f64>() == Ok(number::extract(text)?));
            }
            Self::Choice => return Some(Some(choice::extract(text)?) == choice::letter(expected)),
            Self::ToolCall => {
                let is_right = calls::matches(text, reply.tool_calls, expected)?;
                return (is_right || !reply.at_limit).then_some(is_right);
            }
            Self::Exact => normalize(text) == normalize(expected),
            Self::Pattern => {
                Regex::new(expected).is_ok_and(|pattern| pattern.is_match(&normalize(text)))
            }
            Self::Json => expected.parse().is_ok_and(|expected| contains_json(text, &expected)),
        };
        // These answers have no mark, so a reply that was cut off may not have reached its answer.
        (is_right || !(reply.at_limit || text.trim().is_empty())).then_some(is_right)
    }

    fn fault(self, expected: &str, offered: &[Value]) -> Option<String> {
        let unless = |is_fine: bool, cause: &str| (!is_fine).then(|| cause.to_owned());
        match self {
            _ if normalize(expected).is_empty() => Some("it is blank".to_owned()),
            Self::Exact => None,
            Self::Pattern => match Regex::new(expected) {
                Ok(pattern) => unless(!pattern.is_match(""), "it matches an empty reply"),
                Err(error) => {
                    error.to_string().lines().last().map(|cause| cause.replace("error: ", ""))
                }
            },
            Self::Json => expected.parse::<Value>().err().map(|error| error.to_string()),
            Self::Number => {
                unless(expected.trim().parse().is_ok_and(f64::is_finite), "it is not a number")
            }
            Self::Choice => unless(choice::letter(expected).is_some(), "it is not one letter"),
            Self::ToolCall => match tools::read_calls(&expected.into()) {
                Err(invalid) => Some(invalid.0),
                Ok(calls) if calls.is_empty() => Some("it names no call".to_owned()),
                Ok(calls) => {
                    let names: Vec<_> = offered.iter().filter_map(tools::name_of).collect();
                    let missing = calls.iter().find(|call| !names.contains(&call.name.as_str()))?;
                    Some(format!("`{}` is not among its `tools`", missing.name))
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::conversation::ToolCall;

    #[test]
    fn any_accepted_text_is_correct_and_a_cut_off_reply_is_not_wrong() {
        let answer =
            Answer { grader: Grader::Exact, accepted: vec!["UK".into(), "Britain".into()] };
        for (text, at_limit, grade) in [
            ("<think>UK?</think> Britain.", false, Grade::Correct),
            ("UK", true, Grade::Correct),
            ("Not Britain", false, Grade::Wrong),
            ("Great", true, Grade::CutOff),
            (" ", false, Grade::Unanswered),
        ] {
            assert_eq!(answer.grade(Reply { text, tool_calls: &[], at_limit }), grade, "{text}");
        }
    }

    #[test]
    fn json_numbers_are_compared_by_their_value() {
        for (expected, text, grade) in [
            (r#"{"a": [1, 20]}"#, r#"It is {"a": [1.0, 2e1]}."#, Grade::Correct),
            ("1.0", "1", Grade::Correct),
            ("[1]", "[1.5]", Grade::Wrong),
            ("[1]", r#"["1"]"#, Grade::Wrong),
            ("[9007199254740993]", "[9007199254740992]", Grade::Wrong),
        ] {
            let reply = Reply { text, tool_calls: &[], at_limit: false };
            assert_eq!(Answer::new(Grader::Json, expected).grade(reply), grade, "{text}");
        }
    }

    #[test]
    fn a_call_that_the_limit_cut_short_is_not_wrong() {
        let answer = Answer::new(Grader::ToolCall, r#"{"name": "f", "arguments": {"a": 1}}"#);
        let calls = [ToolCall { id: String::new(), name: "f".into(), arguments: "{".into() }];
        let grade = |at_limit| answer.grade(Reply { text: "", tool_calls: &calls, at_limit });
        assert_eq!([grade(true), grade(false)], [Grade::CutOff, Grade::Wrong]);
    }

    #[test]
    fn an_answer_that_no_reply_can_match_is_refused() {
        for (grader, expected, cause) in [
            (Grader::Exact, "`.", "blank"),
            (Grader::Number, "many", "not a number"),
            (Grader::Choice, "AB", "not one letter"),
            (Grader::ToolCall, "[]", "names no call"),
            (Grader::ToolCall, r#"{"name": "f"}"#, "`f` is not among"),
        ] {
            let error = Answer::new(grader, expected).check_with(&[]).unwrap_err().0;
            assert!(error.contains(cause), "{error}");
        }
    }
}
