//! Builds a round's request bodies before it is timed. They wait in a file, so the measuring thread
//! only copies bytes and memory does not grow with their number.

use std::{
    fs::File,
    io::{self, BufRead as _, BufReader, BufWriter, Read as _, Write as _},
    ops::Range,
    path::{Path, PathBuf},
};

use regatta_load::Request;
use regatta_shared::{
    digest::{Digest, Hasher},
    task::Round,
    text,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Site,
    drafts::{Body, Draft, Drafts, filler_for, lines},
};
use crate::engines::{Form, Target};

/// Enough for a person to see what was generated.
const REPLIES_KEPT: usize = 3;
const EXCERPT_CHARS: usize = 400;

/// One line of an input.
#[derive(Serialize, Deserialize)]
pub(super) struct Prompt {
    pub(super) text: String,
    pub(super) tokens: Option<u32>,
}

/// Where a round's prompts come from.
#[derive(Clone)]
pub(super) enum Source {
    Input(PathBuf, Digest),
    /// For an existing server, whose tokenizer the agent does not have. `overhead` is the tokens
    /// that the server was seen to add to a generated prompt.
    Drafts {
        drafts: Box<Drafts>,
        marker_seed: u64,
        overhead: i32,
    },
}

/// What stands before each body in the file.
#[derive(Serialize, Deserialize)]
struct Header {
    body_bytes: usize,
    prompt_bytes: u32,
    prompt_tokens: Option<u32>,
    thinking: bool,
    excerpt: Option<String>,
}

impl Source {
    pub(super) async fn fetch(site: &Site, round: &Round) -> anyhow::Result<Self> {
        Ok(match round.input {
            Some(input) => Self::Input(
                site.fetcher().fetch_artifact("input", input.digest).await?,
                input.digest,
            ),
            None => {
                let drafts = Box::new(Drafts::fetch(site, &round.workload).await?);
                Self::Drafts { drafts, marker_seed: round.marker_seed, overhead: 0 }
            }
        })
    }

    /// Writes the requests at these positions, and returns the digest of the input. This blocks.
    pub(super) fn write(
        &self,
        target: &Target,
        positions: Range<u32>,
        path: &Path,
    ) -> io::Result<Digest> {
        let mut file = Writer { file: BufWriter::new(File::create(path)?), target, written: 0 };
        let (skipped, wanted) = (positions.start as usize, positions.len());
        let digest = match self {
            Self::Input(input, digest) => {
                lines(input)?
                    .skip(skipped)
                    .take(wanted)
                    .try_for_each(|prompt| file.add(prompt?))?;
                *digest
            }
            Self::Drafts { drafts, marker_seed, overhead } => {
                // Markers differ from round to round by design, so the digest leaves them out.
                let mut hasher = Hasher::default();
                for draft in drafts.iter(*marker_seed)?.skip(skipped).take(wanted) {
                    let Draft { marker, body } = draft?;
                    let gap = if marker.is_empty() || !matches!(body, Body::Listed(_)) {
                        ""
                    } else {
                        "\n"
                    };
                    let text = unmarked(body, &target.form, *overhead);
                    hasher.update(format!("{}\n{text}", text.len()));
                    file.add(Prompt { text: [&marker, gap, &text].concat(), tokens: None })?;
                }
                hasher.finish()
            }
        };
        if file.written < wanted {
            return Err(io::Error::other("the input has too few prompts"));
        }
        file.file.flush().map(|()| digest)
    }
}

fn unmarked(body: Body, form: &Form, overhead: i32) -> String {
    match (body, form) {
        (Body::Listed(message), Form::Framed { before, after }) => {
            [before, &message, after].map(String::as_str).concat()
        }
        (Body::Listed(message), _) => message,
        (Body::Generated { seed, index, tokens }, _) => {
            let (filler, words) = filler_for(seed, index, tokens.saturating_add_signed(-overhead));
            filler.text(words, 0)
        }
    }
}

struct Writer<'a> {
    file: BufWriter<File>,
    target: &'a Target,
    written: usize,
}

impl Writer<'_> {
    fn add(&mut self, Prompt { text, tokens }: Prompt) -> io::Result<()> {
        let mut body = self.target.fields.clone();
        let is_chat = matches!(self.target.form, Form::Chat);
        if is_chat {
            body["messages"] = json!([{"role": "user", "content": text}]);
        } else {
            body["prompt"] = text.as_str().into();
        }
        let body = serde_json::to_vec(&body)?;
        let header = Header {
            body_bytes: body.len(),
            prompt_bytes: text.len() as u32,
            prompt_tokens: tokens,
            thinking: !is_chat && text.trim_end().ends_with("<think>"),
            excerpt: (self.written < REPLIES_KEPT).then(|| text::shorten(&text, EXCERPT_CHARS)),
        };
        self.written += 1;
        writeln!(self.file, "{}", serde_json::to_string(&header)?)?;
        self.file.write_all(&body)
    }
}

/// The requests that [`Source::write`] wrote.
pub(super) fn read(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Request>> + use<>> {
    let (mut file, mut line) =
        (BufReader::with_capacity(256 << 10, File::open(path)?), String::new());
    let mut next = move || {
        line.clear();
        if file.read_line(&mut line)? == 0 {
            return Ok(None);
        }
        let Header { body_bytes, prompt_bytes, prompt_tokens, thinking, excerpt } =
            serde_json::from_str(&line)?;
        let mut body = vec![0; body_bytes];
        file.read_exact(&mut body)?;
        Ok(Some(Request { body, prompt_bytes, prompt_tokens, thinking, excerpt }))
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}
