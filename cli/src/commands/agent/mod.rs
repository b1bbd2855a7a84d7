//! `regatta agent`: runs jobs for a fleet on this machine.

mod install;
mod key;
mod phones;

use std::time::Duration;

use regatta_agent::{Adb, Agent, Allowed, Config, Pause, Policy};
use regatta_shared::{
    base::text::Invalid,
    fleet::{
        agent::{check_label, check_word},
        hours::Hours,
    },
};

use self::key::Identity;
use crate::{places, session::Fleet, signals};

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:
  regatta agent --name spark --label site=lab --coordinator lab:7411 --token TOKEN
  sudo regatta agent install --coordinator lab:7411 --token TOKEN

After one Ctrl-C, the agent finishes its round and exits. A second Ctrl-C stops the round."
)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Exit once no work has been meant for this agent for this long, as in a Slurm or Kubernetes job
    #[arg(long, value_name = "SECONDS", conflicts_with = "adb")]
    exit_when_idle: Option<u32>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Install the agent as a systemd or launchd service with these options, and start the service
    Install(Box<install::Args>),
}

#[derive(clap::Args)]
struct Options {
    /// This machine's name in plans and results. By default its host name
    #[arg(long)]
    name: Option<String>,
    /// A label that plans can select by
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// Let plans benchmark a server at this address. Loopback is always allowed
    #[arg(long = "allow-endpoint", value_name = "HOST[:PORT]")]
    endpoints: Vec<String>,
    /// Let plans send this variable as an API key. REGATTA_API_KEY is always allowed
    #[arg(long = "allow-key", value_name = "VARIABLE")]
    key_variables: Vec<String>,
    /// Let plans set this variable for an engine. A final * matches any suffix
    #[arg(long = "allow-env", value_name = "VARIABLE")]
    variables: Vec<String>,
    /// Let plans pass this flag in an engine's `args`, with any value. A final * matches any suffix
    #[arg(long = "allow-arg", value_name = "FLAG", allow_hyphen_values = true, value_parser = parse_flag)]
    arguments: Vec<String>,
    /// Let plans run this container image. A final * matches any suffix
    #[arg(long = "allow-image", value_name = "IMAGE")]
    images: Vec<String>,
    /// Let plans run an archive from this URL, which may end in *. The engines' own releases are always allowed
    #[arg(long = "allow-archive", value_name = "URL")]
    archives: Vec<String>,
    /// Let plans build this git repository, which may end in *. `uploads` allows folders from the plan's author
    #[arg(long = "allow-source", value_name = "URL")]
    sources: Vec<String>,
    /// Do not let any job use this GPU. `regatta probe` gives the ids
    #[arg(long = "exclude-device", value_name = "ID")]
    excluded_devices: Vec<String>,
    /// Stop an engine when less RAM than this is available. By default 5% of RAM, but between 256 and 6144 MiB
    #[arg(long, value_name = "MIB")]
    reserve_mib: Option<u32>,
    /// Take work only in these hours of this machine's clock, such as 22:00-06:00, sat,sun or 'mon-fri 19-7'. Repeat it to add more
    #[arg(long)]
    hours: Vec<Hours>,
    /// Download models and engines through the coordinator, without first trying a direct connection
    #[arg(long)]
    via_coordinator: bool,
    /// Also offer each Android phone that adb sees, as an agent of its own
    #[arg(long)]
    adb: bool,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(Args { command, exit_when_idle, options }: Args) -> anyhow::Result<()> {
    if let Some(Command::Install(args)) = command {
        return install::run(&args);
    }
    let Options {
        labels, endpoints, key_variables, variables, arguments, images, archives, ..
    } = options;
    let login = options.fleet.required()?;
    let adb = options.adb.then(Adb::find).transpose()?;
    let name = options.name.unwrap_or_else(regatta_host::hostname);
    check_word(&name)?;
    let identity = Identity::open(&name, &login).await?;
    let config = Config {
        name,
        labels: labels.into_iter().collect(),
        cache: places::cache()?,
        policy: Policy::Only(Allowed {
            endpoints,
            key_variables,
            variables,
            arguments,
            images,
            archives,
            sources: options.sources,
        }),
        own_builds: places::own_builds()?,
        spool: identity.spool(),
        via_coordinator: options.via_coordinator,
        pause: Some(Pause::in_home(&places::home()?).outside(options.hours)),
        excluded_devices: options.excluded_devices,
        reserve_bytes: options.reserve_mib.map(|mib| u64::from(mib) << 20),
    };
    let connection = regatta_client::connect(&login.coordinator, &identity.key)?;
    let mut agent = Agent::new(config.clone(), connection).await?;
    if let Some(seconds) = exit_when_idle {
        agent.exit_when_idle(Duration::from_secs(seconds.into()));
    }
    let [drain, stop] = signals::stages()?;
    let draining = drain.clone();
    tokio::spawn(async move {
        draining.cancelled().await;
        tracing::info!("stopping once the current round is delivered; signal again to stop now");
    });
    let phones_drain = drain.child_token();
    let offer = |adb| phones::offer(adb, login, config, phones_drain.clone(), stop.clone());
    let phones = adb.map(offer).map(tokio::spawn);
    let ended = agent.run(drain, stop).await;
    // If the coordinator has refused this agent, the phones finish their rounds and stop too.
    phones_drain.cancel();
    if let Some(phones) = phones {
        phones.await?;
    }
    ended.map_err(|error| identity.explain(error))
}

fn parse_flag(text: &str) -> Result<String, Invalid> {
    if (text.starts_with('-') && !text.contains([' ', '='])) || text == "*" {
        return Ok(text.to_owned());
    }
    Err(Invalid::new("give one flag with its dashes and no value, such as --allow-arg --mlock"))
}

fn parse_label(text: &str) -> Result<(String, String), Invalid> {
    let (key, value) = text.split_once('=').ok_or_else(|| Invalid::new("a label is KEY=VALUE"))?;
    let key = key.trim();
    let value = value.trim();
    check_label(key, value)?;
    Ok((key.to_owned(), value.to_owned()))
}
