//! Tests the requests of generated workloads. `dataset` tests those that come from files.

use std::collections::BTreeSet;

use super::*;
use crate::{
    fixtures,
    spec::workload::{Batches, Lengths, Varied},
};

const PLAIN: Varied = Varied {
    prompt_tokens: Lengths { min: 400, max: 900, mean: None, stddev: None },
    output_tokens: Lengths { min: 1, max: 256, mean: Some(128.0), stddev: Some(32.0) },
    prefix_tokens: 0,
    prefixes: 1,
    depth: 0,
};

fn workload(prompts: impl Into<Prompts>, requests: u32) -> Workload {
    Workload { prompts: prompts.into(), requests, ..fixtures::workload() }
}

fn all(requests: io::Result<Requests>) -> Vec<PlannedRequest> {
    requests.unwrap().map(Result::unwrap).collect()
}

fn holding(text: &'static str) -> impl Fn(Digest) -> io::Result<Artifact> {
    move |_| Ok(Box::new(text.as_bytes()))
}

fn words(request: &PlannedRequest) -> &Words {
    let Prompt::Words(words) = &request.prompt else { panic!("{request:?} is not words") };
    words
}

fn parts(request: &PlannedRequest) -> &[Part] {
    let Prompt::Chat { messages, .. } = &request.prompt else { panic!("{request:?} is no chat") };
    &messages[0].parts
}

fn common_start(left: &PlannedRequest, right: &PlannedRequest) -> usize {
    let pairs = words(left).words().zip(words(right).words()).take(words(left).tokens() as usize);
    pairs.take_while(|(left, right)| left == right).count()
}

#[test]
fn filler_is_numbered_after_the_warm_ups_as_in_the_first_release() {
    let workload = fixtures::workload();
    let filler = |index| [Part::Filler { seed: 0, index, tokens: 100 }];
    assert_eq!(parts(&all(workload.warmups(holding("")))[0]), filler(0));
    assert_eq!(parts(&all(workload.measured(holding("")))[1]), filler(2));
}

#[test]
fn requests_take_turns_with_the_prefixes() {
    let workload = workload(Varied { prefix_tokens: 300, prefixes: 4, ..PLAIN }, 10);
    let requests = all(workload.measured(holding("")));
    let ideal: u32 = requests.iter().map(|request| words(request).shared_tokens()).sum();
    assert_eq!(ideal, (10 - 4) * 300);
    assert_eq!(common_start(&requests[1], &requests[5]), 300);
    assert_eq!(common_start(&requests[1], &requests[2]), 0);
    assert!(common_start(&all(workload.warmups(holding("")))[0], &requests[0]) < 3);
}

#[test]
fn the_primer_holds_the_depth_that_each_prompt_is_on_top_of() {
    let prompt_tokens = Lengths::uniform(64, 64);
    let workload = workload(Varied { prompt_tokens, depth: 1000, ..PLAIN }, 2);
    let primer = workload.primer().unwrap();
    for request in all(workload.measured(holding(""))) {
        assert_eq!([words(&request).tokens(), words(&request).shared_tokens()], [1064, 1000]);
        assert_eq!(words(&request).root(), words(&primer).root());
        assert_eq!(common_start(&primer, &request), 1000);
    }
    assert_eq!(fixtures::workload().primer(), None);
}

/// A digest names the seed and not what is drawn from it, so a change here would mix unlike results.
#[test]
fn what_is_generated_does_not_drift() {
    let requests = all(workload(Varied { prefix_tokens: 9, ..PLAIN }, 3).measured(holding("")));
    let lengths = |request| [words(request).tokens(), request.output_tokens];
    let image = Image::Generated { seed: 0, index: 0, width: 64, height: 64 }.data_url(0);
    let text = Vec::from_iter(words(&requests[2]).words().take(99)).join(" ");
    assert_eq!(
        format!(
            "{:?} {}",
            Vec::from_iter(requests.iter().map(lengths)),
            &Digest::of(text + &image).hex()[..16]
        ),
        "[[650, 174], [498, 153], [642, 195]] cce18aaac5d826ca"
    );
}

#[test]
fn no_image_is_sent_twice() {
    let images = Some(Images { per_request: 2, width: 32, height: 32, given: None });
    let workload = Workload { images, ..fixtures::workload() };
    let mut urls = BTreeSet::new();
    for request in
        [all(workload.warmups(holding(""))), all(workload.measured(holding("")))].concat()
    {
        let [Part::Image(first), Part::Image(second), Part::Filler { .. }] = parts(&request) else {
            panic!("{request:?} does not open with two images");
        };
        urls.extend([first.data_url(0), second.data_url(0)]);
    }
    assert_eq!(urls.len(), 6);
}

#[test]
fn a_batch_has_its_size_and_no_text_twice() {
    let batches = Batches { size: 3, tokens: Some(20), artifact: None };
    let mut texts = BTreeSet::new();
    for request in all(workload(Prompts::Reranks(batches), 2).measured(holding(""))) {
        let Prompt::Rerank { documents, .. } = request.prompt else { panic!("it is no rerank") };
        texts.extend(documents);
    }
    assert_eq!(Vec::from_iter(texts.iter().map(|text| text.split(' ').count())), [20; 6]);
}

#[test]
fn a_line_that_cannot_be_sent_is_refused_with_the_reason() {
    let filler = r#"{"turns":[{"messages":[{"role":"user","parts":[{"filler":{"seed":0,"index":0,"tokens":4294967295}}]}]}]}"#;
    for (artifact, reason) in [
        ("", "too few prompts"),
        (r#"{"turns":[]}"#, "has 0 turns"),
        (r#"{"turns":[{"messages":[]},{"messages":[]}]}"#, "has 2 turns"),
        (r#"{"turns":[{"messages":[]}]}"#, "has no message"),
        (filler, "the limit is 4194304"),
    ] {
        let workload = workload(Prompts::Listed(Digest::of("")), 1);
        let error = workload.measured(holding(artifact)).unwrap().next().unwrap().unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}
