//! Ollama's own releases, which have the GPU libraries that conda-forge's package lacks.

use regatta_shared::spec::{
    engine::release::{Backend, ReleaseBuild},
    engine_kind::ReleaseInfo,
    model::ModelFile,
};

pub(super) const RELEASES: ReleaseInfo = ReleaseInfo {
    repository: "ollama/ollama",
    tag: "v0.24.0",
    tag_asset: None,
    builds,
    only_for_gpus: true,
    needs_rocm: false,
    variables: &[(Backend::Vulkan, "OLLAMA_VULKAN", "1")],
    // `--version` would call the user's own server.
    probe: &["--help"],
    // Only a running server looks for GPUs. The adapter fails a round in which it finds none.
    may_see_gpu: |_| true,
};

/// For each platform, the name of the archive with the program, and the back ends that it holds.
const ARCHIVES: [(&str, &str, &[Backend]); 4] = [
    ("linux-64", "linux-amd64", &[Backend::Cuda, Backend::Vulkan, Backend::Cpu]),
    ("linux-aarch64", "linux-arm64", &[Backend::Cuda, Backend::Cpu]),
    ("osx-arm64", "darwin", &[Backend::Metal]),
    ("osx-64", "darwin", &[Backend::Cpu]),
];

fn builds(assets: &[ModelFile]) -> Vec<ReleaseBuild> {
    let find = |name: &str| {
        let names = ["tar.zst", "tgz"].map(|extension| format!("ollama-{name}.{extension}"));
        assets.iter().find(|asset| names.contains(&asset.name)).cloned()
    };
    let mut builds = Vec::new();
    for (platform, name, backends) in ARCHIVES {
        let Some(main) = find(name) else { continue };
        let build = |backend: Backend, archives| ReleaseBuild {
            name: format!("{name}-{backend}"),
            platform: platform.to_owned(),
            backend,
            cuda_major: None,
            archives,
        };
        builds.extend(backends.iter().map(|backend| build(*backend, vec![main.clone()])));
        builds.extend(
            find(&format!("{name}-rocm")).map(|rocm| build(Backend::Rocm, vec![main, rocm])),
        );
    }
    builds
}

#[cfg(test)]
mod tests {
    use regatta_shared::{fleet::hardware::Accelerator, spec::engine::release::Release};

    use super::*;

    #[test]
    fn only_a_gpu_that_is_worth_using_gets_the_release_by_default() {
        let assets =
            ["linux-amd64.tar.zst", "linux-amd64-rocm.tar.zst", "windows-amd64.zip"].map(|name| {
                ModelFile {
                    name: format!("ollama-{name}"),
                    size_bytes: None,
                    digest: None,
                    url: None,
                }
            });
        let release =
            Release { builds: builds(&assets), only_for_gpus: true, ..Release::default() };
        let archives = |vendor: &str, unified_memory| {
            let gpu =
                Accelerator { vendor: vendor.into(), unified_memory, ..Accelerator::default() };
            let builds = release.builds_for("linux-64", &[&gpu]);
            Vec::from_iter(builds.iter().map(|build| build.archives.len()))
        };
        assert_eq!(archives("nvidia", false), [1]);
        assert_eq!(archives("amd", false), [2, 1]);
        assert!(archives("intel", true).is_empty());
        assert!(release.builds_for("linux-64", &[]).is_empty());
    }
}
