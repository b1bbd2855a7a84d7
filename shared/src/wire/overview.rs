//! The messages for the overview's grid, and for a plan that is being edited.

use regatta_proto::v1;

use super::{Wire, in_field};
use crate::{
    base::text::Invalid,
    compare::grid,
    plan::{outline, shipped},
};

records! {
    grid::WorkloadCoverage => WorkloadCoverage { workload, workload_digest, shape, machines, models }
    grid::Grid => Grid {
        workload, workload_digest, shape, metric, metrics, models, rows, total_machines,
        total_models, truncated
    }
    grid::Row => GridRow { agent, hardware, can_fill, cells }
    grid::Cell => GridCell {
        side, value, interval, quantization, version, measured_ms, rounds, warnings, results,
        no_rank_reason, share_of_best, verdict, leads, imported_concurrency
    }
    outline::Outline => EditPlanResponse { plan, mistake, models, agents, needs_model_files }
    outline::Mistake => PlanMistake { message, start, end }
}

pub fn shipped_plans() -> Vec<v1::ShippedPlan> {
    let message = |plan: &shipped::Shipped| v1::ShippedPlan {
        name: plan.name.to_owned(),
        summary: plan.summary().to_owned(),
        plan: plan.text.to_owned(),
    };
    shipped::ALL.iter().map(message).collect()
}
