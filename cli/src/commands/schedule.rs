//! `regatta schedule`: runs plans by the clock.

use std::{path::PathBuf, process::ExitCode};

use jiff::{Timestamp, tz::TimeZone};
use regatta_proto::{
    Connection,
    v1::{self, schedule_service_client::ScheduleServiceClient},
};
use regatta_shared::{
    base::{text::Invalid, version::VERSION},
    results::metrics::Metric,
    schedule::{Firing, Schedule, Settings, Timing, parse_period},
    wire::Wire as _,
};
use serde_json::json;

use super::run::Start;
use crate::{
    plan_text::{Edits, PlanText},
    render::{self, Format, Table, UNKNOWN},
    session::{Fleet, Session, read},
    submit,
};

/// `--json` has all the firings that the coordinator keeps.
const MAX_FIRINGS_SHOWN: usize = 20;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Store a plan, and run it at the given times
    Add(Add),
    /// List the schedules
    List(Common),
    /// Show what came of a schedule's latest times
    Show(Named),
    /// Run a schedule now, even if it is paused or nothing has changed
    Run {
        /// The schedule's name
        name: String,
        #[command(flatten)]
        start: Start,
    },
    /// Stop a schedule from firing
    Pause(Named),
    /// Let a paused schedule fire again
    Resume(Named),
    /// Remove a schedule. Its runs and alerts stay
    Remove(Named),
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta schedule add plan.toml --name nightly --cron '0 2 * * *' --time-zone Europe/Berlin
  regatta schedule add plan.toml --name upstream --every 6h --if-changed")]
