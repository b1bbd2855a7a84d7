//! Turns the JSON entries of Mooncake, WEKA and TraceLab into rows.

use serde::Deserialize;
use serde_json::Value;

use super::row::{Row, Sharing, Turn, microseconds, parse_instant, whole};
use crate::base::{digest::Digest, text::Invalid};

const MOONCAKE_BLOCK_TOKENS: u32 = 512;
const WEKA_BLOCK_TOKENS: u32 = 64;
const MILLISECOND_US: f64 = 1e3;
const SECOND_US: f64 = 1e6;

/// The fields of all three formats. Those that are present tell which one an entry is in.
#[derive(Deserialize)]
#[serde(expecting = "a row of a trace, as a JSON object")]
pub(super) struct Entry {
    // Mooncake
    timestamp: Option<f64>,
    input_length: Option<Count>,
    output_length: Option<Count>,
    hash_ids: Option<Vec<BlockId>>,
    // WEKA
    block_size: Option<Count>,
    requests: Option<Vec<WekaRequest>>,
    // TraceLab
    session_id: Option<Value>,
    round_index: Option<Count>,
    input_tokens_total: Option<Count>,
    prefix_tokens: Option<Count>,
    output_tokens: Option<Count>,
    timing_events: Option<Vec<Event>>,
}

/// A request, or a sub-agent with requests of its own.
#[derive(Deserialize)]
struct WekaRequest {
    t: Option<f64>,
    #[serde(rename = "in")]
    input: Option<Count>,
    #[serde(rename = "out")]
    output: Option<Count>,
    hash_ids: Option<Vec<BlockId>>,
    think_time: Option<f64>,
    requests: Option<Vec<WekaRequest>>,
}

#[derive(Deserialize)]
struct Event {
    event_type: String,
    timestamp: Option<String>,
}

/// A whole number. Tools that keep every number as a float write it as `512.0`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Count(u32);

/// An id may be a hash, which some tools write with a sign.
#[derive(Deserialize)]
#[serde(try_from = "serde_json::Number")]
struct BlockId(u64);

impl TryFrom<f64> for Count {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        whole(number).map(Self).ok_or_else(|| format!("{number} is not a count"))
    }
}

impl TryFrom<serde_json::Number> for BlockId {
    type Error = String;

    fn try_from(number: serde_json::Number) -> Result<Self, String> {
        let id = number.as_u64().or(number.as_i64().map(i64::cast_unsigned));
        let id = id.or_else(|| whole(number.as_f64()?).map(u64::from));
        id.map(Self).ok_or_else(|| format!("the block id {number} is not a whole number"))
    }
}

impl Entry {
    /// `position` is unique to the entry. `block_tokens` replaces a format's usual size of a block.
    pub(super) fn into_rows(
        self,
        position: u64,
        block_tokens: Option<u32>,
    ) -> Result<Vec<Row>, Invalid> {
        if let Some(requests) = self.requests {
            let block_tokens = self.block_size.map(|size| size.0).or(block_tokens);
            let block_tokens = block_tokens.unwrap_or(WEKA_BLOCK_TOKENS);
            let mut session = WekaSession { id: position, block_tokens, rows: Vec::new() };
            session.add_agent(requests, 0.0, Vec::new())?;
            return Ok(session.rows);
        }
        if self.input_tokens_total.is_some() || self.timing_events.is_some() {
            return Ok(vec![self.into_tracelab_row(position)?]);
        }
        if self.timestamp.is_none() && self.input_length.is_none() {
            return Err(Invalid::new(
                "it has neither Mooncake's `timestamp` and `input_length`, nor WEKA's `requests`, \
                 nor TraceLab's `timing_events`; for a file of messages use kind = \"conversation\"",
            ));
        }
        let input = required("input_length", self.input_length)?.0;
        let block_tokens = block_tokens.unwrap_or(MOONCAKE_BLOCK_TOKENS);
        Ok(vec![Row {
            time_us: microseconds(
                "timestamp",
                required("timestamp", self.timestamp)?,
                MILLISECOND_US,
            )?,
            input,
            output: required("output_length", self.output_length)?.0,
            sharing: blocks(u64::MAX, block_tokens, self.hash_ids, input)?,
            ..Row::default()
        }])
    }

