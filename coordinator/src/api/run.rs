//! The handlers of `RunService`: submitting, watching and reading runs.

use regatta_proto::v1::{self, run_service_server::RunService};
use regatta_shared::{
    base::limits,
    compare::estimate::Target,
    queue::{jobs, preview::Preview, run_filter::RunFilter},
    wire::{self, Wire as _},
};
use tonic::{Request, Response};

use super::{Reply, Stream, page_start, read, stream};
use crate::{
    api::{auth::Caller, checked},
    error::Error,
    ops::Coordinator,
};

const RESULTS_PER_PAGE: usize = 100;
const RUNS_PER_PAGE: usize = 20;
const MAX_RUNS_PER_PAGE: usize = 500;

#[tonic::async_trait]
impl RunService for Coordinator {
    type WatchRunStream = Stream<v1::WatchRunResponse>;
    type ReadLogsStream = Stream<v1::ReadLogsResponse>;
    type ReadSamplesStream = Stream<v1::ReadSamplesResponse>;
    type ReadTelemetryStream = Stream<v1::ReadTelemetryResponse>;

    async fn preview_run(
        &self,
        request: Request<v1::PreviewRunRequest>,
    ) -> Reply<v1::PreviewRunResponse> {
        let spec = checked(request.into_inner().spec, None)?;
        let agents = self.agents_for(&spec).await?;
        let agents = Vec::from_iter(&agents);
        let jobs = jobs::expand(&spec, &agents).map_err(Error::from)?;
        Ok(Response::new(Preview::new(&spec, &jobs, &agents).into_wire()))
    }

    async fn submit_run(
        &self,
        request: Request<v1::SubmitRunRequest>,
    ) -> Reply<v1::SubmitRunResponse> {
        let request = request.into_inner();
        let run = self.submit(&checked(request.spec, request.version.as_deref())?).await?;
        Ok(Response::new(v1::SubmitRunResponse { run }))
    }

    async fn repeat_run(
        &self,
        request: Request<v1::RepeatRunRequest>,
    ) -> Reply<v1::RepeatRunResponse> {
        let run = self.store.find_run(&request.get_ref().run).await?;
        Ok(Response::new(v1::RepeatRunResponse { run: self.repeat(&run).await? }))
    }

    async fn watch_run(
        &self,
        request: Request<v1::WatchRunRequest>,
    ) -> Reply<Self::WatchRunStream> {
        let caller = Caller::of(&request);
        let run = self.store.find_run(&request.get_ref().run).await?;
        let mut watcher = self.store.watch(run);
        stream(caller, |outbox| async move {
            while let Some(state) = watcher.next().await? {
                outbox.send(state.into_wire()).await?;
            }
            Ok(())
        })
    }

    async fn get_run_state(
        &self,
        request: Request<v1::GetRunStateRequest>,
    ) -> Reply<v1::GetRunStateResponse> {
        let run = self.store.find_run(&request.get_ref().run).await?;
        let state = self.store.watch(run).next().await?.map(|state| state.into_wire());
        Ok(Response::new(v1::GetRunStateResponse { state }))
    }

    async fn cancel_run(
        &self,
        request: Request<v1::CancelRunRequest>,
    ) -> Reply<v1::CancelRunResponse> {
        let run = self.store.find_run(&request.get_ref().run).await?;
        self.store.cancel(&run).await?;
        let summary = self.store.summary(&run).await?.into_wire();
        Ok(Response::new(v1::CancelRunResponse { summary }))
    }

    async fn retry_run(
        &self,
        request: Request<v1::RetryRunRequest>,
    ) -> Reply<v1::RetryRunResponse> {
        let run = self.store.find_run(&request.get_ref().run).await?;
        Ok(Response::new(v1::RetryRunResponse { jobs: self.store.retry(&run).await?, run }))
    }

    async fn tag_run(&self, request: Request<v1::TagRunRequest>) -> Reply<v1::TagRunResponse> {
        let request = request.into_inner();
        let run = self.store.find_run(&request.run).await?;
        self.store.tag(&run, &request.add, &request.remove).await?;
        let summary = self.store.summary(&run).await?.into_wire();
        Ok(Response::new(v1::TagRunResponse { summary }))
    }

    async fn set_run_note(
        &self,
        request: Request<v1::SetRunNoteRequest>,
    ) -> Reply<v1::SetRunNoteResponse> {
        let request = request.into_inner();
        let run = self.store.find_run(&request.run).await?;
        self.store.set_note(&run, &read::<String, _>(request.note)?).await?;
        let summary = self.store.summary(&run).await?.into_wire();
        Ok(Response::new(v1::SetRunNoteResponse { summary }))
    }

    async fn delete_run(
        &self,
        request: Request<v1::DeleteRunRequest>,
    ) -> Reply<v1::DeleteRunResponse> {
        let v1::DeleteRunRequest { run, whole_study, dry_run } = request.into_inner();
        let run = self.store.find_run(&run).await?;
        let runs = self.store.delete(&run, whole_study, dry_run).await?.into_wire();
        Ok(Response::new(v1::DeleteRunResponse { runs }))
    }

