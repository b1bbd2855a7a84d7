//! The handlers of `AlertService`.

use regatta_proto::v1::{self, alert_service_server::AlertService};
use regatta_shared::wire::Wire as _;
use tonic::{Request, Response};

use super::{Reply, auth::Caller};
use crate::{
    error::{invalid, read},
    ops::Coordinator,
};

/// An alert can take 100 KiB, and a page must fit in gRPC's default message of 4 MiB.
const PAGE_SIZE: usize = 20;
const MAX_IDS: usize = 1_000;

#[tonic::async_trait]
impl AlertService for Coordinator {
    async fn list_alerts(
        &self,
        request: Request<v1::ListAlertsRequest>,
    ) -> Reply<v1::ListAlertsResponse> {
        let request = request.into_inner();
        let before: String = read(request.page_token)?;
        let alerts = self.store.alerts(request.all, &before, PAGE_SIZE).await?;
        let next_page_token =
            alerts.get(PAGE_SIZE - 1).map(|last| last.id.clone()).unwrap_or_default();
        Ok(Response::new(v1::ListAlertsResponse { alerts: alerts.into_wire(), next_page_token }))
    }

    async fn acknowledge_alerts(
        &self,
        request: Request<v1::AcknowledgeAlertsRequest>,
    ) -> Reply<v1::AcknowledgeAlertsResponse> {
        let by = Caller::of(&request).token.map(|token| token.name.unwrap_or(token.id));
        let request = request.into_inner();
        let ids: Vec<String> = read(request.ids)?;
        let ids = match (request.all, ids.len()) {
            (true, 0) => None,
            (false, 1..=MAX_IDS) => Some(ids.as_slice()),
            _ => return Err(invalid(format!("give 1 to {MAX_IDS} ids, or else `all`")).into()),
        };
        let acknowledged = self.store.acknowledge(ids, by.as_deref()).await?;
        Ok(Response::new(v1::AcknowledgeAlertsResponse { acknowledged }))
    }
}
