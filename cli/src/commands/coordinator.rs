use anyhow::Context as _;
use regatta_coordinator::{Config, Coordinator, DEFAULT_QUOTA_BYTES};
use regatta_shared::text::Invalid;
use tokio::net::{TcpListener, lookup_host};

use crate::{places, signals};

const GIB: f64 = (1u64 << 30) as f64;

#[derive(clap::Args)]
#[command(
    after_help = "Example: regatta coordinator --listen 0.0.0.0:7411 --database-url postgres://regatta@db/regatta"
)]
pub(super) struct Args {
    /// The address to serve on
    #[arg(long, default_value = "127.0.0.1:7411", value_name = "HOST:PORT")]
    listen: String,
    /// How much of the disk prompts, inputs and models may take
    #[arg(long, default_value_t = DEFAULT_QUOTA_BYTES as f64 / GIB, value_name = "GIB")]
    quota_gib: f64,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Args)]
pub(super) struct Database {
    /// PostgreSQL. Without it, SQLite in REGATTA_HOME
    #[arg(long, env = "REGATTA_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
}

impl Database {
    pub(super) async fn open(self, quota_bytes: u64) -> anyhow::Result<Coordinator> {
        let database_url = self.database_url.filter(|url| !url.is_empty());
        Coordinator::open(Config { home: places::home()?, database_url, quota_bytes }).await
    }
}

pub(super) async fn run(Args { listen, quota_gib, database }: Args) -> anyhow::Result<()> {
    if quota_gib.is_nan() || quota_gib <= 0.0 {
        return Err(Invalid::new("--quota-gib must be above 0").into());
    }
    let addresses = lookup_host(&listen)
        .await
        .map_err(|error| Invalid(format!("--listen {listen} is not HOST:PORT: {error}")))?;
    let addresses: Vec<_> = addresses.collect();
    let coordinator = database.open((quota_gib * GIB) as u64).await?;
    let listener = TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("cannot listen on {listen}"))?;
    let address = listener.local_addr()?;
    let host = listen.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
    let names = [host.to_owned(), regatta_host::hostname()];
    let (stop, serve) = (signals::stop_requested()?, coordinator.serve(listener, &names)?);
    tracing::info!("listening on {address}");
    stop.run_until_cancelled(serve).await.unwrap_or(Ok(()))
}
