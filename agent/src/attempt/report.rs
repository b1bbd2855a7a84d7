//! Completes a round's report with the parts that do not depend on how the round was measured: the
//! build, the machine and the warnings.

use regatta_shared::{
    base::warning::{Code, Warning},
    fleet::peaks::{MEASURED, Peak},
    queue::task::Round,
    results::{conditions::Conditions, metrics::Source, report::RoundReport},
    spec::settings::{Setting, Settings, Value, keeps_weights_in_ram},
};
use regatta_sources::blocking;

use super::guard;
use crate::{
    builds::Program,
    engines,
    executor::Workspace,
    monitor::{Observed, Window, remember_bandwidth},
};

/// `program` is absent for a server that already runs.
pub(super) async fn complete(
    workspace: &Workspace,
    round: &Round,
    program: Option<&Program>,
    mut report: RoundReport,
    window: Window,
    mut conditions: Conditions,
) -> anyhow::Result<RoundReport> {
    let is_private = program.is_some();
    if let Some(program) = program {
        report.facts.build = program.build.clone();
        report.facts.version = program.version.clone().or(report.facts.version);
        report.facts.commit = program.commit.clone().or(report.facts.commit);
        report.warnings.extend(program.fallback.clone());
    }
    let observed = workspace.monitor.observed(window, report.facts.is_on_gpu(), &round.device);
    match &observed {
        Some(observed) if is_private => guard::check_device(workspace, &observed.gpus)?,
        Some(_) => {}
        // The engine's own work cannot be told apart from other work.
        None if is_private => conditions.other_cpu_seconds = None,
        // The server may be on another machine, so the conditions of this machine do not apply.
        None => {
            conditions =
                Conditions { slept_seconds: conditions.slept_seconds, ..Conditions::default() }
        }
    }
    let Observed { mut usage, gpus, idle_gpus } = observed.unwrap_or_default();
    if !report.neighbours.is_empty() {
        // These figures cover the whole machine, so they would include the neighbours' work.
        usage.ram_drop_bytes = None;
        if usage.energy_source == Some(Source::CpuPackage) {
            usage.energy_source = None;
            usage.energy_j = None;
        }
    }
    report.usage = usage;
    conditions.gpu_loads.retain(|load| gpus.contains(&load.id));
    report.warnings.extend(conditions.warnings());
    if let Some(monitor) = workspace.monitor.of_phone() {
        report.warnings.extend(monitor.warnings());
    }
    if !gpus.is_empty() && workspace.hardware().has_memory_pools() {
        let message = "NVIDIA's driver keeps the RAM that an engine frees, so peak memory is only \
                       what the driver counts for the engine's processes";
        let advice = "set the module option NVreg_EnableSystemMemoryPools=0, and restart";
        report.warnings.push(Warning::new(Code::MemoryPools, message, advice));
    }
    report.warnings.extend(idle_warning(&idle_gpus));
    report.warnings.extend(settings_warnings(workspace, round, &report));

    report.hardware = workspace.hardware().clone();
    report.shape = round.weights.as_ref().and_then(|weights| weights.shape);
    let has_ceiling = report.shape.is_some_and(|shape| shape.active_bytes.is_some());
    // The bandwidth is measured on this machine, so it is no ceiling for a phone.
    if has_ceiling
        && workspace.phone.is_none()
        && report.facts.is_on_gpu() == Some(false)
        && report.neighbours.is_empty()
        && !conditions.is_busy()
    {
        workspace.stop_processes().await;
        let cache = workspace.cache.clone();
        let mut hardware = report.hardware;
        report.hardware =
            blocking(move || remember_bandwidth(&cache, &mut hardware, false).map(|()| hardware))
                .await?;
    }
    report.gpus = gpus;
    report.peak = peak(&report, &round.engine.settings);
    Ok(report)
}

fn settings_warnings(workspace: &Workspace, round: &Round, report: &RoundReport) -> Vec<Warning> {
    let mut asked = round.engine.settings.clone();
    if round.input.is_some() {
        asked.insert(Setting::Parallel, Value::Number(engines::slots(round).count));
    }
    let mut warnings = [
        round.warnings.clone(),
        engines::engine_warnings(&asked, &report.facts, workspace.hardware()),
    ]
    .concat();
    if Setting::Thinking.flag_in(&asked) == Some(true)
        && round.input.as_ref().is_some_and(|input| input.ignores_thinking)
    {
        let message =
            "the model's template has no switch for thinking, so `thinking` changed nothing";
        warnings.push(Warning::new(Code::SettingChanged, message, "remove the setting"));
    }
    warnings
}

fn idle_warning(idle_gpus: &[String]) -> Option<Warning> {
    let message = format!(
        "the engine kept little or nothing on the GPU {}, which still counts towards energy, cost \
         and throughput per GPU",
        idle_gpus.join(" and ")
    );
    let advice = "give the job fewer `devices`, or split the model with `tensor_parallel`";
    (!idle_gpus.is_empty()).then(|| Warning::new(Code::UnusedGpu, message, advice))
}

/// The hardware peak that bounds the engine's speed. A model that is partly in RAM has none.
fn peak(report: &RoundReport, asked: &Settings) -> Option<Peak> {
    let RoundReport { facts, hardware, gpus, .. } = report;
    if !facts.is_on_gpu()? {
        return Some(Peak {
            bandwidth_gb_s: hardware.memory.bandwidth_gb_s?,
            tflops: None,
            source: MEASURED.to_owned(),
        });
    }
    let layers = Setting::GpuLayers
        .number_in(&facts.settings)
        .zip(report.shape.and_then(|shape| shape.layers));
    let mut settings = asked.clone();
    settings.extend(facts.settings.clone());
    if layers.is_some_and(|(on_gpu, all)| on_gpu < all) || keeps_weights_in_ram(&settings) {
        return None;
    }
    let set = hardware.accelerators.iter().filter(|gpu| gpus.contains(&gpu.id));
    Peak::of_set(set.map(|gpu| gpu.peak.clone()).collect::<Option<_>>()?, &settings)
}
