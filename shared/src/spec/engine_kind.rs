//! The facts that each engine's adapter declares, so that other code need not know any engine by name.

use super::{
    engine::{
        Abilities, Engine,
        release::{Backend, ReleaseBuild},
    },
    model::{Format, ModelFile},
    settings::Setting,
};
use crate::{base::text::Invalid, fleet::agent::Flavour};

/// One engine. Plans are checked against these facts.
#[derive(Clone, Copy, Debug)]
pub struct EngineKind {
    pub name: &'static str,
    /// Absent if agents cannot start the engine.
    pub private: Option<PrivateKind>,
    /// The settings that a server which already runs can take. Absent if `url` is not supported.
    pub existing: Option<&'static [Setting]>,
    /// The target for which `regatta bench` picks this engine when the user names none.
    pub default_for: Option<DefaultFor>,
}

/// A kind of target of `regatta bench`.
#[derive(Clone, Copy, Debug)]
pub enum DefaultFor {
    /// A model file in this format.
    File(Format),
    /// The bare name of a model in the user's own server. `server_url` says where that server is.
    ModelName { server_url: fn() -> String },
    /// A server that cannot be asked which engine it is.
    AnyServer,
}

/// How an agent gets and starts an engine.
#[derive(Clone, Copy, Debug)]
pub struct PrivateKind {
    pub registry: Registry,
    pub package: &'static str,
    /// The version that this release was tested with.
    pub version: &'static str,
    /// The platforms that have that version.
    pub platforms: &'static [&'static str],
    /// The server program. The build's other programs are in the same folder.
    pub program: &'static str,
    /// Whether the engine can also come from a release archive or a container image.
    pub has_releases: bool,
    pub settings: &'static [Setting],
    pub abilities: Abilities,
    /// Whether the engine moves to RAM, unasked, the layers that do not fit on the GPU.
    pub spills_to_ram: bool,
    pub build: BuildInfo,
}

impl PrivateKind {
    pub fn takes_image(&self) -> bool {
        self.has_releases || self.build.has_images
    }
}

/// What an agent must know of an engine's builds to install, fingerprint and run them.
#[derive(Clone, Copy, Debug)]
pub struct BuildInfo {
    /// The URLs of the engine's own release archives, which every agent allows. A final `*` stands
    /// for any ending.
    pub release_urls: &'static [&'static str],
    /// Whether the engine can come from a container image although it has no release archives.
    pub has_images: bool,
    /// The folder in which the engine's container images keep their programs.
    pub image_folder: &'static str,
    /// How the names of the engine's programs start. It identifies a container's process.
    pub program_prefix: &'static str,
    /// The programs beside the server that rounds also run.
    pub tools: &'static [&'static str],
    /// How the names of the engine's libraries start. Some are loaded only at run time.
    pub library_prefixes: &'static [&'static str],
    /// Prefixes of the environment variables that would change settings without the plan saying so.
    pub hidden_variables: &'static [&'static str],
    /// The Python requirements, and the options of uv, to install together with a version of the package.
    pub extra_requirements: fn(version: &str, Flavour) -> Vec<String>,
    /// Whether the Python package's makers advise PyTorch's own build for the machine's driver.
    pub takes_torch_for_driver: bool,
    /// The argument with which the Python package's program installs its precompiled kernels.
    pub kernels_argument: Option<&'static str>,
    /// Whether the package is a download of several gigabytes.
    pub is_large: bool,
    /// The argument with which the server program prints its version.
    pub version_argument: &'static str,
    /// Whether the engine takes raw prompts although it loads no GGUF.
    pub needs_rendered_input: bool,
    /// Returns the error that a line of the engine's log reports. Absent if the log has no format
    /// of its own.
    pub parse_error: Option<fn(line: &str) -> Option<&str>>,
    /// Whether the engine's programs take a plan's `args`.
    pub takes_args: bool,
    /// Refuses the flags and variables that would undo a guarantee, and the settings that the
    /// engine cannot honour together. Both the plan's parser and the agent call it.
    pub check: fn(&Engine) -> Result<(), Invalid>,
    /// Absent if the engine's project publishes no builds on GitHub.
    pub releases: Option<&'static ReleaseInfo>,
    /// Absent if agents cannot build the engine from source.
    pub cmake: Option<&'static CmakeInfo>,
}

/// The releases that an engine's project publishes on GitHub.
#[derive(Debug)]
pub struct ReleaseInfo {
    /// Such as `ggml-org/llama.cpp`.
    pub repository: &'static str,
    /// The release that a plan gets if it names no build.
    pub tag: &'static str,
    /// An asset that only holds the tag of another release, which has the builds.
    pub tag_asset: Option<&'static str>,
    /// Sorts a release's assets into builds, and leaves out the assets that no agent can use.
    pub builds: fn(assets: &[ModelFile]) -> Vec<ReleaseBuild>,
    /// Whether the package is as fast on a CPU, so that by default only a GPU gets the release.
    pub only_for_gpus: bool,
    /// Whether the build for ROCm needs the machine to have ROCm.
    pub needs_rocm: bool,
    /// The variables without which a build does not use its back end.
    pub variables: &'static [(Backend, &'static str, &'static str)],
    /// The arguments with which the server program only prints, to prove that it runs.
    pub probe: &'static [&'static str],
    /// Whether what that printed leaves it possible that the build can use a GPU.
    pub may_see_gpu: fn(output: &str) -> bool,
}

/// How CMake builds an engine.
#[derive(Debug)]
pub struct CmakeInfo {
    /// The programs to build. They appear in the build's folder `bin`.
    pub targets: &'static [&'static str],
    /// The options of every build, unless the plan gives them other values.
    pub options: &'static [(&'static str, &'static str)],
    /// The option that turns each GPU back end on.
    pub backends: &'static [(Backend, &'static str)],
    /// The option that tells the build which commit it is.
    pub commit_option: &'static str,
    /// The options that only choose among the source's own code. A final `*` stands for any ending.
    pub own_options: &'static [&'static str],
}

impl BuildInfo {
    /// A build with nothing special. An adapter overrides the fields that differ.
    pub const PLAIN: Self = Self {
        release_urls: &[],
        has_images: false,
        image_folder: "/",
        program_prefix: "",
        tools: &[],
        library_prefixes: &[],
        hidden_variables: &[],
        extra_requirements: |_, _| Vec::new(),
        takes_torch_for_driver: false,
        kernels_argument: None,
        is_large: false,
        version_argument: "--version",
        needs_rendered_input: false,
        parse_error: None,
        takes_args: false,
        check: |_| Ok(()),
        releases: None,
        cmake: None,
    };
}

/// Where an engine's package is published.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Registry {
    CondaForge,
    Python,
}
