//! Tests the trace readers, through the requests that their artifacts give.

use std::{
    collections::HashSet,
    io::{self, BufReader, Cursor, Read as _},
};

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    base::{digest::Digest, encoding::utf16_files},
    fixtures::{self, seeded},
    spec::workload::{Artifact, PlannedRequest, Prompt, Prompts, Trace, Words, Workload},
};

const AZURE: &str = "TIMESTAMP,ContextTokens,GeneratedTokens";

struct Replay {
    options: TraceOptions,
    wanted: Option<u32>,
    speed: f64,
    scale: f64,
}

const WHOLE: Replay = Replay {
    options: TraceOptions { skip: 0, max_idle_seconds: None, block_tokens: None },
    wanted: None,
    speed: 1.0,
    scale: 1.0,
};

impl Replay {
    fn of(&self, file: impl AsRef<[u8]>) -> Result<(TraceCounts, Vec<PlannedRequest>), String> {
        let mut artifact = Vec::new();
        let counts = read_trace(file.as_ref(), self.options, self.wanted, &mut artifact)
            .map_err(|error| error.to_string())?;
        let prompts = Prompts::Trace(Trace {
            artifact: Digest::of(&artifact),
            speed: self.speed,
            scale: self.scale,
            sessions: counts.sessions,
            seconds: counts.seconds,
            input_tokens: counts.input_tokens,
            longest_prompt: counts.longest_prompt,
        });
        let workload =
            Workload { prompts, requests: counts.taken, output_tokens: 64, ..fixtures::workload() };
        let requests =
            workload.measured(|_| Ok(Box::new(Cursor::new(artifact.clone())) as Artifact));
        Ok((counts, requests.unwrap().map(Result::unwrap).collect()))
    }

    /// Each request's start or think time in milliseconds, and its tokens in, shared and out.
    fn rows(&self, file: impl AsRef<[u8]>) -> Vec<[u32; 4]> {
        let row = |request: &PlannedRequest| {
            let wait_ms = request.start.unwrap_or(request.think).as_millis() as u32;
            [
                wait_ms,
                words(request).tokens(),
                words(request).shared_tokens(),
                request.output_tokens,
            ]
        };
        self.of(file).unwrap().1.iter().map(row).collect()
    }
}

fn words(request: &PlannedRequest) -> &Words {
    let Prompt::Words(words) = &request.prompt else { panic!("{request:?} is not words") };
    words
}

fn mooncake(ms: u32, input: u32, ids: &[u32]) -> String {
    json!({"timestamp": ms, "input_length": input, "output_length": 9, "hash_ids": ids}).to_string()
        + "\n"
}

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    let row = |ms, input| {
        format!(
            r#"{{"timestamp": {ms}, "input_length": {input}, "output_length": 9.0, "hash_ids": [{input}.0]}}"#
        )
    };
    for file in [
        format!("{AZURE}\r\n2023-11-16 23:59:59.5000000,100,9\r\n2023-11-17 00:00:01.0000000,200,9\r\n"),
        format!("{AZURE}\n2024-05-10 00:00:00+00:00,100,9\n2024-05-10 02:00:01.5+02:00,200,9"),
        "Timestamp,Session ID,Request tokens,Response tokens\n5.0,\"a,b\",100,9\n6.5,,2.00E+02,9.00".into(),
        "\u{feff}Our trace\n\n\"response_tokens\"; timestamp ;REQUEST TOKENS;\n9;6.5;200;\n;;;\n9;5;100".into(),
        format!("{AZURE}\r1,100,9\r{AZURE}\r2.5,200,9\r").replace(',', "\t"),
        format!("{}\r\n\r\n{}", row(1000, 100), row(2500, 200)),
        format!("[\n{},\n{}\n]", row(2500, 200), row(1000, 100)),
    ] {
        for bytes in [&utf16_files(&file)[..], &[file.clone().into_bytes()]].concat() {
            assert_eq!(WHOLE.rows(bytes), [[0, 100, 0, 9], [1500, 200, 0, 9]], "{file}");
        }
    }
}

