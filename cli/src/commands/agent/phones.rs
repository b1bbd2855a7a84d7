//! Joins the attached phones to the fleet. Each enrols under its own name, with its own key.

use std::sync::Arc;

use regatta_agent::{Adb, Agent, Config, Phone, serve_phones};
use tokio_util::sync::CancellationToken;

use super::key::Identity;
use crate::session::Login;

/// The phones get the labels, the hours and the policy of `config`, which is this machine's.
pub(super) async fn offer(
    adb: Adb,
    login: Login,
    config: Config,
    drain: CancellationToken,
    stop: CancellationToken,
) {
    let login = Arc::new(login);
    let serve = |phone| run(phone, login.clone(), config.clone(), drain.clone(), stop.clone());
    serve_phones(adb, drain.clone(), serve).await;
}

async fn run(
    phone: Phone,
    login: Arc<Login>,
    config: Config,
    drain: CancellationToken,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let name = phone.name().to_owned();
    let identity = Identity::open(&name, &login).await?;
    let config = Config { name, spool: identity.spool(), ..config };
    let connection = regatta_client::connect(&login.coordinator, &identity.key)?;
    let agent = Agent::for_phone(config, connection, phone).await?;
    agent.run(drain, stop).await.map_err(|error| identity.explain(error))
}
