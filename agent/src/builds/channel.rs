//! Stands in for conda-forge on loopback, and gets each file through the coordinator.
//!
//! micromamba can only be given a URL, so this is how an agent with no route outside installs a
//! package. micromamba checks each package against the hash in the index, as it always does.

use std::{convert::Infallible, io, time::Duration};

use futures_util::{StreamExt as _, stream::FuturesUnordered};
use regatta_sources::{
    download::{CONDA_FORGE, CoordinatorFiles, Route},
    http,
};
use tokio::{
    io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader},
    net::{TcpListener, TcpStream},
};
use url::Url;

/// A firewall that drops packets gives no other sign.
const REACH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: u64 = 16 << 10;
/// micromamba makes five downloads at once.
const MAX_CONNECTIONS: usize = 16;

pub(super) struct RelayedChannel<'a> {
    coordinator: &'a dyn CoordinatorFiles,
    listener: TcpListener,
    pub(super) url: String,
}

impl<'a> RelayedChannel<'a> {
    /// Returns `None` if this machine is to call conda-forge itself.
    pub(super) async fn open_if_needed(
        coordinator: &'a dyn CoordinatorFiles,
    ) -> anyhow::Result<Option<Self>> {
        let index: Url = format!("{CONDA_FORGE}/noarch/repodata.json.zst").parse()?;
        let is_needed = match coordinator.route(&index)? {
            Route::Direct => false,
            Route::Relayed => true,
            Route::DirectThenRelayed => {
                http::downloader(&index)?.head(index).timeout(REACH_TIMEOUT).send().await.is_err()
            }
        };
        if !is_needed {
            return Ok(None);
        }
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/conda-forge", listener.local_addr()?);
        Ok(Some(Self { coordinator, listener, url }))
    }

    /// Answers requests until the future is dropped.
    pub(super) async fn serve(&self) -> io::Result<Infallible> {
        let mut answers = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if answers.len() < MAX_CONNECTIONS => {
                    answers.push(self.answer(accepted?.0));
                }
                Some(answered) = answers.next() => {
                    if let Err(error) = answered {
                        tracing::debug!("cannot relay a file of conda-forge: {error:#}");
                    }
                }
            }
        }
    }

    async fn answer(&self, mut socket: TcpStream) -> anyhow::Result<()> {
        let request = tokio::time::timeout(REACH_TIMEOUT, read_request(&mut socket)).await??;
        let mut words = request.split(' ');
        let method = words.next();
        let path = words.next().and_then(|target| target.strip_prefix("/conda-forge/"));
        let url = format!("{CONDA_FORGE}/{}", path.unwrap_or_default());
        let mut pieces = match self.coordinator.relay(&url, 0).await {
            Ok(pieces) => pieces,
            // micromamba asks for several forms of the index, and takes the first that exists.
            Err(error) => {
                socket.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n").await?;
                return Err(error);
            }
        };
        // Chunks let micromamba tell a transfer that broke from one that ended.
        let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nCache-Control: max-age=3600\r\n\
                    Transfer-Encoding: chunked\r\n\r\n";
        socket.write_all(head.as_bytes()).await?;
        if method == Some("HEAD") {
            return Ok(());
        }
        while let Some(piece) = tokio::time::timeout(http::READ_TIMEOUT, pieces.next()).await? {
            let piece = piece?;
            if !piece.is_empty() {
                let size = format!("{:x}\r\n", piece.len());
                socket.write_all(&[size.as_bytes(), &piece, b"\r\n"].concat()).await?;
            }
        }
        Ok(socket.write_all(b"0\r\n\r\n").await?)
    }
}

/// Reads a request's head, and returns its first line.
async fn read_request(socket: &mut TcpStream) -> io::Result<String> {
    let mut lines = BufReader::new(socket.take(MAX_REQUEST_BYTES)).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    Ok(first)
}
