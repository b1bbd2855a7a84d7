//! Short names for results that are shown together.

use regatta_shared::results::result::JobResult;

use super::place;

/// The positions of a name's parts. The workload comes last.
const AGENT: usize = 0;
const MODEL: usize = 1;
const ENGINE: usize = 2;

/// Names each result by the parts that differ among the results.
pub(super) struct Names {
    differs: [bool; 4],
}

impl Names {
    pub(super) fn new(results: &[JobResult]) -> Self {
        Self::from_parts(results.iter().map(parts).collect())
    }

    /// Names results without their workloads, so that the points of one curve have one name.
    pub(super) fn across_workloads(results: &[&JobResult]) -> Self {
        let without_workload = |result: &&JobResult| {
            let [agent, model, engine, _] = parts(result);
            [agent, model, engine, String::new()]
        };
        Self::from_parts(results.iter().map(without_workload).collect())
    }

    fn from_parts(all: Vec<[String; 4]>) -> Self {
        let mut differs: [bool; 4] =
            std::array::from_fn(|part| all.iter().any(|parts| parts[part] != all[0][part]));
        // A name needs at least one part.
        if !differs.contains(&true) {
            differs[ENGINE] = true;
        }
        Self { differs }
    }

    pub(super) fn of(&self, result: &JobResult) -> String {
        let parts = parts(result).into_iter().zip(self.differs).filter(|(_, differs)| *differs);
        parts.map(|(part, _)| part).collect::<Vec<_>>().join(" / ")
    }

    /// Describes the model, engine and agent that all the results share, if they share any.
    pub(super) fn common(&self, result: &JobResult) -> Option<String> {
        let mut common = Vec::new();
        if !self.differs[MODEL] {
            common.push(result.model.clone());
        }
        if !self.differs[ENGINE] {
            common.push(format!("with {}", result.engine_label));
        }
        if !self.differs[AGENT] {
            let agent = place(&result.agent, &result.device);
            common.push(format!("on {agent} ({})", result.machine().unwrap_or_default()));
        }
        (!common.is_empty()).then(|| common.join(" "))
    }
}

fn parts(result: &JobResult) -> [String; 4] {
    [
        place(&result.agent, &result.device),
        result.model.clone(),
        result.engine_label.clone(),
        result.workload.clone(),
    ]
}
