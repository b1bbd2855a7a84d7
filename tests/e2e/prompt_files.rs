//! Prompts in each format that people have them in, and plans as Windows saves them.

use parquet::{
    basic::Compression,
    data_type::{ByteArray, ByteArrayType, Int64Type},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};
use regatta_shared::base::digest::Digest;
use serde_json::{Value, json};

use crate::{
    fake::{Fake, healthy},
    harness::{User, assert_has},
    sample_data::sample,
};

const PROMPTS: [&str; 2] = ["Say \"one\", twice", "Two\nlines of é"];
const CSV: &str = "id,prompt\r\n1,\"Say \"\"one\"\", twice\"\r\n2,\"Two\nlines of é\"\r\n";

/// The cache is warm, because a cold workload puts a few words of its own before each prompt.
fn plan(server: &Fake, dataset: &str) -> String {
    let workload = "kind = 'serving'\nmax_tokens = 2\nwarmup = 0\ncache = 'warm'";
    server.plan(1, &format!("{workload}\ndataset = '{dataset}'"))
}

/// The messages of each completion that the server was asked for.
fn messages_sent(server: &Fake) -> Vec<Value> {
    let requests = server.requests().into_iter().filter(|request| request.body.is_object());
    requests.map(|request| request.body["messages"].clone()).collect()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// A shard as the Hub has them. Each row is a chat of one of `PROMPTS` and its reply.
fn parquet_shard() -> Vec<u8> {
    let schema = "message chat { required group messages (LIST) { repeated group list {
        required group element { required binary role (STRING); required binary content (STRING); }
    } } }";
    let schema = parse_message_type(schema).unwrap();
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), properties.into()).unwrap();
    let mut group = file.next_row_group().unwrap();
    for values in [["user", "assistant", "user", "assistant"], [PROMPTS[0], "a", PROMPTS[1], "b"]] {
        let mut column = group.next_column().unwrap().unwrap();
        let writer = column.typed::<ByteArrayType>();
        writer
            .write_batch(&values.map(ByteArray::from), Some(&[1; 4]), Some(&[0, 1, 0, 1]))
            .unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    file.into_inner().unwrap()
}

