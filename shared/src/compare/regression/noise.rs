//! Estimates how much a case's speed varies from night to night.

/// Older nights may have seen another machine or another season.
const MAX_NIGHTS: usize = 60;
/// A few nights can agree by chance. So the estimate starts at the 2% that is usual on a steady
/// machine, which counts as much as five measured differences.
const PRIOR: f64 = 0.02;
const PRIOR_COUNT: usize = 5;
/// The median of a normal variable's absolute value, in standard deviations.
const MEDIAN_DEVIATION: f64 = 0.6745;
/// A difference of more standard deviations than this is a step or an accident, and not noise.
const OUTLIER: f64 = 3.5;

/// The standard deviation of logarithms of speed, oldest first. It comes from the differences
/// between successive nights (von Neumann, 1941), which drift hardly changes.
pub(super) fn between_nights(levels: &[f64]) -> f64 {
    let latest = &levels[levels.len().saturating_sub(MAX_NIGHTS)..];
    let deviation = |pair: &[f64]| (pair[1] - pair[0]).abs() / std::f64::consts::SQRT_2;
    let mut deviations = vec![PRIOR; PRIOR_COUNT];
    deviations.extend(latest.windows(2).map(deviation));
    deviations.sort_by(f64::total_cmp);
    let median = deviations[deviations.len() / 2];
    let limit = OUTLIER * (median / MEDIAN_DEVIATION).max(PRIOR);
    deviations.retain(|deviation| *deviation <= limit);
    let squares: f64 = deviations.iter().map(|deviation| deviation.powi(2)).sum();
    (squares / deviations.len() as f64).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_odd_night_in_a_short_history_is_not_noise() {
        assert!(between_nights(&[0.0, -0.18]) < 0.021);
        assert!(between_nights(&[0.0, 0.0, -0.18, 0.0]) < 0.02);
        assert!(between_nights(&[0.0, -0.18].repeat(10)) > 0.1);
    }
}
