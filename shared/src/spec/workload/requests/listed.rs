//! The requests of workloads that have an artifact. Any program can upload one, so each line is
//! checked against the limits.

use std::{
    io::{self, BufRead as _},
    sync::Arc,
    time::Duration,
};

use serde::de::DeserializeOwned;

use super::{Artifact, Requests};
use crate::{
    base::limits,
    spec::{
        conversation::{Conversation, Part},
        grade::{Answer, Grader},
        workload::{
            Workload,
            gsm8k::Question,
            prompts::{Prompts, Trace},
            request::{PlannedRequest, Prompt},
            stored::{Batch, GradedQuestion, TraceRow},
            words::PrefixTree,
        },
    },
};

/// Bounds the memory that one line can ask for.
const MAX_FILLER_TOKENS: u64 = 1 << 22;

pub(super) fn requests(workload: &Workload, artifact: Artifact) -> Requests {
    let output_tokens = workload.output_tokens;
    match workload.prompts {
        Prompts::Trace(trace) => rows(workload, trace, artifact),
        Prompts::Questions(_) => lone(artifact, output_tokens, |question: Question| {
            let answer = Answer::new(Grader::Number, question.answer.to_string());
            (Prompt::of_user(Part::Text(question.prompt())), Some(answer))
        }),
        Prompts::Graded(_) => lone(artifact, output_tokens, |question: GradedQuestion| {
            let GradedQuestion { tools, messages, answer } = question;
            (Prompt::Chat { tools: tools.into(), messages }, Some(answer))
        }),
        Prompts::Embeddings(_) => {
            lone(artifact, 0, |batch: Batch| (Prompt::Embed { inputs: batch.texts }, None))
        }
        Prompts::Reranks(_) => lone(artifact, 0, |batch: Batch| {
            (Prompt::Rerank { query: batch.query, documents: batch.texts }, None)
        }),
        _ => turns(workload, artifact),
    }
}

/// Reads a file that has one JSON value on each line.
pub(super) fn lines<T: DeserializeOwned>(
    artifact: Artifact,
) -> impl Iterator<Item = io::Result<T>> + Send {
    artifact.lines().map(|line| Ok(serde_json::from_str(&line?)?))
}

/// One request for each line.
fn lone<T: DeserializeOwned + 'static>(
    artifact: Artifact,
    output_tokens: u32,
    read: fn(T) -> (Prompt, Option<Answer>),
) -> Requests {
    Box::new((0..).zip(lines(artifact)).map(move |(number, line)| {
        let (prompt, answer) = read(line?);
        Ok(PlannedRequest { answer, ..PlannedRequest::alone(number, prompt, output_tokens) })
    }))
}

/// One request for each turn of each conversation.
fn turns(workload: &Workload, artifact: Artifact) -> Requests {
    let output_tokens = workload.output_tokens;
    let max_turns = if workload.has_turns() { limits::TURNS as usize } else { 1 };
    let think_seconds = workload.conversations().and_then(|found| found.think_seconds);
    let mut count = 0;
    Box::new((0..).zip(lines(artifact)).flat_map(move |(session, line)| {
        let checked = line.and_then(|conversation| check(conversation, max_turns));
        let Conversation { tools, turns } = match checked {
            Ok(conversation) => conversation,
            Err(error) => return vec![Err(error)],
        };
        let tools: Arc<[_]> = tools.into();
        let mut requests = Vec::new();
        for (position, turn) in (1..).zip(turns) {
            let prompt = Prompt::Chat { tools: tools.clone(), messages: turn.messages };
            let mut request = PlannedRequest::alone(session, prompt, output_tokens);
            if position > 1 {
                request.turn = position;
                request.after = vec![count - 1];
                request.think =
                    think_seconds.map_or(pause(turn.think_us, 1.0), Duration::from_secs_f64);
            }
            requests.push(Ok(request));
            count += 1;
        }
        requests
    }))
}

fn check(conversation: Conversation, max_turns: usize) -> io::Result<Conversation> {
    let turns = conversation.turns.len();
    let tokens_of = |part: &Part| match part {
        Part::Filler { tokens, .. } => u64::from(*tokens),
        _ => 0,
    };
    let filler_tokens: u64 = conversation.parts().map(tokens_of).sum();
    let fault = if !(1..=max_turns).contains(&turns) {
        format!("a conversation has {turns} turns, and this workload takes 1 to {max_turns}")
    } else if conversation.turns.iter().any(|turn| turn.messages.is_empty()) {
        "a conversation's turn has no message; give it one".to_owned()
    } else if filler_tokens > MAX_FILLER_TOKENS {
        format!(
            "a line asks for {filler_tokens} tokens of filler; the limit is {MAX_FILLER_TOKENS}"
        )
    } else {
        return Ok(conversation);
    };
    Err(io::Error::other(fault))
}

/// One request for each row of a trace.
fn rows(workload: &Workload, trace: Trace, artifact: Artifact) -> Requests {
    let Workload { seed, output_tokens, .. } = *workload;
    let mut tree = PrefixTree::default();
    let mut sessions = 0;
    let mut session_start = 0;
    Box::new((0..).zip(lines::<TraceRow>(artifact)).map(move |(number, row)| {
        let row = row?;
        let opens_session = row.after.is_empty();
        if opens_session {
            sessions += 1;
            session_start = number;
        }
        let is_in_session = |earlier: &u32| (session_start..number).contains(earlier);
        if row.input > trace.longest_prompt || !row.after.iter().all(is_in_session) {
            return Err(io::Error::other(format!("row {} of the trace is damaged", number + 1)));
        }
        let tokens = trace.scaled_prompt(row.input);
        let words = tree.add(seed, row.parent, trace.scaled(row.shared), tokens);
        let wait = pause(row.wait_us, trace.speed);
        Ok(PlannedRequest {
            session: sessions - 1,
            turn: number - session_start + 1,
            start: opens_session.then_some(wait),
            after: row.after,
            think: if opens_session { Duration::ZERO } else { wait },
            output_tokens: row.output.min(output_tokens).max(1),
            prompt: Prompt::Words(words),
            answer: None,
        })
    }))
}

/// A recorded time at this speed. The conversion saturates, so no line can overflow it.
fn pause(recorded_us: u64, speed: f64) -> Duration {
    Duration::from_nanos((recorded_us as f64 * 1e3 / speed).round() as u64)
}
