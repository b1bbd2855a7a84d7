//! Keeps one agent running for each attached phone, as phones come and go.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::future::join_all;
use regatta_host::android::{Listed, State};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::executor::{Adb, NO_PHONE, Phone};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Runs `serve` for each phone that is or becomes attached, and again when a phone comes back. Once
/// `stop` is cancelled, this starts no more and returns when all of them have ended.
pub async fn serve_phones<F>(adb: Adb, stop: CancellationToken, serve: impl Fn(Phone) -> F)
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let mut roster = Roster::default();
    while let Some(phones) = stop.run_until_cancelled(roster.arrivals(&adb)).await {
        for phone in phones {
            let name = phone.name().to_owned();
            let agent = serve(phone.clone());
            let task = tokio::spawn(async move {
                if let Err(error) = agent.await {
                    tracing::warn!(
                        "the phone {name} has no agent until it is plugged in again: {error:#}"
                    );
                }
            });
            roster.agents.insert(phone.name().to_owned(), (phone, task));
        }
        stop.run_until_cancelled(tokio::time::sleep(POLL_INTERVAL)).await;
    }
    join_all(roster.agents.into_values().map(|(_, task)| task)).await;
}

#[derive(Default)]
struct Roster {
    /// The phone at each of adb's connections that has answered a probe.
    connections: BTreeMap<u64, Phone>,
    /// By the phone's name, because a phone on both USB and Wi-Fi gets only one agent.
    agents: BTreeMap<String, (Phone, JoinHandle<()>)>,
    /// The problems of the last poll, so that each is logged only when it appears.
    problems: BTreeSet<String>,
}

impl Roster {
    /// Forgets the phones that have gone, and returns those that need an agent.
    async fn arrivals(&mut self, adb: &Adb) -> Vec<Phone> {
        let listing = match adb.list().await {
            Ok(listing) => listing,
            Err(error) => {
                self.report(BTreeSet::from([format!("{error:#}")]));
                return Vec::new();
            }
        };
        self.forget_missing(&listing);

        let is_known = |id| self.connections.contains_key(&id);
        let new: Vec<_> =
            listing.iter().filter(|listed| !listed.transport.is_some_and(is_known)).collect();
        let mut probes = Vec::new();
        for listed in &new {
            probes.push(adb.open(listed));
        }
        let mut problems = BTreeSet::from_iter(listing.is_empty().then(|| NO_PHONE.to_owned()));
        for (opened, listed) in join_all(probes).await.into_iter().zip(new) {
            match opened {
                Ok(phone) => self.connections.extend(listed.transport.map(|id| (id, phone))),
                Err(error) => problems.extend([format!("{error:#}")]),
            }
        }
        self.report(problems);

        let mut names: BTreeSet<_> = self.agents.keys().map(String::as_str).collect();
        self.connections.values().filter(|&phone| names.insert(phone.name())).cloned().collect()
    }

    fn forget_missing(&mut self, listing: &[Listed]) {
        self.connections.retain(|id, phone| {
            let is_it =
                |listed: &Listed| listed.transport == Some(*id) && listed.state == State::Ready;
            if !listing.iter().any(is_it) {
                phone.mark_lost();
            }
            !phone.is_lost()
        });
        self.agents.retain(|name, (phone, task)| {
            let has_gone = phone.is_lost() && task.is_finished();
            if has_gone {
                tracing::warn!(
                    "the phone {name} has gone; its jobs wait until it is plugged in again"
                );
            }
            !has_gone
        });
    }

    fn report(&mut self, problems: BTreeSet<String>) {
        for problem in problems.difference(&self.problems) {
            tracing::warn!("{problem}");
        }
        self.problems = problems;
    }
}
