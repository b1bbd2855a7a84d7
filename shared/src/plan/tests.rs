//! Tests the plan parser.

use proptest::prelude::*;

use super::*;
use crate::{
    base::encoding::utf16_files,
    fixtures::{CATALOG, seeded},
    spec::{
        engine::Launch,
        settings,
        workload::{ArrivalKind, Workload},
    },
};

const PLAN: &str = r#"rounds = 2
agents = ["spark", "site=lab"]

[[model]]
source = "hf://ggml-org/SmolLM3-3B-GGUF/SmolLM3-Q4_K_M.gguf"

[[engine]]
kind = "llama-cpp"
settings = { parallel = [1, 32], context = 65_536, threads = [8, 16] }

[[engine]]
kind = "openai"
url = "http://127.0.0.1:8000/v1/"

[[workload]]
kind = "fixed"
concurrency = [1, 8]
"#;

fn parse(text: &str) -> Result<Plan, PlanError> {
    Plan::parse(&read_text(text.as_bytes())?, CATALOG)
}

fn workloads(text: &str) -> Vec<Workload> {
    parse(text).unwrap().workloads.iter().map(|planned| planned.unfrozen().clone()).collect()
}

#[test]
fn lists_are_swept_and_labelled() {
    let plan = parse(PLAN).unwrap();
    let engines: Vec<_> = plan.engines.iter().map(|engine| &engine.value).collect();
    assert_eq!(plan.models[0].name, "SmolLM3-Q4_K_M");
    assert_eq!(engines.len(), 5);
    assert_eq!(engines[1].label, "llama-cpp parallel=1 threads=16");
    assert_eq!(settings::describe(&engines[1].settings), "parallel=1 context=65536 threads=16");
    assert_eq!(engines[4].launch.url(), Some("http://127.0.0.1:8000/v1"));
    let shapes: Vec<_> =
        workloads(PLAN).into_iter().map(|workload| (workload.name, workload.requests)).collect();
    assert_eq!(shapes, [("fixed concurrency=1".into(), 4), ("fixed concurrency=8".into(), 32)]);
}

#[test]
fn a_variant_changes_one_thing_and_no_override_undoes_it() {
    let more = "\n[[engine.override]]\nagents = 'os=linux'\nversion = 1\n\
                settings = { batch = 64, poll = 9 }\n[[engine.variant]]\nsettings.batch = 8\n\
                [[engine.variant]]\nname = 'lean'\nenv.GGML_X = 0\n[[engine.variant]]\n\
                build = 'sycl'\n";
    let with = |more: &str| {
        let sweep = "{ parallel = [1, 32], context = 65_536, threads = [8, 16] }";
        parse(&PLAN.replace(sweep, &format!("{{ poll = [1] }}{more}")))
    };
    let on_linux = |engine: &Located<Engine>| {
        let Engine { label, settings, env, launch, .. } =
            engine.value.on(&crate::fixtures::agent("a"));
        let own = matches!(launch, Launch::Registered { .. });
        format!("{label}: {} {} {own}", settings::describe(&settings), settings::describe(&env))
    };
    assert_eq!(
        with(more).unwrap().engines[..4].iter().map(on_linux).collect::<Vec<_>>(),
        [
            "llama-cpp: batch=64 poll=9  false",
            "batch=8: batch=8 poll=9  false",
            "lean: batch=64 poll=9 GGML_X=0 false",
            "build=sycl: batch=64 poll=9  true",
        ]
    );
    let two = with("\n[[engine.variant]]\nsettings = { batch = 8, poll = 0 }").unwrap_err();
    assert!(two.message.contains("changes 2 things"));
}

/// The engines of a plan whose one engine has these keys, as an agent on Linux would run them.
fn engines_with(keys: &str) -> Result<Vec<Engine>, PlanError> {
    let mut kind = CATALOG[0];
    kind.private.as_mut().unwrap().build.takes_args = true;
    let text = format!(
        "[[model]]\nsource = 'm.gguf'\n[[workload]]\nkind = 'fixed'\n[[engine]]\n\
         kind = 'llama-cpp'\nname = 'e'\n{keys}"
    );
    let engines = Plan::parse(&text, &[kind])?.engines;
    Ok(engines.iter().map(|engine| engine.value.on(&crate::fixtures::agent("a"))).collect())
}

