//! Tests freezing in both modes. Every host that a plan names is a stand-in on loopback.

use std::fs;

use async_trait::async_trait;
use regatta_shared::{
    fixtures,
    spec::{
        engine::Launch,
        engine_kind::{EngineKind, PrivateKind},
    },
};
use serde_json::json;

use super::*;
use crate::{
    catalog::PackageVersion,
    testing::{COMMIT, Reply, Request, Server, TempCache, hub_at, repository},
};

const DATASET: &str = "{\"prompt\": \"one\"}\n{}\n{\"prompt\": \"two\"}\n";
/// The artifact that holds the prompts of `DATASET`.
const PROMPTS: &str = "\"one\"\n\"two\"\n";
const HUB_MODEL: &str = "hf://lab/m/m.gguf";
const HUB_DATASET: &str = "hf://datasets/lab/d/p.jsonl";

struct OneRelease;

#[async_trait]
impl Catalog for OneRelease {
    fn kinds(&self) -> Vec<EngineKind> {
        fixtures::CATALOG.to_vec()
    }

    async fn find(&self, _: PrivateKind, _: &str) -> anyhow::Result<PackageVersion> {
        Ok(PackageVersion { version: "42".to_owned(), platforms: vec!["linux-64".to_owned()] })
    }
}

struct Lab {
    /// Holds `m.gguf` and `p.jsonl`.
    folder: TempDir,
    temp: TempCache,
    hub: Server,
    /// Any other host: a web server, a private Ollama registry, or LocalMaxxing.
    elsewhere: Server,
}

impl Lab {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("m.gguf"), "GGUF").unwrap();
        fs::write(folder.path().join("p.jsonl"), DATASET).unwrap();
        let elsewhere = Server::start(answer_elsewhere);
        let next_page = format!("Link: <{}/tree/2>; rel=\"next\"", elsewhere.url);
        let hub = Server::start(move |request| match &request.path {
            path if path.contains("/paged/tree/") => Reply::json(&json!([])).header(&next_page),
            path if path.contains("/datasets/") => repository(request, "p.jsonl", DATASET),
            _ => repository(request, "m.gguf", "GGUF"),
        });
        Self { folder, temp: TempCache::new(), hub, elsewhere }
    }

    fn as_user(&self) -> Mode<'_> {
        Mode::User { plan_folder: self.folder.path() }
    }

    /// The error is a mistake in the plan, with its line and column.
    async fn freeze(&self, mode: Mode<'_>, plan_text: &str) -> Result<Frozen, String> {
        fn require_send<T: Send>(future: T) -> T {
            future
        }
        let progress = Reporter::default();
        let freezer = Freezer {
            hub: hub_at(&self.hub, &[]),
            localmaxxing_url: self.elsewhere.url.clone(),
            ..Freezer::new(mode, &self.temp.cache, &OneRelease, &progress).unwrap()
        };
        let plan = Plan::parse(plan_text, &OneRelease.kinds()).unwrap();
        let frozen = require_send(freezer.freeze(plan, plan_text, "unnamed")).await;
        frozen.map_err(|error| describe_mistake(&error.downcast().unwrap(), plan_text))
    }

    fn private_registry_model(&self) -> String {
        format!("{}/lab/m", self.elsewhere.url.replace("http://", "ollama://"))
    }
}

fn answer_elsewhere(request: &Request) -> Reply {
    if request.path.contains("/manifests/") {
        let media_type = "application/vnd.ollama.image.model";
        let layer = json!({"mediaType": media_type, "digest": Digest::of("GGUF"), "size": 4});
        return Reply::json(&json!({"layers": [layer]}));
    }
    if request.path.contains("/tree/") {
        return repository(request, "m.gguf", "GGUF");
    }
    Reply::text(DATASET)
}

/// `source` is on line 2, and `dataset` on line 8.
fn plan(source: &str, dataset: &str) -> String {
    format!(
        "[[model]]\nsource = '{source}'\n[[engine]]\nkind = 'llama-cpp'\nversion = 'latest'\n\
         [[workload]]\nkind = 'serving'\ndataset = '{dataset}'\n"
    )
}

fn model_digest(frozen: &Frozen) -> Option<Digest> {
    frozen.spec.models[0].sources[0].files[0].digest
}

#[tokio::test]
async fn a_user_s_paths_are_relative_to_the_plan() {
    let lab = Lab::new();
    let frozen = lab.freeze(lab.as_user(), &plan("m.gguf", "p.jsonl")).await.unwrap();
    let [(prompts_digest, prompts_file), model] = &frozen.files[..] else { panic!() };
    assert_eq!(fs::read_to_string(prompts_file).unwrap(), PROMPTS);
    assert_eq!(*prompts_digest, Digest::of(PROMPTS));
    assert_eq!(*model, (Digest::of("GGUF"), lab.folder.path().join("m.gguf")));
    assert_eq!(frozen.notices, ["p.jsonl: passed over 1 entry with no prompt"]);
    assert_eq!(frozen.spec.name, "unnamed");
    let launch = &frozen.spec.engines[0].launch;
    assert!(matches!(launch, Launch::Package { version, .. } if version == "42"));
}