#[test]
fn rows_are_skipped_sorted_counted_and_hurried() {
    let file =
        format!("{AZURE}\n0,11,1\n100,40,99\n10,20,1\n11,50,0\n12,30,1\n101,60,0\n102,70,1\n");
    let options = TraceOptions { skip: 1, max_idle_seconds: Some(4.0), block_tokens: None };
    let replay = Replay { options, wanted: Some(3), speed: 2.0, ..WHOLE };
    assert_eq!(replay.rows(&file), [[0, 20, 0, 1], [1000, 30, 0, 1], [3000, 40, 0, 64]]);
    let (counts, _) = replay.of(&file).unwrap();
    assert_eq!((counts.failed, counts.seconds, counts.streams), (1, 6.0, 3));
}

#[test]
fn scale_moves_block_boundaries_and_raises_short_prompts() {
    let file =
        mooncake(0, 1500, &[1, 2, 3]) + &mooncake(0, 1100, &[1, 2, 4]) + &mooncake(0, 30, &[1]);
    assert_eq!(
        Replay { scale: 0.1, ..WHOLE }.rows(file),
        [[0, 150, 0, 9], [0, 110, 102, 9], [0, 8, 3, 9]]
    );
}

#[test]
fn sub_agents_start_together_and_their_parent_waits_for_all() {
    let request =
        |t: u32, ids: &[u32]| json!({"t": t, "in": 64 * ids.len() + 5, "out": 9, "hash_ids": ids});
    let sub_agent = |t, requests| json!({"t": t, "type": "subagent", "requests": requests});
    let mut last = request(60, &[1, 2, 3]);
    last["think_time"] = 2.into();
    let session = json!({"block_size": 64, "requests": [
        request(0, &[1, 2]),
        sub_agent(10, [request(0, &[7]), request(3, &[7, 8])]),
        sub_agent(20, [request(21, &[7, 9]), request(25, &[7, 9])]),
        last,
    ]});
    let file = format!("{session}\n{session}");
    let (counts, requests) = WHOLE.of(&file).unwrap();
    let after = Vec::from_iter(requests.iter().map(|request| &request.after[..]));
    let expected: [&[u32]; 8] = [&[], &[0], &[1], &[0], &[3], &[2, 4], &[], &[6]];
    assert_eq!(after[..8], expected);
    assert_eq!(
        (counts.sessions, counts.streams, requests[6].session, requests[7].turn),
        (Some(2), 4, 1, 2)
    );
    let rows = WHOLE.rows(&file);
    assert_eq!(
        Vec::from_iter(rows[..6].iter().map(|row| row[0])),
        [0, 10_000, 3000, 21_000, 4000, 2000]
    );
    // Ids are local to a session, so the second shares nothing with the first.
    assert_eq!(Vec::from_iter(rows[..7].iter().map(|row| row[2])), [0, 0, 64, 64, 128, 128, 0]);
}

#[test]
fn a_tracelab_row_thinks_from_the_end_of_the_reply_before() {
    let row = |session: &str, round: u32, input: u32, seconds: [u32; 3]| {
        let kinds = ["tool_result", "user_message", "usage_report"];
        let event = |(kind, second)| json!({"event_type": kind, "timestamp": format!("2026-03-21T10:00:{second:02}Z")});
        let events = Vec::from_iter(kinds.into_iter().zip(seconds).map(event));
        json!({"session_id": session, "round_index": round, "input_tokens_total": input,
            "prefix_tokens": 150, "output_tokens": 9, "timing_events": events})
        .to_string()
            + "\n"
    };
    let file =
        row("a", 0, 100, [0, 1, 5]) + &row("b", 0, 300, [2, 3, 4]) + &row("a", 1, 200, [6, 8, 9]);
    assert_eq!(WHOLE.rows(file), [[0, 100, 0, 9], [3000, 200, 100, 9], [2000, 300, 0, 9]]);
}

