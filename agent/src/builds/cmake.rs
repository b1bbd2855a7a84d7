//! Chooses a build's CMake options, and runs CMake with its progress shown.

use std::{fs, path::Path, time::Duration};

use regatta_shared::{
    fleet::hardware::Accelerator,
    spec::{
        engine::{Variables, release::Backend, source::COMPILING},
        engine_kind::CmakeInfo,
    },
};

use super::{
    tools::{self, Toolchain},
    tree::BUILD_FOLDER,
};
use crate::{
    executor::Workspace,
    process::{Invocation, Process},
};

/// CUDA's kernels take over an hour on a small machine.
const TIMEOUT: Duration = Duration::from_secs(6 * 3_600);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// A generous allowance for one compiler at work on a large C++ or CUDA file.
const BYTES_PER_JOB: u64 = 3 << 29;
/// These would change a build without its result saying so. `SOURCE_DATE_EPOCH` makes ggml leave
/// every instruction set unused. The last two are secrets that a CI job holds.
const HIDDEN: &[&str] = &[
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "CUDAFLAGS",
    "CUDAARCHS",
    "CUDACXX",
    "CUDAHOSTCXX",
    "LDFLAGS",
    "CMAKE_GENERATOR",
    "CMAKE_TOOLCHAIN_FILE",
    "NINJA_STATUS",
    "SOURCE_DATE_EPOCH",
    "GITHUB_TOKEN",
    "GH_TOKEN",
];

/// The engine's usual options, the one for the job's GPUs, and the plan's own. A plan that turns a
/// GPU back end on has made that choice itself.
pub(super) fn options(info: &CmakeInfo, asked: &Variables, gpus: &[&Accelerator]) -> Variables {
    let mut options: Variables =
        info.options.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    if backends(info, asked).is_empty() {
        let can_build = |backend: &&Backend| match backend {
            // Regatta cannot install ROCm, so without it an AMD card gets Vulkan.
            Backend::Rocm => tools::gpu_compiler(Backend::Rocm).is_some(),
            Backend::Vulkan => !cfg!(target_os = "macos"),
            _ => true,
        };
        let best = Backend::for_gpus(gpus).iter().find(can_build);
        let option = info.backends.iter().find(|(backend, _)| Some(backend) == best);
        options.extend(option.map(|(_, name)| (name.to_string(), "ON".to_owned())));
    }
    options.extend(asked.clone());
    options
}

/// The GPU back ends that the options turn on.
pub(super) fn backends(info: &CmakeInfo, options: &Variables) -> Vec<Backend> {
    let is_on = |value: &String| ["ON", "1", "YES", "Y", "TRUE"].contains(&&*value.to_uppercase());
    let on = info.backends.iter().filter(|(_, name)| options.get(*name).is_some_and(is_on));
    on.map(|(backend, _)| *backend).collect()
}

pub(super) fn flags(options: &Variables) -> Vec<String> {
    options.iter().map(|(name, value)| format!("-D{name}={value}")).collect()
}

/// One build in a source tree.
pub(super) struct Cmake<'a> {
    pub(super) workspace: &'a Workspace,
    pub(super) toolchain: &'a Toolchain,
    pub(super) cmake: &'a Path,
    pub(super) ninja: &'a Path,
    pub(super) tree: &'a Path,
}

