//! The table of metrics, with one row for each.
//!
//! To add a metric, add its row here and write its formula: in `request.rs` if each request has a
//! value, in `totals.rs` if it comes from totals, and in `per_round.rs` if each round has a value.
//! Then rewrite the dashboard's copy of the table, as `dashboard_table.rs` describes.
//!
//! The order of the rows is the order of keys in JSON and of columns in CSV.

use super::{
    info::{Aggregation::*, Direction::*, MetricInfo, OtherWorkload::*, SourceRule::*, Unit::*},
    source::Source,
};

/// Defines the enum `Metric` and `Metric::info` from the same rows.
macro_rules! metrics {
    ($($variant:ident = $key:literal { $($column:ident: $value:expr,)+ })+) => {
        keyword! {
            pub enum Metric {
                $($variant = $key,)+
                ..
            }
        }

        impl Metric {
            /// Returns the metric's row. A metric from a later release has none.
            pub const fn info(self) -> Option<&'static MetricInfo> {
                match self {
                    $(Self::$variant => Some(&MetricInfo { key: $key, $($column: $value,)+ }),)+
                    Self::Unknown(_) => None,
                }
            }
        }
    };
}

metrics! {
    Ttft = "ttft_ms" {
        label: "TTFT", unit: Milliseconds, better: Some(Lower), is_speed: true,
        aggregation: PerRequest, source: Timer, also_for: &[],
        definition: "Time to first token: from sending a request until its first text arrives, \
                     including time in the server's queue.",
    }
    FirstAnswer = "first_answer_ms" {
        label: "First answer", unit: Milliseconds, better: Some(Lower), is_speed: true,
        aggregation: PerRequest, source: Timer, also_for: &[],
        definition: "Time from sending a request until the first text that is not reasoning.",
    }
    Tpot = "tpot_ms" {
        label: "TPOT", unit: Milliseconds, better: Some(Lower), is_speed: true,
        aggregation: PerRequest, source: TimerAndTokenCount, also_for: &[Graded, EngineTool],
        definition: "Time per output token: the time from the first token to the last, divided by \
                     the number of gaps between tokens.",
    }
    ChunkGap = "chunk_gap_ms" {
        label: "Chunk gap", unit: Milliseconds, better: Some(Lower), is_speed: true,
        aggregation: PerChunk, source: Timer, also_for: &[],
        definition: "Time between chunks of text. A chunk may hold several tokens.",
    }
    Latency = "latency_ms" {
        label: "Latency", unit: Milliseconds, better: Some(Lower), is_speed: true,
        aggregation: PerRequest, source: Timer, also_for: &[Batches],
        definition: "Time from sending a request until its reply has ended.",
    }
    Prefill = "prefill_tok_s" {
        label: "Prefill", unit: TokensPerSecond, better: Some(Higher), is_speed: true,
        aggregation: PerRequest, source: Timer, also_for: &[EngineTool],
        definition: "Uncached prompt tokens divided by the time to the first token.",
    }
    Decode = "decode_tok_s" {
        label: "Decode", unit: TokensPerSecond, better: Some(Higher), is_speed: true,
        aggregation: PerRequest, source: TimerAndTokenCount, also_for: &[Graded, EngineTool],
        definition: "The speed of one stream, from its first token to its last.",
    }
    Wall = "wall_tok_s" {
        label: "Wall speed", unit: TokensPerSecond, better: Some(Higher), is_speed: true,
        aggregation: PerRequest, source: TimerAndTokenCount, also_for: &[],
        definition: "The output tokens of one request divided by its whole latency.",
    }
    InputThroughput = "input_throughput_tok_s" {
        label: "Input throughput", unit: TokensPerSecond, better: Some(Higher), is_speed: true,
        aggregation: FromTotals, source: Timer, also_for: &[Batches],
        definition: "All prompt tokens divided by the length of the round. This is not a prefill \
                     speed.",
    }
    OutputThroughput = "output_throughput_tok_s" {
        label: "Throughput", unit: TokensPerSecond, better: Some(Higher), is_speed: true,
        aggregation: FromTotals, source: TimerAndTokenCount, also_for: &[],
        definition: "The output tokens of all streams divided by the length of the round.",
    }
    RequestThroughput = "request_throughput_req_s" {
        label: "Request rate", unit: RequestsPerSecond, better: Some(Higher), is_speed: true,
        aggregation: FromTotals, source: Timer, also_for: &[Batches],
        definition: "Completed requests divided by the length of the round.",
    }
    Goodput = "goodput_req_s" {
        label: "Goodput", unit: RequestsPerSecond, better: Some(Higher), is_speed: true,
        aggregation: FromTotals, source: Timer, also_for: &[Batches],
        definition: "Requests that met every limit in the plan, divided by the length of the \
                     round.",
    }
    Accuracy = "accuracy" {
        label: "Accuracy", unit: Fraction, better: Some(Higher), is_speed: false,
        aggregation: FromTotals, source: Timer, also_for: &[Graded],
        definition: "The share of correct answers among the questions that got a reply.",
    }
    Load = "load_ms" {
        label: "Load time", unit: Milliseconds, better: Some(Lower), is_speed: true,
        aggregation: MeanOfRounds, source: Timer, also_for: &[Graded, Batches],
        definition: "Time from starting the engine until it can answer.",
    }
    PeakMemory = "peak_memory_bytes" {
        label: "Peak memory", unit: Bytes, better: Some(Lower), is_speed: false,
        aggregation: MaxOfRounds, source: MemorySensor, also_for: &[Graded, EngineTool, Batches],
        definition: "The most memory that the engine used, by the measure that suits the machine.",
    }
    ProcessMemory = "peak_process_memory_bytes" {
        label: "Process memory", unit: Bytes, better: Some(Lower), is_speed: false,
        aggregation: MaxOfRounds, source: Always(Source::ProcessRss),
        also_for: &[Graded, EngineTool, Batches],
        definition: "The peak resident memory of the engine's processes.",
    }
    DeviceMemory = "peak_device_memory_bytes" {
        label: "GPU memory", unit: Bytes, better: Some(Lower), is_speed: false,
        aggregation: MaxOfRounds, source: Always(Source::DeviceMemory),
        also_for: &[Graded, EngineTool, Batches],
        definition: "The most memory that the engine used on its GPUs.",
    }
    RamDrop = "available_ram_drop_bytes" {
        label: "RAM drop", unit: Bytes, better: Some(Lower), is_speed: false,
        aggregation: MaxOfRounds, source: Always(Source::RamDrop),
        also_for: &[Graded, EngineTool, Batches],
        definition: "The largest fall in available RAM while the engine ran.",
    }
    Power = "mean_power_w" {
        label: "Power", unit: Watts, better: None, is_speed: false,
        aggregation: MeanOfRounds, source: EnergySensor, also_for: &[Batches],
        definition: "Mean power while requests ran. It covers only what its sensor measures, such \
                     as a GPU's board.",
    }
    TokensPerJoule = "tokens_per_joule" {
        label: "Energy efficiency", unit: TokensPerJoule, better: Some(Higher), is_speed: false,
        aggregation: MeanOfRounds, source: EnergySensor, also_for: &[],
        definition: "Output tokens divided by the energy used. Compare only figures from the same \
                     kind of sensor.",
    }
    DecodeCeiling = "decode_ceiling_tok_s" {
        label: "Decode ceiling", unit: TokensPerSecond, better: None, is_speed: false,
        aggregation: MeanOfRounds, source: DevicePeak, also_for: &[EngineTool],
        definition: "Memory bandwidth divided by the bytes that the model reads for each token.",
    }
    DecodeShare = "decode_ceiling_share" {
        label: "Bandwidth used", unit: Fraction, better: Some(Higher), is_speed: false,
        aggregation: MeanOfRounds, source: DevicePeak, also_for: &[EngineTool],
        definition: "Decode speed as a share of the highest speed that the memory bandwidth \
                     allows.",
    }
    PrefillCeiling = "prefill_ceiling_tok_s" {
        label: "Prefill ceiling", unit: TokensPerSecond, better: None, is_speed: false,
        aggregation: MeanOfRounds, source: DevicePeak, also_for: &[EngineTool],
        definition: "Peak compute divided by the operations that each prompt token needs.",
    }
    PrefillShare = "prefill_ceiling_share" {
        label: "Compute used", unit: Fraction, better: Some(Higher), is_speed: false,
        aggregation: MeanOfRounds, source: DevicePeak, also_for: &[EngineTool],
        definition: "Prefill speed as a share of the highest speed that the device's compute \
                     allows.",
    }
    EnginePrefill = "engine_prefill_tok_s" {
        label: "Engine's prefill", unit: TokensPerSecond, better: Some(Higher), is_speed: true,
        aggregation: PerRequest, source: Always(Source::Engine), also_for: &[EngineTool],
        definition: "Prefill speed by the engine's own clock.",
    }
    EngineDecode = "engine_decode_tok_s" {
        label: "Engine's decode", unit: TokensPerSecond, better: Some(Higher), is_speed: true,
        aggregation: PerRequest, source: Always(Source::Engine), also_for: &[Graded, EngineTool],
        definition: "Decode speed by the engine's own clock.",
    }
    Duration = "duration_s" {
        label: "Round length", unit: Seconds, better: None, is_speed: false,
        aggregation: MeanOfRounds, source: Timer, also_for: &[Graded, Batches],
        definition: "Time from sending a round's first request until its last request has ended.",
    }
    MeanConcurrency = "mean_concurrency" {
        label: "Mean concurrency", unit: Requests, better: None, is_speed: false,
        aggregation: FromTotals, source: Timer, also_for: &[Batches],
        definition: "The average number of requests in flight.",
    }
    PeakConcurrency = "peak_concurrency" {
        label: "Peak concurrency", unit: Requests, better: None, is_speed: false,
        aggregation: MaxOfRounds, source: Timer, also_for: &[Batches],
        definition: "The largest number of requests in flight at once.",
    }
    SendRate = "send_rate_req_s" {
        label: "Send rate", unit: RequestsPerSecond, better: None, is_speed: false,
        aggregation: MeanOfRounds, source: Timer, also_for: &[Batches],
        definition: "The rate at which the client sent requests in an open loop.",
    }
    SendDelay = "send_delay_ms" {
        label: "Send delay", unit: Milliseconds, better: Some(Lower), is_speed: false,
        aggregation: PerRequest, source: Timer, also_for: &[Batches],
        definition: "How late the client sent a request. No latency includes this time.",
    }
    Connect = "connect_ms" {
        label: "Connect", unit: Milliseconds, better: Some(Lower), is_speed: false,
        aggregation: PerRequest, source: Timer, also_for: &[Batches],
        definition: "Time to connect, including TLS. No latency includes this time.",
    }
    ReadLag = "read_lag_ms" {
        label: "Read lag", unit: Milliseconds, better: Some(Lower), is_speed: false,
        aggregation: PerRequest, source: Timer, also_for: &[Batches],
        definition: "The longest time that a reply's bytes waited for the agent to read them.",
    }
    DraftAcceptance = "draft_acceptance" {
        label: "Draft acceptance", unit: Fraction, better: Some(Higher), is_speed: false,
        aggregation: FromTotals, source: Always(Source::Engine), also_for: &[Graded],
        definition: "The share of the tokens drafted by speculative decoding that the model \
                     accepted.",
    }
    ThroughputPerGpu = "output_throughput_per_gpu_tok_s" {
        label: "Throughput per GPU", unit: TokensPerSecond, better: Some(Higher), is_speed: true,
        aggregation: FromTotals, source: TimerAndTokenCount, also_for: &[],
        definition: "The output throughput divided by the number of GPUs that the job had.",
    }
    PeakQueue = "peak_queued_requests" {
        label: "Longest queue", unit: Requests, better: Some(Lower), is_speed: false,
        aggregation: MaxOfRounds, source: Always(Source::Engine), also_for: &[Graded, Batches],
        definition: "The most requests that were seen waiting in the engine's queue.",
    }
    PeakKvCache = "peak_kv_cache_share" {
        label: "KV cache used", unit: Fraction, better: None, is_speed: false,
        aggregation: MaxOfRounds, source: Always(Source::Engine), also_for: &[Graded],
        definition: "The largest share of the engine's KV cache that was seen in use.",
    }
    Preemptions = "preemptions" {
        label: "Preemptions", unit: Requests, better: Some(Lower), is_speed: false,
        aggregation: MeanOfRounds, source: Always(Source::Engine), also_for: &[Graded],
        definition: "How often in a round the engine stopped a request to free its KV cache.",
    }
    CacheHitRate = "cache_hit_rate" {
        label: "Cache hits", unit: Fraction, better: Some(Higher), is_speed: false,
        aggregation: FromTotals, source: Always(Source::Engine), also_for: &[],
        definition: "The share of all prompt tokens that the server took from its prefix cache.",
    }
    IdealCacheHitRate = "ideal_cache_hit_rate" {
        label: "Ideal cache hits", unit: Fraction, better: None, is_speed: false,
        aggregation: FromTotals, source: Always(Source::Client), also_for: &[],
        definition: "The hit rate of a cache that starts each round empty and never forgets.",
    }
    ItemThroughput = "item_throughput_items_s" {
        label: "Item rate", unit: ItemsPerSecond, better: Some(Higher), is_speed: true,
        aggregation: FromTotals, source: Timer, also_for: &[Batches],
        definition: "The texts embedded or the documents ranked, divided by the length of the \
                     round.",
    }
    FirstMinuteDecode = "first_minute_decode_tok_s" {
        label: "First minute's decode", unit: TokensPerSecond, better: Some(Higher), is_speed: true,
        aggregation: MeanOfRounds, source: TimerAndTokenCount, also_for: &[],
        definition: "Decode speed in the first minute of a round that lasts two minutes or more.",
    }
    SustainedDecode = "sustained_decode_tok_s" {
        label: "Sustained decode", unit: TokensPerSecond, better: Some(Higher), is_speed: true,
        aggregation: MeanOfRounds, source: TimerAndTokenCount, also_for: &[],
        definition: "Decode speed after the first minute of a round that lasts two minutes or \
                     more.",
    }
    LinkDelay = "link_delay_ms" {
        label: "Link delay", unit: Milliseconds, better: Some(Lower), is_speed: false,
        aggregation: MeanOfRounds, source: Always(Source::Client), also_for: &[Graded, Batches],
        definition: "The time of an empty request to a phone's server through adb. TTFT includes \
                     up to this much.",
    }
}
