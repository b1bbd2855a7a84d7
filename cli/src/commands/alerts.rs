//! `regatta alerts`: lists and acknowledges regressions, failed runs and machines that are gone.

use regatta_proto::v1::{self, alert_service_client::AlertServiceClient};
use regatta_shared::{base::text::counted, schedule::alert::Alert};
use serde_json::json;

use crate::{
    render::{self, Format},
    session::{Fleet, Session, read},
};

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:
  regatta alerts
  regatta alerts ack 5d1c09ab"
)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Also list the alerts that have been acknowledged
    #[arg(long)]
    all: bool,
    /// How many alerts to list
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Mark alerts as seen, so that they are no longer listed
    #[command(alias = "acknowledge")]
    Ack(Ack),
}

#[derive(clap::Args)]
struct Ack {
    /// The ids from `regatta alerts`
    #[arg(value_name = "ALERT", required_unless_present = "all")]
    ids: Vec<String>,
    /// Acknowledge every alert
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    if let Some(Command::Ack(ack)) = args.command {
        return acknowledge(ack).await;
    }
    let session = Session::open(&args.fleet).await?;
    let mut client = AlertServiceClient::new(session.connection.clone());
    let limit = args.limit as usize;
    let mut alerts: Vec<Alert> = Vec::new();
    let mut page_token = String::new();
    loop {
        let request = v1::ListAlertsRequest { all: args.all, page_token };
        let page = session.call(client.list_alerts(request)).await?;
        alerts.extend(read::<Vec<_>, _>(page.alerts)?);
        page_token = page.next_page_token;
        if page_token.is_empty() || alerts.len() > limit {
            break;
        }
    }
    if alerts.len() > limit {
        alerts.truncate(limit);
        render::note("There are older alerts; raise --limit to see them.");
    }
    args.format.print(&json!({"alerts": alerts}), || match alerts.as_slice() {
        [] if args.all => "No alerts.".to_owned(),
        [] => "No alerts to acknowledge.".to_owned(),
        alerts => alerts.iter().map(draw).collect::<Vec<_>>().join("\n"),
    })
}

async fn acknowledge(Ack { ids, all, format, fleet }: Ack) -> anyhow::Result<()> {
    let session = Session::open(&fleet).await?;
    let mut client = AlertServiceClient::new(session.connection.clone());
    let request = v1::AcknowledgeAlertsRequest { ids, all };
    let count = session.call(client.acknowledge_alerts(request)).await?.acknowledged;
    format.print(&json!({"acknowledged": count}), || {
        format!("Acknowledged {}.", counted(count, "alert"))
    })
}

fn draw(alert: &Alert) -> String {
    let mut facts = vec![render::local_time(alert.created_ms), alert.event.kind.to_string()];
    facts.extend(alert.resolved_ms.map(|time| format!("resolved {}", render::local_time(time))));
    if alert.acknowledged_ms.is_some() {
        let by = alert.acknowledged_by.as_deref().unwrap_or("a local user");
        facts.push(format!("acknowledged by {by}"));
    }
    facts.extend(alert.delivery_error.as_ref().map(|error| format!("not delivered: {error}")));
    let mut page = render::paragraph(&format!("{}  ", render::safe(&alert.id)), &facts.join(", "));
    for line in alert.event.summary.lines() {
        page += &match line.strip_prefix("- ") {
            Some(item) => render::paragraph("  - ", item),
            None => render::paragraph("  ", line),
        };
    }
    page
}
