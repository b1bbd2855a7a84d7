//! Chooses the engines to try, and writes the short plan that tries each one.

use std::path::Path;

use toml::{Table, Value};

use super::check::{Check, Outcome, Topic};
use crate::{
    base::text::{self, Invalid},
    fleet::hardware::Hardware,
    plan::Reference,
    spec::{
        engine_kind::{EngineKind, PrivateKind},
        model::Format,
        run::EACH_DEVICE,
        settings::Setting,
    },
};

/// The model of `regatta quickstart`, so that the two commands share their downloads.
const DEFAULT_MODEL: &str =
    "hf://HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac";

const WORKLOAD: &str = r#"
[[workload]]
kind = "serving"
prompt = "Tell a long story about a boat."
warmup = 0
"#;
/// On a CPU, some engines take a second for each token.
const CPU_LOAD: &str = "max_tokens = 4\nrequests = 1\n";
/// A GPU reports its load as a mean over up to a second, so it is kept busy for several.
const GPU_LOAD: &str =
    "max_tokens = 32\nrequests = 400\nmax_seconds = 4\ntimeouts.grace_seconds = 600\n";
/// A faulty driver can make an engine write nonsense at full speed. Only the default model is
/// known to answer this question.
const CANARY: &str = r#"
[canary]
builtin = false

[[canary.case]]
name = "capital"
prompt = "What is the capital of France?"
pattern = "Paris"
max_tokens = 16
"#;

/// What the user asked to have tried.
pub struct Trials {
    pub engines: Vec<Trial>,
    /// The kinds of the engines for which the machine's owner has added a build.
    pub own_engines: Vec<String>,
    model: Option<String>,
    /// Whether the model may be safetensors, or a repository with several GGUF files.
    needs_quantize: bool,
    devices: Vec<String>,
}

/// One engine to try.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub name: &'static str,
    kind: PrivateKind,
    is_named_by_user: bool,
}

impl Trials {
    /// With no `names`, tries every engine of the catalog that an agent can start. `is_file` says
    /// whether a path is a file or a folder, and returns `None` if it is neither.
    pub fn new(
        catalog: &[EngineKind],
        names: &[String],
        model: Option<String>,
        devices: Vec<String>,
        is_file: impl Fn(&Path) -> Option<bool>,
    ) -> Result<Self, Invalid> {
        let is_named_by_user = !names.is_empty();
        let trial = |kind: &EngineKind| {
            Some(Trial { name: kind.name, kind: kind.private?, is_named_by_user })
        };
        let mut engines: Vec<_> = catalog.iter().filter_map(trial).collect();
        if is_named_by_user {
            let known: Vec<_> = engines.iter().map(|trial| trial.name).collect();
            let named = names.iter().map(|name| Ok(known[text::one_of(name, &known)?]));
            let named: Vec<_> = named.collect::<Result<_, Invalid>>()?;
            engines.retain(|trial| named.contains(&trial.name));
        }
        let needs_quantize = match model.as_deref().unwrap_or(DEFAULT_MODEL).parse()? {
            Reference::Hub(hub) => hub.file.is_none(),
            Reference::Library(_) | Reference::Url(_) => false,
            Reference::Path(path) => !is_file(Path::new(&path)).ok_or_else(|| {
                Invalid(format!("there is no file {path}; for the Hub write hf://OWNER/REPO/FILE"))
            })?,
        };
        Ok(Self { engines, own_engines: Vec::new(), model, needs_quantize, devices })
    }

    /// Fails on a device that the machine does not have.
    pub fn check_devices(&self, hardware: &Hardware) -> Result<(), Invalid> {
        let exists = |name: &str| match name {
            EACH_DEVICE => hardware.gpus().next().is_some(),
            _ => hardware.accelerators.iter().any(|gpu| gpu.is_named(name)),
        };
        match self.devices.iter().find(|name| !exists(name)) {
            Some(name) => Err(Invalid(format!(
                "this machine has no GPU for `--device {name}`; `regatta probe` lists their ids"
            ))),
            None => Ok(()),
        }
    }

    /// Says why an engine is not tried, if it is not, and how to try it.
    pub fn skip(&self, trial: Trial, hardware: &Hardware) -> Option<Check> {
        let command = format!("regatta doctor --engine {}", trial.name);
        let is_at_hand =
            trial.is_named_by_user || self.own_engines.iter().any(|kind| kind == trial.name);
        let (message, fix) = match trial.kind.abilities.format? {
            Format::Gguf => return None,
            _ if trial.kind.build.is_large && !is_at_hand => (
                "its package needs an NVIDIA GPU, and is a download of several GB".to_owned(),
                command,
            ),
            Format::Safetensors if trial.is_named_by_user || hardware.gpus().next().is_some() => {
                return None;
            }
            Format::Safetensors => {
                ("it is made for GPUs, and takes minutes on a CPU".to_owned(), command)
            }
            _ if self.model.is_some() => return None,
            format => (
                format!("the default model does not come as a .{format} file"),
                format!("{command} --model FILE.{format}"),
            ),
        };
        Some(Check::new(Topic::Engine, Outcome::Skipped, message).with_fix(fix))
    }

