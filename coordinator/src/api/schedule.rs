//! The handlers of `ScheduleService`.

use regatta_proto::v1::{self, schedule_service_server::ScheduleService};
use regatta_shared::wire::Wire as _;
use tonic::{Request, Response};

use super::{Reply, checked};
use crate::{error::read, ops::schedules::Scheduler};

#[tonic::async_trait]
impl ScheduleService for Scheduler {
    async fn add_schedule(
        &self,
        request: Request<v1::AddScheduleRequest>,
    ) -> Reply<v1::AddScheduleResponse> {
        let request = request.into_inner();
        let spec = checked(request.spec, request.version.as_deref())?;
        let (schedule, notices) = self.add(read(request.settings)?, spec).await?;
        Ok(Response::new(v1::AddScheduleResponse { schedule: schedule.into_wire(), notices }))
    }

    async fn list_schedules(
        &self,
        _: Request<v1::ListSchedulesRequest>,
    ) -> Reply<v1::ListSchedulesResponse> {
        let schedules = self.coordinator.store.schedules(None).await?;
        Ok(Response::new(v1::ListSchedulesResponse { schedules: schedules.into_wire() }))
    }

    async fn get_schedule(
        &self,
        request: Request<v1::GetScheduleRequest>,
    ) -> Reply<v1::GetScheduleResponse> {
        let name: String = read(request.into_inner().name)?;
        let store = &self.coordinator.store;
        let schedule = store.schedule(&name).await?;
        let plan = store.stored_schedule(&name).await?.spec.plan;
        let firings = store.firings(&name).await?;
        Ok(Response::new(v1::GetScheduleResponse {
            schedule: schedule.into_wire(),
            plan,
            firings: firings.into_wire(),
        }))
    }

    async fn run_schedule(
        &self,
        request: Request<v1::RunScheduleRequest>,
    ) -> Reply<v1::RunScheduleResponse> {
        let name: String = read(request.into_inner().name)?;
        Ok(Response::new(v1::RunScheduleResponse { run: self.run_now(&name).await? }))
    }

    async fn pause_schedule(
        &self,
        request: Request<v1::PauseScheduleRequest>,
    ) -> Reply<v1::PauseScheduleResponse> {
        let request = request.into_inner();
        let name: String = read(request.name)?;
        let schedule = self.set_paused(&name, !request.resume).await?;
        Ok(Response::new(v1::PauseScheduleResponse { schedule: schedule.into_wire() }))
    }

    async fn remove_schedule(
        &self,
        request: Request<v1::RemoveScheduleRequest>,
    ) -> Reply<v1::RemoveScheduleResponse> {
        let name: String = read(request.into_inner().name)?;
        self.coordinator.store.remove_schedule(&name).await?;
        tracing::info!(schedule = name, "a schedule is removed");
        Ok(Response::new(v1::RemoveScheduleResponse {}))
    }
}
