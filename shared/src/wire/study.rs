//! The messages for studies.

use regatta_proto::v1;

use super::{Wire, in_field};
use crate::{
    base::text::Invalid,
    study::{self, bisection, capacity, tuning},
};

records! {
    study::StudySummary => StudySummary { id, kind, name, created_ms, outcome, summary, current_runs }
    bisection::Report => Bisection {
        id, name, created_ms, agent, model, engine_label, workload, metric, margin, good, bad,
        revisions, outcome, summary, first_slow, slowdowns, notes, trials
    }
    bisection::Revision => Revision { id, subject, platforms }
    bisection::Slowdown => Slowdown { before, suspects, speed }
    bisection::Trial => BisectionTrial {
        purpose, run, baseline, candidate, rounds, speed, interval, finding, reason
    }
    tuning::Tuning => Tuning {
        run, deep_run, name, created_ms, agent, model, workload, metric, min_gain, rounds, tier,
        outcome, summary, trials, command
    }
    tuning::Trial => Trial {
        tier, job, change, device, canary, value, gain, interval, decision, reason
    }
    capacity::CapacitySearch => CapacitySearch {
        id, name, created_ms, status, reason, parameters, curves, current_runs, load, quotes
    }
    capacity::Parameters => CapacityParameters {
        by_rate, first_load, max_load, ttft_ms, tpot_ms, percentile, latency_ms, rounds,
        repeats_disturbed, unit
    }
    capacity::Curve => CapacityCurve {
        agent, device, model, engine_label, steps, capacity, stop, interval, disturbance, url, gpus,
        price_per_hour, cost_per_million_tokens
    }
    capacity::LoadInterval => CapacityInterval { low, high }
    capacity::Quote => CapacityQuote {
        agent, device, model, engine_label, machines, min_machines, max_machines, price_per_hour,
        cost_per_hour, is_cheapest, is_certain, reason
    }
    capacity::LoadStep => CapacityStep {
        load, job, output_throughput_tok_s, decode_tok_s, ttft_ms, tpot_ms, miss, is_broken,
        disturbance, latency_ms, item_throughput_items_s, completed, throughput_by_round,
        is_certain, is_repeat
    }
}
