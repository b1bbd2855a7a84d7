//! Decides what a plan may do on this machine. The agent's owner sets the rules, not the plan's author.

use anyhow::{Context as _, bail, ensure};
use regatta_load::ApiKey;
use regatta_shared::{
    base::url::{is_loopback, parse_url},
    spec::{
        engine::{Engine, Launch, arguments, source},
        engine_kind::BuildInfo,
        model::ModelHost,
    },
};
use regatta_sources::download::is_on_conda_forge;
use url::Url;

/// Any plan may send this variable as an API key, because the variable has no other purpose.
const API_KEY: &str = "REGATTA_API_KEY";
/// Among the allowed sources, this stands for any folder that a plan's author sends. The folder's
/// path proves nothing, because the author chooses it.
const UPLOADS: &str = "uploads";

#[derive(Clone, Debug)]
pub enum Policy {
    /// The user wrote the plan and owns the machine.
    Open,
    Only(Allowed),
}

/// What the owner allows in addition to the defaults.
#[derive(Clone, Debug, Default)]
pub struct Allowed {
    /// Servers, as `HOST` or `HOST:PORT`. Loopback is always allowed.
    pub endpoints: Vec<String>,
    /// Variables that may be sent as an API key.
    pub key_variables: Vec<String>,
    /// Variables that may be set for an engine. In this list and the next four, a final `*` stands
    /// for any ending.
    pub variables: Vec<String>,
    /// Flags that may be in an engine's `args`, with any values.
    pub arguments: Vec<String>,
    pub images: Vec<String>,
    /// URLs of archives. An engine's own releases are always allowed.
    pub archives: Vec<String>,
    /// Git repositories to build, or the word `uploads`.
    pub sources: Vec<String>,
}

impl Policy {
    /// Checks everything that would let the plan's author choose the code that runs: variables,
    /// flags, images, archives and sources. The engine's own releases are always allowed.
    pub(crate) fn check_engine(&self, engine: &Engine, info: BuildInfo) -> anyhow::Result<()> {
        let Self::Only(allowed) = self else { return Ok(()) };
        let require = |is_allowed: bool, flag: &str, wanted: &str| {
            ensure!(
                is_allowed,
                "this agent may not use {wanted}; its owner can start it with --allow-{flag} \
                 {wanted}"
            );
            Ok(())
        };
        for name in engine.env.keys() {
            require(matches_any(&allowed.variables, name), "env", name)?;
        }
        let flags = Vec::from_iter(allowed.arguments.iter().map(|flag| flag.replace('_', "-")));
        for flag in arguments::flag_names(&engine.args) {
            require(matches_any(&flags, &flag), "arg", &flag)?;
        }
        let own_options = info.cmake.map_or(&[][..], |cmake| cmake.own_options);
        for (name, value) in &engine.cmake {
            let flag = format!("-D{name}");
            let is_harmless = matches_any(own_options, name) && is_plain_value(value);
            require(is_harmless || matches_any(&allowed.arguments, &flag), "arg", &flag)?;
        }
        let require_archive = |url: &str| {
            // Parsing resolves `..` in the path, but not a `..` that is percent-encoded.
            let url = parse_url(url)?;
            ensure!(!url.path().contains('%'), "write the archive's URL without % escapes");
            require(allowed.has_archive(&url, info.release_urls), "archive", url.as_str())
        };
        let files = engine.build_files();
        files.iter().filter_map(|file| file.url.as_deref()).try_for_each(require_archive)?;
        match &engine.launch {
            Launch::Image { reference } => {
                require(matches_any(&allowed.images, reference), "image", reference)
            }
            Launch::Archive { url, .. } => require_archive(url),
            Launch::Source(source) => {
                let wanted = if source.snapshot.is_some() { UPLOADS } else { &source.repository };
                let patterns =
                    Vec::from_iter(allowed.sources.iter().map(|url| source::bare_name(url)));
                require(matches_any(&patterns, source::bare_name(wanted)), "source", wanted)
            }
            _ => Ok(()),
        }
    }

