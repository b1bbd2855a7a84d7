//! Decides which files and hosts a plan may make this process read.

use std::path::{Path, PathBuf};

use regatta_shared::base::text::Invalid;
use url::Url;

use crate::{download::Limits, hub::Hub};

/// Three times the size of ShareGPT, the largest data set in common use for serving benchmarks.
const MAX_COORDINATOR_DATASET_BYTES: u64 = 2 << 30;
/// Four workloads of the largest size.
const MAX_COORDINATOR_PROMPTS_BYTES: u64 = 1 << 30;

/// Where a plan is frozen.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// On the machine of the plan's author, who may name any file and any host.
    User {
        /// Relative paths start here.
        plan_folder: &'a Path,
    },
    /// On a coordinator, for a remote client. The plan may name no path, and nothing is fetched
    /// except from the Hub and Ollama's library. A plan therefore cannot reach the coordinator's
    /// disk or its private network.
    Coordinator,
}

impl Mode<'_> {
    pub(super) fn is_coordinator(self) -> bool {
        matches!(self, Self::Coordinator)
    }

    /// Resolves a path that the plan gives as the value of `key`.
    pub(super) fn resolve_path(self, key: &str, path: &str) -> Result<PathBuf, Invalid> {
        let Self::User { plan_folder } = self else {
            return Err(Invalid(format!(
                "`{key}` is a path, and a coordinator reads no local files; name a file on the \
                 Hub with hf://, or submit the plan with `regatta run`, which uploads the file"
            )));
        };
        match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => Ok(home.join(rest)),
            _ => Ok(plan_folder.join(path)),
        }
    }

    /// Checks that `url`, which comes from the value of `key`, may be fetched.
    pub(super) fn check_host(self, key: &str, url: &Url, hub: &Hub) -> Result<(), Invalid> {
        if self.is_coordinator() && hub.model_host(url).is_none() {
            return Err(forbidden_host(key, &url.origin().ascii_serialization()));
        }
        Ok(())
    }

    pub(super) fn check_localmaxxing(self) -> Result<(), Invalid> {
        if self.is_coordinator() {
            return Err(forbidden_host("dataset", "LocalMaxxing"));
        }
        Ok(())
    }

    /// Checks the size of all the prompt artifacts of one plan.
    pub(super) fn check_prompts_size(self, total_bytes: u64) -> Result<(), Invalid> {
        if self.is_coordinator() && total_bytes > MAX_COORDINATOR_PROMPTS_BYTES {
            return Err(Invalid::new(
                "a coordinator freezes at most 1 GiB of prompts for one plan; use fewer requests, \
                 or submit the plan with `regatta run`",
            ));
        }
        Ok(())
    }

    pub(super) fn download_limits(self) -> Limits {
        match self {
            Self::User { .. } => Limits::DEFAULT,
            Self::Coordinator => Limits {
                max_bytes: MAX_COORDINATOR_DATASET_BYTES,
                use_outside_files: false,
                ..Limits::DEFAULT
            },
        }
    }
}

fn forbidden_host(key: &str, host: &str) -> Invalid {
    Invalid(format!(
        "`{key}` is at {host}, and a coordinator fetches only from the Hub and Ollama's library; \
         name a file on the Hub with hf://, or submit the plan with `regatta run`"
    ))
}
