//! The messages for comparisons, rankings, histories, baselines and the gate.

use regatta_proto::v1;

use super::{Wire, in_field};
use crate::{
    base::text::Invalid,
    compare::{self, baseline, estimate, gate, history, prices, ranking, sweep},
};

records! {
    compare::Comparison => Comparison {
        baseline, candidate, metric, verdict, ratio, interval, paired, reason, rounds_needed,
        differences, notes, difference, baseline_work, candidate_work, common_requests,
        baseline_value, candidate_value
    }
    ranking::Ranking => Ranking {
        workload, workload_digest, metric, differences, whole_stacks, places, total, shape
    }
    ranking::Place => Place {
        rank, side, hardware, version, rounds, values, intervals, sources, warnings, comparison,
        cost, curve, requests, no_rank_reason, distinction, quantization, price_target,
        price_per_hour
    }
    prices::StoredPrice => Price { target, per_hour, set_ms }
    ranking::LoadPoint => LoadPoint { job, concurrency, rate, output_throughput_tok_s, decode_tok_s }
    ranking::MeasuredWorkload => MeasuredWorkload { workload, workload_digest, shape, model, places }
    sweep::Sweep => Sweep { axis, workload, curves, total }
    sweep::Curve => Curve { side, distinction, points }
    sweep::CurvePoint => CurvePoint { job, at, values, intervals, sources, cost, failures, doubt }
    history::History => History { metric, entries }
    history::Entry => HistoryEntry {
        side, measured_ms, version, value, interval, changes, comparison, set_aside
    }
    baseline::Baseline => Baseline {
        hardware, workload_digest, side, metric, value, set_ms, tuning, current, command, shape,
        quantization, url
    }
    gate::GateReport => GateReport {
        outcome, reason, comparisons, findings, slowdown_ruled_out, accuracy_loss_ruled_out
    }
    gate::Finding => GateFinding { side, outcome, reason }
    compare::Side => Side { run, job, agent, device, model, engine, engine_label, workload }
    estimate::Estimate => Estimate {
        result, measured_tok_s, active_bytes, low_tok_s, high_tok_s, ceiling_tok_s, reason
    }
}