#[test]
fn args_and_variables_are_swept_and_no_override_undoes_the_choice() {
    let keys = "env.A = [0, 1]\nargs = [[], ['--x', 0.5]]\n[[engine.override]]\n\
                agents = 'os=linux'\nenv.A = 9\nargs = ['--x', 9, '--y']";
    let describe = |engine: Engine| {
        format!("{}: {} {}", engine.label, settings::describe(&engine.env), engine.args.join(" "))
    };
    assert_eq!(
        Vec::from_iter(engines_with(keys).unwrap().into_iter().map(describe)),
        [
            "e A=0 args=[]: A=0 --y",
            "e A=0 args=[--x 0.5]: A=0 --x 0.5 --y",
            "e A=1 args=[]: A=1 --y",
            "e A=1 args=[--x 0.5]: A=1 --x 0.5 --y",
        ]
    );
    let varied = engines_with("args = ['--x', 1, '--y']\n[[engine.variant]]\nargs = ['--x', 2]");
    assert_eq!(describe(varied.unwrap().remove(1)), "args=[--x 2]:  --y --x 2");

    for (keys, message) in [
        ("args = ['--x', ['--y']]", "a list of words"),
        ("args = '--x 1'", "a word of its own"),
        ("[[engine.variant]]\nargs = [['--x'], ['--y']]", "can sweep `args`"),
    ] {
        assert!(engines_with(keys).unwrap_err().message.contains(message), "{keys}");
    }
    let server = parse(&PLAN.replace("/v1/\"", "\"\nargs = ['--x']")).unwrap_err();
    assert!(server.message.contains("cannot be given `args`"), "{server}");
}

#[test]
fn each_method_of_speculation_keeps_only_the_settings_that_it_uses() {
    let keys = "settings = { speculation = ['none', 'ngram', 'draft'], draft_model = 'd.gguf', \
                ngram_size = 4 }";
    let engines = engines_with(keys).unwrap();
    assert_eq!(
        Vec::from_iter(engines.iter().map(|engine| settings::describe(&engine.settings))),
        [
            "speculation=none",
            "speculation=ngram ngram_size=4",
            "speculation=draft draft_model=d.gguf"
        ]
    );
}

