//! What a run would do, worked out from what its agents last reported.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    base::digest::Digest,
    fleet::{
        agent::{Agent, Build},
        devices::Devices,
    },
    queue::{capabilities, jobs::Job},
    spec::{
        engine::{Launch, release::ReleaseBuild},
        model::{Format, ModelSource},
        run::RunSpec,
        settings::Settings,
    },
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Preview {
    pub jobs: Vec<JobPreview>,
    pub downloads: Vec<Download>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobPreview {
    pub agent: String,
    pub device: Devices,
    pub model: String,
    pub engine: String,
    pub engine_label: String,
    pub workload: String,
    pub workload_digest: Digest,
    pub settings: Settings,
    pub build: Option<String>,
    pub skipped: Option<String>,
    pub partners: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Download {
    /// Absent if only the agent that prepares the model needs the download, and that may be any agent.
    pub agent: Option<String>,
    pub what: String,
    pub size_bytes: Option<u64>,
}

impl Preview {
    pub fn new(spec: &RunSpec, jobs: &[Job], agents: &[&Agent]) -> Self {
        let agents_by_name: BTreeMap<_, _> =
            agents.iter().map(|agent| (&agent.name, *agent)).collect();
        let mut downloads = DownloadList::new(spec, agents.len());
        let mut previews = Vec::with_capacity(jobs.len());
        for job in jobs {
            let Some(agent) = agents_by_name.get(&job.agent) else { continue };
            previews.push(JobPreview::new(spec, job, agent));
            downloads.add_job(job, agent);
        }
        Self { jobs: previews, downloads: downloads.in_order }
    }
}

impl JobPreview {
    fn new(spec: &RunSpec, job: &Job, agent: &Agent) -> Self {
        let engine = &job.engine;
        let workload = &spec.workloads[job.workload];
        Self {
            agent: job.agent.clone(),
            device: job.device.clone(),
            model: spec.models[job.model].name.clone(),
            engine: engine.kind.clone(),
            engine_label: engine.label.clone(),
            workload: workload.name.clone(),
            workload_digest: workload.digest(),
            settings: engine.settings.clone(),
            build: if job.skipped.is_none() { build_on(agent, job) } else { None },
            skipped: job.skipped.clone(),
            partners: job.partners.clone(),
        }
    }
}

/// Collects a run's downloads, each once, in the order in which its jobs need them.
struct DownloadList<'a> {
    spec: &'a RunSpec,
    engine_kinds: BTreeSet<&'a str>,
    has_one_agent: bool,
    in_order: Vec<Download>,
    listed: BTreeSet<Download>,
}

impl<'a> DownloadList<'a> {
    fn new(spec: &'a RunSpec, agent_count: usize) -> Self {
        Self {
            spec,
            engine_kinds: spec.engines.iter().map(|engine| engine.kind.as_str()).collect(),
            has_one_agent: agent_count == 1,
            in_order: Vec::new(),
            listed: BTreeSet::new(),
        }
    }

    fn add_job(&mut self, job: &Job, agent: &Agent) {
        let Some(source) = job.source else { return };
        let model = &self.spec.models[job.model];
        let source = &model.sources[source];
        let engine = &job.engine;
        let inventory = &agent.inventory;
        let runner = Some(agent.name.as_str());
        let preparer = if self.has_one_agent { runner } else { None };
        let from_release = release_build(agent, job);
        for archive in from_release.iter().flat_map(|(_, build)| &build.archives) {
            if !inventory.cached.contains(&archive.cache_key()) {
                self.add(runner, archive.name.clone(), archive.size_bytes);
            }
        }
        match &engine.launch {
            Launch::Source(source) => {
                let what = format!(
                    "{} of {}, unless it has built it",
                    source.revision(),
                    source.repository
                );
                self.add(runner, what, None)
            }
            Launch::Package { version, .. } if from_release.is_none() => {
                let build = Build { engine: engine.kind.clone(), version: version.clone() };
                self.add_package(runner, agent, &build);
            }
            Launch::Archive { url, digest } if !inventory.cached.contains(digest) => {
                self.add(runner, url.clone(), None)
            }
            Launch::Image { reference } => {
                self.add(runner, format!("the image {reference}, unless it has it"), None)
            }
            _ => {}
        }
        if let Some(draft) = engine.draft_model() {
            self.add_files(runner, agent, draft);
        }
        let needs_renderer = engine.abilities.format == Some(Format::Gguf);
        if needs_renderer && !self.engine_kinds.contains(inventory.renderer.engine.as_str()) {
            self.add_package(preparer, agent, &inventory.renderer);
        }
        match model.conversion_for(engine, source) {
            None => self.add_files(runner, agent, source),
            Some(quantize) if inventory.cached.contains(&source.conversion_key(quantize)) => {}
            Some(quantize) => {
                self.add_files(preparer, agent, source);
                for build in &inventory.converters {
                    self.add_package(preparer, agent, build);
                }
                if !self.has_one_agent {
                    let what = format!("{} as {quantize}, from the coordinator", model.name);
                    self.add(runner, what, None);
                }
            }
        }
    }

    fn add_package(&mut self, downloader: Option<&str>, agent: &Agent, build: &Build) {
        if !agent.inventory.packages.contains(build) {
            self.add(downloader, build.to_string(), None);
        }
    }

    fn add_files(&mut self, downloader: Option<&str>, agent: &Agent, source: &ModelSource) {
        let mut missing = source.clone();
        missing.files.retain(|file| !agent.inventory.cached.contains(&file.cache_key()));
        if !missing.files.is_empty() {
            self.add(downloader, source.origin.clone(), missing.size_bytes());
        }
    }

    fn add(&mut self, downloader: Option<&str>, what: String, size_bytes: Option<u64>) {
        let download = Download { agent: downloader.map(str::to_owned), what, size_bytes };
        if self.listed.insert(download.clone()) {
            self.in_order.push(download);
        }
    }
}

/// The release's tag and the build that the agent would try first, if the job runs a release.
fn release_build<'a>(agent: &Agent, job: &'a Job) -> Option<(&'a str, &'a ReleaseBuild)> {
    let release = match &job.engine.launch {
        Launch::Release(release) => release,
        _ if capabilities::knows_releases(agent, &job.engine) => {
            job.engine.preferred_release.as_ref()?
        }
        _ => return None,
    };
    let gpus: Vec<_> = agent.hardware.gpus().filter(|gpu| job.device.allows(&gpu.id)).collect();
    let build = release.builds_for(&agent.inventory.platform, &gpus).into_iter().next()?;
    Some((&release.tag, build))
}

/// Describes the build of the engine that the agent would run.
fn build_on(agent: &Agent, job: &Job) -> Option<String> {
    if let Some((tag, build)) = release_build(agent, job) {
        return Some(format!("{tag} ({})", build.name));
    }
    let engine = &job.engine;
    let inventory = &agent.inventory;
    match &engine.launch {
        Launch::Existing { url, .. } => Some(url.clone()),
        Launch::Package { version, .. } => {
            Some(format!("{version} ({}, {})", inventory.flavour, inventory.platform))
        }
        Launch::Registered { name } => Some(format!("{name} (the agent's own)")),
        Launch::Archive { url, .. } => url.rsplit('/').next().map(str::to_owned),
        Launch::Image { reference } => Some(reference.clone()),
        Launch::Release(release) => Some(release.tag.clone()),
        Launch::Source(source) => Some(format!("{} (from source)", source.revision())),
        Launch::Installed => {
            let build = inventory.installed.iter().find(|build| build.engine == engine.kind)?;
            Some(format!("{} (on the PATH)", build.version))
        }
    }
}