#[tokio::test]
async fn a_user_may_fetch_from_any_host() {
    let lab = Lab::new();
    let dataset = format!("{}/p.jsonl", lab.elsewhere.url);
    for source in [lab.private_registry_model(), "hf://lab/paged/m.gguf".to_owned()] {
        let frozen = lab.freeze(lab.as_user(), &plan(&source, &dataset)).await.unwrap();
        assert_eq!(model_digest(&frozen), Some(Digest::of("GGUF")));
        assert_eq!(frozen.spec.workloads[0].prompts.artifact(), Some(Digest::of(PROMPTS)));
    }
}

#[tokio::test]
async fn a_coordinator_freezes_hub_references_to_the_same_run_as_a_user() {
    let lab = Lab::new();
    let plan = plan(HUB_MODEL, HUB_DATASET) + "concurrency = [1, 2]";
    let remote = lab.freeze(Mode::Coordinator, &plan).await.unwrap();
    assert_eq!(remote.spec, lab.freeze(lab.as_user(), &plan).await.unwrap().spec);
    assert_eq!(remote.spec.models[0].sources[0].origin, format!("hf://lab/m@{COMMIT}/m.gguf"));
    assert_eq!(remote.files.len(), 1, "both workloads of the sweep share their prompts");
    assert_eq!(remote.notices.len(), 1);
}

#[tokio::test]
async fn a_coordinator_refuses_paths_and_other_hosts_at_their_place_in_the_plan() {
    let lab = Lab::new();
    let absolute = |name| lab.folder.path().join(name).display().to_string();
    let dataset_url = format!("{}/p.jsonl", lab.elsewhere.url);
    let cases = [
        (plan(&absolute("m.gguf"), HUB_DATASET), "line 2, column 10: `source` is a path"),
        (plan("~/m.gguf", HUB_DATASET), "line 2, column 10: `source` is a path"),
        (plan(&lab.private_registry_model(), HUB_DATASET), "line 2, column 10: `source` is at"),
        (plan("hf://lab/paged/m.gguf", HUB_DATASET), "line 2, column 10: the repository's listing"),
        (plan(HUB_MODEL, &absolute("p.jsonl")), "line 8, column 11: `dataset` is a path"),
        (plan(HUB_MODEL, &dataset_url), "line 8, column 11: `dataset` is at http://127.0.0.1"),
        (plan(HUB_MODEL, "localmaxxing://code"), "line 8, column 11: `dataset` is at LocalMaxxing"),
    ];
    for (plan, start) in cases {
        let message = lab.freeze(Mode::Coordinator, &plan).await.err().unwrap();
        assert!(message.starts_with(start) && message.contains("`regatta run`"), "{message}");
    }
    assert_eq!(lab.elsewhere.request_count(), 0);
}

#[tokio::test]
async fn a_coordinator_leaves_a_model_s_url_for_the_agents_to_fetch() {
    let lab = Lab::new();
    let url = format!("{}/m.gguf", lab.elsewhere.url);
    let frozen = lab.freeze(Mode::Coordinator, &plan(&url, HUB_DATASET)).await.unwrap();
    assert_eq!(frozen.spec.models[0].sources[0].files[0].url, Some(url));
    assert_eq!(lab.elsewhere.request_count(), 0);
}

#[tokio::test]
async fn only_a_user_s_download_is_replaced_by_a_local_file_with_the_same_hash() {
    let lab = Lab::new();
    lab.temp.cache.register_file(&lab.folder.path().join("p.jsonl")).unwrap();
    let blob = lab.temp.cache.folder("blobs").join(Digest::of(DATASET).hex());
    let plan = plan(HUB_MODEL, HUB_DATASET);
    lab.freeze(lab.as_user(), &plan).await.unwrap();
    assert!(!blob.exists());
    lab.freeze(Mode::Coordinator, &plan).await.unwrap();
    assert!(blob.exists());
}

#[tokio::test]
async fn a_refresh_moves_latest_and_a_branch_and_keeps_the_author_s_files() {
    let lab = Lab::new();
    let progress = Reporter::default();
    let stale_digest = Some(Digest::of("old weights"));
    for (source, expected) in [(HUB_MODEL, Some(Digest::of("GGUF"))), ("m.gguf", stale_digest)] {
        let text = plan(source, "p.jsonl");
        let frozen = lab.freeze(lab.as_user(), &text).await.unwrap().spec;
        let mut stale = frozen.clone();
        stale.engines[0].launch = fixtures::engine("old").launch;
        stale.models[0].sources[0].files[0].digest = stale_digest;

        let freezer = Freezer {
            hub: hub_at(&lab.hub, &[]),
            ..Freezer::new(Mode::Coordinator, &lab.temp.cache, &OneRelease, &progress).unwrap()
        };
        let plan = Plan::parse(&text, &OneRelease.kinds()).unwrap();
        let Refreshed { spec, can_move, notices } = freezer.refresh(plan, stale).await.unwrap();
        assert!(can_move && notices.is_empty(), "{notices:?}");
        assert_eq!(spec.engines, frozen.engines);
        assert_eq!(spec.workloads, frozen.workloads);
        assert_eq!(spec.models[0].sources[0].files[0].digest, expected);
    }
}
