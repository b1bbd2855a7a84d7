//! Where state and downloads are kept.

use std::path::PathBuf;

use anyhow::Context as _;
use regatta_agent::{OwnBuilds, provision::Cache};

pub(crate) fn home() -> anyhow::Result<PathBuf> {
    folder("REGATTA_HOME", dirs::data_dir())
}

pub(crate) fn cache() -> anyhow::Result<Cache> {
    Cache::open(&folder("REGATTA_CACHE", dirs::cache_dir())?)
}

pub(crate) fn own_builds() -> anyhow::Result<OwnBuilds> {
    Ok(OwnBuilds::in_home(&home()?))
}

fn folder(variable: &str, usual: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let set = std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    set.or(usual.map(|usual| usual.join("regatta")))
        .with_context(|| format!("this user has no home folder; set {variable}"))
}
