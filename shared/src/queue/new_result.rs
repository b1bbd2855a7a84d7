//! The result that a job has before it has measured anything.

use super::jobs::Job;
use crate::{
    fleet::hardware::Hardware,
    results::{
        result::{JobResult, job_id},
        status::Status,
        stopping::Stopping,
        tally::Tally,
    },
    spec::{model::quantization_in, run::RunSpec},
};

impl JobResult {
    pub fn new(run: &str, number: usize, spec: &RunSpec, job: &Job, hardware: Hardware) -> Self {
        let model = &spec.models[job.model];
        let engine = &job.engine;
        let workload = &spec.workloads[job.workload];
        let source = job.source.map(|position| &model.sources[position]);
        let quantization = source.and_then(|source| {
            let converted = model.conversion_for(engine, source).map(str::to_owned);
            converted.or_else(|| quantization_in(&source.files.first()?.name))
        });
        let mut result = Self {
            run: run.to_owned(),
            job: job_id(run, number),
            agent: job.agent.clone(),
            partners: job.partners.clone(),
            model: model.name.clone(),
            engine: engine.kind.clone(),
            engine_label: engine.label.clone(),
            workload: workload.name.clone(),
            workload_digest: workload.digest(),
            settings: engine.settings.clone(),
            status: if job.skipped.is_some() { Status::Skipped } else { Status::Queued },
            reason: job.skipped.clone(),
            model_origin: source.map(|source| source.origin.clone()),
            workload_spec: Some(workload.clone()),
            hardware: Some(hardware),
            env: engine.env.clone(),
            args: engine.args.clone(),
            device: job.device.clone(),
            quantization,
            stopping: job.auto_rounds(spec).map(|auto| Stopping::planned(auto, spec.rounds)),
            ..Self::default()
        };
        // Every metric is there from the start, as unknown, so that the JSON has one shape.
        Tally::new(workload.clone()).finish(&mut result);
        result
    }
}
