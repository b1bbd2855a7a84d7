//! `regatta token`: creates, lists and revokes tokens.

use std::time::Duration;

use regatta_coordinator::{Coordinator, DEFAULT_QUOTA_BYTES};
use regatta_proto::v1::{self, fleet_service_client::FleetServiceClient};
use regatta_shared::{
    base::text::Invalid,
    fleet::{
        agent::check_word,
        token::{Role, TokenInfo},
    },
};
use serde_json::json;

use super::{coordinator::Database, lifetime};
use crate::{
    failure,
    render::{self, Format, Table},
    session::{Fleet, Session, read},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print a new token. Needs the coordinator's --database-url or, for SQLite, its REGATTA_HOME
    Create {
        /// admin, submit (start, cancel and read runs), read, or agent (enrol agents)
        #[arg(long)]
        role: Role,
        /// A name for the token, which `token list` shows
        #[arg(long, value_parser = parse_name)]
        name: Option<String>,
        /// The token's lifetime, such as 90s, 15m, 12h or 30d. By default it never expires
        #[arg(long, value_name = "TIME", value_parser = lifetime::parse)]
        expires: Option<Duration>,
        #[command(flatten)]
        database: Database,
    },
    /// List tokens and agents' keys
    List(Access),
    /// Revoke a token or an agent's key at once
    Revoke {
        /// A token's id or name, or an agent's name
        which: String,
        /// Do not revoke the keys of the agents that enrolled with the token
        #[arg(long)]
        keep_agents: bool,
        #[command(flatten)]
        access: Access,
    },
}

/// How to reach the tokens: directly in the database, or through a coordinator as an admin.
#[derive(clap::Args)]
pub(super) struct Access {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(command: Command) -> anyhow::Result<()> {
    let (Access { format, database, fleet }, revocation) = match command {
        Command::Create { role, name, expires, database } => {
            let coordinator = open(database).await?;
            return render::print(
                &coordinator.create_token(role, name.as_deref(), expires).await?.reveal(),
            );
        }
        Command::List(access) => (access, None),
        Command::Revoke { which, keep_agents, access } => {
            (access, Some(v1::RevokeTokenRequest { token: which, keep_agents }))
        }
    };
    let tokens: Vec<TokenInfo> = if database.is_named() || fleet.login()?.is_none() {
        let coordinator = open(database).await?;
        match revocation {
            Some(request) => coordinator
                .revoke(&request.token, request.keep_agents)
                .await
                .map_err(failure::of_call)?,
            None => coordinator.tokens().await?,
        }
    } else {
        let session = Session::open(&fleet).await?;
        let mut client = FleetServiceClient::new(session.connection.clone());
        read(match revocation {
            Some(request) => session.call(client.revoke_token(request)).await?.tokens,
            None => session.call(client.list_tokens(v1::ListTokensRequest {})).await?.tokens,
        })?
    };
    format.print(&json!({"tokens": tokens}), || draw(&tokens))
}

/// Without `--database-url` this opens SQLite, which is refused if the home's fleet is elsewhere.
async fn open(database: Database) -> anyhow::Result<Coordinator> {
    let is_named = database.is_named();
    let coordinator = database.open(None, DEFAULT_QUOTA_BYTES).await?;
    if !is_named {
        coordinator.check_is_database_of_home().await?;
    }
    Ok(coordinator)
}

fn draw(tokens: &[TokenInfo]) -> String {
    let mut table = Table::new("<<<<<<");
    table.row(["id", "role", "name", "status", "created", "ends"]);
    for TokenInfo { id, role, name, agent, status, created_ms, ends_ms } in tokens {
        let name = agent.as_ref().map(|agent| format!("{agent} (its own key)")).or(name.clone());
        let ends = ends_ms.map_or("never".to_owned(), render::local_time);
        table.row([
            id,
            role.as_str(),
            &name.unwrap_or_default(),
            status.as_str(),
            &render::local_time(*created_ms),
            &ends,
        ]);
    }
    table.draw()
}

fn parse_name(text: &str) -> Result<String, Invalid> {
    check_word(text).map(|()| text.to_owned())
}
