use regatta_host::android::EngineReading;

use super::*;

/// A round with a reading every 10 s, in which the engine uses 4 cores. `change` gets each reading
/// and its time. The reading at 0 s is that of the phone at rest.
fn round(seconds: u32, change: impl Fn(u32, &mut Snapshot)) -> Record {
    let origin = Instant::now();
    let mut record = Record::default();
    for second in (0..=seconds).step_by(10) {
        let cpu_seconds = 4.0 * f64::from(second);
        let engine = (second > 0).then_some(EngineReading {
            id: 7,
            cpu_seconds,
            resident_bytes: Some(100),
            peak_resident_bytes: Some(150),
        });
        let reading = Reading {
            heat: Heat { status: Some(0), cpu_celsius: Some(30.0), ..Heat::default() },
            battery_percent: Some(80.0),
            available_bytes: Some(if second == 0 { 1_000 } else { 600 }),
            busy_seconds: Some(cpu_seconds + 0.2 * f64::from(second)),
            clock_limit_khz: Some(3_000),
            engine,
            ..Reading::default()
        };
        let at = origin + Duration::from_secs(second.into());
        let mut snapshot = Snapshot { at, reading, engines_ended: (second == 0).then_some(0) };
        change(second, &mut snapshot);
        record.add(snapshot);
        if second == 0 {
            record.end_wait();
            record.begin_period();
        }
    }
    record.end_period();
    record
}

fn codes(seconds: u32, change: impl Fn(u32, &mut Reading)) -> Vec<Code> {
    let record = round(seconds, |second, snapshot| change(second, &mut snapshot.reading));
    record.warnings().iter().map(|warning| warning.code).collect()
}

#[test]
fn each_disturbance_has_its_warning_and_a_phone_at_rest_has_none() {
    assert_eq!(codes(40, |_, _| ()), []);
    assert_eq!(codes(40, |_, now| now.heat.cpu_celsius = Some(50.0)), [Code::WarmStart]);
    assert_eq!(codes(40, |_, now| now.heat = Heat::default()), [Code::WarmStart]);
    assert_eq!(codes(40, |at, now| now.is_saving_power = at == 20), [Code::PowerSaving]);
    assert_eq!(codes(40, |_, now| now.battery_percent = Some(15.0)), [Code::LowBattery]);
    let busy = |at, now: &mut Reading| now.busy_seconds = Some(6.0 * f64::from(at));
    assert_eq!(codes(40, busy), [Code::BusyMachine]);
}

#[test]
fn only_a_long_round_that_began_cool_may_count_its_throttling_as_its_own() {
    let status = |at, now: &mut Reading| now.heat.status = Some(u32::from(at == 30));
    let capped =
        |at, now: &mut Reading| now.clock_limit_khz = Some(if at < 30 { 3_000 } else { 2_000 });
    assert_eq!(codes(40, status), [Code::ThermalThrottling]);
    assert_eq!(codes(40, capped), [Code::ThermalThrottling]);
    assert_eq!(codes(600, status), [Code::SelfHeating]);
    let always = |_, now: &mut Reading| now.heat.status = Some(2);
    assert_eq!(codes(600, always), [Code::WarmStart, Code::ThermalThrottling]);
}

#[test]
fn the_last_work_of_an_engine_that_has_ended_is_not_taken_for_other_apps() {
    let record = round(30, |second, snapshot| {
        if second == 30 {
            snapshot.reading.engine = None;
            snapshot.engines_ended = Some(1);
        }
    });
    assert_eq!(record.warnings(), []);
}

#[test]
fn memory_on_the_gpu_is_the_fall_in_available_ram_and_there_is_never_energy() {
    let record = round(20_000, |_, _| ());
    let usage = |is_on_gpu| record.usage(record.points[0].0, is_on_gpu);
    assert_eq!([false, true].map(|gpu| usage(gpu).peak_memory_bytes()), [Some(150), Some(400)]);
    let Usage { timeline, energy_j, .. } = usage(false);
    assert!(timeline.len() <= MAX_POINTS && energy_j.is_none());
    let last = timeline.last().unwrap();
    assert_eq!((last.at_ms, last.engine_cores), (20_000_000, Some(4.0)));
}
