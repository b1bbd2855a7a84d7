//! The handlers of `BisectionService`.

use regatta_proto::v1::{self, bisection_service_server::BisectionService};
use regatta_shared::{compare::Options, study::bisection::Bisection, wire::Wire as _};
use tonic::{Request, Response};

use super::{Reply, checked};
use crate::{
    error::{Error, read},
    ops::Coordinator,
};

#[tonic::async_trait]
impl BisectionService for Coordinator {
    async fn start_bisection(
        &self,
        request: Request<v1::StartBisectionRequest>,
    ) -> Reply<v1::StartBisectionResponse> {
        let request = request.into_inner();
        let spec = checked(request.spec, request.version.as_deref())?;
        let margin = request.margin.or(spec.auto_rounds.map(|auto| auto.margin));
        let options = Options::new(read(request.metric)?, margin).map_err(Error::from)?;
        let agents = self.agents_for(&spec).await?;
        let (mut bisection, first) =
            Bisection::start(spec, &Vec::from_iter(&agents), read(request.revisions)?, options)
                .map_err(Error::from)?;
        self.check_artifacts(&first.spec).await?;
        self.start_study(Bisection::KIND, &mut bisection, vec![first]).await?;
        Ok(Response::new(v1::StartBisectionResponse { bisection: bisection.report.into_wire() }))
    }

    async fn get_bisection(
        &self,
        request: Request<v1::GetBisectionRequest>,
    ) -> Reply<v1::GetBisectionResponse> {
        let name = &request.get_ref().bisection;
        let bisection: Option<Bisection> = self.find_study(Bisection::KIND, name).await?;
        let bisection = bisection.ok_or_else(|| {
            Error::NotFound("there is no such bisection; `regatta studies` lists them".into())
        })?;
        Ok(Response::new(v1::GetBisectionResponse { bisection: bisection.report.into_wire() }))
    }
}