    pub fn plan(&self, trial: Trial, hardware: &Hardware) -> String {
        let has_gpu = hardware.gpus().next().is_some();
        let source = self.model.as_deref().unwrap_or(DEFAULT_MODEL);
        let mut model = table("source", source);
        if self.needs_quantize {
            model.extend(table("quantize", "Q8_0"));
        }
        let mut engine = table("kind", trial.name);
        // An engine with this setting stays on the CPU unless it is told otherwise.
        if has_gpu && trial.kind.settings.contains(&Setting::Backend) {
            engine.extend(table("settings", table(Setting::Backend.as_str(), "gpu")));
        }
        let mut plan = table("rounds", 1);
        plan.extend(table("remeasure", 0));
        if !self.devices.is_empty() {
            plan.extend(table("devices", self.devices.clone()));
        }
        plan.extend(table("model", vec![model]));
        plan.extend(table("engine", vec![engine]));
        let load = if has_gpu { GPU_LOAD } else { CPU_LOAD };
        let canary = if self.model.is_none() { CANARY } else { "" };
        format!("{plan}{WORKLOAD}{load}{canary}")
    }
}

impl Trial {
    /// Marks a check as this engine's. An engine that the user named may not be skipped.
    pub fn conclude(self, check: Check) -> Check {
        let status = match check.status {
            Outcome::Skipped if self.is_named_by_user => Outcome::Failed,
            status => status,
        };
        Check { status, ..check }.about(self.name)
    }
}

fn table(key: &str, value: impl Into<Value>) -> Table {
    [(key.to_owned(), value.into())].into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures::CATALOG, fleet::hardware::Accelerator, plan::Plan};

    fn trials(names: &[&str], model: Option<&str>) -> Result<Trials, Invalid> {
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let is_file = |path: &Path| (path != Path::new("missing")).then_some(true);
        Trials::new(CATALOG, &names, model.map(str::to_owned), Vec::new(), is_file)
    }

    fn plan(model: Option<&str>, gpus: usize) -> Plan {
        let accelerators = vec![Accelerator::default(); gpus];
        let trials = trials(&[], model).unwrap();
        let text = trials.plan(trials.engines[0], &Hardware { accelerators, ..Default::default() });
        Plan::parse(&text, CATALOG).unwrap()
    }

    #[test]
    fn the_engines_are_those_that_an_agent_can_start() {
        let engines = trials(&[], None).unwrap().engines;
        assert_eq!(engines.iter().map(|trial| trial.name).collect::<Vec<_>>(), ["llama-cpp"]);
        assert!(trials(&["openai"], None).is_err());
        assert!(trials(&[], Some("missing")).is_err());
    }

    #[test]
    fn only_the_default_model_is_asked_a_question_and_a_path_stays_text() {
        let default = plan(None, 0);
        assert!(default.canary.is_some() && default.models[0].quantize.is_some());
        let path = "it's \"m\"\n[canary].gguf";
        let own = plan(Some(path), 0);
        assert!(own.canary.is_none() && own.models[0].quantize.is_none());
        assert_eq!(own.models[0].sources[0].value, Reference::Path(path.into()));
    }

    #[test]
    fn an_engine_with_a_choice_of_back_end_is_sent_to_the_gpu() {
        let asks_for_gpu = |gpus| {
            Setting::Backend.word_in(&plan(None, gpus).engines[0].value.settings) == Some("gpu")
        };
        assert_eq!([0, 1].map(asks_for_gpu), [false, true]);
    }

    #[test]
    fn an_engine_for_gpus_is_tried_on_a_cpu_only_if_it_is_named() {
        let is_skipped = |names: &[&str], gpus| {
            let trials = trials(names, None).unwrap();
            let mut trial = trials.engines[0];
            trial.kind.abilities.format = Some(Format::Safetensors);
            let accelerators = vec![Accelerator::default(); gpus];
            trials.skip(trial, &Hardware { accelerators, ..Default::default() }).is_some()
        };
        assert!(is_skipped(&[], 0));
        assert!(!is_skipped(&[], 1) && !is_skipped(&["llama-cpp"], 0));
    }

    #[test]
    fn a_large_package_is_not_downloaded_unasked() {
        let mut trials = trials(&[], None).unwrap();
        let mut trial = trials.engines[0];
        trial.kind.abilities.format = Some(Format::Safetensors);
        trial.kind.build.is_large = true;
        let hardware =
            Hardware { accelerators: vec![Accelerator::default()], ..Default::default() };
        assert!(trials.skip(trial, &hardware).is_some());
        trials.own_engines.push(trial.name.into());
        assert!(trials.skip(trial, &hardware).is_none());
    }

    #[test]
    fn an_engine_that_the_user_named_is_not_skipped_quietly() {
        let status = |names: &[&str]| {
            let skipped = Check::new(Topic::Engine, Outcome::Skipped, "");
            trials(names, None).unwrap().engines[0].conclude(skipped).status
        };
        assert_eq!([status(&[]), status(&["llama-cpp"])], [Outcome::Skipped, Outcome::Failed]);
    }
}
