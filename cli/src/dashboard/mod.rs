//! Serves the dashboard on loopback, and forwards its calls to the session's coordinator.
//!
//! Any site in the browser and any user of the machine can reach loopback. So each call needs this
//! process's key, and each request must name loopback in its `Host` header and come from no other
//! origin.

mod local_agent;
mod local_plans;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse as _, Response},
};
use regatta_proto::v1::plan_service_server::PlanServiceServer;
use regatta_shared::{
    base::{
        digest::Digest,
        url::{is_loopback, parse_url},
    },
    wire::rpcs::Rpc,
};
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc},
};
use tokio_util::sync::CancellationToken;
use tonic::{
    Status,
    metadata::MetadataValue,
    transport::{Server, server::TcpIncoming},
};
use tonic_web::GrpcWebLayer;
use tower::ServiceExt as _;

use self::local_plans::LocalPlans;
use crate::session::Session;

/// This header tells the page that its key was refused, and not the fleet's token.
const WRONG_KEY_HEADER: &str = "regatta-wrong-key";
const MAX_WAITING_SUBMISSIONS: usize = 4;

#[derive(Clone)]
struct Proxy {
    session: Arc<Session>,
    /// The hash of the `Authorization` header that a call must have. Hashes are compared so that
    /// the time taken reveals nothing about the key.
    authorization: Digest,
    agent_requests: mpsc::Sender<local_agent::Request>,
    /// Held while the local agent is started for a call, so that no other call finds it half started.
    agent_turn: Arc<Mutex<()>>,
}

pub(crate) async fn serve(
    session: Session,
    listener: TcpListener,
    key: &str,
    stop: &CancellationToken,
) {
    let session = Arc::new(session);
    let (agent_requests, requests) = mpsc::channel(MAX_WAITING_SUBMISSIONS);
    let proxy = Proxy {
        session: session.clone(),
        authorization: Digest::of(format!("Bearer {key}")),
        agent_requests,
        agent_turn: Arc::default(),
    };
    let calls = Router::new().fallback(handle_call).with_state(proxy).layer(GrpcWebLayer::new());
    let router = regatta_coordinator::web::pages()
        .fallback_service(calls)
        .layer(middleware::from_fn(check_site));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    tokio::spawn(
        Server::builder()
            .accept_http1(true)
            .add_routes(router.into())
            .serve_with_incoming(incoming),
    );
    local_agent::serve(&session, requests, stop).await;
}

/// Refuses other sites. One that points its own name at loopback still sends that name as the host.
async fn check_site(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let own_origin = format!("http://{}", host.or(request.uri().host()).unwrap_or_default());
    if !parse_url(&own_origin).is_ok_and(|url| is_loopback(&url)) {
        return (StatusCode::FORBIDDEN, "The dashboard serves only localhost.").into_response();
    }
    if headers.get(header::ORIGIN).is_some_and(|origin| *origin != own_origin) {
        return (StatusCode::FORBIDDEN, "The dashboard serves only its own page.").into_response();
    }
    next.run(request).await
}

async fn handle_call(State(proxy): State<Proxy>, request: Request) -> Response {
    proxy.answer(request).await.unwrap_or_else(Status::into_http)
}

impl Proxy {
    async fn answer(self, request: Request) -> Result<Response, Status> {
        let authorization = request.headers().get(header::AUTHORIZATION).map(Digest::of);
        if authorization != Some(self.authorization) {
            let mut refusal =
                Status::unauthenticated("open the URL that `regatta dashboard` printed");
            refusal.metadata_mut().insert(WRONG_KEY_HEADER, MetadataValue::from_static("true"));
            return Err(refusal);
        }
        let Some(rpc) = Rpc::at(request.uri().path()).filter(|rpc| rpc.dashboard) else {
            return Err(Status::permission_denied("the dashboard may not make that call"));
        };
        if !self.session.is_local() {
            return self.forward(request).await;
        }
        match rpc.name {
            "RunService/SubmitRun" | "RunService/RepeatRun" | "RunService/RetryRun" => {
                self.submit_locally(request).await
            }
            // In a task of its own, the agent is stopped even if the browser drops the call.
            "RunService/PreviewRun" => tokio::spawn(self.preview_locally(request))
                .await
                .map_err(|error| Status::internal(error.to_string()))?,
            name if name.starts_with("PlanService/") => {
                let plans = PlanServiceServer::new(LocalPlans(self.session));
                let Ok(response) = plans.oneshot(request).await;
                Ok(response.map(Body::new))
            }
            _ => self.forward(request).await,
        }
    }

    async fn submit_locally(self, request: Request) -> Result<Response, Status> {
        let _turn = self.agent_turn.lock().await;
        let _hold = local_agent::hold(&self.agent_requests).await.ok_or_else(|| {
            Status::failed_precondition(
                "another run is using this machine; try again after it ends",
            )
        })?;
        self.forward(request).await
    }

    /// A preview needs an agent that is online, whichever command it belongs to.
    async fn preview_locally(self, request: Request) -> Result<Response, Status> {
        let _turn = self.agent_turn.lock().await;
        let preview = async { anyhow::Ok(self.forward(request).await) };
        let outcome = self.session.with_agent(false, preview).await;
        outcome.map_err(|error| Status::failed_precondition(format!("{error:#}")))?
    }

    async fn forward(&self, request: Request) -> Result<Response, Status> {
        // The browser's headers are dropped. Only those that gRPC needs are sent.
        let forwarded = Request::post(request.uri().path())
            .header(header::CONTENT_TYPE, "application/grpc")
            .header(header::TE, "trailers");
        let forwarded = forwarded
            .body(tonic::body::Body::new(request.into_body()))
            .map_err(|error| Status::internal(error.to_string()))?;
        let connection = self.session.connection.clone();
        let response = connection.oneshot(forwarded).await.map_err(|error| {
            let error = anyhow::Error::new(error);
            Status::unavailable(format!("cannot reach the coordinator: {}", error.root_cause()))
        })?;
        Ok(response.map(Body::new))
    }
}
