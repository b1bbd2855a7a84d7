//! The hosts that a coordinator may be led to by a plan.
//!
//! The limits are bound to a task, and every HTTP client that the task builds obeys them. So no
//! download has to remember to pass them on.

use std::sync::Arc;

use regatta_shared::{
    base::text::{Invalid, shell_word},
    spec::model::ModelHost,
};
use reqwest::redirect::Policy;
use url::Url;

/// The domains to which the Hub and Ollama's library send a request for a large file.
const FILE_DOMAINS: [&str; 4] =
    [".huggingface.co", ".hf.co", ".ollama.com", ".r2.cloudflarestorage.com"];
/// The same limit as reqwest's default.
const MAX_REDIRECTS: usize = 10;

tokio::task_local! {
    static ALLOWED: Arc<AllowedHosts>;
}

/// What a coordinator's owner allows besides the Hub, Ollama's library and the engines' own homes.
#[derive(Clone, Default)]
pub struct AllowedHosts {
    /// Git repositories. A final `*` matches any suffix.
    pub sources: Vec<String>,
    /// `HOST` or `HOST:PORT`, to which the Hub or its mirror may redirect.
    pub redirects: Vec<String>,
}

impl AllowedHosts {
    /// Runs `work` within these limits.
    pub async fn enforce<T>(&self, work: impl Future<Output = T>) -> T {
        ALLOWED.scope(Arc::new(self.clone()), work).await
    }

    fn allows_source(&self, repository: &str) -> bool {
        self.sources.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => repository.starts_with(prefix),
            None => bare_repository(pattern) == bare_repository(repository),
        })
    }

    fn allows_redirect(&self, from: &Url, to: &Url) -> bool {
        let host = to.host_str().unwrap_or_default();
        let is_standard_https = to.scheme() == "https" && to.port().is_none();
        let is_file_host = FILE_DOMAINS.iter().any(|domain| host.ends_with(domain));
        let address = address_of(to);
        let is_named =
            |name: &String| name.eq_ignore_ascii_case(host) || name.eq_ignore_ascii_case(&address);
        from.origin() == to.origin()
            || ModelHost::of(to, None).is_some()
            || (is_standard_https && is_file_host)
            || self.redirects.iter().any(is_named)
    }
}

/// Fails unless the coordinator's owner has allowed this git repository. Outside
/// [`AllowedHosts::enforce`], none is allowed.
pub fn check_source(repository: &str) -> Result<(), Invalid> {
    if ALLOWED.try_with(|allowed| allowed.allows_source(repository)).unwrap_or(false) {
        return Ok(());
    }
    Err(Invalid(format!(
        "the coordinator may not call this repository; its owner can start it with \
         --allow-source {}",
        shell_word(repository)
    )))
}

/// Decides which redirects a request for `url` follows. A plan chooses the path only on a host of
/// models, so requests to the registries of engines are not limited.
pub(crate) fn redirect_policy(url: &Url) -> Policy {
    let Ok(allowed) = ALLOWED.try_get() else { return Policy::default() };
    if ModelHost::of(url, std::env::var("HF_ENDPOINT").ok().as_deref()).is_none() {
        return Policy::default();
    }
    let first = url.clone();
    Policy::custom(move |attempt| {
        if attempt.previous().len() > MAX_REDIRECTS {
            return attempt.error("there are too many redirects");
        }
        if allowed.allows_redirect(&first, attempt.url()) {
            return attempt.follow();
        }
        let address = address_of(attempt.url());
        attempt.error(format!(
            "it redirects to {address}, which the coordinator calls only if its owner starts it \
             with --allow-redirect {address}"
        ))
    })
}

fn address_of(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    format!("{host}:{}", url.port_or_known_default().unwrap_or_default())
}

fn bare_repository(repository: &str) -> &str {
    repository.trim_end_matches('/').trim_end_matches(".git")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_on_the_hosts_of_models_or_on_an_allowed_one() {
        let allowed = AllowedHosts { redirects: vec!["cdn.test:8443".into()], sources: Vec::new() };
        let from = Url::parse("http://mirror.test/a").unwrap();
        for (to, is_allowed) in [
            ("http://mirror.test/b", true),
            ("https://huggingface.co/a", true),
            ("https://cas-bridge.xethub.hf.co/a", true),
            ("https://cdn.test:8443/a", true),
            ("https://cdn.test/a", false),
            ("http://mirror.test:81/b", false),
            ("http://cdn-lfs.hf.co/a", false),
            ("https://cdn-lfs.hf.co:8443/a", false),
            ("https://cdn-lfs.hf.co.test/a", false),
        ] {
            assert_eq!(allowed.allows_redirect(&from, &to.parse().unwrap()), is_allowed, "{to}");
        }
    }

    #[tokio::test]
    async fn a_repository_is_refused_unless_the_owner_names_it() {
        let sources = vec!["https://git.test/lab/*".into(), "https://git.test/one.git".into()];
        let allowed = AllowedHosts { sources, redirects: Vec::new() };
        for (repository, is_allowed) in [
            ("https://git.test/lab/engine", true),
            ("https://git.test/one", true),
            ("https://git.test/one-more", false),
        ] {
            let outcome = allowed.enforce(async { check_source(repository) }).await;
            assert_eq!(outcome.is_ok(), is_allowed, "{repository}");
            assert!(check_source(repository).is_err());
        }
    }
}