impl Cmake<'_> {
    /// Leaves the programs in `bin` within the build's folder. `subject` names the build in progress.
    pub(super) async fn build(
        &self,
        subject: &str,
        options: &Variables,
        targets: &[&str],
    ) -> anyhow::Result<()> {
        // The objects of the last commit are reused, but not its settings, as a commit may change an
        // option's default, and not its libraries, which a program might load.
        let build = self.tree.join(BUILD_FOLDER);
        let _ = fs::remove_file(build.join("CMakeCache.txt"));
        let _ = fs::remove_dir_all(build.join("bin"));

        self.workspace.progress.phase(format!("configuring {subject}"));
        let configure = self.command()?.args(["-S", ".", "-B", BUILD_FOLDER, "-G", "Ninja"]);
        self.run(configure.args(flags(options)).args(self.placement_flags()), subject).await?;
        let jobs = self.jobs().to_string();
        let compile =
            self.command()?.args(["--build", BUILD_FOLDER, "--parallel", &jobs, "--target"]);
        self.run(compile.args(targets), subject).await
    }

    /// The programs are copied out of the tree, and must then load the libraries beside them. By
    /// default they would load those in the tree, which belong to whichever commit was built last.
    fn placement_flags(&self) -> Vec<String> {
        let mut libraries =
            if cfg!(target_os = "macos") { "@loader_path" } else { "$ORIGIN" }.to_owned();
        let mut flags = vec![format!("-DCMAKE_MAKE_PROGRAM={}", self.ninja.display())];
        if let Some(prefix) = &self.toolchain.prefix {
            libraries += &format!(";{}/lib", prefix.display());
            flags.push(format!("-DCMAKE_PREFIX_PATH={}", prefix.display()));
        }
        flags.push(format!("-DCMAKE_INSTALL_RPATH={libraries}"));
        flags.push("-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON".to_owned());
        flags.push("-DCMAKE_INSTALL_RPATH_USE_LINK_PATH=ON".to_owned());
        flags
    }

    fn jobs(&self) -> u64 {
        let hardware = self.workspace.hardware();
        let cores: u64 = regatta_host::usable_cores().unwrap_or(1).into();
        let limits = [hardware.memory.available_bytes, hardware.container.memory_limit_bytes];
        let memory = limits.into_iter().flatten().min();
        memory.map_or(cores, |bytes| (bytes / BYTES_PER_JOB).clamp(1, cores))
    }

    fn command(&self) -> anyhow::Result<Invocation> {
        let cmake = Invocation::new(self.cmake)
            .hide(HIDDEN)
            .env("PATH", self.toolchain.search_path()?)
            // Otherwise the build would name the commit of any repository that holds the cache.
            .env("GIT_CEILING_DIRECTORIES", self.tree.parent().unwrap_or(self.tree));
        Ok(Invocation { folder: Some(self.tree.to_owned()), parse_error, ..cmake })
    }

    async fn run(&self, command: Invocation, subject: &str) -> anyhow::Result<()> {
        let process = Process::spawn(command)?;
        let ended = self.wait(&process, subject).await;
        if ended.is_err() {
            process.stop().await;
            self.workspace.keep_log(process);
        }
        ended
    }

    async fn wait(&self, process: &Process, subject: &str) -> anyhow::Result<()> {
        let mut ended = std::pin::pin!(process.wait(TIMEOUT));
        loop {
            if let Ok(outcome) = tokio::time::timeout(PROGRESS_INTERVAL, &mut ended).await {
                return outcome;
            }
            if let Some((done, total)) = process.log().lines().rev().find_map(parse_progress) {
                self.workspace.progress.counting(format!("{COMPILING} {subject}"), total);
                self.workspace.progress.done(done);
            }
        }
    }
}

/// Ninja starts each step's line with `[12/345]`.
fn parse_progress(line: &str) -> Option<(u64, u64)> {
    let (done, total) = line.strip_prefix('[')?.split_once(']')?.0.split_once('/')?;
    done.parse().ok().zip(total.parse().ok())
}

/// Ninja repeats a failed command, whose flags and file names often hold the word "error".
fn parse_error(line: &str) -> Option<&str> {
    let signs = ["error: ", "CMake Error", "undefined reference"];
    signs.iter().any(|sign| line.contains(sign)).then_some(line)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::failure_cause;

    const INFO: CmakeInfo = CmakeInfo {
        targets: &[],
        options: &[("NATIVE", "ON")],
        backends: &[(Backend::Cuda, "CUDA"), (Backend::Vulkan, "VULKAN")],
        commit_option: "",
        own_options: &[],
    };

    #[test]
    fn the_gpu_s_back_end_is_built_unless_the_plan_chooses() {
        for (vendor, asked, expected) in [
            (None, None, "-DNATIVE=ON"),
            (None, Some(("NATIVE", "OFF")), "-DNATIVE=OFF"),
            (Some("nvidia"), None, "-DCUDA=ON -DNATIVE=ON"),
            (Some("apple"), None, "-DNATIVE=ON"),
            (Some("nvidia"), Some(("VULKAN", "1")), "-DNATIVE=ON -DVULKAN=1"),
            (Some("nvidia"), Some(("CUDA", "OFF")), "-DCUDA=OFF -DNATIVE=ON"),
        ] {
            let gpu =
                vendor.map(|vendor| Accelerator { vendor: vendor.into(), ..Default::default() });
            let asked =
                Variables::from_iter(asked.map(|(name, value)| (name.into(), value.into())));
            assert_eq!(flags(&options(&INFO, &asked, &Vec::from_iter(&gpu))).join(" "), expected);
        }
    }

    #[test]
    fn the_compiler_s_message_is_the_cause_and_the_last_step_is_the_progress() {
        let log = "[1/9] Building error.cpp.o\n[2/9] Building a.cpp.o\nFAILED: a.cpp.o\n\
                   c++ -Werror=return-type a.cpp\na.cpp:1:1: error: expected ';'\nninja: stopped\n";
        assert_eq!(failure_cause(log, parse_error), "a.cpp:1:1: error: expected ';'");
        assert_eq!(log.lines().rev().find_map(parse_progress), Some((2, 9)));
    }
}
