//! When a schedule fires. Takes the time as an argument.

use std::fmt;

use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::cron::Cron;
use crate::base::{
    limits::check_name,
    text::{self, Invalid},
};

const MAX_PERIOD_SECONDS: u64 = 366 * 86_400;
const UNITS: [(char, u64); 4] = [('d', 86_400), ('h', 3_600), ('m', 60), ('s', 1)];

/// `schedule_service.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub cron: Option<String>,
    pub time_zone: Option<String>,
    pub every_seconds: Option<u64>,
}

impl Timing {
    /// The first time later than `now_ms`. Periods are counted from `origin_ms`, so that a late
    /// firing does not delay those that follow.
    pub fn next_ms(&self, origin_ms: i64, now_ms: i64) -> Result<i64, Invalid> {
        match (&self.cron, self.every_seconds) {
            (Some(cron), None) => self.next_of_cron(cron, now_ms),
            (None, Some(_)) if self.time_zone.is_some() => {
                Err(Invalid::new("a time zone goes only with a cron expression"))
            }
            (None, Some(seconds @ 1..=MAX_PERIOD_SECONDS)) => {
                let period_ms = 1_000 * seconds as i64;
                Ok(now_ms + period_ms - (now_ms - origin_ms).rem_euclid(period_ms))
            }
            (None, Some(_)) => Err(Invalid::new("a period is from 1 second to 366 days")),
            _ => Err(Invalid::new("a schedule needs either a cron expression or a period")),
        }
    }

    fn next_of_cron(&self, expression: &str, now_ms: i64) -> Result<i64, Invalid> {
        let cron: Cron = expression.parse()?;
        check_name(&text::one_line(expression))
            .map_err(|_| Invalid::new("this cron expression is too long"))?;
        let name = self.zone_name();
        let zone = TimeZone::get(name).map_err(|_| {
            Invalid(format!(
                "there is no time zone `{}`; give a name such as Europe/Berlin or UTC, and check \
                 that the package tzdata is installed",
                text::shorten(name, 60)
            ))
        })?;
        let next = Timestamp::from_millisecond(now_ms).ok().and_then(|now| cron.next(now, &zone));
        next.map(Timestamp::as_millisecond)
            .ok_or_else(|| Invalid::new("no date matches this cron expression"))
    }

    fn zone_name(&self) -> &str {
        self.time_zone.as_deref().unwrap_or("UTC")
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cron {
            Some(cron) => write!(f, "{cron} in {}", self.zone_name()),
            None => write!(f, "every {}", describe_period(self.every_seconds.unwrap_or_default())),
        }
    }
}

/// Reads a period such as `6h` or `1h30m`, and returns its seconds.
pub fn parse_period(text: &str) -> Result<u64, Invalid> {
    let text: String = text.to_lowercase().split_whitespace().collect();
    let mut rest = text.as_str();
    let mut seconds: u64 = 0;
    for (unit, unit_seconds) in UNITS {
        if let Some((count, later)) = rest.split_once(unit)
            && let Ok(count) = count.parse::<u32>()
        {
            seconds += u64::from(count) * unit_seconds;
            rest = later;
        }
    }
    if rest.is_empty() && (1..=MAX_PERIOD_SECONDS).contains(&seconds) {
        return Ok(seconds);
    }
    Err(Invalid::new("write whole numbers with d, h, m or s, such as 6h or 1h30m, up to 366d"))
}

/// Writes a period as [`parse_period`] reads it.
pub fn describe_period(mut seconds: u64) -> String {
    let mut text = String::new();
    for (unit, unit_seconds) in UNITS {
        if seconds >= unit_seconds {
            text += &format!("{}{unit}", seconds / unit_seconds);
            seconds %= unit_seconds;
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    #[test]
    fn a_period_keeps_its_rhythm_after_missed_times() {
        let timing = Timing { every_seconds: Some(10), ..Timing::default() };
        let next = [500, 10_499, 10_500, 97_000].map(|now_ms| timing.next_ms(500, now_ms).unwrap());
        assert_eq!(next, [10_500, 10_500, 20_500, 100_500]);
    }

    #[test]
    fn a_timing_that_would_never_fire_is_refused() {
        let cron = |cron: &str, zone: &str| Timing {
            cron: Some(cron.into()),
            time_zone: Some(zone.into()),
            every_seconds: None,
        };
        for (timing, part) in [
            (cron("0 0 30 2 *", "UTC"), "no date matches"),
            (cron("@daily", "Mars/Olympus"), "no time zone `Mars/Olympus`"),
            (Timing { every_seconds: Some(0), ..Timing::default() }, "from 1 second"),
            (Timing::default(), "either"),
        ] {
            let error = timing.next_ms(0, 0).unwrap_err().0;
            assert!(error.contains(part), "{error}");
        }
    }

    #[test]
    fn a_period_is_whole_units_in_falling_order() {
        assert_eq!(parse_period("1H 30m"), Ok(5_400));
        for text in ["", "6", "0s", "1.5h", "-1h", "30m1h", "367d", "99999999999d", "5ms"] {
            assert!(parse_period(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_period_reads_back(seconds in 1..=MAX_PERIOD_SECONDS) {
            prop_assert_eq!(parse_period(&describe_period(seconds)), Ok(seconds));
        }
    }
}
