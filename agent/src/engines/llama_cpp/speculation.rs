//! Sets up llama-server's speculative decoding, and checks that it really runs.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufRead as _, BufReader},
    path::Path,
};

use anyhow::{bail, ensure};
use regatta_shared::{
    base::digest::Digest,
    spec::{
        settings::{Setting, Settings, Value},
        speculation::Speculation,
    },
};
use regatta_sources::blocking;
use serde_json::Value as Json;

use crate::engines::{
    adapter::StartContext,
    api::Api,
    logs::{between, number_after, numbers},
};

/// The method and all of its lengths. Builds differ in their defaults, so none is left to them.
/// The defaults here are those of llama.cpp 0.5.0.
pub(super) fn with_defaults(asked: &Settings) -> Settings {
    let Some(method) = Speculation::of(asked) else { return Settings::new() };
    let tokens = Setting::DraftTokens.number_in(asked).unwrap_or(match method {
        Speculation::NgramMod => 64,
        _ if method.is_lookup() => 48,
        _ => 3,
    });
    let is_mod = method == Speculation::NgramMod;
    let mut settings = numbers([
        (Setting::DraftTokens, Some(tokens)),
        (Setting::DraftMinTokens, Some(if is_mod { tokens.min(48) } else { 0 })),
        (Setting::NgramSize, Some(if is_mod { 24 } else { tokens.min(12) })),
    ]);
    settings.insert(Setting::DraftMinProbability, Value::Word("0".to_owned()));
    settings.retain(|setting, _| method.uses(*setting));
    for (setting, value) in &mut settings {
        *value = asked.get(setting).unwrap_or(value).clone();
    }
    settings.insert(Setting::Speculation, Value::Word(method.to_string()));
    settings
}

/// The flags for the method and its lengths. `help` is the build's `--help`.
pub(super) fn flags(asked: &Settings, help: &str) -> anyhow::Result<Vec<String>> {
    let Some(method) = Speculation::of(asked) else { return Ok(Vec::new()) };
    let kind = match method {
        Speculation::Ngram => "ngram-simple".to_owned(),
        Speculation::Draft => "draft-simple".to_owned(),
        _ if method.is_lookup() => method.to_string(),
        _ => format!("draft-{method}"),
    };
    ensure!(
        help.contains(&kind) && help.contains("--spec-draft-n-max"),
        "this build of llama.cpp has no speculation = \"{method}\" ({kind}); use a newer build"
    );
    // Given only a draft model, newer builds load it and never use it.
    let mut flags = args!["--spec-type", kind];
    for (setting, value) in with_defaults(asked) {
        let flag = match (setting, method) {
            (Setting::DraftTokens, Speculation::NgramMod) => "ngram-mod-n-max".to_owned(),
            (Setting::DraftMinTokens, Speculation::NgramMod) => "ngram-mod-n-min".to_owned(),
            (Setting::NgramSize, Speculation::NgramMod) => "ngram-mod-n-match".to_owned(),
            (Setting::DraftTokens, _) if method.is_lookup() => format!("{kind}-size-m"),
            (Setting::NgramSize, _) => format!("{kind}-size-n"),
            (Setting::DraftTokens, _) => "draft-n-max".to_owned(),
            (Setting::DraftMinTokens, _) => "draft-n-min".to_owned(),
            (Setting::DraftMinProbability, _) => "draft-p-min".to_owned(),
            _ => continue,
        };
        flags.extend(args![format!("--spec-{flag}"), value]);
    }
    Ok(flags)
}

/// The speculation that a started server uses. Fails if it uses none although it was asked to,
/// because the server then only logs the cause and serves without speculating.
pub(super) async fn confirm(api: &Api, asked: &Settings, log: &str) -> anyhow::Result<Settings> {
    if Speculation::of(asked).is_none() {
        return Ok(Settings::new());
    }
    // The log may lag behind the server, and `args` may turn `/slots` off, so either one will do.
    in_effect(asked, &api.get("/slots").await.unwrap_or(Json::Null), log)
}

