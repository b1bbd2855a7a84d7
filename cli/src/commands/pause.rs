use regatta_agent::Pause;

use crate::{places, render};

pub(super) fn run(paused: bool) -> anyhow::Result<()> {
    Pause::in_home(&places::home()?).set(paused)?;
    render::print(if paused {
        "This machine's agent finishes its round and takes no more, until `regatta resume`."
    } else {
        "This machine's agent takes work again."
    })
}
