use regatta_proto::v1::{self, agent_service_server::AgentService};
use regatta_shared::sample::Sample;
use tonic::{Request, Response, Streaming};

use super::{Reply, Stream, link::Link, read, stream};
use crate::Coordinator;

#[tonic::async_trait]
impl AgentService for Coordinator {
    type LinkStream = Stream<v1::LinkResponse>;

    async fn link(&self, request: Request<Streaming<v1::LinkRequest>>) -> Reply<Self::LinkStream> {
        let link = Link::accept(self.store.clone(), request.into_inner()).await?;
        stream(|outbox| link.serve(outbox))
    }

    async fn upload_samples(
        &self,
        request: Request<v1::UploadSamplesRequest>,
    ) -> Reply<v1::UploadSamplesResponse> {
        let request = request.into_inner();
        let (attempt, samples): (String, Vec<Sample>) =
            (read(request.attempt)?, read(request.samples)?);
        self.store.add_samples(&attempt, &samples).await?;
        Ok(Response::new(v1::UploadSamplesResponse {}))
    }

    async fn finish_attempt(
        &self,
        request: Request<v1::FinishAttemptRequest>,
    ) -> Reply<v1::FinishAttemptResponse> {
        let request = request.into_inner();
        let (attempt, log): (String, String) = (read(request.attempt)?, read(request.log)?);
        self.store.finish(&attempt, read(request.outcome)?, &log).await?;
        Ok(Response::new(v1::FinishAttemptResponse {}))
    }
}
