//! `regatta price`: stores, lists and removes the prices of machines and endpoints.

use std::collections::BTreeMap;

use regatta_proto::{
    Connection,
    v1::{self, price_service_client::PriceServiceClient},
};
use regatta_shared::{
    base::text::{self, Invalid},
    compare::prices::{self, StoredPrice, Target},
};
use serde_json::json;

use crate::{
    render::{self, Format, Table},
    session::{Fleet, Session, read},
};

const MAX_SUGGESTED_AGENTS: usize = 20;

#[derive(clap::Args)]
#[command(
    after_help = "Prices are for an hour, in any one currency. Rankings, capacity searches and exports use them.

Examples:
  regatta price set spark 0.35
  regatta price set h100/gpu 2.50
  regatta price set http://gpu1:8000 4
  regatta price list"
)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store what a machine, each of its GPUs, or an endpoint costs an hour
    Set {
        /// AGENT, AGENT/gpu, a server's URL, or AGENT/URL for a URL as that agent reaches it
        target: Target,
        /// The price per hour, as a plain number
        #[arg(value_parser = parse_amount, allow_negative_numbers = true)]
        amount: f64,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        fleet: Fleet,
    },
    /// List the stored prices
    List {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        fleet: Fleet,
    },
    /// Remove a stored price
    Remove {
        /// As `regatta price list` shows it
        target: Target,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        fleet: Fleet,
    },
}

/// The `--price` flag, which gives prices for one command.
#[derive(clap::Args, Default)]
pub(super) struct PriceFlags {
    /// A price per hour, in place of a stored one. TARGET is AGENT, AGENT/gpu for each of its GPUs,
    /// a server's URL, or AGENT/URL
    #[arg(long = "price", value_name = "TARGET=AMOUNT", value_parser = parse_flag)]
    prices: Vec<(Target, f64)>,
}

impl PriceFlags {
    pub(super) fn is_empty(&self) -> bool {
        self.prices.is_empty()
    }

    pub(super) fn into_wire(self) -> BTreeMap<String, f64> {
        self.prices.into_iter().map(|(target, amount)| (target.to_string(), amount)).collect()
    }
}

pub(super) async fn run(Args { command }: Args) -> anyhow::Result<()> {
    match command {
        Command::Set { target, amount, format, fleet } => {
            let session = Session::open(&fleet).await?;
            let request = v1::SetPriceRequest { target: target.to_string(), per_hour: amount };
            let price: StoredPrice =
                read(session.call(client(&session).set_price(request)).await?.price)?;
            warn_of_unknown_agent(&session, &target).await?;
            format.print(&price, || render::safe(&format!("{target} costs {amount} an hour.")))
        }
        Command::List { format, fleet } => {
            let session = Session::open(&fleet).await?;
            let listed =
                session.call(client(&session).list_prices(v1::ListPricesRequest {})).await?;
            let prices: Vec<StoredPrice> = read(listed.prices)?;
            format.print(&json!({"prices": prices}), || draw(&prices))
        }
        Command::Remove { target, format, fleet } => {
            let session = Session::open(&fleet).await?;
            let request = v1::RemovePriceRequest { target: target.to_string() };
            let price: StoredPrice =
                read(session.call(client(&session).remove_price(request)).await?.price)?;
            format.print(&price, || render::safe(&format!("The price of {target} is removed.")))
        }
    }
}

/// An unknown name is no error, because the agent may join later or be that of imported results.
async fn warn_of_unknown_agent(session: &Session, target: &Target) -> anyhow::Result<()> {
    let Some(name) = target.agent() else { return Ok(()) };
    let agents = session.agents().await?;
    let mut names = Vec::from_iter(agents.iter().map(|status| status.agent.name.as_str()));
    if !names.is_empty() && !names.contains(&name) {
        names.truncate(MAX_SUGGESTED_AGENTS);
        let warning = format!("no agent is named `{name}`; {}", text::suggest(name, &names));
        render::note(render::paragraph("warning: ", &warning).trim_end());
    }
    Ok(())
}

fn draw(prices: &[StoredPrice]) -> String {
    if prices.is_empty() {
        return "No prices yet. See `regatta price --help`.".to_owned();
    }
    let mut table = Table::new("<><");
    table.row(["target", "per hour", "set"]);
    for price in prices {
        let set = render::local_time(price.set_ms);
        table.row([price.target.to_string(), price.per_hour.to_string(), set]);
    }
    table.draw()
}

fn parse_amount(text: &str) -> Result<f64, Invalid> {
    let amount = text.trim().parse().map_err(|_| Invalid::new("write a plain number, as in 0.35"));
    prices::check(amount?)
}

fn parse_flag(text: &str) -> Result<(Target, f64), Invalid> {
    let malformed = || Invalid::new("write an agent and a plain number, as in spark=0.35");
    let (target, amount) = text.rsplit_once('=').ok_or_else(malformed)?;
    let amount = amount.trim().parse().map_err(|_| malformed())?;
    Ok((target.parse()?, prices::check(amount)?))
}

fn client(session: &Session) -> PriceServiceClient<Connection> {
    PriceServiceClient::new(session.connection.clone())
}
