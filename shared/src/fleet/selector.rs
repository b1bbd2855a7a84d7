//! Chooses agents by name, label or probed fact.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::{
    base::text::{self, Invalid},
    fleet::agent::{Agent, AgentStatus, check_word},
};

const GIB: f64 = (1u64 << 30) as f64;
const NUMERIC_FACTS: [&str; 5] = ["android", "cores", "gpus", "memory_gib", "vram_gib"];

/// A name, or conditions joined by commas that must all hold: `site=lab,gpu=h100,vram_gib>=40`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Selector {
    text: String,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
enum Condition {
    Name(String),
    Is(String, String),
    AtLeast(String, f64),
    AtMost(String, f64),
}

/// Returns the agents that match any selector, or all available agents if there is no selector. An
/// offline or paused agent is selected only by its name, and its jobs then wait for it.
pub fn select<'a>(
    selectors: &[Selector],
    fleet: &'a [AgentStatus],
) -> Result<Vec<&'a Agent>, Invalid> {
    let online = || fleet.iter().filter(|status| status.is_available()).map(|status| &status.agent);
    if selectors.is_empty() {
        let all: Vec<_> = online().collect();
        if all.is_empty() {
            return Err(Invalid::new("no agent is online; start one with `regatta agent`"));
        }
        return Ok(all);
    }
    // Keep the plan's order, because a workload's first result is the baseline of its comparison.
    let mut chosen = Vec::new();
    let mut chosen_names = BTreeSet::new();
    let by_name: BTreeMap<_, _> =
        fleet.iter().map(|status| (status.agent.name.as_str(), status)).collect();
    for selector in selectors {
        let mut picked = match selector.name() {
            Some(name) => Vec::from_iter(by_name.get(name).copied()),
            None => Vec::from_iter(fleet),
        };
        picked.retain(|status| selector.selects(status));
        if picked.is_empty() {
            let names: Vec<_> = online().take(20).map(|agent| agent.name.as_str()).collect();
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            return Err(Invalid(format!("no agent matches `{selector}` (online: {names})")));
        }
        let agents = picked.into_iter().map(|status| &status.agent);
        chosen.extend(agents.filter(|&agent| chosen_names.insert(&agent.name)));
    }
    Ok(chosen)
}

impl Selector {
    /// The agent's name, if the selector has one.
    pub fn name(&self) -> Option<&str> {
        self.conditions.iter().find_map(|condition| match condition {
            Condition::Name(name) => Some(name.as_str()),
            _ => None,
        })
    }

    fn selects(&self, status: &AgentStatus) -> bool {
        (status.is_available() || self.name().is_some()) && self.matches(&status.agent)
    }

    pub fn matches(&self, agent: &Agent) -> bool {
        self.conditions.iter().all(|condition| condition.holds(agent))
    }
}

impl Condition {
    fn holds(&self, agent: &Agent) -> bool {
        match self {
            Self::Name(name) => agent.name == *name,
            Self::AtLeast(key, bound) => {
                numeric_fact(agent, key).is_some_and(|value| value >= *bound)
            }
            Self::AtMost(key, bound) => {
                numeric_fact(agent, key).is_some_and(|value| value <= *bound)
            }
            Self::Is(key, wanted) => match agent.labels.get(key) {
                Some(label) => label.eq_ignore_ascii_case(wanted),
                None => has_fact(agent, key, &wanted.to_lowercase()),
            },
        }
    }
}

fn has_fact(agent: &Agent, key: &str, wanted: &str) -> bool {
    let hardware = &agent.hardware;
    let mentions = |text: &str| text.to_lowercase().contains(wanted);
    match (key, wanted) {
        ("os", _) => hardware.os == wanted,
        ("arch", _) => hardware.arch == wanted,
        ("cpu", _) => hardware.cpu.model.as_deref().is_some_and(mentions),
        ("cpu_feature", _) => hardware.cpu.features.iter().any(|feature| feature == wanted),
        ("phone", "none") => hardware.phone.is_none(),
        ("phone", "any") => hardware.phone.is_some(),
        ("phone", _) => hardware.phone.as_ref().is_some_and(|phone| mentions(&phone.name())),
        ("gpu", "none") => hardware.gpus().count() == 0,
        ("gpu", "any") => hardware.gpus().count() > 0,
        ("gpu", _) => hardware.gpus().any(|gpu| mentions(&gpu.name) || mentions(&gpu.vendor)),
        _ => numeric_fact(agent, key).is_some_and(|value| wanted.parse() == Ok(value)),
    }
}

