//! Alerts, and the words in which a person or a chat service is told of them.

use serde::{Deserialize, Serialize};

use super::timing::describe_period;
use crate::{
    base::text::{self, counted},
    compare::regression::{Pattern, Regression},
    results::result::JobResult,
};

/// An alert lists at most this many jobs, and its summary names fewer.
const MAX_LISTED: usize = 50;
const MAX_NAMED: usize = 5;
const MAX_QUOTED_CHARS: usize = 300;

/// `alert_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Alert {
    pub id: String,
    pub created_ms: i64,
    #[serde(flatten)]
    pub event: Event,
    pub acknowledged_ms: Option<i64>,
    pub acknowledged_by: Option<String>,
    pub resolved_ms: Option<i64>,
    pub delivered_ms: Option<i64>,
    pub delivery_error: Option<String>,
}

/// `AlertEvent` in `alert_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub kind: Kind,
    pub summary: String,
    pub schedule: Option<String>,
    pub run: Option<String>,
    pub agent: Option<String>,
    pub regressions: Vec<Regression>,
    pub failures: Vec<Failure>,
    pub total: u32,
}

keyword! {
    pub enum Kind {
        Regression = "regression",
        RunFailed = "run_failed",
        AgentGone = "agent_gone",
        ..
    }
}

/// `AlertFailure` in `alert_service.proto` documents each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub job: Option<String>,
    pub agent: Option<String>,
    pub engine_label: Option<String>,
    pub reason: String,
}

/// An alert that is about to be raised.
pub struct NewAlert {
    pub event: Event,
    /// The summary, made safe for a chat service.
    pub text: String,
}

/// Makes a name or a message from outside safe for where the summary is shown.
type Quote = fn(&str) -> String;

impl NewAlert {
    /// One alert tells of all the slowdowns that a run confirmed, as they usually have one cause.
    pub fn regression(schedule: &str, run: &str, mut regressions: Vec<Regression>) -> Self {
        let total = regressions.len();
        regressions.truncate(MAX_LISTED);
        let describe = |quote: Quote| {
            let count = counted(total, "regression");
            let title = format!("Schedule {} confirmed {count} in run {run}:", quote(schedule));
            list(title, total, regressions.iter().map(|one| describe_regression(one, quote)))
        };
        let mut alert = Self::of_schedule(Kind::Regression, schedule, Some(run), describe);
        alert.event.total = total as u32;
        alert.event.regressions = regressions;
        alert
    }

    /// `jobs` are those that made the run fail.
    pub fn failed_run(schedule: &str, run: &str, jobs: &[&JobResult]) -> Self {
        let failure = |job: &&JobResult| Failure {
            job: Some(job.job.clone()),
            agent: Some(job.agent.clone()),
            engine_label: Some(job.engine_label.clone()),
            reason: job.reason.clone().unwrap_or_default(),
        };
        let describe = |quote: Quote| {
            let title = format!("Run {run} of schedule {} failed:", quote(schedule));
            let line = |job: &&JobResult| {
                let reason = quote(job.reason.as_deref().unwrap_or_default());
                format!("{} on {}: {reason}", quote(&job.engine_label), quote(&job.agent))
            };
            list(title, jobs.len(), jobs.iter().map(line))
        };
        let mut alert = Self::of_schedule(Kind::RunFailed, schedule, Some(run), describe);
        alert.event.total = jobs.len() as u32;
        alert.event.failures = jobs.iter().take(MAX_LISTED).map(failure).collect();
        alert
    }

    pub fn failed_start(schedule: &str, reason: &str) -> Self {
        let describe = |quote: Quote| {
            format!("Schedule {} could not start its run: {}", quote(schedule), quote(reason))
        };
        let mut alert = Self::of_schedule(Kind::RunFailed, schedule, None, describe);
        let reason = reason.to_owned();
        alert.event.failures.push(Failure { job: None, agent: None, engine_label: None, reason });
        alert
    }

    pub fn agent_gone(agent: &str, silent_seconds: u64) -> Self {
        let silence = describe_period(silent_seconds.max(1));
        let mut alert = Self::new(Kind::AgentGone, |quote| {
            format!("Agent {} is gone: it has been offline for {silence}.", quote(agent))
        });
        alert.event.agent = Some(agent.to_owned());
        alert
    }

