//! `regatta agent install`: sets up a service from the templates in `deploy/`.

mod access;
mod launchd;
mod programs;
mod systemd;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use regatta_shared::base::text::Invalid;

use self::access::Access;
use super::Options;
use crate::render;

/// Where the templates expect the binary. A service cannot read users' home folders.
const PROGRAM: &str = "usr/local/bin/regatta";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only write the files, under this folder, and start nothing
    #[arg(long, value_name = "FOLDER")]
    root: Option<PathBuf>,
    #[command(flatten)]
    access: access::Flags,
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(Args { root, access, options }: &Args) -> anyhow::Result<()> {
    let login = options.fleet.required()?;
    let token = login.token()?;
    // This only checks that the address is valid.
    regatta_client::connect(&login.coordinator, &token)?;
    let mut flags = options.flags();
    flags.push(format!("--coordinator={}", login.coordinator));
    ensure!(
        flags.iter().all(|flag| !flag.contains(char::is_control)),
        Invalid::new("an option contains a line break or another control character")
    );
    let access = access.check()?;
    write_files(root.as_deref().unwrap_or(Path::new("/")), &flags, &token.reveal(), &access)
        .context("cannot install the service; run this with sudo")?;
    if !cfg!(target_os = "macos") {
        for warning in access.warnings(!options.images.is_empty()) {
            render::note(render::paragraph("warning: ", &warning).trim_end());
        }
    }
    match root {
        Some(root) => {
            let message = format!("The service's files are under {}.", root.display());
            render::print(&render::safe(&message))
        }
        None if cfg!(target_os = "macos") => launchd::start(),
        None => systemd::start(),
    }
}

fn write_files(root: &Path, flags: &[String], token: &str, access: &Access) -> anyhow::Result<()> {
    copy_self(&root.join(PROGRAM))?;
    if cfg!(target_os = "macos") {
        launchd::write(root, flags, token, access)
    } else {
        systemd::write(root, flags, token, access)
    }
}

impl Options {
    fn flags(&self) -> Vec<String> {
        let labels: Vec<_> =
            self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let reserve = self.reserve_mib.map(|mib| mib.to_string());
        let hours: Vec<_> = self.hours.iter().map(ToString::to_string).collect();
        let lists = [
            ("name", self.name.as_slice()),
            ("label", &labels),
            ("allow-endpoint", &self.endpoints),
            ("allow-key", &self.key_variables),
            ("allow-env", &self.variables),
            ("allow-arg", &self.arguments),
            ("allow-image", &self.images),
            ("allow-archive", &self.archives),
            ("allow-source", &self.sources),
            ("exclude-device", &self.excluded_devices),
            ("hours", &hours),
            ("reserve-mib", reserve.as_slice()),
        ];
        let mut flags = Vec::new();
        for (flag, values) in lists {
            flags.extend(values.iter().map(|value| format!("--{flag}={value}")));
        }
        let switches = [("--via-coordinator", self.via_coordinator), ("--adb", self.adb)];
        flags.extend(
            switches.iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| (*flag).to_owned()),
        );
        flags
    }
}

/// Copies this binary through a temporary file, because the old binary may be running.
fn copy_self(destination: &Path) -> anyhow::Result<()> {
    let folder = destination.parent().unwrap_or(destination);
    fs::create_dir_all(folder)?;
    let copy = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    fs::copy(std::env::current_exe()?, &copy)?;
    Ok(copy.persist(destination)?)
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches as _};

    use super::*;

    #[test]
    fn every_option_of_the_agent_reaches_the_service() {
        let command = || Options::augment_args(Command::new("agent"));
        let definition = command();
        for name in definition.get_arguments().filter_map(|argument| argument.get_long()) {
            if ["coordinator", "token", "local"].contains(&name) {
                continue;
            }
            let forms =
                ["", "=1", "=a=1", "=--flag", "=22-6"].map(|value| format!("--{name}{value}"));
            let is_passed_on = forms.iter().any(|form| {
                let matches = command().try_get_matches_from(["agent", form.as_str()]);
                let options = matches.and_then(|matches| Options::from_arg_matches(&matches));
                options.is_ok_and(|options| options.flags().contains(form))
            });
            assert!(is_passed_on, "--{name} does not reach the service");
        }
    }
}
