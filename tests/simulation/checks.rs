//! Compares what the coordinators hold at the end with what really happened.

use std::collections::{BTreeMap, BTreeSet};

use regatta_shared::{
    queue::task::Round,
    results::{result::JobResult, status::Status},
};

use crate::{
    audit::Audit,
    database::Database,
    ledger::{Ledger, Measurement},
    machine::{CAPACITY, ENGINE_DIED},
    violation::{Promise, Violation},
};

/// Each query finds the subjects that break a promise.
const QUERIES: [(Promise, &str, &str); 6] = [
    (
        Promise::NothingCountsTwice,
        "two attempts at this task count",
        "SELECT run || '.' || task || '.' FROM attempts WHERE state = 'counted'
         GROUP BY run, task HAVING COUNT(*) > 1",
    ),
    (
        Promise::NothingIsLost,
        "a job has succeeded without one of its rounds",
        "SELECT t.run FROM tasks t JOIN jobs j ON j.run = t.run AND j.number = t.job
         WHERE j.status = 'succeeded' AND t.state <> 'done'",
    ),
    (
        Promise::NothingStartsTwice,
        "one time has fired twice",
        "SELECT 'fires for ' || (time_ms % 1e9) FROM firings WHERE outcome <> 'confirming'
         GROUP BY time_ms HAVING COUNT(*) > 1",
    ),
    (
        Promise::NothingStartsTwice,
        "no firing started this scheduled run",
        "SELECT run FROM scheduled_runs s WHERE NOT EXISTS (SELECT 1 FROM firings WHERE run = s.run)",
    ),
    (
        Promise::NothingStartsTwice,
        "this study has queued the same run twice",
        "SELECT study FROM study_runs s JOIN runs r ON r.id = s.run
         GROUP BY study, spec HAVING COUNT(*) > 1",
    ),
    (
        Promise::AnswersAreRight,
        "all jobs of this tuning succeeded, but the quick engine was not promoted",
        "SELECT id FROM studies s WHERE kind = 'tuning' AND outcome <> 'promoted' AND NOT EXISTS (
            SELECT 1 FROM study_runs r JOIN jobs j ON j.run = r.run
            WHERE r.study = s.id AND j.status <> 'succeeded')",
    ),
];

/// The reasons for which a fault or a flaky engine may fail a job.
const REASONS: [&str; 6] = [
    ENGINE_DIED,
    "was offline or paused",
    "stopped during each",
    "passed its deadline",
    "it waited",
    "cannot read the coordinator's clock",
];

/// The capacity searches whose answer must be the true one.
pub(crate) const UNHARMED_SEARCHES: &str = "
    SELECT id FROM studies s WHERE kind = 'capacity' AND NOT EXISTS (
        SELECT 1 FROM study_runs r JOIN jobs j ON j.run = r.run
        WHERE r.study = s.id AND j.status <> 'succeeded')";

/// The runs, studies and attempts that have not ended.
pub(crate) const OPEN_WORK: &str = "
    SELECT id FROM attempts WHERE state IN ('offered', 'running', 'lapsed', 'delivered')
    UNION ALL SELECT run FROM jobs WHERE status IN ('queued', 'running')
    UNION ALL SELECT id FROM studies WHERE outcome = 'running'
    UNION ALL SELECT run FROM scheduled_runs WHERE judged = 0";

/// No transaction may be open. Returns the number of rounds that count.
pub(crate) fn check(
    database: &Database,
    ledger: &Ledger,
    audit: &Audit,
) -> Result<usize, Violation> {
    for (promise, text, sql) in QUERIES {
        if let Some(subject) = database.peek::<String>(sql).unwrap().pop() {
            return Err(Violation::new(promise, subject, text));
        }
    }
    let counted = counted_attempts(ledger, audit)?;
    check_nothing_is_lost(database, ledger, &counted)?;
    audit.results.iter().try_for_each(|result| check_reason(ledger, result))?;
    for (search, capacity) in &audit.capacities {
        if *capacity != Some(CAPACITY.into()) {
            let text = format!("the capacity is {CAPACITY}, and the search found {capacity:?}");
            return Err(Violation::new(Promise::AnswersAreRight, search, text));
        }
    }
    Ok(counted.len())
}

