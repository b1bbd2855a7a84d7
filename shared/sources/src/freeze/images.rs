//! Writes the user's own images into an artifact.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufWriter, Read as _, Write as _},
    path::{Path, PathBuf},
};

use anyhow::bail;
use regatta_shared::{
    base::{
        digest::Digest,
        limits,
        text::{self, Invalid, counted},
    },
    plan::PlannedWorkload,
    spec::image::Image,
};

use super::Freezer;
use crate::blocking;

/// OpenAI's own limit on an image.
const MAX_IMAGE_BYTES: u64 = 20 << 20;
const EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

/// Writes one line for each request.
struct ImageWriter {
    output: BufWriter<File>,
    per_request: usize,
    wanted: u32,
    written: u32,
    bytes: u64,
    line: Vec<Image>,
    seen: BTreeSet<Digest>,
    repeats: u32,
}

impl Freezer<'_> {
    /// Writes the images of up to `wanted` requests, and returns how many requests that is.
    pub(super) async fn copy_images(
        &mut self,
        planned: &PlannedWorkload,
        per_request: u32,
        wanted: u32,
        output: File,
    ) -> anyhow::Result<u32> {
        let mut writer = ImageWriter {
            output: BufWriter::new(output),
            per_request: per_request as usize,
            wanted,
            written: 0,
            bytes: 0,
            line: Vec::new(),
            seen: BTreeSet::new(),
            repeats: 0,
        };
        for place in &planned.image_files {
            let path = self.mode.resolve_path("image_files", &place.value);
            let path = path.map_err(|error| place.error(error))?;
            let add = move || writer.add_all(&path).map(|()| writer);
            writer = blocking(add).await.map_err(|error| place.error(error))?;
        }
        writer.output.flush()?;

        let ImageWriter { written, repeats, .. } = writer;
        if written == 0 || (written < wanted && !planned.requests_by_default) {
            bail!(planned.requests.error(format!(
                "`image_files` has {}, and {} are needed, because a server would cache one that \
                 is sent twice; add images or lower `requests`",
                counted(writer.seen.len(), "different image"),
                u64::from(wanted) * u64::from(per_request)
            )));
        }
        self.add_notice((repeats > 0).then(|| {
            format!("`image_files`: passed over {} seen before", counted(repeats, "image"))
        }));
        Ok(written)
    }
}

impl ImageWriter {
    /// Adds a file, or the images of a folder in the order of their names.
    fn add_all(&mut self, path: &Path) -> Result<(), Invalid> {
        let unusable = |path: &Path, error: io::Error| {
            Invalid(format!("cannot use {}: {error}", path.display()))
        };
        let files = if path.is_dir() { images_in(path) } else { Ok(vec![path.to_owned()]) };
        for file in files.map_err(|error| unusable(path, error))? {
            if self.written < self.wanted {
                self.add(&file).map_err(|error| unusable(&file, error))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &Path) -> io::Result<()> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_IMAGE_BYTES + 1).read_to_end(&mut bytes)?;
        let image = Image::from_file(&bytes)
            .ok_or_else(|| io::Error::other("it is not a PNG, JPEG, GIF or WebP image"))?;
        if !self.seen.insert(Digest::of(&bytes)) {
            self.repeats += 1;
            return Ok(());
        }
        self.bytes += bytes.len() as u64;
        if bytes.len() as u64 > MAX_IMAGE_BYTES || self.bytes > limits::PROMPTS_BYTES as u64 {
            return Err(io::Error::other(format!(
                "one image may take {} and all together {}",
                text::bytes(MAX_IMAGE_BYTES),
                text::bytes(limits::PROMPTS_BYTES as u64)
            )));
        }
        self.line.push(image);
        if self.line.len() == self.per_request {
            serde_json::to_writer(&mut self.output, &std::mem::take(&mut self.line))?;
            writeln!(self.output)?;
            self.written += 1;
        }
        Ok(())
    }
}

/// Hidden files are left out, because macOS puts a `._NAME.png` beside each image that it copies.
fn images_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut images = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_image =
            name.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension));
        if is_image && !name.starts_with('.') {
            images.push(entry.path());
        }
    }
    images.sort();
    Ok(images)
}
