//! What a plan may do on this machine. That is for the agent's owner to say, not the plan's author.

use anyhow::{Context as _, bail, ensure};
use regatta_load::ApiKey;
use regatta_shared::engine::is_loopback;
use url::Url;

/// The one variable that any plan may use as a key: it has no other purpose.
const API_KEY: &str = "REGATTA_API_KEY";

#[derive(Clone, Debug)]
pub enum Policy {
    /// The user wrote the plan and owns the machine.
    Open,
    /// Servers on loopback and at these `HOST` or `HOST:PORT`, with keys from these variables.
    Only { endpoints: Vec<String>, key_variables: Vec<String> },
}

impl Policy {
    pub(crate) fn check_endpoint(&self, url: &Url) -> anyhow::Result<()> {
        let Self::Only { endpoints, .. } = self else { return Ok(()) };
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let names =
            |allowed: &String| [host, &with_port].iter().any(|it| allowed.eq_ignore_ascii_case(it));
        ensure!(
            is_loopback(url) || endpoints.iter().any(names),
            "this agent may not reach {with_port}; its owner can start it with --allow-endpoint {with_port}"
        );
        Ok(())
    }

    /// The key in the variable that the plan names, or else in `REGATTA_API_KEY` if that is set.
    pub(crate) fn api_key(&self, named: Option<&str>) -> anyhow::Result<Option<ApiKey>> {
        let variable = named.unwrap_or(API_KEY);
        if let Self::Only { key_variables, .. } = self {
            ensure!(
                variable == API_KEY || key_variables.iter().any(|allowed| allowed == variable),
                "this agent may not use {variable}; its owner can start it with --allow-key {variable}"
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_reaches_only_loopback_and_what_the_owner_allows() {
        let endpoints = vec!["GPU.example:8000".into(), "any.example".into()];
        let policy = Policy::Only { endpoints, key_variables: Vec::new() };
        for (url, allowed) in [
            ("http://[::1]:9/v1", true),
            ("http://gpu.example:8000/v1", true),
            ("https://any.example/v1", true),
            ("http://gpu.example:22/v1", false),
            ("http://127.0.0.1.example/v1", false),
        ] {
            assert_eq!(policy.check_endpoint(&url.parse().unwrap()).is_ok(), allowed, "{url}");
        }
        let error = policy.api_key(Some("PATH")).unwrap_err();
        assert!(error.to_string().contains("--allow-key PATH"));
    }
}
