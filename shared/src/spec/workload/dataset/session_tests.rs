//! Tests the readers of sessions, questions and batches, through the requests that they give.

use std::io::Cursor;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    base::digest::Digest,
    fixtures::{self, seeded},
    spec::{
        conversation::{Message, Part},
        grade::Grader,
        workload::{
            Artifact, Batches, Conversations, Graded, History, PlannedRequest, Prompt, Prompts,
            Workload,
        },
    },
};

fn sessions(history: History, max_turns: Option<u32>, think_seconds: Option<f64>) -> Prompts {
    let artifact = Digest::default();
    Prompts::Conversations(Conversations {
        artifact,
        sessions: 1,
        history,
        think_seconds,
        max_turns,
        has_tools: false,
        has_images: false,
    })
}

fn scripted() -> Prompts {
    sessions(History::Scripted, None, Some(0.0))
}

fn graded(grader: Grader) -> Prompts {
    Prompts::Graded(Graded {
        artifact: Digest::default(),
        grader,
        has_tools: false,
        has_images: false,
    })
}

fn requests(
    prompts: Prompts,
    name: &str,
    file: impl ToString,
) -> Result<Vec<PlannedRequest>, String> {
    let mut artifact = Vec::new();
    let counts =
        read(file.to_string().as_bytes(), name, Extract::for_prompts(prompts), 9, &mut artifact)
            .map_err(|error| error.to_string())?;
    let workload = Workload { prompts, requests: counts.requests, ..fixtures::workload() };
    let requests = workload.measured(|_| Ok(Box::new(Cursor::new(artifact.clone())) as Artifact));
    Ok(requests.unwrap().map(Result::unwrap).collect())
}

/// The messages that a request adds, as `role:parts` with `|` between them.
fn spelled(request: &PlannedRequest) -> String {
    let Prompt::Chat { messages, .. } = &request.prompt else { panic!("{request:?} is no chat") };
    let part = |part: &Part| match part {
        Part::Text(text) => text.clone(),
        Part::ToolCall(call) => format!("{}={}{}", call.id, call.name, call.arguments),
        Part::ToolResult { call_id, content } => format!("{call_id}={content}"),
        Part::Image(_) => "[image]".to_owned(),
        other => format!("{other:?}"),
    };
    let message = |message: &Message| {
        format!("{}:{}", message.role, String::from_iter(message.parts.iter().map(part)))
    };
    Vec::from_iter(messages.iter().map(message)).join("|")
}

fn turns(prompts: Prompts, file: impl ToString) -> Vec<String> {
    requests(prompts, "a.json", file).unwrap().iter().map(spelled).collect()
}

fn chat(roles: &str) -> Value {
    let message =
        |(number, role): (u32, &str)| json!({"role": role, "content": number.to_string()});
    json!({"messages": Vec::from_iter((1..).zip(roles.split(' ')).map(message))})
}

