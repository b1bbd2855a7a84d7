//! Turns safetensors into a GGUF without Python: Ollama converts, and llama-quantize quantises.
//!
//! Ollama's converter often names the wrong pre-tokenizer, which costs up to a quarter more tokens
//! with no other sign. So this module picks the pre-tokenizer that reproduces
//! the model's `tokenizer.json`.

use std::{fs::File, io::Read as _, time::Duration};

use anyhow::{Context as _, anyhow, bail};
use regatta_shared::{
    base::digest::Digest,
    fleet::agent::Build,
    queue::task::Preparation,
    spec::model::{
        CONFIG, CONVERTER_VERSION, MAX_CONFIG_BYTES, ModelFile, Recipe, TOKENIZER, Weights,
        conversion_obstacle, parse_config, part_path, quantization,
    },
};
use regatta_sources::blocking;
use tokenizers::ModelWrapper;

use super::upload::Uploader;
use crate::{
    builds::{Program, Provisioner},
    engines::{llama_cpp, ollama},
    executor::{LocalFile, Workspace},
};

const QUANTIZE_TIMEOUT: Duration = Duration::from_secs(4 * 3_600);
const UNQUANTIZED: &str = ".converted.gguf";

/// One name for each way that llama.cpp splits text, the commonest first.
#[rustfmt::skip]
const PRE_TOKENIZERS: [&str; 26] = [
    "default", "llama-bpe", "qwen2", "smollm", "gpt-2", "tekken", "gpt-4o", "deepseek-v3", "qwen35",
    "dbrx", "chatglm-bpe", "deepseek-llm", "deepseek-coder", "falcon", "poro-chat", "viking",
    "superbpe", "bailingmoe", "seed-coder", "hunyuan", "kimi-k2", "minimax-m2", "grok-2", "afmoe",
    "exaone-moe", "youtu",
];

/// Texts on which the pre-tokenizers differ: digits, white space, case, contractions and other scripts.
const PROBES: [&str; 16] = [
    "Hello, world! It's 9:45 and they'RE here; I'll see what you'd've done. DON'T.",
    "1 12 123 1234 12345 123456 1234567 3.14159 1,000,000 2024-06-30 v1.2.3 0x1F",
    "a  b   c    d\te\t\tf \t g",
    "line\nline\n\nline\n\n\n  indented\r\nwindows\r\n\r\n \n \n end  ",
    "  leading and trailing  ",
    "camelCaseWord PascalCase snake_case SCREAMING_CASE kebab-case XMLHttpRequest iPhone",
    "fn main() {\n    let x = vec![1, 2];\n    println!(\"{x:?}\"); // ok\n}\n",
    "wait... what?!?! ((nested)) [a]{b}<c> a/b\\c /usr/bin:\n\n$5 #tag @name a+b=c ~~~ ```",
    "(word \"word 'word .word ,word -word _word\n/word",
    "Grüße aus Köln, déjà vu, niño, São Paulo, Łódź",
    "Привет, мир! Γειά σου κόσμε",
    "你好，世界。今天是2024年6月30日abc こんにちはカタカナ 안녕하세요",
    "مرحبا بالعالم ١٢٣٤ नमस्ते दुनिया สวัสดีชาวโลก",
    "🙂 👍🏽 🇩🇪 a🦀b → ½ — “quoted” ‘single’",
    "abc123def 12abc a1b2c3 100% 1st 2nd",
    "one.\ntwo!\n\nthree?\n\n\nfour:\n- five\n  - six\n",
];

/// The packages that a conversion installs.
pub(crate) fn converters() -> Vec<Build> {
    vec![
        Build { engine: ollama::NAME.into(), version: CONVERTER_VERSION.into() },
        Build { engine: llama_cpp::NAME.into(), version: llama_cpp::PRIVATE.version.into() },
    ]
}

/// Returns the converted model once the coordinator has a copy of it.
pub(super) async fn run(
    provisioner: Provisioner<'_>,
    uploader: Uploader<'_>,
    preparation: &Preparation,
    quantize: &str,
) -> anyhow::Result<Weights> {
    let workspace = provisioner.workspace;
    let cache = &workspace.cache;
    let key = preparation.source.conversion_key(quantize);
    for weights in preparation.converted.clone().into_iter().chain(cache.read_note::<Weights>(key))
    {
        // An earlier conversion can be reused only while this agent or the coordinator has its bytes.
        if let Ok(files) = workspace.fetch_files(&weights.files).await {
            uploader.upload(&files[0].path, files[0].digest, &files[0].name).await?;
            cache.write_note(key, &weights)?;
            return Ok(weights);
        }
    }
    let weights = convert(provisioner, uploader, preparation, quantization(quantize)?).await?;
    cache.write_note(key, &weights)?;
    Ok(weights)
}

