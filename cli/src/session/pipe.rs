//! Connects to a coordinator in this process, over in-memory pipes.

use std::io;

use hyper_util::rt::TokioIo;
use regatta_proto::{Bearer, Connection};
use tokio::{io::DuplexStream, sync::mpsc};
use tonic::transport::Endpoint;

const PIPE_BYTES: usize = 256 << 10;

/// The coordinator serves each stream that is sent to `streams`.
pub(super) fn connect(streams: mpsc::Sender<DuplexStream>) -> Connection {
    let connect = tower::service_fn(move |_| {
        let streams = streams.clone();
        let (client_end, server_end) = tokio::io::duplex(PIPE_BYTES);
        async move {
            streams.send(server_end).await.map_err(io::Error::other)?;
            io::Result::Ok(TokioIo::new(client_end))
        }
    });
    Connection::new(
        Endpoint::from_static("http://local").connect_with_connector_lazy(connect),
        Bearer::default(),
    )
}
