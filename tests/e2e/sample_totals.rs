//! What Regatta plans to send for published traces and conversations, against totals that were
//! worked out without it.

use std::{fs, io::Cursor};

use regatta_shared::{
    base::digest::Digest,
    fixtures,
    spec::{
        conversation::Part,
        workload::{
            Artifact, Conversations, History, PlannedRequest, Prompt, Prompts, Trace, Workload,
            dataset::{self, Extract, TraceOptions},
        },
    },
};

use crate::sample_data::sample;

fn planned(
    prompts: Prompts,
    requests: u32,
    artifact: &[u8],
) -> impl Iterator<Item = PlannedRequest> {
    let workload = Workload { prompts, requests, output_tokens: 131_072, ..fixtures::workload() };
    let open = |_| Ok(Box::new(Cursor::new(artifact.to_vec())) as Artifact);
    workload.measured(open).unwrap().map(Result::unwrap)
}

#[test]
fn each_published_trace_has_its_totals() {
    // Requests, tokens in, tokens out, ideally cached tokens, and the longest prompt.
    for (name, seconds, expected) in [
        ("mooncake-conversation.jsonl", 102.0, [300, 4_269_971, 113_079, 345_966, 120_633]),
        ("azure-conv.csv", 84.029_102, [300, 270_000, 76_870, 0, 4_107]),
        ("burstgpt.csv", 2_288.0, [29, 17_722, 10_280, 0, 1_574]),
        ("weka-plain.json", 512.0, [14, 401_061, 4_943, 365_056, 35_645]),
        ("weka-subagents.json", 1_363.0, [32, 2_254_119, 19_504, 2_022_592, 101_059]),
        ("tracelab.jsonl", 59.886, [9, 95_819, 1_912, 72_024, 12_097]),
    ] {
        let Some(path) = sample(&format!("traces/{name}")) else { return };
        let mut artifact = Vec::new();
        let file = fs::read(path).unwrap();
        let counts =
            dataset::read_trace(&file[..], TraceOptions::default(), None, &mut artifact).unwrap();
        let trace = Trace {
            artifact: Digest::of(&artifact),
            speed: 1.0,
            scale: 1.0,
            sessions: counts.sessions,
            seconds: counts.seconds,
            input_tokens: counts.input_tokens,
            longest_prompt: counts.longest_prompt,
        };
        let mut totals = [counts.taken, counts.input_tokens as u32, 0, 0, 0];
        for request in planned(Prompts::Trace(trace), counts.taken, &artifact) {
            let Prompt::Words(words) = request.prompt else { panic!("a trace sends words") };
            totals[2] += request.output_tokens;
            totals[3] += words.shared_tokens();
            totals[4] = totals[4].max(words.tokens());
        }
        assert_eq!((counts.seconds, totals), (seconds, expected), "{name}");
    }
}

#[test]
fn each_published_conversation_file_has_its_totals() {
    // Sessions, requests, and the messages and bytes of content in all requests. A live reply
    // counts as a message of no bytes.
    for (name, history, expected) in [
        ("agent-openai.jsonl", History::Scripted, [4, 26, 213, 297_443]),
        ("agent-mlperf.jsonl", History::Scripted, [4, 26, 213, 297_443]),
        ("mt-bench-answered.jsonl", History::Scripted, [20, 40, 80, 25_725]),
        ("mt-bench-questions.jsonl", History::Live, [20, 40, 80, 9_164]),
    ] {
        let Some(path) = sample(&format!("conversations/{name}")) else { return };
        let prompts = Prompts::Conversations(Conversations {
            artifact: Digest::default(),
            sessions: 1,
            history,
            think_seconds: Some(0.0),
            max_turns: None,
            has_tools: false,
            has_images: false,
        });
        let mut artifact = Vec::new();
        let file = fs::read(path).unwrap();
        let counts =
            dataset::read(&file[..], name, Extract::for_prompts(prompts), 99, &mut artifact)
                .unwrap();
        let mut totals = [counts.taken as usize, counts.requests as usize, 0, 0];
        let mut session_messages = 0;
        let mut session_bytes = 0;
        for request in planned(prompts, counts.requests, &artifact) {
            let Prompt::Chat { messages, .. } = request.prompt else { panic!("a session chats") };
            if request.turn == 1 {
                (session_messages, session_bytes) = (0, 0);
            }
            session_messages +=
                messages.len() + usize::from(history == History::Live && request.turn > 1);
            for part in messages.iter().flat_map(|message| &message.parts) {
                if let Part::Text(text) | Part::ToolResult { content: text, .. } = part {
                    session_bytes += text.len();
                }
            }
            totals[2] += session_messages;
            totals[3] += session_bytes;
        }
        assert_eq!(totals, expected, "{name}");
    }
}
