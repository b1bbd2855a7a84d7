//! Cron expressions of five fields, and the times that they name in a time zone.
//!
//! Daylight saving time is handled as in Vixie cron. A time that the clocks skip fires once, just
//! after the gap. A time that they repeat fires once, unless the expression names every hour.

use std::{ops::RangeInclusive, str::FromStr};

use jiff::{Timestamp, ToSpan as _, civil::Date, tz::TimeZone};

use crate::base::text::{self, Invalid};

/// The 29th of February falls on a given day of the week at least once in 40 years.
const MAX_DAYS_SEARCHED: usize = 41 * 366;
const SHORTHANDS: [(&str, &str); 5] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
];

const MINUTE: Field = Field { name: "minute", range: 0..=59, words: &[] };
const HOUR: Field = Field { name: "hour", range: 0..=23, words: &[] };
const DAY: Field = Field { name: "day of the month", range: 1..=31, words: &[] };
const MONTH: Field = Field {
    name: "month",
    range: 1..=12,
    words: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
};
/// Sunday is both 0 and 7.
const WEEKDAY: Field = Field {
    name: "day of the week",
    range: 0..=7,
    words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"],
};

/// Each list is sorted.
pub(super) struct Cron {
    minutes: Vec<i8>,
    hours: Vec<i8>,
    days: Vec<i8>,
    months: Vec<i8>,
    weekdays: Vec<i8>,
    /// If neither field of days starts with `*`, cron takes a date that matches either.
    takes_either_day: bool,
}

struct Field {
    name: &'static str,
    range: RangeInclusive<i8>,
    /// The names of the values, from the start of the range.
    words: &'static [&'static str],
}

impl Cron {
    /// The first time later than `after`. Absent if no date matches, as with the 30th of February.
    pub(super) fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        // A gap at midnight moves yesterday's last times into today.
        let yesterday = zone.to_datetime(after).date().yesterday().ok()?;
        let dates = yesterday.series(1.day()).take(MAX_DAYS_SEARCHED);
        dates.filter(|date| self.matches(*date)).find_map(|date| {
            self.times_on(date, zone).into_iter().filter(|time| *time > after).min()
        })
    }

    fn matches(&self, date: Date) -> bool {
        let weekday = date.weekday().to_sunday_zero_offset();
        let is_weekday = self.weekdays.iter().any(|other| other % 7 == weekday);
        let is_day = self.days.contains(&date.day());
        self.months.contains(&date.month())
            && if self.takes_either_day { is_day || is_weekday } else { is_day && is_weekday }
    }

    fn times_on(&self, date: Date, zone: &TimeZone) -> Vec<Timestamp> {
        let mut times = Vec::new();
        for &hour in &self.hours {
            for &minute in &self.minutes {
                let instants = zone.to_ambiguous_timestamp(date.at(hour, minute, 0, 0));
                times.extend(instants.compatible().ok());
                if self.hours.len() == 24 {
                    times.extend(instants.later().ok());
                }
            }
        }
        times
    }
}

impl FromStr for Cron {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim().to_lowercase();
        let shorthand = SHORTHANDS.iter().find(|(word, _)| *word == text);
        let text = shorthand.map_or(text.as_str(), |(_, fields)| fields);
        let [minute, hour, day, month, weekday] = Vec::from_iter(text.split_whitespace())[..]
        else {
            return Err(Invalid::new(
                "a cron expression has five fields, for the minute, hour, day of the month, month \
                 and day of the week; '0 2 * * *' is every night at 02:00",
            ));
        };
        Ok(Self {
            minutes: MINUTE.parse(minute)?,
            hours: HOUR.parse(hour)?,
            days: DAY.parse(day)?,
            months: MONTH.parse(month)?,
            weekdays: WEEKDAY.parse(weekday)?,
            takes_either_day: !day.starts_with('*') && !weekday.starts_with('*'),
        })
    }
}

impl Field {
    fn parse(&self, list: &str) -> Result<Vec<i8>, Invalid> {
        let mut values = Vec::new();
        for item in list.split(',') {
            values.extend(self.parse_item(item).ok_or_else(|| {
                Invalid(format!(
                    "`{}` is not a cron expression's {}; write *, a number from {} to {}, a rising \
                     range such as 1-5, or a step such as */2",
                    text::shorten(item, 40),
                    self.name,
                    self.range.start(),
                    self.range.end()
                ))
            })?);
        }
        values.sort_unstable();
        values.dedup();
        Ok(values)
    }

    fn parse_item(&self, item: &str) -> Option<Vec<i8>> {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        // `*/90` does not mean every 90 minutes, so such a step is refused.
        let step: i8 = step.parse().ok().filter(|step| (1..=*self.range.end()).contains(step))?;
        let range = match range.split_once('-') {
            _ if range == "*" => self.range.clone(),
            Some((first, "sun")) if self.words.contains(&"sun") => self.parse_value(first)?..=7,
            Some((first, last)) => self.parse_value(first)?..=self.parse_value(last)?,
            None if item.contains('/') => self.parse_value(range)?..=*self.range.end(),
            None => self.parse_value(range)?..=self.parse_value(range)?,
        };
        (!range.is_empty()).then(|| range.step_by(step as usize).collect())
    }

