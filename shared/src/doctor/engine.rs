//! Judges one job of an engine's trial.

use super::{
    check::{Check, Outcome, Topic},
    gpu_proof,
    machine::Survey,
};
use crate::{
    base::{text::counted, warning::Code},
    results::{result::JobResult, round::Span, status::Status, telemetry::Point},
};

const MAX_LOG_LINES: usize = 40;
/// A longer line is left out. Cutting it could leave half of a secret, which would not be recognised.
const MAX_LOG_LINE_BYTES: usize = 500;
/// A trial's tiny model, first start and short time cap cause these warnings on a healthy machine.
const EXPECTED_WARNINGS: [Code; 6] = [
    Code::ColdCompileCache,
    Code::TimeCap,
    Code::Unquantized,
    Code::AboveCeiling,
    Code::ClientLimited,
    Code::LowConcurrency,
];

/// What one job left behind. A job that measured no round has no spans and no points.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub result: JobResult,
    pub spans: Vec<Span>,
    pub points: Vec<Point>,
    pub log: String,
}

impl Evidence {
    pub fn checks(&self, survey: &Survey) -> Vec<Check> {
        let result = &self.result;
        let mut checks = vec![self.how_it_ran()];
        if result.status == Status::Succeeded {
            checks.extend(gpu_proof::judge(survey, result, &self.spans, &self.points));
            checks.extend(self.warnings());
        }
        for check in &mut checks {
            check.engine = Some(result.engine.clone());
            if let Some(device) = result.device.text() {
                check.message = format!("{device}: {}", check.message);
            }
            if check.status == Outcome::Failed {
                check.log = self.end_of_log();
            }
        }
        checks
    }

    fn how_it_ran(&self) -> Check {
        let result = &self.result;
        let reason = || result.reason.clone().unwrap_or(format!("its job is {}", result.status));
        match result.status {
            Status::Succeeded => {
                let facts = result.engine_facts.as_ref();
                let build = facts.map_or(&result.engine, |facts| &facts.build);
                let requests = counted(result.requests.completed.unwrap_or(0), "request");
                let answered = result.canary.as_ref().is_some_and(|canary| canary.passed > 0);
                let answer = if answered { ", and answered a question correctly" } else { "" };
                let message = format!("{build} served {requests}{answer}");
                Check::new(Topic::Engine, Outcome::Passed, message)
            }
            Status::Skipped => Check::new(Topic::Engine, Outcome::Skipped, reason()),
            _ => Check::new(Topic::Engine, Outcome::Failed, reason()).with_fix(self.failure_fix()),
        }
    }

    fn failure_fix(&self) -> &'static str {
        if self.result.canary.as_ref().is_some_and(|canary| canary.failure.is_some()) {
            return "a working build answers this; update the GPU's driver, or add another build \
                    with `regatta engine add`";
        }
        if self.log.trim().is_empty() {
            return "if a download failed, check the network and HTTPS_PROXY, or work offline with \
                    `regatta engine add` and --model FILE";
        }
        "--json has the end of the engine's log; `regatta engine add` takes another build"
    }

    fn warnings(&self) -> impl Iterator<Item = Check> {
        // The proof of the GPU's work covers an unused GPU.
        let is_news = |code: Code| code != Code::UnusedGpu && !EXPECTED_WARNINGS.contains(&code);
        self.result.warnings.iter().filter(move |warning| is_news(warning.code)).map(|warning| {
            let status = match warning.code {
                Code::FailedRequests | Code::EmptyOutputs => Outcome::Failed,
                _ => Outcome::Warning,
            };
            Check::new(Topic::Engine, status, &warning.message).with_fix(&warning.advice)
        })
    }

    fn end_of_log(&self) -> Vec<String> {
        let is_kept = |line: &&str| !line.trim().is_empty() && line.len() <= MAX_LOG_LINE_BYTES;
        let last_lines = self.log.lines().rev().filter(is_kept).take(MAX_LOG_LINES);
        let mut lines: Vec<_> = last_lines.map(str::to_owned).collect();
        lines.reverse();
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::warning::Warning;

    #[test]
    fn only_the_warnings_that_a_trial_does_not_cause_are_shown() {
        let mut evidence = Evidence::default();
        evidence.result.status = Status::Succeeded;
        for code in [Code::TimeCap, Code::UnusedCpuFeatures, Code::FailedRequests] {
            evidence.result.warnings.push(Warning::new(code, code.to_string(), "advice"));
        }
        let checks = evidence.checks(&Survey::default());
        let shown: Vec<_> = checks.iter().map(|check| (check.status, &*check.message)).collect();
        assert_eq!(
            shown[1..],
            [(Outcome::Warning, "unused_cpu_features"), (Outcome::Failed, "failed_requests")]
        );
    }

    #[test]
    fn a_failure_carries_its_reason_and_the_end_of_the_log() {
        let log = (0..100).map(|line| format!("{line}\n")).collect::<String>() + &"x".repeat(600);
        let mut evidence = Evidence { log, ..Evidence::default() };
        evidence.result.status = Status::Failed;
        evidence.result.reason = Some("it crashed".into());
        let checks = evidence.checks(&Survey::default());
        assert_eq!((checks.len(), checks[0].status), (1, Outcome::Failed));
        assert_eq!(checks[0].message, "it crashed");
        assert_eq!(checks[0].log, (60..100).map(|line| line.to_string()).collect::<Vec<_>>());
    }
}
