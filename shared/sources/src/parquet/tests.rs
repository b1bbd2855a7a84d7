//! Tests the Parquet reader on files that the tests write.

use std::io::Write as _;

use parquet::{
    basic::{Compression, Encoding},
    data_type::{ByteArray, ByteArrayType, Int64Type},
    file::{
        properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion},
        writer::SerializedFileWriter,
    },
    schema::parser::parse_message_type,
};
use proptest::prelude::*;
use regatta_shared::{
    fixtures::seeded,
    spec::workload::{Kind, dataset},
};
use serde_json::json;

use super::*;

/// The schema that the Hub's `datasets` library writes for a chat.
const CHAT: &str = "optional group messages (LIST) { repeated group list { optional group element {
    optional binary role (STRING); optional binary language (STRING);
    optional binary content (STRING); } } }";

/// The values of one leaf, and its levels.
#[derive(Clone, Default)]
struct Stored {
    values: Vec<String>,
    definition: Vec<i16>,
    repetition: Vec<i16>,
}

impl Stored {
    fn required(values: &[&str]) -> Self {
        Self { values: values.iter().map(|value| (*value).to_owned()).collect(), ..Self::default() }
    }

    /// One field of the messages in each chat. A chat may be null, and so may a field.
    fn of_chats(chats: &[Option<Vec<Message>>], field: fn(&Message) -> Option<&str>) -> Self {
        let mut stored = Self::default();
        for chat in chats {
            let messages = chat.as_deref().unwrap_or_default();
            if messages.is_empty() {
                stored.definition.push(chat.is_some().into());
                stored.repetition.push(0);
            }
            for (position, value) in messages.iter().map(field).enumerate() {
                stored.values.extend(value.map(str::to_owned));
                stored.definition.push(3 + i16::from(value.is_some()));
                stored.repetition.push((position > 0).into());
            }
        }
        stored
    }
}

/// A role and its text.
type Message = (&'static str, Option<String>);

fn snappy() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_compression(Compression::SNAPPY)
}

