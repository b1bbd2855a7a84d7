//! Finds and hashes the files of a model on this machine.

use std::{
    fs::File,
    io::{self, Read as _},
    path::{Path, PathBuf},
};

use regatta_shared::{
    base::digest::Digest,
    spec::model::{Format, ModelFile, ModelSource, is_safetensors_part, part_name, split_parts},
};

use crate::{cache::Cache, progress::Reporter};

pub(super) struct LocalModel {
    pub(super) source: ModelSource,
    pub(super) artifacts: Vec<(Digest, PathBuf)>,
}

impl LocalModel {
    /// Reads a model file with its other parts, or a folder of safetensors. Blocks while hashing.
    pub(super) fn read(path: &Path, cache: &Cache, progress: &Reporter) -> io::Result<Self> {
        let origin = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_folder = path.metadata()?.is_dir();
        let folder = if is_folder { path } else { path.parent().unwrap_or(path) };
        let format = if is_folder { Format::Safetensors } else { file_format(path, &origin)? };
        let names = match format {
            Format::Safetensors => safetensors_parts(folder)?,
            _ => split_parts(&origin),
        };

        let mut files = Vec::new();
        let mut artifacts = Vec::new();
        for relative_path in names {
            let path = folder.join(&relative_path);
            let name = part_name(&relative_path);
            let metadata =
                path.metadata().map_err(|error| io::Error::other(format!("{name}: {error}")))?;
            if !metadata.is_file() {
                return Err(io::Error::other(format!("{name} is not a regular file")));
            }
            progress.phase(format!("checking {name}"));
            let digest = cache.register_file(&path)?;
            artifacts.push((digest, path));
            let size_bytes = Some(metadata.len());
            files.push(ModelFile { name, size_bytes, digest: Some(digest), url: None });
        }
        progress.clear();
        Ok(Self { source: ModelSource { format, origin, files }, artifacts })
    }
}

fn file_format(path: &Path, name: &str) -> io::Result<Format> {
    if let Some(format) = Format::of_file(name) {
        return Ok(format);
    }
    // The caches of Ollama and the Hub name a GGUF file by its hash, with no extension.
    let mut magic = [0; 4];
    if path.is_file() && File::open(path)?.read_exact(&mut magic).is_ok() && magic == *b"GGUF" {
        return Ok(Format::Gguf);
    }
    Err(io::Error::other("it is not a GGUF or .litertlm file, or a folder of safetensors"))
}

fn safetensors_parts(folder: &Path) -> io::Result<Vec<String>> {
    // The folder of a bare file name is the empty path, which `read_dir` rejects.
    let entries = Path::new(".").join(folder).read_dir()?.flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let nested = names.iter().map(|name| format!("{name}/config.json"));
    let nested: Vec<_> = nested.filter(|path| folder.join(path).is_file()).collect();
    names.extend(nested);
    names.retain(|name| is_safetensors_part(name));
    names.sort();
    if !names.iter().any(|name| Format::of_file(name) == Some(Format::Safetensors)) {
        return Err(io::Error::other(
            "the folder has no model.safetensors; for a GGUF model, name the file itself",
        ));
    }
    Ok(names)
}
