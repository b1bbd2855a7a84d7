//! A connection to a coordinator: a fleet's, or one that runs in this process.

mod fleet;
mod local;
mod phones;
mod pipe;

use std::{path::PathBuf, time::Duration};

use anyhow::Context as _;
use regatta_client::connect;
use regatta_proto::{
    Connection,
    v1::{
        self, exchange_service_client::ExchangeServiceClient,
        fleet_service_client::FleetServiceClient, result_service_client::ResultServiceClient,
        run_service_client::RunServiceClient, tuning_service_client::TuningServiceClient,
    },
};
use regatta_shared::{
    base::text::Invalid,
    fleet::agent::AgentStatus,
    queue::{preview::Preview, run_state::RunSummary},
    spec::run::RunSpec,
    wire::Wire,
};
use tonic::{Response, Status, Streaming};

use self::local::Local;
pub(crate) use self::{
    fleet::{Fleet, Login},
    local::AGENT as LOCAL_AGENT,
};
pub(crate) use crate::run_results::Run;
use crate::{failure, places};

const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// A comparison of many runs arrives as one message.
const MAX_MESSAGE_BYTES: usize = 128 << 20;

pub(crate) struct Session {
    pub(crate) connection: Connection,
    address: Option<String>,
    local: Option<Local>,
}

/// Marks a transient failure. Holds the coordinator's address, except in local mode.
#[derive(Debug)]
pub(crate) struct Unreachable(Option<String>);

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Some(address) => write!(f, "cannot use the coordinator at {address}"),
            None => f.write_str("cannot use the local results"),
        }
    }
}

impl Session {
    pub(crate) async fn open(fleet: &Fleet) -> anyhow::Result<Self> {
        if let Some(login) = fleet.login()? {
            let connection = connect(&login.coordinator, &login.token()?)?;
            return Ok(Self { connection, address: Some(login.coordinator), local: None });
        }
        Self::local_in(places::home()?).await
    }

    /// A session on this machine, which keeps its runs in `home`. The cache and the builds that
    /// were added are still the user's.
    pub(crate) async fn local_in(home: PathBuf) -> anyhow::Result<Self> {
        let local = Local::open(home).await?;
        Ok(Self { connection: local.connect(), address: None, local: Some(local) })
    }

    /// If `adb` is set, makes the attached phones agents too whenever this machine is one.
    pub(crate) async fn with_phones(mut self, adb: bool) -> anyhow::Result<Self> {
        if adb {
            let local = self.local.as_mut().ok_or_else(|| {
                Invalid::new(
                    "--adb is for a local run; add --local, or join the phones to the fleet with \
                     `regatta agent --adb`",
                )
            })?;
            local.phones = crate::phones::attached().await?;
        }
        Ok(self)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.local.is_some()
    }

    /// In local mode, makes this machine an agent while `work` runs. If another command is
    /// already that agent, `needs_own_agent` says whether to wait for that command to end.
    pub(crate) async fn with_agent<T>(
        &self,
        needs_own_agent: bool,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        match &self.local {
            Some(local) => Box::pin(local.with_agent(needs_own_agent, Box::pin(work))).await,
            None => work.await,
        }
    }

    pub(crate) fn runs(&self) -> RunServiceClient<Connection> {
        RunServiceClient::new(self.connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(crate) fn results(&self) -> ResultServiceClient<Connection> {
        ResultServiceClient::new(self.connection.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(crate) fn tunings(&self) -> TuningServiceClient<Connection> {
        TuningServiceClient::new(self.connection.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(crate) fn exchange(&self) -> ExchangeServiceClient<Connection> {
        ExchangeServiceClient::new(self.connection.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// Awaits a call for at most 2 minutes, and turns a failure into a readable error.
    pub(crate) async fn call<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> anyhow::Result<T> {
        self.with_timeout(call).await.map(Response::into_inner)
    }

    pub(crate) async fn next<T>(&self, stream: &mut Streaming<T>) -> anyhow::Result<Option<T>> {
        self.with_timeout(stream.message()).await
    }

    async fn with_timeout<T>(
        &self,
        call: impl Future<Output = Result<T, Status>>,
    ) -> anyhow::Result<T> {
        let timed_out = |_| Err(Status::unavailable("the call got no answer in 2 minutes"));
        let outcome = tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(timed_out);
        outcome.map_err(|status| self.explain(status))
    }

    pub(crate) fn explain(&self, status: Status) -> anyhow::Error {
        let is_transient = regatta_client::is_transient(&status);
        let error = failure::of_call(status);
        if !is_transient {
            return error;
        }
        match self.local.as_ref().and_then(Local::read_only_notice) {
            Some(notice) => error.context(notice),
            None => error.context(Unreachable(self.address.clone())),
        }
    }

    pub(crate) async fn run(&self, name: &str) -> anyhow::Result<Run> {
        let request = |run: &str, page_token| v1::GetRunRequest { run: run.to_owned(), page_token };
        let mut page = self.call(self.runs().get_run(request(name, String::new()))).await?;
        let mut run =
            Run { summary: read(page.summary)?, results: read(page.results)?, plan: page.plan };
        while !page.next_page_token.is_empty() {
            page = self
                .call(self.runs().get_run(request(&run.summary.run, page.next_page_token)))
                .await?;
            run.results.extend(read::<Vec<_>, _>(page.results)?);
        }
        Ok(run)
    }

    pub(crate) async fn preview(&self, spec: &RunSpec) -> anyhow::Result<Preview> {
        let request = v1::PreviewRunRequest { spec: spec.clone().into_wire() };
        read(self.call(self.runs().preview_run(request)).await?)
    }

    /// Compares each result of a run with the first result that has the same workload.
    pub(crate) async fn compare(&self, run: &str) -> anyhow::Result<v1::CompareRunsResponse> {
        let request = v1::CompareRunsRequest { runs: vec![run.to_owned()], ..Default::default() };
        self.call(self.runs().compare_runs(request)).await
    }

    pub(crate) async fn cancel(&self, run: &str) -> anyhow::Result<RunSummary> {
        let request = v1::CancelRunRequest { run: run.to_owned() };
        read(self.call(self.runs().cancel_run(request)).await?.summary)
    }

    pub(crate) async fn agents(&self) -> anyhow::Result<Vec<AgentStatus>> {
        let mut fleet = FleetServiceClient::new(self.connection.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut agents = Vec::new();
        let mut page_token = String::new();
        loop {
            let page = self
                .call(fleet.list_agents(v1::ListAgentsRequest { page_token, ..Default::default() }))
                .await?;
            agents.extend(read::<Vec<_>, _>(page.agents)?);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok(agents);
            }
        }
    }
}

/// Converts a message from the coordinator to its domain type.
pub(crate) fn read<T: Wire<W>, W>(wire: W) -> anyhow::Result<T> {
    let value = T::from_wire(wire).map_err(|invalid| anyhow::Error::msg(invalid.0));
    value.context("cannot read the coordinator's answer; is it a newer version of Regatta?")
}
