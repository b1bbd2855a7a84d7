//! The steps that a round has only on a phone.

use std::time::{Duration, Instant};

use anyhow::Context as _;
use regatta_shared::queue::{phone, task::Round};

use crate::{
    engines::{Adapter, Target},
    executor::Workspace,
};

/// A phone that has run a model flat out takes a few minutes to cool.
const DEFAULT_COOLING_SECONDS: f64 = 300.0;
const LINK_PROBES: usize = 15;
const LINK_PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEALTH_BYTES: usize = 4 << 10;

/// Returns the reason if the round is for a phone that cannot run it.
pub(super) fn reason_to_skip(
    workspace: &Workspace,
    round: &Round,
    adapter: &dyn Adapter,
) -> Option<String> {
    workspace.phone.as_ref()?;
    let kind = &round.engine.kind;
    let info = round.workload.info();
    if let Err(reason) = phone::check(&round.engine) {
        Some(reason)
    } else if adapter.phone_program().is_none() {
        Some(format!("{kind} does not run on Android"))
    } else if !adapter.serves_on_phone() && !info.uses_engine_tool() && !info.graded {
        Some(format!("{kind} has no server on a phone; use a `native` or an `accuracy` workload"))
    } else {
        None
    }
}

/// Comes just before the measurement, because pushing, loading and the canary all heat a phone.
pub(super) async fn wait_until_cool(workspace: &Workspace, round: &Round) {
    if let Some(monitor) = workspace.monitor.of_phone() {
        let seconds = round.guard.wait_for_quiet_seconds.unwrap_or(DEFAULT_COOLING_SECONDS);
        monitor.wait_until_cool(Duration::from_secs_f64(seconds), &workspace.progress).await;
    }
}

/// The median time of a request that does no work, on a new connection. Absent unless the server is
/// on a phone.
pub(super) async fn link_delay_ms(
    workspace: &Workspace,
    target: &Target,
) -> anyhow::Result<Option<f64>> {
    if workspace.phone.is_none() {
        return Ok(None);
    }
    let mut delays = Vec::new();
    for _ in 0..LINK_PROBES {
        let sent = Instant::now();
        let answer = target.api.get_text("/health", LINK_PROBE_TIMEOUT, MAX_HEALTH_BYTES).await;
        answer.context("cannot measure the link to the phone")?;
        delays.push(sent.elapsed());
    }
    delays.sort();
    Ok(Some(delays[LINK_PROBES / 2].as_secs_f64() * 1e3))
}
