//! The messages for tasks, previews and a run's progress.

use regatta_proto::v1::{self, outcome};

use super::{Wire, chosen, in_field};
use crate::{
    base::text::Invalid,
    queue::{
        preview, run_filter, run_state, share,
        task::{self, Outcome, Task},
    },
};

records! {
    task::Assignment => Assignment { attempt, task, beside }
    task::Preparation => Preparation { source, quantize, converted, workloads, engines, canary }
    task::Round => Round {
        model, engine, workload, weights, input, marker_seed, run, canary, canary_input, warnings,
        device, guard, share
    }
    share::Share => Share { position, agents }
    task::Input => Input { digest, slot_tokens, lengths, ignores_thinking }
    task::Prepared => Prepared { weights, inputs, canary_input }
    run_state::RunSummary => RunSummary {
        run, name, status, created_ms, jobs, tags, note, samples_dropped_ms
    }
    run_filter::RunFilter => RunFilter { tags, search, status, agent, model, since_ms, before_ms }
    run_state::RunState => WatchRunResponse {
        summary, tasks_done, tasks_total, activities, waiting_for, notices
    }
    run_state::Activity => Activity { job, agent, device, title, progress }
    run_state::Log => ReadLogsResponse { job, agent, title, attempt, text }
    preview::Preview => PreviewRunResponse { jobs, downloads }
    preview::JobPreview => JobPreview {
        agent, model, engine, engine_label, workload, workload_digest, settings, build, skipped,
        device, partners
    }
    preview::Download => Download { agent, what, size_bytes }
}

required!(Task => Task);
required!(Outcome => Outcome);

impl Wire<v1::Task> for Task {
    fn into_wire(self) -> v1::Task {
        let kind = match self {
            Self::Preparation(preparation) => {
                v1::task::Kind::Preparation((*preparation).into_wire())
            }
            Self::Round(round) => v1::task::Kind::Round((*round).into_wire()),
        };
        v1::Task { kind: Some(kind) }
    }

    fn from_wire(wire: v1::Task) -> Result<Self, Invalid> {
        Ok(match chosen(wire.kind)? {
            v1::task::Kind::Preparation(wire) => {
                Self::Preparation(Box::new(Wire::from_wire(wire)?))
            }
            v1::task::Kind::Round(wire) => Self::Round(Box::new(Wire::from_wire(wire)?)),
        })
    }
}

impl Wire<v1::Outcome> for Outcome {
    fn into_wire(self) -> v1::Outcome {
        let kind = match self {
            Self::Prepared(prepared) => outcome::Kind::Prepared(prepared.into_wire()),
            Self::Measured(report) => outcome::Kind::Measured((*report).into_wire()),
            Self::Failed(reason) => outcome::Kind::Failed(reason),
            Self::Rejected(canary) => outcome::Kind::Rejected(canary.into_wire()),
            Self::Skipped(reason) => outcome::Kind::Skipped(reason),
        };
        v1::Outcome { kind: Some(kind) }
    }

    fn from_wire(wire: v1::Outcome) -> Result<Self, Invalid> {
        Ok(match chosen(wire.kind)? {
            outcome::Kind::Prepared(prepared) => Self::Prepared(Wire::from_wire(prepared)?),
            outcome::Kind::Measured(report) => Self::Measured(Box::new(Wire::from_wire(report)?)),
            outcome::Kind::Failed(reason) => Self::Failed(Wire::from_wire(reason)?),
            outcome::Kind::Rejected(canary) => Self::Rejected(Wire::from_wire(canary)?),
            outcome::Kind::Skipped(reason) => Self::Skipped(Wire::from_wire(reason)?),
        })
    }
}
