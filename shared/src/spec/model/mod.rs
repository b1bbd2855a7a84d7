//! Models: where their files come from, and the exact bytes that engines get.

mod conversion;
mod host;
mod parts;
mod quantization;

use serde::{Deserialize, Serialize};

pub use self::{
    conversion::{
        CONFIG, CONVERTER_VERSION, MAX_CONFIG_BYTES, TOKENIZER, conversion_obstacle, parse_config,
    },
    host::{HUB, ModelHost},
    parts::{PROJECTOR_PREFIX, is_safetensors_part, part_name, part_path, split_parts},
    quantization::quantization,
};
pub(crate) use self::{host::OLLAMA_LIBRARY, quantization::quantization_in};
use crate::{
    base::{digest::Digest, text::Invalid, url::parse_url},
    spec::gguf::Shape,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub name: String,
    pub sources: Vec<ModelSource>,
    pub quantize: Option<String>,
}

keyword! {
    pub enum Format {
        Gguf = "gguf",
        Safetensors = "safetensors",
        LiteRtLm = "litertlm",
    }
}

/// The files of one model in one format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelSource {
    pub format: Format,
    pub origin: String,
    pub files: Vec<ModelFile>,
}

/// One file of a model. A file without a URL is an artifact that the coordinator stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelFile {
    pub name: String,
    pub size_bytes: Option<u64>,
    pub digest: Option<Digest>,
    pub url: Option<String>,
}

/// The exact files that engines load. Each has a digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Weights {
    pub files: Vec<ModelFile>,
    pub recipe: Option<Recipe>,
    pub shape: Option<Shape>,
}

/// How a model was converted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub quantize: String,
    pub pre_tokenizer: String,
    pub tools: Vec<String>,
}

impl Model {
    /// The index of the source in `format`, or else of a source that can be converted to `format`.
    pub fn source_for(&self, format: Format) -> Option<usize> {
        let position = |format| self.sources.iter().position(|source| source.format == format);
        let converts = format == Format::Gguf && self.quantize.is_some();
        match position(format) {
            None if converts => position(Format::Safetensors),
            found => found,
        }
    }

    /// The quantization that `source` is converted to for an engine that loads `format`. Returns
    /// `None` if `source` needs no conversion.
    pub fn conversion_to(&self, format: Format, source: &ModelSource) -> Option<&str> {
        if source.format == format { None } else { self.quantize.as_deref() }
    }
}

impl ModelSource {
    /// Identifies the conversion of these files to `quantize`, so that its output can be reused.
    pub fn conversion_key(&self, quantize: &str) -> Digest {
        let files = hashed(&self.files).map(|file| format!("{} {}\n", file.name, file.cache_key()));
        Digest::of(format!("conversion 1 {quantize}\n{}", files.collect::<String>()))
    }

    pub fn size_bytes(&self) -> Option<u64> {
        self.files.iter().try_fold(0u64, |sum, file| sum.checked_add(file.size_bytes?))
    }
}

impl ModelFile {
    /// The file's key in an agent's cache: the file's digest if known, or else the digest of its
    /// URL.
    pub fn cache_key(&self) -> Digest {
        self.digest.unwrap_or_else(|| Digest::of(self.url.as_deref().unwrap_or_default()))
    }

    pub fn artifact(&self) -> Option<Digest> {
        if self.url.is_none() { self.digest } else { None }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let name = &self.name;
        if name.is_empty() || name.starts_with(['.', '-']) || name.contains(['/', '\\', '\0']) {
            return Err(Invalid(format!("`{name}` is not a plain file name; rename the file")));
        }
        // Model files go into the engine's working folder, and engines load plug-ins from that
        // folder.
        if [".so", ".dylib", ".py", ".pyc"]
            .iter()
            .any(|extension| name.to_lowercase().ends_with(extension))
        {
            return Err(Invalid(format!("`{name}` is code, which a model may not bring")));
        }
        match (&self.url, self.digest) {
            (Some(url), _) => parse_url(url).map(drop),
            (None, Some(_)) => Ok(()),
            (None, None) => Err(Invalid(format!("`{name}` needs a digest or a URL"))),
        }
    }
}

/// Whether the last of a model's files is its projector, which turns images into tokens.
pub fn has_projector(files: &[ModelFile]) -> bool {
    matches!(files, [_, .., last] if last.name.starts_with(PROJECTOR_PREFIX))
}

impl Weights {
    pub fn projector(&self) -> Option<&ModelFile> {
        self.files.last().filter(|_| has_projector(&self.files))
    }

    /// The SHA-256 of the model's file. For a split model, the SHA-256 of its parts' hashes, joined
    /// in order.
    pub fn sha256(&self) -> Option<String> {
        let parts: Option<Vec<_>> =
            hashed(&self.files).map(|file| Some(file.digest?.hex())).collect();
        match parts?.as_slice() {
            [only] => Some(only.clone()),
            parts => Some(Digest::of(parts.concat()).hex()),
        }
    }
}

fn hashed(files: &[ModelFile]) -> impl Iterator<Item = &ModelFile> {
    files.iter().filter(|file| parts::is_hashed(&file.name))
}

impl Format {
    pub fn of_file(name: &str) -> Option<Self> {
        name.rsplit_once('.')?.1.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_can_neither_leave_its_folder_nor_be_code() {
        for name in ["../x.gguf", "/etc/passwd", "", "-m", "libggml-cpu.so", "tokenizer.py"] {
            let digest = Some(Digest::of(""));
            let file = ModelFile { name: name.into(), size_bytes: None, digest, url: None };
            assert!(file.check().is_err(), "{name}");
        }
    }
}
