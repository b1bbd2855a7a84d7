//! The gRPC handlers. Each turns a message into domain types, calls one operation and converts
//! the answer back.

mod agent;
mod alert;
mod artifact;
pub(crate) mod auth;
mod bisection;
mod capacity;
mod compare;
mod exchange;
mod fleet;
mod link;
mod metrics;
mod offline;
mod old_clients;
mod overview;
mod plan;
mod price;
mod relay;
mod result;
mod run;
mod schedule;
pub(crate) mod server;
mod share;
mod status;
mod study;
mod tuning;
pub mod web;

use std::time::Duration;

use futures_util::{StreamExt as _, TryStreamExt as _, stream::BoxStream};
use regatta_proto::v1::{
    self, agent_service_server::AgentServiceServer, alert_service_server::AlertServiceServer,
    artifact_service_server::ArtifactServiceServer,
    bisection_service_server::BisectionServiceServer,
    capacity_service_server::CapacityServiceServer, exchange_service_server::ExchangeServiceServer,
    fleet_service_server::FleetServiceServer, overview_service_server::OverviewServiceServer,
    price_service_server::PriceServiceServer, result_service_server::ResultServiceServer,
    run_service_server::RunServiceServer, share_service_server::ShareServiceServer,
    study_service_server::StudyServiceServer, tuning_service_server::TuningServiceServer,
};
use regatta_shared::{
    base::version::{VERSION, series},
    spec::run::RunSpec,
};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming, service::Routes};

use crate::{
    api::auth::Caller,
    error::{Error, invalid, read},
    ops::Coordinator,
};

/// How long a stream waits for a peer that neither sends nor reads.
const STALL: Duration = Duration::from_secs(120);
/// The results of one import come in one message. Most messages keep gRPC's limit of 4 MiB.
const MAX_IMPORT_BYTES: usize = 32 << 20;
/// Each of a sweep's 2,000 engines may list a release, which takes about 3 KiB.
const MAX_SPEC_BYTES: usize = 16 << 20;

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) fn routes(coordinator: &Coordinator) -> anyhow::Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(regatta_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(tonic_health::server::health_reporter().1)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(AgentServiceServer::new(coordinator.clone()))
        .add_service(AlertServiceServer::new(coordinator.clone()))
        .add_service(ArtifactServiceServer::new(coordinator.clone()))
        .add_service(
            ExchangeServiceServer::new(coordinator.clone())
                .max_decoding_message_size(MAX_IMPORT_BYTES),
        )
        .add_service(BisectionServiceServer::new(coordinator.clone()))
        .add_service(CapacityServiceServer::new(coordinator.clone()))
        .add_service(OverviewServiceServer::new(coordinator.clone()))
        .add_service(PriceServiceServer::new(coordinator.clone()))
        .add_service(ResultServiceServer::new(coordinator.clone()))
        .add_service(ShareServiceServer::new(coordinator.clone()))
        .add_service(StudyServiceServer::new(coordinator.clone()))
        .add_service(TuningServiceServer::new(coordinator.clone()))
        .add_service(FleetServiceServer::new(coordinator.clone()))
        .add_service(
            RunServiceServer::new(coordinator.clone()).max_decoding_message_size(MAX_SPEC_BYTES),
        ))
}

/// The next message of an upload, or an error if the peer has stalled.
async fn next<T>(pieces: &mut Streaming<T>) -> Result<Option<T>, Status> {
    let piece = timeout(STALL, pieces.message()).await;
    piece.map_err(|_| Status::deadline_exceeded("the upload stalled"))?
}

/// The position of a page's first item. The first page has an empty token.
fn page_start(token: &str) -> Result<usize, Error> {
    if token.is_empty() {
        return Ok(0);
    }
    let position: u32 = token.parse().map_err(|_| invalid("that is not a page token"))?;
    Ok(position as usize)
}

/// The sending end of a streamed reply. A channel sets aside room for 32 messages whatever its
/// capacity, and every agent has one, so the messages are boxed.
struct Outbox<T>(mpsc::Sender<Result<Box<T>, Status>>);

impl<T> Outbox<T> {
    /// Fails once the peer has gone, which ends the task that produces the stream.
    async fn send(&self, message: T) -> Result<(), Status> {
        let sent = self.0.send_timeout(Ok(Box::new(message)), STALL).await;
        sent.map_err(|_| Status::cancelled("the peer stopped reading"))
    }
}

/// Answers with a stream that `produce` fills. If `produce` fails, its error ends the stream.
/// The stream also ends if the caller's token expires or is revoked.
fn stream<T: Send + 'static, F>(
    caller: Caller,
    produce: impl FnOnce(Outbox<T>) -> F,
) -> Reply<Stream<T>>
where
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(2);
    // Without the box, each future that wraps this one would hold a copy of it.
    let producing = Box::pin(produce(Outbox(sender.clone())));
    tokio::spawn(async move {
        if let Err(status) = caller.while_valid(producing).await {
            let _ = sender.send_timeout(Err(status), STALL).await;
        }
    });
    Ok(Response::new(ReceiverStream::new(receiver).map_ok(|message| *message).boxed()))
}

/// Reads and checks a client's spec. `version` is the release that made the spec.
fn checked(spec: Option<v1::RunSpec>, version: Option<&str>) -> Result<RunSpec, Status> {
    if let Some(theirs) = version.filter(|theirs| series(theirs) > series(VERSION)) {
        return Err(Status::failed_precondition(format!(
            "this is Regatta {theirs} and the coordinator is {VERSION}; upgrade the coordinator"
        )));
    }
    let spec: RunSpec = read(spec)?;
    Ok(spec.standardized().map_err(Error::from)?)
}
