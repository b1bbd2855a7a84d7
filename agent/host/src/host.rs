//! A machine's files, programs and GPU library.

use std::{
    ffi::OsString,
    fs,
    io::{self, Read as _},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    str::FromStr,
    sync::mpsc,
    thread,
    time::Duration,
};

use nvml_wrapper::{Nvml, error::NvmlError};

const PROGRAM_TIMEOUT: Duration = Duration::from_secs(10);
const OUTPUT_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
    pub(crate) os: &'static str,
    pub(crate) arch: &'static str,
    nvml: OsString,
}

impl Host {
    pub fn this() -> Self {
        let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
        Self { root: "/".into(), os, arch, nvml: "libnvidia-ml.so.1".into() }
    }

    /// The machine that a folder describes. Its NVML, if it has one, is at the top.
    pub fn in_folder(root: &Path, os: &'static str, arch: &'static str) -> Self {
        Self { root: root.to_owned(), os, arch, nvml: root.join("libnvidia-ml.so.1").into() }
    }

    pub(crate) fn is_mac(&self) -> bool {
        self.os == "macos"
    }

    /// Paths that this gave out are absolute, and stay as they are.
    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    pub(crate) fn try_read(&self, path: impl AsRef<Path>) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.path(path))?).trim().to_owned())
    }

    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        self.try_read(path).ok()
    }

    pub(crate) fn number<N: FromStr>(&self, path: impl AsRef<Path>) -> Option<N> {
        self.read(path)?.parse().ok()
    }

    /// What is in a folder and has a name that starts so, in order.
    pub(crate) fn list(&self, folder: impl AsRef<Path>, start: &str) -> Vec<PathBuf> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<_> =
            entries.map(|it| it.path()).filter(|it| name_of(it).starts_with(start)).collect();
        paths.sort();
        paths
    }

    /// What a program prints, unless it cannot be run or hangs.
    pub(crate) fn run(&self, program: &str, arguments: &[&str]) -> Option<String> {
        let mut command = Command::new(self.path(program));
        let mut child = command
            .args(arguments)
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .ok()?;
        let (stdout, (sender, receiver)) = (child.stdout.take()?, mpsc::channel());
        thread::spawn(move || {
            let mut bytes = Vec::new();
            let _ = stdout.take(OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| sender.send(bytes));
        });
        let output = receiver.recv_timeout(PROGRAM_TIMEOUT);
        let _ = child.kill().and_then(|()| child.wait());
        Some(String::from_utf8_lossy(&output.ok()?).into_owned())
    }

    pub(crate) fn nvml(&self) -> Result<Nvml, NvmlError> {
        Nvml::builder().lib_path(&self.nvml).init()
    }
}

pub(crate) fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The value on the first line of the form `key: value`, `key = value` or `key value`.
pub(crate) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let rest = line.trim_start().strip_prefix(key)?;
        match rest.trim_start().strip_prefix([':', '=']) {
            Some(value) => Some(value.trim()),
            None => rest.strip_prefix(' ').map(str::trim).filter(|value| !value.contains(':')),
        }
    })
}

/// A field that is a count, or a size with the unit that the kernel gives it.
pub(crate) fn amount(text: &str, key: &str) -> Option<u64> {
    let mut words = field(text, key)?.split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    number.checked_mul(match words.next() {
        Some("kB" | "KiB") => 1 << 10,
        Some("MiB") => 1 << 20,
        Some("GiB") => 1 << 30,
        _ => 1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_matched_whole_and_a_size_has_its_unit() {
        let text = "model name\t: Chip\nmodel\t\t: 61\ndrm-memory-gtt: \t2 KiB\ndrm-x:\t16 MiB\n\
                    pswpin_x 1\npswpin 7";
        assert_eq!((field(text, "model"), field(text, "model name")), (Some("61"), Some("Chip")));
        assert_eq!(
            ["drm-memory-gtt", "drm-x", "pswpin", "drm"].map(|key| amount(text, key)),
            [Some(2048), Some(16 << 20), Some(7), None]
        );
    }
}
