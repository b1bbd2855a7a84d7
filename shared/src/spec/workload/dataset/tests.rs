//! Tests the data set reader on each format and encoding.

use std::io;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{base::encoding::utf16_files, fixtures::seeded, spec::workload::Kind};

fn entry(text: &str) -> String {
    json!({"conversations": [{"from": "gpt", "value": "x"}, {"from": "human", "value": text}]})
        .to_string()
}

fn prompts(file: impl AsRef<[u8]>, name: &str, wanted: u32) -> Result<Vec<String>, String> {
    let mut artifact = Vec::new();
    read(file.as_ref(), name, Kind::Serving, wanted, &mut artifact)
        .map_err(|error| error.to_string())?;
    Ok(artifact.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect())
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_way_of_saving_gives_the_same_prompts() {
    let a = entry("[one]");
    let b = entry("two");
    let turn = |text| json!([{"role": "user", "content": text}]);
    let messages = r#"{"Messages": [{"role": "User", "content": [{"text": "two"}]}]}"#;
    for (name, file) in [
        ("a.json", format!("[{a},{b}]")),
        ("a.txt", format!("\u{feff}\r\n[\r\n{a},\r\n{b}\r\n]\r\n")),
        ("a.json", format!("\u{feff}{a}\r\n\r\n{b}")),
        ("a.jsonl", format!("{a}\n{messages}\n")),
        ("a.jsonl", format!("{}\n{}\n", turn("[one]"), turn("two"))),
        ("a.jsonl", r#"{"text": "x", "prompt": "[one]"} "two""#.into()),
        ("a", r#"["[one]", {"instruction": "two", "input": ""}]"#.into()),
        ("A.TXT", "\u{feff}[one] \r\n\r\ntwo".into()),
        ("a", "[one]\rtwo\r".into()),
        ("a.jsonl", r#"{"turns": ["[one]", "x"]} {"turns": [{"content": "two"}]}"#.into()),
        ("a.jsonl", format!(r#"{{"prompt": ["[one]", "x"]}} {{"prompt": {}}}"#, turn("two"))),
        ("a.csv", "prompt\n[one]\n\ntwo".into()),
        ("a.csv", "\u{feff}\"id\",\"Prompt\"\r\n1,\"[one]\"\r\n,\r\n2,two\r\n".into()),
        ("a.csv", "sep=;\nMy prompts;\n;\ntext;prompt;\nx, y;[one];\nz;two;\n".into()),
        ("a.csv", "id, prompt\n1, [one]\nid, prompt\n2, two \n".into()),
        ("a.tsv", "question\tid\n[one]\t1, 2\ntwo\t3\n".into()),
        ("a.tsv", format!("id\tmessages\n1\t{}\n2\t[\"two\"]\n", turn("[one]"))),
    ] {
        assert_eq!(prompts(&file, name, 5).unwrap(), ["[one]", "two"], "{file}");
        assert_eq!(prompts(gzip(&file), &format!("{name}.gz"), 5).unwrap(), ["[one]", "two"]);
        for utf16 in utf16_files(&file) {
            assert_eq!(prompts(&utf16, name, 5).unwrap(), ["[one]", "two"], "{file}");
            assert_eq!(prompts(gzip(&utf16), name, 5).unwrap(), ["[one]", "two"], "{file}");
        }
    }
}

#[test]
fn utf16_is_read_as_a_stream() {
    let text = "é🦀".repeat(5_000);
    for start in utf16_files(&format!("{text}\n")) {
        let endless = BufReader::new(start.as_slice().chain(io::repeat(b'a')));
        let mut artifact = Vec::new();
        read(endless, "a.txt", Kind::Serving, 1, &mut artifact).unwrap();
        assert_eq!(artifact, format!("\"{text}\"\n").as_bytes());
    }
}

#[test]
fn entries_without_a_prompt_are_counted() {
    let file = format!(r#"[{},{{"conversations":[]}},null,{}]"#, entry(" "), entry("a"));
    let counts = read(file.as_bytes(), "a.json", Kind::Serving, 5, io::sink()).unwrap();
    assert_eq!([u64::from(counts.taken), counts.skipped], [1, 3]);
}

#[test]
fn a_table_of_one_column_keeps_its_commas() {
    let file = "prompt\nWell, then; go\n\"Say \"\"a\"\",\nplease\"\n";
    assert_eq!(prompts(file, "a.csv", 5).unwrap(), ["Well, then; go", "Say \"a\",\nplease"]);
}

#[test]
fn the_parts_that_are_not_sent_are_counted() {
    let chat = |roles: &[&str]| {
        let messages = roles.iter().map(|role| json!({"role": role, "content": "x"}));
        json!({"messages": messages.collect::<Vec<_>>()})
    };
    let picture = json!([{"role": "user", "content": [{"text": "x"}, {"type": "image"}]}]);
    for (entry, parts_left_out) in [
        (chat(&["user"]), 0),
        (chat(&["user", "assistant"]), 0),
        (chat(&["system", "user", "assistant", "user"]), 3),
        (chat(&["user", "assistant", "user", "assistant"]), 2),
        (json!({"messages": picture}), 1),
        (json!({"turns": ["x", "y"]}), 1),
        (json!({"question": "x", "system_prompt": "y", "context": ""}), 1),
    ] {
        let file = entry.to_string();
        let counts = read(file.as_bytes(), "a.jsonl", Kind::Serving, 5, io::sink()).unwrap();
        let shortened = u32::from(parts_left_out > 0);
        assert_eq!(
            counts,
            Counts { taken: 1, requests: 1, shortened, parts_left_out, ..Counts::default() },
            "{file}"
        );
        assert_eq!(prompts(&file, "a.jsonl", 5).unwrap(), ["x"]);
    }
}

#[test]
fn questions_are_read_from_a_table_unless_they_are_multiple_choice() {
    let questions = |file: &str| {
        let mut artifact = Vec::new();
        read(file.as_bytes(), "a.csv", Kind::Accuracy, 5, &mut artifact).map(|_| artifact)
    };
    let artifact = questions("Answer,Problem\n7,a\n").unwrap();
    assert_eq!(artifact, b"{\"question\":\"a\",\"answer\":7.0}\n");
    let refused = questions("question,choices,answer\na,\"[\"\"x\"\"]\",0\n");
    assert!(matches!(refused, Err(DatasetError::MultipleChoice)));
}

#[test]
fn a_long_stretch_without_prompts_is_refused() {
    let blank_lines = BufReader::new(io::repeat(b'\n'));
    let error = read(blank_lines, "a.txt", Kind::Serving, 1, io::sink()).unwrap_err();
    assert!(error.to_string().contains("1000000 entries in a row with no prompts"), "{error}");

    let mut artifact = io::sink();
    let mut collector = Collector::new(Kind::Serving, 5, &mut artifact);
    for entry in [json!({}), json!("a prompt starts the count again"), json!({})] {
        collector.take(&entry, 200 << 20).unwrap();
    }
    let error = collector.take(&json!({}), 200 << 20).unwrap_err();
    assert!(error.to_string().contains("256 MiB in a row"), "{error}");
}

#[test]
fn a_question_keeps_only_its_final_answer() {
    let file = r#"{"question": "a", "answer": "2*3=6\n#### 1,006"} {"question": "b"} {"question": "c", "answer": 7}"#;
    let mut artifact = Vec::new();
    assert_eq!(
        read(file.as_bytes(), "a.jsonl", Kind::Accuracy, 5, &mut artifact).unwrap().skipped,
        1
    );
    assert_eq!(
        artifact,
        b"{\"question\":\"a\",\"answer\":1006.0}\n{\"question\":\"c\",\"answer\":7.0}\n"
    );
}

#[test]
fn a_broken_file_names_the_cause_unless_enough_came_first() {
    let broken = format!("[{},\n{{oops", entry("a"));
    assert_eq!(prompts(&broken, "a.json", 1).unwrap(), ["a"]);
    assert_eq!(prompts("prompt\na\n\"b\"c\n", "a.csv", 1).unwrap(), ["a"]);
    for (file, name, cause) in [
        (broken.as_bytes(), "a.json", "line 2 column"),
        (b"[\"a\"]\n[\"b\"]", "a.json", "trailing characters at line 2"),
        (b"one\ncaf\xe9\n", "a.txt", "line 2 is not UTF-8"),
        (b"<!DOCTYPE html>\n<p>", "download", "a web page"),
        (b"```json\n[\"a\"]\n```", "a.json", "first line is a Markdown fence"),
        (b"```\none\n```", "a.txt", "first line is a Markdown fence"),
        (b"id,kind\n1,text\n2,text\n", "a.csv", "its columns: id, kind"),
        (b"one\ntwo\n", "a.csv", "no column of prompts"),
        (b"prompt,Prompt\na,b\n", "a.csv", "two columns `prompt`"),
        (b"id,prompt\n1,Well, then\n", "a.csv", "row 2 has 3 cells and the header has 2"),
        (b"prompt,id\nTwo\nlines,1\n", "a.csv", "row 2 has 1 cell"),
        (b"id,prompt\n1,a\n2,\"cut o", "a.csv", "opens on line 3 is never closed"),
        (b"id\tprompt\n1\t\"Stop,\" I said\n", "a.tsv", "line 2 closes before its cell ends"),
        (b"id,prompt\n1,caf\xe9\n", "a.csv", "row 2 is not UTF-8"),
        (b"id\tprompt\n1\t[{'role': 'user'}]\n", "a.tsv", "`prompt` of entry 1 is a list"),
        (b"{\"data\": []}", "a.json", "no prompts"),
        (&gzip("one\n")[..16], "a.txt.gz", "end of file"),
    ] {
        let error = prompts(file, name, 2).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_endless_entry_is_refused() {
    for (start, name) in [("[\"", "a"), ("a", "a"), ("prompt\n\"", "a.csv")] {
        let file = BufReader::new(start.as_bytes().chain(io::repeat(b'a')));
        assert!(matches!(
            read(file, name, Kind::Serving, 1, io::sink()),
            Err(DatasetError::TooLarge)
        ));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_comes_back_unchanged(texts in prop::collection::vec("a(?s:.){0,20}", 1..6)) {
        let file: Vec<_> = texts.iter().map(|text| entry(text)).collect();
        prop_assert_eq!(prompts(file.join("\n"), "a.jsonl", 9).unwrap(), texts);
    }

    #[test]
    fn any_text_comes_back_from_a_table(
        texts in prop::collection::vec("[ \"]?a[a-c,;\t\r\n\" é]{0,20}", 1..6),
        delimiter in prop::sample::select(&b",;\t"[..]),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["note", "prompt"]).unwrap();
        for text in &texts {
            writer.write_record([text, text]).unwrap();
        }
        prop_assert_eq!(prompts(writer.into_inner().unwrap(), "a.csv", 9).unwrap(), texts);
    }
}
