//! Hourly prices, and which of them applies to a result.
//!
//! The SQL view `report_results` follows the same rules, so change the two together.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    base::{
        limits::{self, check_name},
        text::{self, Invalid},
        url::{is_loopback, parse_url, without_query},
    },
    results::result::JobResult,
};

const MAX_PER_HOUR: f64 = 1e12;
const MAX_URL_BYTES: usize = 1_000;
const MAX_SUGGESTIONS: usize = 20;
/// Follows an agent's name to say that its price is that of one GPU.
const GPU: &str = "gpu";

/// `price_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoredPrice {
    pub target: Target,
    pub per_hour: f64,
    pub set_ms: i64,
}

/// What a price is for. It is written `AGENT`, `AGENT/gpu`, `URL` or `AGENT/URL`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Target {
    Machine(String),
    /// Each GPU of an agent.
    Gpu(String),
    /// The servers at or below a URL, as one agent reaches them, or as any agent does.
    Endpoint {
        agent: Option<String>,
        url: String,
    },
}

/// What a job ran on, as far as prices are concerned.
#[derive(Clone, Copy, Debug)]
pub struct Host<'a> {
    pub agent: &'a str,
    /// Present for a server that already runs.
    pub url: Option<&'a str>,
    pub gpus: u32,
}

/// The price of each target per hour.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prices(BTreeMap<Target, f64>);

