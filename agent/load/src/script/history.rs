//! Puts a model's own replies into the later requests of a session with live history.

use memchr::memmem;
use regatta_shared::spec::reply::without_reasoning;

use crate::request::Request;

/// A placeholder is these two texts around a number. JSON and chat templates leave all of it alone.
const OPENING: &str = "REGATTA-REPLY-";
const CLOSING: &str = "-END";

/// The text that stands for the reply to a session's turn. `turn` counts from 0.
pub fn reply_placeholder(turn: usize) -> String {
    format!("{OPENING}{turn}{CLOSING}")
}

#[derive(Default)]
pub(crate) struct LiveHistory {
    /// The answer to each turn that has ended.
    answers: Vec<Answer>,
}

#[derive(Default)]
struct Answer {
    /// The text as it is written inside a JSON string.
    escaped: Vec<u8>,
    text_bytes: u32,
}

impl Answer {
    fn new(text: &str) -> Self {
        let quoted = serde_json::Value::from(text).to_string().into_bytes();
        Self { escaped: quoted[1..quoted.len() - 1].to_vec(), text_bytes: text.len() as u32 }
    }
}

impl LiveHistory {
    /// Records the reply to the next turn. Reasoning is not sent back, as in any chat client.
    pub(crate) fn add_reply(&mut self, reply: &str) {
        let answer = without_reasoning(reply);
        let follows_reasoning = answer.len() < reply.len();
        let answer = if follows_reasoning { answer.trim_start() } else { answer };
        let is_blank = answer.trim().is_empty();
        self.answers.push(if is_blank { Answer::default() } else { Answer::new(answer) });
    }

    /// Returns `body` with the answers in place of their placeholders, and adds their lengths to
    /// `request`. `recorded` is used if the last answer is empty.
    pub(super) fn fill(&mut self, body: &[u8], recorded: &str, request: &mut Request) -> Vec<u8> {
        let last = self.answers.len().checked_sub(1);
        // The server has seen every answer but a recorded one that is sent for the first time.
        let mut unseen = None;
        if let Some(answer) = self.answers.last_mut().filter(|answer| answer.text_bytes == 0) {
            *answer = Answer::new(recorded);
            unseen = last;
        }
        let mut filled = Vec::with_capacity(body.len());
        let mut copied = 0;
        for start in memmem::find_iter(body, OPENING) {
            let Some((turn, length)) = parse_placeholder(&body[start..]) else { continue };
            let Some(answer) = self.answers.get(turn) else { continue };
            filled.extend_from_slice(&body[copied..start]);
            filled.extend_from_slice(&answer.escaped);
            copied = start + length;
            request.prompt_bytes = request.prompt_bytes.saturating_add(answer.text_bytes);
            if let Some(shared) = request.shared_bytes.as_mut().filter(|_| unseen != Some(turn)) {
                *shared = shared.saturating_add(answer.text_bytes);
            }
        }
        filled.extend_from_slice(&body[copied..]);
        filled
    }
}

/// Returns the turn and the length of the placeholder with which `bytes` starts.
fn parse_placeholder(bytes: &[u8]) -> Option<(usize, usize)> {
    let rest = bytes.strip_prefix(OPENING.as_bytes())?;
    let (digits, rest) =
        rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let turn = str::from_utf8(digits).ok()?.parse().ok()?;
    rest.starts_with(CLOSING.as_bytes())
        .then_some((turn, OPENING.len() + digits.len() + CLOSING.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_go_back_as_json_without_reasoning_and_an_empty_one_gives_way_to_the_recording() {
        let mut history = LiveHistory::default();
        history.add_reply("<think>Hm.</think>\n\nSay \"REGATTA-REPLY-1-END\".\n");
        history.add_reply("<think>It never ends");
        let body = format!("[\"{}\",\"{}\"]", reply_placeholder(0), reply_placeholder(1));
        let mut request = Request { prompt_bytes: 9, shared_bytes: Some(5), ..Request::default() };
        let filled = history.fill(body.as_bytes(), "Recorded", &mut request);
        let sent: [String; 2] = serde_json::from_slice(&filled).unwrap();
        assert_eq!(sent, ["Say \"REGATTA-REPLY-1-END\".\n", "Recorded"]);
        assert_eq!((request.prompt_bytes, request.shared_bytes), (9 + 27 + 8, Some(5 + 27)));
    }
}
