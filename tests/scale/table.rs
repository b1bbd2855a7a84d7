//! Prints the benchmark's table, each row as soon as it is measured.

use regatta_shared::base::text::figure;

pub(crate) struct Table {
    pub(crate) has_missed: bool,
}

impl Table {
    pub(crate) fn start() -> Self {
        println!("| | Regatta | Target | |\n|---|--:|---|---|");
        Self { has_missed: false }
    }

    /// Adds a figure that has no target.
    pub(crate) fn show(&self, what: &str, value: f64) {
        println!("| {what} | {} | | |", figure(value));
    }

    pub(crate) fn check(&mut self, what: &str, value: f64, target: &str, is_met: bool) {
        let verdict = if is_met { "met" } else { "missed" };
        println!("| {what} | {} | {target} | {verdict} |", figure(value));
        self.has_missed |= !is_met;
    }

    pub(crate) fn check_under(&mut self, what: &str, value: f64, limit: u32) {
        self.check(what, value, &format!("under {limit}"), value < f64::from(limit));
    }
}
