//! Structs that have the same fields as their messages.

use regatta_proto::v1;

use super::{Wire, required};
use crate::{
    canary, compare, engine, estimate, gguf, hardware, history, import, machine, model, peaks,
    preview, ranking, result, round, run, sample, stats, task, telemetry, text::Invalid, token,
    tuning, warning, workload,
};

/// Both structs are built in full, so a field that only one side has does not compile.
macro_rules! records {
    ($($name:ty => $message:ident { $($field:ident),+ })+) => {$(
        impl Wire<v1::$message> for $name {
            fn into_wire(self) -> v1::$message {
                v1::$message { $($field: self.$field.into_wire()),+ }
            }

            fn from_wire(wire: v1::$message) -> Result<Self, Invalid> {
                Ok(Self { $($field: in_field(stringify!($field), Wire::from_wire(wire.$field))?),+ })
            }
        }

        required!($name => $message);
    )+};
}

fn in_field<T>(field: &str, value: Result<T, Invalid>) -> Result<T, Invalid> {
    value.map_err(|invalid| Invalid(format!("{field}: {invalid}")))
}

records! {
    run::RunSpec => RunSpec {
        name, rounds, agents, models, engines, workloads, plan, canary, devices, side_by_side, guard,
        spread
    }
    run::Guard => Guard {
        wait_for_quiet_seconds, ignore_fit, memory_limit_mib, wait_for_agent_seconds, deadline_seconds
    }
    token::TokenInfo => TokenInfo { id, role, name, agent, status, created_ms, ends_ms }
    canary::Canary => Canary { repeats, cases }
    canary::Case => CanaryCase { name, prompt, max_tokens, check, expected }
    canary::CanaryResult => CanaryResult { passed, failure }
    canary::Failure => CanaryFailure { case, kind, expected, reply }
    model::Model => Model { name, sources, quantize }
    model::ModelSource => ModelSource { format, origin, files }
    model::ModelFile => ModelFile { name, size_bytes, digest, url }
    model::Weights => Weights { files, recipe, shape }
    gguf::Shape => Shape {
        weights_bytes, active_bytes, prefill_weights, layers, key_values, value_values, sliding_window
    }
    model::Recipe => Recipe { quantize, pre_tokenizer, tools }
    engine::Engine => Engine { kind, label, launch, settings, abilities, env, overrides }
    engine::Override => Override { agents, launch, settings, env }
    engine::Abilities => Abilities { format, split_files, cache_off, native, native_depth }
    engine::EngineFacts => EngineFacts {
        build, version, commit, cpu_features, device, settings, served_model, command, server,
        buffers
    }
    workload::Workload => Workload {
        name, prompts, requests, warmup, output_tokens, arrival, concurrency, max_seconds,
        sampling, cache, seed, goodput, timeouts, dataset
    }
    workload::Dataset => Dataset { origin, skipped, prompt, prompt_sha256 }
    workload::Sampling => Sampling { temperature, top_p }
    workload::GoodputLimits => GoodputLimits { ttft_ms, tpot_ms, latency_ms }
    workload::Timeouts => Timeouts { first_token_seconds, idle_seconds, request_seconds, grace_seconds }

    machine::Agent => Agent { name, labels, version, hardware, inventory }
    machine::AgentStatus => AgentStatus { agent, online, last_seen_ms, run, task, progress }
    hardware::Hardware => Hardware {
        snapshot, hostname, os, os_version, kernel, arch, virtualization, container, cpu, memory,
        accelerators, unknown
    }
    hardware::Container => Container { runtime, cpu_limit, memory_limit_bytes }
    hardware::Cpu => Cpu { model, logical_cores, physical_cores, kinds, numa_nodes, features }
    hardware::Memory => Memory { total_bytes, available_bytes, bandwidth_gb_s }
    hardware::Accelerator => Accelerator {
        id, uuid, pci_id, vendor, name, cores, memory_bytes, unified_memory, driver, peak, unusable
    }
    peaks::Peak => Peak { bandwidth_gb_s, tflops, source }
    machine::Inventory => Inventory {
        platform, packages, installed, cached, renderer, converters, registered, flavour, paused
    }
    machine::RegisteredBuild => RegisteredBuild { name, engine }
    machine::Build => Build { engine, version }
    machine::Progress => Progress { phase, done, total, bytes }

    task::Assignment => Assignment { attempt, task, beside }
    task::Preparation => Preparation { source, quantize, converted, workloads, engines, canary }
    task::Round => Round {
        model, engine, workload, weights, input, marker_seed, run, canary, canary_input, warnings,
        device, guard
    }
    task::Input => Input { digest, slot_tokens, lengths, ignores_thinking }
    task::Prepared => Prepared { weights, inputs, canary_input }
    task::RoundReport => RoundReport {
        facts, input_digest, samples, load_ms, usage, client_busy, replies, warnings,
        canary_passed, hardware, neighbours, shape, peak
    }
    telemetry::Usage => Usage {
        process_bytes, device_bytes, ram_drop_bytes, memory_source, energy_j, energy_source, timeline
    }
    telemetry::Point => Point {
        at_ms, process_bytes, device_bytes, ram_drop_bytes, engine_cores, other_cores, cpu_mhz,
        cpu_celsius, cpu_watts, gpu_percent, gpu_mhz, gpu_celsius, gpu_watts
    }
    task::Reply => Reply { request, prompt, text, counters }
    sample::Sample => Sample {
        request, planned_ns, sent_ns, first_token_ns, first_answer_ns, last_token_ns, ended_ns,
        connect_ns, read_lag_ns, chunk_gaps_us, prompt_bytes, prompt_tokens, input_tokens,
        cached_tokens, output_tokens, token_source, engine_prefill_ns, engine_decode_ns,
        finish_reason, error_kind,
        error_message, grade
    }

    result::JobResult => JobResult {
        job, agent, model, engine, engine_label, workload, workload_digest, input_digest,
        model_sha256, settings, rounds, status, reason, requests, tokens, metrics, intervals,
        sources, warnings, metrics_version, by_round, engine_facts, model_origin, model_recipe,
        workload_spec, hardware, replies, env, grades,
        canary, device, neighbours, model_shape, peak, lost_attempts, run, measured_ms,
        quantization, void, imported
    }
    import::Imported => Imported { tool, file, digest, hardware, concurrency, settings, figures, notes }
    result::RequestCounts => RequestCounts { completed, failed, errors, cut_off, unsent }
    result::Grades => Grades { counts, marks }
    result::TokenCounts => TokenCounts { input, output, cached }
    result::RoundFigures => RoundFigures { round, values }
    stats::Distribution => Distribution { mean, p50, p90, p95, p99, min, max, count }
    stats::Interval => Interval { estimate, low, high }
    warning::Warning => Warning { code, message, advice }
    compare::Comparison => Comparison {
        baseline, candidate, metric, verdict, ratio, interval, paired, reason, rounds_needed,
        differences, notes, difference, baseline_work, candidate_work, common_requests
    }
    ranking::Ranking => Ranking {
        workload, workload_digest, metric, differences, whole_stacks, places, total, shape
    }
    ranking::Place => Place {
        rank, side, hardware, version, rounds, values, intervals, sources, warnings, comparison,
        cost, curve
    }
    ranking::LoadPoint => LoadPoint { job, concurrency, rate, output_throughput_tok_s, decode_tok_s }
    ranking::MeasuredWorkload => MeasuredWorkload { workload, workload_digest, shape, model, places }
    result::Receipt => Receipt { job, site, sent_ms, payload, answer }
    history::History => History { metric, entries }
    history::Entry => HistoryEntry {
        side, measured_ms, version, value, interval, changes, comparison, set_aside
    }
    round::Span => Span { request, sent_ms, first_token_ms, ended_ms, error_kind }
    round::Histogram => Histogram { metric, from, step, counts }
    tuning::Tuning => Tuning {
        run, deep_run, name, created_ms, agent, model, workload, metric, min_gain, rounds, tier,
        outcome, summary, trials, command
    }
    tuning::Trial => Trial {
        tier, job, change, device, canary, value, gain, interval, decision, reason
    }
    tuning::Baseline => Baseline {
        hardware, workload_digest, side, metric, value, set_ms, tuning, current, command
    }
    compare::Side => Side { run, job, agent, device, model, engine, engine_label, workload }
    estimate::Estimate => Estimate {
        result, measured_tok_s, active_bytes, low_tok_s, high_tok_s, ceiling_tok_s, reason
    }

    run::RunSummary => RunSummary { run, name, status, created_ms, jobs }
    run::RunState => WatchRunResponse {
        summary, tasks_done, tasks_total, activities, waiting_for, notices
    }
    run::Activity => Activity { job, agent, device, title, progress }
    run::Log => ReadLogsResponse { job, agent, title, attempt, text }
    preview::Preview => PreviewRunResponse { jobs, downloads }
    preview::JobPreview => JobPreview {
        agent, model, engine, engine_label, workload, workload_digest, settings, build, skipped,
        device
    }
    preview::Download => Download { agent, what, size_bytes }
}
