//! What the API server will make of a certificate, going by the webhook configuration.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, WebhookClientConfig,
};
use rustls::RootCertStore;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use url::{Host, Url};

use super::leaf::Leaf;

/// Certificates, in order.
pub type Bundle = Vec<CertificateDer<'static>>;

/// For each webhook, the name that the API server asks for and the CAs that it accepts.
#[derive(Clone, Debug)]
pub struct Callers(pub Vec<(String, Bundle)>);

impl Callers {
    pub fn of(configuration: &MutatingWebhookConfiguration) -> Result<Self, String> {
        let callers = configuration.webhooks.iter().flatten().map(|webhook| {
            let client = &webhook.client_config;
            let name = host(client).ok_or(format!("the webhook {} names no host", webhook.name))?;
            let bundle = client.ca_bundle.as_ref().map(|pem| from_pem(&pem.0));
            Ok((name, bundle.unwrap_or_default()))
        });
        match callers.collect::<Result<Vec<_>, String>>()? {
            callers if callers.is_empty() => {
                Err("the webhook configuration has no webhooks".into())
            }
            callers => Ok(Self(callers)),
        }
    }

    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.0.iter().map(|(name, _)| name.clone()).collect();
        names.sort();
        names.dedup();
        names
    }

    pub fn bundles(&self) -> impl Iterator<Item = &Bundle> {
        self.0.iter().map(|(_, bundle)| bundle)
    }

    /// Whether every webhook's call would accept `leaf`, or why not.
    pub fn trust(&self, leaf: &Leaf, now: Timestamp) -> Result<(), String> {
        if now > leaf.expires {
            return Err(format!("the certificate expired at {}", leaf.expires));
        }
        self.0.iter().try_for_each(|(name, bundle)| {
            verify(&leaf.pair.cert, name, bundle, now)
                .map_err(|error| format!("the certificate is not trusted for {name}: {error}"))
        })
    }
}

fn host(client: &WebhookClientConfig) -> Option<String> {
    if let Some(service) = &client.service {
        return Some(format!("{}.{}.svc", service.name, service.namespace));
    }
    Some(match Url::parse(client.url.as_ref()?).ok()?.host()? {
        Host::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    })
}

fn verify(
    chain: &[CertificateDer<'_>],
    name: &str,
    bundle: &Bundle,
    now: Timestamp,
) -> anyhow::Result<()> {
    let (own, intermediates) = chain
        .split_first()
        .ok_or(rustls::Error::NoCertificatesPresented)?;
    let parsed = ParsedCertificate::try_from(own)?;
    verify_server_name(&parsed, &ServerName::try_from(name)?)?;
    // Go accepts a certificate that is itself in the bundle, even a CA's; rustls would not.
    if bundle.iter().any(|trusted| trusted == own) {
        return Ok(());
    }
    if bundle.is_empty() {
        // The API server then uses its system's roots, which we cannot see. Those sign no name
        // inside the cluster, and send an intermediate along.
        let public = !name.ends_with(".svc") && !intermediates.is_empty();
        anyhow::ensure!(public, "the caBundle is empty");
        return Ok(());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(bundle.iter().cloned());
    let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second().unsigned_abs()));
    let algorithms =
        rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
    Ok(verify_server_cert_signed_by_trust_anchor(
        &parsed,
        &roots,
        intermediates,
        now,
        algorithms.all,
    )?)
}

/// The certificates in `pem`. Like the API server, it passes over what it cannot read.
pub fn from_pem(pem: &[u8]) -> Bundle {
    let all = CertificateDer::pem_slice_iter(pem).flatten();
    all.filter(|der| super::leaf::validity(der).is_ok())
        .collect()
}

pub fn to_pem(bundle: &[CertificateDer<'_>]) -> Vec<u8> {
    let mut pem = Vec::new();
    for certificate in bundle {
        pem.extend(b"-----BEGIN CERTIFICATE-----\n");
        for line in BASE64_STANDARD.encode(certificate).as_bytes().chunks(64) {
            pem.extend(line);
            pem.push(b'\n');
        }
        pem.extend(b"-----END CERTIFICATE-----\n");
    }
    pem
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::authority::Authority;
    use super::*;

    #[test]
    fn the_names_come_from_the_webhook_configuration() {
        let webhooks = [
            json!({"service": {"name": "readygate", "namespace": "ops"}}),
            json!({"url": "https://[fd00::1]:8443/mutate/pods"}),
            json!({"url": "https://10.0.0.1/mutate/pods"}),
            json!({"url": "https://gate.example.com:1/a"}),
            json!({"url": "https://gate.example.com:1/b"}),
        ]
        .map(|client| json!({"clientConfig": client}));
        let configuration = serde_json::from_value(json!({"webhooks": webhooks})).unwrap();
        let mut callers = Callers::of(&configuration).unwrap();
        assert_eq!(
            callers.names(),
            [
                "10.0.0.1",
                "fd00::1",
                "gate.example.com",
                "readygate.ops.svc"
            ]
        );

        let now = Timestamp::now();
        let ca = Authority::generate(now).unwrap();
        for (_, bundle) in &mut callers.0 {
            *bundle = from_pem(&to_pem(std::slice::from_ref(&ca.certificate)));
        }
        assert_eq!(
            callers.trust(&ca.issue(&callers.names()).unwrap(), now),
            Ok(())
        );
    }

    #[test]
    fn trust_needs_the_issuer_the_name_and_the_date() {
        let now = Timestamp::now();
        let [ca, stranger] = [(); 2].map(|()| Authority::generate(now).unwrap());
        let leaf = ca.issue(&["a.b.svc".into()]).unwrap();
        let trust = |name: &str, bundle: &[&CertificateDer<'static>], now| {
            let bundle = bundle.iter().copied().cloned().collect();
            Callers(vec![(name.into(), bundle)]).trust(&leaf, now)
        };
        assert_eq!(
            trust("a.b.svc", &[&stranger.certificate, &ca.certificate], now),
            Ok(())
        );
        assert_eq!(trust("a.b.svc", &[&leaf.pair.cert[0]], now), Ok(()));
        assert!(trust("a.b.svc", &[&stranger.certificate], now).is_err());
        assert!(trust("a.b.svc", &[], now).unwrap_err().contains("empty"));
        assert!(trust("a.c.svc", &[&ca.certificate], now).is_err());
        assert!(
            trust("a.b.svc", &[&ca.certificate], Timestamp::MAX)
                .unwrap_err()
                .contains("expired")
        );
    }
}
