//! The plans that are built into the binary.

use crate::base::text::{self, Invalid};

pub struct Shipped {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! shipped {
    ($($name:literal),+) => {
        &[$(Shipped { name: $name, text: include_str!(concat!("../../../docs/plans/", $name, ".toml")) }),+]
    };
}

pub const ALL: &[Shipped] = shipped!(
    "quickstart",
    "hardware",
    "serving",
    "servers",
    "llama-bench",
    "spot-check",
    "on-device",
    "sustained",
    "sweep",
    "speculation",
    "chat",
    "coding-agent",
    "trace",
    "shared-prefix",
    "depth",
    "images",
    "embedding",
    "rerank",
    "questions",
    "pull-request",
    "localmaxxing"
);

impl Shipped {
    pub fn named(name: &str) -> Result<&'static Self, Invalid> {
        let names: Vec<_> = ALL.iter().map(|plan| plan.name).collect();
        Ok(&ALL[text::one_of(name, &names)?])
    }

    /// The comment on the plan's first line.
    pub fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}
