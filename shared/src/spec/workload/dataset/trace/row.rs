//! One recorded request, whatever the format of its trace.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::base::text::{Invalid, shorten};

/// Later than any real time. The bound keeps differences of times from overflowing.
const MAX_MICROSECONDS: f64 = 1e18;

#[derive(Default)]
pub(super) struct Row {
    pub(super) time_us: i64,
    pub(super) input: u32,
    pub(super) output: u32,
    pub(super) images: u32,
    pub(super) sharing: Sharing,
    /// Absent if the row stands alone.
    pub(super) turn: Option<Box<Turn>>,
}

/// How a trace says what a prompt has in common with earlier ones.
#[derive(Default)]
pub(super) enum Sharing {
    #[default]
    Nothing,
    /// Prompts of one `scope` that start with the same ids start with the same text.
    Blocks { scope: u64, tokens: u32, ids: Vec<u64> },
    /// This many tokens of the session's row before.
    Previous(u32),
}

/// A row's place in a session.
#[derive(Default)]
pub(super) struct Turn {
    pub(super) session: u64,
    /// Orders the session's rows.
    pub(super) order: u64,
    /// The `order` of each row that this one waits for. If none of them is replayed, it waits for
    /// the row before it.
    pub(super) after: Vec<u64>,
    /// If absent, the time since the end of the row before.
    pub(super) think_us: Option<u64>,
    /// When the reply ended. If that is unknown, when the request was sent.
    pub(super) end_us: i64,
}

/// Returns `None` unless the number is whole, and small enough to be a count.
pub(super) fn whole(number: f64) -> Option<u32> {
    Some(number as u32).filter(|count| f64::from(*count) == number)
}

/// Converts a time in units of `unit_us` microseconds.
pub(super) fn microseconds(key: &str, time: f64, unit_us: f64) -> Result<i64, Invalid> {
    let microseconds = (time * unit_us).round();
    if (0.0..MAX_MICROSECONDS).contains(&microseconds) {
        return Ok(microseconds as i64);
    }
    Err(Invalid(format!("`{key}` is {time}, which is not a time")))
}

/// Reads a date and a time of day. One without an offset is taken as UTC.
pub(super) fn parse_instant(key: &str, text: &str) -> Result<i64, Invalid> {
    let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
    let instant = text.parse::<Timestamp>().or_else(in_utc).ok().filter(|_| text.contains(':'));
    instant.map(|instant| instant.as_microsecond()).ok_or_else(|| {
        Invalid(format!(
            "`{key}` is `{}`, which is neither seconds nor a time like 2023-11-16 18:15:46.68",
            shorten(text, 60)
        ))
    })
}
