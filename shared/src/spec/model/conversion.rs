//! Tells from a model's `config.json` whether its safetensors can be converted to a GGUF that
//! llama.cpp loads.

use serde_json::Value;

use crate::base::text;

/// The version of Ollama that converts. The tables below follow its `convert` package.
pub const CONVERTER_VERSION: &str = "0.24.0";
pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const MAX_CONFIG_BYTES: usize = 4 << 20;

/// The converter accepts these, and nothing is known to keep llama.cpp from loading its output.
const CONVERTIBLE: [&str; 18] = [
    "BertModel",
    "CohereForCausalLM",
    "DeepseekV3ForCausalLM",
    "Gemma2ForCausalLM",
    "Gemma3ForCausalLM",
    "Gemma4ForCausalLM",
    "GemmaForCausalLM",
    "Lfm2ForCausalLM",
    "Lfm2MoeForCausalLM",
    "Lfm2VlForConditionalGeneration",
    "LlamaForCausalLM",
    "Ministral3ForCausalLM",
    "MixtralForCausalLM",
    "NemotronHForCausalLM",
    "NomicBertModel",
    "NomicBertMoEModel",
    "Phi3ForCausalLM",
    "Qwen2ForCausalLM",
];
/// The converter writes these in Ollama's own layout if the model has a vision tower.
const KEEPS_VISION: [&str; 3] = [
    "Gemma4ForConditionalGeneration",
    "Llama4ForConditionalGeneration",
    "Mistral3ForConditionalGeneration",
];
/// The converter always writes these in Ollama's own layout.
const OWN_LAYOUT: [&str; 16] = [
    "DeepseekOCRForCausalLM",
    "Gemma3ForConditionalGeneration",
    "Glm4MoeLiteForCausalLM",
    "GlmOcrForConditionalGeneration",
    "GptOssForCausalLM",
    "LagunaForCausalLM",
    "MllamaForConditionalGeneration",
    "NemotronH_Nano_Omni_Reasoning_V3",
    "NemotronH_Nano_VL_V2",
    "Olmo3ForCausalLM",
    "Qwen2_5_VLForConditionalGeneration",
    "Qwen3NextForCausalLM",
    "Qwen3VLForConditionalGeneration",
    "Qwen3VLMoeForConditionalGeneration",
    "Qwen3_5ForConditionalGeneration",
    "Qwen3_5MoeForConditionalGeneration",
];
const GEMMA_3N: &str = "Gemma3nForConditionalGeneration";
/// These methods pack weights into 32-bit integers, which the converter cannot read.
const PACKED_METHODS: [&str; 2] = ["awq", "gptq"];
const MAX_NAME_CHARS: usize = 80;

/// Says why the model that `config` describes cannot be converted, or returns `None` if nothing
/// is known to stand in the way.
pub fn conversion_obstacle(config: &Value) -> Option<String> {
    let converter = format!("the converter, Ollama {CONVERTER_VERSION},");
    let Some(architecture) = config["architectures"][0].as_str() else {
        return Some("its config.json names no architecture".to_owned());
    };
    if let Some(method) = config["quantization_config"]["quant_method"].as_str()
        && PACKED_METHODS.contains(&method)
    {
        return Some(format!("it is quantised with {method}, which {converter} cannot read"));
    }

    let is_own_layout = if KEEPS_VISION.contains(&architecture) {
        config["vision_config"].is_object()
    } else if architecture == GEMMA_3N {
        // llama.cpp needs both embedding tables to have the same length, and Ollama pads neither.
        let length = |key: &str| config["text_config"][key].as_u64();
        length("vocab_size").zip(length("vocab_size_per_layer_input")).is_some_and(|(a, b)| a != b)
    } else if OWN_LAYOUT.contains(&architecture) {
        true
    } else if CONVERTIBLE.contains(&architecture) {
        false
    } else {
        let name = text::shorten(&text::one_line(architecture), MAX_NAME_CHARS);
        return Some(format!("{converter} does not know the architecture {name}"));
    };
    is_own_layout.then(|| {
        format!("{converter} writes {architecture} in a layout that llama.cpp cannot load")
    })
}

/// Python writes `Infinity` and `NaN`, which the engines accept although they are not JSON.
pub fn parse_config(bytes: &[u8]) -> serde_json::Result<Value> {
    let text = String::from_utf8_lossy(bytes).replace("Infinity", "0").replace("NaN", "0");
    serde_json::from_str(&text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn obstacle(architecture: &str, mut config: Value) -> Option<String> {
        config["architectures"] = json!([architecture]);
        conversion_obstacle(&config)
    }

    #[test]
    fn a_model_that_cannot_be_converted_gets_the_cause() {
        let tables = json!({"vocab_size": 262_400, "vocab_size_per_layer_input": 262_144});
        for (architecture, config, cause) in [
            ("Qwen3ForCausalLM", json!({}), "does not know the architecture Qwen3ForCausalLM"),
            ("Qwen3MoeForCausalLM", json!({}), "does not know"),
            ("SmolLM3ForCausalLM", json!({}), "does not know"),
            ("GptOssForCausalLM", json!({}), "llama.cpp cannot load"),
            ("Llama4ForConditionalGeneration", json!({"vision_config": {}}), "cannot load"),
            (GEMMA_3N, json!({"text_config": tables}), "cannot load"),
            ("Qwen2ForCausalLM", json!({"quantization_config": {"quant_method": "awq"}}), "awq"),
        ] {
            let found = obstacle(architecture, config).unwrap_or_default();
            assert!(found.contains(cause), "{architecture}: {found}");
        }
        for config in [json!(null), json!([1]), json!({"architectures": "LlamaForCausalLM"})] {
            assert!(conversion_obstacle(&config).unwrap().contains("names no architecture"));
        }
    }

    #[test]
    fn a_model_that_may_work_is_not_refused() {
        for architecture in
            ["LlamaForCausalLM", "Gemma3ForCausalLM", "Mistral3ForConditionalGeneration", GEMMA_3N]
        {
            assert_eq!(obstacle(architecture, json!({})), None, "{architecture}");
        }
    }
}
