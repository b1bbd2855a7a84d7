//! Serves the API: to a fleet over TLS, or within this process.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use axum::middleware;
use futures_util::StreamExt as _;
use regatta_proto::v1::{
    plan_service_server::PlanServiceServer, schedule_service_server::ScheduleServiceServer,
};
use regatta_sources::catalog::Catalog;
use tokio::{io::DuplexStream, net::TcpListener, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming};
use tonic_web::GrpcWebLayer;

use super::{auth::Authenticator, metrics, old_clients, routes, web};
use crate::{
    background,
    ops::{
        Coordinator,
        authority::{Authority, ServerIdentity},
        freeze::PlanFreezer,
        schedules::Scheduler,
    },
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// HTTP/2 pings detect clients that have gone. Agents also send heartbeats.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const MAX_STREAMS_PER_CONNECTION: u32 = 128;

/// The coordinator's TLS certificate.
pub enum Certificate {
    /// Issued by the built-in CA for these host names, which clients such as `grpcurl` check.
    BuiltIn {
        hosts: Vec<String>,
    },
    Own(ServerIdentity),
}

impl Coordinator {
    /// Serves a fleet until dropped, with TLS and a token on every call.
    pub async fn serve(
        self,
        listener: TcpListener,
        certificate: Certificate,
        catalog: Arc<dyn Catalog>,
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
        let authority = Authority::open(&self.store).await?;
        let ca_file = self.hold_ca_file(&authority)?;
        let identity = match certificate {
            Certificate::BuiltIn { hosts } => authority.issue(&hosts)?,
            Certificate::Own(identity) => identity,
        };
        let identity = Identity::from_pem(identity.chain_pem, identity.key_pem);
        let tls = ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT);
        let (router, loops) = self.fleet_service(catalog)?;
        let server = Server::builder()
            .tls_config(tls)
            .context("cannot use the certificate and its key")?
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .add_routes(router.into())
            .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
        Ok(async move {
            let _ca_file = ca_file;
            tokio::select! {
                ended = server => ended.context("the server stopped"),
                () = loops => Ok(()),
            }
        })
    }

    /// Returns a fleet's API and pages, with a token on every call, and the loops that must run
    /// beside them. The loops never end.
    pub fn fleet_service(
        self,
        catalog: Arc<dyn Catalog>,
    ) -> anyhow::Result<(axum::Router, impl Future<Output = ()> + Send + use<>)> {
        let authenticator = Authenticator::new(self.clone());
        let scheduler = Scheduler::new(self.clone(), catalog.clone());
        let calls = routes(&self)?
            .add_service(ScheduleServiceServer::new(scheduler.clone()))
            .add_service(PlanServiceServer::new(PlanFreezer::new(self.clone(), catalog)))
            .into_axum_router()
            .layer(middleware::from_fn(old_clients::downgrade_replies));
        let calls = authenticator.guard(calls).layer(GrpcWebLayer::new());
        let metrics =
            authenticator.guard(axum::Router::new().route("/metrics", metrics::route(&self)));
        let router = web::pages().merge(metrics.reset_fallback()).fallback_service(calls);
        let loops = async move {
            background::run_for_fleet(&scheduler).await;
        };
        Ok((router, Box::pin(loops)))
    }

    /// Serves the same services within this process, over each stream that is sent to it.
    pub fn serve_locally(mut self, agent: &str) -> anyhow::Result<mpsc::Sender<DuplexStream>> {
        let streams = self.serve_local_agent(agent)?;
        self.local_agent = Some(agent.to_owned());
        tokio::spawn(async move { background::run(&self).await });
        Ok(streams)
    }

    /// Serves one more agent of this process, until the sender is dropped. It starts no background
    /// loop, so [`serve_locally`](Self::serve_locally) must be called too.
    pub fn serve_local_agent(&self, agent: &str) -> anyhow::Result<mpsc::Sender<DuplexStream>> {
        let mut coordinator = self.clone();
        coordinator.local_agent = Some(agent.to_owned());
        let (streams, incoming) = mpsc::channel(4);
        let incoming = ReceiverStream::new(incoming).map(Ok::<_, std::io::Error>);
        tokio::spawn(
            Server::builder().add_routes(routes(&coordinator)?).serve_with_incoming(incoming),
        );
        Ok(streams)
    }
}
