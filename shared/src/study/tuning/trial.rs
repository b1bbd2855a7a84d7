//! One row of a tuning's decision table, and the rules that both tiers apply to a candidate.

use serde::{Deserialize, Serialize};

use super::Tuning;
use crate::{
    base::{
        stats::Interval,
        text::{counted, figure},
    },
    compare::{self, Comparison},
    fleet::devices::Devices,
    results::{result::JobResult, status::Status},
    spec::{
        canary::{CanaryResult, Depth},
        engine::Engine,
    },
    study::{Measurement, PairVerdict},
};

/// `tuning_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub tier: Depth,
    pub job: String,
    pub change: String,
    pub device: Devices,
    pub canary: Option<CanaryResult>,
    pub value: Option<f64>,
    pub gain: Option<f64>,
    pub interval: Option<Interval>,
    pub decision: Decision,
    pub reason: Option<String>,
}

keyword! {
    pub enum Decision {
        Base = "base",
        Viable = "viable",
        ScreenedOut = "screened_out",
        Finalist = "finalist",
        Promoted = "promoted",
        NotPromoted = "not_promoted",
        Failed = "failed",
        Cancelled = "cancelled",
        ..
    }
}

impl Tuning {
    /// Adds a row to the decision table. `reason` explains the decision, unless the job failed.
    pub(super) fn add_trial(
        &mut self,
        job: &Measurement,
        base: &Measurement,
        comparison: Option<&Comparison>,
        decision: Decision,
        reason: Option<String>,
    ) {
        let result = &job.result;
        let substitute = comparison
            .filter(|comparison| comparison.metric != self.metric)
            .map(|comparison| format!("the gain is in {}, on common requests", comparison.metric));
        let has_speed = result.is_comparable() && self.tier != Depth::Viability;
        let disturbance =
            result.disturbance().map(|warning| format!("disturbed ({})", warning.code));
        self.trials.push(Trial {
            tier: self.tier,
            job: result.job.clone(),
            change: describe_change(job, base),
            device: result.device.clone(),
            canary: result.canary.clone(),
            value: if has_speed { result.headline(self.metric) } else { None },
            gain: comparison.and_then(Comparison::speedup),
            interval: comparison.and_then(Comparison::speedup_interval),
            decision: if result.status == Status::Cancelled {
                Decision::Cancelled
            } else {
                decision
            },
            reason: result.reason.clone().or(reason).or(disturbance).or(substitute),
        });
    }
}

/// Says which work the candidate lost, if it lost any. Such a candidate is never promoted.
///
/// A verdict covers only the requests that both sides completed, so a candidate that fails the
/// others can still be judged faster.
pub(super) fn lost_work(
    base: &JobResult,
    candidate: &JobResult,
    verdict: &PairVerdict,
) -> Option<String> {
    if verdict.lost_requests > 0 {
        let requests = counted(verdict.lost_requests, "request");
        return Some(format!("it loses {requests} that the base completed"));
    }
    // Under a time cap, noise alone changes how many requests are sent, hence the tolerance.
    let by_base = compare::completed_per_round(base)?;
    let by_candidate = compare::completed_per_round(candidate)?;
    (by_candidate < (1.0 - compare::REQUESTS_TOLERANCE) * by_base).then(|| {
        format!(
            "it completes {} requests per round, where the base completes {}",
            figure(by_candidate),
            figure(by_base)
        )
    })
}

/// Whether two engines are the same build with the same settings, whatever their labels.
pub(super) fn is_same_engine(a: &Engine, b: &Engine) -> bool {
    a.kind == b.kind
        && a.launch == b.launch
        && a.settings == b.settings
        && a.env == b.env
        && a.args == b.args
}

/// The settings that a job adds to the base's, or the job's label if those do not describe it.
pub(super) fn describe_change(job: &Measurement, base: &Measurement) -> String {
    let settings = job.result.settings_and_variables();
    let base_settings = base.result.settings_and_variables();
    let key = |setting: &str| setting.split('=').next().map(str::to_owned);
    let drops_a_setting = base_settings
        .iter()
        .any(|in_base| settings.iter().all(|setting| key(setting) != key(in_base)));
    let is_other_build =
        job.engine.kind != base.engine.kind || job.engine.launch != base.engine.launch;
    let added: Vec<_> =
        settings.into_iter().filter(|setting| !base_settings.contains(setting)).collect();
    if added.is_empty() || drops_a_setting || is_other_build {
        job.engine.label.clone()
    } else {
        added.join(" ")
    }
}
