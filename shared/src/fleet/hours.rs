//! The hours of the week in which an owner offers a machine. Takes the time as an argument.

use std::{fmt, str::FromStr};

use jiff::{Timestamp, ToSpan as _, Zoned, civil::DateTime};

use crate::base::text::Invalid;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY_MINUTES: u32 = 24 * 60;
const WEEK_MINUTES: u32 = 7 * DAY_MINUTES;

/// Some days, a range of times, or both: `sat,sun`, `22:00-06:00`, `mon-fri 19-7`. A range that
/// passes midnight belongs to the day on which it starts.
#[derive(Clone, Debug)]
pub struct Hours {
    text: String,
    /// Monday is 0.
    days: Vec<u32>,
    start_minute: u32,
    minutes: u32,
}

/// When the next of the hours begin. Absent if `now` is within any of them, or if there are none.
pub fn next_opening(hours: &[Hours], now: &Zoned) -> Option<Timestamp> {
    let wait = hours.iter().map(|hours| hours.minutes_until_open(now.datetime())).min()?;
    if wait == 0 {
        return None;
    }
    // The wait is counted on the wall clock, which daylight saving time can move.
    let this_minute = now.date().at(now.hour(), now.minute(), 0, 0);
    let opening = this_minute.checked_add(i64::from(wait).minutes()).ok()?;
    let instants = now.time_zone().to_ambiguous_timestamp(opening);
    let first = instants.compatible().ok().filter(|first| *first > now.timestamp());
    first.or(instants.later().ok())
}

impl Hours {
    fn minutes_until_open(&self, now: DateTime) -> u32 {
        let day = now.weekday().to_monday_zero_offset() as u32;
        let minute_of_week = day * DAY_MINUTES + now.hour() as u32 * 60 + now.minute() as u32;
        let waits = self.days.iter().map(|day| {
            let start = day * DAY_MINUTES + self.start_minute;
            let since_start = (minute_of_week + WEEK_MINUTES - start) % WEEK_MINUTES;
            if since_start < self.minutes { 0 } else { WEEK_MINUTES - since_start }
        });
        waits.min().unwrap_or(0)
    }

    fn parse(text: &str) -> Option<Self> {
        let compact: String = text.to_lowercase().split_whitespace().collect();
        if compact.is_empty() {
            return None;
        }
        let times_start = compact.find(|c: char| c.is_ascii_digit()).unwrap_or(compact.len());
        let (days, times) = compact.split_at(times_start);
        let days = parse_days(if days.is_empty() { "mon-sun" } else { days })?;
        let (start, end) = if times.is_empty() { ("0", "24") } else { times.split_once('-')? };
        let start_minute = parse_time(start).filter(|minute| *minute < DAY_MINUTES)?;
        let end_minute = parse_time(end).filter(|minute| *minute != start_minute)?;
        let minutes = (end_minute + DAY_MINUTES - start_minute - 1) % DAY_MINUTES + 1;
        Some(Self { text: text.to_owned(), days, start_minute, minutes })
    }
}

fn parse_days(text: &str) -> Option<Vec<u32>> {
    let day = |name: &str| {
        let position = DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(name))?;
        Some(position as u32)
    };
    let mut days = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = day(first)?;
        let count = (day(last)? + 7 - first) % 7 + 1;
        days.extend((first..first + count).map(|day| day % 7));
    }
    Some(days)
}

/// Returns the minutes since midnight.
fn parse_time(text: &str) -> Option<u32> {
    let (hour, minute) = text.split_once(':').unwrap_or((text, "0"));
    let hour: u8 = hour.parse().ok()?;
    let minute: u8 = minute.parse().ok().filter(|minute| *minute < 60)?;
    Some(u32::from(hour) * 60 + u32::from(minute)).filter(|total| *total <= DAY_MINUTES)
}

impl FromStr for Hours {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text).ok_or_else(|| {
            Invalid::new(
                "write two different times, days, or both: 22:00-06:00, sat,sun or \
                 'mon-fri 19:00-07:00'",
            )
        })
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    /// `now` and the answer are in Berlin.
    fn opening(hours: &[&str], now: &str) -> String {
        let hours: Vec<Hours> = hours.iter().map(|text| text.parse().unwrap()).collect();
        let now: Zoned = format!("{now}[Europe/Berlin]").parse().unwrap();
        let Some(opening) = next_opening(&hours, &now) else { return "open".to_owned() };
        opening.to_zoned(now.time_zone().clone()).strftime("%a %H:%M%:z").to_string()
    }

    #[test]
    fn a_machine_is_open_within_any_of_its_hours() {
        let office = ["Mon-Fri 19:00 - 07:00", "saturday,sun"];
        // 2026-01-05 is a Monday.
        for (hours, now, expected) in [
            (&[][..], "2026-01-05T12:00", "open"),
            (&["22-6"], "2026-01-05T05:59", "open"),
            (&["22-6"], "2026-01-05T06:00:30", "Mon 22:00+01:00"),
            (&["22-0"], "2026-01-05T23:59", "open"),
            (&["fri-mon"], "2026-01-06T00:00", "Fri 00:00+01:00"),
            (&office, "2026-01-05T03:00", "Mon 19:00+01:00"),
            (&office, "2026-01-06T03:00", "open"),
            (&office, "2026-01-10T12:00", "open"),
            (&["22-23"], "2026-03-28T23:30", "Sun 22:00+02:00"),
            (&["2:30-4"], "2026-10-25T02:10+01:00", "Sun 02:30+01:00"),
        ] {
            assert_eq!(opening(hours, now), expected, "{hours:?} at {now}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "22", "6-6", "25-3", "24-3", "1:60-3", "mo 1-2", "nights", "1-2-3"] {
            assert!(text.parse::<Hours>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_hours_are_open_at_their_opening(
            text in "(mon|wed-tue|sat,sun|é)? ?[0-2]?[0-9](:[0-6]0)?-[0-2]?[0-9]",
            second in 1_700_000_000..1_800_000_000_i64,
        ) {
            let now = Timestamp::from_second(second).unwrap().in_tz("Asia/Kolkata").unwrap();
            let hours = Vec::from_iter(text.parse::<Hours>().ok());
            if let Some(opening) = next_opening(&hours, &now) {
                prop_assert!(opening > now.timestamp());
                let then = opening.to_zoned(now.time_zone().clone());
                prop_assert_eq!(next_opening(&hours, &then), None);
            }
        }
    }
}
