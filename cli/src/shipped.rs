//! The plans that are built into the binary.

use regatta_shared::base::text::{self, Invalid};

pub(crate) struct Shipped {
    pub(crate) name: &'static str,
    pub(crate) text: &'static str,
}

macro_rules! shipped {
    ($($name:literal),+) => {
        &[$(Shipped { name: $name, text: include_str!(concat!("../../docs/plans/", $name, ".toml")) }),+]
    };
}

pub(crate) const ALL: &[Shipped] = shipped!(
    "quickstart",
    "hardware",
    "serving",
    "servers",
    "llama-bench",
    "spot-check",
    "on-device",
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
    pub(crate) fn named(name: &str) -> Result<&'static Self, Invalid> {
        let names: Vec<_> = ALL.iter().map(|plan| plan.name).collect();
        Ok(&ALL[text::one_of(name, &names)?])
    }

    /// The comment on the plan's first line.
    pub(crate) fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}

#[cfg(test)]
mod tests {
    use regatta_shared::plan::Plan;

    #[test]
    fn each_shipped_plan_parses_and_has_the_name_of_its_file() {
        for plan in super::ALL {
            let parsed = Plan::parse(plan.text, &regatta_agent::catalog());
            assert_eq!(parsed.unwrap().name.as_deref(), Some(plan.name));
        }
    }
}
