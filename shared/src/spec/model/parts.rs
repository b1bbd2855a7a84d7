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
        || (name.starts_with("model") && name.ends_with(".safetensors") && !name.contains('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_names_the_whole_split_model() {
        let parts = ["a-b-00001-of-00002.gguf", "a-b-00002-of-00002.gguf"];
        assert_eq!(split_parts(parts[1]), parts);
        for whole in ["best-of-3.gguf", "a-00001-of-00000.gguf", "plain"] {
            assert_eq!(split_parts(whole), [whole]);
        }
    }
}