impl Prices {
    pub fn new(prices: impl IntoIterator<Item = (String, f64)>) -> Result<Self, Invalid> {
        let read = |(target, per_hour): (String, f64)| Ok((target.parse()?, check(per_hour)?));
        prices.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds `others`, which replace these prices where both have the same target.
    pub fn extend(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    /// The host's price per hour: that of its endpoint, or else of its GPUs, or else of its agent.
    pub fn of(&self, host: Host) -> Option<f64> {
        self.of_endpoint(host).or_else(|| self.of_machine(host))
    }

    /// Like [`Self::of`], for prices that were stored with no run in mind. The price of an agent
    /// then says nothing about a server on another machine, to which the agent only sent requests.
    pub fn stored_for(&self, host: Host) -> Option<f64> {
        if host.is_remote() { self.of_endpoint(host) } else { self.of(host) }
    }

    /// Gives a result its stored price and its cost. If no stored price applies, the result keeps
    /// the price that it came with from an archive.
    pub fn add_to(&self, result: &mut JobResult) {
        result.price_per_hour = self.stored_for(Host::of(result)).or(result.price_per_hour);
        result.cost_per_million_tokens = result.price_per_hour.and_then(|price| result.cost(price));
    }

    /// Fails on a price for none of the hosts, which is probably a typing mistake.
    pub fn check_used(&self, hosts: &[Host]) -> Result<(), Invalid> {
        let is_used = |target: &&Target| hosts.iter().any(|host| target.covers(*host));
        let Some(unused) = self.0.keys().find(|target| !is_used(target)) else { return Ok(()) };
        let (name, mut choices): (_, Vec<_>) = match unused {
            Target::Machine(agent) | Target::Gpu(agent) => {
                (agent.clone(), hosts.iter().map(|host| host.agent.to_owned()).collect())
            }
            Target::Endpoint { agent, .. } => {
                let written = |host: &Host| {
                    let agent = agent.as_ref().map(|_| host.agent.to_owned());
                    Some(Target::Endpoint { agent, url: host.url?.to_owned() }.to_string())
                };
                (unused.to_string(), hosts.iter().filter_map(written).collect())
            }
        };
        choices.sort_unstable();
        choices.dedup();
        let choices = Vec::from_iter(choices.iter().take(MAX_SUGGESTIONS).map(String::as_str));
        let hint = text::suggest(&name, &choices);
        Err(Invalid(format!("no result is from `{name}`, which has a price; {hint}")))
    }

    /// A price that names the agent comes first, and then the longest URL.
    fn of_endpoint(&self, host: Host) -> Option<f64> {
        let url = host.url?;
        let ends = url.match_indices('/').map(|(end, _)| end).chain([url.len()]);
        let prefixes = Vec::from_iter(ends.map(|end| &url[..end]));
        [Some(host.agent), None].into_iter().find_map(|agent| {
            prefixes.iter().rev().find_map(|prefix| {
                let agent = agent.map(str::to_owned);
                self.0.get(&Target::Endpoint { agent, url: (*prefix).to_owned() }).copied()
            })
        })
    }

    /// A job pays for its own GPUs if they have a price, and otherwise for the whole agent.
    fn of_machine(&self, host: Host) -> Option<f64> {
        match self.0.get(&Target::Gpu(host.agent.to_owned())) {
            Some(price) if host.gpus > 0 => Some(price * f64::from(host.gpus)),
            _ => self.0.get(&Target::Machine(host.agent.to_owned())).copied(),
        }
    }
}

impl FromIterator<StoredPrice> for Prices {
    fn from_iter<I: IntoIterator<Item = StoredPrice>>(prices: I) -> Self {
        Self(prices.into_iter().map(|price| (price.target, price.per_hour)).collect())
    }
}

/// Returns `per_hour` if it can be a price.
pub fn check(per_hour: f64) -> Result<f64, Invalid> {
    if (0.0..MAX_PER_HOUR).contains(&per_hour) {
        // -0 is in the range too, and would give a cost of -0.
        return Ok(per_hour.abs());
    }
    Err(Invalid::new("a price is a number of 0 or more"))
}

impl<'a> Host<'a> {
    pub fn of(result: &'a JobResult) -> Self {
        // A server that Regatta did not start has its URL as its `build`.
        let facts = result.engine_facts.as_ref().filter(|_| result.is_of_running_server());
        let url = facts.map(|facts| without_query(&facts.build));
        Self {
            agent: &result.agent,
            url: url.filter(|url| is_url(url)),
            gpus: result.gpus.len() as u32,
        }
    }

    /// The narrowest target that covers the host. Only a job that was pinned to GPUs shares its
    /// machine, and so pays for its GPUs alone.
    pub(super) fn target(self, is_pinned: bool) -> Target {
        let agent = self.agent.to_owned();
        match self.url.map(|url| url.trim_end_matches('/').to_owned()) {
            Some(url) => Target::Endpoint { agent: Some(agent), url },
            None if is_pinned && self.gpus > 0 => Target::Gpu(agent),
            None => Target::Machine(agent),
        }
    }

    fn is_remote(self) -> bool {
        self.url.and_then(|url| parse_url(url).ok()).is_some_and(|url| !is_loopback(&url))
    }
}

impl Target {
    /// Absent for an endpoint's price on any agent.
    pub fn agent(&self) -> Option<&str> {
        match self {
            Self::Machine(agent) | Self::Gpu(agent) => Some(agent),
            Self::Endpoint { agent, .. } => agent.as_deref(),
        }
    }

    /// What follows the agent's name: `gpu` or a URL. Absent for a whole machine.
    pub fn part(&self) -> Option<&str> {
        match self {
            Self::Machine(_) => None,
            Self::Gpu(_) => Some(GPU),
            Self::Endpoint { url, .. } => Some(url),
        }
    }

    fn covers(&self, host: Host) -> bool {
        let is_on_agent = self.agent().is_none_or(|agent| agent == host.agent);
        let Self::Endpoint { url, .. } = self else { return is_on_agent };
        let rest = host.url.and_then(|whole| whole.strip_prefix(url.as_str()));
        is_on_agent && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    fn endpoint(agent: Option<&str>, url: &str) -> Result<Self, Invalid> {
        let url = parse_url(url)?;
        let url = without_query(url.as_str()).trim_end_matches('/');
        limits::within("the length of a URL", url.len(), &(1..=MAX_URL_BYTES))?;
        Ok(Self::Endpoint { agent: agent.map(agent_name).transpose()?, url: url.to_owned() })
    }
}

impl FromStr for Target {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if is_url(text) {
            return Self::endpoint(None, text);
        }
        match (text.split_once('/'), text.rsplit_once('/')) {
            (Some((agent, url)), _) if is_url(url) => Self::endpoint(Some(agent), url),
            (_, Some((agent, GPU))) => agent_name(agent).map(Self::Gpu),
            _ => agent_name(text).map(Self::Machine),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.agent().into_iter().chain(self.part())).join("/"))
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

impl TryFrom<String> for Target {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

/// The agent of an imported result is another tool's name for the hardware, so it may be any text.
fn agent_name(name: &str) -> Result<String, Invalid> {
    match check_name(name) {
        Ok(()) => Ok(name.to_owned()),
        Err(_) => Err(Invalid::new("a price is for AGENT, AGENT/gpu, a URL or AGENT/URL")),
    }
}

fn is_url(text: &str) -> bool {
    text::pattern!(r"(?i)^https?://").is_match(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures;

    fn prices(pairs: &[(&str, f64)]) -> Prices {
        Prices::new(pairs.iter().map(|(target, price)| ((*target).to_owned(), *price))).unwrap()
    }

    fn server<'a>(agent: &'a str, url: &'a str) -> Host<'a> {
        Host { agent, url: Some(url), gpus: 0 }
    }

    #[test]
    fn the_most_specific_price_applies() {
        let prices = prices(&[
            ("a", 1.0),
            ("a/gpu", 2.0),
            ("HTTP://127.0.0.1:80", 3.0),
            ("http://127.0.0.1/big/?tier=1", 5.0),
            ("b/http://127.0.0.1", 6.0),
        ]);
        assert_eq!(prices.of(Host { agent: "a", url: None, gpus: 0 }), Some(1.0));
        assert_eq!(prices.of(Host { agent: "a", url: None, gpus: 4 }), Some(8.0));
        assert_eq!(prices.of(Host { agent: "b", url: None, gpus: 4 }), None);
        assert_eq!(prices.of(server("a", "http://127.0.0.1/v1")), Some(3.0));
        assert_eq!(prices.of(server("a", "http://127.0.0.1/big/v1")), Some(5.0));
        assert_eq!(prices.of(server("a", "http://127.0.0.1/bigger/v1")), Some(3.0));
        assert_eq!(prices.of(server("b", "http://127.0.0.1/big/v1")), Some(6.0));
        assert_eq!(prices.of(server("a", "http://127.0.0.1:8000/v1")), Some(1.0));
    }

    #[test]
    fn an_agent_s_stored_price_is_not_that_of_a_server_elsewhere() {
        let prices = prices(&[("laptop", 0.1)]);
        assert_eq!(prices.stored_for(server("laptop", "http://localhost:8000/v1")), Some(0.1));
        assert_eq!(prices.stored_for(server("laptop", "http://gpu.example/v1")), None);
    }

    #[test]
    fn a_price_that_applies_to_nothing_gets_a_suggestion() {
        let hosts = [server("a", "http://gpu.example:8000/v1")];
        assert_eq!(
            prices(&[("a/gpu", 1.0), ("http://gpu.example:8000", 1.0)]).check_used(&hosts),
            Ok(())
        );
        let error = prices(&[("http://gpu.example:800", 1.0)]).check_used(&hosts).unwrap_err();
        assert!(error.0.ends_with("did you mean `http://gpu.example:8000/v1`?"), "{error}");
    }

    proptest! {
        #![proptest_config(fixtures::seeded())]

        #[test]
        fn a_target_reads_back_as_itself(text in "([a-c /]|gpu|http://|:80|\\?|%){0,8}") {
            if let Ok(target) = text.parse::<Target>() {
                prop_assert_eq!(target.to_string().parse(), Ok(target));
            }
        }
    }
}
