//! Raw samples, one row a request.

use regatta_shared::results::sample::Sample;
use sqlx::{AnyExecutor, AssertSqlSafe, Row as _, any::AnyRow};

use super::{Columns as _, Store, Tx, batch::placeholders, bigint};
use crate::error::Result;

const COLUMNS: &str = "request, planned_ns, sent_ns, first_token_ns, first_answer_ns, \
    last_token_ns, ended_ns, connect_ns, read_lag_ns, engine_prefill_ns, engine_decode_ns, \
    prompt_bytes, prompt_tokens, input_tokens, cached_tokens, output_tokens, token_source, \
    finish_reason, error_kind, error_message, grade, chunk_gaps_us, hidden_tokens, \
    first_chunk_tokens, draft_tokens, accepted_draft_tokens, session, turn, asked_input_tokens, \
    asked_output_tokens, ideal_cached_tokens, shared_bytes, tool_calls, first_tool_call_ns, items";
const COLUMN_COUNT: usize = 35;
const ROWS_PER_STATEMENT: usize = 32;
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
        let mut tx = self.begin().await?;
        for samples in samples.chunks(ROWS_PER_STATEMENT) {
            let mut query = sqlx::query(AssertSqlSafe(insert_statement(samples.len())))
                .bind(attempt)
                .bind(agent);
            for sample in samples {
                let gaps: Vec<u8> =
                    sample.chunk_gaps_us.iter().flat_map(|gap| gap.to_le_bytes()).collect();
                query = query
                    .bind(bigint(sample.request))
                    .bind(bigint(sample.planned_ns))
                    .bind(sample.sent_ns.map(bigint))
                    .bind(sample.first_token_ns.map(bigint))
                    .bind(sample.first_answer_ns.map(bigint))
                    .bind(sample.last_token_ns.map(bigint))
                    .bind(bigint(sample.ended_ns))
                    .bind(sample.connect_ns.map(bigint))
                    .bind(sample.read_lag_ns.map(bigint))
                    .bind(sample.engine_prefill_ns.map(bigint))
                    .bind(sample.engine_decode_ns.map(bigint))
                    .bind(bigint(sample.prompt_bytes))
                    .bind(sample.prompt_tokens.map(bigint))
                    .bind(sample.input_tokens.map(bigint))
                    .bind(sample.cached_tokens.map(bigint))
                    .bind(bigint(sample.output_tokens))
                    .bind(sample.token_source.as_str())
                    .bind(sample.finish_reason.clone())
                    .bind(sample.error_kind.map(|kind| kind.to_string()))
                    .bind(sample.error_message.clone())
                    .bind(sample.grade.map(|grade| grade.to_string()))
                    .bind(gaps)
                    .bind(sample.hidden_tokens.map(bigint))
                    .bind(sample.first_chunk_tokens.map(bigint))
                    .bind(sample.draft_tokens.map(bigint))
                    .bind(sample.accepted_draft_tokens.map(bigint))
                    .bind(sample.session.map(bigint))
                    .bind(sample.turn.map(bigint))
                    .bind(sample.asked_input_tokens.map(bigint))
                    .bind(sample.asked_output_tokens.map(bigint))
                    .bind(sample.ideal_cached_tokens.map(bigint))
                    .bind(sample.shared_bytes.map(bigint))
                    .bind(sample.tool_calls.map(bigint))
                    .bind(sample.first_tool_call_ns.map(bigint))
                    .bind(sample.items.map(bigint));
            }
            // Only the statement for a full batch recurs, so only that statement stays prepared.
            query.persistent(samples.len() == ROWS_PER_STATEMENT).execute(&mut *tx).await?;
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

/// The statement checks the attempt as it writes. `$1` is the attempt and `$2` is the agent.
fn insert_statement(rows: usize) -> String {
    let rows = placeholders(3, rows, COLUMN_COUNT);
    format!(
        "INSERT INTO samples (attempt, {COLUMNS})
         SELECT a.id, batch.* FROM attempts a, (VALUES {rows}) AS batch
         WHERE a.id = $1 AND a.agent = $2 AND a.state IN ('running', 'lapsed')
         ON CONFLICT DO NOTHING"
    )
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
