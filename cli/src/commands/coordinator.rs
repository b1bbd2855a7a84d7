//! `regatta coordinator`: serves a fleet.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use regatta_agent::EngineCatalog;
use regatta_coordinator::{
    Certificate, Config, Coordinator, DEFAULT_QUOTA_BYTES, FleetSettings, ServerIdentity, Webhook,
};
use regatta_shared::{
    base::text::{Invalid, shell_word},
    fleet::token::Role,
    schedule::parse_period,
};
use regatta_sources::{Cache, hosts::AllowedHosts};
use tokio::net::{TcpListener, lookup_host};

use crate::{places, render, signals};

const GIB: f64 = (1u64 << 30) as f64;
/// The first token is printed and may end up in a service's log, so it expires after a day.
const FIRST_TOKEN_LIFETIME: Duration = Duration::from_secs(86_400);
/// Each connected agent uses one file descriptor.
const MAX_OPEN_FILES: u64 = 16_384;

#[derive(clap::Args)]
#[command(
    after_help = "Example: regatta coordinator --listen 0.0.0.0:7411 --database-url postgres://regatta@db/regatta"
)]
pub(super) struct Args {
    /// The address to serve on
    #[arg(long, default_value = "127.0.0.1:7411", value_name = "HOST:PORT")]
    listen: String,
    /// The disk space that stored prompts, inputs and models may use
    #[arg(long, default_value_t = DEFAULT_QUOTA_BYTES as f64 / GIB, value_name = "GIB")]
    quota_gib: f64,
    /// The folder for prompts, inputs and models. A fleet's coordinators must share it. By default in REGATTA_HOME
    #[arg(long, env = "REGATTA_ARTIFACTS", value_name = "FOLDER")]
    artifacts: Option<PathBuf>,
    /// Drop the raw samples of runs that are older than this, such as 90d, and keep their figures
    #[arg(long, value_name = "TIME", value_parser = super::lifetime::parse)]
    keep_samples: Option<Duration>,
    /// A PEM certificate chain to serve instead of a certificate from the built-in CA
    #[arg(long, requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The private key for --tls-cert
    #[arg(long, requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    fleet: FleetFlags,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Args)]
struct FleetFlags {
    /// Post each alert as JSON to this URL, such as a Slack webhook. The variable keeps it out of `ps`
    #[arg(long, env = "REGATTA_NOTIFY", hide_env_values = true, value_name = "URL")]
    notify: Option<String>,
    /// Raise an alert when an agent has been offline for this long
    #[arg(long, default_value = "10m", value_name = "TIME", value_parser = parse_period)]
    gone_after: u64,
    /// Let the coordinator look up a plan's `ref` in this git repository. A final * matches any suffix
    #[arg(long = "allow-source", value_name = "URL")]
    sources: Vec<String>,
    /// Let the coordinator follow a redirect from the Hub, or its mirror, to this host
    #[arg(long = "allow-redirect", value_name = "HOST[:PORT]")]
    redirects: Vec<String>,
}

impl FleetFlags {
    /// The URL is read here, because an error from clap would print it.
    fn settings(self) -> anyhow::Result<FleetSettings> {
        let Self { notify, gone_after, sources, redirects } = self;
        let url = notify.filter(|url| !url.is_empty());
        Ok(FleetSettings {
            webhook: url.as_deref().map(Webhook::new).transpose()?,
            gone_after: Some(Duration::from_secs(gone_after)),
            allowed_hosts: AllowedHosts { sources, redirects },
        })
    }
}

#[derive(clap::Args)]
pub(super) struct Database {
    /// A PostgreSQL URL. By default, SQLite in REGATTA_HOME is used
    #[arg(long, env = "REGATTA_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
}

impl Database {
    pub(super) fn is_named(&self) -> bool {
        self.database_url.as_ref().is_some_and(|url| !url.is_empty())
    }

    pub(super) async fn open(
        self,
        artifacts: Option<PathBuf>,
        quota_bytes: u64,
    ) -> anyhow::Result<Coordinator> {
        let database_url = self.database_url.filter(|url| !url.is_empty());
        Coordinator::open(Config { home: places::home()?, database_url, artifacts, quota_bytes })
            .await
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let Args { listen, quota_gib, artifacts, keep_samples, tls_cert, tls_key, fleet, database } =
        args;
    let settings = fleet.settings()?;
    if quota_gib.is_nan() || quota_gib <= 0.0 {
        return Err(Invalid::new("--quota-gib must be above 0").into());
    }
    let addresses = lookup_host(&listen)
        .await
        .map_err(|error| Invalid(format!("--listen {listen} is not HOST:PORT: {error}")))?;
    let addresses: Vec<_> = addresses.collect();
    let coordinator = database.open(artifacts, (quota_gib * GIB) as u64).await?;
    let coordinator = coordinator.keeping_samples_for(keep_samples).with_fleet_settings(settings);
    let listener = TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("cannot listen on {listen}"))?;
    let address = listener.local_addr()?;
    let host = listen.rsplit_once(':').map_or("", |(host, _)| host);
    let certificate = match (tls_cert, tls_key) {
        (Some(chain), Some(key)) => Certificate::Own(ServerIdentity {
            chain_pem: read_file(&chain)?,
            key_pem: read_file(&key)?,
        }),
        _ => {
            let host = host.trim_matches(['[', ']']).to_owned();
            Certificate::BuiltIn { hosts: vec![host, regatta_host::hostname()] }
        }
    };
    regatta_host::socket::allow_open_files(MAX_OPEN_FILES)?;
    let [stop] = signals::stages()?;
    // A coordinator that runs as a service may have no folder to write to but its home.
    let catalog = EngineCatalog::new(Cache::open(&places::home()?.join("catalog"))?);
    let server = coordinator.clone().serve(listener, certificate, Arc::new(catalog)).await?;
    if coordinator.tokens().await?.is_empty() {
        let host =
            if address.ip().is_unspecified() { regatta_host::hostname() } else { host.to_owned() };
        print_join_command(&coordinator, &format!("{host}:{}", address.port())).await?;
    }
    tracing::info!("listening on {address}");
    stop.run_until_cancelled(server).await.unwrap_or(Ok(()))
}

/// Creates the fleet's first token, and prints the command that makes a machine an agent.
async fn print_join_command(coordinator: &Coordinator, address: &str) -> anyhow::Result<()> {
    let token = coordinator
        .create_token(Role::Agent, Some("first-start"), Some(FIRST_TOKEN_LIFETIME))
        .await?;
    render::note(
        "To add a machine, run this on it within a day (`agent install` sets up a service instead):",
    );
    render::print(&format!(
        "REGATTA_TOKEN={} regatta agent --coordinator {}",
        token.reveal(),
        shell_word(address)
    ))
}

fn read_file(path: &Path) -> Result<Vec<u8>, Invalid> {
    std::fs::read(path).map_err(|error| Invalid(format!("cannot read {}: {error}", path.display())))
}
