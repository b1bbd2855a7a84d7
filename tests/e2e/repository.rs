//! A git repository whose CMake project builds in a second, and stands in for llama.cpp.
//!
//! Its `llama-server` prints the text that its library holds, and then starts the real llama.cpp.

use std::{fs, path::PathBuf, process::Command};

use tempfile::TempDir;

use crate::engine_cache::llama_cpp;

const PROJECT: &str = "
cmake_minimum_required(VERSION 3.14)
project(stand_in C)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_library(mark SHARED mark.c)
add_executable(llama-server server.c)
target_link_libraries(llama-server mark)
add_custom_target(llama-bench)
";

const SERVER: &str = r#"
#include <stdio.h>
#include <unistd.h>
const char *mark(void);
int main(int count, char **words) {
    fprintf(stderr, "mark: %s\n", mark());
    words[0] = "REAL";
    return execv(words[0], words);
}
"#;

pub(crate) struct Repository {
    folder: TempDir,
}

impl Repository {
    /// The branch `main` has one commit, with the mark `first`.
    pub(crate) fn new() -> Self {
        let repository = Self { folder: TempDir::new().unwrap() };
        let real = llama_cpp().join("llama-server");
        repository.git("init --quiet --initial-branch=main");
        repository.write("CMakeLists.txt", PROJECT);
        repository.write("server.c", &SERVER.replace("REAL", real.to_str().unwrap()));
        repository.commit("first");
        repository
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder.path().canonicalize().unwrap()
    }

    pub(crate) fn url(&self) -> String {
        format!("file://{}", self.path().display())
    }

    /// Changes the mark without committing. A mark with a `"` does not compile.
    pub(crate) fn set_mark(&self, mark: &str) {
        self.write("mark.c", &format!("const char *mark(void) {{ return \"{mark}\"; }}\n"));
    }

    /// Commits a new mark, and returns the commit's hash.
    pub(crate) fn commit(&self, mark: &str) -> String {
        self.set_mark(mark);
        self.git("add --all");
        self.git(&format!("commit --quiet --message {mark}"));
        self.git("rev-parse HEAD")
    }

    /// Runs git with the arguments in `line`, which are split at spaces, and returns what it prints.
    pub(crate) fn git(&self, line: &str) -> String {
        let output = Command::new("git")
            .args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"])
            .args(line.split(' '))
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .current_dir(&self.folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "git {line}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }
}
