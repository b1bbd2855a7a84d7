//! The images in a workload's prompts.

use super::{Located, PlanError, table::Table};
use crate::{
    base::{digest::Digest, limits},
    spec::workload::Images,
};

const DEFAULT_SIDE: u32 = 512;

/// Returns the images, and the files and folders that freezing has to read them from.
pub(super) fn read(
    section: &Table<'_>,
) -> Result<(Option<Images>, Vec<Located<String>>), PlanError> {
    let paths = section.texts("image_files")?.into_iter();
    let paths: Vec<_> =
        paths.map(|path| Located { value: path.value.to_owned(), span: path.span }).collect();
    if section.has("image_size") && !paths.is_empty() {
        let message = "`image_size` is for generated images; files are sent as they are";
        return Err(section.place("image_size").error(message));
    }
    let is_implied = section.has("image_size") || section.has("image_files");
    let per_request = section.count("images", &(0..=*limits::IMAGES.end()))?;
    let per_request = per_request.unwrap_or(is_implied.into());
    let (width, height) = size(section)?;
    if per_request == 0 {
        return Ok((None, Vec::new()));
    }
    let given = (!paths.is_empty()).then(|| Digest::of(""));
    Ok((Some(Images { per_request, width, height, given }), paths))
}

/// Reads `512` or `"640x480"`.
fn size(section: &Table<'_>) -> Result<(u32, u32), PlanError> {
    let Some(word) = section.word("image_size")? else { return Ok((DEFAULT_SIDE, DEFAULT_SIDE)) };
    let text = word.value.as_str();
    let (width, height) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
    let side =
        |text: &str| text.trim().parse().ok().filter(|side| limits::IMAGE_PIXELS.contains(side));
    side(width).zip(side(height)).ok_or_else(|| {
        word.error(format!(
            "`image_size` looks like 512 or \"640x480\", with sides from {} to {}",
            limits::IMAGE_PIXELS.start(),
            limits::IMAGE_PIXELS.end()
        ))
    })
}
