//! Checks around a round: that the machine is quiet, and that the engine really used the GPUs that it
//! was meant to.

use std::time::{Duration, Instant};

use anyhow::bail;
use regatta_shared::{
    fleet::hardware::UVM_NOTE,
    queue::task::Round,
    results::conditions::Conditions,
    spec::{engine::EngineFacts, settings::Setting},
};

use super::fit::Need;
use crate::executor::Workspace;

/// Long enough that a pause between two bursts of work is not taken for quiet.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

/// Waits for room on the GPUs, and then for a quiet machine. Returns the reason if the model still
/// does not fit. If the machine only stays busy, the round runs, and its result gets a warning.
pub(super) async fn wait_for_machine(
    workspace: &Workspace,
    round: &Round,
    need: Option<Need>,
) -> Option<String> {
    let started = Instant::now();
    let seconds = round.guard.wait_for_quiet_seconds.unwrap_or(0.0);
    if let Some(need) = need
        && let Some(reason) = need.wait_for_room(workspace, started, seconds).await
    {
        return Some(reason);
    }
    // A phone waits later, once its files have been pushed.
    while workspace.phone.is_none() && started.elapsed().as_secs_f64() < seconds {
        let period = workspace.monitor.begin_period().await;
        tokio::time::sleep(QUIET_PERIOD).await;
        let conditions = workspace.monitor.end_period(period).await;
        let Some(cause) = what_is_busy(&conditions, !asks_for_cpu(round)) else { break };
        workspace.progress.phase(format!("waiting for a quiet machine ({cause} is busy)"));
    }
    None
}

/// Names what keeps the machine from being quiet, if anything does.
fn what_is_busy(conditions: &Conditions, needs_gpu: bool) -> Option<String> {
    if needs_gpu && let Some(gpu) = conditions.busy_gpus().next() {
        return Some(format!("the GPU {}", gpu.id));
    }
    let name = conditions.largest_other.as_ref().map_or("the CPU", |(name, _)| name.as_str());
    conditions.is_busy().then(|| name.to_owned())
}

fn asks_for_cpu(round: &Round) -> bool {
    let settings = &round.engine.settings;
    Setting::GpuLayers.number_in(settings) == Some(0)
        || Setting::Backend.word_in(settings) == Some("cpu")
}

/// Fails if the plan asks for a GPU and the engine ran on the CPU.
pub(super) fn check_on_gpu(
    workspace: &Workspace,
    round: &Round,
    facts: &EngineFacts,
) -> anyhow::Result<()> {
    if asks_for_cpu(round) || facts.is_on_gpu() != Some(false) {
        return Ok(());
    }
    let layers = Setting::GpuLayers.number_in(&round.engine.settings);
    let asked_by = match (round.device.text(), layers) {
        (Some(device), _) => format!("the device {device}"),
        (None, Some(layers)) => format!("gpu_layers = {layers}"),
        (None, None) => return Ok(()),
    };
    let uvm = workspace.hardware().notes.get(UVM_NOTE).map(|note| format!(" ({note})"));
    bail!(
        "the plan asks for {asked_by}, but the engine ran on the CPU{}; give the agent a build \
         for its GPU (`regatta engine add`), or ask for the CPU with gpu_layers = 0 or backend = \
         \"cpu\"",
        uvm.unwrap_or_default()
    )
}

/// Fails if the engine used a GPU that it was not given. `used` holds the ids
/// of the GPUs that the engine's memory was seen on.
pub(super) fn check_device(workspace: &Workspace, used: &[String]) -> anyhow::Result<()> {
    let allowed: Vec<_> = workspace.gpus().iter().map(|gpu| gpu.id.as_str()).collect();
    match used.iter().find(|id| !allowed.contains(&id.as_str())) {
        Some(id) => bail!(
            "the engine used the GPU {id}, and was to keep to [{}]; this build ignores the \
             variables that select a device",
            allowed.join(", ")
        ),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::results::conditions::GpuLoad;

    use super::*;

    #[test]
    fn a_round_waits_for_a_busy_gpu_only_if_it_needs_the_gpu() {
        let with_load = |percent| Conditions {
            seconds: 2.0,
            gpu_loads: vec![GpuLoad { id: "a".into(), percent, largest: None }],
            ..Conditions::default()
        };
        assert_eq!(what_is_busy(&with_load(60.0), true).as_deref(), Some("the GPU a"));
        assert_eq!(what_is_busy(&with_load(60.0), false), None);
        assert_eq!(what_is_busy(&with_load(3.0), true), None);
        let compiling = Conditions { other_cpu_seconds: Some(2.0), ..with_load(3.0) };
        assert_eq!(what_is_busy(&compiling, true).as_deref(), Some("the CPU"));
    }
}
