//! Runs one attempt at a task, from locking the machine to reporting the outcome.

mod canary;
mod clock;
mod driver;
mod engine_metrics;
#[cfg(test)]
pub(crate) mod fake_coordinator;
mod files;
mod fit;
mod group;
mod guard;
mod machine;
mod native;
mod partners;
mod phone;
mod report;
mod round;
mod serverless;
mod spool;
mod stand_in;

use std::{io, sync::Arc, time::Duration};

use futures_util::future::join_all;
use regatta_client::describe;
use regatta_proto::v1;
use regatta_shared::{
    base::text::{self, Invalid},
    queue::task::{Outcome, Task},
    wire::Wire as _,
};
use regatta_sources::progress::Reporter;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

pub(crate) use self::machine::Machine;
use self::{
    files::AttemptFiles,
    group::{AttemptGroup, BarrierGuard},
};
pub use self::{
    machine::Pause,
    partners::{Partners, SentRequests},
    spool::Spool,
    stand_in::StandIn,
};
use crate::{
    builds::Provisioner,
    executor::{Resources, Workspace},
    monitor::MemoryLimits,
    prompts,
};

const PAUSE_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The handle through which the link sees an attempt's progress and cancels it.
#[derive(Clone)]
pub(crate) struct Attempt {
    pub(crate) id: String,
    pub(crate) progress: Reporter,
    pub(crate) cancel: CancellationToken,
}

impl Attempt {
    pub(crate) fn new(id: &str) -> Self {
        Self { id: id.to_owned(), progress: Reporter::default(), cancel: CancellationToken::new() }
    }
}

/// Runs attempts side by side. However they end, no process that they started is left.
pub(crate) async fn run(machine: Arc<Machine>, attempts: Vec<(Attempt, Result<Task, Invalid>)>) {
    let machine = &machine;
    let set_phase = |phase: &str| {
        for (attempt, _) in &attempts {
            attempt.progress.phase(phase);
        }
    };
    let phone = attempts.iter().find_map(|(_, task)| machine.phone_for(task.as_ref().ok()?));
    let lock_machine = async {
        while machine.is_paused() {
            set_phase("paused by its owner");
            tokio::time::sleep(PAUSE_POLL_INTERVAL).await;
        }
        let on_wait = || set_phase("waiting for another job on this machine");
        match phone {
            Some(phone) => machine.cache.lock_phone(phone.name(), on_wait).await,
            None => machine.cache.lock_machine(on_wait).await,
        }
    };
    let lock = tokio::select! {
        lock = lock_machine => lock,
        _ = join_all(attempts.iter().map(|(attempt, _)| attempt.cancel.cancelled())) => return,
    };
    let lock = match lock {
        Ok(lock) => lock,
        Err(error) => {
            let fail = |attempt| report(machine, attempt, cache_failure(&error), String::new());
            join_all(attempts.iter().map(|(attempt, _)| attempt).map(fail)).await;
            return;
        }
    };
    let hardware = match phone {
        Some(phone) => {
            // An engine that a killed agent left would hold memory, and slow this round down.
            if let Err(error) = phone.reset().await {
                tracing::warn!("cannot reset the phone {}: {error:#}", phone.name());
                phone.mark_lost();
            }
            phone.probe().await
        }
        None => machine.probe_host().await,
    };
    let members = AttemptGroup::members(lock, hardware, attempts.len());
    join_all(attempts.iter().zip(members).map(|((attempt, task), (group, barrier))| async move {
        let spool = Spool::new(&machine.spool, &attempt.id);
        let ended = run_attempt(machine, &group, barrier, attempt, task, &spool).await;
        // Delivering can take long, and does not need the machine.
        drop(group);
        match ended {
            Some((outcome, log)) => report(machine, attempt, outcome, log).await,
            // The coordinator has ended the attempt, or will retry the task when this agent is back.
            None => spool.discard(),
        }
    }))
    .await;
}

