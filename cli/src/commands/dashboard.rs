//! `regatta dashboard`: serves the dashboard on loopback.

use anyhow::{Context as _, ensure};
use regatta_proto::v1;
use regatta_shared::base::text::Invalid;
use tokio::net::{TcpListener, lookup_host};

use crate::{
    dashboard, render,
    session::{Fleet, Session},
    signals,
};

#[derive(clap::Args)]
#[command(
    after_help = "The first line of output is the URL to open. The key in the URL works until the command ends.

Examples:
  regatta dashboard
  regatta dashboard --coordinator lab:7411 --token TOKEN"
)]
pub(super) struct Args {
    /// A loopback address. By default any free port
    #[arg(long, default_value = "127.0.0.1:0", value_name = "HOST:PORT")]
    listen: String,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(Args { listen, fleet }: Args) -> anyhow::Result<()> {
    let addresses = lookup_host(&listen)
        .await
        .map_err(|error| Invalid(format!("--listen {listen} is not HOST:PORT: {error}")))?;
    let addresses: Vec<_> = addresses.collect();
    ensure!(
        addresses.iter().all(|address| address.ip().is_loopback()),
        Invalid::new(
            "the dashboard has no TLS, so it serves only loopback; from another machine, use \
             `ssh -L` or the coordinator's own address"
        )
    );
    let session = Session::open(&fleet).await?;
    // One call now reports a wrong token or address in the terminal, not in the browser.
    session
        .call(session.runs().list_runs(v1::ListRunsRequest { page_size: 1, ..Default::default() }))
        .await?;
    let listener = TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("cannot listen on {listen}"))?;
    let [stop] = signals::stages()?;
    let mut key = [0; 24];
    getrandom::fill(&mut key).map_err(anyhow::Error::msg)?;
    let key = hex::encode(key);
    // A browser never sends a URL's fragment, so the key reaches no log.
    render::print(&format!("http://{}/#token={key}", listener.local_addr()?))?;
    render::note("Open that URL in a browser. Ctrl-C stops the dashboard.");
    dashboard::serve(session, listener, &key, &stop).await;
    Ok(())
}
