//! A fake engine with a perfect prefix cache, in which each word is a token. It also embeds and ranks.

use std::sync::Mutex;

use serde_json::{Value, json};

use crate::{
    fake::{Fake, Request, Response},
    results::items,
};

/// The word in a last message that [`Caching::Refusing`] fails on.
pub(crate) const REFUSED_WORD: &str = "unwelcome";
/// The random markers of two rounds may have the same first word.
const MIN_CACHED_TOKENS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caching {
    /// Reports its hits, and leaves out a count of 0, as SGLang does.
    Reported,
    Unreported,
    /// Keeps no prompt, and says so.
    Off,
    /// Like `Off`, and refuses a request whose last message has [`REFUSED_WORD`].
    Refusing,
}

pub(crate) fn start(caching: Caching) -> Fake {
    let seen = Mutex::new(Vec::<Vec<String>>::new());
    Fake::start(move |request, response| match request.path.as_str() {
        "/v1/models" => response.json(200, &json!({"data": [{"id": "fake"}]})),
        "/v1/embeddings" => embed(request, response),
        "/v1/rerank" => rank(request, response),
        "/v1/chat/completions" => {
            let prompt = tokens(request);
            let mut seen = seen.lock().unwrap();
            let shared = |earlier: &Vec<String>| {
                earlier.iter().zip(&prompt).take_while(|(old, new)| old == new).count()
            };
            let hits = seen.iter().map(shared).filter(|tokens| *tokens >= MIN_CACHED_TOKENS);
            let cached = hits.max().unwrap_or(0);
            seen.push(prompt.clone());
            drop(seen);
            complete(caching, prompt.len(), cached, request, response);
        }
        _ => response.json(404, &json!({})),
    })
}

fn tokens(request: &Request) -> Vec<String> {
    let messages = items(&request.body["messages"]).iter();
    messages.flat_map(|message| words(&message["content"])).map(str::to_owned).collect()
}

/// The words of a text, or of the text among a message's parts.
fn words(content: &Value) -> impl Iterator<Item = &str> {
    let mut parts = content.as_array().into_iter().flatten();
    let text = parts.find_map(|part| part.get("text")).unwrap_or(content);
    text.as_str().unwrap_or_default().split_whitespace()
}

fn complete(
    caching: Caching,
    input: usize,
    cached: usize,
    request: &Request,
    response: &mut Response,
) {
    let last_message = &items(&request.body["messages"]).last().unwrap()["content"];
    if caching == Caching::Refusing && words(last_message).any(|word| word == REFUSED_WORD) {
        return response.json(503, &json!({"error": {"message": "not now"}}));
    }
    let output = request.body["max_tokens"].as_u64().unwrap();
    response.begin();
    for _ in 0..output {
        response.token(" tick");
    }
    let details = match caching {
        Caching::Reported if cached > 0 => json!({"cached_tokens": cached}),
        Caching::Reported | Caching::Unreported => Value::Null,
        Caching::Off | Caching::Refusing => json!({"cached_tokens": 0}),
    };
    response.end(json!({
        "prompt_tokens": input,
        "completion_tokens": output,
        "prompt_tokens_details": details,
    }));
}

fn embed(request: &Request, response: &mut Response) {
    let texts = items(&request.body["input"]);
    let vector = |index| json!({"index": index, "embedding": [0.6, 0.8]});
    let data: Vec<_> = (0..texts.len()).map(vector).collect();
    let tokens = texts.iter().flat_map(words).count();
    response.json(200, &json!({"data": data, "usage": {"prompt_tokens": tokens}}));
}

fn rank(request: &Request, response: &mut Response) {
    let documents = items(&request.body["documents"]);
    let score = |index| json!({"index": index, "relevance_score": 0.5});
    let results: Vec<_> = (0..documents.len()).map(score).collect();
    let queries = documents.len() * words(&request.body["query"]).count();
    let tokens = queries + documents.iter().flat_map(words).count();
    response.json(200, &json!({"results": results, "usage": {"prompt_tokens": tokens}}));
}
