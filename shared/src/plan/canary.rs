//! A plan's `[canary]` section.

use super::{PlanError, table::Table};
use crate::{
    base::limits,
    spec::{
        canary::{Canary, Case, Depth},
        grade::{Grader, choice, number},
    },
};

const DEFAULT_MAX_TOKENS: u32 = 64;

pub(super) fn read(section: &Table<'_>) -> Result<Canary, PlanError> {
    section.allow(&["depth", "builtin", "max_tokens", "case"])?;
    let repeats = match section.text("depth") {
        Ok(_) => section.parsed("depth")?.unwrap_or(Depth::Smoke).repeats(),
        Err(_) => section.count("depth", &limits::CANARY_REPEATS)?.unwrap_or(1),
    };
    let max_tokens = section.count("max_tokens", &limits::OUTPUT_TOKENS)?;
    let mut cases =
        if section.flag("builtin")?.unwrap_or(true) { Case::builtin() } else { Vec::new() };
    for case in &mut cases {
        case.max_tokens = max_tokens.unwrap_or(case.max_tokens);
    }
    for (number, case_section) in (1..).zip(section.any_sections("case")?) {
        cases.push(case(&case_section, number, max_tokens.unwrap_or(DEFAULT_MAX_TOKENS))?);
    }
    if cases.is_empty() {
        return Err(section.place("builtin").error("that leaves no case; add a [[canary.case]]"));
    }
    let canary = Canary { repeats, cases };
    canary.check().map_err(|invalid| section.place("case").error(invalid))?;
    Ok(canary)
}

fn case(section: &Table<'_>, number: u32, default_tokens: u32) -> Result<Case, PlanError> {
    section
        .allow(&[&["name", "prompt", "max_tokens", "choices", "tools"], Grader::WORDS].concat())?;
    let given: Vec<_> = Grader::ALL.iter().filter(|check| section.has(check.as_str())).collect();
    let (&[&check], Some(prompt)) = (&given[..], section.text("prompt")?) else {
        let message =
            format!("a case needs a `prompt`, and one of `{}`", Grader::WORDS.join("`, `"));
        return Err(section.place("prompt").error(message));
    };
    let expected = match check {
        Grader::Json | Grader::ToolCall | Grader::Number => section.json(check.as_str()),
        _ => section.word(check.as_str())?.map(|word| word.value),
    };
    let expected = expected.unwrap_or_default();
    let prompt = match check {
        Grader::Choice => with_choices(section, prompt.value, &expected)?,
        _ if section.has("choices") => {
            return Err(section.place("choices").error("`choices` go with a `choice`"));
        }
        Grader::Number => format!("{}\n\n{}", prompt.value.trim(), number::INSTRUCTION),
        _ => prompt.value.to_owned(),
    };
    let case = Case {
        name: section.name()?.unwrap_or_else(|| format!("case {number}")),
        prompt,
        max_tokens: section.count("max_tokens", &limits::OUTPUT_TOKENS)?.unwrap_or(default_tokens),
        check,
        expected,
        tools: section.json("tools"),
    };
    case.check().map_err(|invalid| section.place(check.as_str()).error(invalid))?;
    Ok(case)
}

/// Writes the question as an `accuracy` workload does.
fn with_choices(section: &Table<'_>, question: &str, expected: &str) -> Result<String, PlanError> {
    let choices = section.word_lists("choices")?.concat();
    let is_offered = |letter| ('A'..='Z').take(choices.len()).any(|offered| offered == letter);
    if choices.len() > choice::MAX_CHOICES
        || !(choices.is_empty() || choice::letter(expected).is_some_and(is_offered))
    {
        let message = "`choice` must be the letter of one of at most 26 `choices`, from A";
        return Err(section.place("choice").error(message));
    }
    Ok(choice::prompt(question, &choices))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::CATALOG,
        plan::Plan,
        spec::{conversation::ToolCall, grade::Reply},
    };

    fn case_with(keys: &str) -> Result<Case, PlanError> {
        let text = format!(
            "[[model]]\nsource = 'm.gguf'\n[[engine]]\nkind = 'llama-cpp'\n[[workload]]\n\
             kind = 'fixed'\n[[canary.case]]\nprompt = 'Q'\n{keys}"
        );
        Ok(Plan::parse(&text, CATALOG)?.canary.unwrap().cases.pop().unwrap())
    }

    #[test]
    fn a_case_can_use_any_grader() {
        let call = [ToolCall { id: "1".into(), name: "f".into(), arguments: r#"{"a": 1}"#.into() }];
        let said = |text| Reply { text, ..Reply::default() };
        for (keys, prompt, right, wrong) in [
            ("number = 18", "####", said("So #### 18"), said("#### 180")),
            ("choices = ['x', 5]\nchoice = 'B'", "A. x\nB. 5", said("B) 5"), said("A")),
            (
                "tools = [{ name = 'f' }]\ntool_call = { name = 'f', arguments.a = 1 }",
                "Q",
                Reply { tool_calls: &call, ..Reply::default() },
                said("f(1)"),
            ),
        ] {
            let case = case_with(keys).unwrap();
            assert!(case.prompt.contains(prompt), "{}", case.prompt);
            assert!(case.judge(right).is_none() && case.judge(wrong).is_some(), "{keys}");
        }
        let error = case_with("choices = ['x', 'y']\nchoice = 'C'").unwrap_err();
        assert!(error.message.contains("the letter of one"), "{error}");
    }
}
