//! Authentication and authorisation: which token may call what, and how a refusal reads.

use regatta_testkit::{eventually, free_port};
use serde_json::{Value, json};

use crate::{
    fake::{Fake, gated, healthy},
    harness::{User, assert_has},
    lab::{Fleet, SMALL},
};

/// The roles that may call each method. `key` is an agent's own key. An admin may also call every
/// method that is not for `key` alone.
const ALLOWED: &[(&str, &str)] = &[
    ("agent", "Enrol"),
    ("key", "Link UploadSamples FinishAttempt RelayFile ReadClock ReachBarrier"),
    ("submit key", "HasArtifact UploadArtifact DownloadArtifact"),
    ("submit", "SubmitRun CancelRun RetryRun RepeatRun VoidResults StartTuning SetBaselines"),
    ("submit", "ImportResults BeginPublication EndPublication FreezePlan"),
    ("submit", "StartCapacitySearch CancelCapacitySearch"),
    ("submit", "SetPrice RemovePrice CancelStudy StartBisection"),
    ("read submit", "ListPrices ListStudies GetStudy GetBisection"),
    ("read submit", "GetCaller GetResult GetRound ListWorkloads GetRanking GetHistory GetTuning"),
    ("read submit", "ListTunings ListBaselines ExportArchive ListReceipts"),
    ("read submit", "ListAgents PreviewRun WatchRun ListRuns GetRun CompareRuns EstimateRun"),
    ("read submit", "ReadLogs ReadSamples ReadTelemetry EvaluateGate GetCapacitySearch"),
    ("read submit", "GetRunState ListPlans EditPlan GetSweeps CompareResults GetOverview PlanGap"),
    ("submit", "AddSchedule RunSchedule PauseSchedule RemoveSchedule AcknowledgeAlerts"),
    ("read submit", "ListSchedules GetSchedule ListAlerts"),
    ("", "ListTokens RevokeToken ImportArchive DeleteRun RemoveAgent"),
    ("submit", "TagRun SetRunNote"),
];

fn key_of(host: &User, name: &str) -> String {
    std::fs::read_to_string(host.path(&format!("home/agents/{name}.agent/key"))).unwrap()
}

