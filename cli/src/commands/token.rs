use regatta_coordinator::DEFAULT_QUOTA_BYTES;
use regatta_shared::token::Role;

use super::coordinator::Database;
use crate::render;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print a new token. Run it with the coordinator's REGATTA_HOME and database
    Create {
        /// admin, submit (start, cancel and read runs), read, or agent
        #[arg(long)]
        role: Role,
        #[command(flatten)]
        database: Database,
    },
}

pub(super) async fn run(Command::Create { role, database }: Command) -> anyhow::Result<()> {
    render::print(&database.open(DEFAULT_QUOTA_BYTES).await?.create_token(role).await?.reveal())
}
