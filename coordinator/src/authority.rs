//! The built-in certificate authority. Its fingerprint travels inside every token.

use std::{fs, io::Write as _, path::Path};

use anyhow::Context as _;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use regatta_shared::{digest::Digest, token::SERVER_NAME};
use rustls::pki_types::{CertificateDer, pem::PemObject as _};
use tonic::transport::Identity;

/// The certificate and its key in one file, so that two first starts cannot leave half of each.
const SECRET_FILE: &str = "authority.pem";
/// The certificate alone, for other programs to trust.
const PUBLIC_FILE: &str = "ca.pem";

pub(crate) struct Authority {
    certificate_pem: String,
    key: KeyPair,
    fingerprint: Digest,
}

impl Authority {
    /// Reads the CA in `home`, after making one if this is the first start.
    pub(crate) fn open(home: &Path) -> anyhow::Result<Self> {
        let path = home.join(SECRET_FILE);
        let open = || {
            if !path.exists() {
                create(home, &path)?;
            }
            let text = fs::read_to_string(&path)?;
            let key_start = text.rfind("-----BEGIN").context("it holds no key")?;
            let (certificate_pem, key) = text.split_at(key_start);
            let der = CertificateDer::from_pem_slice(certificate_pem.as_bytes())?;
            if !home.join(PUBLIC_FILE).exists() {
                fs::write(home.join(PUBLIC_FILE), certificate_pem)?;
            }
            let (certificate_pem, key) = (certificate_pem.to_owned(), KeyPair::from_pem(key)?);
            anyhow::Ok(Self { certificate_pem, key, fingerprint: Digest::of(der) })
        };
        open().with_context(|| format!("cannot open the certificate authority {}", path.display()))
    }

    pub(crate) fn fingerprint(&self) -> Digest {
        self.fingerprint
    }

    /// A new server certificate. The chain includes the CA, which clients know only by its hash.
    pub(crate) fn issue(self, hosts: &[String]) -> anyhow::Result<Identity> {
        let always = [SERVER_NAME, "localhost", "127.0.0.1", "::1"].map(str::to_owned);
        let hosts = hosts.iter().filter(|host| host.is_ascii() && !host.is_empty()).cloned();
        let mut params =
            CertificateParams::new(always.into_iter().chain(hosts).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &Issuer::new(own_params(), self.key))?;
        Ok(Identity::from_pem(certificate.pem() + &self.certificate_pem, key.serialize_pem()))
    }
}

fn own_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Regatta CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn create(home: &Path, path: &Path) -> anyhow::Result<()> {
    let key = KeyPair::generate()?;
    // A temporary file can be read only by its owner.
    let mut file = tempfile::NamedTempFile::new_in(home)?;
    write!(file, "{}{}", own_params().self_signed(&key)?.pem(), key.serialize_pem())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(lost_a_race) if !path.exists() => Err(lost_a_race.error.into()),
        _ => Ok(()),
    }
}
