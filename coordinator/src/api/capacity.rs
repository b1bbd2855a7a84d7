//! The handlers of `CapacityService`.

use std::collections::BTreeMap;

use regatta_proto::v1::{self, capacity_service_server::CapacityService};
use regatta_shared::{
    compare::prices::Prices,
    study::capacity::{Capacity, CapacitySearch, Demand, Goal},
    wire::Wire as _,
};
use tonic::{Request, Response};

use super::{Reply, checked};
use crate::{
    error::{Error, Result, read},
    ops::Coordinator,
};

#[tonic::async_trait]
impl CapacityService for Coordinator {
    async fn start_capacity_search(
        &self,
        request: Request<v1::StartCapacitySearchRequest>,
    ) -> Reply<v1::StartCapacitySearchResponse> {
        let request = request.into_inner();
        let spec = checked(request.spec, request.version.as_deref())?;
        let goal = Goal {
            max_load: request.max_load,
            ttft_ms: request.ttft_ms,
            tpot_ms: request.tpot_ms,
            latency_ms: request.latency_ms,
            percentile: read(request.percentile)?,
        };
        let agents = self.agents_for(&spec).await?;
        self.check_artifacts(&spec).await?;
        let prompts = self.count_prompts(&spec).await?;
        let (mut study, runs) =
            Capacity::start(spec, &Vec::from_iter(&agents), goal, prompts).map_err(Error::from)?;
        study.set_demand(demand(request.load, request.prices)?).map_err(Error::from)?;
        self.start_study(Capacity::KIND, &mut study, runs).await?;
        let search = study.priced(&self.store.prices().await?);
        Ok(Response::new(v1::StartCapacitySearchResponse { search: search.into_wire() }))
    }

    async fn get_capacity_search(
        &self,
        request: Request<v1::GetCapacitySearchRequest>,
    ) -> Reply<v1::GetCapacitySearchResponse> {
        let request = request.into_inner();
        let search = find(self, &request.search, demand(request.load, request.prices)?).await?;
        Ok(Response::new(v1::GetCapacitySearchResponse { search: search.into_wire() }))
    }

    async fn cancel_capacity_search(
        &self,
        request: Request<v1::CancelCapacitySearchRequest>,
    ) -> Reply<v1::CancelCapacitySearchResponse> {
        let id = find(self, &request.get_ref().search, Demand::default()).await?.id;
        self.stop_study(&id).await?;
        let search = find(self, &id, Demand::default()).await?;
        Ok(Response::new(v1::CancelCapacitySearchResponse { search: search.into_wire() }))
    }
}

fn demand(load: Option<f64>, prices: BTreeMap<String, f64>) -> Result<Demand> {
    Ok(Demand { load, prices: Prices::new(prices)? })
}

async fn find(coordinator: &Coordinator, name: &str, demand: Demand) -> Result<CapacitySearch> {
    let study: Option<Capacity> = coordinator.find_study(Capacity::KIND, name).await?;
    let mut study = study.ok_or_else(|| {
        Error::NotFound("there is no such capacity search; `regatta studies` lists them".into())
    })?;
    study.set_demand(demand)?;
    Ok(study.priced(&coordinator.store.prices().await?))
}