#[test]
fn a_malformed_row_is_named_by_its_line() {
    let good = mooncake(0, 100, &[1]);
    for (file, cause) in [
        (format!("{good}\n{}", good.replace("output_", "")), "line 3: it has no `output_length`"),
        (format!("{good}{}", good.replace("100", "-5")), "line 2: -5 is not a count"),
        (format!("# notes\n{good}"), "line 2: remove the text above"),
        (String::new(), "it has no rows"),
        (format!("{good}{}", good.replace(":0", ":\"now\"")), "line 2: invalid type"),
        (format!("{good}{}{good}", good.replace('}', "")), "line 2: the entry that starts here"),
        (format!("[\n{good},\n7]"), "line 4: invalid type"),
        (mooncake(0, 100, &[1, 2, 3, 4, 5, 6, 7]), "line 1: it has 7 `hash_ids` for 100 tokens"),
        (r#"{"requests": [{"t": 0, "in": 5}]}"#.into(), "line 1: request 1: it has no `out`"),
        (r#"{"messages": []}"#.into(), "use kind = \"conversation\""),
        (format!("{AZURE}\r\n\r\n1,1.000,9\r\n"), "line 3: `ContextTokens` is `1.000`"),
        (format!("{AZURE}\n11/16/2023 18:15,5,9"), "line 2: `TIMESTAMP` is `11/16/2023 18:15`"),
        (format!("{AZURE}\n1,5,9\n2,5"), "line 3: it has 2 cells, and the header has 3"),
        (format!("{AZURE}\n1,5,0"), "no row with both a prompt and a reply"),
        ("time,in,out\n1,2,3".into(), "neither Azure's columns"),
    ] {
        let error = WHOLE.of(&file).unwrap_err();
        assert!(error.contains(cause), "{file}: {error}");
    }
}

#[test]
fn an_endless_file_is_read_no_further_than_it_must_be() {
    let read = |start: String, wanted| {
        let file = BufReader::new(Cursor::new(start).chain(io::repeat(b'\n')));
        read_trace(file, WHOLE.options, wanted, io::sink())
    };
    assert_eq!(read(format!("{AZURE}\n1,5,9\n"), Some(1)).unwrap().taken, 1);
    assert!(matches!(read(AZURE.into(), Some(1)), Err(DatasetError::LongGap { .. })));
}

#[test]
fn an_artifact_grows_with_its_rows_and_not_with_their_tokens() {
    let ids = Vec::from_iter(0..200);
    let file: String =
        (1..=200).map(|count| mooncake(count, 512 * count, &ids[..count as usize])).collect();
    let mut artifact = Vec::new();
    read_trace(file.as_bytes(), WHOLE.options, None, &mut artifact).unwrap();
    assert!(artifact.len() < 200 * 100, "{}", artifact.len());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn prompts_share_exactly_the_blocks_that_an_earlier_row_began_with(
        rows in prop::collection::vec(prop::collection::vec(0..3u32, 1..5), 1..12),
    ) {
        let file: String = rows.iter().map(|ids| mooncake(0, 16 * ids.len() as u32, ids)).collect();
        let options = TraceOptions { block_tokens: Some(16), ..WHOLE.options };
        let (_, requests) = Replay { options, ..WHOLE }.of(file).unwrap();
        let mut seen_ids = HashSet::new();
        let mut seen_text = HashSet::new();
        for (ids, request) in rows.iter().zip(&requests) {
            let text = Vec::from_iter(words(request).words().take(16 * ids.len()));
            let by_ids = (1..=ids.len()).filter(|count| !seen_ids.insert(ids[..*count].to_vec())).count();
            let by_text = (1..=ids.len()).filter(|count| !seen_text.insert(text[..16 * count].to_vec())).count();
            prop_assert_eq!([words(request).shared_tokens() as usize, 16 * by_text], [16 * by_ids; 2]);
        }
    }

    #[test]
    fn a_damaged_trace_is_replayed_or_refused(
        at in 0..150usize, cut in 0..9usize, junk in "[\\[\\]{}:\",.e0-9\n-]{0,6}", is_table: bool,
    ) {
        let weka = r#"{"requests":[{"t":1,"in":70,"out":2,"hash_ids":[1]},{"t":2,"requests":[{"t":0,"in":9,"out":1}]},{"t":9,"in":99,"out":2,"hash_ids":[1],"think_time":3}]}"#;
        let mut file = if is_table { format!("{AZURE}{}", "\n2023-11-16 18:15:46.68,374,44".repeat(5)) } else { weka.into() };
        file.replace_range(at.min(file.len())..(at + cut).min(file.len()), &junk);
        if let Ok((counts, requests)) = WHOLE.of(file) {
            prop_assert_eq!(counts.taken as usize, requests.len());
        }
    }
}
