//! A plan's `[[model]]` sections.

use std::{fmt, str::FromStr};

use url::Url;

use super::{Located, PlanError, table::Table, tell_apart};
use crate::{
    digest::Digest,
    engine::parse_url,
    limits,
    model::{Format, quantization},
    text::{self, Invalid},
};

#[derive(Debug)]
pub struct PlannedModel {
    pub name: String,
    pub sources: Vec<Located<Reference>>,
    pub quantize: Option<Located<String>>,
    /// What the only source's file must hash to.
    pub sha256: Option<Located<Digest>>,
}

/// Where a plan says that a model is.
#[derive(Clone, Debug, PartialEq)]
pub enum Reference {
    Hub(HubReference),
    Url(Url),
    /// A file, or a folder of safetensors.
    Path(String),
}

/// `hf://OWNER/REPOSITORY[@REVISION][/FILE]`.
#[derive(Clone, Debug, PartialEq)]
pub struct HubReference {
    pub repository: String,
    pub revision: String,
    pub file: Option<String>,
}

pub(super) fn read_all(
    sections: &[Table<'_>],
    needs_files: bool,
) -> Result<Vec<PlannedModel>, PlanError> {
    let mut models = Vec::new();
    for section in sections {
        section.allow(&["name", "source", "quantize", "sha256"])?;
        for section in section.sweep(&["quantize"])? {
            let model = read(&section)?;
            if needs_files && model.sources.is_empty() {
                let message = "this model needs a `source`: a file, a URL or hf://OWNER/REPO/FILE";
                return Err(section.place("source").error(message));
            }
            models.push(model);
        }
    }
    tell_apart(models.iter_mut().map(|model| &mut model.name).collect());
    Ok(models)
}

fn read(section: &Table<'_>) -> Result<PlannedModel, PlanError> {
    let sources = section.texts("source")?.into_iter().map(|s| s.try_map(|text| text.parse()));
    let sources: Vec<Located<Reference>> = sources.collect::<Result<_, _>>()?;
    let quantize = section.text("quantize")?;
    let quantize =
        quantize.map(|q| q.try_map(|q| quantization(q).map(str::to_owned))).transpose()?;
    let sha256 = section.text("sha256")?.map(|hex| hex.try_map(|hex| hex.parse())).transpose()?;
    if sha256.is_some() && sources.len() != 1 {
        return Err(section.place("sha256").error("`sha256` needs exactly one `source`"));
    }
    let mut name = match (section.name()?, sources.first()) {
        (Some(name), _) => name,
        (None, Some(source)) => text::shorten(&source.value.stem(), limits::NAME_CHARS - 20),
        (None, None) => {
            return Err(section.place("name").error("a model needs a `name` or `source`"));
        }
    };
    if let Some(quantize) = quantize.as_ref().filter(|_| !section.swept.is_empty()) {
        name = format!("{name} {}", quantize.value);
    }
    Ok(PlannedModel { name, sources, quantize, sha256 })
}

impl Reference {
    /// The last part of it, without a model file's ending.
    fn stem(&self) -> String {
        let path = match self {
            Self::Hub(hub) => hub.file.as_deref().unwrap_or(&hub.repository),
            Self::Url(url) => url.path(),
            Self::Path(path) => path,
        };
        let last = path.rsplit('/').find(|part| !part.trim().is_empty()).unwrap_or("model");
        let stem = last.rsplit_once('.').filter(|(stem, _)| !stem.is_empty());
        text::one_line(stem.filter(|_| Format::of_file(last).is_some()).map_or(last, |(s, _)| s))
    }
}

impl FromStr for Reference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if let Some(rest) = ["hf://", "hf.co/"].iter().find_map(|start| text.strip_prefix(start)) {
            return HubReference::parse(rest).map(Self::Hub);
        }
        if !text.contains("://") {
            return Ok(Self::Path(text.to_owned()));
        }
        let url = parse_url(text)?;
        if url.host_str() != Some("huggingface.co") {
            return Ok(Self::Url(url));
        }
        // An address copied from the Hub's pages is pinned like any other reference to it.
        let parts: Vec<_> = url.path().trim_matches('/').splitn(5, '/').collect();
        match parts[..] {
            [owner, name, "blob" | "resolve" | "tree", revision, ref file @ ..] => {
                HubReference::parse(&format!("{owner}/{name}@{revision}/{}", file.concat()))
            }
            _ => HubReference::parse(&parts.join("/")),
        }
        .map(Self::Hub)
    }
}

impl HubReference {
    fn parse(text: &str) -> Result<Self, Invalid> {
        let mut parts = text.splitn(3, '/');
        let (owner, name) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
        let plain = |part: &&str| {
            part.starts_with(|c: char| c != '.')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if ![owner, name, revision].iter().all(plain) {
            return Err(Invalid::new("a Hub reference is hf://OWNER/REPO[@REVISION][/FILE]"));
        }
        let file = parts.next().filter(|file| !file.is_empty()).map(str::to_owned);
        Ok(Self { repository: format!("{owner}/{name}"), revision: revision.to_owned(), file })
    }
}

impl fmt::Display for HubReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "hf://{}@{}", self.repository, self.revision)?;
        self.file.iter().try_for_each(|file| write!(f, "/{file}"))
    }
}