/// The value of a numeric fact. Sizes are rounded to whole GiB, because an "80 GB" card reports
/// 79.6 GiB.
fn numeric_fact(agent: &Agent, key: &str) -> Option<f64> {
    let hardware = &agent.hardware;
    let gib = |bytes: u64| (bytes as f64 / GIB).round();
    match key {
        "android" => {
            let version = hardware.os_version.as_ref()?.strip_prefix("Android ")?;
            version.split('.').next()?.parse().ok()
        }
        "cores" => Some(hardware.cpu.logical_cores.into()),
        "gpus" => Some(hardware.gpus().count() as f64),
        "memory_gib" => hardware.memory.total_bytes.map(gib),
        "vram_gib" => hardware.gpus().filter_map(|gpu| gpu.memory_bytes).max().map(gib),
        _ => None,
    }
}

impl FromStr for Condition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Some((key, value)) = text.split_once('=') else {
            if text.contains(['<', '>']) {
                return Err(Invalid::new("amounts are compared with >= or <="));
            }
            return check_word(text.trim()).map(|()| Self::Name(text.trim().to_owned()));
        };
        let bound = |key: &str| {
            let key = NUMERIC_FACTS[text::one_of(key, &NUMERIC_FACTS)?].to_owned();
            let number = value.trim().parse().ok().filter(|n: &f64| n.is_finite());
            Ok((key, number.ok_or_else(|| Invalid(format!("`{value}` is not a plain number")))?))
        };
        if let Some(key) = key.strip_suffix('>') {
            bound(key).map(|(key, number)| Self::AtLeast(key, number))
        } else if let Some(key) = key.strip_suffix('<') {
            bound(key).map(|(key, number)| Self::AtMost(key, number))
        } else if value.trim().is_empty() {
            Err(Invalid(format!("`{text}` needs a value after the =")))
        } else {
            check_word(key.trim()).map(|()| Self::Is(key.trim().into(), value.trim().into()))
        }
    }
}

impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let conditions: Vec<_> = text.split(',').map(str::parse).collect::<Result<_, _>>()?;
        if conditions.iter().filter(|condition| matches!(condition, Condition::Name(_))).count() > 1
        {
            return Err(Invalid::new("a comma means \"and\"; list each agent's name by itself"));
        }
        Ok(Self { text: text.to_owned(), conditions })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        selector.text
    }
}

impl TryFrom<String> for Selector {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures, fleet::hardware::Accelerator};

    fn chosen(selectors: &[&str]) -> Result<String, Invalid> {
        let mut fleet = ["big", "small", "away"].map(|name| AgentStatus {
            agent: fixtures::agent(name),
            online: name != "away",
            last_seen_ms: 0,
            run: None,
            task: None,
            progress: None,
        });
        fleet[0].agent.hardware.accelerators.push(Accelerator {
            vendor: "nvidia".into(),
            name: "NVIDIA H100 80GB HBM3".into(),
            memory_bytes: Some(85_520_809_984),
            ..Accelerator::default()
        });
        for status in &mut fleet[1..] {
            status.agent.labels.insert("site".into(), "lab".into());
        }
        let selectors: Vec<_> =
            selectors.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        let names: Vec<_> =
            select(&selectors, &fleet)?.iter().map(|agent| agent.name.clone()).collect();
        Ok(names.join(" "))
    }

    #[test]
    fn agents_are_picked_by_name_label_or_fact() {
        for (selectors, expected) in [
            (&[][..], "big small"),
            (&["site=lab"], "small"),
            (&["away", "os=linux", "small"], "away big small"),
            (&["gpu=h100, vram_gib>=80"], "big"),
            (&["gpu=none,cores<=8"], "small"),
        ] {
            assert_eq!(chosen(selectors).unwrap(), expected);
        }
    }

    #[test]
    fn a_selector_that_picks_nothing_is_a_mistake() {
        let error = chosen(&["big", "smal"]).unwrap_err();
        assert_eq!(error.0, "no agent matches `smal` (online: big, small)");
        assert!(chosen(&["vram_gb>=8"]).unwrap_err().0.contains("did you mean `vram_gib`"));
    }
}
