//! What really happened, as the machines and the user know it. The checks compare the coordinator's
//! records with this.

use std::collections::BTreeSet;

use regatta_shared::results::sample::Sample;

#[derive(Default)]
pub(crate) struct Ledger {
    /// Every round that an agent began. Its samples carry its position here.
    pub(crate) measurements: Vec<Measurement>,
    /// The runs that the user has tried to cancel.
    pub(crate) cancelled: BTreeSet<String>,
}

pub(crate) struct Measurement {
    pub(crate) attempt: String,
    pub(crate) agent: &'static str,
    pub(crate) engine: String,
    pub(crate) samples: Vec<Sample>,
    /// Whether the round was measured to its end, and handed to the spool.
    pub(crate) is_finished: bool,
    pub(crate) is_disturbed: bool,
}

/// Marks a sample as part of a measurement, in a field that no verdict depends on.
pub(crate) fn mark(sample: Sample, measurement: usize) -> Sample {
    Sample { connect_ns: Some(measurement as u64), ..sample }
}

impl Ledger {
    pub(crate) fn measurement_of(&self, sample: &Sample) -> Option<&Measurement> {
        self.measurements.get(sample.connect_ns? as usize)
    }
}