    fn parse_value(&self, text: &str) -> Option<i8> {
        match self.words.iter().position(|word| *word == text) {
            Some(position) => Some(self.range.start() + position as i8),
            None => text.parse().ok().filter(|value| self.range.contains(value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    #[track_caller]
    fn assert_fires(cron: &str, zone: &str, after: &str, expected: &[&str]) {
        let cron: Cron = cron.parse().unwrap();
        let zone = TimeZone::get(zone).unwrap();
        let mut time = zone.to_timestamp(after.parse().unwrap()).unwrap();
        for expected in expected {
            time = cron.next(time, &zone).unwrap();
            let shown = time.to_zoned(zone.clone()).strftime("%m-%d %H:%M%:z").to_string();
            assert_eq!(shown, *expected);
        }
    }

    #[test]
    fn fields_take_lists_ranges_steps_and_names() {
        // 2026-01-02 is a Friday.
        for (cron, expected) in [
            ("*/20 9-10 * * *", ["01-03 09:00+00:00", "01-03 09:20+00:00"]),
            ("0 2 * * MON-fri", ["01-05 02:00+00:00", "01-06 02:00+00:00"]),
            ("0 2 * * sat-sun", ["01-03 02:00+00:00", "01-04 02:00+00:00"]),
            ("0 2 * * 7", ["01-04 02:00+00:00", "01-11 02:00+00:00"]),
            ("0 0 3 * mon", ["01-03 00:00+00:00", "01-05 00:00+00:00"]),
            ("0 0 */2 * mon", ["01-05 00:00+00:00", "01-19 00:00+00:00"]),
            ("5/30 0 29 feb *", ["02-29 00:05+00:00", "02-29 00:35+00:00"]),
            (" @Monthly ", ["02-01 00:00+00:00", "03-01 00:00+00:00"]),
        ] {
            assert_fires(cron, "UTC", "2026-01-02T12:00", &expected);
        }
    }

    #[test]
    fn a_time_that_the_clocks_skip_or_repeat_fires_once() {
        let berlin = "Europe/Berlin";
        let spring = ["03-28 02:30+01:00", "03-29 03:30+02:00", "03-30 02:30+02:00"];
        assert_fires("30 2 * * *", berlin, "2026-03-28T00:00", &spring);
        let both = ["03-29 03:30+02:00", "03-30 02:30+02:00"];
        assert_fires("30 2,3 * * *", berlin, "2026-03-29T00:00", &both);
        let autumn = ["10-25 02:30+02:00", "10-26 02:30+01:00"];
        assert_fires("30 2 * * *", berlin, "2026-10-25T00:00", &autumn);
        let midnight = ["09-06 01:00-03:00", "09-07 00:00-03:00"];
        assert_fires("@daily", "America/Santiago", "2026-09-05T12:00", &midnight);
    }

    #[test]
    fn an_hourly_schedule_stays_hourly_when_the_clocks_change() {
        let autumn = ["10-25 02:00+02:00", "10-25 02:00+01:00", "10-25 03:00+01:00"];
        assert_fires("@hourly", "Europe/Berlin", "2026-10-25T01:30", &autumn);
        let spring = ["03-29 03:00+02:00", "03-29 04:00+02:00"];
        assert_fires("@hourly", "Europe/Berlin", "2026-03-29T01:30", &spring);
    }

    #[test]
    fn a_mistake_names_its_field() {
        for (cron, part) in [
            ("0 2 * *", "five fields"),
            ("0 0 2 * * *", "five fields"),
            ("*/90 * * * *", "`*/90` is not a cron expression's minute"),
            ("0 24 * * *", "hour"),
            ("0 22-6 * * *", "a rising range"),
            ("0 0 0 * *", "day of the month"),
            ("0 0 * * fun", "day of the week"),
        ] {
            let error = cron.parse::<Cron>().err().unwrap().0;
            assert!(error.contains(part), "{cron}: {error}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_is_read_or_refused(text in "([-*/,0-9é]{1,4} ){4}[-*/,0-9a-z]{1,4}") {
            if let Ok(cron) = text.parse::<Cron>() {
                prop_assert!(!cron.minutes.is_empty() && !cron.weekdays.is_empty());
            }
        }

        #[test]
        fn a_daily_time_comes_every_23_to_25_hours(
            hour in 0..24,
            zone in "Europe/Berlin|America/Santiago|America/Nuuk|Australia/Lord_Howe",
            month in prop::sample::select(vec![3_i8, 4, 9, 10]),
        ) {
            let cron: Cron = format!("15 {hour} * * *").parse().unwrap();
            let zone = TimeZone::get(&zone).unwrap();
            let start = zone.to_timestamp(jiff::civil::date(2026, month, 1).at(12, 0, 0, 0));
            let mut time = cron.next(start.unwrap(), &zone).unwrap();
            for _ in 0..31 {
                let next = cron.next(time, &zone).unwrap();
                prop_assert!((23..=25).contains(&next.duration_since(time).as_hours()));
                time = next;
            }
        }
    }
}
