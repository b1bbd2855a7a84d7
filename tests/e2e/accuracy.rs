//! The `accuracy` workload, against fake servers that know a chosen number of answers.

use serde_json::json;

use crate::{
    fake::Fake,
    harness::{User, assert_has},
    results::warnings,
};

#[test]
fn accuracy_is_asked_once_and_compared_question_by_question() {
    let knows_up_to = |limit: u32| {
        Fake::engine(move |request, response| {
            let number = request
                .prompt()
                .strip_prefix("Say ")
                .and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
            match number {
                Some(0) => response.answer("I was about to", "length"),
                Some(number) if number < limit => {
                    response.answer(&format!("So:\n#### {number}"), "stop")
                }
                _ => response.answer("#### 0.5", "stop"),
            }
        })
    };
    let better = knows_up_to(41);
    let worse = knows_up_to(31);
    let user = User::new();
    let questions = (0..50).map(|n| {
        format!("{}\n", json!({"question": format!("Say {n}."), "answer": format!("#### {n}")}))
    });
    user.write("q.jsonl", questions.collect::<String>());
    let rest = format!(
        "kind = 'accuracy'\ndataset = 'q.jsonl'\n[[engine]]\nkind = 'openai'\nurl = '{}'",
        worse.url
    );
    let output = user.run_plan(&better.plan(3, &rest)).exits(0);
    let result = output.result();
    let comparison = &output.json()["comparisons"][0];
    assert_eq!(result["rounds"], 1);
    assert_eq!(result["metrics"]["accuracy"], json!(0.8));
    assert_eq!(result["grades"]["counts"], json!({"correct": 40, "wrong": 9, "cut_off": 1}));
    assert!(warnings(&result).contains(&"missing_answers"));
    assert_eq!(better.prompts(), worse.prompts());
    assert_eq!(comparison["verdict"], "worse");
    assert_eq!(comparison["difference"]["estimate"], json!(-0.2));
    assert_has(user.run("show").stdout, "80.0 (67.0 to 88.8)");
}

#[test]
fn a_user_s_own_choices_show_which_questions_a_model_lost() {
    let forgets = |forgotten: &'static [&'static str]| {
        Fake::engine(move |request, response| {
            let is_forgotten = forgotten.iter().any(|name| request.prompt().contains(name));
            response.answer(if is_forgotten { "Answer: A" } else { "Answer: B" }, "stop");
        })
    };
    let original = forgets(&[]);
    let quantized = forgets(&["boat 2?", "boat 5?"]);
    let question = |boat| {
        let text = format!("Which side is green on boat {boat}?");
        format!("{}\n", json!({"question": text, "choices": ["port", "starboard"], "answer": "B"}))
    };
    let user = User::new();
    user.write("q.jsonl", (1..=8).map(question).collect::<String>());
    let rest = format!(
        "kind = 'accuracy'\ndataset = 'q.jsonl'\n[[engine]]\nkind = 'openai'\nurl = '{}'",
        quantized.url
    );
    let output = user.run_plan(&original.plan(1, &rest)).exits(0);
    assert_eq!(output.results()[1]["metrics"]["accuracy"], json!(0.75));
    assert_has(&output.json()["comparisons"][0]["notes"], "it lost questions 2, 5");
}
