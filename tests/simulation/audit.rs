//! Reads every result and sample through the API, as a user would get them.

use std::collections::BTreeMap;

use regatta_proto::{
    Connection,
    v1::{
        self, capacity_service_client::CapacityServiceClient, run_service_client::RunServiceClient,
    },
};
use regatta_shared::{
    results::{result::JobResult, sample::Sample},
    wire::Wire as _,
};

#[derive(Default)]
pub(crate) struct Audit {
    pub(crate) results: Vec<JobResult>,
    /// The samples that count, by job and round.
    pub(crate) rounds: BTreeMap<String, BTreeMap<u32, Vec<Sample>>>,
    /// What each capacity search found.
    pub(crate) capacities: BTreeMap<String, Option<f64>>,
}

impl Audit {
    pub(crate) async fn read(
        connection: Connection,
        runs: Vec<String>,
        searches: Vec<String>,
    ) -> anyhow::Result<Self> {
        let mut audit = Self::default();
        let mut client = RunServiceClient::new(connection.clone());
        for run in runs {
            let request = v1::GetRunRequest { run: run.clone(), ..Default::default() };
            let results = client.get_run(request).await?.into_inner().results;
            audit.results.extend(Vec::<JobResult>::from_wire(results)?);
            let request = v1::ReadSamplesRequest { run, job: None };
            let mut pages = client.read_samples(request).await?.into_inner();
            while let Some(page) = pages.message().await? {
                let round =
                    audit.rounds.entry(page.job).or_default().entry(page.round).or_default();
                round.extend(Vec::<Sample>::from_wire(page.samples)?);
            }
        }
        let mut client = CapacityServiceClient::new(connection);
        for id in searches {
            let request = v1::GetCapacitySearchRequest { search: id.clone(), ..Default::default() };
            let search = client.get_capacity_search(request).await?.into_inner().search;
            audit.capacities.insert(id, search.and_then(|search| search.curves.first()?.capacity));
        }
        Ok(audit)
    }
}
