//! Terminal output, at most 100 columns wide. Results go to stdout, and everything else to stderr.

pub(crate) mod annotations;
mod cache;
mod column;
pub(crate) mod comparison;
mod depth;
pub(crate) mod identity;
pub(crate) mod imported;
mod names;
pub(crate) mod progress;
pub(crate) mod results;
mod rounds;
mod shares;
mod table;
pub(crate) mod tuning;
mod warnings;

use std::io::{self, Write as _};

use regatta_shared::{
    base::{stats::Interval, text},
    fleet::devices::Devices,
    results::{metrics::Metric, result::RequestCounts},
};
use serde::Serialize;

pub(crate) use self::table::Table;

const WIDTH: usize = 100;
/// An interval wider than this factor says nothing about the figure.
const MAX_SPREAD_FACTOR: f64 = 99.0;
pub(crate) const UNKNOWN: &str = "-";

/// Chooses between output for people and for programs.
#[derive(clap::Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    pub(crate) fn print(
        &self,
        json: &impl Serialize,
        draw_text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        print(&if self.json { serde_json::to_string_pretty(json)? } else { draw_text() })
    }
}

/// The program that was reading stdout, such as `head`, has closed the pipe.
#[derive(Debug)]
pub(crate) struct ReaderGone;

impl std::fmt::Display for ReaderGone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("nothing reads the output")
    }
}

impl ReaderGone {
    /// Marks an error from writing to stdout, if the pipe is closed.
    pub(crate) fn mark(error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::BrokenPipe) => error.context(Self),
            _ => error,
        }
    }
}

/// Prints to stdout. A closed pipe is not an error, so the command goes on to its own exit code.
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    match print_part(text) {
        Err(error) if error.is::<ReaderGone>() => Ok(()),
        outcome => outcome,
    }
}

/// Prints one part of a long output. A closed pipe ends the command with exit code 0, so this is
/// only for a command that has nothing left to do but print.
pub(crate) fn print_part(text: &str) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{}", text.trim_end_matches('\n'))
        .map_err(|error| ReaderGone::mark(error.into()))
}

pub(crate) fn note(text: &str) {
    // If stderr is closed, there is nowhere to report the error.
    let _ = writeln!(io::stderr(), "{text}");
}

/// Puts text from a user, a model or a server on one line, and escapes its control characters.
pub(crate) fn safe(text: &str) -> String {
    text::one_line(text)
}

/// Wraps `text` into a paragraph that starts with `lead`. Later lines are indented to match.
pub(crate) fn paragraph(lead: &str, text: &str) -> String {
    let indent = " ".repeat(console::measure_text_width(lead));
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&safe(text), options) + "\n"
}

/// RFC 3339, in UTC.
pub(crate) fn timestamp(milliseconds: i64) -> String {
    jiff::Timestamp::from_millisecond(milliseconds)
        .map_or(UNKNOWN.to_owned(), |time| time.to_string())
}

pub(crate) fn local_time(milliseconds: i64) -> String {
    let zoned = jiff::Timestamp::from_millisecond(milliseconds)
        .map(|time| time.to_zoned(jiff::tz::TimeZone::system()));
    zoned.map_or(UNKNOWN.to_owned(), |time| time.strftime("%Y-%m-%d %H:%M").to_string())
}

/// An agent, with the device if a job is pinned to one.
pub(crate) fn place(agent: &str, devices: &Devices) -> String {
    devices.text().map_or(agent.to_owned(), |device| format!("{agent} {device}"))
}

/// Formats a figure, or a dash if the figure is unknown.
pub(crate) fn maybe(value: Option<f64>) -> String {
    value.map_or(UNKNOWN.to_owned(), text::figure)
}

/// Formats the requests that failed, out of those that were sent: `3/28`.
fn failed_requests(requests: &RequestCounts) -> String {
    let Some(failed) = requests.failed else { return UNKNOWN.to_owned() };
    format!("{failed}/{}", failed + requests.completed.unwrap_or(0) + requests.cut_off)
}

/// Formats a metric's value with its interval, padded so that a column of them lines up.
pub(crate) fn with_interval(
    metric: Metric,
    value: Option<f64>,
    interval: Option<&Interval>,
) -> String {
    // The interval of a share is not symmetric, so both of its ends are shown.
    if let (Metric::Accuracy, Some(share)) = (metric, interval) {
        let [estimate, low, high] =
            [share.estimate, share.low, share.high].map(|share| 100.0 * share);
        return format!("{estimate:.0}% ({low:.0}% to {high:.0}%)");
    }
    format!("{}{:5}", maybe(value), interval.map(spread).unwrap_or_default())
}

/// Formats an interval over rounds as `±4%`. Such an interval is symmetric as a ratio, so a wide
/// one is shown as a factor, such as `±3x`.
fn spread(interval: &Interval) -> String {
    match interval.high / interval.estimate {
        factor if factor > MAX_SPREAD_FACTOR => " (too few rounds)".to_owned(),
        factor if factor > 2.0 => format!(" ±{:.0}x", factor.ceil()),
        factor => format!(" ±{:.0}%", (100.0 * (factor - 1.0)).ceil()),
    }
}
