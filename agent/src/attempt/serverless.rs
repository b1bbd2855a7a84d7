//! Asks questions of an engine that has no server, by starting it once for each of them. The time
//! that the agent sees is mostly that of loading the model, so samples have only the engine's times.

use std::time::Instant;

use anyhow::Context as _;
use regatta_shared::{
    base::{
        text,
        warning::{Code, Warning},
    },
    queue::task::Round,
    results::{
        report::{Reply, RoundReport},
        sample::{ErrorKind, Sample},
    },
    spec::{
        canary::{Canary, CanaryResult, FailureKind},
        grade,
        settings::Setting,
    },
};

use super::{native::sample_of, spool::Spool};
use crate::{
    engines::{Answered, GenerationParams, PromptRunner},
    executor::Workspace,
    prompts::{EXCERPT_CHARS, MAX_REPLIES_SHOWN, MAX_REPLY_CHARS, Source},
};

const TOO_LONG: &str = "the prompt does not fit in the context";
const ONLY_LONE_MESSAGES: &str =
    "on a phone this engine takes only a lone user message, with no system prompt, tools or images";

/// Stops at the first wrong answer.
pub(super) async fn run_canary(
    workspace: &Workspace,
    runner: &dyn PromptRunner,
    canary: &Canary,
) -> anyhow::Result<CanaryResult> {
    canary.check()?;
    anyhow::ensure!(canary.cases.iter().all(|case| case.tools.is_none()), ONLY_LONE_MESSAGES);
    let mut result = CanaryResult::default();
    for _ in 0..canary.repeats {
        for case in &canary.cases {
            workspace.progress.phase("asking the canary");
            let params = GenerationParams::greedy(case.max_tokens);
            result.failure = match runner.answer(&case.prompt, params).await? {
                Some(answered) => case.judge(reply_of(&answered)),
                None => Some(case.failure(FailureKind::Error, TOO_LONG)),
            };
            if result.failure.is_some() {
                return Ok(result);
            }
            result.passed += 1;
        }
    }
    Ok(result)
}

/// Asks and grades the round's questions. `origin` is the start of the round's time axis.
pub(super) async fn measure(
    workspace: &Workspace,
    round: &Round,
    runner: &dyn PromptRunner,
    spool: &Spool,
    origin: Instant,
) -> anyhow::Result<RoundReport> {
    let workload = &round.workload;
    let source = Source::of_round(workspace, round).await?;
    let (questions, input_digest) = source.lone_messages()?.context(ONLY_LONE_MESSAGES)?;
    let answers = source.answers()?;
    let mut report = RoundReport { facts: runner.facts(), input_digest, ..RoundReport::default() };
    let mut has_thought = false;
    workspace.progress.counting("measuring", workload.requests.into());
    for ((question, output_tokens), answer) in questions.into_iter().zip(answers) {
        let started = origin.elapsed();
        if workload.max_seconds.is_some_and(|limit| started.as_secs_f64() >= limit) {
            break;
        }
        let request = report.samples;
        let params = GenerationParams { output_tokens, ..workload.into() };
        let answered = runner.answer(&question, params).await?;
        let sample = match &answered {
            Some(answered) => Sample {
                grade: answer.map(|answer| answer.grade(reply_of(answered))),
                finish_reason: Some(if answered.at_limit { "length" } else { "stop" }.to_owned()),
                ..sample_of(request, answered.work)?
            },
            None => Sample {
                request,
                error_kind: Some(ErrorKind::ContextOverflow),
                error_message: Some(TOO_LONG.to_owned()),
                ..Sample::default()
            },
        };
        spool.add(vec![Sample {
            planned_ns: started.as_nanos() as u64,
            ended_ns: origin.elapsed().as_nanos() as u64,
            prompt_bytes: question.len() as u32,
            ..sample
        }])?;
        has_thought |= answered.as_ref().is_some_and(|answered| answered.has_thought);
        if let Some(answered) = answered.filter(|_| request < MAX_REPLIES_SHOWN) {
            report.replies.push(Reply {
                request,
                prompt: text::shorten(&question, EXCERPT_CHARS),
                text: text::shorten(&answered.text, MAX_REPLY_CHARS),
                counters: None,
            });
        }
        report.samples += 1;
        workspace.progress.advance(1);
    }
    report.warnings.extend(thinking_warning(round, has_thought));
    Ok(report)
}

fn reply_of(answered: &Answered) -> grade::Reply<'_> {
    grade::Reply { text: &answered.text, tool_calls: &[], at_limit: answered.at_limit }
}

/// On a computer the server is told whether to think, so the two could be graded on other work.
fn thinking_warning(round: &Round, has_thought: bool) -> Option<Warning> {
    let asked = Setting::Thinking.flag_in(&round.engine.settings).unwrap_or(false);
    let message = format!(
        "on a phone the model's template decides on thinking, and the model {}, although \
         `thinking` is {asked}",
        if has_thought { "thought" } else { "did not think" }
    );
    let advice = format!("set thinking = {has_thought}, so that other machines do the same");
    (asked != has_thought).then(|| Warning::new(Code::SettingChanged, message, advice))
}
