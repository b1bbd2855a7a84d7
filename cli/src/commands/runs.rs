//! `regatta runs`: lists runs.

use jiff::{Span, Timestamp, ToSpan as _, Zoned, civil};
use regatta_proto::v1;
use regatta_shared::{
    base::text::{Invalid, shorten},
    queue::{run_filter::RunFilter, run_state::RunSummary},
    results::status::Status,
    wire::Wire as _,
};
use serde_json::{Value, json};

use crate::{
    render::{self, Format, Table},
    session::{Fleet, Session, read},
};

/// `regatta show` has the whole note.
const NOTE_CHARS: usize = 80;
const DATE_CHARS: usize = "2026-03-01".len();

#[derive(clap::Args)]
#[command(after_help = "A run must pass every filter. Letter case is ignored.
A TIME is a local date or time (2026-03-01, 2026-03-01T14:00), or how long ago it was (36h, 7d).

Examples:
  regatta runs --limit 5 --json
  regatta runs --tag nightly --status failed --since 7d")]
pub(super) struct Args {
    /// How many runs to list
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Only runs with this tag
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Only runs with this text in their id, name, note or tags
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only runs that are running, succeeded, failed or cancelled
    #[arg(long)]
    status: Option<Status>,
    /// Only runs with a job on this agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only runs with a job of this model
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Only runs submitted at or after this time
    #[arg(long, value_name = "TIME", value_parser = parse_start)]
    since: Option<Timestamp>,
    /// Only runs submitted before this time. A date includes its whole day
    #[arg(long, value_name = "TIME", value_parser = parse_end)]
    until: Option<Timestamp>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let Args { limit, tags, search, status, agent, model, since, until, format, fleet } = args;
    let since_ms = since.map(Timestamp::as_millisecond);
    let before_ms = until.map(Timestamp::as_millisecond);
    let filter = RunFilter { tags, search, status, agent, model, since_ms, before_ms };
    let runs = list(&Session::open(&fleet).await?, &filter, limit).await?;
    format.print(&json!({"runs": runs.iter().map(as_json).collect::<Vec<_>>()}), || {
        match runs.is_empty() {
            false => draw(&runs),
            true if filter == RunFilter::default() => {
                "No runs yet. Try `regatta quickstart`.".to_owned()
            }
            true => "No run passes the filters.".to_owned(),
        }
    })
}

/// Fetches up to `limit` runs, newest first.
pub(super) async fn list(
    session: &Session,
    filter: &RunFilter,
    limit: u32,
) -> anyhow::Result<Vec<RunSummary>> {
    let mut runs: Vec<RunSummary> = Vec::new();
    let mut page_token = String::new();
    loop {
        let page_size = limit - runs.len() as u32;
        let request =
            v1::ListRunsRequest { page_size, page_token, filter: filter.clone().into_wire() };
        let page = session.call(session.runs().list_runs(request)).await?;
        runs.extend(read::<Vec<_>, _>(page.runs)?);
        page_token = page.next_page_token;
        if page_token.is_empty() || runs.len() >= limit as usize {
            return Ok(runs);
        }
    }
}

pub(super) fn as_json(summary: &RunSummary) -> Value {
    json!({
        "run": summary.run,
        "name": summary.name,
        "status": summary.status,
        "created_at": render::timestamp(summary.created_ms),
        "jobs": summary.jobs,
        "tags": summary.tags,
        "note": summary.note,
        "samples_dropped_at": summary.samples_dropped_ms.map(render::timestamp),
    })
}

pub(super) fn draw(runs: &[RunSummary]) -> String {
    let has_tags = runs.iter().any(|run| !run.tags.is_empty());
    let mut header = vec!["run", "submitted", "name", "status", "jobs"];
    header.extend(has_tags.then_some("tags"));
    let mut table = Table::new(&"<".repeat(header.len()));
    table.row(header);
    let mut notes = String::new();
    for run in runs {
        let jobs: Vec<_> =
            run.jobs.iter().map(|(status, count)| format!("{count} {status}")).collect();
        let mut cells = vec![
            run.run.clone(),
            render::local_time(run.created_ms),
            run.name.clone(),
            run.status.to_string(),
            jobs.join(", "),
        ];
        cells.extend(has_tags.then(|| run.tags.join(" ")));
        table.row(cells);
        if let Some(note) = &run.note {
            notes +=
                &render::paragraph(&format!("note on {}: ", run.run), &shorten(note, NOTE_CHARS));
        }
    }
    if notes.is_empty() { table.draw() } else { format!("{}\n{notes}", table.draw()) }
}

fn parse_start(text: &str) -> Result<Timestamp, Invalid> {
    parse_time(text, Span::new(), &Zoned::now())
}

fn parse_end(text: &str) -> Result<Timestamp, Invalid> {
    parse_time(text, 1.day(), &Zoned::now())
}

/// A date alone means this long after the start of that day.
fn parse_time(text: &str, into_day: Span, now: &Zoned) -> Result<Timestamp, Invalid> {
    let text = text.trim();
    let local = || {
        let mut time: civil::DateTime = text.parse().ok()?;
        if text.len() <= DATE_CHARS {
            time = time.checked_add(into_day).ok()?;
        }
        time.to_zoned(now.time_zone().clone()).ok()
    };
    let ago = || now.checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    let time = text.parse().ok().or_else(|| Some(local().or_else(ago)?.timestamp()));
    time.ok_or_else(|| {
        Invalid::new("write a date, a time or an age, such as 2026-03-01, 2026-03-01T14:00 or 7d")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_local_unless_it_has_an_offset_and_a_date_is_its_whole_day() {
        let now: Zoned = "2026-03-10T12:00+02:00[+02:00]".parse().unwrap();
        let end = |text| parse_time(text, 1.day(), &now).map(|time| time.to_string());
        for (text, expected) in [
            ("2026-03-01", "2026-03-01T22:00:00Z"),
            ("2026-03-01T14:00", "2026-03-01T12:00:00Z"),
            ("2026-03-01 14:00", "2026-03-01T12:00:00Z"),
            ("2026-03-01T14:00:00Z", "2026-03-01T14:00:00Z"),
            ("7d", "2026-03-03T10:00:00Z"),
            ("36h", "2026-03-08T22:00:00Z"),
        ] {
            assert_eq!(end(text).unwrap(), expected);
        }
        for text in ["", "soon", "2026-02-30", "7", "999999999d"] {
            assert!(end(text).is_err(), "{text}");
        }
    }
}
