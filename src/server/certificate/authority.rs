//! The self-made CA, and the leaves that it signs.

use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::OffsetDateTime;

use super::leaf::{self, Leaf};
use crate::app::clock;

const LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
/// A certificate is dated back by this much, for an API server whose clock is behind.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

#[derive(Clone, PartialEq)]
pub struct Authority {
    pub certificate: CertificateDer<'static>,
    pub key_pem: String,
    begins: Timestamp,
    expires: Timestamp,
}

impl Authority {
    pub fn generate(now: Timestamp) -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::default();
        // Two CAs share the bundle during a renewal; their names tell them apart.
        let name = format!("readygate CA {}", now.as_millisecond());
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.not_before = date(now)? - CLOCK_SKEW;
        params.not_after = date(now)? + LIFETIME;
        let certificate = params.self_signed(&key)?;
        Self::from_pem(certificate.pem().as_bytes(), key.serialize_pem().as_bytes())
    }

    pub fn from_pem(certificate: &[u8], key: &[u8]) -> anyhow::Result<Self> {
        // For its check that the two belong together.
        Leaf::from_pem(certificate, key)?;
        let certificate = CertificateDer::from_pem_slice(certificate)?;
        let (begins, expires) = leaf::validity(&certificate)?;
        let key_pem = std::str::from_utf8(key)?.to_owned();
        let authority = Self {
            certificate,
            key_pem,
            begins,
            expires,
        };
        authority.issuer()?;
        Ok(authority)
    }

    /// Two thirds through its life.
    pub fn renewal_due(&self) -> Timestamp {
        clock::after(
            self.begins,
            clock::between(self.begins, self.expires) / 3 * 2,
        )
    }

    /// A leaf with a new key, which lasts as long as this CA.
    pub fn issue(&self, names: &[String]) -> anyhow::Result<Leaf> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new(names)?;
        params
            .distinguished_name
            .push(DnType::CommonName, "readygate");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        params.not_before = date(self.begins)?;
        params.not_after = date(self.expires)?;
        let certificate = params.signed_by(&key, &self.issuer()?)?;
        Leaf::from_pem(certificate.pem().as_bytes(), key.serialize_pem().as_bytes())
    }

    fn issuer(&self) -> anyhow::Result<Issuer<'static, KeyPair>> {
        Ok(Issuer::from_ca_cert_der(
            &self.certificate,
            KeyPair::from_pem(&self.key_pem)?,
        )?)
    }
}

fn date(at: Timestamp) -> anyhow::Result<OffsetDateTime> {
    Ok(OffsetDateTime::from_unix_timestamp(at.as_second())?)
}
