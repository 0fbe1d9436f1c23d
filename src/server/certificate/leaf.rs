//! The certificate that the listener presents, which can be replaced between handshakes.

use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

/// A chain, and the key of its first certificate.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub pair: Arc<CertifiedKey>,
    pub expires: Timestamp,
}

impl Leaf {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> anyhow::Result<Self> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
        let chain = chain.context("the certificate is not valid PEM")?;
        let (_, expires) = validity(chain.first().context("found no PEM certificate")?)?;
        let key = PrivateKeyDer::from_pem_slice(key).context("found no PEM private key")?;
        let pair = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
            .context("the key does not fit the certificate")?;
        Ok(Self {
            pair: Arc::new(pair),
            expires,
        })
    }
}

/// From when and until when a certificate is valid.
pub fn validity(der: &[u8]) -> anyhow::Result<(Timestamp, Timestamp)> {
    let (_, parsed) =
        x509_parser::parse_x509_certificate(der).context("the certificate is not X.509")?;
    // The year 9999, which stands for "never", is a day past what a Timestamp holds.
    let at = |time: x509_parser::time::ASN1Time| {
        Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
    };
    Ok((
        at(parsed.validity().not_before),
        at(parsed.validity().not_after),
    ))
}

/// The leaf in use. Handshakes fail while there is none.
#[derive(Debug, Default)]
pub struct Serving(RwLock<Option<Leaf>>);

impl Serving {
    pub fn current(&self) -> Option<Leaf> {
        self.0.read().clone()
    }

    pub fn replace(&self, leaf: Leaf) {
        tracing::info!(expires = %leaf.expires, "serving a new certificate");
        *self.0.write() = Some(leaf);
    }

    pub fn acceptor(self: Arc<Self>) -> anyhow::Result<TlsAcceptor> {
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // A resumed session would outlive its certificate.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current().map(|leaf| leaf.pair)
    }
}
