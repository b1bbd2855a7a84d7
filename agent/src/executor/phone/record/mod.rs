//! Keeps a phone's readings, and derives figures and warnings from them. This file reads no sensor
//! and no clock.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use regatta_host::android::{Heat, Reading};
use regatta_shared::{
    base::{
        text::figure,
        warning::{Code, Warning},
    },
    results::{
        metrics::{Source, sustained::MIN_ROUND},
        telemetry::{Point, Usage},
    },
};

/// A phone that is charging rests near 32 °C, so a much lower limit would never be met.
const MAX_COOL_CELSIUS: f64 = 36.0;
/// Android's own services and these readings use a part of a core.
const MAX_IDLE_CORES: f64 = 1.0;
/// Over less time than this, the readings' own work would be most of what is seen.
const MIN_OBSERVED_SECONDS: f64 = 1.0;
/// A phone is throttled if its clock limits fall below this share of those that it had when cool.
const MIN_CLOCK_SHARE: f64 = 0.9;
/// Many phones start to slow down or to save power here.
const LOW_BATTERY_PERCENT: f64 = 20.0;
/// At this count, every second point is dropped. Peaks and warnings are not affected.
const MAX_POINTS: usize = 1_000;

#[derive(Clone)]
pub(super) struct Snapshot {
    pub(super) at: Instant,
    pub(super) reading: Reading,
    /// How many engines have been started, or `None` while one runs.
    pub(super) engines_ended: Option<u32>,
}

#[derive(Default)]
pub(super) struct Record {
    last: Option<Snapshot>,
    /// The memory that was available when no engine ran, up to the start of the period.
    idle_bytes: Option<u64>,
    points: Vec<(Instant, Point)>,
    /// The least time between two points that are kept.
    min_gap: Duration,
    /// The reading with which the wait for a cool phone ended.
    start: Reading,
    period: Option<Period>,
}

/// What was seen while the round was measured.
#[derive(Default)]
struct Period {
    seconds: f64,
    has_ended: bool,
    process_bytes: Option<u64>,
    ram_drop_bytes: Option<u64>,
    /// The time for which the engine's work could be told from other work, and that other work.
    observed_seconds: f64,
    other_cpu_seconds: f64,
    throttled_after_seconds: Option<f64>,
    highest_status: Option<u32>,
    lowest_battery_percent: Option<f64>,
    saved_power: bool,
}

impl Record {
    /// Returns the cores that other work has used since the last snapshot, if that is known.
    pub(super) fn add(&mut self, now: Snapshot) -> Option<f64> {
        let Reading { heat, engine, available_bytes, .. } = now.reading;
        if now.engines_ended.is_some() && self.period.is_none() {
            self.idle_bytes = available_bytes;
        }
        let then = self.last.replace(now.clone());
        let seconds = then.as_ref().map_or(0.0, |then| (now.at - then.at).as_secs_f64());
        let (engine_cores, other_cores) = then.and_then(|then| cores(&then, &now)).unzip();
        let ram_drop = self.idle_bytes.zip(available_bytes);
        let point = Point {
            process_bytes: engine.and_then(|engine| engine.resident_bytes),
            ram_drop_bytes: ram_drop.map(|(idle, available)| idle.saturating_sub(available)),
            engine_cores: engine_cores.filter(|_| engine.is_some()),
            other_cores,
            cpu_celsius: heat.cpu_celsius,
            gpu_celsius: heat.gpu_celsius,
            skin_celsius: heat.skin_celsius,
            battery_celsius: now.reading.battery_celsius,
            battery_percent: now.reading.battery_percent,
            thermal_status: heat.status,
            ..Point::default()
        };
        if let Some(period) = self.period.as_mut().filter(|period| !period.has_ended) {
            period.add(seconds, &now.reading, &point, &self.start);
        }
        self.keep(now.at, point);
        other_cores
    }

    /// Notes that the wait for a cool phone has ended with the last snapshot.
    pub(super) fn end_wait(&mut self) {
        self.start = self.last.as_ref().map(|last| last.reading.clone()).unwrap_or_default();
    }

    /// Begins the period with the last snapshot.
    pub(super) fn begin_period(&mut self) {
        let mut period = Period::default();
        if let Some(last) = &self.last {
            period.add(0.0, &last.reading, &Point::default(), &self.start);
        }
        self.period = Some(period);
    }

    pub(super) fn end_period(&mut self) {
        if let Some(period) = &mut self.period {
            period.has_ended = true;
        }
    }

    /// A GPU's buffers are in no resident set, so they show only in the RAM that is available.
    pub(super) fn usage(&self, origin: Instant, is_on_gpu: bool) -> Usage {
        let on_axis = |(at, point): &(Instant, Point)| {
            let after = at.saturating_duration_since(origin).as_millis() as i64;
            let before = origin.saturating_duration_since(*at).as_millis() as i64;
            Point { at_ms: after - before, ..point.clone() }
        };
        Usage {
            process_bytes: self.period.as_ref().and_then(|period| period.process_bytes),
            ram_drop_bytes: self.period.as_ref().and_then(|period| period.ram_drop_bytes),
            memory_source: Some(if is_on_gpu { Source::RamDrop } else { Source::ProcessRss }),
            timeline: self.points.iter().map(on_axis).collect(),
            ..Usage::default()
        }
    }

    pub(super) fn warnings(&self) -> Vec<Warning> {
        let Some(period) = &self.period else { return Vec::new() };
        let warnings = [
            self.start_warning(),
            self.throttling_warning(period),
            period.busy_warning(),
            period.saved_power.then(|| {
                Warning::new(Code::PowerSaving, "the phone's battery saver was on", "turn it off")
            }),
            period.battery_warning(),
        ];
        warnings.into_iter().flatten().collect()
    }