    /// A row is sent at its last input event, and its reply ends at its last event of any kind.
    fn into_tracelab_row(self, position: u64) -> Result<Row, Invalid> {
        let mut times = Vec::new();
        let mut sent_us = None;
        for event in required("timing_events", self.timing_events)? {
            let Some(timestamp) = event.timestamp else { continue };
            let time_us = parse_instant("timestamp", &timestamp)?;
            times.push(time_us);
            if matches!(event.event_type.as_str(), "user_message" | "tool_result") {
                sent_us = sent_us.max(Some(time_us));
            }
        }
        let time_us = sent_us.or(times.iter().copied().min());
        let time_us =
            time_us.ok_or_else(|| Invalid::new("none of its `timing_events` has a time"))?;
        let turn = Turn {
            session: Digest::of(required("session_id", self.session_id)?.to_string()).seed(),
            order: self.round_index.map_or(position, |index| index.0.into()),
            end_us: times.into_iter().max().unwrap_or(time_us),
            ..Turn::default()
        };
        Ok(Row {
            time_us,
            input: required("input_tokens_total", self.input_tokens_total)?.0,
            output: required("output_tokens", self.output_tokens)?.0,
            images: 0,
            sharing: Sharing::Previous(self.prefix_tokens.map_or(0, |tokens| tokens.0)),
            turn: Some(Box::new(turn)),
        })
    }
}

struct WekaSession {
    id: u64,
    block_tokens: u32,
    rows: Vec<Row>,
}

impl WekaSession {
    /// Adds the requests of an agent that starts at `start_seconds`, once the rows in `after` have
    /// ended. Returns the rows that end the agent's work.
    fn add_agent(
        &mut self,
        requests: Vec<WekaRequest>,
        start_seconds: f64,
        mut after: Vec<u64>,
    ) -> Result<Vec<u64>, Invalid> {
        let first_seconds = requests.first().and_then(|first| first.t);
        let is_relative = first_seconds.is_some_and(|seconds| seconds < start_seconds);
        let origin_seconds = if is_relative { start_seconds } else { 0.0 };
        // Sub-agents that follow one another start together, and the next request waits for all.
        let mut joined = Vec::new();
        for mut request in requests {
            let number = self.rows.len() + 1;
            let in_request = |invalid| Invalid(format!("request {number}: {invalid}"));
            let seconds = origin_seconds + required("t", request.t).map_err(in_request)?;
            if let Some(inner) = request.requests.take() {
                joined.extend(self.add_agent(inner, seconds, after.clone())?);
                continue;
            }
            let waits_for = if joined.is_empty() { &after } else { &joined };
            let row = self.row(request, seconds, waits_for.clone()).map_err(in_request)?;
            if row.input > 0 && row.output > 0 {
                after = vec![self.rows.len() as u64];
                joined.clear();
            }
            self.rows.push(row);
        }
        Ok(if joined.is_empty() { after } else { joined })
    }

    fn row(&self, request: WekaRequest, seconds: f64, after: Vec<u64>) -> Result<Row, Invalid> {
        let time_us = microseconds("t", seconds, SECOND_US)?;
        let think = |seconds: f64| microseconds("think_time", seconds.max(0.0), SECOND_US);
        let think_us = request.think_time.map(think).transpose()?.map(i64::unsigned_abs);
        let order = self.rows.len() as u64;
        let input = required("in", request.input)?.0;
        Ok(Row {
            time_us,
            input,
            output: required("out", request.output)?.0,
            images: 0,
            sharing: blocks(self.id, self.block_tokens, request.hash_ids, input)?,
            turn: Some(Box::new(Turn {
                session: self.id,
                order,
                after,
                think_us,
                end_us: time_us,
            })),
        })
    }
}

fn blocks(
    scope: u64,
    tokens: u32,
    ids: Option<Vec<BlockId>>,
    input: u32,
) -> Result<Sharing, Invalid> {
    let mut ids: Vec<_> = ids.into_iter().flatten().map(|id| id.0).collect();
    if tokens == 0 {
        return Err(Invalid::new("`block_size` is 0"));
    }
    let blocks = input.div_ceil(tokens) as usize;
    // Read with too large a block, a trace would seem to share nearly all of every prompt.
    if input > 0 && ids.len() > blocks + blocks / 2 + 2 {
        return Err(Invalid(format!(
            "it has {} `hash_ids` for {input} tokens, so an id is not {tokens} tokens; set \
             `block_tokens`",
            ids.len()
        )));
    }
    ids.truncate(blocks);
    Ok(Sharing::Blocks { scope, tokens, ids })
}

fn required<T>(key: &str, value: Option<T>) -> Result<T, Invalid> {
    value.ok_or_else(|| Invalid(format!("it has no `{key}`")))
}
