//! Warnings that come from a job's rounds as a whole, and not from single requests.

use crate::{
    base::{
        stats,
        text::figure,
        warning::{Code, Warning},
    },
    results::{
        metrics::{Metric, Source},
        report::RoundReport,
    },
    spec::workload::Workload,
};

/// A measured bandwidth is below the true peak, so decode may pass that ceiling by 15%.
const MAX_SHARE_OF_MEASURED_CEILING: f64 = 1.15;
/// The standard deviation over rounds, divided by their mean. A quiet machine has 1 to 2%.
const MAX_SCATTER: f64 = 0.05;
/// Each of 100 rounds could name another process that kept the machine busy.
const MAX_WARNINGS_PER_CODE: usize = 8;

/// Returns each distinct warning that the agent reported. A later round's warning is a repeat if
/// it differs from an earlier round's only in its numbers.
pub(super) fn reported_by_agent(reports: &[RoundReport]) -> Vec<Warning> {
    let mut kept: Vec<Warning> = Vec::new();
    for report in reports {
        let from_earlier_rounds = kept.len();
        for warning in &report.warnings {
            let is_repeat = kept[..from_earlier_rounds].iter().any(|old| is_alike(old, warning));
            let with_this_code = kept.iter().filter(|old| old.code == warning.code).count();
            if !is_repeat && with_this_code < MAX_WARNINGS_PER_CODE {
                kept.push(warning.clone());
            }
        }
    }
    kept
}

fn is_alike(a: &Warning, b: &Warning) -> bool {
    let letters = |message: &str| message.replace(|c: char| !c.is_alphabetic(), "");
    a.code == b.code && letters(&a.message) == letters(&b.message)
}

pub(super) fn engine_changed(reports: &[RoundReport]) -> Option<Warning> {
    let first = &reports.first()?.facts;
    let differs = |RoundReport { facts, .. }: &RoundReport| {
        facts.version != first.version
            || facts.commit != first.commit
            || facts.build != first.build
            || facts.server != first.server
    };
    let message =
        "the engine or its version changed between rounds, so these figures mix two builds";
    let advice = "run it again, and do not update the engine during the run";
    reports.iter().any(differs).then(|| Warning::new(Code::EngineChanged, message, advice))
}

pub(super) fn model_changed(reports: &[RoundReport]) -> Option<Warning> {
    let mut models = reports.iter().filter_map(|report| report.facts.served_model.as_deref());
    let first = models.next()?;
    let other = models.find(|model| *model != first)?;
    let message = format!(
        "the server's model changed from {first} to {other} between rounds, so these figures mix \
         two models"
    );
    let advice = "run it again, and do not change the server's model during the run";
    Some(Warning::new(Code::ModelChanged, message, advice))
}

pub(super) fn hardware_changed(reports: &[RoundReport]) -> Option<Warning> {
    let first = &reports.first()?.hardware;
    let differs = |report: &RoundReport| report.hardware.snapshot != first.snapshot;
    let message = "the machine's hardware, limits or drivers changed between rounds";
    let advice = "run it again";
    reports.iter().any(differs).then(|| Warning::new(Code::HardwareChanged, message, advice))
}

/// Warns if `rounds`, the metric's value in each round, differ too much from each other.
pub(super) fn noisy(metric: Metric, rounds: &[f64]) -> Option<Warning> {
    if rounds.len() < 2 {
        return None;
    }
    let mean = stats::mean(rounds)?;
    let squares: f64 = rounds.iter().map(|value| (value - mean).powi(2)).sum();
    let scatter = (squares / (rounds.len() - 1) as f64).sqrt() / mean;
    let message = format!("{metric} scatters by {:.0}% from round to round", 100.0 * scatter);
    let advice = "raise `rounds` or `requests`, or use a quieter machine";
    (scatter > MAX_SCATTER).then(|| Warning::new(Code::NoisyRounds, message, advice))
}

/// Warns if decode was faster than the memory allows. `shares` has each round's share of the
/// ceiling, and `source` says where the ceiling came from.
pub(super) fn above_ceiling(shares: &[f64], source: Source) -> Option<Warning> {
    let max_share =
        if source == Source::MeasuredPeak { MAX_SHARE_OF_MEASURED_CEILING } else { 1.0 };
    let share = stats::mean(shares).filter(|share| *share > max_share)?;
    let message = format!(
        "decode ran at {} times what the memory's bandwidth allows for these weights",
        figure(share)
    );
    let advice = "only speculative decoding, or a model that fits in the CPU's cache, can do that; \
                  check `regatta show --replies`";
    Some(Warning::new(Code::AboveCeiling, message, advice))
}

/// Warns if the engine speculated on generated text, and `acceptance` of its drafts were accepted.
pub(super) fn drafted_filler(workload: &Workload, acceptance: Option<f64>) -> Option<Warning> {
    let acceptance = acceptance.filter(|_| workload.info().generated_text)?;
    let message = format!(
        "the server speculated on random text, so its draft acceptance of {:.0}% and its decode \
         speed may be far from those on real prompts",
        100.0 * acceptance
    );
    let advice = "measure speculation with a `serving` or `conversation` workload of real text";
    Some(Warning::new(Code::SyntheticPrompts, message, advice))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The messages that are kept of these rounds' warnings, which all have one code.
    fn kept(rounds: &[&[&str]]) -> Vec<String> {
        let report = |messages: &&[&str]| {
            let warning = |message: &&str| Warning::new(Code::BusyMachine, *message, "");
            RoundReport { warnings: messages.iter().map(warning).collect(), ..Default::default() }
        };
        let reports: Vec<_> = rounds.iter().map(report).collect();
        reported_by_agent(&reports).into_iter().map(|warning| warning.message).collect()
    }

    #[test]
    fn only_a_later_round_s_repeat_of_a_warning_is_dropped() {
        let rounds: [&[&str]; 2] = [&["GPU 0 at 9%", "GPU 1 at 9%"], &["GPU 0 at 12.5%", "cron"]];
        assert_eq!(kept(&rounds), ["GPU 0 at 9%", "GPU 1 at 9%", "cron"]);
        assert_eq!(kept(&[&["a"; 20]]).len(), MAX_WARNINGS_PER_CODE);
    }
}
