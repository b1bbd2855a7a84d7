//! Reads the reply to a batch of texts that were embedded or ranked. Such a reply does not stream,
//! and may hold megabytes of numbers, so the load thread only collects its bytes.

use regatta_shared::results::sample::{ErrorKind, Sample, TokenSource};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::failure::Failure;

/// Room for 2,048 vectors of 4,096 numbers.
const MAX_BODY_BYTES: usize = 256 << 20;

#[derive(Deserialize)]
struct Batch {
    /// OpenAI's name for the vectors.
    data: Option<Vec<IgnoredAny>>,
    /// Ollama's name for the vectors.
    embeddings: Option<Vec<IgnoredAny>>,
    /// The ranked documents.
    results: Option<Vec<IgnoredAny>>,
    usage: Option<Usage>,
    prompt_eval_count: Option<u32>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u32>,
    /// The only count that some servers give for a ranking.
    total_tokens: Option<u32>,
}

pub(super) fn collect(body: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Failure> {
    if body.len() + bytes.len() > MAX_BODY_BYTES {
        return Err(Failure::new(ErrorKind::Malformed, "the reply is longer than 256 MiB"));
    }
    body.extend_from_slice(bytes);
    Ok(())
}

/// Writes the reply's token count into `sample`. Fails the sample unless the reply has its `items`.
pub(crate) fn read_batch(body: &[u8], sample: &mut Sample) {
    match input_tokens(body, sample.items.unwrap_or(0)) {
        Ok(tokens) => {
            sample.input_tokens = tokens.filter(|tokens| *tokens > 0);
            sample.token_source = TokenSource::Server;
        }
        Err(Failure { kind, message }) => {
            sample.error_kind = Some(kind);
            sample.error_message = Some(message);
        }
    }
}

fn input_tokens(body: &[u8], items: u32) -> Result<Option<u32>, Failure> {
    let failure = |error: serde_json::Error| {
        if error.is_eof() {
            Failure::new(ErrorKind::Incomplete, "the reply ended in the middle")
        } else {
            Failure::malformed("the reply has no embeddings and no ranking", body)
        }
    };
    // SGLang's ranking is a bare list, in which each document has its own count.
    if body.trim_ascii_start().starts_with(b"[") {
        let ranked: Vec<Value> = serde_json::from_slice(body).map_err(failure)?;
        check_count(ranked.len(), items)?;
        let count =
            |entry: &Value| u32::try_from(entry["meta_info"]["prompt_tokens"].as_u64()?).ok();
        return Ok(ranked.iter().try_fold(0, |sum: u32, entry| sum.checked_add(count(entry)?)));
    }
    let batch: Batch = serde_json::from_slice(body).map_err(failure)?;
    if let Some(error) = batch.error {
        return Err(Failure::in_stream(&error));
    }
    let found = batch.data.or(batch.embeddings).or(batch.results).map_or(0, |list| list.len());
    check_count(found, items)?;
    let counted = batch.usage.and_then(|usage| usage.prompt_tokens.or(usage.total_tokens));
    Ok(counted.or(batch.prompt_eval_count))
}

fn check_count(found: usize, items: u32) -> Result<(), Failure> {
    if found == items as usize {
        return Ok(());
    }
    Err(Failure::new(
        ErrorKind::Malformed,
        format!("the reply has {found} results for {items} texts"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_counts_only_if_it_has_a_result_for_each_text() {
        let vectors = r#"[{"embedding":[0.1,-2e-3]},{"embedding":[1,2]}]"#;
        let ranked = r#"{"score":0.9,"meta_info":{"prompt_tokens":6}}"#;
        for (body, expected) in [
            (format!(r#"{{"data":{vectors},"usage":{{"prompt_tokens":9}}}}"#), Ok(Some(9))),
            (r#"{"embeddings":[[1],[2]],"prompt_eval_count":8}"#.into(), Ok(Some(8))),
            (r#"{"results":[{},{}],"usage":{"total_tokens":7}}"#.into(), Ok(Some(7))),
            (r#"{"results":[{},{}]}"#.into(), Ok(None)),
            (format!("[{ranked},{ranked}]"), Ok(Some(12))),
            (format!("[{ranked}]"), Err(ErrorKind::Malformed)),
            (r#"{"data":[{}]}"#.into(), Err(ErrorKind::Malformed)),
            (r#"{"data":[{},"#.into(), Err(ErrorKind::Incomplete)),
            (r#"{"error":"boom"}"#.into(), Err(ErrorKind::StreamError)),
            ("<html>".into(), Err(ErrorKind::Malformed)),
        ] {
            let found = input_tokens(body.as_bytes(), 2).map_err(|failure| failure.kind);
            assert_eq!(found, expected, "{body}");
        }
    }
}