/// Traces each round of each result back to its measurement, and returns their attempts.
fn counted_attempts<'a>(ledger: &'a Ledger, audit: &Audit) -> Result<BTreeSet<&'a str>, Violation> {
    let no_rounds = BTreeMap::new();
    let mut counted = BTreeSet::new();
    for result in &audit.results {
        let job = &result.job;
        let broken = |text| Violation::new(Promise::NothingCountsTwice, &result.run, text);
        let rounds = audit.rounds.get(job).unwrap_or(&no_rounds);
        for (round, samples) in rounds {
            let source = samples.first().and_then(|sample| ledger.measurement_of(sample));
            let Some(source) = source.filter(|source| {
                source.is_finished()
                    && source.samples == *samples
                    && source.round.run == result.run
                    && source.round.engine.label == result.engine_label
                    && source.agents.contains(&result.agent.as_str())
            }) else {
                let sources = samples.iter().filter_map(|sample| ledger.measurement_of(sample));
                let attempts = Vec::from_iter(sources.map(|source| &source.attempt));
                return Err(broken(format!("round {round} of {job} has samples of {attempts:?}")));
            };
            if !counted.insert(source.attempt.as_str()) {
                return Err(broken(format!("{} counts twice", source.attempt)));
            }
        }
        let stored = (rounds.len(), rounds.values().map(Vec::len).sum());
        let reported = (result.rounds as usize, result.requests.completed.unwrap_or(0) as usize);
        if reported != stored {
            let text =
                format!("{job} reports (rounds, requests) = {reported:?}, but has {stored:?}");
            return Err(broken(text));
        }
    }
    Ok(counted)
}

fn check_nothing_is_lost(
    database: &Database,
    ledger: &Ledger,
    counted: &BTreeSet<&str>,
) -> Result<(), Violation> {
    for measurement in &ledger.measurements {
        let attempt = measurement.attempt.as_str();
        if !measurement.is_finished() || counted.contains(attempt) {
            continue;
        }
        let sql = format!("SELECT state FROM attempts WHERE id || '.' LIKE '{attempt}.%'");
        let states: Vec<String> = database.peek(&sql).unwrap();
        if !is_excused(ledger, measurement, &states) {
            let text = format!("it was measured to its end, but is in no result; it is {states:?}");
            return Err(Violation::new(Promise::NothingIsLost, attempt, text));
        }
    }
    Ok(())
}

/// Whether a finished round may be missing from the results. `states` are those of its attempts.
fn is_excused(ledger: &Ledger, measurement: &Measurement, states: &[String]) -> bool {
    let Round { run, share, guard, .. } = &measurement.round;
    let is = |state: &str| states.iter().any(|stored| stored == state);
    // A fault can disturb a shared round by making an agent start late. And once its job has given up
    // on one agent, the shares of the others are cancelled.
    let has_short_limit = guard.wait_for_agent_seconds.or(guard.deadline_seconds).is_some();
    is("set_aside") && (measurement.is_disturbed || share.is_some())
        || is("cancelled") && (ledger.cancelled.contains(run) || share.is_some() && has_short_limit)
}

fn check_reason(ledger: &Ledger, result: &JobResult) -> Result<(), Violation> {
    let reason = result.reason.as_deref().unwrap_or_default();
    let is_explained = match result.status {
        Status::Succeeded => true,
        Status::Cancelled => ledger.cancelled.contains(&result.run),
        Status::Failed => REASONS.iter().any(|part| reason.contains(part)),
        _ => false,
    };
    if is_explained {
        return Ok(());
    }
    let text = format!("{} is {}: {reason}", result.job, result.status);
    Err(Violation::new(Promise::AnswersAreRight, &result.run, text))
}
