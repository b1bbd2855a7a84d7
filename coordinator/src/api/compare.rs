//! The handler behind `RunService.CompareRuns`.

use regatta_proto::v1;
use regatta_shared::{
    compare::{Options, prices::Prices},
    results::filter::Filter,
    wire::Wire as _,
};

use crate::{
    error::{Result, read},
    ops::{Baselines, Coordinator},
};

impl Coordinator {
    pub(super) async fn compare(
        &self,
        request: v1::CompareRunsRequest,
    ) -> Result<v1::CompareRunsResponse> {
        let options = Options::new(read(request.metric)?, request.margin)?;
        let prices = Prices::new(request.prices)?;
        let filters: Vec<Filter> = read(request.filters)?;
        let baselines = if request.stored_baselines {
            Baselines::Stored
        } else {
            Baselines::Selected(read(request.baseline)?)
        };
        let selection = self.select_results(&request.runs, &filters).await?;
        let (comparisons, rankings) =
            self.compare_and_rank(&selection, &baselines, options, &prices).await?;
        Ok(v1::CompareRunsResponse {
            comparisons: comparisons.into_wire(),
            rankings: rankings.into_wire(),
        })
    }
}
