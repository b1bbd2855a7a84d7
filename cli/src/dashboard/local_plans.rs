//! `PlanService` for local mode. It freezes a plan as `regatta run` does, so the plan may name the
//! user's own files.

use std::sync::Arc;

use regatta_proto::v1::{self, plan_service_server::PlanService};
use regatta_shared::{
    base::text::Invalid,
    plan::{self, Plan, PlanError, outline::Outline},
    wire::{Wire as _, shipped_plans},
};
use regatta_sources::freeze::describe_mistake;
use tonic::{Request, Response, Status};

use crate::{freeze::Frozen, plan_text::PlanText, session::Session, submit::upload_files};

type Reply<T> = Result<Response<T>, Status>;

pub(super) struct LocalPlans(pub(super) Arc<Session>);

#[tonic::async_trait]
impl PlanService for LocalPlans {
    async fn freeze_plan(
        &self,
        request: Request<v1::FreezePlanRequest>,
    ) -> Reply<v1::FreezePlanResponse> {
        let text = request.into_inner().plan;
        let frozen = self.freeze(&text).await.map_err(|error| explain(&error, &text))?;
        let spec = frozen.spec.clone().into_wire();
        Ok(Response::new(v1::FreezePlanResponse { spec, notices: frozen.notices.clone() }))
    }

    async fn list_plans(&self, _: Request<v1::ListPlansRequest>) -> Reply<v1::ListPlansResponse> {
        Ok(Response::new(v1::ListPlansResponse { plans: shipped_plans() }))
    }

    async fn edit_plan(
        &self,
        request: Request<v1::EditPlanRequest>,
    ) -> Reply<v1::EditPlanResponse> {
        let v1::EditPlanRequest { plan, edits } = request.into_inner();
        let outline = Outline::of(&plan, &edits, &regatta_agent::catalog());
        let outline = outline.map_err(|invalid| Status::invalid_argument(invalid.0))?;
        Ok(Response::new(outline.into_wire()))
    }
}

impl LocalPlans {
    async fn freeze(&self, text: &str) -> anyhow::Result<Frozen> {
        let text = plan::read_text(text.as_bytes())?;
        let plan = Plan::parse(&text, &regatta_agent::catalog())?;
        let source = PlanText { origin: "plan".to_owned(), text, folder: ".".into() };
        let frozen = source.try_freeze(plan).await?;
        upload_files(&self.0, &frozen).await?;
        Ok(frozen)
    }
}

fn explain(error: &anyhow::Error, text: &str) -> Status {
    match error.downcast_ref::<PlanError>() {
        Some(mistake) => Status::invalid_argument(describe_mistake(mistake, text)),
        None if error.is::<Invalid>() => Status::invalid_argument(format!("{error:#}")),
        None => Status::failed_precondition(format!("{error:#}")),
    }
}
