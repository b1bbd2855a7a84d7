//! Pushes files to a phone. A file gets its final name only once the phone has confirmed its digest,
//! so a file with that name and the right size need not be pushed again.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, ensure};
use regatta_shared::base::text::bytes;
use regatta_sources::progress::Reporter;

use super::{attached::Phone, link::ANSWER_TIMEOUT, shell::quote};
use crate::executor::LocalFile;

/// Android starts to refuse updates and to delete caches when less than about this is free.
const SPARE_BYTES: u64 = 512 << 20;
/// A transfer that is slower than this has stalled. Poor Wi-Fi is several times as fast.
const MIN_BYTES_PER_SECOND: u64 = 512 << 10;

/// Puts each file into a folder on the phone under its name, unless it is there already.
pub(super) async fn push_missing(
    phone: &Phone,
    folder: &Path,
    files: &[LocalFile],
    on_push: impl Fn(&LocalFile, u64),
) -> anyhow::Result<()> {
    let names: Vec<_> = files.iter().map(|file| quote(format!("./{}", file.name))).collect();
    let script = format!(
        "mkdir -p {folder} && cd {folder} || exit; rm -f {partial}; stat -f -c '%a %S' . || exit\n\
         for name in {names}; do stat -c %s \"$name\" 2> /dev/null || echo none; done",
        folder = quote(folder),
        partial = quote(partial_path(phone)),
        names = names.join(" "),
    );
    let answer = phone.link.ask(&script).await;
    let answer = answer.with_context(|| format!("cannot use {} on the phone", folder.display()))?;
    let mut lines = answer.lines();
    let free =
        lines.next().and_then(free_bytes).context("the phone does not say how full it is")?;

    let mut missing = Vec::new();
    for file in files {
        let size = file.path.metadata()?.len();
        if lines.next().and_then(|line| line.trim().parse().ok()) != Some(size) {
            missing.push((file, size));
        }
    }
    let needed: u64 = missing.iter().map(|(_, size)| size).sum();
    ensure!(
        missing.is_empty() || needed.saturating_add(SPARE_BYTES) <= free,
        "the phone has {} free, which is too little for {} and {} to spare; run `regatta cache \
         prune --adb`, or free some space on it",
        bytes(free),
        bytes(needed),
        bytes(SPARE_BYTES),
    );
    for (file, size) in missing {
        on_push(file, size);
        push(phone, file, size, &folder.join(&file.name)).await?;
    }
    Ok(())
}

/// Shows which file is being pushed.
pub(super) fn show_push(progress: &Reporter, name: &str, size: u64) {
    progress.phase(format!("pushing {name} ({}) to the phone", bytes(size)));
}

async fn push(phone: &Phone, file: &LocalFile, size: u64, path: &Path) -> anyhow::Result<()> {
    let limit = ANSWER_TIMEOUT + Duration::from_secs(size / MIN_BYTES_PER_SECOND);
    let partial = partial_path(phone);
    // The file may be a link, which adb would copy as a link.
    phone.link.push(&file.path.canonicalize()?, &partial, limit).await?;
    let script = format!(
        "sum=$(sha256sum < {partial}) || exit\n\
         [ \"${{sum%% *}}\" = {digest} ] || {{ rm {partial}; echo damaged; exit; }}\n\
         mkdir -p {folder} && chmod 755 {partial} && mv -f {partial} {path}",
        partial = quote(&partial),
        digest = file.digest.hex(),
        folder = quote(path.parent().unwrap_or(path)),
        path = quote(path),
    );
    ensure!(
        phone.link.run(&script, limit).await?.trim().is_empty(),
        "a file reached the phone with another SHA-256 than it has here; try another cable"
    );
    Ok(())
}

/// One attempt at a time uses a phone, so one name is enough.
fn partial_path(phone: &Phone) -> PathBuf {
    phone.root.join("partial")
}

/// The line has the number of free blocks and their size.
fn free_bytes(line: &str) -> Option<u64> {
    let (blocks, block_bytes) = line.trim().split_once(' ')?;
    blocks.parse::<u64>().ok()?.checked_mul(block_bytes.parse().ok()?)
}
