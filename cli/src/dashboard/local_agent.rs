//! Makes this process the local agent while the page has work for it.
//!
//! The agent does not run all the time, because every `regatta run` would then wait for it.

use std::time::Duration;

use regatta_proto::v1;
use regatta_shared::results::status::Status;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    follow::follow,
    render,
    session::{LOCAL_AGENT, Session},
};

const START_TIMEOUT: Duration = Duration::from_secs(20);

/// Asks for the agent. It is answered with a [`Hold`] once the agent is online.
pub(super) type Request = oneshot::Sender<Hold>;

/// Keeps the agent online until it is dropped, so that a run can be submitted.
pub(super) type Hold = oneshot::Sender<()>;

/// Returns `None` if another command is the local agent, or if the agent does not start in time.
pub(super) async fn hold(requests: &mpsc::Sender<Request>) -> Option<Hold> {
    let (request, answer) = oneshot::channel();
    requests.try_send(request).ok()?;
    tokio::time::timeout(START_TIMEOUT, answer).await.ok()?.ok()
}

/// Answers requests until `stop`, which also cancels the runs that they started.
pub(super) async fn serve(
    session: &Session,
    mut requests: mpsc::Receiver<Request>,
    stop: &CancellationToken,
) {
    while let Some(Some(first)) = stop.run_until_cancelled(requests.recv()).await {
        let work = follow_runs(session, first, &mut requests, stop);
        if let Err(error) = session.with_agent(true, work).await {
            render::note(&render::safe(&format!("error: {error:#}")));
        }
    }
}

/// Ends when the agent has no run left.
async fn follow_runs(
    session: &Session,
    first: Request,
    requests: &mut mpsc::Receiver<Request>,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    grant(first).await;
    while let Some(run) = open_run(session).await? {
        tokio::select! {
            biased;
            () = stop.cancelled() => drop(session.cancel(&run).await?),
            Some(request) = requests.recv() => grant(request).await,
            followed = follow(session, &run) => followed?,
        }
    }
    Ok(())
}

/// Answers a request, and waits until its hold is dropped. If the caller has gone, that is at once.
async fn grant(request: Request) {
    let (hold, released) = oneshot::channel();
    drop(request.send(hold));
    let _ = released.await;
}

async fn open_run(session: &Session) -> anyhow::Result<Option<String>> {
    let filter = v1::RunFilter {
        status: Some(Status::Running.to_string()),
        agent: Some(LOCAL_AGENT.to_owned()),
        ..Default::default()
    };
    let request = v1::ListRunsRequest { page_size: 1, filter: Some(filter), ..Default::default() };
    let mut page = session.call(session.runs().list_runs(request)).await?;
    Ok(page.runs.pop().map(|summary| summary.run))
}
