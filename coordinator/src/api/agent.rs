//! The handlers of `AgentService`, which only agents call.

use regatta_proto::v1::{self, agent_service_server::AgentService};
use regatta_shared::{fleet::agent::check_word, results::sample::Sample};
use tonic::{Request, Response, Status, Streaming};

use super::{Reply, Stream, link::Link, read, stream};
use crate::{
    api::{auth::Caller, relay::Relay},
    error::Error,
    ops::Coordinator,
};

#[tonic::async_trait]
impl AgentService for Coordinator {
    type LinkStream = Stream<v1::LinkResponse>;
    type RelayFileStream = Stream<v1::RelayFileResponse>;

    async fn enrol(&self, request: Request<v1::EnrolRequest>) -> Reply<v1::EnrolResponse> {
        let enrolled_by = Caller::of(&request).token.map(|token| token.id).unwrap_or_default();
        let request = request.into_inner();
        check_word(&request.name).map_err(Error::from)?;
        self.store.enrol(&request.name, read(request.key_hash)?, &enrolled_by).await?;
        Ok(Response::new(v1::EnrolResponse {}))
    }

    async fn link(&self, request: Request<Streaming<v1::LinkRequest>>) -> Reply<Self::LinkStream> {
        let caller = Caller::of(&request);
        let agent = self.agent_of(&request)?;
        let link = Link::accept(self, &agent, request.into_inner()).await?;
        stream(caller, |outbox| link.serve(outbox))
    }

    async fn upload_samples(
        &self,
        request: Request<v1::UploadSamplesRequest>,
    ) -> Reply<v1::UploadSamplesResponse> {
        let agent = self.agent_of(&request)?;
        let request = request.into_inner();
        let attempt: String = read(request.attempt)?;
        let samples: Vec<Sample> = read(request.samples)?;
        self.store_samples(&agent, &attempt, &samples).await?;
        Ok(Response::new(v1::UploadSamplesResponse {}))
    }

    async fn finish_attempt(
        &self,
        request: Request<v1::FinishAttemptRequest>,
    ) -> Reply<v1::FinishAttemptResponse> {
        let agent = self.agent_of(&request)?;
        let request = request.into_inner();
        let attempt: String = read(request.attempt)?;
        let log: String = read(request.log)?;
        self.store_outcome(&agent, &attempt, read(request.outcome)?, &log).await?;
        Ok(Response::new(v1::FinishAttemptResponse {}))
    }

    async fn relay_file(
        &self,
        request: Request<v1::RelayFileRequest>,
    ) -> Reply<Self::RelayFileStream> {
        let caller = Caller::of(&request);
        let agent = self.agent_of(&request)?;
        let request = request.into_inner();
        let attempt: String = read(request.attempt)?;
        let spec = self.spec_of_attempt(&agent, &attempt).await?;
        let opening = Relay::open(&spec, &request.url, request.offset);
        let mut relay = self.fleet_settings.allowed_hosts.enforce(opening).await?;
        stream(caller, |outbox| async move {
            while let Some(data) = relay.next().await? {
                outbox.send(v1::RelayFileResponse { data }).await?;
            }
            Ok(())
        })
    }
}

impl Coordinator {
    /// Returns the name of the calling agent. The name comes from its key, never from the message.
    pub(super) fn agent_of<T>(&self, request: &Request<T>) -> Result<String, Status> {
        let by_key = Caller::of(request).token.and_then(|token| token.agent);
        by_key
            .or(self.local_agent.clone())
            .ok_or_else(|| Status::permission_denied("this call needs an agent's own key"))
    }
}