/// Returns the outcome and the log, or `None` if the attempt was cancelled or lost.
async fn run_attempt(
    machine: &Arc<Machine>,
    group: &AttemptGroup,
    barrier: BarrierGuard,
    attempt: &Attempt,
    task: &Result<Task, Invalid>,
    spool: &Spool,
) -> Option<(Outcome, String)> {
    let task = match task {
        Ok(task) => task,
        Err(invalid) => {
            let reason = format!("this agent cannot read the task; upgrade it: {invalid}");
            return Some((Outcome::Failed(reason), String::new()));
        }
    };
    if let Some(stand_in) = &machine.stand_in {
        let work = stand_in.perform(&attempt.id, task, spool);
        return Some((upload_during(work, machine, attempt, spool).await?, String::new()));
    }
    let workspace = match open_workspace(machine, group, attempt, task).await {
        Ok(workspace) => workspace,
        Err(error) => return Some((cache_failure(&error), String::new())),
    };
    let work = run_task(machine, &workspace, barrier, spool, task);
    let mut outcome = upload_during(work, machine, attempt, spool).await;
    // Whatever came of a round whose phone was unplugged, the attempt is lost and is tried again.
    if let Some(phone) = machine.phone_for(task)
        && phone.is_gone().await
    {
        outcome = None;
    }
    // The result is saved before the engine is stopped, because the agent may die during the wait.
    if let Some(outcome @ Outcome::Measured(_)) = &outcome {
        let _ = spool.seal(outcome.clone(), workspace.log()).await;
    }
    let log = workspace.close().await;
    Some((outcome?, log))
}

/// Uploads the samples that `work` spools. Returns `None` if the attempt is cancelled first.
async fn upload_during(
    work: impl Future<Output = Outcome>,
    machine: &Machine,
    attempt: &Attempt,
    spool: &Spool,
) -> Option<Outcome> {
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        refusal = spool.upload_as_written(&machine.client) => {
            Some(Outcome::Failed(format!("cannot upload samples: {}", describe(&refusal))))
        }
        () = attempt.cancel.cancelled() => None,
    }
}

async fn open_workspace(
    machine: &Arc<Machine>,
    group: &AttemptGroup,
    attempt: &Attempt,
    task: &Task,
) -> io::Result<Workspace> {
    let (devices, guard) = match task {
        Task::Round(round) => (round.device.clone(), round.guard),
        Task::Preparation(_) => Default::default(),
    };
    let phone = machine.phone_for(task).cloned();
    let resources = Resources {
        cache: machine.cache.clone(),
        folder: TempDir::new_in(&group.lock.folder)?,
        hardware: group.hardware.clone(),
        is_confined: phone.is_none()
            && (devices.is_pinned()
                || !machine.excluded_devices.is_empty()
                || regatta_host::has_withheld_gpus(&group.hardware)),
        phone,
        devices,
        limits: MemoryLimits {
            reserve_bytes: machine.reserve_bytes(&group.hardware),
            engine_bytes: guard.memory_limit_mib.map(|mib| u64::from(mib) << 20),
        },
        all_engines: group.engines.clone(),
    };
    let files = AttemptFiles { machine: machine.clone(), attempt: attempt.id.clone() };
    Workspace::open(resources, Box::new(files), attempt.progress.clone()).await
}

async fn run_task(
    machine: &Machine,
    workspace: &Workspace,
    barrier: BarrierGuard,
    spool: &Spool,
    task: &Task,
) -> Outcome {
    let run = match task {
        Task::Preparation(_) => None,
        Task::Round(round) => Some(round.run.as_str()),
    };
    let provisioner =
        Provisioner { workspace, policy: &machine.policy, own_builds: &machine.own_builds, run };
    let outcome = match task {
        Task::Preparation(preparation) => {
            prompts::prepare(provisioner, &machine.client, preparation).await.map(Outcome::Prepared)
        }
        Task::Round(round) => round::run(provisioner, barrier, &machine.client, spool, round).await,
    };
    // If the watchdog stopped the engine, any other error is only a consequence.
    match workspace.monitor.stop_reason() {
        Some(reason) => Outcome::Failed(reason),
        None => outcome.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}"))),
    }
}

fn cache_failure(error: &io::Error) -> Outcome {
    Outcome::Failed(format!("cannot use the agent's cache: {error}"))
}

async fn report(machine: &Machine, attempt: &Attempt, outcome: Outcome, log: String) {
    if let Outcome::Failed(reason) = &outcome {
        tracing::info!(attempt = attempt.id, "an attempt failed: {}", text::one_line(reason));
    }
    attempt.progress.phase("delivering");
    let spool = Spool::new(&machine.spool, &attempt.id);
    let unsealed = spool.seal(outcome.clone(), log.clone()).await.err().map(|error| {
        tracing::error!(attempt = attempt.id, "cannot keep the outcome on the disk: {error}");
        v1::FinishAttemptRequest { attempt: attempt.id.clone(), outcome: outcome.into_wire(), log }
    });
    spool.deliver(&machine.client, unsealed).await;
}