fn in_effect(asked: &Settings, slots: &Json, log: &str) -> anyhow::Result<Settings> {
    let mut settings = with_defaults(asked);
    if slots[0]["speculative"] != true && !log.contains("speculative decoding context initialized")
    {
        let cause = between(log, "failed to initialize speculative decoding context:", '\n');
        bail!(
            "llama-server started without speculation: {}; see `regatta logs`",
            cause.unwrap_or("it does not support that for this model")
        );
    }
    // A draft head that was trained for shorter drafts lowers their length.
    settings.extend(numbers([(Setting::DraftTokens, number_after(log, "-- clamping to "))]));
    Ok(settings)
}

/// Fails if the server would draft a reply from its memory of the same prompt.
pub(crate) async fn check_prompts(context: StartContext<'_>) -> anyhow::Result<()> {
    let StartContext { workspace, round, .. } = context;
    let method = Speculation::of(&round.engine.settings)
        .filter(|method| method.remembers_requests(&round.engine.kind));
    let Some((method, digest)) = method.zip(round.workload.prompts.artifact()) else {
        return Ok(());
    };
    let path = workspace.fetcher().fetch_artifact("prompts", digest).await?;
    match blocking(move || first_repeated_line(&path)).await? {
        Some(number) => {
            bail!("prompt {number} repeats an earlier one: {}", method.describe_memory())
        }
        None => Ok(()),
    }
}

/// Lines are counted from 1.
fn first_repeated_line(path: &Path) -> io::Result<Option<usize>> {
    let mut seen = BTreeSet::new();
    for line in BufReader::new(File::open(path)?).lines() {
        if !seen.insert(Digest::of(line?)) {
            return Ok(Some(seen.len() + 1));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELP: &str = "--spec-draft-n-max draft-simple,draft-mtp,ngram-simple,ngram-mod";

    fn asking(method: &str, tokens: Option<u64>) -> Settings {
        let mut settings = numbers([(Setting::DraftTokens, tokens)]);
        settings.insert(Setting::Speculation, Value::Word(method.into()));
        settings
    }

    #[test]
    fn the_method_and_every_length_are_given() {
        let line = |method, tokens| flags(&asking(method, tokens), HELP).map(|all| all.join(" "));
        for (method, tokens, expected) in [
            ("none", None, ""),
            (
                "ngram",
                Some(8),
                "--spec-type ngram-simple --spec-ngram-simple-size-m 8 --spec-ngram-simple-size-n 8",
            ),
            (
                "ngram-mod",
                None,
                "--spec-type ngram-mod --spec-ngram-mod-n-max 64 --spec-ngram-mod-n-min 48 \
                 --spec-ngram-mod-n-match 24",
            ),
            (
                "mtp",
                None,
                "--spec-type draft-mtp --spec-draft-n-max 3 --spec-draft-n-min 0 \
                 --spec-draft-p-min 0",
            ),
        ] {
            assert_eq!(line(method, tokens).unwrap(), expected);
        }
        assert!(line("dflash", None).unwrap_err().to_string().contains("use a newer build"));
    }

    #[test]
    fn a_server_that_gave_up_on_speculation_is_not_measured() {
        let asked = asking("dflash", Some(32));
        let failed = "E srv: failed to initialize speculative decoding context: other vocabulary\n";
        let slots = |is_on: bool| serde_json::json!([{"speculative": is_on}]);
        let error = in_effect(&asked, &slots(false), failed).unwrap_err();
        assert!(error.to_string().contains("other vocabulary"), "{error}");

        let tokens = |slots: &Json, log| {
            Setting::DraftTokens.number_in(&in_effect(&asked, slots, log).unwrap())
        };
        let clamped = "W size 16 -- clamping to 15\nI speculative decoding context initialized\n";
        assert_eq!(tokens(&Json::Null, clamped), Some(15));
        assert_eq!(tokens(&slots(true), ""), Some(32));
    }
}
