//! Runs a real coordinator on the simulated network and database.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::bail;
use async_trait::async_trait;
use axum::{
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    http,
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use regatta_coordinator::{Config, Coordinator, DEFAULT_QUOTA_BYTES};
use regatta_shared::spec::engine_kind::{EngineKind, PrivateKind};
use regatta_sources::catalog::{Catalog, PackageVersion};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tower::ServiceExt as _;

use crate::network::Network;

/// The calls that an agent repeats until they are acknowledged.
const REPORTS: [&str; 2] = ["/UploadSamples", "/FinishAttempt"];
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// A call that carries samples or an outcome.
pub(crate) type Report = http::Request<Bytes>;
/// Every report that has reached a coordinator, oldest first.
pub(crate) type Reports = Arc<Mutex<Vec<Report>>>;

pub(crate) async fn open(home: PathBuf) -> anyhow::Result<Coordinator> {
    let quota_bytes = DEFAULT_QUOTA_BYTES;
    Coordinator::open(Config { home, database_url: None, artifacts: None, quota_bytes }).await
}

/// Serves the fleet, and also each of `duplicates`, as a proxy that repeats calls would send them.
/// Fails only if the coordinator cannot start.
pub(crate) async fn serve(
    name: &'static str,
    home: PathBuf,
    network: Arc<Network>,
    reports: Reports,
    mut duplicates: mpsc::UnboundedReceiver<Report>,
) -> anyhow::Result<()> {
    let (router, loops) = open(home).await?.fleet_service(Arc::new(NoCatalog))?;
    tokio::spawn(loops);
    let recorded = router.clone().layer(from_fn_with_state(reports, record));
    let server = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .add_routes(recorded.into())
        .serve_with_incoming(UnboundedReceiverStream::new(network.listen(name)));
    tokio::spawn(server);
    while let Some(report) = duplicates.recv().await {
        tokio::spawn(router.clone().oneshot(report.map(Body::from)));
    }
    Ok(())
}

async fn record(State(reports): State<Reports>, request: Request, next: Next) -> Response {
    if !REPORTS.iter().any(|method| request.uri().path().ends_with(method)) {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        return tonic::Status::cancelled("the call was cut off").into_http();
    };
    let report = Report::from_parts(head, body);
    reports.lock().unwrap().push(report.clone());
    next.run(report.map(Body::from)).await
}

/// The simulation submits frozen plans, so nothing is ever looked up.
struct NoCatalog;

#[async_trait]
impl Catalog for NoCatalog {
    fn kinds(&self) -> Vec<EngineKind> {
        Vec::new()
    }

    async fn find(&self, kind: PrivateKind, _: &str) -> anyhow::Result<PackageVersion> {
        bail!("there is no package {}", kind.package)
    }
}
