//! Says whether an agent's release can do a job.
//!
//! An agent ignores the fields of a task that its release does not know, and would then measure
//! something else. So each agent lists what it can do, and the coordinator skips its other jobs.
//! To add a feature that agents must understand, add its word to both [`offered`] and [`needed`].

use std::collections::BTreeSet;

use crate::{
    fleet::{agent::Agent, devices::Devices},
    spec::{
        canary::{Canary, Case},
        engine::{Engine, Launch},
        engine_kind::EngineKind,
        grade::Grader,
        model::{Model, has_projector},
        settings::Setting,
        workload::{Kind, Prompts, Workload},
    },
};

const SEVERAL_DEVICES: &str = "devices.several";
const URL_QUERY: &str = "url.query";
const VARIED_PROMPTS: &str = "prompts.varied";
const BURSTS: &str = "arrival.bursts";
const IMAGES: &str = "prompts.images";
const GRADERS: &str = "graders.more";
pub(super) const SHARED_LOAD: &str = "load.shared";

/// Agents of release 0.1 list nothing. This is what they can do, so it never changes.
const RELEASE_0_1: [(&str, &str); 11] = [
    ("workload", "serving fixed native accuracy"),
    ("llama-cpp.launch", "package installed registered archive image"),
    (
        "llama-cpp.setting",
        "parallel context threads gpu_layers batch micro_batch flash_attention cache_type_k \
         cache_type_v continuous_batching poll cache_ram thinking",
    ),
    ("ollama.launch", "package installed registered url"),
    (
        "ollama.setting",
        "parallel context threads gpu_layers batch flash_attention cache_type_k cache_type_v \
         thinking",
    ),
    ("litert-lm.launch", "package installed registered"),
    ("litert-lm.setting", "backend threads context thinking"),
    ("mlx.launch", "package installed registered"),
    ("mlx.setting", "parallel batch thinking"),
    ("openai.launch", "url"),
    ("openai.setting", "thinking"),
];

/// What an agent of this release can do, given the engines that it has adapters for.
pub fn offered(engines: &[EngineKind]) -> Vec<String> {
    let mut words = BTreeSet::from([SEVERAL_DEVICES, URL_QUERY].map(str::to_owned));
    words.extend([VARIED_PROMPTS, BURSTS, IMAGES, GRADERS, SHARED_LOAD].map(str::to_owned));
    words.extend(Kind::ALL.iter().map(|kind| workload_word(*kind)));
    for engine in engines {
        let mut launches = Vec::new();
        let mut settings = Vec::new();
        if let Some(private) = engine.private {
            launches.extend(["package", "installed", "registered"]);
            launches.extend(private.has_releases.then_some("archive"));
            launches.extend(private.takes_image().then_some("image"));
            launches.extend(private.build.releases.map(|_| "release"));
            launches.extend(private.build.cmake.map(|_| "source"));
            settings.extend(private.settings);
            words.extend(private.build.takes_args.then(|| args_word(engine.name)));
        }
        if let Some(per_request) = engine.existing {
            launches.push("url");
            settings.extend(per_request);
        }
        words.extend(launches.into_iter().map(|launch| launch_word(engine.name, launch)));
        words.extend(settings.into_iter().map(|setting| setting_word(engine.name, setting)));
    }
    words.into_iter().collect()
}

/// What an agent must be able to do for one job.
pub(super) fn needed(engine: &Engine, workload: &Workload, devices: &Devices) -> Vec<String> {
    let launch = match engine.launch {
        Launch::Package { .. } => "package",
        Launch::Installed => "installed",
        Launch::Registered { .. } => "registered",
        Launch::Archive { .. } => "archive",
        Launch::Image { .. } => "image",
        Launch::Existing { .. } => "url",
        Launch::Release(_) => "release",
        Launch::Source(_) => "source",
    };
    let mut words = needed_for_workload(workload);
    words.push(launch_word(&engine.kind, launch));
    words.extend(engine.settings.keys().map(|setting| setting_word(&engine.kind, *setting)));
    if !engine.args.is_empty() {
        words.push(args_word(&engine.kind));
    }
    if engine.launch.url().is_some_and(|url| url.contains('?')) {
        words.push(URL_QUERY.to_owned());
    }
    if devices.ids().len() > 1 {
        words.push(SEVERAL_DEVICES.to_owned());
    }
    words
}

