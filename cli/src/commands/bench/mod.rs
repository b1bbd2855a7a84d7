//! `regatta bench`: builds a plan from a target and a few flags, and runs the plan.

mod workload;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context as _;
use regatta_agent::catalog;
use regatta_shared::{
    base::{text::Invalid, url::parse_url},
    plan::Reference,
    spec::{
        engine_kind::{DefaultFor, EngineKind},
        model::Format,
    },
};
use toml::{Table, Value};

use self::workload::Workload;
use super::run::Submission;
use crate::{plan_text::PlanText, render};

#[derive(clap::Args)]
#[command(after_help = examples())]
pub(super) struct Args {
    #[arg(help = target_help())]
    target: String,
    #[command(flatten)]
    workload: Box<Workload>,
    /// Repeats, each on a freshly started engine. `auto` repeats until the answer is clear
    #[arg(long, default_value = "3", value_name = "N", value_parser = rounds_value)]
    rounds: Value,
    #[arg(help = engine_help(), long = "engine", value_delimiter = ',', value_name = "KIND")]
    engines: Vec<String>,
    /// The model to measure, if the server has several
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The GGUF type to convert safetensors to, or to pick from a repository [default: Q8_0]
    #[arg(long, value_name = "TYPE")]
    quantize: Option<String>,
    /// The GGUF file that lets the model read images
    #[arg(long, value_name = "FILE", alias = "mmproj")]
    projector: Option<String>,
    /// A name, label or probed fact. Repeat it for more. By default all that are online
    #[arg(long = "agent", alias = "agents", value_name = "SELECTOR")]
    agents: Vec<String>,
    /// Also write the plan to this file, to edit and run again
    #[arg(long, value_name = "FILE")]
    save_plan: Option<PathBuf>,
    #[command(flatten)]
    submission: Submission,
}

#[derive(Debug, PartialEq)]
enum Target {
    /// A model's `source`.
    Source(String),
    Server(url::Url),
    /// The name of a model in the user's own server.
    ModelName(String),
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let plan = PlanText {
        origin: "bench".into(),
        text: args.plan().await?.to_string(),
        folder: ".".into(),
    };
    let plan = plan.edited(&args.submission.edits)?;
    if let Some(path) = &args.save_plan {
        plan.freeze().await?;
        plan.save(path)?;
        render::note(&format!("The plan is in {}.", path.display()));
    }
    args.submission.run_as_it_is(&plan).await
}

impl Args {
    async fn plan(&self) -> anyhow::Result<Table> {
        let (model, default_engine, url) = match Target::new(&self.target)? {
            Target::Source(source) => {
                let kind = engine_for_file(&source)?;
                (self.file_model(source)?, kind, None)
            }
            Target::ModelName(name) => {
                let (kind, url) = engine_for_model_name()?;
                (table([("name", Some(name.into()))]), kind, Some(url))
            }
            Target::Server(url) => {
                let (kind, url, name) = self.served_model(url).await?;
                (
                    table([("name", Some(name.into()))]),
                    kind,
                    Some(url.as_str().trim_end_matches('/').to_owned()),
                )
            }
        };
        let kinds =
            if self.engines.is_empty() { &[default_engine.to_owned()][..] } else { &self.engines };
        let engine = |kind: &String| {
            table([("kind", Some(kind.as_str().into())), ("url", url.clone().map(Into::into))])
        };
        Ok(table([
            ("name", Some("bench".into())),
            ("rounds", Some(self.rounds.clone())),
            ("agents", (!self.agents.is_empty()).then(|| self.agents.clone().into())),
            ("model", Some(vec![model].into())),
            ("engine", Some(kinds.iter().map(engine).collect::<Vec<_>>().into())),
            ("workload", Some(vec![self.workload.section()?].into())),
        ]))
    }

