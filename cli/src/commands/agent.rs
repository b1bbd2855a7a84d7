use regatta_agent::{Agent, Allowed, Config, Pause, Policy};
use regatta_shared::{machine::check_label, text::Invalid};

use crate::{places, session::Fleet, signals};

#[derive(clap::Args)]
#[command(
    after_help = "Example: regatta agent --name spark --label site=lab --coordinator lab:7411 --token TOKEN"
)]
pub(super) struct Args {
    /// How plans and results name this machine. By default its host name
    #[arg(long)]
    name: Option<String>,
    /// A label that plans can select by
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Let plans benchmark a server there. Loopback is always allowed
    #[arg(long = "allow-endpoint", value_name = "HOST[:PORT]")]
    endpoints: Vec<String>,
    /// Let plans send this variable as an API key. REGATTA_API_KEY is always allowed
    #[arg(long = "allow-key", value_name = "VARIABLE")]
    key_variables: Vec<String>,
    /// Let plans set this variable for an engine. A final * stands for any ending
    #[arg(long = "allow-env", value_name = "VARIABLE")]
    variables: Vec<String>,
    /// Let plans run this container image. A final * stands for any ending
    #[arg(long = "allow-image", value_name = "IMAGE")]
    images: Vec<String>,
    /// Let plans run an archive from this URL, which may end in *. llama.cpp's releases are always allowed
    #[arg(long = "allow-archive", value_name = "URL")]
    archives: Vec<String>,
    /// Keep this GPU out of every job's reach. `regatta probe` gives the ids
    #[arg(long = "exclude-device", value_name = "ID")]
    excluded_devices: Vec<String>,
    /// Stop an engine when less RAM than this is available. By default a twentieth, from 256 to 6144
    #[arg(long, value_name = "MIB")]
    reserve_mib: Option<u32>,
    #[command(flatten)]
    fleet: Fleet,
}

pub(super) async fn run(
    Args {
        name,
        labels,
        endpoints,
        key_variables,
        variables,
        images,
        archives,
        excluded_devices,
        reserve_mib,
        fleet,
    }: Args,
) -> anyhow::Result<()> {
    let connection = fleet.connect()?;
    let config = Config {
        name: name.unwrap_or_else(regatta_host::hostname),
        labels: labels.into_iter().collect(),
        cache: places::cache()?,
        policy: Policy::Only(Allowed { endpoints, key_variables, variables, images, archives }),
        own_builds: places::own_builds()?,
        pause: Some(Pause::in_home(&places::home()?)),
        excluded_devices,
        reserve_bytes: reserve_mib.map(|mib| u64::from(mib) << 20),
    };
    Agent::new(config, connection).await?.run(signals::stop_requested()?).await
}

fn label(text: &str) -> Result<(String, String), Invalid> {
    let (key, value) = text.split_once('=').ok_or_else(|| Invalid::new("a label is KEY=VALUE"))?;
    let (key, value) = (key.trim(), value.trim());
    check_label(key, value).map(|()| (key.to_owned(), value.to_owned()))
}
