//! The handlers of `StudyService`.

use regatta_proto::v1::{self, study_service_server::StudyService};
use regatta_shared::wire::Wire as _;
use tonic::{Request, Response};

use super::Reply;
use crate::ops::Coordinator;

#[tonic::async_trait]
impl StudyService for Coordinator {
    async fn list_studies(
        &self,
        _: Request<v1::ListStudiesRequest>,
    ) -> Reply<v1::ListStudiesResponse> {
        let studies = self.store.study_summaries(None).await?;
        Ok(Response::new(v1::ListStudiesResponse { studies: studies.into_wire() }))
    }

    async fn get_study(
        &self,
        request: Request<v1::GetStudyRequest>,
    ) -> Reply<v1::GetStudyResponse> {
        let study = self.study_summary(&request.get_ref().study).await?;
        Ok(Response::new(v1::GetStudyResponse { study: study.into_wire() }))
    }

    async fn cancel_study(
        &self,
        request: Request<v1::CancelStudyRequest>,
    ) -> Reply<v1::CancelStudyResponse> {
        let id = self.study_summary(&request.get_ref().study).await?.id;
        self.stop_study(&id).await?;
        let study = self.study_summary(&id).await?;
        Ok(Response::new(v1::CancelStudyResponse { study: study.into_wire() }))
    }
}