    /// Fails if the agent may not download the URL. Returns whether the coordinator may be asked to
    /// relay the file when the agent cannot reach its host.
    pub(crate) fn check_download(&self, url: &Url, release_urls: &[&str]) -> anyhow::Result<bool> {
        let Self::Only(allowed) = self else { return Ok(false) };
        if ModelHost::of(url, std::env::var("HF_ENDPOINT").ok().as_deref()).is_some()
            || matches_any(release_urls, url.as_str())
            || is_on_conda_forge(url)
        {
            return Ok(true);
        }
        if !allowed.has_archive(url, release_urls) {
            self.check_endpoint(url)?;
        }
        Ok(false)
    }

    pub(crate) fn check_endpoint(&self, url: &Url) -> anyhow::Result<()> {
        let Self::Only(Allowed { endpoints, .. }) = self else { return Ok(()) };
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let is_match = |allowed: &String| {
            allowed.eq_ignore_ascii_case(host) || allowed.eq_ignore_ascii_case(&with_port)
        };
        ensure!(
            is_loopback(url) || endpoints.iter().any(is_match),
            "this agent may not reach {with_port}; its owner can start it with --allow-endpoint \
             {with_port}"
        );
        Ok(())
    }

    /// The key in the variable that the plan names, or else in `REGATTA_API_KEY` if that is set.
    pub(crate) fn api_key(&self, named: Option<&str>) -> anyhow::Result<Option<ApiKey>> {
        let variable = named.unwrap_or(API_KEY);
        if let Self::Only(Allowed { key_variables, .. }) = self {
            ensure!(
                variable == API_KEY || key_variables.iter().any(|allowed| allowed == variable),
                "this agent may not use {variable}; its owner can start it with --allow-key \
                 {variable}"
            );
        }
        match std::env::var(variable).ok().filter(|key| !key.trim().is_empty()) {
            Some(key) => {
                ApiKey::new(&key).map(Some).with_context(|| format!("cannot use {variable}"))
            }
            None if named.is_some() => bail!("{variable} is not set where the agent runs"),
            None => Ok(None),
        }
    }
}

impl Allowed {
    fn has_archive(&self, url: &Url, release_urls: &[&str]) -> bool {
        matches_any(&self.archives, url.as_str()) || matches_any(release_urls, url.as_str())
    }
}

/// Whether a CMake value is only words or numbers, and so cannot name a file or add a compiler's flag.
fn is_plain_value(value: &str) -> bool {
    value.split(';').all(|word| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "_.+-".contains(c))
    })
}

/// A final `*` in a pattern stands for any ending.
pub(crate) fn matches_any(patterns: &[impl AsRef<str>], wanted: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.as_ref().strip_suffix('*') {
        Some(prefix) => wanted.starts_with(prefix),
        None => pattern.as_ref() == wanted,
    })
}

#[cfg(test)]
mod tests {
    use regatta_shared::spec::{
        engine::{
            release::{Backend, Release, ReleaseBuild},
            source::Source,
        },
        engine_kind::CmakeInfo,
        model::ModelFile,
    };

    use super::*;

    const RELEASES: &str = "https://engine.example/owner/engine/releases/download/*";
    const CMAKE: CmakeInfo = CmakeInfo {
        targets: &[],
        options: &[],
        backends: &[],
        commit_option: "",
        own_options: &["OWN_*"],
    };
    const INFO: BuildInfo =
        BuildInfo { release_urls: &[RELEASES], cmake: Some(&CMAKE), ..BuildInfo::PLAIN };

    #[test]
    fn a_plan_reaches_only_loopback_and_what_the_owner_allows() {
        let endpoints = vec!["GPU.example:8000".into(), "any.example".into()];
        let policy = Policy::Only(Allowed { endpoints, ..Allowed::default() });
        for (url, allowed) in [
            ("http://[::1]:9/v1", true),
            ("http://gpu.example:8000/v1", true),
            ("https://any.example/v1", true),
            ("http://gpu.example:22/v1", false),
            ("http://127.0.0.1.example/v1", false),
        ] {
            assert_eq!(policy.check_endpoint(&url.parse().unwrap()).is_ok(), allowed, "{url}");
            assert_eq!(policy.check_download(&url.parse().unwrap(), &[]).is_ok(), allowed, "{url}");
        }
        let error = policy.api_key(Some("PATH")).unwrap_err();
        assert!(error.to_string().contains("--allow-key PATH"));
    }