pub(super) fn needed_for_workload(workload: &Workload) -> Vec<String> {
    let features = words_that_apply([
        (VARIED_PROMPTS, matches!(workload.prompts, Prompts::Varied(_))),
        (BURSTS, workload.arrival.burstiness().is_some()),
        (IMAGES, workload.has_images()),
        (GRADERS, matches!(workload.prompts, Prompts::Graded(_))),
    ]);
    [vec![workload_word(workload.kind())], features].concat()
}

/// What an agent must be able to do for any job of this model, in a run with this canary.
pub(super) fn needed_for_model(model: &Model, canary: Option<&Canary>) -> Vec<String> {
    let is_new = |case: &Case| {
        case.tools.is_some()
            || !matches!(case.check, Grader::Exact | Grader::Pattern | Grader::Json)
    };
    words_that_apply([
        (IMAGES, model.sources.iter().any(|source| has_projector(&source.files))),
        (GRADERS, canary.is_some_and(|canary| canary.cases.iter().any(is_new))),
    ])
}

fn words_that_apply<const N: usize>(words: [(&str, bool); N]) -> Vec<String> {
    words.into_iter().filter(|(_, applies)| *applies).map(|(word, _)| word.to_owned()).collect()
}

/// Whether the agent's release can do what the word names.
pub(super) fn has(agent: &Agent, word: &str) -> bool {
    let listed = &agent.inventory.capabilities;
    if !listed.is_empty() {
        return listed.iter().any(|capability| capability == word);
    }
    let (group, member) = word.rsplit_once('.').unwrap_or_default();
    RELEASE_0_1
        .iter()
        .any(|(name, members)| *name == group && members.split(' ').any(|known| known == member))
}

/// An agent that knows no releases ignores an engine's preferred one, and runs the package.
pub(super) fn knows_releases(agent: &Agent, engine: &Engine) -> bool {
    has(agent, &launch_word(&engine.kind, "release"))
}

/// Fails with the reason to skip a job that needs these words.
pub(super) fn check(agent: &Agent, needed: &[String]) -> Result<(), String> {
    let Some(missing) = needed.iter().find(|word| !has(agent, word)) else { return Ok(()) };
    Err(format!(
        "agent {} runs Regatta {}, which cannot {}; upgrade it",
        agent.name,
        agent.version,
        describe(missing)
    ))
}

/// Completes the sentence "This agent cannot ...".
fn describe(word: &str) -> String {
    match word.split('.').collect::<Vec<_>>()[..] {
        _ if word == SEVERAL_DEVICES => "run one job on several GPUs".to_owned(),
        _ if word == URL_QUERY => "send a query to a server".to_owned(),
        _ if word == VARIED_PROMPTS => "vary a prompt's length, prefix or depth".to_owned(),
        _ if word == BURSTS => "send requests in bursts".to_owned(),
        _ if word == IMAGES => "send images or load a projector".to_owned(),
        _ if word == SHARED_LOAD => "share a load with other agents".to_owned(),
        _ if word == GRADERS => "grade replies by this rule".to_owned(),
        ["workload", kind] => format!("run a `{kind}` workload"),
        [engine, "setting", setting] => format!("give {engine} the setting `{setting}`"),
        [engine, "args"] => format!("pass `args` to {engine}"),
        [engine, "launch", "source"] => format!("build {engine} from source"),
        [engine, "launch", "release"] => format!("run {engine} from a `release`"),
        [engine, "launch", launch] => format!("run {engine} from this source ({launch})"),
        _ => format!("do `{word}`"),
    }
}

fn workload_word(kind: Kind) -> String {
    format!("workload.{kind}")
}

fn launch_word(engine: &str, launch: &str) -> String {
    format!("{engine}.launch.{launch}")
}

fn args_word(engine: &str) -> String {
    format!("{engine}.args")
}