#[test]
fn a_canary_has_the_built_in_cases_and_the_plans_own() {
    let canary =
        |text: &str| parse(&format!("{PLAN}[canary]\n{text}")).map(|plan| plan.canary.unwrap());
    assert_eq!(canary("").map(|canary| (canary.repeats, canary.cases.len())), Ok((32, 4)));
    let own =
        canary("depth = 2\nbuiltin = false\n[[canary.case]]\nprompt = 'x'\njson = { a = [1] }")
            .unwrap();
    assert_eq!((own.repeats, own.cases[0].expected.as_str()), (2, r#"{"a":[1]}"#));
    let broken = canary("[[canary.case]]\nprompt = 'x'\npattern = '('").unwrap_err();
    assert!(broken.message.contains("unclosed group"), "{broken}");
}

#[test]
fn a_plan_saved_on_windows_is_the_same_plan() {
    let windows = format!("\u{feff}\r\n{}", PLAN.replace('\n', "\r\n").replace("fixed", "Fixed"));
    assert_eq!(workloads(&windows), workloads(PLAN));
    for file in utf16_files(&windows) {
        assert_eq!(workloads(&read_text(&file).unwrap()), workloads(PLAN));
    }
    assert!(read_text(b"\n# caf\xe9").unwrap_err().message.contains("line 2 is not UTF-8"));
}

#[test]
fn a_mistake_shows_its_place_and_its_fix() {
    for (from, to, place, message) in [
        ("concurrency", "concurency", "concurency", "did you mean `concurrency`?"),
        ("threads", "thread", "thread", "did you mean `threads`?"),
        ("[[workload]]", "[[workloads]]", "workloads", "did you mean `workload`?"),
        ("\"llama-cpp\"", "\"llama.cpp\"", "\"llama.cpp\"", "did you mean `llama-cpp`?"),
        ("rounds = 2", "rounds = 0", "0", "must be from 1 to 100, not 0"),
        ("rounds = 2", "rounds = \"2\"", "\"2\"", "must be a whole number, not this string"),
        ("rounds = 2", "rounds = 'automatic'", "'automatic'", "or else \"auto\""),
        ("rounds = 2", "max_rounds = 30", "30", "`max_rounds` needs rounds = \"auto\""),
        ("rounds = 2", "rounds = 'auto'\nmax_rounds = 3", "3", "must be from 4 to 100, not 3"),
        ("rounds = 2", "remeasure = 11", "11", "must be from 0 to 10, not 11"),
        ("[8, 16]", "[8, -1]", "-1", "`threads` is a whole number from 1"),
        ("[8, 16]", "[]", "[]", "a sweep needs 1 to"),
        ("concurrency = [1, 8]", "max_tokens = 9", "max_tokens", "but `prompt_tokens`,"),
        ("concurrency = [1, 8]", "rate = nan", "nan", "`rate` must be from"),
        ("concurrency = [1, 8]", "arrival = \"fixed\"", "\"fixed\"", "needs a `rate`"),
        ("/v1/\"", "\"\nsettings = { threads = 1 }", "threads", "cannot be given `threads`"),
        ("/v1/\"", "\"\napi_key_env = \"sk-1\"", "\"sk-1\"", "not the key itself"),
        ("//127", "//a:b@127", "\"http://a:b@127.0.0.1:8000/v1/\"", "cannot hold a user"),
        ("\"llama-cpp\"", "\"llama-cpp\"\nversion = \"../x\"", "\"../x\"", "a version looks like"),
    ] {
        let text = PLAN.replace(from, to);
        let error = parse(&text).unwrap_err();
        assert!(error.message.contains(message), "{to}: {error}");
        assert_eq!(&text[error.span.unwrap()], place);
    }
}

#[test]
fn another_server_is_pointed_to_the_openai_kind() {
    for kind in ["vllm", "SGLang", "tgi"] {
        let message = parse(&PLAN.replace("llama-cpp", kind)).unwrap_err().message;
        assert!(message.contains("kind = \"openai\" with its `url`"), "{message}");
        assert!(!message.contains("did you mean"), "{message}");
    }
}

#[test]
fn a_plan_copied_from_a_page_is_refused_with_the_cause() {
    for (text, cause) in [
        (format!("```toml\n{PLAN}```\n"), "this line is a Markdown fence"),
        (format!("{PLAN}```\n"), "this line is a Markdown fence"),
        (PLAN.replace("rounds =", "rounds\u{a0}="), "a no-break space (U+00A0)"),
        (PLAN.replace("rounds = ", "rounds =\u{a0}"), "a no-break space (U+00A0)"),
        (PLAN.replace("kind", "\u{200b}kind"), "an invisible character (U+200B)"),
        (PLAN.replace("\"fixed\"", "“fixed”"), "a curly quote (U+201C)"),
    ] {
        let error = parse(&text).unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_rate_opens_the_loop() {
    for (keys, kind, rate) in [
        ("rate = 2.5", ArrivalKind::Poisson, Some(2.5)),
        ("rate = 4\narrival = \"fixed\"", ArrivalKind::Fixed, Some(4.0)),
        ("rate = inf", ArrivalKind::AllAtOnce, None),
        ("arrival = \"all-at-once\"", ArrivalKind::AllAtOnce, None),
    ] {
        let workload = workloads(&PLAN.replace("concurrency = [1, 8]", keys)).remove(0);
        assert_eq!((workload.arrival.kind(), workload.arrival.rate()), (kind, rate));
        assert_eq!(workload.streams(), workload.requests);
    }
}

#[test]
fn versions_are_swept_in_any_usual_spelling() {
    let versions = "\"llama-cpp\"\nversion = [\"b9222\", \"installed\"]";
    let plan = parse(&PLAN.replace("\"llama-cpp\"", versions)).unwrap();
    let pinned = Launch::Package {
        version: "9222".into(),
        platforms: vec!["linux-64".into()],
        pinned: true,
    };
    assert_eq!(plan.engines[0].value.launch, pinned);
    assert_eq!(plan.engines[4].value.launch, Launch::Installed);
}

#[test]
fn a_hub_page_is_a_hub_reference() {
    let parse = |text: &str| text.parse::<Reference>();
    let page = parse("https://huggingface.co/a/b/blob/v1/q4/c.gguf?download=true");
    assert_eq!(page, parse("hf://a/b@v1/q4/c.gguf"));
    assert!(parse("hf://a").is_err() && parse("hf://a/../c.gguf").is_err());
}

#[test]
fn a_huge_sweep_is_refused_before_it_is_built() {
    let list = format!("{:?}", (1..=1000).collect::<Vec<_>>());
    let text = PLAN.replace("[1, 32]", &list).replace("[8, 16]", &list);
    assert!(parse(&text).unwrap_err().message.contains("2000 combinations"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_plan_is_valid_or_has_a_place_in_the_file(
        at in 0..PLAN.len(), cut in 0..12usize, junk in "[\\[\\]{}=\",.é0-9a-z\n-]{0,4}",
    ) {
        let text = format!("{}{junk}{}", &PLAN[..at], &PLAN[(at + cut).min(PLAN.len())..]);
        match parse(&text) {
            Ok(_) => prop_assert!(workloads(&text).iter().all(|workload| workload.check().is_ok())),
            Err(error) => prop_assert!(error.span.is_none_or(|span| span.end <= text.len())),
        }
    }
}

/// A key that resembles no known key makes the parser list all the keys that it knows.
#[test]
fn the_schema_for_editors_has_the_parser_s_keys() {
    let schema: serde_json::Value = include_str!("../../../docs/plan.schema.json").parse().unwrap();
    let [model, engine, workload] = [
        "[[model]]\nsource = 'm.gguf'\n",
        "[[engine]]\nkind = 'llama-cpp'\n",
        "[[workload]]\nkind = 'fixed'\n",
    ];
    for (place, text) in [
        ("", String::new()),
        ("/properties/model/items", format!("{engine}{workload}{model}")),
        ("/properties/engine/items", format!("{model}{workload}{engine}")),
        ("/definitions/settings", format!("{model}{workload}{engine}[engine.settings]\n")),
        (
            "/properties/engine/items/properties/variant/items",
            format!("{model}{workload}{engine}[[engine.variant]]\n"),
        ),
        (
            "/properties/engine/items/properties/override/items",
            format!("{model}{workload}{engine}[[engine.override]]\n"),
        ),
        ("/properties/workload/items", format!("{model}{engine}{workload}")),
        (
            "/properties/workload/items/properties/goodput",
            format!("{model}{engine}{workload}[workload.goodput]\n"),
        ),
        (
            "/properties/workload/items/properties/timeouts",
            format!("{model}{engine}{workload}[workload.timeouts]\n"),
        ),
        ("/properties/canary", "[canary]\n".to_owned()),
        ("/properties/canary/properties/case/items", "[[canary.case]]\n".to_owned()),
        ("/properties/guard", "[guard]\n".to_owned()),
    ] {
        let message =
            Plan::parse(&format!("{text}0000 = 1"), crate::fixtures::CATALOG).unwrap_err().message;
        let known: std::collections::BTreeSet<_> =
            message.rsplit_once("the choices are ").expect(&message).1.split(", ").collect();
        let listed = schema.pointer(&format!("{place}/properties")).unwrap().as_object().unwrap();
        assert_eq!(known, listed.keys().map(String::as_str).collect(), "{place}");
    }
}
