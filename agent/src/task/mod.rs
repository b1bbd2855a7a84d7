//! One attempt, from taking the machine to reporting how it went.

mod canary;
mod convert;
mod drafts;
mod driver;
mod monitor;
mod native;
mod prepare;
mod process;
mod requests;
mod round;
mod site;
mod spool;

use std::sync::Arc;

use regatta_shared::{
    task::{Outcome, Task},
    text::Invalid,
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::{
    drafts::most_prompt_tokens,
    process::{Process, output_of, stdout_of},
    site::{LocalFile, Site},
};
use crate::{Machine, describe, progress::Reporter};

/// However it ends, no process that it started is left.
pub(crate) async fn run(
    machine: Arc<Machine>,
    attempt: String,
    task: Result<Task, Invalid>,
    progress: Reporter,
    cancel: CancellationToken,
) {
    let waiting = || progress.phase("waiting for another job on this machine");
    let Some(turn) = cancel.run_until_cancelled(machine.cache.take_turn(waiting)).await else {
        return;
    };
    let (outcome, log) = match (turn, task) {
        (Err(error), _) => {
            (Some(Outcome::Failed(format!("cannot use the agent's cache: {error}"))), String::new())
        }
        (_, Err(invalid)) => (
            Some(Outcome::Failed(format!(
                "this agent cannot read the task; upgrade it: {invalid}"
            ))),
            String::new(),
        ),
        (Ok(turn), Ok(task)) => {
            let site = Site::new(machine.clone(), turn, progress);
            let outcome = cancel.run_until_cancelled(perform(&site, &attempt, &task)).await;
            (outcome, site.clear().await)
        }
    };
    // A cancelled attempt has ended already, or will be tried again when this agent is back.
    let Some(outcome) = outcome else { return };
    if let Outcome::Failed(reason) = &outcome {
        tracing::info!("attempt {attempt} failed: {reason}");
    }
    if let Err(status) = machine.client.finish(&attempt, outcome, log).await {
        tracing::error!("cannot report attempt {attempt}: {}", describe(&status));
    }
}

async fn perform(site: &Site, attempt: &str, task: &Task) -> Outcome {
    let outcome = match task {
        Task::Preparation(preparation) => {
            prepare::run(site, preparation).await.map(Outcome::Prepared)
        }
        Task::Round(round) => round::run(site, attempt, round).await,
    };
    outcome.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")))
}