    #[test]
    fn every_flag_needs_the_owner_s_permission_and_no_value_does() {
        let arguments = vec!["--no_mmap".into(), "--prio*".into()];
        let policy = Policy::Only(Allowed { arguments, ..Allowed::default() });
        let check = |policy: &Policy, line: &str| {
            let args = line.split(' ').map(str::to_owned).collect();
            policy.check_engine(
                &Engine { args, ..regatta_shared::fixtures::engine("a") },
                BuildInfo::PLAIN,
            )
        };
        assert!(check(&policy, "--no-mmap --prio_batch -1").is_ok());
        let error = check(&policy, "--prio --mlock").unwrap_err();
        assert!(error.to_string().ends_with("--allow-arg --mlock"), "{error}");
        assert!(check(&Policy::Open, "--mlock").is_ok());
    }

    #[test]
    fn a_plan_chooses_code_only_as_far_as_the_owner_allows() {
        let variables = vec!["GGML_*".into()];
        let images = vec!["example/engine:1".into()];
        let policy = Policy::Only(Allowed { variables, images, ..Allowed::default() });
        let image = |reference: &str| Launch::Image { reference: reference.into() };
        let archive = |path: &str| Launch::Archive {
            url: RELEASES.replace('*', path),
            digest: regatta_shared::base::digest::Digest::of(""),
        };
        for (launch, variable, allowed) in [
            (image("example/engine:1"), "GGML_A", true),
            (image("example/engine:1"), "LD_PRELOAD", false),
            (image("example/engine:12"), "GGML_A", false),
            (archive("b1/a.zip"), "GGML_A", true),
            (archive("../../../../other/a.zip"), "GGML_A", false),
            (archive("..%2f..%2fa.zip"), "GGML_A", false),
        ] {
            let env = [(variable.into(), "1".into())].into();
            let engine = Engine { launch, env, ..regatta_shared::fixtures::engine("a") };
            assert_eq!(policy.check_engine(&engine, INFO).is_ok(), allowed, "{engine:?}");
        }
    }

    #[test]
    fn a_source_and_an_option_that_could_run_a_command_each_need_permission() {
        let sources = vec!["https://git.example/lab/a.git".into()];
        let policy = Policy::Only(Allowed { sources, ..Allowed::default() });
        let ours = Source { repository: "https://git.example/lab/a".into(), ..Source::default() };
        let other = Source { repository: "https://git.example/lab/ab".into(), ..ours.clone() };
        let file = ModelFile { name: "a".into(), size_bytes: None, digest: None, url: None };
        let uploaded = Source { snapshot: Some(file), ..ours.clone() };
        for (source, option, value, needed) in [
            (&ours, "OWN_A", "86;89-real", ""),
            (&other, "OWN_A", "ON", "--allow-source https://git.example/lab/ab"),
            (&uploaded, "OWN_A", "ON", "--allow-source uploads"),
            (&ours, "OWN_A", "native;-fplugin", "--allow-arg -DOWN_A"),
            (&ours, "CMAKE_CXX_COMPILER", "clang++", "--allow-arg -DCMAKE_CXX_COMPILER"),
        ] {
            let cmake = [(option.into(), value.into())].into();
            let engine = Engine { cmake, ..Engine::new("a", Launch::Source(source.clone())) };
            let refusal = policy.check_engine(&engine, INFO).err().map(|error| error.to_string());
            let advice = refusal.as_deref().and_then(|text| text.split(" start it with ").nth(1));
            assert_eq!(advice.unwrap_or_default(), needed);
        }
    }

    #[test]
    fn a_release_may_hold_only_the_engine_s_own_archives() {
        let check = |url: String| {
            let archive =
                ModelFile { name: "a".into(), size_bytes: None, digest: None, url: Some(url) };
            let build = ReleaseBuild {
                name: "a".into(),
                platform: "linux-64".into(),
                backend: Backend::Cpu,
                cuda_major: None,
                archives: vec![archive],
            };
            let preferred_release = Some(Release { builds: vec![build], ..Release::default() });
            let engine = Engine { preferred_release, ..regatta_shared::fixtures::engine("a") };
            Policy::Only(Allowed::default()).check_engine(&engine, INFO)
        };
        assert!(check(RELEASES.replace('*', "b1/a.zip")).is_ok());
        assert!(check("https://engine.example/other/a.zip".into()).is_err());
    }
}
