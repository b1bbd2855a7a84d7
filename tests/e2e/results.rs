//! Reads and checks the JSON of results.

use serde_json::Value;

/// The warnings that the machine can cause in any run on a real clock, whatever Regatta does. Other
/// tests take its cores, which also delays the client's reads and makes rounds scatter.
pub(crate) const HOST_WARNINGS: [&str; 8] = [
    "busy_machine",
    "steal_time",
    "cpu_quota",
    "swapping",
    "thermal_throttling",
    "power_saving",
    "client_limited",
    "noisy_rounds",
];

/// Workload keys for a test on a real clock that asserts its warnings. In a closed loop of very
/// short requests, one late wake-up on a busy machine leaves the stream idle for over 5% of the
/// round, and `low_concurrency` is then true. These keys also send one request after another, but
/// Regatta checks for idle streams only in a closed loop.
pub(crate) const ONE_AT_A_TIME: &str = "arrival = 'all-at-once'\nconcurrency = 1";

/// The codes of a result's warnings, in order. Tests with scripted samples use this.
pub(crate) fn all_warnings(result: &Value) -> Vec<&str> {
    items(&result["warnings"]).iter().map(|warning| warning["code"].as_str().unwrap()).collect()
}

/// The codes of a result's warnings, without [`HOST_WARNINGS`] and the one that comes of having no
/// GitHub. Tests on a real clock use this.
pub(crate) fn warnings(result: &Value) -> Vec<&str> {
    let mut codes = all_warnings(result);
    codes.retain(|code| !HOST_WARNINGS.contains(code) && *code != "fallback_build");
    codes
}

#[track_caller]
pub(crate) fn items(array: &Value) -> &[Value] {
    array.as_array().expect("the value is a JSON array")
}

/// Allows one part in a million, for rounding alone.
#[track_caller]
pub(crate) fn assert_near(value: &Value, expected: f64) {
    let is_near = value.as_f64().is_some_and(|value| (value / expected - 1.0).abs() < 1e-6);
    assert!(is_near, "{value} is not {expected}");
}
