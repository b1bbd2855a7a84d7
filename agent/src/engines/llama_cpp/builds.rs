//! llama.cpp's own releases, and how CMake builds it.

use regatta_shared::spec::{
    engine::release::{Backend, ReleaseBuild},
    engine_kind::{CmakeInfo, ReleaseInfo},
    model::ModelFile,
};

pub(super) const RELEASES: ReleaseInfo = ReleaseInfo {
    repository: "ggml-org/llama.cpp",
    tag: "b11312",
    tag_asset: Some("nightly-tag.txt"),
    builds,
    only_for_gpus: false,
    needs_rocm: true,
    variables: &[],
    probe: &["--list-devices"],
    may_see_gpu: |listing| {
        let prefixes = ["CUDA", "ROCm", "Vulkan", "MTL", "Metal"];
        let is_gpu = |line: &str| prefixes.iter().any(|name| line.trim_start().starts_with(name));
        listing.lines().any(|line| line.ends_with(" MiB free)") && is_gpu(line))
    },
};

pub(super) const CMAKE: CmakeInfo = CmakeInfo {
    targets: &["llama-server", "llama-bench"],
    options: &[
        ("CMAKE_BUILD_TYPE", "Release"),
        ("GGML_NATIVE", "ON"),
        ("LLAMA_BUILD_EXAMPLES", "OFF"),
        // The number counts commits, which a copy of one commit cannot do.
        ("LLAMA_BUILD_NUMBER", "0"),
        ("LLAMA_BUILD_TESTS", "OFF"),
        // These three would need libraries or a download, for what no round uses.
        ("LLAMA_CURL", "OFF"),
        ("LLAMA_OPENSSL", "OFF"),
        ("LLAMA_USE_PREBUILT_UI", "OFF"),
    ],
    backends: &[
        (Backend::Cuda, "GGML_CUDA"),
        (Backend::Rocm, "GGML_HIP"),
        (Backend::Vulkan, "GGML_VULKAN"),
        (Backend::Metal, "GGML_METAL"),
    ],
    commit_option: "LLAMA_BUILD_COMMIT",
    own_options: &[
        "GGML_*",
        "LLAMA_*",
        "CMAKE_BUILD_TYPE",
        "CMAKE_CUDA_ARCHITECTURES",
        "GPU_TARGETS",
    ],
};

fn builds(assets: &[ModelFile]) -> Vec<ReleaseBuild> {
    assets.iter().filter_map(|asset| build(asset, assets)).collect()
}

/// Reads a name such as `llama-b11312-bin-ubuntu-cuda-12.8-x64.tar.gz`. Toolkits' versions change
/// from release to release, and releases before December 2025 have .zip files.
fn build(asset: &ModelFile, all: &[ModelFile]) -> Option<ReleaseBuild> {
    let (_, name) = asset.name.strip_prefix("llama-")?.split_once("-bin-")?;
    let name = name.strip_suffix(".tar.gz").or(name.strip_suffix(".zip"))?;
    let words: Vec<_> = name.split('-').collect();
    let [system, ref toolkit @ .., architecture] = words[..] else { return None };
    let platform = match (system, architecture) {
        ("ubuntu", "x64") => "linux-64",
        ("ubuntu", "arm64") => "linux-aarch64",
        ("android", "arm64") => "android-arm64",
        ("macos", "x64") => "osx-64",
        ("macos", "arm64") => "osx-arm64",
        _ => return None,
    };
    let mut archives = vec![asset.clone()];
    let mut cuda_major = None;
    let backend = match toolkit {
        [] if platform == "osx-arm64" => Backend::Metal,
        [] => Backend::Cpu,
        ["vulkan"] => Backend::Vulkan,
        ["rocm", _] => Backend::Rocm,
        ["cuda", version] => {
            let libraries = format!("cudart-{}", asset.name);
            archives.push(all.iter().find(|other| other.name == libraries)?.clone());
            cuda_major = Some(version.split('.').next()?.parse().ok()?);
            Backend::Cuda
        }
        _ => return None,
    };
    Some(ReleaseBuild {
        name: name.into(),
        platform: platform.into(),
        backend,
        cuda_major,
        archives,
    })
}

#[cfg(test)]
mod tests {
    use regatta_shared::{fleet::hardware::Accelerator, spec::engine::release::Release};

    use super::*;

    const NAMES: &str = "ubuntu-x64 ubuntu-arm64 ubuntu-s390x ubuntu-vulkan-x64 ubuntu-cuda-13.4-x64 \
        ubuntu-cuda-12.8-x64 ubuntu-cuda-13.4-arm64 ubuntu-rocm-10.0-x64 ubuntu-sycl-fp16-x64 \
        ubuntu-openvino-2026.2-x64 macos-arm64 macos-arm64-kleidiai macos-x64 android-arm64 \
        android-arm64-snapdragon";

    fn release() -> Release {
        let mut names: Vec<_> =
            NAMES.split(' ').map(|name| format!("llama-b1-bin-{name}.tar.gz")).collect();
        let with_cuda = names.iter().filter(|name| name.contains("cuda"));
        names.extend(Vec::from_iter(with_cuda.map(|name| format!("cudart-{name}"))));
        let asset = |name| ModelFile { name, size_bytes: None, digest: None, url: None };
        Release {
            builds: builds(&Vec::from_iter(names.into_iter().map(asset))),
            ..Release::default()
        }
    }

    #[test]
    fn each_machine_gets_the_builds_for_its_gpu_and_driver() {
        let release = release();
        for (platform, gpu, expected) in [
            ("linux-64", "", "ubuntu-x64"),
            ("linux-64", "nvidia 580.65", "ubuntu-cuda-12.8-x64 ubuntu-cuda-13.4-x64"),
            ("linux-64", "nvidia 570.1", "ubuntu-cuda-12.8-x64"),
            ("linux-64", "nvidia 470.1", ""),
            ("linux-aarch64", "nvidia 580.65", "ubuntu-cuda-13.4-arm64"),
            ("linux-64", "amd 6", "ubuntu-rocm-10.0-x64 ubuntu-vulkan-x64"),
            ("linux-64", "intel 1", "ubuntu-vulkan-x64"),
            ("osx-arm64", "apple 1", "macos-arm64"),
            ("osx-64", "amd 1", "macos-x64"),
            ("android-arm64", "qualcomm 1", "android-arm64"),
        ] {
            let gpu = gpu.split_once(' ').map(|(vendor, driver)| Accelerator {
                vendor: vendor.into(),
                driver: Some(driver.into()),
                ..Accelerator::default()
            });
            let builds = release.builds_for(platform, &Vec::from_iter(&gpu));
            assert_eq!(Vec::from_iter(builds.iter().map(|build| &*build.name)).join(" "), expected);
            for build in builds {
                assert_eq!(build.archives.len(), 1 + usize::from(build.backend == Backend::Cuda));
            }
        }
    }

    #[test]
    fn a_listed_library_for_the_cpu_is_no_gpu() {
        let listing = |device| format!("Available devices:\n  {device} (9 MiB, 8 MiB free)\n");
        assert!((RELEASES.may_see_gpu)(&listing("CUDA0: NVIDIA L4")));
        assert!(!(RELEASES.may_see_gpu)(&listing("BLAS: MKL")));
    }
}
