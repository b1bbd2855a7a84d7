//! What one attempt works with: a scratch folder, devices, processes, a monitor and a fetcher.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::ensure;
use regatta_host::Host;
use regatta_shared::{
    fleet::{
        devices::Devices,
        hardware::{Accelerator, Hardware},
    },
    spec::model::ModelFile,
};
use regatta_sources::{
    Cache,
    download::{CoordinatorFiles, Fetcher},
    progress::Reporter,
};
use tempfile::TempDir;

use super::{
    Executor, LocalFile,
    local::LocalExecutor,
    machine_monitor::MachineMonitor,
    phone::{Phone, PhoneExecutor, PhoneMonitor},
};
use crate::{
    monitor::{MemoryLimits, Monitor},
    process::{Invocation, Process, QUERY_TIMEOUT},
    sync::{Shared, locked},
};

/// Choosing a pre-tokenizer starts up to 26 servers. The last few logs show how that ended.
const MAX_LOGS: usize = 4;

pub(crate) struct Workspace {
    pub(crate) cache: Cache,
    pub(crate) progress: Reporter,
    processes: Mutex<Vec<Arc<Process>>>,
    pub(crate) monitor: MachineMonitor,
    pub(super) local: Arc<LocalExecutor>,
    /// Set if the attempt measures a phone. Its engine's programs then run there.
    pub(crate) phone: Option<Arc<PhoneExecutor>>,
    devices: Devices,
    coordinator: Box<dyn CoordinatorFiles + Send>,
    /// This field is last, so that the folder is removed only after the processes have gone.
    folder: TempDir,
}

/// The share of the machine that a workspace gets.
pub(crate) struct Resources {
    pub(crate) cache: Cache,
    pub(crate) folder: TempDir,
    /// The phone that the attempt measures, which `hardware` then describes.
    pub(crate) phone: Option<Phone>,
    pub(crate) hardware: Hardware,
    pub(crate) devices: Devices,
    /// Whether any GPU is off limits. If none is, the owner's own device variables stay in effect.
    pub(crate) is_confined: bool,
    pub(crate) limits: MemoryLimits,
    /// The process ids of all engines that run side by side. They do not count as other work.
    pub(crate) all_engines: Shared<Vec<u32>>,
}

impl Workspace {
    pub(crate) async fn open(
        resources: Resources,
        coordinator: Box<dyn CoordinatorFiles + Send>,
        progress: Reporter,
    ) -> std::io::Result<Self> {
        let Resources { cache, folder, phone, hardware, devices, is_confined, limits, all_engines } =
            resources;
        let gpus = allowed_gpus(&hardware, &devices);
        let gpu_ids = gpus.iter().map(|gpu| gpu.id.clone()).collect();
        let local = Arc::new(LocalExecutor {
            folder: folder.path().to_owned(),
            hardware: hardware.clone(),
            device_variables: if is_confined {
                Host::this().pin(&hardware, &gpus)
            } else {
                Vec::new()
            },
        });
        let monitor = match phone.clone() {
            Some(phone) => MachineMonitor::Phone(PhoneMonitor::start(phone, limits).await),
            None => {
                let executor = local.clone();
                let sensors = move || Host::this().sensors(&executor.hardware);
                let monitor = Monitor::start(hardware, gpu_ids, sensors, limits, all_engines);
                MachineMonitor::Host(monitor.await?)
            }
        };
        let phone = phone.map(|phone| Arc::new(PhoneExecutor::new(phone, progress.clone())));
        let processes = Mutex::default();
        Ok(Self { cache, progress, processes, monitor, local, phone, devices, coordinator, folder })
    }

    /// The machine as it was when the attempt began.
    pub(crate) fn hardware(&self) -> &Hardware {
        &self.local.hardware
    }

    /// The cores that the engine may use, if it runs on this machine and the system says.
    pub(crate) fn usable_cores(&self) -> Option<u32> {
        regatta_host::usable_cores().filter(|_| self.phone.is_none())
    }

