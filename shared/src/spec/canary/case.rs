//! One question of the canary, and how its reply is judged.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::result::{Failure, FailureKind};
use crate::{
    base::{
        limits::{self, check_name, within},
        text::{self, Invalid},
    },
    spec::{
        conversation::{Message, Role},
        grade::{Answer, Grade, Grader, Reply},
        tools,
        workload::Prompt,
    },
};

const MAX_REPLY_CHARS: usize = 600;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub prompt: String,
    pub max_tokens: u32,
    pub check: Grader,
    pub expected: String,
    /// The tools that the prompt offers, as a JSON list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<String>,
}

impl Case {
    pub fn check(&self) -> Result<(), Invalid> {
        check_name(&self.name)?;
        within("max_tokens", self.max_tokens, &limits::OUTPUT_TOKENS)?;
        if self.prompt.trim().is_empty() || self.expected.trim().is_empty() {
            return Err(Invalid::new(
                "a canary case needs a prompt and an answer that are not blank",
            ));
        }
        self.answer().check_with(&self.offered_tools()?)
    }

    /// What the case sends.
    pub fn prompt(&self) -> Prompt {
        Prompt::Chat {
            tools: self.offered_tools().unwrap_or_default().into(),
            messages: vec![Message::of_text(Role::User, &self.prompt)],
        }
    }

    /// Returns the failure if `reply` does not pass.
    pub fn judge(&self, reply: Reply<'_>) -> Option<Failure> {
        if self.answer().grade(reply) == Grade::Correct {
            return None;
        }
        let kind = if reply.at_limit { FailureKind::CutOff } else { FailureKind::Wrong };
        let mut shown = reply.text.to_owned();
        for call in reply.tool_calls {
            shown += &format!(" {}({})", call.name, call.arguments);
        }
        Some(self.failure(kind, &shown))
    }

    pub fn failure(&self, kind: FailureKind, reply: &str) -> Failure {
        let reply = text::shorten(reply.trim(), MAX_REPLY_CHARS);
        Failure { case: self.name.clone(), kind, expected: self.expected.clone(), reply }
    }

    fn answer(&self) -> Answer {
        Answer::new(self.check, &self.expected)
    }

    fn offered_tools(&self) -> Result<Vec<Value>, Invalid> {
        self.tools.as_deref().map_or(Ok(Vec::new()), |json| tools::read_definitions(&json.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    fn said(text: &str) -> Reply<'_> {
        Reply { text, ..Reply::default() }
    }

    #[test]
    fn built_in_cases_forgive_form_but_not_content() {
        let [json, sort, arithmetic, code] = &Case::builtin()[..] else { panic!() };
        for (case, reply, passes) in [
            (json, "```json\n{\"unit\": \"widgets\",\n \"answer\": 42}\n```", true),
            (json, r#"{"answer": 42, "unit": "widgets", "more": 1}"#, false),
            (json, "} {", false),
            (sort, "Blue,green, orange, and Red.", true),
            (sort, "blue, orange, green, red", false),
            (arithmetic, "<think>8 * 3 is 24</think>\n`17`.", true),
            (arithmetic, "<think>17", false),
            (arithmetic, "170", false),
            (arithmetic, ".17", false),
            (code, "```python\ndef add_one(x: int) -> int:\n    return x+1\n```", true),
            (code, "def add_one(x):\n    return x + 10", false),
            (code, "def add_one(x):\n    return x + 1.5", false),
        ] {
            assert_eq!(case.check(), Ok(()));
            assert_eq!(case.judge(said(reply)).is_none(), passes, "{reply}");
        }
    }

    #[test]
    fn a_cut_off_answer_is_told_from_a_wrong_one() {
        let kind =
            |at_limit| Case::builtin()[2].judge(Reply { at_limit, ..said("First,") }).unwrap().kind;
        assert_eq!([kind(true), kind(false)], [FailureKind::CutOff, FailureKind::Wrong]);
    }

    #[test]
    fn a_check_that_cannot_fail_is_refused() {
        let case = Case { expected: "a*".into(), ..Case::builtin().remove(1) };
        assert!(case.check().unwrap_err().0.contains("matches an empty reply"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_exact_answer_passes_in_any_padding(answer in "[a-zé0-9{}]{1,9}", pad in "[ \n`]{0,4}") {
            let case = Case { expected: answer.clone(), ..Case::builtin().remove(2) };
            let judge = |end| case.judge(said(&format!("{pad}{answer}{end}{pad}")));
            prop_assert!(judge(".").is_none() && judge("x").is_some());
        }
    }
}