async fn convert(
    provisioner: Provisioner<'_>,
    uploader: Uploader<'_>,
    preparation: &Preparation,
    quantize: &str,
) -> anyhow::Result<Weights> {
    let workspace = provisioner.workspace;
    // Freezing refuses the same models, but it may have lacked this agent's token or route, and a
    // program may submit a spec that was never frozen.
    check_config(&fetch_part(workspace, preparation, CONFIG).await?)?;
    let probes = reference_tokens(fetch_part(workspace, preparation, TOKENIZER).await?).await?;
    let converter = provisioner.package(ollama::PRIVATE, CONVERTER_VERSION).await?;
    let llama = provisioner.package(llama_cpp::PRIVATE, llama_cpp::PRIVATE.version).await?;
    let mut files = workspace.fetch_files(&preparation.source.files).await?;
    for file in &mut files {
        file.name = part_path(&file.name);
    }
    // The converted file and the quantised file are on the disk at the same time.
    workspace.cache.check_free_space(
        "converting the model",
        2 * preparation.source.size_bytes().unwrap_or(0),
    )?;

    workspace.progress.phase("converting to GGUF");
    let server = ollama::Server::start(workspace, &converter, &[]).await?;
    let converted = server.process.explain(server.convert(&files).await).await?;
    std::fs::rename(converted, workspace.folder().join(UNQUANTIZED))?;
    server.process.stop().await;
    let pre_tokenizer = choose_pre_tokenizer(workspace, &llama, &probes).await?;

    workspace.progress.phase(format!("quantising to {quantize}"));
    let output = workspace.folder().join(".quantized.gguf");
    let quantizer =
        llama.tool("llama-quantize").args(llama_cpp::pre_tokenizer_flags(pre_tokenizer));
    let quantizer = quantizer.arg(UNQUANTIZED).arg(&output).arg(quantize);
    workspace.spawn(&llama.executor, quantizer, None).await?.wait(QUANTIZE_TIMEOUT).await?;

    let file = File::open(&output)?;
    let size_bytes = Some(file.metadata()?.len());
    let name = format!("model-{quantize}.gguf");
    let digest = blocking(|| Digest::of_reader(file)).await?;
    uploader.cache_and_upload(&output, digest, &name).await?;
    let recipe = Recipe {
        quantize: quantize.to_owned(),
        pre_tokenizer: pre_tokenizer.to_owned(),
        tools: vec![converter.build, llama.build],
    };
    Ok(Weights {
        files: vec![ModelFile { name, size_bytes, digest: Some(digest), url: None }],
        recipe: Some(recipe),
        shape: None,
    })
}

/// Fetches one of the small files that show, before the weights are fetched, whether they convert.
async fn fetch_part(
    workspace: &Workspace,
    preparation: &Preparation,
    name: &str,
) -> anyhow::Result<LocalFile> {
    let file = preparation.source.files.iter().find(|file| file.name == name);
    let file = file.with_context(|| format!("the model has no {name}; use a ready-made GGUF"))?;
    Ok(workspace.fetch_files(std::slice::from_ref(file)).await?.remove(0))
}

fn check_config(file: &LocalFile) -> anyhow::Result<()> {
    let mut bytes = Vec::new();
    File::open(&file.path)?.take(MAX_CONFIG_BYTES as u64).read_to_end(&mut bytes)?;
    let config = parse_config(&bytes).with_context(|| format!("{CONFIG} is not JSON"))?;
    match conversion_obstacle(&config) {
        Some(obstacle) => bail!("the model cannot be converted: {obstacle}; use a ready-made GGUF"),
        None => Ok(()),
    }
}

/// A text, and the tokens that the model's own tokenizer gives it.
type Probe = (&'static str, Vec<u32>);

/// Tokenises the probes with the model's own `tokenizer.json`.
async fn reference_tokens(file: LocalFile) -> anyhow::Result<Vec<Probe>> {
    let encode = move || {
        let mut tokenizer = tokenizers::Tokenizer::from_file(file.path)?;
        // An embedding model's file pads and cuts every text to one length.
        tokenizer.with_padding(None).with_truncation(None)?;
        // WordPiece has no pre-tokenizer to choose, and llama.cpp splits some scripts in its own way
        // however the model was converted.
        let is_word_piece = matches!(tokenizer.get_model(), ModelWrapper::WordPiece(_));
        let texts = PROBES.into_iter().filter(|text| text.is_ascii() || !is_word_piece);
        texts.map(|text| Ok((text, tokenizer.encode(text, false)?.get_ids().to_vec()))).collect()
    };
    // The library panics on some files that it cannot use.
    let tokens: tokenizers::Result<_> =
        tokio::task::spawn_blocking(encode).await.unwrap_or_else(|panic| Err(panic.into()));
    tokens.map_err(|error| anyhow!("cannot read tokenizer.json: {error}"))
}

async fn choose_pre_tokenizer(
    workspace: &Workspace,
    llama: &Program,
    probes: &[Probe],
) -> anyhow::Result<&'static str> {
    let model = workspace.folder().join(UNQUANTIZED);
    let mut closest = (0, PRE_TOKENIZERS[0]);
    for name in PRE_TOKENIZERS {
        workspace.progress.phase(format!("trying the pre-tokenizer {name}"));
        let server = llama_cpp::Server::for_tokens(workspace, llama, &model, Some(name)).await;
        let server =
            server.context("llama.cpp cannot load the converted model; use a ready-made GGUF")?;
        let mut matches = 0;
        for (text, expected) in probes {
            matches += usize::from(
                server.tokenize(text, false).await.is_ok_and(|found| found == *expected),
            );
        }
        server.process.stop().await;
        if matches == probes.len() {
            return Ok(name);
        }
        closest = closest.max((matches, name));
    }
    bail!(
        "no pre-tokenizer of llama.cpp reproduces this model's tokenizer.json (the closest, {}, \
         matches {} of {} test texts), so its token counts would be wrong; use a ready-made GGUF",
        closest.1,
        closest.0,
        probes.len(),
    )
}
