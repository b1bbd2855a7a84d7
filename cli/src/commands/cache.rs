//! `regatta cache`: lists and prunes the downloads on this machine.

use std::{
    sync::Once,
    time::{Duration, SystemTime},
};

use regatta_shared::base::text::{bytes, counted};
use regatta_sources::{Cache, prune::Item};
use serde_json::{Value, json};

use crate::{
    phones, places,
    render::{self, Format, Table},
};

#[derive(clap::Args)]
#[command(after_help = "Example: regatta cache prune --days 7")]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the cached items, largest first. This is the default
    List,
    /// Remove items that have not been used recently. They are fetched again when needed
    Prune {
        /// Keep items that were used within this many days
        #[arg(long, default_value_t = 30, conflicts_with = "all")]
        days: u32,
        /// Remove everything
        #[arg(long)]
        all: bool,
        /// Remove all that Regatta has put on the attached Android phones, and nothing on this machine
        #[arg(long, conflicts_with = "days")]
        adb: bool,
    },
}

pub(super) async fn run(Args { command, json }: Args) -> anyhow::Result<()> {
    let cache = places::cache()?;
    let (items, verb) = match command {
        None | Some(Command::List) => (cache.items(), "The cache has"),
        Some(Command::Prune { adb: true, .. }) => {
            return prune_phones(&cache, Format { json }).await;
        }
        Some(Command::Prune { days, all, adb: false }) => {
            let max_idle = Duration::from_secs(u64::from(days) * 86_400);
            let first_wait = Once::new();
            let on_wait = || {
                first_wait
                    .call_once(|| render::note("Waiting for the job on this machine to end."));
            };
            (cache.prune(|item| all || item.is_unused_for(max_idle), on_wait).await?, "Removed")
        }
    };
    let report = json!({"items": items.iter().map(as_json).collect::<Vec<_>>()});
    Format { json }.print(&report, || draw(&items, verb))
}

async fn prune_phones(cache: &Cache, format: Format) -> anyhow::Result<()> {
    let mut reports = Vec::new();
    let mut lines = Vec::new();
    for phone in phones::attached().await? {
        let name = phone.name();
        let first_wait = Once::new();
        let on_wait = || {
            first_wait.call_once(|| render::note(&format!("Waiting for the job on {name} to end.")))
        };
        let size_bytes = phone.remove_files(cache, on_wait).await?;
        reports.push(json!({"name": name, "size_bytes": size_bytes}));
        lines.push(format!("Removed {} from {name}.", bytes(size_bytes)));
    }
    format.print(&json!({"phones": reports}), || lines.join("\n"))
}

fn as_json(item: &Item) -> Value {
    json!({
        "kind": item.kind,
        "name": item.name,
        "size_bytes": item.size_bytes,
        "used_at": render::timestamp(last_used_ms(item)),
    })
}

fn draw(items: &[Item], verb: &str) -> String {
    let mut table = Table::new("<<><");
    for item in items {
        let last_used = render::local_time(last_used_ms(item));
        table.row([item.kind, &item.name, &bytes(item.size_bytes), &last_used]);
    }
    let total = bytes(items.iter().map(|item| item.size_bytes).sum());
    format!("{}{verb} {}, {total} in all.", table.draw(), counted(items.len(), "item"))
}

fn last_used_ms(item: &Item) -> i64 {
    item.last_used.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}
