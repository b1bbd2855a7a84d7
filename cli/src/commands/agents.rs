//! `regatta agents`: lists a fleet's agents, or retires one.

use regatta_proto::v1::{self, fleet_service_client::FleetServiceClient};
use regatta_shared::{base::text::counted, fleet::agent::AgentStatus};
use serde_json::{Value, json};

use crate::{
    render::{self, Format, Table},
    session::{Fleet, Session},
};

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:
  regatta agents --coordinator lab:7411 --token TOKEN
  regatta agents remove spark"
)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Retire a machine: revoke its key and fail its open jobs, but keep its results. Needs admin
    Remove {
        /// The agent's name
        name: String,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        fleet: Fleet,
    },
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    if let Some(Command::Remove { name, format, fleet }) = &args.command {
        return remove(name, format, &Session::open(fleet).await?).await;
    }
    let session = Session::open(&args.fleet).await?;
    let agents = session.with_agent(false, session.agents()).await?;
    args.format
        .print(&json!({"agents": agents.iter().map(as_json).collect::<Vec<_>>()}), || draw(&agents))
}

async fn remove(name: &str, format: &Format, session: &Session) -> anyhow::Result<()> {
    let request = v1::RemoveAgentRequest { name: name.to_owned() };
    let mut fleet = FleetServiceClient::new(session.connection.clone());
    let failed_jobs = session.call(fleet.remove_agent(request)).await?.failed_jobs;
    format.print(&json!({"removed": name, "failed_jobs": failed_jobs}), || {
        let removed = render::safe(&format!("Removed {name}. Its results are kept."));
        match failed_jobs {
            0 => removed,
            count => format!("{removed} {} failed.", counted(count, "open job")),
        }
    })
}

fn as_json(AgentStatus { agent, online, last_seen_ms, run, task, .. }: &AgentStatus) -> Value {
    json!({
        "name": agent.name,
        "online": online,
        "paused": agent.inventory.paused,
        "resumes_at": agent.inventory.resumes_ms.map(render::timestamp),
        "last_seen_at": render::timestamp(*last_seen_ms),
        "run": run,
        "task": task,
        "labels": agent.labels,
        "version": agent.version,
        "hardware": agent.hardware,
    })
}

fn draw(agents: &[AgentStatus]) -> String {
    if agents.is_empty() {
        return "No agent has joined. Start one with `regatta agent`.".to_owned();
    }
    let mut table = Table::new("<<<<");
    table.row(["agent", "state", "machine", "labels"]);
    for AgentStatus { agent, online, last_seen_ms, run, .. } in agents {
        let state = match (online, run) {
            (false, _) => format!("offline since {}", render::local_time(*last_seen_ms)),
            (true, Some(run)) => format!("running {run}"),
            (true, None) => match agent.inventory.resumes_ms {
                Some(ms) => format!("off hours until {}", render::local_time(ms)),
                None if agent.inventory.paused => "paused".to_owned(),
                None => "idle".to_owned(),
            },
        };
        let labels: Vec<_> =
            agent.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        table.row([&agent.name, &state, &agent.hardware.describe(), &labels.join(" ")]);
    }
    table.draw()
}
