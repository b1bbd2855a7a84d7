//! A stand-in for GitHub on loopback, with one release of each engine.

use std::{
    path::Path,
    process::Command,
    sync::{Arc, Mutex},
};

use regatta_shared::base::digest::Digest;
use serde_json::{Value, json};

use crate::{fake::Fake, harness::User};

/// The release of llama.cpp that a plan gets by default.
pub(crate) const TAG: &str = "b11312";

pub(crate) struct GitHub {
    server: Fake,
    state: Arc<Mutex<(Vec<Asset>, Fault)>>,
}

#[derive(Clone)]
pub(crate) struct Asset {
    pub(crate) name: String,
    pub(crate) bytes: Arc<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    None,
    ListingHangs,
    ListingIsRationed,
    NoDigest,
    WrongDigest,
    DownloadHangs,
    DownloadIsRationed,
    /// Only the listing works.
    DownloadFails,
}

impl GitHub {
    pub(crate) fn start(assets: Vec<Asset>) -> Self {
        let state = Arc::new(Mutex::new((assets, Fault::None)));
        let shared = state.clone();
        let server = Fake::start(move |request, response| {
            let (assets, fault) = shared.lock().unwrap().clone();
            let parts: Vec<_> = request.path.split('/').collect();
            match (&parts[1..], fault) {
                (["api", ..], Fault::ListingHangs) => response.stall(),
                (["api", ..], Fault::ListingIsRationed) => {
                    response.send("HTTP/1.1 403 X\r\nX-RateLimit-Remaining: 0\r\n\r\n");
                }
                // As on GitHub, llama.cpp's latest release only names the one with the builds.
                (["api", .., "latest"], _) => {
                    let pointer = json!({"name": "nightly-tag.txt", "size": 7, "digest": null});
                    response.json(200, &json!({"tag_name": "v0.5.0", "assets": [pointer]}));
                }
                ([.., "nightly-tag.txt"], _) => response.file(format!("{TAG}\n").as_bytes()),
                (["api", .., "tags", tag @ (TAG | "v0.24.0")], _) => {
                    let listed: Vec<_> = assets.iter().map(|asset| asset.listed(fault)).collect();
                    response.json(200, &json!({"tag_name": tag, "assets": listed}));
                }
                ([.., "download", _, _], Fault::DownloadHangs) => response.stall(),
                ([.., "download", _, _], Fault::DownloadIsRationed) => {
                    response.send("HTTP/1.1 429 X\r\nRetry-After: 300\r\n\r\n");
                }
                ([.., "download", _, _], Fault::DownloadFails) => response.json(404, &json!({})),
                // GitHub sends each download on to another address.
                ([.., "download", _, name], _) => {
                    response.send(format!(
                        "HTTP/1.1 302 X\r\nLocation: /files/{name}\r\nConnection: close\r\n\r\n"
                    ));
                }
                (["files", name], _) => {
                    response.file(&assets.iter().find(|asset| asset.name == *name).unwrap().bytes);
                }
                _ => response.json(404, &json!({"message": "Not Found"})),
            }
        });
        Self { server, state }
    }

    pub(crate) fn set_fault(&self, fault: Fault) {
        self.state.lock().unwrap().1 = fault;
    }

    /// Makes this server the user's GitHub.
    pub(crate) fn serve(&self, user: User) -> User {
        user.with("REGATTA_GITHUB_URL", &self.server.url)
    }

    /// How many requests had a path that starts with `prefix`.
    pub(crate) fn requests_to(&self, prefix: &str) -> usize {
        self.server.requests().iter().filter(|request| request.path.starts_with(prefix)).count()
    }
}

impl Asset {
    pub(crate) fn new(name: &str, bytes: Vec<u8>) -> Self {
        Self { name: name.to_owned(), bytes: Arc::new(bytes) }
    }

    /// The same archive under the name of llama.cpp's plain build for each platform.
    pub(crate) fn for_every_platform(bytes: Vec<u8>) -> Vec<Self> {
        let bytes = Arc::new(bytes);
        let name = |build| format!("llama-{TAG}-bin-{build}.tar.gz");
        let builds = ["ubuntu-x64", "ubuntu-arm64", "macos-x64", "macos-arm64"];
        builds.map(|build| Self { name: name(build), bytes: bytes.clone() }).into()
    }

    fn listed(&self, fault: Fault) -> Value {
        let digest = match fault {
            Fault::NoDigest => None,
            Fault::WrongDigest => Some(Digest::of("another archive")),
            _ => Some(Digest::of(&*self.bytes)),
        };
        json!({"name": self.name, "size": self.bytes.len(), "digest": digest})
    }
}

/// A .tar.gz that holds one shell script, at `path`.
pub(crate) fn archive_with(path: &str, script: &str) -> Vec<u8> {
    pack("-cz", path, script)
}

/// `flags` are those of `tar`.
pub(crate) fn pack(flags: &str, path: &str, script: &str) -> Vec<u8> {
    let user = User::new();
    user.write_program(path, script);
    let top = Path::new(path).iter().next().unwrap();
    let mut tar = Command::new("tar");
    tar.args([flags, "-f", "-"]).arg(top).current_dir(user.path("")).output().unwrap().stdout
}
