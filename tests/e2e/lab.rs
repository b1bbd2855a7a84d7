//! A fleet on loopback, for tests to join and to break.

use std::process::Command;

use regatta_testkit::{Postgres, install};
use serde_json::Value;

use crate::harness::{Running, User};

pub(crate) const SMALL: &str = "kind = 'serving'\nrequests = 3\nmax_tokens = 2\nwarmup = 0";

/// One coordinator. Several that are given the same PostgreSQL serve one fleet.
pub(crate) struct Fleet {
    pub(crate) owner: User,
    pub(crate) address: String,
    pub(crate) coordinator: Option<Running>,
}

impl Fleet {
    pub(crate) fn start(postgres: Option<&Postgres>) -> Self {
        Self::of(User::new().with("REGATTA_DATABASE_URL", postgres.map_or("", |it| &it.url)))
    }

    pub(crate) fn of(owner: User) -> Self {
        let mut fleet = Self { owner, address: "127.0.0.1:0".into(), coordinator: None };
        fleet.restart();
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
        self.coordinator = None;
        let mut coordinator = self.owner.start(&format!("coordinator --listen {}", self.address));
        self.address = coordinator.says("listening on ");
        self.coordinator = Some(coordinator);
    }

    /// Flags may follow the role.
    pub(crate) fn token(&self, role: &str) -> String {
        let printed = self.owner.run(&format!("token create --role {role}")).exits(0).stdout;
        printed.strip_suffix('\n').unwrap().to_owned()
    }

    pub(crate) fn admit(&self, user: User, role: &str) -> User {
        user.with("REGATTA_COORDINATOR", &self.address).with("REGATTA_TOKEN", &self.token(role))
    }

    /// An agent that is online, and the user that it runs as.
    pub(crate) fn agent(&self, user: User, flags: &str) -> (Running, User) {
        let user = self.admit(user, "agent");
        let mut agent = user.start(&format!("agent {flags}"));
        agent.says("online as");
        (agent, user)
    }

    /// What `grpcurl` prints, on either stream. It learns the API by reflection.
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

    /// A page with its headers.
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
