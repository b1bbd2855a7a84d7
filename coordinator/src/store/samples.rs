//! Raw samples, one row a request.

use regatta_shared::results::sample::Sample;
use sqlx::{AnyExecutor, Row as _, any::AnyRow};

use super::{
    Columns as _, Store, Tx,
    batch::{BatchInsert, Value},
    bigint,
};
use crate::error::{Error, Result};

/// In the order of [`to_row`].
const COLUMNS: [&str; 36] = [
    "attempt",
    "request",
    "planned_ns",
    "sent_ns",
    "first_token_ns",
    "first_answer_ns",
    "last_token_ns",
    "ended_ns",
    "connect_ns",
    "read_lag_ns",
    "engine_prefill_ns",
    "engine_decode_ns",
    "prompt_bytes",
    "prompt_tokens",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "token_source",
    "finish_reason",
    "error_kind",
    "error_message",
    "grade",
    "chunk_gaps_us",
    "hidden_tokens",
    "first_chunk_tokens",
    "draft_tokens",
    "accepted_draft_tokens",
    "session",
    "turn",
    "asked_input_tokens",
    "asked_output_tokens",
    "ideal_cached_tokens",
    "shared_bytes",
    "tool_calls",
    "first_tool_call_ns",
    "items",
];
const ROWS_PER_PAGE: usize = 256;

/// How many samples an attempt has, and how many of their requests completed.
pub(super) struct SampleCounts {
    pub(super) stored: u32,
    pub(super) completed: u32,
}

impl Store {
    /// Stores samples. They are ignored if their attempt has ended, belongs to another agent, or
    /// already has them.
    pub(crate) async fn add_samples(
        &self,
        agent: &str,
        attempt: &str,
        samples: &[Sample],
    ) -> Result<()> {
        let insert = BatchInsert::new("samples", COLUMNS);
        match self.insert_samples(agent, attempt, samples, insert).await {
            // Only a repeated upload has duplicates, so only it pays for the slower statement.
            Err(Error::Database(sqlx::Error::Database(error))) if error.is_unique_violation() => {
                let insert = BatchInsert::skipping_duplicates("samples", COLUMNS);
                self.insert_samples(agent, attempt, samples, insert).await
            }
            outcome => outcome,
        }
    }

