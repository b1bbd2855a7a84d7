//! Lists the fleet's agents, and lists and revokes its tokens.

use regatta_proto::v1::{self, fleet_service_server::FleetService};
use regatta_shared::{base::version::VERSION, fleet::token::Role, wire::Wire as _};
use tonic::{Request, Response};

use super::{Reply, read};
use crate::{api::auth::Caller, ops::Coordinator};

const AGENTS_PER_PAGE: usize = 100;

#[tonic::async_trait]
impl FleetService for Coordinator {
    async fn list_agents(
        &self,
        request: Request<v1::ListAgentsRequest>,
    ) -> Reply<v1::ListAgentsResponse> {
        let request = request.into_inner();
        let after: String = read(request.page_token)?;
        let search: String = read(request.search)?;
        let agents = self.store.agents(&after, &search, AGENTS_PER_PAGE).await?;
        let (total, online) = self.store.count_agents().await?;
        let last = agents.get(AGENTS_PER_PAGE - 1).map(|status| status.agent.name.clone());
        let next_page_token = last.unwrap_or_default();
        let agents = agents.into_wire();
        Ok(Response::new(v1::ListAgentsResponse { agents, next_page_token, total, online }))
    }

    async fn remove_agent(
        &self,
        request: Request<v1::RemoveAgentRequest>,
    ) -> Reply<v1::RemoveAgentResponse> {
        let name: String = read(request.into_inner().name)?;
        let failed_jobs = self.store.retire(&name).await?;
        tracing::info!(agent = name, "an agent was removed");
        Ok(Response::new(v1::RemoveAgentResponse { failed_jobs }))
    }

    async fn get_caller(
        &self,
        request: Request<v1::GetCallerRequest>,
    ) -> Reply<v1::GetCallerResponse> {
        let role = Caller::of(&request).token.map_or(Role::Admin, |token| token.role).to_string();
        let local = self.local_agent.is_some();
        Ok(Response::new(v1::GetCallerResponse { role, version: VERSION.to_owned(), local }))
    }

    async fn list_tokens(
        &self,
        _: Request<v1::ListTokensRequest>,
    ) -> Reply<v1::ListTokensResponse> {
        Ok(Response::new(v1::ListTokensResponse { tokens: self.store.tokens().await?.into_wire() }))
    }

    async fn revoke_token(
        &self,
        request: Request<v1::RevokeTokenRequest>,
    ) -> Reply<v1::RevokeTokenResponse> {
        let request = request.into_inner();
        let tokens =
            self.store.revoke(&read::<String, _>(request.token)?, request.keep_agents).await?;
        Ok(Response::new(v1::RevokeTokenResponse { tokens: tokens.into_wire() }))
    }
}
