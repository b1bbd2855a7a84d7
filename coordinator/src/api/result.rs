//! The handlers of `ResultService`.

use regatta_proto::v1::{self, result_service_server::ResultService};
use regatta_shared::{
    base::limits::check_name,
    compare::{Options, prices::Prices},
    results::{
        filter::Filter,
        metrics::Metric,
        round::{Histogram, Span},
        sample::Sample,
    },
    wire::Wire as _,
};
use tonic::{Request, Response};

use super::{Reply, page_start};
use crate::{
    error::{Error, Result, invalid, read},
    ops::{Coordinator, RankingQuery},
};

const PLACES_PER_PAGE: usize = 25;
const MAX_SPANS: usize = 1_000;
const MAX_HISTOGRAM_SAMPLES: usize = 20_000;

#[tonic::async_trait]
impl ResultService for Coordinator {
    async fn get_result(
        &self,
        request: Request<v1::GetResultRequest>,
    ) -> Reply<v1::GetResultResponse> {
        let mut result = self.store.result(&request.get_ref().job).await?;
        self.store.prices().await?.add_to(&mut result);
        Ok(Response::new(v1::GetResultResponse { result: result.into_wire() }))
    }

    async fn get_round(
        &self,
        request: Request<v1::GetRoundRequest>,
    ) -> Reply<v1::GetRoundResponse> {
        let v1::GetRoundRequest { job, round } = request.into_inner();
        let result = self.store.result(&job).await?;
        let attempts = self.store.attempts(&result.run, Some(&result.job)).await?;
        let attempt = attempts.iter().find(|attempt| attempt.counted_round == Some(round));
        let (Some(attempt), Some(workload)) = (attempt, &result.workload_spec) else {
            return Err(Error::NotFound(format!("job {job} has no round {round}")).into());
        };
        let samples = first_samples(self, &attempt.id).await?;
        let histograms: Vec<_> = [Metric::Ttft, Metric::Tpot, Metric::Latency]
            .into_iter()
            .filter(|metric| result.headline(*metric).is_some())
            .filter_map(|metric| Histogram::of(metric, &samples, workload))
            .collect();
        // An engine's own benchmark tool reports durations, but not when each repeat ran.
        let spans = if workload.info().uses_engine_tool() {
            Vec::new()
        } else {
            samples.iter().take(MAX_SPANS).map(Span::of).collect()
        };
        let points = self.store.timeline(attempt).await?.into_wire();
        Ok(Response::new(v1::GetRoundResponse {
            spans: spans.into_wire(),
            points,
            histograms: histograms.into_wire(),
            samples_dropped: self.store.lacks_samples(&result.run).await?,
        }))
    }

    async fn list_workloads(
        &self,
        _: Request<v1::ListWorkloadsRequest>,
    ) -> Reply<v1::ListWorkloadsResponse> {
        Ok(Response::new(v1::ListWorkloadsResponse {
            workloads: self.store.workloads().await?.into_wire(),
        }))
    }

    async fn get_ranking(
        &self,
        request: Request<v1::GetRankingRequest>,
    ) -> Reply<v1::GetRankingResponse> {
        let request = request.into_inner();
        let start = page_start(&request.page_token)?;
        let end = start + PLACES_PER_PAGE;
        let mut query = RankingQuery {
            workload: read(request.workload_digest)?,
            model: read(request.model)?,
            metric: read(request.metric)?,
            baseline: request.baseline,
            prices: Prices::new(request.prices).map_err(Error::from)?,
        };
        if request.first_as_baseline && query.baseline.is_none() {
            query.baseline = self.store.first_standing(query.workload, query.model.clone()).await?;
        }
        let ranking = self.ranking(query, start..end).await?;
        let has_more = end < ranking.total as usize;
        Ok(Response::new(v1::GetRankingResponse {
            ranking: ranking.into_wire(),
            next_page_token: if has_more { end.to_string() } else { String::new() },
        }))
    }

