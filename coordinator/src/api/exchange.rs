//! The handlers of `ExchangeService`.

use std::time::Duration;

use regatta_proto::v1::{self, exchange_service_server::ExchangeService};
use regatta_shared::{
    base::limits::{self, check_name},
    exchange::import::stored::{Imports, OnRepeat},
    wire::Wire as _,
};
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};

use super::{Outbox, Reply, Stream, next, read, stream};
use crate::{
    api::auth::Caller,
    error::{Error, invalid},
    ops::{Coordinator, archive},
};

/// Each piece of an archive has a time limit too, but a trickle of pieces would never reach it.
const MAX_ARCHIVE_WAIT: Duration = Duration::from_secs(3_600);
const MAX_RECEIPT_BYTES: usize = 64 << 10;

#[tonic::async_trait]
impl ExchangeService for Coordinator {
    type ExportArchiveStream = Stream<v1::ExportArchiveResponse>;

    async fn import_results(
        &self,
        request: Request<v1::ImportResultsRequest>,
    ) -> Reply<v1::ImportResultsResponse> {
        let v1::ImportResultsRequest { name, results, rename, correct } = request.into_inner();
        check_name(&name).map_err(Error::from)?;
        if results.len() > limits::IMPORTED_RESULTS {
            return Err(invalid(format!(
                "an import has at most {} results; split it",
                limits::IMPORTED_RESULTS
            ))
            .into());
        }
        let on_repeat = OnRepeat { rename, correct };
        let Imports { results, run, corrected } =
            self.store.import(&name, read(results)?, on_repeat).await?;
        Ok(Response::new(v1::ImportResultsResponse {
            results: results.into_wire(),
            run,
            corrected,
        }))
    }

    async fn export_archive(
        &self,
        request: Request<v1::ExportArchiveRequest>,
    ) -> Reply<Self::ExportArchiveStream> {
        let runs = archive::runs_to_export(self, &request.get_ref().runs).await?;
        let coordinator = self.clone();
        stream(Caller::of(&request), |outbox| async move {
            archive::write(&coordinator, &runs, outbox).await
        })
    }

    async fn import_archive(
        &self,
        request: Request<Streaming<v1::ImportArchiveRequest>>,
    ) -> Reply<v1::ImportArchiveResponse> {
        let caller = Caller::of(&request);
        let mut pieces = request.into_inner();
        let mut import = archive::Import::start(self)?;
        let receiving = async {
            while let Some(piece) = next(&mut pieces).await? {
                import.feed(&piece.data).await?;
            }
            Ok::<_, Status>(())
        };
        let too_slow = |_| Status::deadline_exceeded("the archive took over an hour to arrive");
        timeout(MAX_ARCHIVE_WAIT, caller.while_valid(receiving)).await.map_err(too_slow)??;
        let restored = import.finish().await?;
        Ok(Response::new(v1::ImportArchiveResponse {
            added: Vec::from_iter(restored.added),
            known: Vec::from_iter(restored.known),
        }))
    }

    async fn begin_publication(
        &self,
        request: Request<v1::BeginPublicationRequest>,
    ) -> Reply<v1::BeginPublicationResponse> {
        let v1::BeginPublicationRequest { job, site, payload, again } = request.into_inner();
        check_name(&site).map_err(Error::from)?;
        self.store.begin_publication(&job, &site, &receipt_text(payload)?, again).await?;
        Ok(Response::new(v1::BeginPublicationResponse {}))
    }

    async fn end_publication(
        &self,
        request: Request<v1::EndPublicationRequest>,
    ) -> Reply<v1::EndPublicationResponse> {
        let v1::EndPublicationRequest { job, site, answer } = request.into_inner();
        self.store
            .end_publication(&job, &receipt_text(site)?, answer.map(receipt_text).transpose()?)
            .await?;
        Ok(Response::new(v1::EndPublicationResponse {}))
    }

    async fn list_receipts(
        &self,
        request: Request<v1::ListReceiptsRequest>,
    ) -> Reply<v1::ListReceiptsResponse> {
        let run = self.store.find_run(&request.get_ref().run).await?;
        let receipts = self.store.receipts(&run).await?;
        Ok(Response::new(v1::ListReceiptsResponse { receipts: receipts.into_wire() }))
    }
}

impl archive::Sink for Outbox<v1::ExportArchiveResponse> {
    type Error = Status;

    async fn put(&mut self, data: Vec<u8>) -> Result<(), Status> {
        self.send(v1::ExportArchiveResponse { data }).await
    }
}

/// Checks the size of a text that will be stored in a receipt.
fn receipt_text(text: String) -> Result<String, Error> {
    if text.len() > MAX_RECEIPT_BYTES {
        Err(invalid("a payload or an answer is at most 64 KiB"))
    } else {
        read(text)
    }
}
