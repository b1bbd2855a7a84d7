//! Finds the attached phones with the `adb` program.

use std::{
    env,
    path::{Component, PathBuf},
};

use anyhow::{Context as _, bail, ensure};
use futures_util::future::join_all;
use regatta_host::android::{Listed, State, parse_listing};
use regatta_shared::base::text::{self, Invalid};

use super::{
    attached::Phone,
    link::{ANSWER_TIMEOUT, Link},
};
use crate::process::{Invocation, find_on_path, stdout_of};

pub(crate) const NO_PHONE: &str = "adb sees no phone; attach one with a data cable, and turn on USB \
                                   debugging in its developer options";
const FOLDER_VARIABLE: &str = "REGATTA_PHONE_FOLDER";
/// The one place where Android lets adb's user both write and run programs.
const DEFAULT_FOLDER: &str = "/data/local/tmp";

#[derive(Clone)]
pub struct Adb {
    program: PathBuf,
    /// Regatta's own folder on each phone.
    root: PathBuf,
}

impl Adb {
    pub fn find() -> anyhow::Result<Self> {
        let program = find_on_path("adb").context(
            "adb is not on the PATH; install it with `apt install adb` or `brew install \
             android-platform-tools`",
        )?;
        let folder = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty());
        let folder = PathBuf::from(folder.unwrap_or(DEFAULT_FOLDER.into()));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
        ensure!(
            folder.is_absolute()
                && folder.to_string_lossy().chars().all(is_plain)
                && folder.components().all(|part| part != Component::ParentDir),
            Invalid(format!(
                "{FOLDER_VARIABLE} must be an absolute path of letters, digits, dots, dashes and \
                 underscores, such as {DEFAULT_FOLDER}"
            ))
        );
        Ok(Self { program: std::path::absolute(program)?, root: folder.join("regatta") })
    }

    /// Returns each usable phone once, and what to do about each of the others. Fails if no phone is
    /// usable.
    pub async fn phones(&self) -> anyhow::Result<(Vec<Phone>, Vec<String>)> {
        let listing = self.list().await?;
        let mut phones = Vec::<Phone>::new();
        let mut problems = Vec::new();
        for opened in join_all(listing.iter().map(|listed| self.open(listed))).await {
            match opened {
                Ok(phone) if phones.iter().any(|known| known.name() == phone.name()) => {}
                Ok(phone) => phones.push(phone),
                Err(error) => problems.push(format!("{error:#}")),
            }
        }
        ensure!(!listing.is_empty(), NO_PHONE);
        ensure!(!phones.is_empty(), "{}", problems.join("; "));
        Ok((phones, problems))
    }

    pub(crate) async fn list(&self) -> anyhow::Result<Vec<Listed>> {
        let devices = Invocation::new(&self.program).args(["devices", "-l"]);
        let listing = stdout_of(devices, ANSWER_TIMEOUT).await;
        Ok(parse_listing(&listing.context("cannot list the phones; try `adb devices`")?))
    }

    /// Probes a listed phone. An error names its serial number, so it is only for the terminal.
    pub(crate) async fn open(&self, listed: &Listed) -> anyhow::Result<Phone> {
        if let Some(advice) = advice(listed) {
            bail!(advice);
        }
        let transport = listed.transport.context("this adb is too old; install a newer one")?;
        let link = Link::new(&self.program, transport);
        let phone = Phone::open(link, self.root.clone(), &listed.serial).await;
        phone.with_context(|| format!("cannot use the phone {}", text::one_line(&listed.serial)))
    }
}

/// What to do about a phone that is not ready.
fn advice(listed: &Listed) -> Option<String> {
    let advice = match listed.state {
        State::Ready => return None,
        State::Unauthorized => {
            "has not authorised this computer; unlock it and accept \"Allow USB debugging\""
        }
        State::NoPermissions => {
            "may not be opened by this user; install Android's udev rules, join the group \
             plugdev, and plug it in again"
        }
        State::Offline => "is offline; plug it in again, or run `adb reconnect offline`",
        State::NotBooted => "is not running Android; restart it",
    };
    Some(format!("the phone {} {advice}", text::one_line(&listed.serial)))
}
