//! Which processes are the server behind a loopback port.

use std::os::unix::fs::MetadataExt as _;

use crate::host::{Host, name_of};

/// These only pass connections on, to a server that may be anywhere.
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
const LISTENING: &str = "0A";

impl Host {
    /// Empty if that cannot be told.
    pub fn listeners(&self, port: u16) -> Vec<u32> {
        let found = if self.is_mac() { self.by_lsof(port) } else { self.by_socket(port) };
        let is_relay =
            |(_, name): &(u32, String)| RELAYS.iter().any(|relay| name.starts_with(relay));
        if found.iter().any(is_relay) {
            Vec::new()
        } else {
            found.into_iter().map(|(id, _)| id).collect()
        }
    }

    fn by_lsof(&self, port: u16) -> Vec<(u32, String)> {
        let listing = self
            .run("usr/sbin/lsof", &["-nP", "-Fpc", &format!("-iTCP:{port}"), "-sTCP:LISTEN"])
            .unwrap_or_default();
        let fields = |letter| listing.lines().filter_map(move |line| line.strip_prefix(letter));
        fields('p').filter_map(|id| id.parse().ok()).zip(fields('c').map(str::to_owned)).collect()
    }

    fn by_socket(&self, port: u16) -> Vec<(u32, String)> {
        let tables = ["proc/net/tcp", "proc/net/tcp6"]
            .map(|table| self.read(table).unwrap_or_default())
            .join("\n");
        let sockets =
            tables.lines().filter_map(
                |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                    [_, address, _, LISTENING, _, _, _, user, _, inode, ..]
                        if address.ends_with(&format!(":{port:04X}")) =>
                    {
                        Some((user.parse::<u32>().ok()?, format!("socket:[{inode}]")))
                    }
                    _ => None,
                },
            );
        let sockets: Vec<_> = sockets.collect();
        let listens = |process: &std::path::Path| match process.join("fd").read_dir() {
            Ok(files) => {
                let mut targets = files.flatten().filter_map(|file| file.path().read_link().ok());
                targets.any(|target| {
                    sockets.iter().any(|(_, socket)| target.as_os_str() == socket.as_str())
                })
            }
            // Another user's files are hidden. A service such as Ollama has a user of its own, so
            // all that that user runs is taken for the server.
            Err(_) => process.metadata().is_ok_and(|it| {
                sockets.iter().any(|(user, _)| (1..1000).contains(user) && *user == it.uid())
            }),
        };
        let processes = self
            .list("proc", "")
            .into_iter()
            .filter_map(|path| Some((name_of(&path).parse().ok()?, path)));
        processes
            .filter(|(_, path)| listens(path))
            .map(|(id, path)| (id, self.read(path.join("comm")).unwrap_or_default()))
            .collect()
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
