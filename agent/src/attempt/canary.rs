//! Asks an engine the canary's questions one at a time, and stops at the first wrong answer.

use anyhow::Context as _;
use regatta_load::{Exchange, Pace};
use regatta_shared::{
    queue::task::Round,
    spec::{
        canary::{Canary, CanaryResult, FailureKind},
        workload::Arrival,
    },
};

use super::driver::{Driver, reply_of};
use crate::{
    executor::Workspace,
    prompts::{Batch, Source},
};

pub(super) async fn run(
    workspace: &Workspace,
    driver: &mut Driver<'_>,
    source: &Source,
    round: &Round,
    canary: &Canary,
) -> anyhow::Result<CanaryResult> {
    canary.check()?;
    let pace =
        Pace { arrival: Arrival::CLOSED, concurrency: 1, cap: None, ..(&round.workload).into() };
    workspace
        .progress
        .counting("asking the canary", u64::from(canary.repeats) * canary.cases.len() as u64);
    // Only a chat endpoint recognises tool calls in the form that the model writes them.
    let has_tools = canary.cases.iter().any(|case| case.tools.is_some());
    let mut chat_driver = if has_tools { driver.for_chat().await? } else { None };
    let mut result = CanaryResult::default();
    for (position, case) in (0..canary.repeats).flat_map(|_| canary.cases.iter().enumerate()) {
        let ended = match chat_driver.as_mut().filter(|_| case.tools.is_some()) {
            Some(chat_driver) => chat_driver.exchange(source, pace, Batch::Case(position)).await,
            None => driver.exchange(source, pace, Batch::Case(position)).await,
        };
        let exchange: Exchange = ended?.pop().context("the canary was not sent")?;
        result.failure = match &exchange.sample.error_message {
            Some(error) => Some(case.failure(FailureKind::Error, error)),
            None => {
                let failure = case.judge(reply_of(&exchange));
                failure.map(|failure| case.failure(failure.kind, &exchange.text))
            }
        };
        if result.failure.is_some() {
            break;
        }
        result.passed += 1;
    }
    Ok(result)
}
