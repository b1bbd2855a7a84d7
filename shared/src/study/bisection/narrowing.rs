//! Which revision to measure next, given what is known of the others.
//!
//! Revisions are positions, from 0 at the good end.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::trial::Finding;

/// A long stretch of revisions that do not build would otherwise be tried one by one.
const MAX_FAILED: usize = 24;
/// A machine that is too noisy for this many verdicts will not give the next one either.
const MAX_UNCLEAR: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Narrowing {
    bad_end: usize,
    /// The bad end's speed over the good end's, once the two are known to differ.
    pub(super) ends_speed: Option<f64>,
    /// What is known of the revisions between the ends.
    findings: BTreeMap<usize, Finding>,
    pub(super) backtracks: u32,
}

impl Narrowing {
    pub(super) fn up_to(bad_end: usize) -> Self {
        Self { bad_end, ends_speed: None, findings: BTreeMap::new(), backtracks: 0 }
    }

    /// A new search with an earlier bad end. Only the failures hold for it too.
    pub(super) fn restart_up_to(&self, bad_end: usize) -> Self {
        let mut findings = self.findings.clone();
        findings.retain(|revision, finding| *revision < bad_end && *finding == Finding::Failed);
        Self { findings, ..Self::up_to(bad_end) }
    }

    pub(super) fn confirm_ends(&mut self, speed: f64) {
        self.ends_speed = Some(speed);
    }

    pub(super) fn mark(&mut self, revision: usize, finding: Finding) {
        self.findings.insert(revision, finding);
    }

    pub(super) fn is_slightly_slow(&self, revision: usize) -> bool {
        self.findings.get(&revision) == Some(&Finding::SlightlySlow)
    }

    /// Forgets the findings at both sides of the bracket. After a wrong finding, every later trial
    /// moves towards it, so it ends up as one of the two.
    pub(super) fn backtrack(&mut self) {
        let (fast, slow) = self.bracket();
        self.findings.retain(|revision, _| ![fast, slow].contains(revision));
        self.backtracks += 1;
    }

    /// The last revision that is known to be fast, and the first that is known to be slow.
    pub(super) fn bracket(&self) -> (usize, usize) {
        let slow = self.findings.iter().find(|(_, finding)| **finding == Finding::Slow);
        let slow = slow.map_or(self.bad_end, |(revision, _)| *revision);
        let fast = self.findings.range(..slow).rfind(|(_, finding)| finding.counts_as_fast());
        (fast.map_or(0, |(revision, _)| *revision), slow)
    }

    /// The middle of a stretch of untried revisions in the bracket. The stretches next to its sides
    /// come first, because one between two failed builds probably does not build either.
    pub(super) fn next_candidate(&self) -> Option<usize> {
        let (fast, slow) = self.bracket();
        let count = |wanted| self.findings.values().filter(|finding| **finding == wanted).count();
        if count(Finding::Failed) >= MAX_FAILED || count(Finding::Unclear) >= MAX_UNCLEAR {
            return None;
        }
        let mut tried = vec![fast];
        tried.extend(self.findings.range(fast + 1..slow).map(|(revision, _)| *revision));
        tried.push(slow);
        let stretches = tried.windows(2).map(|pair| (pair[0], pair[1]));
        let (before, after) = stretches
            .filter(|(before, after)| after - before > 1)
            .max_by_key(|&(before, after)| (before == fast || after == slow, after - before))?;
        Some(before.midpoint(after))
    }
}
