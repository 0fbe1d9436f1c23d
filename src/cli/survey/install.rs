//! The install, and what is wrong with it, which would explain everything else in a report.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::api::coordination::v1::LeaseSpec;

use crate::app::cli::live;
use crate::app::clock;
use crate::app::cluster::api::Api;
use crate::app::install::NAME;
use crate::app::model::key::Name;
use crate::app::model::names::INJECT;

/// Far longer than the Lease lasts, because this machine's clock may differ from the leader's.
const SILENT_LEADER: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Installed {
    /// Its namespace.
    pub home: String,
    pub webhook: Option<MutatingWebhookConfiguration>,
    lease: LeaseSpec,
}

impl Installed {
    pub async fn read(api: &Api) -> anyhow::Result<Self> {
        let home = live::home(api).await?.unwrap_or(NAME.into());
        let lease = live::lease(api, &home).await?;
        Ok(Self {
            home,
            webhook: live::webhook(api).await?,
            lease: lease.and_then(|lease| lease.spec).unwrap_or_default(),
        })
    }

    /// `required` are the namespaces with `inject=required`.
    pub fn warnings(&self, required: &[Name], now: Timestamp) -> Vec<String> {
        let Some(configuration) = &self.webhook else {
            return vec!["readygate's webhook is not installed, so new pods get nothing".into()];
        };
        let down = self.why_down(now);
        let mut warnings = Vec::from_iter(
            (down.iter()).map(|why| format!("readygate seems to be down, so no gate opens: {why}")),
        );
        let is_served = configuration.webhooks.iter().flatten().any(serves_required);
        for name in required {
            if !is_served {
                warnings.push(format!(
                    "Namespace {name} has {INJECT}=required, which the webhook configuration does not cover; apply this version's manifests"
                ));
            } else if down.is_some() {
                warnings.push(format!(
                    "Namespace {name} has {INJECT}=required, so it gets no new pods while no replica answers; set the label to enabled to let them in unprotected"
                ));
            }
        }
        warnings
    }

    fn why_down(&self, now: Timestamp) -> Option<String> {
        let is_held =
            (self.lease.holder_identity.as_ref()).is_some_and(|holder| !holder.is_empty());
        let silence =
            (self.lease.renew_time.as_ref()).map(|renewed| clock::between(renewed.0, now));
        match silence.filter(|_| is_held) {
            Some(silence) if silence < SILENT_LEADER => None,
            Some(silence) => Some(format!(
                "the Lease was last renewed {}s ago",
                silence.as_secs()
            )),
            None => Some("no replica holds the Lease".into()),
        }
    }
}

fn serves_required(webhook: &MutatingWebhook) -> bool {
    webhook.name == "required-pods.readygate.io"
        && webhook.failure_policy.as_deref() == Some("Fail")
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;
    use crate::app::fixtures::at;
    use crate::app::install::Install;

    /// The install that `manifests` prints, with a Lease that was renewed at second 0.
    fn installed(holder: &str) -> Installed {
        let webhook = Install::new(NAME).objects().unwrap().pop().unwrap();
        Installed {
            home: NAME.into(),
            webhook: serde_json::from_value(webhook).unwrap(),
            lease: LeaseSpec {
                holder_identity: Some(holder.into()),
                renew_time: Some(MicroTime(at(0))),
                ..LeaseSpec::default()
            },
        }
    }

    #[test]
    fn a_silent_or_free_lease_means_that_readygate_is_down() {
        assert!(installed("a").warnings(&[], at(5)).is_empty());
        assert!(installed("a").warnings(&[], at(60))[0].contains("60s ago"));
        assert!(installed("").warnings(&[], at(5))[0].contains("no replica"));
    }

    #[test]
    fn a_required_namespace_is_named_when_it_gets_no_pods_or_no_webhook_covers_it() {
        let shop = ["shop".into()];
        assert!(installed("a").warnings(&shop, at(5)).is_empty());
        assert!(installed("").warnings(&shop, at(5))[1].contains("gets no new pods"));

        let mut old = installed("a");
        old.webhook
            .as_mut()
            .unwrap()
            .webhooks
            .as_mut()
            .unwrap()
            .truncate(2);
        assert!(old.warnings(&shop, at(5))[0].contains("does not cover"));
    }
}
