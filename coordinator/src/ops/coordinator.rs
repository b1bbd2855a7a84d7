//! The handle that every operation starts from.

use std::{path::PathBuf, sync::Arc, time::Duration};

use regatta_shared::{
    fleet::token::{Role, Token, TokenInfo},
    study::Abort,
};

use super::{
    artifacts::Artifacts, authority::Authority, fleet_settings::FleetSettings,
    folder::create_folder, heartbeats::Heartbeats, links::Links, revocation::Revocations,
    turns::Turns,
};
use crate::{random, store::Store};

pub const DEFAULT_QUOTA_BYTES: u64 = 200 << 30;
/// The default folder of the artifacts, within the home.
const ARTIFACTS: &str = "artifacts";

pub struct Config {
    /// The folder for the SQLite database and the artifacts, unless the next two fields are set.
    pub home: PathBuf,
    pub database_url: Option<String>,
    pub artifacts: Option<PathBuf>,
    pub quota_bytes: u64,
}

#[derive(Clone)]
pub struct Coordinator {
    pub(crate) home: PathBuf,
    pub(crate) store: Store,
    pub(crate) artifacts: Artifacts,
    pub(crate) links: Links,
    pub(super) heartbeats: Heartbeats,
    pub(super) turns: Arc<Turns>,
    pub(crate) revocations: Revocations,
    /// In local mode, the agent on this machine. It reads model files in place.
    pub(crate) local_agent: Option<String>,
    /// How long raw samples are kept. By default, for ever.
    pub(crate) keep_samples: Option<Duration>,
    pub(crate) fleet_settings: Arc<FleetSettings>,
}

impl Coordinator {
    /// Opens the store and brings its schema up to date.
    pub async fn open(config: Config) -> anyhow::Result<Self> {
        let Config { home, database_url, artifacts, quota_bytes } = config;
        create_folder(&home)?;
        let store = Store::open(database_url.as_deref(), &home).await?;
        let artifacts =
            Artifacts::open(artifacts.unwrap_or(home.join(ARTIFACTS)), quota_bytes, store.clone())?;
        Ok(Self::new(home, store, artifacts))
    }

    /// Opens the SQLite store of a home that cannot be written. Every call that writes fails.
    pub async fn open_read_only(home: PathBuf) -> anyhow::Result<Self> {
        let store = Store::open_read_only(&home).await?;
        let artifacts = Artifacts::new(home.join(ARTIFACTS), DEFAULT_QUOTA_BYTES, store.clone());
        Ok(Self::new(home, store, artifacts))
    }

    fn new(home: PathBuf, store: Store, artifacts: Artifacts) -> Self {
        Self {
            home,
            heartbeats: Heartbeats::new(store.clone()),
            store,
            artifacts,
            links: Links::default(),
            turns: Arc::default(),
            revocations: Revocations::default(),
            local_agent: None,
            keep_samples: None,
            fleet_settings: Arc::default(),
        }
    }

    /// Has the coordinator drop the raw samples of runs that ended longer ago than `age`.
    pub fn keeping_samples_for(self, age: Option<Duration>) -> Self {
        Self { keep_samples: age, ..self }
    }

    pub fn with_fleet_settings(self, settings: FleetSettings) -> Self {
        Self { fleet_settings: Arc::new(settings), ..self }
    }

    pub async fn create_token(
        &self,
        role: Role,
        name: Option<&str>,
        lifetime: Option<Duration>,
    ) -> anyhow::Result<Token> {
        let authority = Authority::open(&self.store).await?;
        self.create_ca_file(&authority)?;
        let token = Token::new(authority.fingerprint(), random::bytes());
        self.store.add_token(token.hash(), role, name, lifetime).await?;
        Ok(token)
    }

    pub async fn tokens(&self) -> anyhow::Result<Vec<TokenInfo>> {
        Ok(self.store.tokens().await?)
    }

    /// Ends the runs and studies that a local agent left open. The caller must know that the
    /// agent's process has ended.
    pub async fn forget_local_work(&self, agent: &str) -> anyhow::Result<()> {
        // The studies come first, or each would answer its failed run by queueing another.
        let killed = Abort::Failed(
            "the command that ran the study was killed, or its disk failed".to_owned(),
        );
        for study in self.store.open_studies_of(agent).await? {
            self.store.request_abort(&study, &killed).await?;
        }
        let reason = "the command that ran it was killed, or its disk failed; `regatta retry` runs \
                      what is missing";
        self.store.abandon(agent, reason).await?;
        Ok(self.advance_studies().await?)
    }
}
