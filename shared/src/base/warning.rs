//! Warnings about a result. The terminal, JSON and gRPC all show the same `Warning` value.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub code: Code,
    pub message: String,
    pub advice: String,
}

keyword! {
    pub enum Code {
        FailedRequests = "failed_requests",
        CachedTokens = "cached_tokens",
        CacheUnverified = "cache_unverified",
        UnplannedHits = "unplanned_hits",
        TruncatedPrompts = "truncated_prompts",
        PromptLength = "prompt_length",
        ShortOutputs = "short_outputs",
        LongOutputs = "long_outputs",
        EmptyOutputs = "empty_outputs",
        EstimatedTokens = "estimated_tokens",
        TimeCap = "time_cap",
        BufferedStream = "buffered_stream",
        ClientBehind = "client_behind",
        ClientLimited = "client_limited",
        LowConcurrency = "low_concurrency",
        LateStart = "late_start",
        UncertainClocks = "uncertain_clocks",
        WarmupFailed = "warmup_failed",
        ColdCompileCache = "cold_compile_cache",
        UnusedCpuFeatures = "unused_cpu_features",
        FallbackBuild = "fallback_build",
        UnusedGpu = "unused_gpu",
        UnusedGpuFeatures = "unused_gpu_features",
        SyntheticPrompts = "synthetic_prompts",
        SettingChanged = "setting_changed",
        UnknownSettings = "unknown_settings",
        ModelName = "model_name",
        EngineChanged = "engine_changed",
        ModelChanged = "model_changed",
        Unquantized = "unquantized",
        QueuedRequests = "queued_requests",
        PreemptedRequests = "preempted_requests",
        HiddenReasoning = "hidden_reasoning",
        HeldToolCalls = "held_tool_calls",
        MissingAnswers = "missing_answers",
        BusyMachine = "busy_machine",
        BusyGpu = "busy_gpu",
        MemoryPools = "memory_pools",
        StealTime = "steal_time",
        CpuQuota = "cpu_quota",
        Swapping = "swapping",
        ThermalThrottling = "thermal_throttling",
        PowerSaving = "power_saving",
        /// A phone was not cool when its round began.
        WarmStart = "warm_start",
        /// A phone that began cool was throttled in a long round.
        SelfHeating = "self_heating",
        LowBattery = "low_battery",
        Slept = "slept",
        NoisyRounds = "noisy_rounds",
        AboveCeiling = "above_ceiling",
        HardwareChanged = "hardware_changed",
        /// The tool that measured an imported result reports that the run broke the tool's rules.
        InvalidRun = "invalid_run",
        TemplateDropsTools = "template_drops_tools",
        ..
    }
}

impl Warning {
    pub fn new(code: Code, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { code, message: message.into(), advice: advice.into() }
    }
}

impl Code {
    /// Whether this is a state of the machine that comes and goes, so that measuring the round again
    /// may avoid it. A property of the server or of the plan would only come back.
    pub fn may_pass(self) -> bool {
        use Code::*;
        matches!(
            self,
            BusyMachine | BusyGpu | StealTime | Swapping | ThermalThrottling | Slept | LateStart
        )
    }

    /// Whether something other than the engine may have changed the figures. A result with such a
    /// warning supports no verdict, unless it is hidden reasoning that the server counted.
    pub fn disturbs(self) -> bool {
        use Code::*;
        matches!(
            self,
            ClientLimited | BufferedStream | EngineChanged | HiddenReasoning | HardwareChanged
        ) || matches!(
            self,
            BusyMachine
                | BusyGpu
                | StealTime
                | Swapping
                | ThermalThrottling
                | Slept
                | InvalidRun
                | ModelChanged
                | LateStart
                | UncertainClocks
        )
    }
}
