//! Starts a coordinator on loopback, and joins agents and users to it.

use std::process::Command;

use regatta_testkit::{Postgres, install};
use serde_json::Value;

use crate::harness::{Running, User};

/// The keys of a workload of 3 short requests.
pub(crate) const SMALL: &str = "kind = 'serving'\nrequests = 3\nmax_tokens = 2\nwarmup = 0";

/// One coordinator process. Coordinators that share a PostgreSQL database serve the same fleet.
pub(crate) struct Fleet {
    pub(crate) owner: User,
    pub(crate) address: String,
    pub(crate) coordinator: Option<Running>,
}

impl Fleet {
    /// Without PostgreSQL, the coordinator uses SQLite.
    pub(crate) fn start(postgres: Option<&Postgres>) -> Self {
        Self::of(
            User::new().with("REGATTA_DATABASE_URL", postgres.map_or("", |postgres| &postgres.url)),
        )
    }

    /// Starts a coordinator that runs as `owner`.
    pub(crate) fn of(owner: User) -> Self {
        Self::with_flags(owner, "")
    }

    pub(crate) fn with_flags(owner: User, flags: &str) -> Self {
        let mut fleet = Self { owner, address: "127.0.0.1:0".into(), coordinator: None };
        fleet.restart_with(flags);
        fleet
    }

    /// Two coordinators with nothing in common but the database and the artifacts.
    pub(crate) fn pair(postgres: &Postgres) -> [Self; 2] {
        let owners = [User::new(), User::new()];
        let artifacts = owners[0].path("artifacts");
        owners.map(|owner| {
            let owner = owner.with("REGATTA_ARTIFACTS", artifacts.to_str().unwrap());
            Self::of(owner.with("REGATTA_DATABASE_URL", &postgres.url))
        })
    }

    pub(crate) fn restart(&mut self) {
        self.restart_with("");
    }

    pub(crate) fn restart_with(&mut self, flags: &str) {
        self.coordinator = None;
        let line = format!("coordinator --listen {} {flags}", self.address);
        let mut coordinator = self.owner.start(line.trim_end());
        self.address = coordinator.says("listening on ");
        self.coordinator = Some(coordinator);
    }

    /// Creates a token. `role` may be followed by more flags of `token create`.
    pub(crate) fn token(&self, role: &str) -> String {
        let printed = self.owner.run(&format!("token create --role {role}")).exits(0).stdout;
        printed.strip_suffix('\n').unwrap().to_owned()
    }

    /// Gives the user this coordinator's address and a new token with the role.
    pub(crate) fn admit(&self, user: User, role: &str) -> User {
        user.with("REGATTA_COORDINATOR", &self.address).with("REGATTA_TOKEN", &self.token(role))
    }

    /// Starts an agent and waits until it is online. Also returns the user that the agent runs as.
    pub(crate) fn agent(&self, user: User, flags: &str) -> (Running, User) {
        let user = self.admit(user, "agent");
        let mut agent = user.start(&format!("agent {flags}"));
        agent.says("online as");
        (agent, user)
    }

    /// Calls the API with `grpcurl`, which uses reflection, and returns its stdout and stderr.
    pub(crate) fn grpcurl(&self, token: Option<&str>, request: &Value, call: &str) -> String {
        let mut command = Command::new(install("grpcurl", "1.9.3", "*").join("grpcurl"));
        command
            .arg("-cacert")
            .arg(self.owner.path("home/ca.pem"))
            .args(["-d", &request.to_string()]);
        command.args(["-reflect-header", &format!("authorization: Bearer {}", self.token("read"))]);
        if let Some(token) = token {
            command.args(["-rpc-header", &format!("authorization: Bearer {token}")]);
        }
        printed(command.arg(&self.address).args(call.split(' ')))
    }

    /// Fetches a page from the coordinator, and returns its headers and body.
    pub(crate) fn get(&self, path: &str, token: Option<&str>) -> String {
        let mut command = Command::new("curl");
        command.args(["-si", "--noproxy", "*", "--cacert"]).arg(self.owner.path("home/ca.pem"));
        if let Some(token) = token {
            command.args(["--oauth2-bearer", token]);
        }
        printed(command.arg(format!("https://{}{path}", self.address)))
    }
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}