    /// The GPUs that the engine may use.
    pub(crate) fn gpus(&self) -> Vec<&Accelerator> {
        allowed_gpus(self.hardware(), &self.devices)
    }

    /// Whether some GPU of the machine may be off limits.
    pub(crate) fn is_confined(&self) -> bool {
        !self.local.device_variables.is_empty()
    }

    /// The scratch folder. The agent's own files in it start with a dot, which no model's file does.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The executor for every build that does not bring its own, as a container image does.
    pub(crate) fn executor(&self) -> Arc<dyn Executor> {
        self.local.clone()
    }

    pub(crate) fn fetcher(&self) -> Fetcher<'_> {
        Fetcher {
            cache: &self.cache,
            coordinator: Some(&*self.coordinator),
            progress: &self.progress,
        }
    }

    /// Gets a model's files into the cache. The list that it returns is never empty.
    pub(crate) async fn fetch_files(&self, files: &[ModelFile]) -> anyhow::Result<Vec<LocalFile>> {
        ensure!(!files.is_empty(), "the model has no files");
        let mut fetched = Vec::new();
        for file in files {
            let offline_fix = "copy the file here and give its path as the model's `source`";
            let (path, digest) = self.fetcher().fetch(file, offline_fix).await?;
            fetched.push(LocalFile { name: file.name.clone(), path, digest });
        }
        Ok(fetched)
    }

    /// Starts the program that the monitor is to watch, and that [`Self::close`] stops.
    pub(crate) async fn spawn(
        &self,
        executor: &Arc<dyn Executor>,
        command: Invocation,
        port: Option<u16>,
    ) -> anyhow::Result<Arc<Process>> {
        let process = Arc::new(executor.spawn(command, port).await?);
        self.keep(process.clone());
        self.monitor.watch(process.clone());

        let monitor = self.monitor.clone();
        let executor = executor.clone();
        let spawned = process.clone();
        tokio::spawn(async move {
            if let Some(id) = executor.worker_id(&spawned).await {
                monitor.follow(vec![id]);
            }
        });
        Ok(process)
    }

    /// Runs a program to its end and returns its output. If it fails, the attempt's log shows it.
    pub(crate) async fn output_of(
        &self,
        executor: &Arc<dyn Executor>,
        command: Invocation,
    ) -> anyhow::Result<String> {
        let process = executor.spawn(command, None).await?;
        if let Err(error) = process.wait(QUERY_TIMEOUT).await {
            self.keep_log(process);
            return Err(error);
        }
        Ok(process.log())
    }

    /// Adds the output of a program that is not an engine to the attempt's log.
    pub(crate) fn keep_log(&self, process: Process) {
        self.keep(Arc::new(process));
    }

    /// An engine that is started for each prompt would leave thousands of ended processes.
    fn keep(&self, process: Arc<Process>) {
        let mut processes = locked(&self.processes);
        processes.push(process);
        if processes.len() > MAX_LOGS && !processes[0].is_running() {
            processes.remove(0);
        }
    }

    pub(crate) async fn stop_processes(&self) {
        let processes = locked(&self.processes).clone();
        for process in processes {
            process.stop().await;
        }
    }

    /// Stops whatever still runs, removes the scratch folder, and returns the log.
    pub(crate) async fn close(self) -> String {
        self.progress.phase("stopping");
        self.stop_processes().await;
        if let Some(executor) = &self.phone {
            // If the link has dropped, the phone is reset when it comes back.
            let _ = executor.phone().reset().await;
        }
        self.log()
    }

    /// The command line and the output of each of the last 4 processes.
    pub(crate) fn log(&self) -> String {
        let processes = locked(&self.processes);
        let log: String = processes[processes.len().saturating_sub(MAX_LOGS)..]
            .iter()
            .map(|process| format!("$ {}\n{}", process.command_line(), process.log()))
            .collect();
        log.replace(&format!("{}/", self.folder().display()), "")
    }
}

fn allowed_gpus<'a>(hardware: &'a Hardware, devices: &Devices) -> Vec<&'a Accelerator> {
    hardware.gpus().filter(|gpu| devices.allows(&gpu.id)).collect()
}
