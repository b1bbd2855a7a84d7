//! Who may call what. Every call on the network passes through here.

use axum::{
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
};
use regatta_shared::token::{Role, Token};
use tonic::{Status, service::Routes};

use crate::store::Store;

/// Load balancers and probes have no token, and this tells them nothing but that the server is up.
const HEALTH: &str = "/grpc.health.v1.Health/";

pub(crate) fn guard(routes: Routes, store: Store) -> Routes {
    routes.into_axum_router().layer(middleware::from_fn_with_state(store, admit)).into()
}

/// The roles, beside admin, that may call a method. One that is not named here is closed to them.
fn roles_for(path: &str) -> &'static [Role] {
    match path.trim_start_matches('/').split_once('/').unwrap_or_default() {
        ("regatta.v1.AgentService", _) => &[Role::Agent],
        ("regatta.v1.ArtifactService", _) => &[Role::Submit, Role::Agent],
        ("regatta.v1.RunService", "SubmitRun" | "CancelRun") => &[Role::Submit],
        ("regatta.v1.FleetService", "ListAgents")
        | (
            "regatta.v1.RunService",
            "PreviewRun" | "WatchRun" | "ListRuns" | "GetRun" | "CompareRuns" | "ReadLogs"
            | "ReadSamples" | "ReadTelemetry" | "EstimateRun",
        ) => &[Role::Submit, Role::Read],
        (service, _) if service.starts_with("grpc.reflection.") => Role::ALL,
        _ => &[],
    }
}

async fn admit(State(store): State<Store>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if !path.starts_with(HEALTH) {
        let header = request.headers().get("authorization").and_then(|value| value.to_str().ok());
        if let Err(status) = check(&store, header, path).await {
            return status.into_http();
        }
    }
    next.run(request).await
}

async fn check(store: &Store, header: Option<&str>, path: &str) -> Result<(), Status> {
    let bearer = header.and_then(|header| header.split_once(' '));
    let (_, token) =
        bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(|| {
            Status::unauthenticated("this call needs the header `authorization: Bearer TOKEN`")
        })?;
    let token = token.parse::<Token>().map_err(|invalid| Status::unauthenticated(invalid.0))?;
    let role = store.role_of(token.hash()).await?.ok_or_else(|| {
        Status::unauthenticated(
            "the coordinator does not know this token; run `regatta token create` with the \
             coordinator's --database-url",
        )
    })?;
    let allowed = roles_for(path);
    if role == Role::Admin || allowed.contains(&role) {
        return Ok(());
    }
    let needed = allowed.first().unwrap_or(&Role::Admin);
    Err(Status::permission_denied(format!(
        "this token has the role {role}; make one with `regatta token create --role {needed}`"
    )))
}
