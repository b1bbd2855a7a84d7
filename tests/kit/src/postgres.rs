//! A private PostgreSQL server for one test.

use std::{
    fs,
    os::unix::{fs::PermissionsExt as _, process::CommandExt as _},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use nix::unistd::{User, geteuid};
use regatta_host::ProcessGroup;
use tempfile::TempDir;

const VERSION: &str = "18.6";

/// A server on loopback. Dropping this value stops the server and deletes its data.
pub struct Postgres {
    pub url: String,
    server: Option<ProcessGroup>,
    port: String,
    data: TempDir,
    /// The user that the server runs as when the test runs as root, which PostgreSQL refuses.
    user: Option<User>,
}

impl Postgres {
    /// Starts a server without `fsync`. That is quicker, and loses data only in a power cut.
    pub fn start() -> Self {
        Self::with_settings("fsync = off")
    }

    /// Starts a server with these lines of `postgresql.conf`.
    pub fn with_settings(settings: &str) -> Self {
        Self::with_files(&[("postgresql.auto.conf", settings)])
    }

    /// Starts a server that offers TLS, with a certificate and its key in PEM.
    pub fn with_tls(certificate: &str, key: &str) -> Self {
        let settings = ("postgresql.auto.conf", "fsync = off\nssl = on");
        Self::with_files(&[settings, ("server.crt", certificate), ("server.key", key)])
    }

    /// Starts a server with these names and contents in its data folder.
    fn with_files(files: &[(&str, &str)]) -> Self {
        let port = crate::free_port().to_string();
        let data = TempDir::new().expect("a temporary folder can be made");
        let user = geteuid()
            .is_root()
            .then(|| User::from_name("nobody").ok().flatten().expect("there is a user nobody"));
        if let Some(user) = &user {
            nix::unistd::chown(data.path(), Some(user.uid), Some(user.gid))
                .expect("root may change a folder's owner");
        }
        let url = format!("postgres://test@127.0.0.1:{port}/postgres");
        let mut postgres = Self { url, server: None, port, data, user };
        let flags =
            ["--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        let made = postgres.command("initdb").args(flags).output().expect("initdb starts");
        assert!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));
        for (name, contents) in files {
            // PostgreSQL refuses a key that others can read.
            let path = postgres.data.path().join(name);
            fs::write(&path, contents).expect("the data folder is writable");
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600))
                .expect("a file's owner may change its mode");
            if let Some(user) = &postgres.user {
                nix::unistd::chown(&path, Some(user.uid), Some(user.gid))
                    .expect("root may change a file's owner");
            }
        }
        postgres.resume();
        postgres
    }

    pub fn port(&self) -> &str {
        &self.port
    }

    /// A `psql` command that prints the bare answer to the query that is added as its last argument.
    pub fn psql(&self) -> Command {
        let mut psql = Command::new(programs().join("psql"));
        psql.args([
            "--no-psqlrc",
            "--tuples-only",
            "--no-align",
            "--dbname",
            &self.url,
            "--command",
        ]);
        psql
    }

    /// The id of the server's main process.
    pub fn id(&self) -> u32 {
        self.server.as_ref().expect("PostgreSQL is running").id()
    }

    /// Stops the server with no checkpoint, so that its next start has to recover. Unlike SIGKILL,
    /// SIGQUIT lets the server free its shared memory.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            let id = nix::unistd::Pid::from_raw(server.id() as i32);
            let _ = nix::sys::signal::kill(id, nix::sys::signal::SIGQUIT);
            server.stop(Duration::from_secs(10));
        }
    }

    /// Starts the server on its data and port, and waits until it accepts connections.
    pub fn resume(&mut self) {
        let mut server = self.command("postgres");
        let address = ["-h", "127.0.0.1", "-p", &self.port];
        server.args(address).args(["-k", ""]).stderr(Stdio::null());
        let mut server = ProcessGroup::spawn(server).expect("postgres starts");
        crate::eventually("PostgreSQL is ready", || {
            assert_eq!(server.exit_status(), None, "PostgreSQL stopped");
            let ready = self.command("pg_isready").args(address).status();
            ready.expect("pg_isready starts").success().then_some(())
        });
        self.server = Some(server);
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(programs().join(program));
        command.current_dir(&self.data).env("PGDATA", self.data.path()).stdout(Stdio::null());
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

/// The folder with PostgreSQL's programs: Debian's if they are installed, and else conda-forge's.
fn programs() -> PathBuf {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = debian
        .map(|version| version.path().join("bin"))
        .filter(|folder| folder.join("initdb").exists())
        .max();
    found.unwrap_or_else(|| crate::install("postgresql", VERSION, "*"))
}