    fn start_warning(&self) -> Option<Warning> {
        let (message, advice) = match why_hot(self.start.heat) {
            Some(cause) => (
                format!("the phone had not cooled down when the round began: {cause}"),
                "move it to a cooler place, or wait longer: [guard] wait_for_quiet_seconds = 900",
            ),
            None if is_unknown(self.start.heat) => (
                "the phone reports no temperature, so it may have been hot".to_owned(),
                "let it rest between runs, and compare the rounds with each other",
            ),
            None => return None,
        };
        Some(Warning::new(Code::WarmStart, message, advice))
    }

    /// A long round heats any phone, and measuring it again would do so again.
    fn throttling_warning(&self, period: &Period) -> Option<Warning> {
        let seconds = period.throttled_after_seconds?;
        let sign = match period.highest_status {
            Some(status @ 1..) => format!("its thermal status reached {status}"),
            _ => "it lowered its cores' highest clock".to_owned(),
        };
        let message = format!("the phone was throttled after {seconds:.0} s: {sign}");
        let began_cool = why_hot(self.start.heat).is_none() && !is_unknown(self.start.heat);
        Some(if began_cool && period.seconds >= MIN_ROUND.as_secs_f64() {
            let advice = "it began cool, so this is its speed under sustained work; a shorter round \
                          shows its best speed";
            Warning::new(Code::SelfHeating, message, advice)
        } else {
            let advice = "take it out of its case, cool it with a fan, or use a shorter round";
            Warning::new(Code::ThermalThrottling, message, advice)
        })
    }

    fn keep(&mut self, at: Instant, point: Point) {
        // The newest point is always kept. It replaces the last one if that came too soon.
        if matches!(&self.points[..], [.., before, last] if last.0 - before.0 < self.min_gap) {
            self.points.pop();
        }
        if self.points.len() == MAX_POINTS {
            self.min_gap = (at - self.points[0].0) * 2 / MAX_POINTS as u32;
            self.points = std::mem::take(&mut self.points).into_iter().step_by(2).collect();
        }
        self.points.push((at, point));
    }
}

impl Period {
    /// `seconds` have passed since the reading before. `start` is a reading of the phone at rest.
    fn add(&mut self, seconds: f64, reading: &Reading, point: &Point, start: &Reading) {
        self.seconds += seconds;
        if let Some(engine) = reading.engine {
            self.process_bytes = self.process_bytes.max(engine.peak_resident_bytes);
            self.ram_drop_bytes = self.ram_drop_bytes.max(point.ram_drop_bytes);
        }
        if let Some(cores) = point.other_cores {
            self.observed_seconds += seconds;
            self.other_cpu_seconds += cores * seconds;
        }
        let limits = reading.clock_limit_khz.zip(start.clock_limit_khz);
        let is_capped =
            limits.is_some_and(|(now, cool)| (now as f64) < MIN_CLOCK_SHARE * cool as f64);
        if is_capped || reading.heat.status > Some(0) {
            self.throttled_after_seconds.get_or_insert(self.seconds);
        }
        self.highest_status = self.highest_status.max(reading.heat.status);
        let charges = self.lowest_battery_percent.into_iter().chain(reading.battery_percent);
        self.lowest_battery_percent = charges.reduce(f64::min);
        self.saved_power |= reading.is_saving_power;
    }

    fn busy_warning(&self) -> Option<Warning> {
        let cores = self.other_cpu_seconds / self.observed_seconds;
        (self.observed_seconds >= MIN_OBSERVED_SECONDS && is_busy(cores)).then(|| {
            let message = format!(
                "other apps used {} of the phone's cores while this was measured",
                figure(cores)
            );
            Warning::new(
                Code::BusyMachine,
                message,
                "close them, and let the phone finish any update",
            )
        })
    }

    fn battery_warning(&self) -> Option<Warning> {
        let percent =
            self.lowest_battery_percent.filter(|percent| *percent < LOW_BATTERY_PERCENT)?;
        let message =
            format!("the phone's battery was at {percent:.0}%, where many phones slow down");
        Some(Warning::new(Code::LowBattery, message, "charge it, and run it again"))
    }
}

/// Says what shows that a phone is hot, if anything does. The thermal status alone is not enough,
/// because it can stay 0 with the cores at 80 °C.
pub(super) fn why_hot(heat: Heat) -> Option<String> {
    if let Some(status @ 1..) = heat.status {
        return Some(format!("its thermal status is {status}"));
    }
    let celsius = heat.cpu_celsius.or(heat.skin_celsius)?;
    (celsius > MAX_COOL_CELSIUS).then(|| format!("it is at {celsius:.0} °C"))
}

pub(super) fn is_busy(other_cores: f64) -> bool {
    other_cores > MAX_IDLE_CORES
}

fn is_unknown(heat: Heat) -> bool {
    heat.cpu_celsius.or(heat.skin_celsius).is_none()
}

/// The cores that the engine and all other processes used between two snapshots. They cannot be told
/// apart if an engine started or ended meanwhile.
fn cores(then: &Snapshot, now: &Snapshot) -> Option<(f64, f64)> {
    let engine_seconds = match (then.reading.engine, now.reading.engine) {
        (Some(before), Some(after)) if before.id == after.id => {
            after.cpu_seconds - before.cpu_seconds
        }
        _ if then.engines_ended.is_some() && then.engines_ended == now.engines_ended => 0.0,
        _ => return None,
    };
    let other_seconds = now.reading.busy_seconds? - then.reading.busy_seconds? - engine_seconds;
    let seconds = (now.at - then.at).as_secs_f64();
    (seconds > 0.0).then(|| (engine_seconds / seconds, other_seconds.max(0.0) / seconds))
}
