//! The real model that the benchmarks run on llama.cpp.

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use serde_json::Value;

use crate::fleet::{regatta, stdout_of};

pub(crate) const SOURCE: &str =
    "hf://HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac";

/// Runs a command that prints results, with the tests' cache of engines and models.
pub(crate) fn results_of(line: &str, home: &Path) -> anyhow::Result<Vec<Value>> {
    let command = regatta(&format!("{line} --json"), home, &regatta_testkit::cache());
    let mut report: Value = serde_json::from_str(&stdout_of(command)?)?;
    Ok(serde_json::from_value(report["results"].take())?)
}

/// Puts the model and llama.cpp in the cache, and returns the model's GGUF file.
pub(crate) fn fetch(home: &Path) -> anyhow::Result<PathBuf> {
    let line =
        format!("bench {SOURCE} --prompt-tokens 8 --output-tokens 1 --requests 1 --rounds 1");
    let results = results_of(&line, home)?;
    let digest = results.first().and_then(|result| result["model_sha256"].as_str());
    Ok(regatta_testkit::cache().join("blobs").join(digest.context("the run has no model")?))
}
