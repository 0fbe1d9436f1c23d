//! The self-made certificate: one CA in a Secret that the replicas share, and a leaf in each one's
//! memory.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;
use tracing::info;

use super::authority::Authority;
use super::leaf::Serving;
use super::plan::{self, Step, Stored};
use super::trust::{self, Callers};
use super::{CONFIGURATIONS, SECRETS};
use crate::app::clock;
use crate::app::cluster::api::{Api, Error};
use crate::app::install::{CA_SECRET, NAME};
use crate::app::model::key::Key;

/// How long a new CA is in the bundle before a trusted leaf makes way for one of its own, so that
/// every API server has heard of it.
const PROPAGATION: Duration = Duration::from_secs(10);

pub struct Own {
    api: Api,
    secret: Key,
    /// The CA that the bundle is known to hold, and since when.
    published: Option<(Authority, Timestamp)>,
    /// The CA and the names of the leaf in use.
    issued: Option<(Authority, Vec<String>)>,
}

impl Own {
    pub fn new(api: Api, secret: Key) -> Self {
        Self {
            api,
            secret,
            published: None,
            issued: None,
        }
    }

    /// Makes at most one write. True when none was needed.
    ///
    /// The Secret is read after `configuration` was, so an old CA never replaces a newer bundle.
    pub async fn step(
        &mut self,
        configuration: &MutatingWebhookConfiguration,
    ) -> anyhow::Result<bool> {
        check_ours(configuration, &self.secret.namespace)?;
        let callers = Callers::of(configuration).map_err(|why| anyhow!(why))?;
        let secret = self.api.get_whole(&self.secret).await?;
        let stored = secret.as_ref().map(decode).unwrap_or_default();
        let now = Timestamp::now();
        let written = match plan::next(&stored, &callers, now)? {
            Step::Settled(authority) => {
                if self
                    .published
                    .as_ref()
                    .is_none_or(|(known, _)| *known != *authority)
                {
                    self.published = Some((*authority, now));
                }
                return Ok(true);
            }
            Step::Store(stored, why) => self.store(secret, &stored).await.map(|()| why),
            Step::Publish(bundle) => {
                let client = json!({"caBundle": ByteString(trust::to_pem(&bundle))});
                let webhooks = configuration.webhooks.iter().flatten();
                let webhooks: Vec<_> = webhooks
                    .map(|webhook| json!({"name": webhook.name, "clientConfig": client}))
                    .collect();
                let patch = Patch::Strategic(json!({
                    "metadata": {"resourceVersion": configuration.resource_version()},
                    "webhooks": webhooks,
                }));
                self.api
                    .patch(CONFIGURATIONS, &Key::new("", NAME), &patch)
                    .await
                    .map(|_| "wrote the caBundle")
            }
        };
        match written {
            Ok(what) => info!("{what}"),
            // Another replica was first.
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error.into()),
        }
        Ok(false)
    }

    async fn store(&self, secret: Option<Secret>, stored: &Stored) -> Result<(), Error> {
        let exists = secret.is_some();
        let mut secret = secret.unwrap_or_default();
        secret.metadata.name = Some(CA_SECRET.to_owned());
        secret
            .labels_mut()
            .insert("app.kubernetes.io/name".into(), NAME.into());
        secret.data = Some(encode(stored));
        if exists {
            self.api.replace(SECRETS, &self.secret, &secret).await?;
        } else {
            self.api
                .create(SECRETS, &self.secret.namespace, &secret)
                .await?;
        }
        Ok(())
    }

    /// Issues a leaf if the CA or the names have changed, and the change is safe by now.
    pub fn refresh(
        &mut self,
        serving: &Serving,
        callers: &Callers,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let Some((authority, since)) = &self.published else {
            return Ok(());
        };
        let wanted = (authority.clone(), callers.names());
        if self.issued.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let trusted = serving
            .current()
            .is_some_and(|leaf| callers.trust(&leaf, now).is_ok());
        if !trusted || now >= clock::after(*since, PROPAGATION) {
            serving.replace(authority.issue(&wanted.1)?);
            self.issued = Some(wanted);
        }
        Ok(())
    }
}

/// Two writers of one `caBundle` would undo each other for ever.
fn check_ours(configuration: &MutatingWebhookConfiguration, namespace: &str) -> anyhow::Result<()> {
    ensure!(
        !configuration
            .annotations()
            .keys()
            .any(|key| key.starts_with("cert-manager.io/inject-")),
        "cert-manager writes the caBundle; pass --tls-dir, or remove its annotation"
    );
    let webhooks = configuration.webhooks.iter().flatten();
    for service in webhooks.filter_map(|webhook| webhook.client_config.service.as_ref()) {
        ensure!(
            service.namespace == namespace,
            "the webhook configuration belongs to the install in {}, and --namespace is {namespace}",
            service.namespace
        );
    }
    Ok(())
}

fn decode(secret: &Secret) -> Stored {
    let field = |key: &str| {
        let value = secret.data.as_ref().and_then(|data| data.get(key));
        value.map_or(&[][..], |value| &value.0)
    };
    Stored {
        authority: Authority::from_pem(field("ca.crt"), field("ca.key")).ok(),
        retired: trust::from_pem(field("retired.crt")),
        retired_until: String::from_utf8_lossy(field("retired-until"))
            .parse()
            .unwrap_or_default(),
    }
}

fn encode(stored: &Stored) -> BTreeMap<String, ByteString> {
    let mut fields = vec![
        ("retired.crt", trust::to_pem(&stored.retired)),
        (
            "retired-until",
            stored.retired_until.to_string().into_bytes(),
        ),
    ];
    if let Some(authority) = &stored.authority {
        fields.push((
            "ca.crt",
            trust::to_pem(std::slice::from_ref(&authority.certificate)),
        ));
        fields.push(("ca.key", authority.key_pem.clone().into_bytes()));
    }
    fields
        .into_iter()
        .map(|(key, value)| (key.to_owned(), ByteString(value)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secret_reads_back_as_written_and_a_damaged_one_has_no_ca() {
        let now = Timestamp::now();
        let [ca, other] = [(); 2].map(|()| Authority::generate(now).unwrap());
        let stored = Stored {
            authority: Some(ca),
            retired: vec![other.certificate],
            retired_until: now,
        };
        let mut secret = Secret {
            data: Some(encode(&stored)),
            ..Secret::default()
        };
        assert!(decode(&secret) == stored);

        let data = secret.data.as_mut().unwrap();
        data.insert("ca.key".into(), ByteString(other.key_pem.into_bytes()));
        assert!(decode(&secret).authority.is_none());
    }

    #[test]
    fn a_bundle_that_is_somebody_elses_is_left_alone() {
        let mut configuration: MutatingWebhookConfiguration = serde_json::from_value(json!({
            "webhooks": [{"clientConfig": {"service": {"name": "readygate", "namespace": "ops"}}}],
        }))
        .unwrap();
        assert!(check_ours(&configuration, "ops").is_ok());
        assert!(check_ours(&configuration, "readygate").is_err());
        let annotations = configuration.annotations_mut();
        annotations.insert(
            "cert-manager.io/inject-ca-from".into(),
            "ops/readygate".into(),
        );
        assert!(check_ours(&configuration, "ops").is_err());
    }
}
