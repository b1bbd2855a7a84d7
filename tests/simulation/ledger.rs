//! What really happened, as the machines and the user know it. The checks compare the coordinator's
//! records with this.

use std::collections::BTreeSet;

use regatta_shared::{queue::task::Round, results::sample::Sample};

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) measurements: Vec<Measurement>,
    /// The runs that the user has tried to cancel.
    pub(crate) cancelled: BTreeSet<String>,
}

/// One attempt at a round, by one agent or by all that share its load.
pub(crate) struct Measurement {
    /// The attempt's id, without the position that a share's id ends in.
    pub(crate) attempt: String,
    pub(crate) round: Round,
    /// The agents that have begun it.
    pub(crate) agents: Vec<&'static str>,
    /// The samples of the agents that have measured to the end, in the order of their requests.
    pub(crate) samples: Vec<Sample>,
    pub(crate) is_disturbed: bool,
}

impl Ledger {
    /// Returns the measurement's number.
    pub(crate) fn begin(&mut self, agent: &'static str, attempt: &str, round: &Round) -> usize {
        let attempt = match attempt.rsplit_once('.') {
            Some((whole, _)) if round.share.is_some() => whole,
            _ => attempt,
        };
        let known = self.measurements.iter().rposition(|begun| begun.attempt == attempt);
        let number = known.unwrap_or(self.measurements.len());
        if known.is_none() {
            self.measurements.push(Measurement {
                attempt: attempt.to_owned(),
                round: round.clone(),
                agents: Vec::new(),
                samples: Vec::new(),
                is_disturbed: false,
            });
        }
        self.measurements[number].agents.push(agent);
        number
    }

    pub(crate) fn finish(&mut self, number: usize, samples: Vec<Sample>, is_disturbed: bool) {
        let measurement = &mut self.measurements[number];
        measurement.samples.extend(samples);
        measurement.samples.sort_by_key(|sample| sample.request);
        measurement.is_disturbed |= is_disturbed;
    }

    pub(crate) fn measurement_of(&self, sample: &Sample) -> Option<&Measurement> {
        self.measurements.get(sample.connect_ns? as usize)
    }
}

impl Measurement {
    /// Whether every request was measured, and the outcome handed to the spool.
    pub(crate) fn is_finished(&self) -> bool {
        self.samples.len() >= self.round.workload.requests as usize
    }
}

/// Puts a measurement's number into a sample, in a field that no verdict depends on.
pub(crate) fn mark(sample: Sample, number: usize) -> Sample {
    Sample { connect_ns: Some(number as u64), ..sample }
}
