//! A release that an engine's own project publishes, with a build for each platform and GPU.

use serde::{Deserialize, Serialize};

use crate::{
    base::{digest::Digest, limits::within, text::Invalid},
    fleet::{agent::check_word, hardware::Accelerator},
    spec::model::ModelFile,
};

/// llama.cpp's releases have a dozen builds that Regatta can use.
const MAX_BUILDS: usize = 64;
const MAX_ARCHIVES: usize = 4;
/// The oldest NVIDIA driver for each major version of CUDA, from the toolkit's release notes.
const CUDA_DRIVERS: [(u32, u32); 2] = [(12, 525), (13, 580)];

/// `spec.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub tag: String,
    pub builds: Vec<ReleaseBuild>,
    pub unavailable: Option<String>,
    pub only_for_gpus: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReleaseBuild {
    pub name: String,
    pub platform: String,
    pub backend: Backend,
    pub cuda_major: Option<u32>,
    pub archives: Vec<ModelFile>,
}

keyword! {
    /// What a build computes with.
    pub enum Backend {
        Cpu = "cpu",
        Cuda = "cuda",
        Rocm = "rocm",
        Vulkan = "vulkan",
        Metal = "metal",
        ..
    }
}

impl Backend {
    /// The back ends that can use a job's GPUs, best first.
    pub fn for_gpus(gpus: &[&Accelerator]) -> &'static [Self] {
        let has = |vendor: &str| gpus.iter().any(|gpu| gpu.vendor == vendor);
        match gpus {
            [] => &[Self::Cpu],
            _ if has("nvidia") => &[Self::Cuda],
            _ if has("apple") => &[Self::Metal],
            _ if has("amd") => &[Self::Rocm, Self::Vulkan],
            _ => &[Self::Vulkan],
        }
    }
}

impl Release {
    /// Whether a job on these GPUs should run the release at all.
    pub fn is_meant_for(&self, gpus: &[&Accelerator]) -> bool {
        !self.only_for_gpus || gpus.iter().any(|gpu| gpu.is_faster_than_cpu())
    }

    /// The builds that suit a machine and a job's GPUs, best first.
    pub fn builds_for(&self, platform: &str, gpus: &[&Accelerator]) -> Vec<&ReleaseBuild> {
        if !self.is_meant_for(gpus) {
            return Vec::new();
        }
        let mut backends = Backend::for_gpus(gpus);
        // The builds for Intel Macs and for phones have only the CPU, whatever their GPU.
        if platform == "osx-64" || platform.starts_with("android-") {
            backends = &[Backend::Cpu];
        }
        let driver = gpus
            .iter()
            .find(|gpu| gpu.vendor == "nvidia")
            .and_then(|gpu| gpu.driver.as_deref()?.split('.').next()?.parse::<u32>().ok());
        let rank = |build: &ReleaseBuild| backends.iter().position(|known| *known == build.backend);
        let mut builds: Vec<_> = self
            .builds
            .iter()
            .filter(|build| build.platform == platform && rank(build).is_some())
            .filter(|build| build.runs_on_driver(driver))
            .collect();
        // The oldest CUDA comes first, because each new one drops old cards.
        builds.sort_by_key(|build| (rank(build), build.cuda_major));
        builds
    }

    /// The release with only the builds that results describe. Returns `None` if any of the results
    /// ran another build.
    pub fn narrowed_to(&self, descriptions: &[&str]) -> Option<Self> {
        let is = |build: &ReleaseBuild, description: &str| description.ends_with(&build.identity());
        let mut builds = self.builds.clone();
        builds.retain(|build| descriptions.iter().any(|description| is(build, description)));
        let has = |description: &&str| builds.iter().any(|build| is(build, description));
        let has_all = descriptions.iter().all(has);
        has_all.then(|| Self { tag: self.tag.clone(), builds, ..Self::default() })
    }

    pub fn archives(&self) -> impl Iterator<Item = &ModelFile> {
        self.builds.iter().flat_map(|build| &build.archives)
    }

    pub fn check(&self) -> Result<(), Invalid> {
        check_tag(&self.tag)?;
        within("a release's builds", self.builds.len(), &(0..=MAX_BUILDS))?;
        for build in &self.builds {
            check_word(&build.name)?;
            within("a build's archives", build.archives.len(), &(1..=MAX_ARCHIVES))?;
        }
        if self.archives().any(|archive| archive.url.is_none() || archive.digest.is_none()) {
            return Err(Invalid::new("each archive of a release needs a URL and a digest"));
        }
        self.archives().try_for_each(ModelFile::check)
    }
}

impl ReleaseBuild {
    /// The digest of the build's archive, or of its archives' digests if it has several.
    pub fn digest(&self) -> Digest {
        match &self.archives[..] {
            [only] => only.cache_key(),
            all => Digest::of(all.iter().map(|file| file.cache_key().hex()).collect::<String>()),
        }
    }

    /// How the build's description in a result ends.
    pub fn identity(&self) -> String {
        format!("{}, {}", self.name, self.digest())
    }

    /// A driver or a CUDA that is unknown is given the benefit of the doubt.
    fn runs_on_driver(&self, driver: Option<u32>) -> bool {
        let needed = CUDA_DRIVERS.iter().find(|(major, _)| Some(*major) == self.cuda_major);
        needed.zip(driver).is_none_or(|((_, oldest), driver)| driver >= *oldest)
    }
}

/// A tag becomes part of a URL.
pub fn check_tag(tag: &str) -> Result<(), Invalid> {
    let is_plain = tag.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    if is_plain && tag.starts_with(|c: char| c.is_ascii_alphanumeric()) && tag.len() <= 32 {
        return Ok(());
    }
    Err(Invalid::new("a release is a tag such as \"b11312\" or \"v0.24.0\", or is \"latest\""))
}
