//! The handlers of `PlanService`.

use regatta_proto::v1::{self, plan_service_server::PlanService};
use regatta_shared::wire::{Wire as _, shipped_plans};
use tonic::{Request, Response};

use super::{Reply, auth::Caller};
use crate::ops::freeze::{FrozenPlan, PlanFreezer};

#[tonic::async_trait]
impl PlanService for PlanFreezer {
    async fn freeze_plan(
        &self,
        request: Request<v1::FreezePlanRequest>,
    ) -> Reply<v1::FreezePlanResponse> {
        let freezing = async { Ok(self.freeze(&request.get_ref().plan).await?) };
        let FrozenPlan { spec, notices } = Caller::of(&request).while_valid(freezing).await?;
        Ok(Response::new(v1::FreezePlanResponse { spec: spec.into_wire(), notices }))
    }

    async fn list_plans(&self, _: Request<v1::ListPlansRequest>) -> Reply<v1::ListPlansResponse> {
        Ok(Response::new(v1::ListPlansResponse { plans: shipped_plans() }))
    }

    async fn edit_plan(
        &self,
        request: Request<v1::EditPlanRequest>,
    ) -> Reply<v1::EditPlanResponse> {
        let v1::EditPlanRequest { plan, edits } = request.into_inner();
        Ok(Response::new(self.outline(&plan, &edits)?.into_wire()))
    }
}
