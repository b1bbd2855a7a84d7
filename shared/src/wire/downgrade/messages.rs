//! What takes the place of a new word in each message.

use regatta_proto::v1::{self, link_response, prompts, task};

use super::vocabulary::*;
use crate::{
    base::{text::Invalid, warning::Code},
    spec::{engine::arguments, settings::Value},
    wire::Wire as _,
};

const UPGRADE: &str = "upgrade this Regatta to see it in full";

pub(super) trait Downgrade {
    /// Fails if release 0.1 has no way to say what the message says.
    fn downgrade(&mut self) -> Result<(), Invalid>;
}

impl<T: Downgrade> Downgrade for Option<T> {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        self.iter_mut().try_for_each(T::downgrade)
    }
}

/// A list leaves out the items that release 0.1 cannot hold.
impl<T: Downgrade> Downgrade for Vec<T> {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        self.retain_mut(|item| item.downgrade().is_ok());
        Ok(())
    }
}

/// For messages that hold keywords only inside these fields.
macro_rules! through_fields {
    ($($message:ident { $($field:ident),+ })+) => {$(
        impl Downgrade for v1::$message {
            fn downgrade(&mut self) -> Result<(), Invalid> {
                $(self.$field.downgrade()?;)+
                Ok(())
            }
        }
    )+};
}

through_fields! {
    ImportResultsResponse { results }
    ListAgentsResponse { agents }
    AgentStatus { agent }
    Agent { inventory }
    ListTokensResponse { tokens }
    RevokeTokenResponse { tokens }
    GetResultResponse { result }
    GetRoundResponse { spans, histograms }
    GetRankingResponse { ranking }
    GetHistoryResponse { histories }
    HistoryEntry { comparison }
    PreviewRunResponse { jobs }
    WatchRunResponse { summary }
    CancelRunResponse { summary }
    ListRunsResponse { runs }
    GetRunResponse { summary, results }
    CompareRunsResponse { comparisons, rankings }
    ReadSamplesResponse { samples }
    StartTuningResponse { tuning }
    GetTuningResponse { tuning }
    ListTuningsResponse { tunings }
    SetBaselinesResponse { baselines }
    ListBaselinesResponse { baselines }
    CanaryResult { failure }
    Assignment { task, beside }
}

impl Downgrade for v1::JobResult {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        STATUSES.replace_new(&mut self.status, "failed");
        METRICS.remove_new(&mut self.metrics);
        METRICS.remove_new(&mut self.intervals);
        self.sources.retain(|metric, source| METRICS.has(metric) && SOURCES.has(source));
        for round in &mut self.by_round {
            METRICS.remove_new(&mut round.values);
        }
        if let Some(requests) = &mut self.requests {
            ERROR_KINDS.merge_new(&mut requests.errors, "stream_error");
        }
        if let Some(grades) = &mut self.grades {
            GRADES.merge_new(&mut grades.counts, "unanswered");
        }
        if let Some(facts) = &mut self.engine_facts {
            SETTINGS.remove_new(&mut facts.settings);
        }
        let mut unseen = Vec::new();
        for (setting, value) in SETTINGS.remove_new(&mut self.settings) {
            unseen.push(format!("{setting}={}", Value::from_wire(value)?));
        }
        unseen.extend((!self.args.is_empty()).then(|| arguments::describe(&self.args)));
        for option in unseen {
            self.warnings.push(v1::Warning {
                code: Code::SettingChanged.to_string(),
                message: format!("the engine also ran with {option}"),
                advice: UPGRADE.to_owned(),
            });
        }
        self.workload_spec.take_if(|workload| !is_readable(workload));
        self.imported.downgrade()?;
        self.canary.downgrade()?;
        self.warnings.downgrade()
    }
}

/// The match has no catch-all, so that a new kind of prompts cannot be forgotten here.
fn is_readable(workload: &v1::Workload) -> bool {
    use prompts::Kind::*;
    let has_old_prompts = match workload.prompts.as_ref().and_then(|prompts| prompts.kind.as_ref())
    {
        Some(Listed(_) | GeneratedTokens(_) | Questions(_) | Native(_)) => true,
        Some(Varied(_) | Conversations(_) | Trace(_) | Graded(_) | Embeddings(_) | Reranks(_))
        | None => false,
    };
    let is_old =
        |arrival: &v1::Arrival| ARRIVALS.has(&arrival.kind) && arrival.burstiness.is_none();
    has_old_prompts
        && workload.arrival.as_ref().is_some_and(is_old)
        && workload.images.is_none()
        && CACHES.has(&workload.cache)
}