    fn of_schedule(
        kind: Kind,
        schedule: &str,
        run: Option<&str>,
        describe: impl Fn(Quote) -> String,
    ) -> Self {
        let mut alert = Self::new(kind, describe);
        alert.event.schedule = Some(schedule.to_owned());
        alert.event.run = run.map(str::to_owned);
        alert
    }

    fn new(kind: Kind, describe: impl Fn(Quote) -> String) -> Self {
        let event = Event {
            kind,
            summary: describe(plain),
            schedule: None,
            run: None,
            agent: None,
            regressions: Vec::new(),
            failures: Vec::new(),
            total: 1,
        };
        Self { event, text: describe(for_chat) }
    }
}

fn list(title: String, total: usize, lines: impl Iterator<Item = String>) -> String {
    let mut all = vec![title];
    all.extend(lines.take(MAX_NAMED).map(|line| format!("- {line}")));
    if total > MAX_NAMED {
        all.push(format!("- and {} more", total - MAX_NAMED));
    }
    all.join("\n")
}

fn describe_regression(regression: &Regression, quote: Quote) -> String {
    let Regression { agent, model, engine_label, workload, metric, .. } = regression;
    let case = quote(&format!("{agent} / {model} / {engine_label} / {workload}"));
    let change = 100.0 * (regression.value / regression.reference_value - 1.0);
    let verb = match (regression.pattern, change < 0.0) {
        (Pattern::Drift, true) => "drifted down",
        (Pattern::Drift, false) => "drifted up",
        (_, true) => "fell",
        (_, false) => "rose",
    };
    let from = text::figure(regression.reference_value);
    let to = text::figure(regression.value);
    let mut line = format!("{case}: {metric} {verb} {:.0}%, from {from} to {to}", change.abs());
    if !regression.changes.is_empty() {
        line += &format!("; changed: {}", quote(&regression.changes.join("; ")));
    }
    line
}

fn plain(text: &str) -> String {
    text::shorten(&text::one_line(text), MAX_QUOTED_CHARS)
}

/// A code span turns off Markdown. Slack reads `<!channel>` and `<URL|label>` even there, and takes
/// HTML's entities for those signs. A zero-width space stops `@name` and `://` from being linked.
fn for_chat(text: &str) -> String {
    let escapes = [
        ("&", "&amp;"),
        ("<", "&lt;"),
        (">", "&gt;"),
        ("`", "'"),
        ("@", "@\u{200b}"),
        ("://", ":\u{200b}//"),
    ];
    let escaped = escapes.iter().fold(plain(text), |text, (sign, safe)| text.replace(sign, safe));
    // An empty span would open one that the next quotation closes.
    format!("`{}`", if escaped.is_empty() { " " } else { &escaped })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::{decoding, seeded};

    #[test]
    fn a_name_can_neither_mention_nor_link_nor_format() {
        let alert = NewAlert::failed_start("night", "<!channel> `*a*`\n@all <http://x|y> &");
        assert_eq!(
            alert.text.replace('\u{200b}', "_"),
            "Schedule `night` could not start its run: \
             `&lt;!channel&gt; '*a*' @_all &lt;http:_//x|y&gt; &amp;`"
        );
        assert!(alert.event.summary.ends_with("run: <!channel> `*a*` @all <http://x|y> &"));
    }

    #[test]
    fn an_alert_for_many_jobs_stays_short() {
        let job = JobResult { reason: Some("x".repeat(2_000)), ..decoding("r-1", &[1.0], |_| ()) };
        let alert = NewAlert::failed_run("night", "r", &[&job; 200]);
        assert!(alert.text.len() < 2_000 && alert.text.ends_with("- and 195 more"));
        assert_eq!((alert.event.failures.len(), alert.event.total), (50, 200));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn quoted_text_is_one_code_span(text in "[`<>&@a \n\u{1b}]{0,12}") {
            let quoted = for_chat(&text);
            prop_assert!(quoted.matches('`').count() == 2 && quoted.len() > 2);
            prop_assert!(!quoted.contains(['<', '>', '\n', '\x1b']) && !quoted.contains("@a"));
        }
    }
}
