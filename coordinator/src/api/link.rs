//! Carries the messages of one agent's link between the gRPC stream and the agent's session.

use regatta_proto::v1::{self, link_request, link_response};
use regatta_shared::wire::Wire as _;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::{Status, Streaming};

use super::{Outbox, read};
use crate::{
    error::Error,
    ops::{
        Coordinator,
        agents::{AgentMessage, Answer, Session},
    },
    store::SILENCE,
};

pub(super) struct Link {
    inbox: Streaming<v1::LinkRequest>,
    session: Session,
}

impl Link {
    /// Reads the agent's hello. `key_owner` is the agent whose key made the call.
    pub(super) async fn accept(
        coordinator: &Coordinator,
        key_owner: &str,
        mut inbox: Streaming<v1::LinkRequest>,
    ) -> Result<Self, Status> {
        let first = timeout(SILENCE, inbox.message()).await.map_err(|_| silence_error())??;
        let Some(link_request::Kind::Hello(hello)) = first.and_then(|message| message.kind) else {
            return Err(Status::invalid_argument("a link starts with hello"));
        };
        let instance: String = read(hello.instance)?;
        let session = Session::open(coordinator, key_owner, read(hello.agent)?, &instance).await?;
        Ok(Self { inbox, session })
    }

    pub(super) async fn serve(mut self, outbox: Outbox<v1::LinkResponse>) -> Result<(), Status> {
        let send = |kind| outbox.send(v1::LinkResponse { kind: Some(kind) });
        let mut deadline = Instant::now() + SILENCE;
        loop {
            tokio::select! {
                biased;
                message = self.inbox.message() => {
                    let Some(message) = message? else { return Ok(()) };
                    let answer = self.session.receive(read_message(message)?).await?;
                    let Answer::Acknowledged { cancelled, busy_interval } = answer else {
                        return Err(Status::unavailable("a newer link has replaced this one"));
                    };
                    // Every message is answered, which is how the agent knows that the link is alive.
                    let has_work = self.session.must_stay().await?;
                    let busy_interval_ms = busy_interval.as_millis() as u32;
                    let heartbeat = link_response::Heartbeat { has_work, busy_interval_ms };
                    send(link_response::Kind::Heartbeat(heartbeat)).await?;
                    for attempt in cancelled {
                        send(link_response::Kind::Cancel(attempt)).await?;
                    }
                    deadline = Instant::now() + SILENCE;
                }
                () = sleep_until(deadline) => return Err(silence_error()),
                turn = self.session.turn_to_claim() => {
                    if let Some(assignment) = self.session.assign(turn).await? {
                        send(link_response::Kind::Assignment(assignment.into_wire())).await?;
                    }
                }
            }
        }
    }
}

fn read_message(message: v1::LinkRequest) -> Result<AgentMessage, Error> {
    Ok(match message.kind {
        Some(link_request::Kind::Ready(ready)) => AgentMessage {
            is_ready: true,
            inventory: Some(read(ready.inventory)?),
            ..AgentMessage::default()
        },
        Some(link_request::Kind::Heartbeat(heartbeat)) => AgentMessage {
            is_ready: false,
            inventory: read(heartbeat.inventory)?,
            progress: read(heartbeat.attempts)?,
        },
        // A message from a later release is still a sign of life.
        _ => AgentMessage::default(),
    })
}

fn silence_error() -> Status {
    Status::unavailable(format!("the agent said nothing for {} s", SILENCE.as_secs()))
}