/// A new warning keeps its text under an old code, which says whether it rules out a verdict.
impl Downgrade for v1::Warning {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        if !WARNINGS.has(&self.code) {
            let disturbs = self.code.parse().is_ok_and(Code::disturbs);
            self.message = format!("{} ({})", self.message, self.code);
            self.code = if disturbs { Code::InvalidRun } else { Code::SettingChanged }.to_string();
        }
        Ok(())
    }
}

impl Downgrade for v1::Imported {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        if !SOURCES.has(&self.tool) {
            self.notes.push(format!("{} measured this result; {UPGRADE}", self.tool));
            self.tool = "csv".to_owned();
        }
        Ok(())
    }
}

impl Downgrade for v1::CanaryFailure {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        CANARY_FAILURES.replace_new(&mut self.kind, "error");
        Ok(())
    }
}

impl Downgrade for v1::Sample {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        TOKEN_SOURCES.replace_new(&mut self.token_source, "chunks");
        if let Some(kind) = &mut self.error_kind {
            ERROR_KINDS.replace_new(kind, "stream_error");
        }
        if let Some(grade) = &mut self.grade {
            GRADES.replace_new(grade, "unanswered");
        }
        Ok(())
    }
}

impl Downgrade for v1::Span {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        if let Some(kind) = &mut self.error_kind {
            ERROR_KINDS.replace_new(kind, "stream_error");
        }
        Ok(())
    }
}

impl Downgrade for v1::Histogram {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        require(METRICS, &self.metric)
    }
}

/// A comparison is never left out, because a gate would then pass without it.
impl Downgrade for v1::Comparison {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        if METRICS.has(&self.metric) && VERDICTS.has(&self.verdict) {
            return Ok(());
        }
        self.reason =
            Some(format!("the verdict is `{}` by {}; {UPGRADE}", self.verdict, self.metric));
        self.verdict = "not_comparable".to_owned();
        METRICS.replace_new(&mut self.metric, "decode_tok_s");
        self.ratio = None;
        self.interval = None;
        self.difference = None;
        self.rounds_needed = None;
        Ok(())
    }
}

impl Downgrade for v1::Ranking {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        require(METRICS, &self.metric)?;
        self.places.downgrade()
    }
}

impl Downgrade for v1::Place {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        METRICS.remove_new(&mut self.values);
        METRICS.remove_new(&mut self.intervals);
        self.sources.retain(|metric, source| METRICS.has(metric) && SOURCES.has(source));
        self.warnings.downgrade()?;
        self.comparison.downgrade()
    }
}

impl Downgrade for v1::History {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        require(METRICS, &self.metric)?;
        self.entries.downgrade()
    }
}

impl Downgrade for v1::Baseline {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        require(METRICS, &self.metric)
    }
}

impl Downgrade for v1::Tuning {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        require(METRICS, &self.metric)?;
        require(TIERS, &self.tier)?;
        require(OUTCOMES, &self.outcome)?;
        self.trials.downgrade()
    }
}

impl Downgrade for v1::Trial {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        require(TIERS, &self.tier)?;
        DECISIONS.replace_new(&mut self.decision, "not_promoted");
        self.canary.downgrade()
    }
}

impl Downgrade for v1::RunSummary {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        STATUSES.replace_new(&mut self.status, "failed");
        STATUSES.merge_new(&mut self.jobs, "failed");
        Ok(())
    }
}

impl Downgrade for v1::JobPreview {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        SETTINGS.remove_new(&mut self.settings);
        Ok(())
    }
}

impl Downgrade for v1::Inventory {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        FLAVOURS.replace_new(&mut self.flavour, "cpu");
        Ok(())
    }
}

impl Downgrade for v1::GetCallerResponse {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        ROLES.replace_new(&mut self.role, "read");
        Ok(())
    }
}

impl Downgrade for v1::TokenInfo {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        require(ROLES, &self.role)?;
        require(TOKEN_STATUSES, &self.status)
    }
}

impl Downgrade for v1::LinkResponse {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        match &mut self.kind {
            Some(link_response::Kind::Assignment(assignment)) => assignment.downgrade(),
            _ => Ok(()),
        }
    }
}

/// An agent is given only work that it can do, so only a round's warnings can be new to it.
impl Downgrade for v1::Task {
    fn downgrade(&mut self) -> Result<(), Invalid> {
        match &mut self.kind {
            Some(task::Kind::Round(round)) => round.warnings.downgrade(),
            _ => Ok(()),
        }
    }
}

/// Fails on a new word that no old one can stand for.
fn require(words: Words, word: &str) -> Result<(), Invalid> {
    if words.has(word) {
        return Ok(());
    }
    Err(Invalid(format!("this release of Regatta does not know `{word}`; upgrade it")))
}
