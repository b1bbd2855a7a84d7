//! The cache of real engines and models that all tests share, and the lock on running an engine.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use crate::harness::User;

pub(crate) const SMOLLM: &str =
    "hf://HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac";

impl User {
    /// Uses the shared cache. Its machine lock lets only one such user run an engine at a time.
    pub(crate) fn with_engines() -> Self {
        Self::new().with("REGATTA_CACHE", regatta_testkit::cache().to_str().unwrap())
    }

    /// Has the shared engines and machine lock, but no model.
    pub(crate) fn with_engines_only() -> Self {
        Self::linked_to_cache(&["packages", "machine.lock"])
    }

    /// Has the shared engines but not the machine lock, for a test that calls [`lock_machine`].
    pub(crate) fn with_engines_unlocked() -> Self {
        Self::linked_to_cache(&["packages"])
    }

    /// Has llama.cpp's package and the machine lock. Whatever else it installs is its own.
    pub(crate) fn with_own_packages() -> Self {
        let user = Self::linked_to_cache(&["machine.lock"]);
        let package = llama_cpp().parent().unwrap().to_owned();
        let packages = user.path("cache/packages");
        fs::create_dir(&packages).unwrap();
        symlink(&package, packages.join(package.file_name().unwrap())).unwrap();
        user
    }

    fn linked_to_cache(names: &[&str]) -> Self {
        // The conversion installs llama.cpp and creates the lock, so the links have targets.
        gguf();
        let user = Self::new();
        fs::create_dir(user.path("cache")).unwrap();
        for name in names {
            symlink(regatta_testkit::cache().join(name), user.path("cache").join(name)).unwrap();
        }
        user
    }
}

/// The folder with the pinned llama.cpp's programs.
pub(crate) fn llama_cpp() -> PathBuf {
    regatta_testkit::install("llama.cpp", "9222", "cpu*")
}

/// SmolLM2 as a GGUF file, converted by Regatta itself the first time.
pub(crate) fn gguf() -> &'static Path {
    static FILE: OnceLock<PathBuf> = OnceLock::new();
    FILE.get_or_init(|| {
        let line = format!(
            "bench {SMOLLM} --prompt-tokens 8 --output-tokens 1 --requests 1 --rounds 1 --json"
        );
        let result = User::with_engines().run(&line).exits(0).result();
        regatta_testkit::cache().join("blobs").join(result["model_sha256"].as_str().unwrap())
    })
}

/// Keeps other tests from running engines until the returned file is dropped. Call [`gguf`] first,
/// because its conversion needs the same lock.
pub(crate) fn lock_machine() -> File {
    let lock = File::create(regatta_testkit::cache().join("machine.lock")).unwrap();
    lock.lock().unwrap();
    lock
}
