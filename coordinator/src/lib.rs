//! The coordinator: gRPC services over a store that holds all shared state.
//!
//! It keeps nothing in memory that a restart would lose, and it never starts an engine.

mod artifacts;
mod auth;
mod authority;
mod error;
mod service;
mod store;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context as _;
use futures_util::StreamExt as _;
use regatta_shared::token::{Role, Token};
use tokio::{io::DuplexStream, net::TcpListener, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Server, ServerTlsConfig, server::TcpIncoming};

use crate::{artifacts::Artifacts, authority::Authority, store::Store};

pub const DEFAULT_QUOTA_BYTES: u64 = 200 << 30;
/// How long an agent may be silent before its jobs fail: enough for a reboot.
const OFFLINE_WAIT: Duration = Duration::from_secs(600);
const SWEEP_EVERY: Duration = Duration::from_secs(10);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds clients that vanished. Agents have heartbeats of their own.
const PING_EVERY: Duration = Duration::from_secs(30);

pub struct Config {
    /// Holds the CA and the artifacts, and the database if there is no URL.
    pub home: PathBuf,
    pub database_url: Option<String>,
    pub quota_bytes: u64,
}

#[derive(Clone)]
pub struct Coordinator {
    home: PathBuf,
    store: Store,
    artifacts: Artifacts,
    /// In local mode, the one agent that runs may use. It reads model files where they are.
    local_agent: Option<String>,
}

impl Coordinator {
    /// Opens the store and brings its schema up to date.
    pub async fn open(config: Config) -> anyhow::Result<Self> {
        let Config { home, database_url, quota_bytes } = config;
        create_folder(&home)?;
        let store = Store::open(database_url.as_deref(), &home).await?;
        let artifacts = Artifacts::open(home.join("artifacts"), quota_bytes, store.clone())?;
        Ok(Self { home, store, artifacts, local_agent: None })
    }

    pub async fn create_token(&self, role: Role) -> anyhow::Result<Token> {
        let token = Token::new(Authority::open(&self.home)?.fingerprint(), random());
        self.store.add_token(token.hash(), role).await?;
        Ok(token)
    }

    /// Serves a fleet until dropped, with TLS and a token on every call. `names` are the hosts
    /// that clients which check names, such as `grpcurl`, may dial.
    pub fn serve(
        self,
        listener: TcpListener,
        names: &[String],
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
        let identity = Authority::open(&self.home)?.issue(names)?;
        let tls = ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT);
        let routes = auth::guard(service::routes(&self)?, self.store.clone());
        let server = Server::builder()
            .tls_config(tls)?
            .http2_keepalive_interval(Some(PING_EVERY))
            .add_routes(routes)
            .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
        Ok(async move {
            tokio::select! {
                ended = server => ended.context("the server stopped"),
                never = self.sweep() => never,
            }
        })
    }

    /// Serves the same services within this process, over each stream that is sent to it.
    pub fn serve_locally(mut self, agent: &str) -> anyhow::Result<mpsc::Sender<DuplexStream>> {
        self.local_agent = Some(agent.to_owned());
        let (streams, incoming) = mpsc::channel(4);
        let incoming = ReceiverStream::new(incoming).map(Ok::<_, std::io::Error>);
        let routes = service::routes(&self)?;
        tokio::spawn(Server::builder().add_routes(routes).serve_with_incoming(incoming));
        Ok(streams)
    }

    /// Ends what an agent left behind when its process died. The caller knows that it has.
    pub async fn forget_local_work(&self, agent: &str) -> anyhow::Result<()> {
        Ok(self.store.abandon(agent, "the command that ran it was killed").await?)
    }

    async fn sweep(&self) -> ! {
        loop {
            if let Err(error) = self.store.give_up_on_silent_agents(OFFLINE_WAIT).await {
                tracing::warn!("cannot check on silent agents: {error}");
            }
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }
}

fn create_folder(folder: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder).with_context(|| {
        format!("cannot create {}; set REGATTA_HOME to a folder you can write to", folder.display())
    })
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system provides random numbers");
    bytes
}