#[test]
fn an_agent_s_session_is_the_same_in_every_format() {
    let function = json!({"name": "ls", "parameters": {}});
    let tools = json!([{"type": "function", "function": function}]);
    let calls = json!([{"id": "call00001", "function": {"name": "ls", "arguments": "{\"a\":1}"}}]);
    let openai = json!({"tools": tools, "messages": [
        {"role": "system", "content": "S"},
        {"role": "user", "content": [{"type": "text", "text": "U"}]},
        {"role": "assistant", "content": null, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "call00001", "content": "R"},
        {"role": "assistant", "content": "A"},
        {"role": "user", "content": "never answered"},
    ]});
    let sharegpt = json!([{"system": "S", "tools": json!([function]).to_string(), "conversations": [
        {"from": "human", "value": "U"},
        {"from": "function_call", "value": "{\"name\": \"ls\", \"arguments\": {\"a\": 1}}"},
        {"from": "observation", "value": "R"},
        {"from": "GPT", "value": "A"},
    ]}]);
    let results = json!([{"tool_call_id": "call00001", "content": "R"}]);
    let mlperf = [
        json!({"conversation_id": 7, "turn": 1, "role": "user", "content": "U", "system": "S", "tools": tools}),
        json!({"conversation_id": 7, "turn": 2, "role": "assistant", "tool_calls": calls}),
        json!({"conversation_id": 7, "turn": 3, "role": "tool", "tool_results": results, "delay_seconds": 0.25}),
        json!({"conversation_id": 7, "turn": 4, "role": "assistant", "content": "A"}),
    ];
    let mlperf = mlperf.map(|row| row.to_string()).join("\r\n");
    assert_eq!(
        turns(scripted(), &openai),
        ["system:S|user:U", r#"assistant:call00001=ls{"a":1}|tool:call00001=R"#]
    );
    for file in [sharegpt.to_string(), mlperf.clone()] {
        assert_eq!(requests(scripted(), "a", file), requests(scripted(), "a", &openai));
    }

    for (think_seconds, millis) in [(None, 250), (Some(2.0), 2000)] {
        let requests =
            requests(sessions(History::Scripted, None, think_seconds), "a", &mlperf).unwrap();
        assert_eq!([requests[0].think.as_millis(), requests[1].think.as_millis()], [0, millis]);
    }
}

#[test]
fn a_turn_is_what_comes_before_a_reply() {
    let greeted = chat("system assistant user user assistant assistant user assistant");
    assert_eq!(
        turns(scripted(), &greeted),
        ["system:1|assistant:2|user:3|user:4", "assistant:56|user:7"]
    );
    assert_eq!(turns(sessions(History::Scripted, Some(1), None), &greeted).len(), 1);

    let live = sessions(History::Live, None, Some(0.0));
    assert_eq!(turns(live, json!({"turns": ["a", "b"]})), ["user:a", "user:b"]);
    assert_eq!(turns(live, chat("user assistant user")), ["user:1"]);
}

#[test]
fn turns_are_numbered_within_their_sessions() {
    let file = [
        chat("user assistant user assistant"),
        chat("user"),
        chat("user assistant user assistant"),
    ];
    let requests = requests(scripted(), "a.json", json!(file)).unwrap();
    assert_eq!(
        Vec::from_iter(requests.into_iter().map(|request| (
            request.session,
            request.turn,
            request.after
        ))),
        [(0, 1, vec![]), (0, 2, vec![0]), (1, 1, vec![]), (1, 2, vec![2])]
    );
}

#[test]
fn a_malformed_session_is_named_by_its_line() {
    let good = chat("user assistant");
    let with = |message: Value| {
        json!({"messages": [{"role": "user", "content": "a"}, message]}).to_string()
    };
    let row = |id, turn| {
        json!({"conversation_id": id, "turn": turn, "role": "user", "content": "a"}).to_string()
    };
    let picture = json!([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]);
    for (entry, cause) in [
        (chat("user robot").to_string(), "line 3: message 2: the role `robot`"),
        (with(json!({"content": "a"})), "line 3: message 2: it has no `role`"),
        (with(json!({"role": "user"})), "line 3: message 2: it has no `content`"),
        (with(json!({"role": "user", "content": 5})), "neither text nor a list"),
        (with(json!({"role": "user", "content": picture})), "an image must be in the file"),
        (with(json!({"role": "assistant"})), "neither `content` nor `tool_calls`"),
        (with(json!({"role": "tool", "tool_call_id": "x"})), "`x` answers no earlier call"),
        (
            with(json!({"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]})),
            "not a JSON object",
        ),
        (json!({"turns": ["a"]}).to_string(), "line 3: its turns have no recorded replies"),
        (json!({"input_length": 5}).to_string(), "line 3: it is part of a trace"),
        (format!("{{\"messages\": [\n{good}"), "line 3: the entry that starts here"),
        (
            [row(1, 1), row(2, 1), row(1, 2)].join("\n"),
            "line 5: the messages of conversation 1 are not together",
        ),
        ([row(1, 2), row(1, 1)].join("\n"), "line 4: conversation 1 is not in the order"),
        (
            chat(&["user assistant"; 10_001].join(" ")).to_string(),
            "line 3: the session has 10001 turns",
        ),
    ] {
        let error = requests(scripted(), "a.jsonl", format!("{good}\r\n\r\n{entry}")).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let array = format!("[\n{good},\n  {:#}\n]", chat("robot"));
    assert!(requests(scripted(), "a.json", array).unwrap_err().starts_with("line 3:"));
    assert!(
        requests(scripted(), "a.json", chat("user")).unwrap_err().contains("history = \"live\"")
    );
}

#[test]
fn a_session_whose_requests_add_up_to_gigabytes_is_refused() {
    let mut session = chat(&["user assistant"; 5_000].join(" "));
    session["messages"][0]["content"] = "a".repeat(1 << 20).into();
    let error = requests(scripted(), "a.jsonl", session).unwrap_err();
    assert!(error.contains("lower `sessions` or `max_turns`"), "{error}");
}

/// Stored results are matched by digest, so a change to either set splits every user's history.
#[test]
fn the_built_in_sessions_differ_from_one_another_and_do_not_drift() {
    let options =
        SessionOptions { history: History::Scripted, max_turns: None, keeps_pauses: false };
    let mut found = Vec::new();
    for set in BuiltinSessions::ALL {
        let mut artifact = Vec::new();
        let counts = set.write(options, 12, &mut artifact).unwrap();
        let lines: std::collections::BTreeSet<_> = artifact.lines().map(Result::unwrap).collect();
        assert_eq!((lines.len(), counts.has_tools), (12, *set == BuiltinSessions::CodingAgent));
        found.push(format!("{} {}", counts.requests, &Digest::of(&artifact).hex()[..16]));
    }
    assert_eq!(found, ["48 d67afb6f0a50ed4d", "88 8bae64a968e20a0f"]);
}

#[test]
fn a_multiple_choice_question_is_the_same_in_every_form() {
    let asked =
        "user:Q\n\nA. x\nB. y\n\nAnswer with the letter of the right choice, and nothing else.";
    for (name, file) in [
        ("a.json", r#"{"question": "Q", "choices": ["x", "y"], "answer": 1}"#),
        ("a.json", r#"{"question": "Q", "options": ["x", "y"], "answer": "y"}"#),
        ("a.json", r#"{"question": "Q", "options": {"A": "x", "B": "y"}, "answer": "(b)"}"#),
        (
            "a.json",
            r#"{"question": "Q", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"}"#,
        ),
        ("a.csv", "Question,A,B,C,Answer\nQ,x,y,,B\n"),
        ("a.csv", "question,choices,answer\nQ,\"[\"\"x\"\",\"\"y\"\"]\",1\n"),
    ] {
        let request = requests(graded(Grader::Choice), name, file).unwrap().remove(0);
        assert_eq!(spelled(&request), asked, "{file}");
        assert_eq!(request.answer.unwrap().accepted, ["B"], "{file}");
    }
}

#[test]
fn a_recorded_reply_is_the_answer_and_is_not_sent() {
    let call = json!({"name": "f", "arguments": {"a": 1}});
    let entry = json!({"tools": [{"name": "f"}], "messages": [
        {"role": "user", "content": [{"image_url": {"url": "data:image/png;base64,AAAA"}}, {"text": "Q"}]},
        {"role": "assistant", "content": "Yes", "tool_calls": [call]},
    ]});
    for (grader, text) in [(Grader::Exact, "Yes".to_owned()), (Grader::ToolCall, call.to_string())]
    {
        let request = requests(graded(grader), "a.json", &entry).unwrap().remove(0);
        assert_eq!(spelled(&request), "user:[image]Q");
        let reply = crate::spec::grade::Reply { text: &text, ..Default::default() };
        assert_eq!(request.answer.unwrap().grade(reply), crate::spec::grade::Grade::Correct);
    }
}

#[test]
fn a_question_that_cannot_be_graded_is_named_by_its_line() {
    for (grader, name, file, cause) in [
        (
            Grader::Exact,
            "a.json",
            "\n{\"question\": \"Q\"}",
            "line 2: the question has no `answer`",
        ),
        (Grader::Choice, "a.csv", "question,a,b,answer\nQ,x,y,2", "row 2: the answer `2` is none"),
        (Grader::Choice, "a.csv", "question,a,b,answer\nQ,1,2,1", "is the text of another"),
        (Grader::Choice, "a.csv", "question,a,b,c,answer\nQ,x,,z,A", "a choice is empty"),
        (Grader::Choice, "a.csv", "question,a,b,answer\nQ,O,A,A", "is the text of another"),
        (
            Grader::ToolCall,
            "a.json",
            r#"{"question": "Q", "answer": {"name": "f"}}"#,
            "not among its `tools`",
        ),
    ] {
        let error = requests(graded(grader), name, file).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn only_whole_batches_are_sent() {
    let batches = Batches { size: 2, tokens: None, artifact: Some(Digest::default()) };
    let prompts = |prompts, name, file: &str| {
        Vec::from_iter(
            requests(prompts, name, file).unwrap().into_iter().map(|request| request.prompt),
        )
    };
    let texts = vec!["a".to_owned(), "b".to_owned()];
    assert_eq!(
        prompts(Prompts::Embeddings(batches), "a.txt", "a\n\nb\nc"),
        [Prompt::Embed { inputs: texts.clone() }]
    );
    let file = r#"{"query": "p", "documents": ["a"]} {"query": "q", "positive": ["a"], "negative": ["b", "c"]}"#;
    assert_eq!(
        prompts(Prompts::Reranks(batches), "a.jsonl", file),
        [Prompt::Rerank { query: "q".into(), documents: texts }]
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_message_before_the_last_reply_is_stored_once(
        exchanges in prop::collection::vec(("(?s:.){0,12}", "(?s:.){0,12}"), 1..8),
    ) {
        let pair = |(asked, replied): &(String, String)| [("user", asked.clone()), ("assistant", replied.clone())];
        let mut all: Vec<_> = exchanges.iter().flat_map(pair).collect();
        let file = json!({"messages": Vec::from_iter(all.iter().map(|(role, text)| json!({"role": role, "content": text})))});
        let turns = turns(scripted(), file);
        all.pop();
        prop_assert_eq!(turns.len(), exchanges.len());
        prop_assert_eq!(turns.join("|"), Vec::from_iter(all.iter().map(|(role, text)| format!("{role}:{text}"))).join("|"));
    }
}
