//! The handlers of `OverviewService`.

use regatta_proto::v1::{self, overview_service_server::OverviewService};
use regatta_shared::{base::digest::Digest, wire::Wire as _};
use tonic::{Request, Response};

use super::{Reply, page_start};
use crate::{
    error::read,
    ops::{
        Coordinator,
        concerns::{Concern, concerns},
        overview::GridQuery,
    },
};

const MACHINES_PER_PAGE: usize = 20;
const MAX_CONCERNS: usize = 8;

#[tonic::async_trait]
impl OverviewService for Coordinator {
    async fn get_overview(
        &self,
        request: Request<v1::GetOverviewRequest>,
    ) -> Reply<v1::GetOverviewResponse> {
        let request = request.into_inner();
        let start = page_start(&request.page_token)?;
        let end = start + MACHINES_PER_PAGE;
        let chosen: Option<Digest> = read(request.workload_digest)?;
        let (fleet, workloads) =
            tokio::try_join!(self.store.agents("", "", usize::MAX), self.store.coverage())?;
        let mut grid = None;
        if let Some(workload) = chosen.or(workloads.first().map(|first| first.workload_digest)) {
            let query = GridQuery {
                workload,
                metric: read(request.metric)?,
                agent_search: request.agent_search,
                model_search: request.model_search,
            };
            grid = Some(self.grid(&query, &fleet, start..end).await?);
        }
        let has_more = grid.as_ref().is_some_and(|grid| end < grid.total_machines as usize);
        let concerns = concerns(&fleet, self.local_agent.is_some());
        Ok(Response::new(v1::GetOverviewResponse {
            workloads: workloads.into_wire(),
            grid: grid.map(|grid| grid.into_wire()),
            next_page_token: if has_more { end.to_string() } else { String::new() },
            total_concerns: concerns.len() as u32,
            concerns: concerns.into_iter().take(MAX_CONCERNS).map(concern_message).collect(),
            agents: fleet.len() as u32,
            online: fleet.iter().filter(|status| status.online).count() as u32,
        }))
    }

    async fn plan_gap(&self, request: Request<v1::PlanGapRequest>) -> Reply<v1::PlanGapResponse> {
        let v1::PlanGapRequest { workload_digest, model, agent } = request.into_inner();
        let (spec, like) = self.plan_for_gap(read(workload_digest)?, read(model)?, &agent).await?;
        Ok(Response::new(v1::PlanGapResponse { spec: spec.into_wire(), like: like.into_wire() }))
    }
}

fn concern_message(Concern { status, kind, detail }: Concern) -> v1::Concern {
    v1::Concern {
        agent: status.agent.name.clone(),
        kind: kind.to_owned(),
        detail,
        last_seen_ms: status.last_seen_ms,
    }
}