    async fn insert_samples(
        &self,
        agent: &str,
        attempt: &str,
        samples: &[Sample],
        mut insert: BatchInsert<{ COLUMNS.len() }>,
    ) -> Result<()> {
        let mut tx = self.begin().await?;
        if self.open_attempt(&mut *tx, agent, attempt).await?.is_some() {
            for sample in samples {
                insert.push(&mut tx, to_row(attempt, sample)).await?;
            }
            insert.finish(&mut tx).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Returns a page of samples from request `from` on, and the first request of the next page.
    pub(crate) async fn samples(
        &self,
        attempt: &str,
        from: i64,
    ) -> Result<(Vec<Sample>, Option<i64>)> {
        self.samples_in(&self.pool, attempt, from).await
    }

    pub(super) async fn samples_in(
        &self,
        db: impl AnyExecutor<'_>,
        attempt: &str,
        from: i64,
    ) -> Result<(Vec<Sample>, Option<i64>)> {
        let rows = self
            .sql(
                "SELECT * FROM samples WHERE attempt = $1 AND request >= $2
                 ORDER BY request LIMIT $3",
            )
            .bind(attempt)
            .bind(from)
            .bind(bigint(ROWS_PER_PAGE))
            .fetch_all(db)
            .await?;
        let samples: Vec<_> = rows.iter().map(read_sample).collect::<Result<_>>()?;
        let next = samples.get(ROWS_PER_PAGE - 1).map(|last| i64::from(last.request) + 1);
        Ok((samples, next))
    }

    pub(super) async fn count_samples(&self, tx: &mut Tx, attempt: &str) -> Result<SampleCounts> {
        let query = self.sql(
            "SELECT COUNT(*) AS total, COUNT(error_kind) AS errors FROM samples WHERE attempt = $1",
        );
        let row = query.bind(attempt).fetch_one(&mut **tx).await?;
        let stored = row.number("total")?;
        Ok(SampleCounts { stored, completed: stored - row.number::<u32>("errors")? })
    }
}

fn to_row(attempt: &str, sample: &Sample) -> [Value; COLUMNS.len()] {
    let gaps: Vec<_> = sample.chunk_gaps_us.iter().map(|gap| gap.to_le_bytes()).collect();
    [
        attempt.into(),
        bigint(sample.request).into(),
        bigint(sample.planned_ns).into(),
        Value::Number(sample.sent_ns.map(bigint)),
        Value::Number(sample.first_token_ns.map(bigint)),
        Value::Number(sample.first_answer_ns.map(bigint)),
        Value::Number(sample.last_token_ns.map(bigint)),
        bigint(sample.ended_ns).into(),
        Value::Number(sample.connect_ns.map(bigint)),
        Value::Number(sample.read_lag_ns.map(bigint)),
        Value::Number(sample.engine_prefill_ns.map(bigint)),
        Value::Number(sample.engine_decode_ns.map(bigint)),
        bigint(sample.prompt_bytes).into(),
        Value::Number(sample.prompt_tokens.map(bigint)),
        Value::Number(sample.input_tokens.map(bigint)),
        Value::Number(sample.cached_tokens.map(bigint)),
        bigint(sample.output_tokens).into(),
        sample.token_source.as_str().into(),
        Value::Text(sample.finish_reason.clone()),
        Value::Text(sample.error_kind.map(|kind| kind.to_string())),
        Value::Text(sample.error_message.clone()),
        Value::Text(sample.grade.map(|grade| grade.to_string())),
        Value::Bytes(gaps.into_flattened()),
        Value::Number(sample.hidden_tokens.map(bigint)),
        Value::Number(sample.first_chunk_tokens.map(bigint)),
        Value::Number(sample.draft_tokens.map(bigint)),
        Value::Number(sample.accepted_draft_tokens.map(bigint)),
        Value::Number(sample.session.map(bigint)),
        Value::Number(sample.turn.map(bigint)),
        Value::Number(sample.asked_input_tokens.map(bigint)),
        Value::Number(sample.asked_output_tokens.map(bigint)),
        Value::Number(sample.ideal_cached_tokens.map(bigint)),
        Value::Number(sample.shared_bytes.map(bigint)),
        Value::Number(sample.tool_calls.map(bigint)),
        Value::Number(sample.first_tool_call_ns.map(bigint)),
        Value::Number(sample.items.map(bigint)),
    ]
}

fn read_sample(row: &AnyRow) -> Result<Sample> {
    let gaps: Vec<u8> = row.try_get("chunk_gaps_us")?;
    Ok(Sample {
        request: row.number("request")?,
        planned_ns: row.number("planned_ns")?,
        sent_ns: row.maybe_number("sent_ns")?,
        first_token_ns: row.maybe_number("first_token_ns")?,
        first_answer_ns: row.maybe_number("first_answer_ns")?,
        last_token_ns: row.maybe_number("last_token_ns")?,
        ended_ns: row.number("ended_ns")?,
        connect_ns: row.maybe_number("connect_ns")?,
        read_lag_ns: row.maybe_number("read_lag_ns")?,
        chunk_gaps_us: gaps.as_chunks().0.iter().map(|gap| u32::from_le_bytes(*gap)).collect(),
        prompt_bytes: row.number("prompt_bytes")?,
        prompt_tokens: row.maybe_number("prompt_tokens")?,
        input_tokens: row.maybe_number("input_tokens")?,
        cached_tokens: row.maybe_number("cached_tokens")?,
        output_tokens: row.number("output_tokens")?,
        hidden_tokens: row.maybe_number("hidden_tokens")?,
        first_chunk_tokens: row.maybe_number("first_chunk_tokens")?,
        draft_tokens: row.maybe_number("draft_tokens")?,
        accepted_draft_tokens: row.maybe_number("accepted_draft_tokens")?,
        token_source: row.word("token_source")?,
        engine_prefill_ns: row.maybe_number("engine_prefill_ns")?,
        engine_decode_ns: row.maybe_number("engine_decode_ns")?,
        finish_reason: row.maybe_text("finish_reason")?,
        error_kind: row.maybe_word("error_kind")?,
        grade: row.maybe_word("grade")?,
        error_message: row.maybe_text("error_message")?,
        session: row.maybe_number("session")?,
        turn: row.maybe_number("turn")?,
        asked_input_tokens: row.maybe_number("asked_input_tokens")?,
        asked_output_tokens: row.maybe_number("asked_output_tokens")?,
        ideal_cached_tokens: row.maybe_number("ideal_cached_tokens")?,
        shared_bytes: row.maybe_number("shared_bytes")?,
        tool_calls: row.maybe_number("tool_calls")?,
        first_tool_call_ns: row.maybe_number("first_tool_call_ns")?,
        items: row.maybe_number("items")?,
    })
}