    fn file_model(&self, source: String) -> anyhow::Result<Table> {
        let lower_case = source.to_lowercase();
        let names_a_file = [Format::Gguf, Format::LiteRtLm]
            .iter()
            .any(|format| lower_case.contains(&format!(".{format}")));
        let is_in_library = matches!(source.parse(), Ok(Reference::Library(_)));
        let safetensors_engines = engines_that_load(Format::Safetensors);
        let all_load_safetensors = !self.engines.is_empty()
            && self.engines.iter().all(|kind| safetensors_engines.contains(&kind.as_str()));
        let is_usable =
            Path::new(&source).is_file() || names_a_file || is_in_library || all_load_safetensors;
        let quantize = self.quantize.clone().or((!is_usable).then(|| "Q8_0".to_owned()));
        let name = self.model.clone().map(Into::into);
        let projector = self.projector.as_deref().map(located).transpose()?;
        Ok(table([
            ("name", name),
            ("source", Some(source.into())),
            ("quantize", quantize.map(Into::into)),
            ("projector", projector.map(Into::into)),
        ]))
    }

    async fn served_model(
        &self,
        url: url::Url,
    ) -> anyhow::Result<(&'static str, url::Url, String)> {
        // In a fleet an agent connects to the address. From this machine it may be another server.
        if self.submission.start.fleet.login()?.is_some() {
            let name = self
                .model
                .clone()
                .ok_or_else(|| Invalid::new("on a fleet, name the server's model with --model"))?;
            return Ok((engine_for_any_server()?, url, name));
        }
        let (kind, base, models) = regatta_agent::served_models(&url).await?;
        let only_model = if let [model] = &models[..] { Some(model.clone()) } else { None };
        let name = self.model.clone().or(only_model);
        let listed = if models.is_empty() {
            "none, or refuses the API key".to_owned()
        } else {
            models.join(", ")
        };
        let name = name.ok_or_else(|| {
            Invalid(format!("choose a model with --model; the server lists {listed}"))
        })?;
        Ok((kind, base, name))
    }
}

impl Target {
    fn new(text: &str) -> anyhow::Result<Self> {
        let is_model_file = |path: &str| Format::of_file(path).is_some();
        let has_port = |text: &str| {
            let authority = text.split('/').next().and_then(|authority| authority.rsplit_once(':'));
            authority.is_some_and(|(host, port)| {
                port.len() > 3
                    && port.parse::<u16>().is_ok()
                    && (host == "localhost" || host.parse::<std::net::IpAddr>().is_ok())
            })
        };
        if Path::new(text).exists() {
            return Ok(Self::Source(absolute(Path::new(text))?));
        }
        Ok(match text.parse()? {
            Reference::Hub(_) | Reference::Library(_) => Self::Source(text.to_owned()),
            Reference::Url(url) if is_model_file(url.path()) => Self::Source(text.to_owned()),
            Reference::Url(url) => Self::Server(url),
            Reference::Path(_) if has_port(text) => {
                Self::Server(parse_url(&format!("http://{text}"))?)
            }
            Reference::Path(_) if text.starts_with(['.', '/', '~']) || is_model_file(text) => {
                return Err(Invalid(format!(
                    "there is no file {text}; for one on the Hub write hf://OWNER/REPO/FILE"
                ))
                .into());
            }
            Reference::Path(_) if text.contains('/') && !text.contains(':') => {
                Self::Source(format!("hf://{text}"))
            }
            Reference::Path(name) => Self::ModelName(name),
        })
    }
}

/// The engine for a model file. Every format without an engine of its own is converted to GGUF.
fn engine_for_file(source: &str) -> anyhow::Result<&'static str> {
    let engine_for = |wanted| {
        catalog().into_iter().find(
            |kind| matches!(kind.default_for, Some(DefaultFor::File(format)) if format == wanted),
        )
    };
    let kind = Format::of_file(source).and_then(engine_for).or_else(|| engine_for(Format::Gguf));
    Ok(kind.context("no engine is the default for a model file")?.name)
}

