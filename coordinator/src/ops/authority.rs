//! The built-in certificate authority. Every token contains its fingerprint.

use anyhow::Context as _;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use regatta_shared::{base::digest::Digest, fleet::token::SERVER_NAME};
use rustls::pki_types::{CertificateDer, pem::PemObject as _};

use crate::store::Store;

/// The setting that holds the CA's certificate and then its key.
const SETTING: &str = "authority";

pub(crate) struct Authority {
    pub(super) certificate_pem: String,
    key: KeyPair,
    fingerprint: Digest,
}

/// A server's certificate chain and private key.
pub struct ServerIdentity {
    pub chain_pem: Vec<u8>,
    pub key_pem: Vec<u8>,
}

impl Authority {
    /// The CA is kept in the database, so that every coordinator of a fleet has the same one.
    pub(crate) async fn open(store: &Store) -> anyhow::Result<Self> {
        let new_key = generate_key()?;
        let new_pem = own_params().self_signed(&new_key)?.pem() + &new_key.serialize_pem();
        let text = store.get_or_insert_setting(SETTING, &new_pem).await?;
        let (certificate_pem, key) =
            text.split_at(text.rfind("-----BEGIN").context("the stored CA has no key")?);
        let fingerprint = Digest::of(CertificateDer::from_pem_slice(certificate_pem.as_bytes())?);
        Ok(Self {
            certificate_pem: certificate_pem.to_owned(),
            key: KeyPair::from_pem(key)?,
            fingerprint,
        })
    }

    /// Whether the store's CA has this certificate. Unlike [`open`](Self::open), it creates no CA.
    pub(super) async fn is_stored(store: &Store, certificate_pem: &str) -> anyhow::Result<bool> {
        Ok(store.setting(SETTING).await?.is_some_and(|text| text.starts_with(certificate_pem)))
    }

    pub(crate) fn fingerprint(&self) -> Digest {
        self.fingerprint
    }

    /// A new server certificate. The chain includes the CA, which clients know only by its hash.
    pub(crate) fn issue(self, hosts: &[String]) -> anyhow::Result<ServerIdentity> {
        let always = [SERVER_NAME, "localhost", "127.0.0.1", "::1"].map(str::to_owned);
        let hosts = hosts.iter().filter(|host| host.is_ascii() && !host.is_empty()).cloned();
        let mut params =
            CertificateParams::new(always.into_iter().chain(hosts).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = generate_key()?;
        let certificate = params.signed_by(&key, &Issuer::new(own_params(), self.key))?;
        Ok(ServerIdentity {
            chain_pem: (certificate.pem() + &self.certificate_pem).into_bytes(),
            key_pem: key.serialize_pem().into_bytes(),
        })
    }
}

/// rcgen's default, P-384, makes a handshake several times as costly, and after a restart a whole
/// fleet shakes hands at once.
fn generate_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn own_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Regatta CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}
