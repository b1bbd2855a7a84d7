//! The columns of the table of metrics.

use super::source::Source;

/// Everything about one metric except its formula.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MetricInfo {
    /// The metric's name in JSON, gRPC, CSV and `--metric`.
    pub key: &'static str,
    /// The metric's name for people.
    pub label: &'static str,
    /// One or two sentences that tell a user what the metric means.
    pub definition: &'static str,
    pub unit: Unit,
    /// Absent for a metric that only describes the run, such as the length of a round.
    pub better: Option<Direction>,
    /// Whether a better value means a faster engine, so that a verdict can say `faster`.
    pub is_speed: bool,
    pub(crate) aggregation: Aggregation,
    pub(crate) source: SourceRule,
    /// Every metric applies to load tests that generate text. These are the other workloads that it
    /// applies to.
    pub(crate) also_for: &'static [OtherWorkload],
}

keyword! {
    pub enum Unit {
        Milliseconds = "ms",
        Seconds = "s",
        TokensPerSecond = "tok/s",
        RequestsPerSecond = "req/s",
        ItemsPerSecond = "items/s",
        Requests = "requests",
        Bytes = "bytes",
        Watts = "W",
        TokensPerJoule = "tok/J",
        /// A share, where 1 is the whole. People see it as a percentage.
        Fraction = "fraction",
    }
}

keyword! {
    /// Which values of a metric are better.
    pub enum Direction {
        Higher = "higher",
        Lower = "lower",
    }
}

/// How a job's figure is derived from its requests and rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Aggregation {
    /// A distribution with one value for each request of every round.
    PerRequest,
    /// A distribution with one value for each chunk of every reply.
    PerChunk,
    /// One value, computed from totals over all rounds.
    FromTotals,
    MeanOfRounds,
    MaxOfRounds,
}

/// How to tell who measured a metric.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SourceRule {
    /// Whatever timed the workload: the client, or the engine's benchmark tool.
    Timer,
    /// Like `Timer`, but the figure is an estimate if the server did not count output tokens.
    TimerAndTokenCount,
    /// The measure of memory that the agent chose for its machine.
    MemorySensor,
    /// The energy sensor that the agent read.
    EnergySensor,
    /// The device's peak bandwidth and compute, either measured or published.
    DevicePeak,
    Always(Source),
}

/// A workload for which some metrics would mislead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OtherWorkload {
    /// Graded questions. The engine may take their prompts from its cache.
    Graded,
    /// The engine's own benchmark tool, which has no client and no queue.
    EngineTool,
    /// Texts to embed or to rank. Their replies have no tokens, and do not stream.
    Batches,
}
