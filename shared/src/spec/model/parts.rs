//! Tells from their names which files make up one model.

/// How the name of a projector file starts. Freezing adds this to a name that lacks it.
pub const PROJECTOR_PREFIX: &str = "mmproj";

/// Returns the names of all parts of a split model, given one part such as `x-00002-of-00003.gguf`.
/// Any other name is returned alone.
pub fn split_parts(name: &str) -> Vec<String> {
    let parts = || {
        let (rest, extension) = name.rsplit_once('.')?;
        let (rest, count) = rest.rsplit_once("-of-")?;
        let (stem, part) = rest.rsplit_once('-')?;
        let numbered = |text: &str| text.len() == 5 && text.bytes().all(|b| b.is_ascii_digit());
        let total = count.parse().ok().filter(|n| *n > 0 && numbered(part) && numbered(count))?;
        Some((1..=total).map(|n: u32| format!("{stem}-{n:05}-of-{count}.{extension}")).collect())
    };
    parts().unwrap_or_else(|| vec![name.to_owned()])
}

/// Files that release 0.1 did not fetch. Hashes leave them out, so that a model keeps its hash.
const LATER_FILES: [&str; 6] = [
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "chat_template.json",
    "hf_quant_config.json",
    "modules.json",
];
/// An embedding model says how it pools in `N_Pooling/config.json`. A model's files have plain
/// names, so that one is named `N_Pooling.config.json`.
const POOLING_PATH_END: &str = "_Pooling/config.json";
const POOLING_NAME_END: &str = "_Pooling.config.json";

/// The plain name for the part of a safetensors model at `path`.
pub fn part_name(path: &str) -> String {
    path.replace(POOLING_PATH_END, POOLING_NAME_END)
}

/// Where in a model's folder the file with this plain name belongs.
pub fn part_path(name: &str) -> String {
    if is_numbered(name, POOLING_NAME_END) {
        name.replace(POOLING_NAME_END, POOLING_PATH_END)
    } else {
        name.to_owned()
    }
}

pub(super) fn is_hashed(name: &str) -> bool {
    !LATER_FILES.contains(&name) && !is_numbered(name, POOLING_NAME_END)
}

/// Whether `text` is digits and then `end`.
fn is_numbered(text: &str, end: &str) -> bool {
    text.strip_suffix(end).is_some_and(|number| number.parse::<u8>().is_ok())
}

/// Whether a safetensors model needs this file. Code files are never included.
pub fn is_safetensors_part(name: &str) -> bool {
    const METADATA_FILES: [&str; 9] = [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer.model",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "chat_template.jinja",
        "model.safetensors.index.json",
    ];
    METADATA_FILES.contains(&name)
        || LATER_FILES.contains(&name)
        || is_numbered(name, POOLING_PATH_END)
        || (name.starts_with("model") && name.ends_with(".safetensors") && !name.contains('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_embedding_model_keeps_its_pooling_under_a_plain_name() {
        let path = "1_Pooling/config.json";
        assert!(is_safetensors_part(path) && !is_safetensors_part("../1_Pooling/config.json"));
        assert!(!part_name(path).contains('/') && !is_hashed(&part_name(path)));
        assert_eq!(part_path(&part_name(path)), path);
    }

    #[test]
    fn any_part_names_the_whole_split_model() {
        let parts = ["a-b-00001-of-00002.gguf", "a-b-00002-of-00002.gguf"];
        assert_eq!(split_parts(parts[1]), parts);
        for whole in ["best-of-3.gguf", "a-00001-of-00000.gguf", "plain"] {
            assert_eq!(split_parts(whole), [whole]);
        }
    }
}
