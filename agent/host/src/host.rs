//! Access to a machine's files, programs, environment variables and NVIDIA library.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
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
const MAX_OUTPUT_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
    pub(crate) os: &'static str,
    pub(crate) arch: &'static str,
    nvml: OsString,
    variables: BTreeMap<OsString, OsString>,
}

impl Host {
    pub fn this() -> Self {
        Self {
            root: "/".into(),
            os: std::env::consts::OS,
            arch: std::env::consts::ARCH,
            nvml: "libnvidia-ml.so.1".into(),
            variables: std::env::vars_os().collect(),
        }
    }

    /// A machine whose file system is the folder `root`. NVML is loaded from the top of the folder.
    pub fn in_folder(root: &Path, os: &'static str, arch: &'static str) -> Self {
        let nvml = root.join("libnvidia-ml.so.1").into();
        Self { root: root.to_owned(), os, arch, nvml, variables: BTreeMap::new() }
    }

    /// The same machine, as a process with this environment variable sees it.
    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(OsStr::new(name))?.to_str()
    }

    pub(crate) fn is_mac(&self) -> bool {
        self.os == "macos"
    }

    /// Resolves a path against the machine's root. An absolute path is returned unchanged.
    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    /// The sysfs folder of the PCI device at an address such as `0000:01:00.0`.
    pub(crate) fn pci_folder(&self, address: &str) -> PathBuf {
        self.path("sys/bus/pci/devices").join(address)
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

    /// The sorted paths of the entries in `folder` whose names start with `prefix`.
    pub(crate) fn list(&self, folder: impl AsRef<Path>, prefix: &str) -> Vec<PathBuf> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| name_of(path).starts_with(prefix));
        paths.sort();
        paths
    }

    /// Returns a program's stdout, or `None` if the program cannot be run or times out.
    pub(crate) fn run(&self, program: &str, arguments: &[&str]) -> Option<String> {
        let mut command = Command::new(self.path(program));
        let mut child = command
            .args(arguments)
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .ok()?;
        let stdout = child.stdout.take()?;
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let mut bytes = Vec::new();
            let _ =
                stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| sender.send(bytes));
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
