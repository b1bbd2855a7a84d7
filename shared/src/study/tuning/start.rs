//! Checks that a spec can be tuned, and turns it into the screening run.

use super::{Outcome, Tuning};
use crate::{
    base::{
        limits::{self, within},
        text::Invalid,
    },
    compare::Options,
    fleet::agent::Agent,
    results::metrics::Metric,
    spec::{
        canary::{Canary, Case, Depth},
        engine::Engine,
        run::RunSpec,
        settings::{Setting, gpus_needed},
    },
    study::NewRun,
};

/// With 2% of noise between rounds, 10 rounds find a gain of 5% nineteen times in twenty.
const DEFAULT_DEEP_ROUNDS: u32 = 10;

impl Tuning {
    /// Returns a new tuning and its first run. `agents` are those that the spec selects.
    pub fn start(
        mut spec: RunSpec,
        agents: &[&Agent],
        options: Options,
        deep_rounds: Option<u32>,
        tier: Depth,
    ) -> Result<(Self, NewRun), Invalid> {
        let ([model], [workload]) = (&spec.models[..], &mut spec.workloads[..]) else {
            return Err(Invalid::new(
                "a tuning has one model and one workload; sweep only the engine",
            ));
        };
        let [agent] = agents else {
            return Err(Invalid::new(
                "a tuning is for one machine; choose it with --set agents=NAME",
            ));
        };
        let metric = options.metric().unwrap_or(Metric::default_for(workload));
        if workload.info().graded || metric == Metric::Accuracy {
            return Err(Invalid::new(
                "a tuning measures speed, not accuracy; its canary checks the answers",
            ));
        }
        if !metric.applies_to(workload.info()) {
            return Err(Invalid(format!("this workload has no {metric}; choose another --metric")));
        }
        let deep_rounds = deep_rounds.unwrap_or(DEFAULT_DEEP_ROUNDS);
        within("rounds a side", deep_rounds, &(2..=*limits::ROUNDS.end()))?;
        // A model for embeddings or rerank cannot answer the canary's questions.
        if spec.canary.is_none() && workload.info().generates() {
            spec.canary = Some(Canary { repeats: tier.repeats(), cases: Case::builtin() });
        }
        let trim_prompts = tier == Depth::Viability && workload.sessions().is_some();
        if tier == Depth::Viability {
            if let Some(canary) = &mut spec.canary {
                canary.repeats = canary.repeats.min(tier.repeats());
            }
            spec.rounds = 1;
            spec.remeasure = 0;
            // A trace has no streams, and may need all of its rows to reach its peak.
            if workload.trace().is_none() {
                *workload = workload.clone().with_entries(workload.streams());
            }
        } else if spec.rounds > 1 {
            // Use an even number of rounds (A B, B A), so that drift affects all candidates equally.
            spec.rounds = spec.rounds.next_multiple_of(2);
        }
        let tuning = Self {
            run: String::new(),
            deep_run: None,
            name: spec.name.clone(),
            created_ms: 0,
            agent: agent.name.clone(),
            model: model.name.clone(),
            workload: workload.name.clone(),
            metric,
            min_gain: options.margin(),
            rounds: deep_rounds,
            tier,
            outcome: Outcome::Running,
            summary: "screening".to_owned(),
            trials: Vec::new(),
            command: None,
        };
        spread_over_gpus(&mut spec, agent);
        spec.agents = vec![agent.name.parse()?];
        Ok((tuning, NewRun { spec, trim_prompts }))
    }
}

/// Shares the candidates out among the plan's devices. If the plan names none, it uses every GPU
/// of the same model as the machine's first.
fn spread_over_gpus(spec: &mut RunSpec, agent: &Agent) {
    let uses_one_gpu = |engine: Engine| {
        engine.launch.url().is_none()
            && Setting::GpuLayers.number_in(&engine.settings) != Some(0)
            && Setting::Backend.word_in(&engine.settings) != Some("cpu")
            && gpus_needed(&engine.settings).is_none_or(|gpus| gpus == 1)
    };
    let gpus: Vec<_> = agent.hardware.gpus().collect();
    let identical: Vec<_> =
        gpus.iter().filter(|gpu| gpu.name == gpus[0].name).map(|gpu| gpu.id.clone()).collect();
    let all_use_gpu = spec.engines.iter().map(|engine| engine.on(agent)).all(uses_one_gpu);
    if spec.devices.is_empty() && identical.len() > 1 && all_use_gpu {
        spec.devices = identical;
        spec.side_by_side = true;
    }
    spec.spread = true;
}
