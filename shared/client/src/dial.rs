//! Dials a coordinator over TLS.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::TryFutureExt as _;
use hyper_util::rt::TokioIo;
use regatta_proto::{Bearer, Connection};
use regatta_shared::{
    base::text::Invalid,
    fleet::token::{Token, WRONG_COORDINATOR},
};
use rustls::{ClientConfig, crypto::CryptoProvider, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::transport::Endpoint;

use crate::pinned_authority::PinnedAuthority;

/// The limit for each address, so that an address which drops packets does not hide the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Pings find a connection that NAT has dropped, so that it can be replaced.
const PING_EVERY: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a connection that dials when it is first used, and again after any failure.
/// `addresses` is one or more `HOST:PORT`, separated by commas.
pub fn connect(addresses: &str, token: &Token) -> Result<Connection, Invalid> {
    let dialer = Arc::new(Dialer {
        addresses: addresses.split(',').map(host_and_port).collect::<Result<_, _>>()?,
        next: AtomicUsize::new(0),
        tls: tls_connector(token),
    });
    let dial = move || {
        let dialer = dialer.clone();
        async move { dialer.dial().await }
    };
    connect_through(dial, token)
}

/// Like [`connect`], over the streams that `dial` opens.
pub fn connect_through<Dialling, Stream>(
    dial: impl Fn() -> Dialling + Send + 'static,
    token: &Token,
) -> Result<Connection, Invalid>
where
    Dialling: Future<Output = io::Result<Stream>> + Send + 'static,
    Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let connector = tower::service_fn(move |_| dial().map_ok(TokioIo::new));
    let channel = Endpoint::from_static("http://coordinator")
        .keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_interval(PING_EVERY)
        .http2_adaptive_window(true)
        .connect_with_connector_lazy(connector);
    let bearer = Bearer::new(&token.reveal()).map_err(|error| Invalid(error.to_string()))?;
    Ok(Connection::new(channel, bearer.with_open_words()))
}

struct Dialer {
    addresses: Vec<(String, u16)>,
    /// Counts the tries, so that each starts at the address after the last one.
    next: AtomicUsize,
    tls: TlsConnector,
}

impl Dialer {
    /// Tries each address once, and returns the first connection that opens.
    async fn dial(&self) -> io::Result<TlsStream<TcpStream>> {
        let mut failure = None;
        for _ in 0..self.addresses.len() {
            let position = self.next.fetch_add(1, Ordering::Relaxed) % self.addresses.len();
            let (host, port) = &self.addresses[position];
            let error = match timeout(CONNECT_TIMEOUT, self.open(host, *port)).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => error,
                Err(_) => io::ErrorKind::TimedOut.into(),
            };
            // An address that is merely down may come back, so its failure is the one to report.
            if failure.is_none() || !error.to_string().contains(WRONG_COORDINATOR) {
                failure = Some(error);
            }
        }
        Err(failure.unwrap_or_else(|| io::Error::other("there is no address")))
    }

    async fn open(&self, host: &str, port: u16) -> io::Result<TlsStream<TcpStream>> {
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.tls.connect(name, socket).await
    }
}

fn tls_connector(token: &Token) -> TlsConnector {
    let provider = CryptoProvider::get_default().expect("the binary has set a TLS provider");
    let verifier = PinnedAuthority {
        fingerprint: token.authority(),
        algorithms: provider.signature_verification_algorithms,
    };
    let mut config = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    TlsConnector::from(Arc::new(config))
}

fn host_and_port(address: &str) -> Result<(String, u16), Invalid> {
    let bare = address.trim().trim_start_matches("https://").trim_end_matches('/');
    let parts = bare.rsplit_once(':').and_then(|(host, port)| {
        Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
    });
    parts
        .filter(|(host, _)| ServerName::try_from(host.as_str()).is_ok())
        .ok_or_else(|| Invalid(format!("the coordinator's address is HOST:PORT, not `{bare}`")))
}