/// A shard as MMLU has them, with one question whose answer is its second choice.
fn parquet_questions() -> Vec<u8> {
    let schema = "message questions { required binary question (STRING);
        required group choices (LIST) { repeated group list { required binary element (STRING); } }
        required int64 answer; }";
    let schema = parse_message_type(schema).unwrap();
    let mut file =
        SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<ByteArrayType>().write_batch(&["Which?".into()], None, None).unwrap();
    column.close().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let choices = ["Rome", "Paris"].map(ByteArray::from);
    column.typed::<ByteArrayType>().write_batch(&choices, Some(&[1, 1]), Some(&[0, 1])).unwrap();
    column.close().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int64Type>().write_batch(&[1], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

/// A Hub with one data set, `lab/chat`, which has the shard `data/train-0.parquet`.
fn hub() -> Fake {
    const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
    let shard = parquet_shard();
    let lfs = json!({"oid": Digest::of(&shard).hex()});
    let tree = json!([
        {"path": "data"},
        {"path": "data/train-0.parquet", "size": shard.len(), "lfs": lfs},
    ]);
    Fake::start(move |request, response| match request.path.replace(COMMIT, "C").as_str() {
        "/api/datasets/lab/chat/revision/main" => response.json(200, &json!({"sha": COMMIT})),
        "/api/datasets/lab/chat/tree/C?recursive=true" => response.json(200, &tree),
        "/datasets/lab/chat/resolve/C/data/train-0.parquet" => response.file(&shard),
        _ => response.json(404, &json!({})),
    })
}

#[test]
fn the_same_prompts_are_the_same_workload_in_every_format() {
    let hub = hub();
    let server = Fake::engine(healthy);
    let user = User::new().with("HF_ENDPOINT", &hub.url);
    let json_lines = PROMPTS.map(|prompt| json!({"prompt": prompt}).to_string()).join("\n");
    user.write("p.jsonl", &json_lines)
        .write("utf16.jsonl", utf16(&json_lines))
        .write("p.csv", CSV)
        .write("p.tsv", utf16(&CSV.replace("id,", "id\t").replace(",\"", "\t\"")))
        .write("p.parquet", parquet_shard());

    let result = user.run_plan(&plan(&server, "p.jsonl")).exits(0).result();
    let digest = result["workload_digest"].as_str().unwrap();
    let shard = "hf://datasets/lab/chat/data/train-0.parquet";
    for dataset in ["utf16.jsonl", "p.csv", "p.tsv", "p.parquet", shard] {
        let checked = user.run(&format!("check plan.toml --set workload.dataset={dataset}"));
        assert_has(checked.exits(0).stdout, digest);
    }
    user.write("utf16.toml", utf16(&plan(&server, "p.jsonl")));
    assert_has(user.run("check utf16.toml").exits(0).stdout, digest);
    user.run("check plan.toml --set workload.dataset=hf://datasets/lab/chat/data")
        .complains(2, "files: data/train-0.parquet");
}

#[test]
fn conversations_and_questions_are_the_same_workload_in_parquet() {
    let server = Fake::engine(|_, response| response.answer("B", "stop"));
    let chat = |(prompt, reply): (&str, &str)| {
        json!({"messages": [
            {"role": "user", "content": prompt},
            {"role": "assistant", "content": reply},
        ]})
    };
    let chats = json!([(PROMPTS[0], "a"), (PROMPTS[1], "b")].map(chat));
    let questions = json!([{"question": "Which?", "choices": ["Rome", "Paris"], "answer": "B"}]);
    for (workload, entries, shard) in [
        ("kind = 'conversation'\nsessions = 2", chats, parquet_shard()),
        ("kind = 'accuracy'\nrequests = 1", questions, parquet_questions()),
    ] {
        let user = User::new();
        user.write("d.json", entries.to_string()).write("d.parquet", shard);
        let plan = server.plan(1, &format!("{workload}\ndataset = 'd.parquet'"));
        let result = user.run_plan(&plan).exits(0).result();
        assert_eq!(result["requests"]["completed"], entries.as_array().unwrap().len());
        let checked = user.run("check plan.toml --set workload.dataset=d.json").exits(0);
        assert_has(checked.stdout, result["workload_digest"].as_str().unwrap());
    }
}

#[test]
fn a_run_says_how_much_of_a_conversation_it_leaves_out() {
    let server = Fake::engine(healthy);
    let user = User::new();
    let turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Yes?"), ("user", "Bye")];
    let messages = turns.map(|(role, content)| json!({"role": role, "content": content}));
    user.write("chat.jsonl", json!({"messages": messages}).to_string()).write("first.txt", "Hi");

    let run = user.run_plan(&plan(&server, "chat.jsonl")).exits(0);
    let note = run.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&note, "leaves out 3 parts from 1 of 1 prompt");
    assert_has(&note, "use kind = \"conversation\"");
    assert_eq!(run.result()["workload_spec"]["dataset"]["parts_left_out"], 3);
    assert_has(user.run("show --details").exits(0).stdout, "3 parts of its entries");
    assert_eq!(messages_sent(&server), [json!([{"role": "user", "content": "Hi"}])]);

    let first_alone = user.run("check plan.toml --set workload.dataset=first.txt").exits(0);
    assert_has(&first_alone.stdout, run.result()["workload_digest"].as_str().unwrap());
    assert!(!first_alone.stderr.contains("leaves out"));
}

#[test]
fn published_prompt_files_send_their_prompts_and_nothing_else() {
    for (name, start, end) in [
        ("mt-bench.jsonl", "Compose an engaging travel blog post", "must-see attractions."),
        ("roles.csv", "I want you to act as a linux terminal.", "my first command is pwd"),
    ] {
        let Some(file) = sample(&format!("prompts/{name}")) else { return };
        let server = Fake::engine(healthy);
        User::new().run_plan(&plan(&server, file.to_str().unwrap())).exits(0);
        let messages = messages_sent(&server).remove(0);
        let prompt = messages[0]["content"].as_str().unwrap();
        assert!(prompt.starts_with(start) && prompt.ends_with(end), "{prompt}");
        assert!(messages[1].is_null());
    }
}

#[test]
fn a_file_that_cannot_be_used_is_refused_with_the_cause() {
    let server = Fake::engine(healthy);
    let user = User::new();
    let shard = parquet_shard();
    user.write("blank.txt", "\n".repeat(1_000_000) + "too late")
        .write("cut.parquet", &shard[..shard.len() / 2])
        .write("fenced.jsonl", "```json\n\"one\"\n```\n");
    for (dataset, cause) in [
        ("blank.txt", "1000000 entries in a row with no prompts"),
        ("cut.parquet", "a damaged Parquet file"),
        ("fenced.jsonl", "its first line is a Markdown fence"),
    ] {
        user.run_plan(&plan(&server, dataset)).complains(2, cause);
    }
    let plan = plan(&server, "p.txt");
    user.run_plan(&format!("```toml\n{plan}\n```")).complains(2, "a Markdown fence");
    user.run_plan(&plan.replace("kind =", "kind\u{a0}=")).complains(2, "a no-break space");
    user.run_plan(&plan.replace("openai", "vllm")).complains(2, "kind = \"openai\" with its `url`");
}
