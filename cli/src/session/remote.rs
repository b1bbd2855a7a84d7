//! Dials a coordinator over TLS, trusting only the CA whose fingerprint is in the token.

use std::{io, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use regatta_proto::{Bearer, Connection};
use regatta_shared::{
    digest::Digest,
    text::Invalid,
    token::{FOREIGN, SERVER_NAME, Token},
};
use rustls::{
    DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::Endpoint;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that NAT has dropped is noticed by a ping, and then replaced.
const PING_EVERY: Duration = Duration::from_secs(10);

pub(super) fn connect(address: &str, token: &Token) -> Result<Connection, Invalid> {
    let address = address.trim_start_matches("https://").trim_end_matches('/').to_owned();
    let endpoint = Endpoint::from_shared(format!("http://{address}")).ok();
    let endpoint = endpoint
        .filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/")
        .ok_or_else(|| {
            Invalid(format!("the coordinator's address is HOST:PORT, not `{address}`"))
        })?;

    let builder = regatta_load::tls_builder();
    let algorithms = builder.crypto_provider().signature_verification_algorithms;
    let verifier = Arc::new(PinnedAuthority { fingerprint: token.authority(), algorithms });
    let mut config =
        builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let tls = TlsConnector::from(Arc::new(config));
    let dial = tower::service_fn(move |_| {
        let (tls, address) = (tls.clone(), address.clone());
        async move {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
            tls.connect(name, socket).await.map(TokioIo::new)
        }
    });
    let channel = endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_EVERY)
        .http2_adaptive_window(true)
        .connect_with_connector_lazy(dial);
    Ok(Connection::new(channel, Bearer::new(&token.reveal()).map_err(|e| Invalid(e.to_string()))?))
}

/// Verifies as usual, with the certificate in the chain that has the fingerprint as the only root.
#[derive(Debug)]
struct PinnedAuthority {
    fingerprint: Digest,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority =
            chain.iter().find(|it| Digest::of(it) == self.fingerprint).ok_or_else(|| {
                rustls::Error::Other(rustls::OtherError(Arc::new(Invalid(format!(
                    "{FOREIGN}; make one with this coordinator's REGATTA_HOME"
                )))))
            })?;
        let (mut roots, certificate) =
            (RootCertStore::empty(), ParsedCertificate::try_from(certificate)?);
        roots.add(authority.clone())?;
        verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &roots,
            &[],
            now,
            self.algorithms.all,
        )?;
        verify_server_name(&certificate, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