    async fn get_sweeps(
        &self,
        request: Request<v1::GetSweepsRequest>,
    ) -> Reply<v1::GetSweepsResponse> {
        let request = request.into_inner();
        let prices = Prices::new(request.prices).map_err(Error::from)?;
        let filters: Vec<Filter> = read(request.filters)?;
        let sweeps = match (request.run, request.workload_digest) {
            (Some(run), None) => self.sweeps_of_run(run, &filters, &prices).await?,
            (None, Some(workload)) => {
                self.sweeps_through(read(workload)?, read(request.model)?, &prices).await?
            }
            _ => return Err(invalid("name either a run or a workload").into()),
        };
        Ok(Response::new(v1::GetSweepsResponse { sweeps: sweeps.into_wire() }))
    }

    async fn compare_results(
        &self,
        request: Request<v1::CompareResultsRequest>,
    ) -> Reply<v1::CompareResultsResponse> {
        let request = request.into_inner();
        let mut pair = [
            self.store.result(&request.baseline).await?,
            self.store.result(&request.candidate).await?,
        ];
        self.store.add_prices(&mut pair).await?;
        let [baseline, candidate] = pair;
        if baseline.job == candidate.job {
            return Err(invalid(format!("job {} is named twice", baseline.job)).into());
        }
        Ok(Response::new(v1::CompareResultsResponse {
            comparisons: self.judge_pair(&baseline, &candidate).await?.into_wire(),
            baseline: baseline.into_wire(),
            candidate: candidate.into_wire(),
        }))
    }

    async fn get_history(
        &self,
        request: Request<v1::GetHistoryRequest>,
    ) -> Reply<v1::GetHistoryResponse> {
        let request = request.into_inner();
        let options = Options::new(read(request.metric)?, None).map_err(Error::from)?;
        let filters: Vec<Filter> = read(request.filters)?;
        let selection = self.select_results(&[request.run], &filters).await?;
        let histories = self.histories(&selection.results, options).await?;
        Ok(Response::new(v1::GetHistoryResponse { histories: histories.into_wire() }))
    }

    async fn void_results(
        &self,
        request: Request<v1::VoidResultsRequest>,
    ) -> Reply<v1::VoidResultsResponse> {
        let v1::VoidResultsRequest { target, reason } = request.into_inner();
        if reason.as_deref().is_some_and(|reason| check_name(reason).is_err()) {
            return Err(invalid("a reason is 1 to 200 characters on one line").into());
        }
        let (run, job) = if target.contains('-') {
            let (run, job) = self.store.find_result(&target).await?;
            (run, Some(job))
        } else {
            (self.store.find_run(&target).await?, None)
        };
        let jobs = self.store.void(&run, job, reason.as_deref()).await?;
        Ok(Response::new(v1::VoidResultsResponse { jobs }))
    }

    async fn evaluate_gate(
        &self,
        request: Request<v1::EvaluateGateRequest>,
    ) -> Reply<v1::EvaluateGateResponse> {
        let request = request.into_inner();
        let options = Options::new(read(request.metric)?, request.margin).map_err(Error::from)?;
        let filters: Vec<Filter> = read(request.filters)?;
        let report = self.gate(&request.run, request.baseline_run, &filters, options).await?;
        Ok(Response::new(v1::EvaluateGateResponse { report: report.into_wire() }))
    }
}

/// An attempt's first 20,000 samples or so, without their chunk gaps, which take most of the memory.
async fn first_samples(coordinator: &Coordinator, attempt: &str) -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    let mut from = 0;
    while samples.len() < MAX_HISTOGRAM_SAMPLES {
        let (page, next) = coordinator.store.samples(attempt, from).await?;
        samples
            .extend(page.into_iter().map(|sample| Sample { chunk_gaps_us: Vec::new(), ..sample }));
        let Some(next) = next else { break };
        from = next;
    }
    Ok(samples)
}