#[test]
fn every_method_in_the_descriptor_admits_exactly_its_roles() {
    let fleet = Fleet::start(None);
    let key = key_of(&fleet.agent(User::new(), "--name a").1, "a");
    let tokens = ["admin", "submit", "read", "agent"].map(|role| (role, fleet.token(role)));
    let tokens = [&tokens[..], &[("key", key)]].concat();
    let call = |token: Option<&str>, what: &str| fleet.grpcurl(token, &json!({}), what);
    let regatta_names = |listing: String| {
        listing
            .lines()
            .filter(|line| line.starts_with("regatta"))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let services = regatta_names(call(None, "list"));
    let methods: Vec<_> = services
        .iter()
        .flat_map(|service| regatta_names(call(None, &format!("list {service}"))))
        .collect();
    assert_eq!(methods.len(), ALLOWED.iter().flat_map(|row| row.1.split(' ')).count());
    for method in &methods {
        let is_method = |name: &str| method.ends_with(&format!(".{name}"));
        let (allowed, _) =
            ALLOWED.iter().find(|row| row.1.split(' ').any(is_method)).expect(method);
        assert_has(call(None, method), "Unauthenticated");
        for (role, token) in &tokens {
            let is_allowed = allowed.contains(role) || *role == "admin" && *allowed != "key";
            let answer = call(Some(token), method);
            assert!(!answer.contains("Unauthenticated"), "{role} {method}: {answer}");
            assert_eq!(
                !answer.contains("PermissionDenied"),
                is_allowed,
                "{role} {method}: {answer}"
            );
        }
    }
    assert_has(call(None, "grpc.health.v1.Health/Check"), "SERVING");
}

#[test]
fn a_refusal_says_what_is_wrong_with_the_token() {
    let fleet = Fleet::start(None);
    let plan = Fake::engine(healthy).plan(1, SMALL);
    let _agent = fleet.agent(User::new(), "--name a");
    fleet.admit(User::new(), "read").run_plan(&plan).complains(1, "--role submit");
    fleet.admit(User::new(), "submit").run("agent --name b").complains(1, "--role agent");
    let brief = fleet.admit(User::new(), "read --expires 1s");
    eventually("the token has expired", || brief.run("runs").stderr.find("has expired"));

    let foreign = User::new().run("token create --role admin").exits(0).stdout;
    let stranger = fleet.admit(User::new(), "read").with("REGATTA_TOKEN", &foreign);
    stranger.run("runs").complains(1, "the token is for another coordinator");
    stranger.run("agent --name c").complains(1, "the token is for another coordinator");
    let mut mistyped = fleet.token("admin");
    mistyped.replace_range(mistyped.len() - 9..mistyped.len() - 1, "AAAAAAAA");
    stranger.with("REGATTA_TOKEN", &mistyped).run("runs").complains(1, "does not know this token");
}

#[test]
fn revoking_cuts_a_live_stream_and_no_secret_is_stored_or_logged() {
    let mut fleet = Fleet::start(None);
    let (fake, arrivals, _release) = gated();
    let (agent, host) = fleet.agent(User::new(), "--name a");
    let token = fleet.token("submit --name laptop");
    let admin = fleet.admit(User::new(), "admin");
    let user =
        User::new().with("REGATTA_COORDINATOR", &fleet.address).with("REGATTA_TOKEN", &token);
    let run = user.write("plan.toml", fake.plan(1, SMALL)).start("run plan.toml");
    arrivals.recv().unwrap();
    admin.run("token revoke laptop").exits(0);
    run.wait().complains(1, "revoked");
    fleet.owner.run("token revoke a").exits(0);
    agent.wait().complains(1, "to enrol again");
    let tokens = admin.run("token list --json").exits(0).json();
    let revoked =
        tokens["tokens"].as_array().unwrap().iter().filter(|token| token["status"] == "revoked");
    assert_eq!(revoked.count(), 2);

    fleet.coordinator = None;
    let secrets = [token, key_of(&host, "a")];
    let files = walkdir::WalkDir::new(fleet.owner.path("")).into_iter().flatten();
    for bytes in files.filter_map(|file| std::fs::read(file.path()).ok()) {
        let text = String::from_utf8_lossy(&bytes);
        // The only file that may hold a secret is the captured stdout of `token create`.
        for secret in &secrets {
            assert!(text.trim() == secret || !text.contains(&secret[secret.len() - 20..]));
        }
    }
}

#[test]
fn an_agent_can_neither_take_another_s_name_nor_write_its_results() {
    let fleet = Fleet::start(None);
    let (fake, arrivals, release) = gated();
    let _first = fleet.agent(User::new(), "--name a");
    let user = fleet.admit(User::new(), "submit");
    let mut run = user.write("plan.toml", fake.plan(1, SMALL)).start("run plan.toml --json");
    let attempt = format!("{}.0.1", &run.says("Run ")[..8]);
    arrivals.recv().unwrap();
    let (_, host) = fleet.agent(User::new(), "--name b");
    host.run("agent --name a").complains(1, "belongs to another agent");
    fleet.admit(User::new(), "agent").run("agent --name b").complains(1, "regatta token revoke b");
    let call = |request: Value, method| {
        fleet.grpcurl(
            Some(&key_of(&host, "b")),
            &request,
            &format!("regatta.v1.AgentService/{method}"),
        )
    };
    assert_has(call(json!({"attempt": attempt}), "UploadSamples"), "another agent's");
    assert_has(
        call(json!({"attempt": attempt, "outcome": {"failed": "x"}}), "FinishAttempt"),
        "another agent's",
    );
    drop(release);
    run.wait().exits(0);

    let ours = env!("CARGO_PKG_VERSION");
    let answer = fleet.grpcurl(
        Some(&fleet.token("submit")),
        &json!({"version": "9.0.0"}),
        "regatta.v1.RunService/SubmitRun",
    );
    assert_has(answer, &format!("Regatta 9.0.0 and the coordinator is {ours}"));
}

#[test]
fn a_certificate_of_the_owner_s_own_is_trusted_as_the_system_trusts_it() {
    let owner = User::new();
    let port = free_port();
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    owner.write("cert.pem", own.cert.pem()).write("key.pem", own.signing_key.serialize_pem());
    let token = owner.run("token create --role read").exits(0).stdout;
    let mut coordinator = owner.start(&format!(
        "coordinator --listen 127.0.0.1:{port} --tls-cert cert.pem --tls-key key.pem"
    ));
    coordinator.says("listening on");
    let user = User::new().with("REGATTA_TOKEN", &token);
    let line = format!("runs --coordinator localhost:{port}");
    user.run(&line).complains(1, "not trusted here");
    let user = user.with("SSL_CERT_FILE", owner.path("cert.pem").to_str().unwrap());
    user.run(&line).exits(0);
    user.run(&line.replace("localhost", "127.0.0.1")).complains(1, "not trusted here");
}

#[test]
fn a_plan_cannot_take_a_variable_that_the_agent_s_owner_did_not_offer() {
    let fleet = Fleet::start(None);
    let fake = Fake::engine(healthy);
    let host = || User::new().with("LAB_KEY", "secret");
    let _agents = [
        fleet.agent(host(), "--name closed"),
        fleet.agent(host(), "--name open --allow-key LAB_KEY"),
    ];
    let plan = fake.plan(1, SMALL).replace("'openai'", "'openai'\napi_key_env = 'LAB_KEY'");
    let results = fleet.admit(User::new(), "submit").run_plan(&plan).exits(1).results();
    assert_has(&results[0]["reason"], "--allow-key LAB_KEY");
    assert_eq!(results[1]["status"], "succeeded");
    assert_eq!(fake.prompts().len(), 3);
}
