//! The one table of RPCs: who may call each, and whether the dashboard may.

const PACKAGE: &str = "/regatta.v1.";

#[derive(Clone, Copy, Debug)]
pub struct Rpc {
    /// `Service/Method`.
    pub name: &'static str,
    pub access: Access,
    /// `regatta dashboard` forwards only these calls, so that the dashboard's key allows less than
    /// the user's token.
    pub dashboard: bool,
}

/// What a caller must present. An admin's token has every role, but cannot replace an agent's key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// A token with the role `read` or `submit`.
    Read,
    Submit,
    Admin,
    /// A token with the role `agent`, which is exchanged for a key.
    Enrol,
    AgentKey,
    SubmitOrAgentKey,
}

const RPCS: &[Rpc] = &[
    rpc("AgentService/Enrol", Access::Enrol),
    rpc("AgentService/Link", Access::AgentKey),
    rpc("AgentService/UploadSamples", Access::AgentKey),
    rpc("AgentService/FinishAttempt", Access::AgentKey),
    rpc("AgentService/RelayFile", Access::AgentKey),
    rpc("AlertService/ListAlerts", Access::Read).in_dashboard(),
    rpc("AlertService/AcknowledgeAlerts", Access::Submit).in_dashboard(),
    rpc("ArtifactService/HasArtifact", Access::SubmitOrAgentKey),
    rpc("ArtifactService/UploadArtifact", Access::SubmitOrAgentKey),
    rpc("ArtifactService/DownloadArtifact", Access::SubmitOrAgentKey),
    rpc("BisectionService/StartBisection", Access::Submit),
    rpc("BisectionService/GetBisection", Access::Read).in_dashboard(),
    rpc("CapacityService/StartCapacitySearch", Access::Submit),
    rpc("CapacityService/GetCapacitySearch", Access::Read).in_dashboard(),
    rpc("CapacityService/CancelCapacitySearch", Access::Submit).in_dashboard(),
    rpc("ExchangeService/ImportResults", Access::Submit),
    rpc("ExchangeService/ExportArchive", Access::Read),
    rpc("ExchangeService/ImportArchive", Access::Admin),
    rpc("ExchangeService/BeginPublication", Access::Submit),
    rpc("ExchangeService/EndPublication", Access::Submit),
    rpc("ExchangeService/ListReceipts", Access::Read),
    rpc("FleetService/ListAgents", Access::Read).in_dashboard(),
    rpc("FleetService/GetCaller", Access::Read).in_dashboard(),
    rpc("FleetService/RemoveAgent", Access::Admin),
    rpc("FleetService/ListTokens", Access::Admin),
    rpc("FleetService/RevokeToken", Access::Admin),
    rpc("OverviewService/GetOverview", Access::Read).in_dashboard(),
    rpc("OverviewService/PlanGap", Access::Read).in_dashboard(),
    rpc("PlanService/FreezePlan", Access::Submit).in_dashboard(),
    rpc("PlanService/ListPlans", Access::Read).in_dashboard(),
    rpc("PlanService/EditPlan", Access::Read).in_dashboard(),
    rpc("PriceService/SetPrice", Access::Submit),
    rpc("PriceService/ListPrices", Access::Read).in_dashboard(),
    rpc("PriceService/RemovePrice", Access::Submit),
    rpc("ResultService/GetResult", Access::Read).in_dashboard(),
    rpc("ResultService/GetRound", Access::Read).in_dashboard(),
    rpc("ResultService/ListWorkloads", Access::Read).in_dashboard(),
    rpc("ResultService/GetRanking", Access::Read).in_dashboard(),
    rpc("ResultService/GetSweeps", Access::Read).in_dashboard(),
    rpc("ResultService/CompareResults", Access::Read).in_dashboard(),
    rpc("ResultService/GetHistory", Access::Read).in_dashboard(),
    rpc("ResultService/VoidResults", Access::Submit),
    rpc("ResultService/EvaluateGate", Access::Read).in_dashboard(),
    rpc("RunService/PreviewRun", Access::Read).in_dashboard(),
    rpc("RunService/SubmitRun", Access::Submit).in_dashboard(),
    rpc("RunService/WatchRun", Access::Read).in_dashboard(),
    rpc("RunService/GetRunState", Access::Read).in_dashboard(),
    rpc("RunService/CancelRun", Access::Submit).in_dashboard(),
    rpc("RunService/RetryRun", Access::Submit).in_dashboard(),
    rpc("RunService/RepeatRun", Access::Submit).in_dashboard(),
    rpc("RunService/TagRun", Access::Submit).in_dashboard(),
    rpc("RunService/SetRunNote", Access::Submit).in_dashboard(),
    rpc("RunService/DeleteRun", Access::Admin),
    rpc("RunService/ListRuns", Access::Read).in_dashboard(),
    rpc("RunService/GetRun", Access::Read).in_dashboard(),
    rpc("RunService/CompareRuns", Access::Read).in_dashboard(),
    rpc("RunService/ReadLogs", Access::Read).in_dashboard(),
    rpc("RunService/ReadSamples", Access::Read),
    rpc("RunService/ReadTelemetry", Access::Read),
    rpc("RunService/EstimateRun", Access::Read),
    rpc("ScheduleService/AddSchedule", Access::Submit).in_dashboard(),
    rpc("ScheduleService/ListSchedules", Access::Read).in_dashboard(),
    rpc("ScheduleService/GetSchedule", Access::Read).in_dashboard(),
    rpc("ScheduleService/RunSchedule", Access::Submit).in_dashboard(),
    rpc("ScheduleService/PauseSchedule", Access::Submit).in_dashboard(),
    rpc("ScheduleService/RemoveSchedule", Access::Submit).in_dashboard(),
    rpc("ShareService/ReadClock", Access::AgentKey),
    rpc("ShareService/ReachBarrier", Access::AgentKey),
    rpc("StudyService/ListStudies", Access::Read).in_dashboard(),
    rpc("StudyService/GetStudy", Access::Read).in_dashboard(),
    rpc("StudyService/CancelStudy", Access::Submit).in_dashboard(),
    rpc("TuningService/StartTuning", Access::Submit),
    rpc("TuningService/GetTuning", Access::Read).in_dashboard(),
    rpc("TuningService/ListTunings", Access::Read).in_dashboard(),
    rpc("TuningService/SetBaselines", Access::Submit),
    rpc("TuningService/ListBaselines", Access::Read).in_dashboard(),
];

impl Rpc {
    /// The RPC at an HTTP path, such as `/regatta.v1.RunService/GetRun`.
    pub fn at(path: &str) -> Option<Self> {
        let name = path.strip_prefix(PACKAGE)?;
        RPCS.iter().copied().find(|rpc| rpc.name == name)
    }

    const fn in_dashboard(self) -> Self {
        Self { dashboard: true, ..self }
    }
}

const fn rpc(name: &'static str, access: Access) -> Rpc {
    Rpc { name, access, dashboard: false }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use prost::Message as _;

    use super::*;

    #[test]
    fn the_table_has_exactly_the_methods_of_the_api() {
        let files =
            prost_types::FileDescriptorSet::decode(regatta_proto::DESCRIPTORS).unwrap().file;
        let mut declared = BTreeSet::new();
        for service in files.iter().flat_map(|file| &file.service) {
            declared.extend(
                service.method.iter().map(|method| format!("{}/{}", service.name(), method.name())),
            );
        }
        assert_eq!(BTreeSet::from_iter(RPCS.iter().map(|rpc| rpc.name.to_owned())), declared);
    }
}
