//! Finds the processes that listen on a loopback port.

use std::{
    fs::File,
    io::{BufRead as _, BufReader},
    ops::Range,
    os::unix::fs::MetadataExt as _,
    path::Path,
};

use crate::host::{Host, name_of};

/// These programs only forward connections, so the real server may be anywhere.
const RELAYS: [&str; 9] = [
    "docker-proxy",
    "com.docker",
    "rootlessport",
    "pasta",
    "gvproxy",
    "ssh",
    "socat",
    "kubectl",
    "nginx",
];
/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";
/// The user ids that Linux distributions give to services.
const SERVICE_USERS: Range<u32> = 1..1000;

/// A listening socket on Linux.
struct Socket {
    user: u32,
    /// The target of the socket's link in `/proc/PID/fd`.
    link_target: String,
}

impl Host {
    /// Returns the ids of the listening processes. The list is empty if they are hidden or one is a
    /// relay.
    pub fn listeners(&self, port: u16) -> Vec<u32> {
        let found =
            if self.is_mac() { self.listeners_by_lsof(port) } else { self.listeners_by_proc(port) };
        let is_relay =
            |(_, name): &(u32, String)| RELAYS.iter().any(|relay| name.starts_with(relay));
        if found.iter().any(is_relay) {
            Vec::new()
        } else {
            found.into_iter().map(|(id, _)| id).collect()
        }
    }

    fn listeners_by_lsof(&self, port: u16) -> Vec<(u32, String)> {
        let listing = self
            .run("usr/sbin/lsof", &["-nP", "-Fpc", &format!("-iTCP:{port}"), "-sTCP:LISTEN"])
            .unwrap_or_default();
        let fields = |letter| listing.lines().filter_map(move |line| line.strip_prefix(letter));
        fields('p').filter_map(|id| id.parse().ok()).zip(fields('c').map(str::to_owned)).collect()
    }

    fn listeners_by_proc(&self, port: u16) -> Vec<(u32, String)> {
        let tables = ["proc/net/tcp", "proc/net/tcp6"].map(|table| File::open(self.path(table)));
        let sockets: Vec<_> =
            tables.into_iter().flatten().flat_map(|table| sockets_in(table, port)).collect();
        let processes = self
            .list("proc", "")
            .into_iter()
            .filter_map(|path| Some((name_of(&path).parse().ok()?, path)));
        processes
            .filter(|(_, path)| owns_any(path, &sockets))
            .map(|(id, path)| (id, self.read(path.join("comm")).unwrap_or_default()))
            .collect()
    }
}

/// The sockets of a table that listen on `port`. The kernel lists the listening sockets first, and
/// the rest are not read: after a heavy load they are tens of thousands of closed connections.
fn sockets_in(table: File, port: u16) -> Vec<Socket> {
    let mut sockets = Vec::new();
    for row in BufReader::new(table).lines().map_while(Result::ok) {
        if !sockets.is_empty() && row.split_whitespace().nth(3) != Some(LISTENING) {
            break;
        }
        sockets.extend(listening_on(port, &row));
    }
    sockets
}

/// Parses a row of `/proc/net/tcp`, if its socket listens on `port`.
fn listening_on(port: u16, row: &str) -> Option<Socket> {
    let columns: Vec<_> = row.split_whitespace().collect();
    let [_, address, _, LISTENING, _, _, _, user, _, inode, ..] = columns[..] else { return None };
    if !address.ends_with(&format!(":{port:04X}")) {
        return None;
    }
    Some(Socket { user: user.parse().ok()?, link_target: format!("socket:[{inode}]") })
}

/// Whether the process with this folder in `/proc` has one of the sockets open.
fn owns_any(process: &Path, sockets: &[Socket]) -> bool {
    match process.join("fd").read_dir() {
        Ok(files) => {
            let mut targets = files.flatten().filter_map(|file| file.path().read_link().ok());
            targets.any(|target| {
                sockets.iter().any(|socket| target.as_os_str() == socket.link_target.as_str())
            })
        }
        // Another user's open files are hidden. A service such as Ollama has a user to itself, so
        // every process of that user is counted as the server.
        Err(_) => process.metadata().is_ok_and(|folder| {
            let user = folder.uid();
            SERVICE_USERS.contains(&user) && sockets.iter().any(|socket| socket.user == user)
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_process_behind_a_port_is_found() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(
            Host::this()
                .listeners(listener.local_addr().unwrap().port())
                .contains(&std::process::id())
        );
    }
}
