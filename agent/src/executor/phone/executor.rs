//! Runs programs on a phone.

use std::path::{Path, PathBuf};

use anyhow::bail;
use async_trait::async_trait;
use regatta_shared::base::digest::Digest;
use regatta_sources::progress::Reporter;

use super::{
    attached::Phone,
    files::{push_missing, show_push},
    shell::quote,
};
use crate::{
    executor::{Executor, LocalFile},
    process::{Invocation, Process},
};

/// A smaller file, such as a prompt, leaves the phone with its attempt.
const MIN_KEPT_BYTES: u64 = 1 << 20;
/// Servers listen on one of the 10,000 ports from here, which Android gives to no connection.
const FIRST_PORT: u16 = 10_000;

pub(crate) struct PhoneExecutor {
    phone: Phone,
    folder: PathBuf,
    progress: Reporter,
}

impl PhoneExecutor {
    pub(in crate::executor) fn new(phone: Phone, progress: Reporter) -> Self {
        Self { folder: phone.work_folder(), phone, progress }
    }

    pub(crate) fn phone(&self) -> &Phone {
        &self.phone
    }

    /// Puts a build's programs and libraries into one folder on the phone, and returns the folder.
    pub(crate) async fn install(
        &self,
        digest: Digest,
        files: &[LocalFile],
    ) -> anyhow::Result<PathBuf> {
        let folder = self.phone.root.join("builds").join(digest.hex());
        let show = |file: &LocalFile, size| show_push(&self.progress, &file.name, size);
        push_missing(&self.phone, &folder, files, show).await?;
        Ok(folder)
    }
}

#[async_trait]
impl Executor for PhoneExecutor {
    async fn stage(&self, file: &LocalFile) -> anyhow::Result<PathBuf> {
        let path = self.folder.join(&file.name);
        let is_kept = file.path.metadata()?.len() >= MIN_KEPT_BYTES;
        let store =
            if is_kept { self.phone.root.join("files") } else { self.folder.join(".files") };
        let stored = [LocalFile { name: file.digest.hex(), ..file.clone() }];
        let show = |_: &LocalFile, size| {
            if is_kept {
                show_push(&self.progress, &file.name, size);
            }
        };
        push_missing(&self.phone, &store, &stored, show).await?;
        let link = format!(
            "mkdir -p {} && ln -sf {} {}",
            quote(path.parent().unwrap_or(&self.folder)),
            quote(store.join(file.digest.hex())),
            quote(&path)
        );
        self.phone.link.ask(&link).await?;
        Ok(path)
    }

    fn share_folder(&self, _: &Path) -> anyhow::Result<()> {
        bail!("a phone cannot share a folder with this machine")
    }

    /// Killing `adb` would leave the program running, so the program notes its id on the phone.
    async fn spawn(&self, command: Invocation, port: Option<u16>) -> anyhow::Result<Process> {
        let Self { phone, folder, .. } = self;
        if let Some(port) = port {
            phone.link.forward(port, self.listen_port(port)).await?;
        }
        let token = getrandom::u64().map_err(anyhow::Error::msg)?;
        let id_file = phone.run_folder().join(format!("{token:016x}"));
        // A phone inherits no variable, so there is none to remove.
        let variables = command.env.iter().filter_map(|(name, value)| {
            Some(quote(format!("{}={}", name.display(), value.as_ref()?.display())))
        });
        let mut words: Vec<_> = variables.collect();
        words.push(quote(&command.program));
        words.extend(command.args.iter().map(quote));
        let script = format!(
            "mkdir -p {folder} {run} && cd {folder} && sh -c 'echo $$ > \"$0\" && exec env \"$@\"' \
             {id_file} {words}; code=$?; rm -f {id_file}; exit $code",
            folder = quote(folder),
            run = quote(phone.run_folder()),
            id_file = quote(&id_file),
            words = words.join(" "),
        );
        Process::spawn(Invocation {
            name: command.name,
            captures_stdout: command.captures_stdout,
            parse_error: command.parse_error,
            cleanup: phone.link.cleanup(port, &phone.stop_script(Some(&id_file))),
            ..phone.link.shell(&script)
        })
    }

    fn folder(&self) -> &Path {
        &self.folder
    }

    fn listen_address(&self) -> &'static str {
        "127.0.0.1"
    }

    fn listen_port(&self, port: u16) -> u16 {
        FIRST_PORT + port % FIRST_PORT
    }

    async fn worker_id(&self, _: &Process) -> Option<u32> {
        None
    }
}
