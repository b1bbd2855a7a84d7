//! Totals that may be unknown.

/// Adds a count to a total. One unknown count makes the total unknown.
pub(super) fn add_count(total: &mut Option<u64>, count: Option<u32>) {
    *total = total.zip(count).map(|(total, count)| total + u64::from(count));
}
