//! Starting a run through the API alone, from a plan's text.

use serde_json::{Value, json};

use crate::{
    fake::{Fake, healthy},
    harness::{User, assert_has},
    lab::{Fleet, SMALL},
};

const FREEZE: &str = "regatta.v1.PlanService/FreezePlan";

#[test]
fn a_plan_frozen_by_the_coordinator_runs_the_same_workload_as_from_the_cli() {
    let fleet = Fleet::start(None);
    let _agent = fleet.agent(User::new(), "--name a");
    let server = Fake::engine(healthy);
    let plan = server.plan(1, SMALL);
    let token = fleet.token("submit");
    let call = |request: Value, method: &str| {
        let answer = fleet.grpcurl(Some(&token), &request, method);
        serde_json::from_str::<Value>(&answer).expect(&answer)
    };

    let frozen = call(json!({ "plan": plan }), FREEZE);
    let submitted = call(json!({ "spec": frozen["spec"] }), "regatta.v1.RunService/SubmitRun");
    fleet.grpcurl(Some(&token), &submitted, "regatta.v1.RunService/WatchRun");

    let user = fleet.admit(User::new(), "submit");
    let run = submitted["run"].as_str().unwrap();
    let from_api = user.run(&format!("show {run} --json")).exits(0).result();
    let from_cli = user.run_plan(&plan).exits(0).result();
    assert_eq!(from_api["requests"]["completed"], 3);
    assert_eq!(from_api["workload_digest"], from_cli["workload_digest"]);
}

#[test]
fn the_coordinator_reads_no_file_and_calls_no_host_that_a_plan_names() {
    let fleet = Fleet::start(None);
    let server = Fake::engine(healthy);
    let token = fleet.token("submit");
    let file = fleet.owner.write("prompts.txt", "one\ntwo\nthree\n").path("prompts.txt");
    for (dataset, reason) in [
        (file.display().to_string(), "a coordinator reads no local files"),
        (format!("{}/prompts.txt", server.url), "a coordinator fetches only from the Hub"),
    ] {
        let plan = server.plan(1, &format!("{SMALL}\ndataset = '{dataset}'"));
        let answer = fleet.grpcurl(Some(&token), &json!({ "plan": plan }), FREEZE);
        assert_has(&answer, "InvalidArgument");
        assert_has(&answer, &format!("line {}, column 11", plan.trim_end().lines().count()));
        assert_has(&answer, reason);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn the_coordinator_reads_no_source_image_or_projector_that_a_plan_names() {
    let fleet = Fleet::start(None);
    let server = Fake::start(|_, response| response.json(404, &json!({})));
    let token = fleet.token("submit");
    let file = fleet.owner.write("secret.gguf", "GGUF").path("secret.gguf").display().to_string();
    let folder = fleet.owner.path("").display().to_string();
    let url = &server.url;
    let host = url.trim_start_matches("http://");
    let none = String::new;
    let draft =
        |model: &str| format!("settings = {{ speculation = 'draft', draft_model = '{model}' }}");
    let local = "a coordinator reads no local";
    for (model, engine, workload, reason) in [
        (format!("projector = '{file}'"), none(), none(), local),
        (none(), draft(&format!("ollama://{host}/lab/m")), none(), "only from"),
        (none(), draft(&file), none(), local),
        (none(), format!("source = '{folder}'"), none(), local),
        (none(), format!("source = 'file://{folder}'"), none(), "--allow-source"),
        (none(), format!("source = '{url}/engine.git'"), none(), "--allow-source"),
        (none(), none(), format!("image_files = ['{folder}']"), local),
    ] {
        let plan = format!(
            "[[model]]\nsource = '{url}/m.gguf'\n{model}\n[[engine]]\nkind = 'llama-cpp'\n{engine}\n\
             [[workload]]\n{SMALL}\n{workload}"
        );
        assert_has(fleet.grpcurl(Some(&token), &json!({ "plan": plan }), FREEZE), reason);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn the_coordinator_follows_a_redirect_only_to_a_host_that_its_owner_allowed() {
    let elsewhere = Fake::start(|_, response| response.file(b"one\ntwo\nthree\n"));
    let location = elsewhere.url.clone();
    let hub = Fake::start(move |request, response| match request.path.as_str() {
        path if path.contains("/revision/") => response.json(200, &json!({"sha": "1".repeat(40)})),
        path if path.contains("/tree/") => response.json(200, &json!([{"path": "prompts.txt"}])),
        _ => {
            response.send(format!(
                "HTTP/1.1 302 Found\r\nLocation: {location}/file\r\nContent-Length: 0\r\n\
                 Connection: close\r\n\r\n"
            ));
        }
    });
    let mut fleet = Fleet::of(User::new().with("HF_ENDPOINT", &hub.url));
    let token = fleet.token("submit");
    let plan = hub.plan(1, &format!("{SMALL}\ndataset = 'hf://datasets/lab/d/prompts.txt'"));
    let request = json!({ "plan": plan });
    let flag = format!("--allow-redirect {}", elsewhere.url.trim_start_matches("http://"));
    assert_has(fleet.grpcurl(Some(&token), &request, FREEZE), &flag);
    assert!(elsewhere.requests().is_empty());

    fleet.restart_with(&flag);
    assert_has(fleet.grpcurl(Some(&token), &request, FREEZE), "\"spec\"");
    assert_eq!(elsewhere.requests().len(), 1);
}