pub(super) struct Add {
    /// A TOML file, or a name from `regatta plans`
    plan: PathBuf,
    /// The name of the schedule and of its runs
    #[arg(long)]
    name: String,
    /// Five fields: minute, hour, day of the month, month and day of the week
    #[arg(long, value_name = "EXPR", required_unless_present = "every", conflicts_with = "every")]
    cron: Option<String>,
    /// The time zone of --cron, such as Europe/Berlin. By default this machine's
    #[arg(long, aliases = ["timezone", "tz"], value_name = "ZONE", conflicts_with = "every")]
    time_zone: Option<String>,
    /// A period, such as 6h or 1h30m. The first run is one period from now
    #[arg(long, value_name = "PERIOD", value_parser = parse_period)]
    every: Option<u64>,
    /// Run only if a `latest` version, a branch or a model has moved since the last run
    #[arg(long)]
    if_changed: bool,
    /// A metric to raise alerts for. Repeat it for several. By default each workload's own
    #[arg(long = "metric", value_name = "METRIC")]
    metrics: Vec<Metric>,
    /// The smallest slowdown that raises an alert, in percent [default: 2]
    #[arg(long, value_name = "PERCENT")]
    margin: Option<f64>,
    #[command(flatten)]
    edits: Edits,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub(super) struct Named {
    /// The schedule's name
    name: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub(super) struct Common {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Add(args) => add(args).await,
        Command::List(args) => list(args).await,
        Command::Show(args) => show(args).await,
        Command::Run { name, start } => return run_now(name, &start).await,
        Command::Pause(args) => pause(args, false).await,
        Command::Resume(args) => pause(args, true).await,
        Command::Remove(args) => remove(args).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

async fn add(args: Add) -> anyhow::Result<()> {
    let time_zone = args.time_zone.or_else(|| {
        args.cron.as_ref().map(|_| TimeZone::system().iana_name().unwrap_or("UTC").to_owned())
    });
    let settings = Settings {
        name: args.name,
        timing: Timing { cron: args.cron, time_zone, every_seconds: args.every },
        if_changed: args.if_changed,
        metrics: args.metrics,
        margin: args.margin.map(|percent| percent / 100.0),
    };
    settings.check()?;
    let session = open(&args.common.fleet).await?;
    let frozen = PlanText::read(&args.plan)?.edited(&args.edits)?.freeze().await?;
    // The agents need not be online yet. If they are, the plan gets the warnings of `regatta run`.
    match session.preview(&frozen.spec).await {
        Ok(_) => submit::upload(&session, &frozen).await?,
        Err(_) => submit::upload_files(&session, &frozen).await?,
    }
    let request = v1::AddScheduleRequest {
        settings: settings.into_wire(),
        spec: frozen.spec.clone().into_wire(),
        version: Some(VERSION.to_owned()),
    };
    let answer = session.call(client(&session).add_schedule(request)).await?;
    for notice in &answer.notices {
        render::note(render::paragraph("note: ", notice).trim_end());
    }
    let schedule: Schedule = read(answer.schedule)?;
    args.common.format.print(&schedule, || describe(&schedule))
}

async fn list(Common { format, fleet }: Common) -> anyhow::Result<()> {
    let session = open(&fleet).await?;
    let answer = session.call(client(&session).list_schedules(v1::ListSchedulesRequest {})).await?;
    let schedules: Vec<Schedule> = read(answer.schedules)?;
    format.print(&json!({"schedules": schedules}), || draw_list(&schedules))
}

async fn show(Named { name, common }: Named) -> anyhow::Result<()> {
    let session = open(&common.fleet).await?;
    let answer =
        session.call(client(&session).get_schedule(v1::GetScheduleRequest { name })).await?;
    let schedule: Schedule = read(answer.schedule)?;
    let firings: Vec<Firing> = read(answer.firings)?;
    let report = json!({"schedule": schedule, "plan": answer.plan, "firings": firings});
    common.format.print(&report, || format!("{}\n{}", describe(&schedule), draw_firings(&firings)))
}

async fn run_now(name: String, start: &Start) -> anyhow::Result<ExitCode> {
    require_coordinator(&start.fleet)?;
    let request = v1::RunScheduleRequest { name };
    let start_run = async |session: &Session| {
        anyhow::Ok(session.call(client(session).run_schedule(request)).await?.run)
    };
    start.run_and_follow(start_run).await
}

async fn pause(Named { name, common }: Named, resume: bool) -> anyhow::Result<()> {
    let session = open(&common.fleet).await?;
    let request = v1::PauseScheduleRequest { name, resume };
    let schedule: Schedule =
        read(session.call(client(&session).pause_schedule(request)).await?.schedule)?;
    common.format.print(&schedule, || describe(&schedule))
}

async fn remove(Named { name, common }: Named) -> anyhow::Result<()> {
    let session = open(&common.fleet).await?;
    let request = v1::RemoveScheduleRequest { name: name.clone() };
    session.call(client(&session).remove_schedule(request)).await?;
    let message = format!("Removed {}. Its runs and alerts stay.", render::safe(&name));
    common.format.print(&json!({"removed": name}), || message)
}

async fn open(fleet: &Fleet) -> anyhow::Result<Session> {
    require_coordinator(fleet)?;
    Session::open(fleet).await
}

fn require_coordinator(fleet: &Fleet) -> anyhow::Result<()> {
    let problem = "schedules need a coordinator, because a local command leaves nothing running to \
                   fire them; start `regatta coordinator` and `regatta agent`, which may share this \
                   machine, and then use `regatta login`";
    fleet.login()?.ok_or_else(|| Invalid::new(problem))?;
    Ok(())
}

fn client(session: &Session) -> ScheduleServiceClient<Connection> {
    ScheduleServiceClient::new(session.connection.clone())
}

fn describe(schedule: &Schedule) -> String {
    let name = &schedule.settings.name;
    let next = match schedule.next_ms {
        Some(next_ms) => format!("It fires next at {}.", zoned_time(next_ms)),
        None => format!("It is paused until `regatta schedule resume {name}`."),
    };
    render::paragraph("", &format!("{name}: {}. {next}", describe_timing(&schedule.settings)))
}

fn describe_timing(settings: &Settings) -> String {
    format!("{}{}", settings.timing, if settings.if_changed { ", if changed" } else { "" })
}

/// The time on this machine's clock. It names the zone, because a schedule can have another.
fn zoned_time(milliseconds: i64) -> String {
    let Ok(time) = Timestamp::from_millisecond(milliseconds) else { return UNKNOWN.to_owned() };
    time.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M %Z").to_string()
}

fn draw_list(schedules: &[Schedule]) -> String {
    if schedules.is_empty() {
        return "No schedules yet. See `regatta schedule add --help`.".to_owned();
    }
    let mut table = Table::new("<<<<");
    table.row(["schedule", "when", "next", "last run"]);
    for schedule in schedules {
        let last = schedule.last_run.as_ref().zip(schedule.last_status);
        table.row([
            schedule.settings.name.clone(),
            describe_timing(&schedule.settings),
            schedule.next_ms.map_or("paused".to_owned(), zoned_time),
            last.map_or(UNKNOWN.to_owned(), |(run, status)| format!("{run} {status}")),
        ]);
    }
    table.draw()
}

fn draw_firings(firings: &[Firing]) -> String {
    if firings.is_empty() {
        return "It has not fired yet.".to_owned();
    }
    let mut table = Table::new("<<<<");
    table.row(["time", "outcome", "run", "notes"]);
    for firing in firings.iter().take(MAX_FIRINGS_SHOWN) {
        let notes: Vec<_> = firing.findings.iter().chain(&firing.note).cloned().collect();
        table.row([
            render::local_time(firing.time_ms),
            firing.outcome.to_string(),
            firing.run.clone().unwrap_or(UNKNOWN.to_owned()),
            notes.join("; "),
        ]);
    }
    table.draw()
}