fn write(fields: &str, groups: &[Vec<Stored>], properties: WriterPropertiesBuilder) -> Vec<u8> {
    let schema = parse_message_type(&format!("message entry {{ {fields} }}")).unwrap();
    let mut file =
        SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into()).unwrap();
    for leaves in groups {
        let mut group = file.next_row_group().unwrap();
        for Stored { values, definition, repetition } in leaves {
            let mut column = group.next_column().unwrap().unwrap();
            let [definition, repetition] =
                [definition, repetition].map(|levels| (!levels.is_empty()).then_some(&levels[..]));
            if let parquet::column::writer::ColumnWriter::Int64ColumnWriter(_) = column.untyped() {
                let values: Vec<_> = values.iter().map(|value| value.parse().unwrap()).collect();
                column.typed::<Int64Type>().write_batch(&values, definition, repetition)
            } else {
                let values: Vec<_> = values.iter().map(|text| ByteArray::from(&**text)).collect();
                column.typed::<ByteArrayType>().write_batch(&values, definition, repetition)
            }
            .unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

fn chat_leaves(chats: &[Option<Vec<Message>>]) -> Vec<Stored> {
    vec![
        Stored::of_chats(chats, |(role, _)| Some(role)),
        Stored::of_chats(chats, |_| Some("en")),
        Stored::of_chats(chats, |(_, text)| text.as_deref()),
    ]
}

fn read_bytes(bytes: &[u8], kind: Kind) -> Result<(String, Counts), String> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let mut artifact = Vec::new();
    let counts = read(file, kind, 100, &mut artifact).map_err(|error| error.to_string())?;
    Ok((String::from_utf8(artifact).unwrap(), counts))
}

#[test]
fn each_usual_schema_gives_the_same_prompts() {
    let plain = Stored::required(&["one", "two"]);
    let lists = |definition| Stored {
        definition: vec![definition; 3],
        repetition: vec![0, 1, 0],
        ..Stored::required(&["one", "later", "two"])
    };
    let as_json = Stored::required(&[r#"[{"role": "user", "content": "one"}]"#, r#"["two"]"#]);
    let element = "optional binary element (STRING);";
    for (fields, leaf) in [
        ("required binary Prompt (STRING);".to_owned(), plain.clone()),
        ("required binary text;".to_owned(), plain),
        ("required binary messages (JSON);".to_owned(), as_json),
        (
            format!("optional group turns (LIST) {{ repeated group list {{ {element} }} }}"),
            lists(3),
        ),
        ("required group turns (LIST) { repeated binary array (STRING); }".to_owned(), lists(1)),
        ("repeated binary prompt (STRING);".to_owned(), lists(1)),
    ] {
        let file = write(&fields, &[vec![leaf]], snappy());
        assert_eq!(read_bytes(&file, Kind::Serving).unwrap().0, "\"one\"\n\"two\"\n", "{fields}");
    }
}

#[test]
fn an_answer_may_be_a_number_but_not_a_choice() {
    let fields = "required binary question (STRING); required int64 answer;";
    let mut leaves = vec![Stored::required(&["a"]), Stored::required(&["7"])];
    let file = write(fields, std::slice::from_ref(&leaves), snappy());
    let (artifact, _) = read_bytes(&file, Kind::Accuracy).unwrap();
    assert_eq!(artifact, "{\"question\":\"a\",\"answer\":7.0}\n");

    leaves.push(Stored { definition: vec![1], repetition: vec![0], ..Stored::required(&["x"]) });
    let file = write(&format!("{fields} repeated binary choices (STRING);"), &[leaves], snappy());
    assert!(read_bytes(&file, Kind::Accuracy).unwrap_err().contains("multiple choice"));
}

#[test]
fn a_file_that_cannot_be_used_names_the_cause() {
    let one_prompt = [vec![Stored::required(&["one"])]];
    let sound = write("required binary prompt;", &one_prompt, snappy());
    let delta = snappy().set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BYTE_ARRAY);
    let wide: String = (0..footer::MAX_FIELDS).map(|n| format!("required binary c{n};")).collect();
    // The dictionary holds the text once, so the file is small and the row is not.
    let repeated = Some(vec![("user", Some("a".repeat(100_000))); 200]);
    for (file, cause) in [
        (sound[..sound.len() - 3].to_vec(), "damaged Parquet file (its end is missing)"),
        (SIGNATURE.to_vec(), "its end is missing"),
        (write("required binary body;", &one_prompt, snappy()), "its columns: body"),
        (write("required binary prompt;", &[], snappy()), "it has no prompts"),
        (write("required binary prompt;", &one_prompt, delta), "encoding DELTA_BYTE_ARRAY"),
        (write(&wide, &[], snappy()), "over 2000 columns"),
        (write(CHAT, &[chat_leaves(&[repeated])], snappy()), "too large"),
    ] {
        let error = read_bytes(&file, Kind::Serving).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_change_to_any_byte_gives_prompts_or_an_error() {
    let chat = Some(vec![("user", Some("one".to_owned())), ("assistant", None)]);
    let sound = write(CHAT, &[chat_leaves(&[chat.clone(), None, chat])], snappy());
    let mut errors = 0;
    for position in 0..sound.len() {
        for mask in [0x01, 0xff] {
            let mut damaged = sound.clone();
            damaged[position] ^= mask;
            errors += usize::from(read_bytes(&damaged, Kind::Serving).is_err());
        }
    }
    assert!(errors > sound.len() / 2, "{errors}");
}

fn chats() -> impl Strategy<Value = Vec<Option<Vec<Message>>>> {
    let role = prop::sample::select(&["system", "user", "assistant"][..]);
    let message = (role, prop::option::weighted(0.9, "[a-cé\" ]{0,6}"));
    prop::collection::vec(prop::option::weighted(0.9, prop::collection::vec(message, 0..5)), 1..12)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn chats_give_the_same_artifact_as_in_json_lines(
        chats in chats(),
        version in prop::sample::select(&[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][..]),
        rows_per_group in 1..12usize,
        rows_per_page in 1..4usize,
    ) {
        let as_json = |(role, content): &Message| json!({"role": role, "content": content});
        let lines = chats.iter().map(|chat| {
            let messages = chat.as_ref().map(|chat| Vec::from_iter(chat.iter().map(as_json)));
            json!({"messages": messages}).to_string()
        });
        let lines: String = lines.collect();
        let mut artifact = Vec::new();
        let expected = dataset::read(lines.as_bytes(), "a.jsonl", Kind::Serving, 100, &mut artifact)
            .map(|counts| (String::from_utf8(artifact).unwrap(), counts))
            .map_err(|error| error.to_string());

        let groups: Vec<_> = chats.chunks(rows_per_group).map(chat_leaves).collect();
        let properties = snappy()
            .set_writer_version(version)
            .set_write_batch_size(1)
            .set_data_page_row_count_limit(rows_per_page);
        prop_assert_eq!(read_bytes(&write(CHAT, &groups, properties), Kind::Serving), expected);
    }
}
