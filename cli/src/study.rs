//! Follows a study of any kind from run to run.

use std::time::Duration;

use anyhow::ensure;
use regatta_proto::{
    Connection,
    v1::{self, study_service_client::StudyServiceClient},
};
use regatta_shared::study::StudySummary;
use tokio::time::{Instant, sleep};

use crate::{
    follow, render,
    session::{Session, Unreachable, read},
    signals,
};

/// How often to ask whether the coordinator has acted on the end of a run.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
/// How long to wait for the next step, even from a coordinator that is restarting. The study goes
/// on even if this command gives up.
const STEP_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) async fn list(session: &Session) -> anyhow::Result<Vec<StudySummary>> {
    read(session.call(client(session).list_studies(v1::ListStudiesRequest {})).await?.studies)
}

/// `name` is any of the study's runs, or `latest`.
pub(crate) async fn get(session: &Session, name: &str) -> anyhow::Result<StudySummary> {
    let request = v1::GetStudyRequest { study: name.to_owned() };
    read(session.call(client(session).get_study(request)).await?.study)
}

pub(crate) async fn cancel(session: &Session, name: &str) -> anyhow::Result<StudySummary> {
    let request = v1::CancelStudyRequest { study: name.to_owned() };
    read(session.call(client(session).cancel_study(request)).await?.study)
}

/// Starts a study with `start`, which returns its id, and follows the study until it ends. Ctrl-C
/// cancels it. Returns the id.
pub(crate) async fn run(
    session: &Session,
    start: impl Future<Output = anyhow::Result<String>>,
) -> anyhow::Result<String> {
    let start_and_follow = async {
        let id = start.await?;
        let [stop] = signals::stages()?;
        match stop.run_until_cancelled(follow(session, &id)).await {
            Some(followed) => followed?,
            None => {
                render::note("Cancelling. Finished rounds are kept.");
                cancel(session, &id).await?;
            }
        }
        Ok(id)
    };
    session.with_agent(true, start_and_follow).await
}

/// Shows the progress of each run of a study, until the study ends.
pub(crate) async fn follow(session: &Session, id: &str) -> anyhow::Result<()> {
    let mut followed_runs = Vec::new();
    let mut waiting_since = Instant::now();
    loop {
        let has_time = waiting_since.elapsed() < STEP_TIMEOUT;
        match get(session, id).await {
            Ok(study) if study.has_ended() => return Ok(()),
            Ok(study) if study.current_runs != followed_runs => {
                render::note(&render::safe(&format!("{}: {}.", study.kind, study.summary)));
                for run in &study.current_runs {
                    render::note(&format!("Run {run} has started."));
                    follow::follow(session, run).await?;
                }
                followed_runs = study.current_runs;
                waiting_since = Instant::now();
            }
            Ok(_) => {
                ensure!(has_time, "the coordinator has not advanced study {id}; see its log");
                sleep(POLL_INTERVAL).await;
            }
            Err(error) if error.is::<Unreachable>() && has_time => sleep(RECONNECT_INTERVAL).await,
            Err(error) => return Err(error),
        }
    }
}

fn client(session: &Session) -> StudyServiceClient<Connection> {
    StudyServiceClient::new(session.connection.clone())
}