/// The engine for a model's bare name, and the URL of the user's own server of that engine.
fn engine_for_model_name() -> anyhow::Result<(&'static str, String)> {
    let found = catalog().into_iter().find_map(|kind| match kind.default_for? {
        DefaultFor::ModelName { server_url } => Some((kind.name, server_url())),
        _ => None,
    });
    found.context("no engine is the default for a model's name")
}

fn engine_for_any_server() -> anyhow::Result<&'static str> {
    let kind =
        catalog().into_iter().find(|kind| matches!(kind.default_for, Some(DefaultFor::AnyServer)));
    Ok(kind.context("no engine is the default for a server")?.name)
}

fn engines_that_load(format: Format) -> Vec<&'static str> {
    let loads = |kind: &EngineKind| {
        kind.private.is_some_and(|private| private.abilities.format == Some(format))
    };
    catalog().into_iter().filter(loads).map(|kind| kind.name).collect()
}

fn examples() -> String {
    let engines = engines_that_load(Format::Gguf).join(" --engine ");
    format!(
        "Examples:
  regatta bench model.gguf --engine {engines}
  regatta bench hf://ggml-org/SmolLM3-3B-GGUF/SmolLM3-Q4_K_M.gguf
  regatta bench http://127.0.0.1:8000/v1 --concurrency 32
  regatta bench model.gguf --conversation coding-agent
  regatta bench model.gguf --depth 0,2048,8192
  regatta bench llama3.2 --prompt \"Why is the sky blue?\""
    )
}

fn target_help() -> String {
    let engine = engine_for_model_name().map_or("own", |(name, _)| name);
    format!(
        "A model file, a Hub reference, a server's URL, or the name of a model in your {engine} server"
    )
}

fn engine_help() -> String {
    let describe = |kind: EngineKind| match kind.default_for {
        Some(DefaultFor::File(format)) => {
            format!("{} (the default for a .{format} file)", kind.name)
        }
        _ => kind.name.to_owned(),
    };
    let engines: Vec<_> = catalog().into_iter().map(describe).collect();
    format!("One of {}. Repeat the flag to compare engines", engines.join(", "))
}

/// A URL or a Hub reference as it is, and a path made absolute.
fn located(place: &str) -> anyhow::Result<String> {
    if place.contains("://") { Ok(place.to_owned()) } else { absolute(Path::new(place)) }
}

/// A saved plan can be anywhere, so its paths must not depend on where it is.
fn absolute(path: &Path) -> anyhow::Result<String> {
    let path = std::path::absolute(path)?;
    Ok(path
        .to_str()
        .with_context(|| format!("{} is not UTF-8; rename it", path.display()))?
        .to_owned())
}

fn table<const N: usize>(entries: [(&str, Option<Value>); N]) -> Table {
    entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

/// Reads `--rounds` as the value of a plan's `rounds`.
fn rounds_value(text: &str) -> Result<Value, Invalid> {
    match text.parse::<u32>() {
        Ok(count) => Ok(count.into()),
        Err(_) if text == "auto" => Ok(text.into()),
        Err(_) => Err(Invalid::new("give a whole number, or `auto`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_of_a_target_decides_its_kind() {
        let server = |url: &str| Target::Server(url.parse().unwrap());
        for (text, target) in [
            ("owner/repo", Target::Source("hf://owner/repo".into())),
            ("http://host/m.gguf?x=1", Target::Source("http://host/m.gguf?x=1".into())),
            ("http://host:8000/v1", server("http://host:8000/v1")),
            ("localhost:8000", server("http://localhost:8000")),
            ("llama3.2", Target::ModelName("llama3.2".into())),
            ("someone/model:2507", Target::ModelName("someone/model:2507".into())),
        ] {
            assert_eq!(Target::new(text).unwrap(), target);
        }
        assert!(Target::new("models/missing.gguf").unwrap_err().is::<Invalid>());
    }
}
