//! Computes a safetensors model's size from its files and its `config.json`.

use std::{fs::File, io::Read as _};

use regatta_shared::spec::{gguf::Shape, model::Format};
use serde_json::Value as Json;

use crate::executor::LocalFile;

const MAX_CONFIG_BYTES: u64 = 4 << 20;

/// A config that cannot be read gives only the size. Loading the model will report the fault.
pub(crate) fn shape(files: &[LocalFile]) -> Shape {
    let weights = files.iter().filter(|file| Format::of_file(&file.name).is_some());
    let sizes = weights.filter_map(|file| Some(file.path.metadata().ok()?.len()));
    Shape { weights_bytes: sizes.sum(), ..of_config(&read_config(files).unwrap_or_default()) }
}

fn read_config(files: &[LocalFile]) -> Option<Json> {
    let file = files.iter().find(|file| file.name == "config.json")?;
    let mut text = String::new();
    File::open(&file.path).ok()?.take(MAX_CONFIG_BYTES).read_to_string(&mut text).ok()?;
    // Python writes these two words, which are not JSON.
    serde_json::from_str(&text.replace("Infinity", "0").replace("NaN", "0")).ok()
}

fn of_config(whole: &Json) -> Shape {
    let config = whole.get("text_config").unwrap_or(whole);
    let number = |key: &str| config[key].as_u64().filter(|number| *number > 0);
    let (key_values, value_values) = cached_values(config).unzip();
    // RoBERTa's positions start at 2.
    let is_roberta = config["model_type"].as_str().is_some_and(|name| name.ends_with("roberta"));
    let unused_positions = if is_roberta { 2 } else { 0 };
    Shape {
        layers: number("num_hidden_layers"),
        key_values,
        value_values,
        sliding_window: number("sliding_window").filter(|_| config["use_sliding_window"] != false),
        max_context: number("max_position_embeddings")
            .and_then(|positions| positions.checked_sub(unused_positions)),
        ..Shape::default()
    }
}

/// How many key elements and how many value elements the KV cache stores for one token.
fn cached_values(config: &Json) -> Option<(u64, u64)> {
    let number = |key: &str| config[key].as_u64();
    // In a hybrid model, only some layers have a KV cache.
    let has_cache = |kind: &&Json| {
        matches!(kind.as_str(), Some("attention" | "full_attention" | "sliding_attention"))
    };
    let layers = match config["layer_types"].as_array() {
        Some(kinds) => kinds.iter().filter(has_cache).count() as u64,
        None => number("num_hidden_layers")?,
    };
    if let Some(rank) = number("kv_lora_rank") {
        return Some((layers.checked_mul(rank)?, 0));
    }
    let heads = number("num_attention_heads")?;
    let length = number("head_dim").or_else(|| number("hidden_size")?.checked_div(heads))?;
    let values = number("num_key_value_heads").unwrap_or(heads).checked_mul(length)?;
    values.checked_mul(layers).map(|values| (values, values))
}

#[cfg(test)]
mod tests {
    use regatta_shared::spec::settings::Settings;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_kv_cache_of_smollm2_has_the_size_that_vllm_found() {
        let config = json!({
            "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
            "hidden_size": 576, "max_position_embeddings": 8192,
        });
        let shape = of_config(&json!({"text_config": config}));
        // vLLM fitted 22 blocks of 128 tokens in 64 MiB.
        assert_eq!((64 << 20) / shape.kv_cache_bytes(1, 128, &Settings::new()), 22);
        assert_eq!(shape.max_context, Some(8_192));
    }

    #[test]
    fn a_strange_config_gives_no_sizes() {
        let huge = json!({"num_hidden_layers": u64::MAX, "kv_lora_rank": 2});
        let no_heads = json!({"num_hidden_layers": 1, "num_attention_heads": 0, "hidden_size": 8});
        for config in [json!([1]), huge, no_heads] {
            assert_eq!(of_config(&config).key_values, None);
        }
    }
}
