//! The canary's built-in cases.

use super::case::Case;
use crate::spec::grade::Grader;

impl Case {
    /// Four questions that any working instruction-tuned model of a few billion parameters answers
    /// correctly.
    pub fn builtin() -> Vec<Self> {
        let case = |name: &str, prompt: &str, max_tokens, check, expected: &str| Self {
            name: name.to_owned(),
            prompt: prompt.to_owned(),
            max_tokens,
            check,
            expected: expected.to_owned(),
            tools: None,
        };
        let object = r#"{"answer": 42, "unit": "widgets"}"#;
        vec![
            case(
                "json",
                &format!("Repeat this JSON object, and write nothing else: {object}"),
                32,
                Grader::Json,
                object,
            ),
            case(
                "sort",
                "Put these words in alphabetical order, with commas between them, and write \
                 nothing else: red, blue, orange, green",
                32,
                Grader::Pattern,
                r"(?i)^blue, ?green, ?orange(, ?|,? and )red$",
            ),
            case(
                "arithmetic",
                "Work out 8 * 3 - 14 / 2. Write only the result, as a whole number.",
                16,
                Grader::Exact,
                "17",
            ),
            case(
                "code",
                "Write a Python function add_one(x) that returns x plus one. Write only the \
                 code, with no comments.",
                64,
                Grader::Pattern,
                r"def add_one ?\( ?x\b[^)]*\).*return \(?(x ?\+ ?1|1 ?\+ ?x)\)?( |$)",
            ),
        ]
    }
}
