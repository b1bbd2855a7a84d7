use std::{
    fs,
    os::unix::process::CommandExt as _,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use nix::unistd::{User, geteuid};
use regatta_host::ProcessGroup;
use tempfile::TempDir;

const VERSION: &str = "18.6";

/// A private server, which goes when this is dropped.
pub struct Postgres {
    pub url: String,
    server: ProcessGroup,
    _data: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let (programs, port) = (programs(), crate::free_port().to_string());
        let data = TempDir::new().expect("a temporary folder can be made");
        // PostgreSQL refuses to run as root.
        let user = geteuid()
            .is_root()
            .then(|| User::from_name("nobody").ok().flatten().expect("there is a user nobody"));
        let command = |program: &str| {
            let mut command = Command::new(programs.join(program));
            command.current_dir(&data).env("PGDATA", data.path()).stdout(Stdio::null());
            if let Some(user) = &user {
                command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
            }
            command
        };
        if let Some(user) = &user {
            nix::unistd::chown(data.path(), Some(user.uid), Some(user.gid))
                .expect("root may give a folder away");
        }
        let flags =
            ["--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        let made = command("initdb").args(flags).output().expect("initdb starts");
        assert!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));

        let mut server = command("postgres");
        server.args(["-F", "-h", "127.0.0.1", "-k", "", "-p", &port]).stderr(Stdio::null());
        let mut server = ProcessGroup::spawn(server).expect("postgres starts");
        crate::eventually("PostgreSQL is ready", || {
            assert_eq!(server.exit_status(), None, "PostgreSQL stopped");
            let ready = command("pg_isready").args(["-h", "127.0.0.1", "-p", &port]).status();
            ready.expect("pg_isready starts").success().then_some(())
        });
        Self { url: format!("postgres://test@127.0.0.1:{port}/postgres"), server, _data: data }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Its quick shutdown, which also frees its shared memory.
        let server = nix::unistd::Pid::from_raw(self.server.id() as i32);
        let _ = nix::sys::signal::kill(server, nix::sys::signal::SIGQUIT);
        self.server.stop(Duration::from_secs(5));
    }
}

fn programs() -> PathBuf {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = debian
        .map(|version| version.path().join("bin"))
        .filter(|it| it.join("initdb").exists())
        .max();
    found.unwrap_or_else(|| crate::install("postgresql", VERSION, "*"))
}
