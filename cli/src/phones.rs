//! Finds the phones for a command that was given `--adb`.

use regatta_agent::{Adb, Phone};

use crate::render;

/// The phones that can be used now, of which there is at least one. Says what to do about any other.
pub(crate) async fn attached() -> anyhow::Result<Vec<Phone>> {
    let (phones, problems) = Adb::find()?.phones().await?;
    for problem in problems {
        render::note(render::paragraph("warning: ", &problem).trim_end());
    }
    Ok(phones)
}
