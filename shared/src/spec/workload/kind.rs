//! The kinds of workload. Other code asks for a kind's properties, so that a new kind changes only
//! this table.

keyword! {
    pub enum Kind {
        Serving = "serving",
        Fixed = "fixed",
        Native = "native",
        Accuracy = "accuracy",
        Conversation = "conversation",
        Trace = "trace",
        Embedding = "embedding",
        Rerank = "rerank",
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KindInfo {
    pub measured_by: Measurer,
    /// Each reply is graded against a known answer.
    pub graded: bool,
    /// Prompts have an exact number of tokens, and replies are forced to their full length.
    pub forces_length: bool,
    pub operation: Operation,
    /// Prompts are random words, which a model predicts unlike real text.
    pub generated_text: bool,
}

/// What a request asks of the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Generate,
    Embed,
    Rerank,
}

/// What sends a workload's requests and times them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measurer {
    /// Regatta's load generator.
    Client,
    /// The engine's own benchmark tool.
    EngineTool,
}

impl Kind {
    pub fn info(self) -> KindInfo {
        let chat = KindInfo {
            measured_by: Measurer::Client,
            graded: false,
            forces_length: false,
            operation: Operation::Generate,
            generated_text: false,
        };
        let generated = KindInfo { forces_length: true, generated_text: true, ..chat };
        match self {
            Self::Serving | Self::Conversation => chat,
            Self::Fixed | Self::Trace => generated,
            Self::Native => KindInfo { measured_by: Measurer::EngineTool, ..generated },
            Self::Accuracy => KindInfo { graded: true, ..chat },
            Self::Embedding => KindInfo { operation: Operation::Embed, ..chat },
            Self::Rerank => KindInfo { operation: Operation::Rerank, ..chat },
        }
    }
}

impl KindInfo {
    pub fn uses_engine_tool(self) -> bool {
        self.measured_by == Measurer::EngineTool
    }

    /// Whether replies are streams of tokens.
    pub fn generates(self) -> bool {
        self.operation == Operation::Generate
    }

    /// Whether the workload's purpose is to measure a server's speed under a load.
    pub fn is_load_test(self) -> bool {
        self.measured_by == Measurer::Client && !self.graded
    }
}
