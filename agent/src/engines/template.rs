//! Says what a chat template leaves out of a workload's prompts.

use regatta_shared::{
    base::warning::{Code, Warning},
    spec::workload::Workload,
};
use serde::{Deserialize, Serialize};

/// The parts of a request that a template does not print.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dropped {
    pub(crate) tools: bool,
    pub(crate) tool_calls: bool,
    pub(crate) tool_results: bool,
}

impl Dropped {
    /// Judges a template that the agent cannot apply by the variables that its source never names.
    pub(super) fn by_source(template: Option<&str>, workload: &Workload) -> Self {
        let lacks =
            |name| workload.uses_tools() && template.is_some_and(|text| !text.contains(name));
        let has_history = workload.sessions().is_some();
        Self {
            tools: lacks("tools"),
            tool_calls: has_history && lacks("tool_calls"),
            tool_results: false,
        }
    }

    pub(crate) fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn warning(self) -> Option<Warning> {
        let parts = [
            (self.tools, "the tools"),
            (self.tool_calls, "the tool calls"),
            (self.tool_results, "the tool results"),
        ];
        let names: Vec<_> = parts.into_iter().filter(|part| part.0).map(|part| part.1).collect();
        let message = format!(
            "the model's chat template leaves out {}, so the model never read them",
            names.join(" and ")
        );
        let advice = "use a model that was trained to call tools";
        (!names.is_empty()).then(|| Warning::new(Code::TemplateDropsTools, message, advice))
    }
}
