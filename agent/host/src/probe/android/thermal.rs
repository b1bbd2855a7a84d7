//! Reads how hot a phone is, from Android's thermal service or else from the kernel's zones.

use crate::fields::field;

/// The thermal service's numbers for the kinds of sensor.
const CPU: &str = "0";
const GPU: &str = "1";
const SKIN: &str = "3";

/// Each temperature is that of the hottest sensor of its kind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Heat {
    /// From 0, which means no throttling, to 6.
    pub status: Option<u32>,
    pub cpu_celsius: Option<f64>,
    pub gpu_celsius: Option<f64>,
    pub skin_celsius: Option<f64>,
}

impl Heat {
    /// `service` is the output of `dumpsys thermalservice`. Each line of `zones` has a zone's
    /// folder, its type and its temperature.
    pub(super) fn parse(service: &str, zones: &str) -> Self {
        let is_overridden = field(service, "IsStatusOverride") == Some("true");
        let status = field(service, "Thermal Status").and_then(|status| status.parse().ok());
        let celsius = |kind, name| from_service(service, kind).or_else(|| from_zones(zones, name));
        Self {
            status: status.filter(|_| !is_overridden),
            cpu_celsius: celsius(CPU, "cpu"),
            gpu_celsius: celsius(GPU, "gpu"),
            skin_celsius: celsius(SKIN, "skin"),
        }
    }
}

/// Only the current readings count. The cached ones before them can be 50 °C off.
fn from_service(service: &str, kind: &str) -> Option<f64> {
    let (_, current) = service.split_once("Current temperatures from HAL:")?;
    let sensors = current.lines().skip(1).map_while(|line| line.split_once("Temperature{mValue="));
    hottest(sensors.filter_map(|(_, sensor)| {
        let (value, rest) = sensor.split_once(", mType=")?;
        (rest.split(',').next()? == kind).then_some(value.parse().ok()?)
    }))
}

/// A zone with `trip` in its type holds a limit, not a reading.
fn from_zones(zones: &str, name: &str) -> Option<f64> {
    hottest(zones.lines().filter_map(|line| {
        let [_, kind, millidegrees] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_wanted = kind.contains(name) && !kind.contains("trip");
        is_wanted.then_some(millidegrees.parse::<f64>().ok()? / 1e3)
    }))
}

/// A sensor that is absent reads 0, NaN or a huge negative number.
fn hottest(celsius: impl Iterator<Item = f64>) -> Option<f64> {
    celsius.filter(|celsius| (1.0..150.0).contains(celsius)).reduce(f64::max)
}