    async fn list_runs(
        &self,
        request: Request<v1::ListRunsRequest>,
    ) -> Reply<v1::ListRunsResponse> {
        let request = request.into_inner();
        let size = match request.page_size as usize {
            0 => RUNS_PER_PAGE,
            size => size.min(MAX_RUNS_PER_PAGE),
        };
        let before: String = read(request.page_token)?;
        let before = if before.is_empty() { None } else { Some(before.as_str()) };
        let filter: RunFilter = read(request.filter.unwrap_or_default())?;
        let runs = self.store.runs(&filter, before, size).await?;
        let next_page_token = runs.get(size - 1).map(|last| last.run.clone()).unwrap_or_default();
        Ok(Response::new(v1::ListRunsResponse { runs: runs.into_wire(), next_page_token }))
    }

    async fn get_run(&self, request: Request<v1::GetRunRequest>) -> Reply<v1::GetRunResponse> {
        let request = request.into_inner();
        let run = self.store.find_run(&request.run).await?;
        let from = page_start(&request.page_token)?;
        let plan = match from {
            0 => self.store.spec(&run).await.map(|spec| spec.plan).unwrap_or_default(),
            _ => String::new(),
        };
        // The summary is read first. If it says that the run has ended, the results are then final.
        let summary = self.store.summary(&run).await?.into_wire();
        let mut results = self.store.results(&run, from, RESULTS_PER_PAGE).await?;
        self.store.add_prices(&mut results).await?;
        let next_page_token = match results.len() {
            RESULTS_PER_PAGE => (from + RESULTS_PER_PAGE).to_string(),
            _ => String::new(),
        };
        let results = results.into_wire();
        Ok(Response::new(v1::GetRunResponse { summary, results, next_page_token, plan }))
    }

    async fn compare_runs(
        &self,
        request: Request<v1::CompareRunsRequest>,
    ) -> Reply<v1::CompareRunsResponse> {
        Ok(Response::new(self.compare(request.into_inner()).await?))
    }

    async fn estimate_run(
        &self,
        request: Request<v1::EstimateRunRequest>,
    ) -> Reply<v1::EstimateRunResponse> {
        let request = request.into_inner();
        let target =
            Target::new(request.device.as_deref(), request.bandwidth_gb_s).map_err(Error::from)?;
        let run = self.store.find_run(&request.run).await?;
        let results = self.store.results(&run, 0, limits::JOBS).await?;
        let succeeded = results.iter().filter(|result| result.is_comparable());
        let estimates: Vec<_> =
            succeeded.map(|result| target.estimate(result, request.active_bytes)).collect();
        Ok(Response::new(v1::EstimateRunResponse {
            device: target.name,
            peak: target.peak.into_wire(),
            estimates: estimates.into_wire(),
        }))
    }

    async fn read_telemetry(
        &self,
        request: Request<v1::ReadTelemetryRequest>,
    ) -> Reply<Self::ReadTelemetryStream> {
        let caller = Caller::of(&request);
        let request = request.into_inner();
        let store = self.store.clone();
        let run = store.find_run(&request.run).await?;
        let attempts = store.attempts(&run, request.job.as_deref()).await?;
        stream(caller, |outbox| async move {
            for attempt in attempts {
                let (Some(job), Some(round)) = (attempt.job.clone(), attempt.counted_round) else {
                    continue;
                };
                let points = store.timeline(&attempt).await?.into_wire();
                outbox.send(v1::ReadTelemetryResponse { job, round, points }).await?;
            }
            Ok(())
        })
    }

    async fn read_logs(
        &self,
        request: Request<v1::ReadLogsRequest>,
    ) -> Reply<Self::ReadLogsStream> {
        let caller = Caller::of(&request);
        let request = request.into_inner();
        let store = self.store.clone();
        let run = store.find_run(&request.run).await?;
        let attempts = store.attempts(&run, request.job.as_deref()).await?;
        stream(caller, |outbox| async move {
            for attempt in &attempts {
                outbox.send(store.log(attempt).await?.into_wire()).await?;
            }
            Ok(())
        })
    }

    async fn read_samples(
        &self,
        request: Request<v1::ReadSamplesRequest>,
    ) -> Reply<Self::ReadSamplesStream> {
        let caller = Caller::of(&request);
        let request = request.into_inner();
        let store = self.store.clone();
        let run = store.find_run(&request.run).await?;
        let attempts = store.attempts(&run, request.job.as_deref()).await?;
        stream(caller, |outbox| async move {
            for attempt in attempts {
                let (Some(job), Some(round)) = (attempt.job, attempt.counted_round) else {
                    continue;
                };
                let mut next_request = Some(0);
                while let Some(from) = next_request {
                    let (page, next) = store.samples(&attempt.id, from).await?;
                    next_request = next;
                    for samples in wire::batches(page) {
                        outbox
                            .send(v1::ReadSamplesResponse { job: job.clone(), round, samples })
                            .await?;
                    }
                }
            }
            Ok(store.require_samples(&run).await?)
        })
    }
}