fn setting_word(engine: &str, setting: Setting) -> String {
    format!("{engine}.setting.{setting}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures,
        queue::jobs::expand,
        spec::{
            model::ModelFile,
            run::RunSpec,
            settings::Value,
            workload::{Arrival, ArrivalKind, Images},
        },
    };

    fn agent_without(name: &str, missing: &str) -> Agent {
        let mut agent = fixtures::agent(name);
        agent.inventory.capabilities = offered(fixtures::CATALOG);
        agent.inventory.capabilities.retain(|word| word != missing);
        agent
    }

    #[test]
    fn an_agent_that_lists_nothing_can_do_what_release_0_1_could() {
        let mut engine = fixtures::engine("llama-cpp");
        engine.settings.insert(Setting::Thinking, Value::Flag(true));
        let check_on = |agent: &Agent, ids: &[&str]| {
            check(agent, &needed(&engine, &fixtures::workload(), &ids.iter().copied().collect()))
        };
        assert_eq!(check_on(&fixtures::agent("old"), &["a"]), Ok(()));
        assert_eq!(
            check_on(&fixtures::agent("old"), &["a", "b"]).unwrap_err(),
            "agent old runs Regatta 0.1.0, which cannot run one job on several GPUs; upgrade it"
        );
        assert_eq!(check_on(&agent_without("new", ""), &["a", "b"]), Ok(()));
    }

    #[test]
    fn release_0_1_is_given_no_url_with_a_query() {
        let launch =
            Launch::Existing { url: "http://a/v1?api-version=1".into(), api_key_env: None };
        let engine = Engine { kind: "openai".into(), launch, ..fixtures::engine("server") };
        let words = needed(&engine, &fixtures::workload(), &Devices::default());
        assert!(check(&fixtures::agent("old"), &words).unwrap_err().contains("send a query"));
        assert_eq!(check(&agent_without("new", ""), &words), Ok(()));
    }

    #[test]
    fn release_0_1_is_given_no_args_and_no_new_setting() {
        let refusal = |engine: Engine| {
            let words = needed(&engine, &fixtures::workload(), &Devices::default());
            check(&fixtures::agent("old"), &words).unwrap_err()
        };
        let with_args = Engine { args: vec!["--mlock".into()], ..fixtures::engine("a") };
        assert!(refusal(with_args).contains("cannot pass `args` to llama-cpp"));
        let settings = [(Setting::Speculation, Value::Word("ngram".into()))].into();
        assert!(refusal(Engine { settings, ..fixtures::engine("a") }).contains("`speculation`"));
    }

    #[test]
    fn release_0_1_is_given_no_field_that_it_would_ignore() {
        let images = Some(Images { per_request: 1, width: 64, height: 64, given: None });
        let poisson = Arrival::new(ArrivalKind::Poisson, Some(1.0)).unwrap();
        let mut specs = [(); 4].map(|()| fixtures::spec());
        specs[0].workloads[0].images = images;
        specs[1].workloads[0].arrival = poisson.with_burstiness(Some(0.5)).unwrap();
        let files = &mut specs[2].models[0].sources[0].files;
        files.push(ModelFile { name: "mmproj.gguf".into(), ..files[0].clone() });
        let case = Case { check: Grader::Number, ..Case::builtin().remove(2) };
        specs[3].canary = Some(Canary { repeats: 1, cases: vec![case] });
        for spec in specs {
            let jobs =
                expand(&spec, &[&fixtures::agent("old"), &agent_without("new", "")]).unwrap();
            assert!(jobs[0].skipped.as_ref().unwrap().ends_with("upgrade it"));
            assert!(jobs[1].skipped.as_ref().is_none_or(|reason| !reason.ends_with("upgrade it")));
        }
    }

    #[test]
    fn an_agent_prepares_only_what_it_can_read() {
        let prompts = Prompts::Native { prompt_tokens: 8, depth: 0 };
        let native = Workload { name: "native".into(), prompts, ..fixtures::workload() };
        let spec = RunSpec { workloads: vec![native, fixtures::workload()], ..fixtures::spec() };
        let agents = [&agent_without("old", "workload.native"), &agent_without("new", "")];
        let [old_native, new_native, old_fixed, new_fixed] = &expand(&spec, &agents).unwrap()[..]
        else {
            panic!("two workloads on two agents make four jobs");
        };
        assert!(old_native.skipped.as_ref().unwrap().contains("cannot run a `native` workload"));
        assert_eq!(new_native.preparation(), new_fixed.preparation());
        assert_ne!(old_fixed.preparation(), new_fixed.preparation());
        assert_eq!(old_fixed.prepared_workloads(&spec), [fixtures::workload()]);
        assert_eq!([old_fixed, new_fixed].map(|job| job.input_position(&spec)), [0, 1]);
    }
}
