//! The handlers of `ShareService`, which only agents call.

use regatta_proto::v1::{self, share_service_server::ShareService};
use tonic::{Request, Response};

use super::{Reply, read};
use crate::ops::Coordinator;

#[tonic::async_trait]
impl ShareService for Coordinator {
    async fn read_clock(&self, _: Request<v1::ReadClockRequest>) -> Reply<v1::ReadClockResponse> {
        Ok(Response::new(v1::ReadClockResponse { now_ms: self.store.clock_ms().await? }))
    }

    async fn reach_barrier(
        &self,
        request: Request<v1::ReachBarrierRequest>,
    ) -> Reply<v1::ReachBarrierResponse> {
        let agent = self.agent_of(&request)?;
        let request = request.into_inner();
        let attempt: String = read(request.attempt)?;
        let state = self.store.reach_barrier(&agent, &attempt, request.barrier).await?;
        Ok(Response::new(v1::ReachBarrierResponse {
            missing: state.missing,
            start_ms: state.start_ms,
        }))
    }
}
