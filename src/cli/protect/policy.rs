//! The objects other than Services that choose pods by their labels.

use std::collections::BTreeMap;

use anyhow::Context;
use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use crate::app::cli::live;
use crate::app::cluster::api::Api;
use crate::app::model::key::Key;
use crate::app::wire::Resource;

pub type Labels = BTreeMap<String, String>;

pub const NETWORK: Resource = Resource::new(
    "networking.k8s.io",
    "v1",
    "NetworkPolicy",
    "networkpolicies",
);
pub const BUDGET: Resource = Resource::new(
    "policy",
    "v1",
    "PodDisruptionBudget",
    "poddisruptionbudgets",
);
/// Istio's and Linkerd's, in the versions that most of their releases serve.
#[rustfmt::skip]
pub const MESH: [Resource; 9] = [
    Resource::new("security.istio.io", "v1beta1", "AuthorizationPolicy", "authorizationpolicies"),
    Resource::new("security.istio.io", "v1beta1", "PeerAuthentication", "peerauthentications"),
    Resource::new("security.istio.io", "v1beta1", "RequestAuthentication", "requestauthentications"),
    Resource::new("networking.istio.io", "v1alpha3", "Sidecar", "sidecars"),
    Resource::new("networking.istio.io", "v1alpha3", "DestinationRule", "destinationrules"),
    Resource::new("networking.istio.io", "v1alpha3", "EnvoyFilter", "envoyfilters"),
    Resource::new("extensions.istio.io", "v1alpha1", "WasmPlugin", "wasmplugins"),
    Resource::new("policy.linkerd.io", "v1beta1", "Server", "servers"),
    Resource::new("policy.linkerd.io", "v1beta3", "Server", "servers"),
];
/// Istio's policies in this namespace apply in all.
const ISTIO_ROOT: &str = "istio-system";

#[derive(Debug)]
pub struct Policy {
    pub kind: &'static str,
    pub key: Key,
    /// Each with whether it can reach into other namespaces.
    selectors: Vec<(Selector, bool)>,
}

#[derive(Debug, Default)]
pub struct Policies {
    /// What must go on treating an old pod as before.
    pub rules: Vec<Policy>,
    /// What must stop counting it.
    pub budgets: Vec<Policy>,
    /// The kinds of rule that the user may not list.
    pub unread: Vec<&'static str>,
}

impl Policy {
    pub fn decode(resource: Resource, json: &str) -> serde_json::Result<Self> {
        fn items(list: &Value) -> impl Iterator<Item = &Value> {
            list.as_array().into_iter().flatten()
        }
        let object: Value = serde_json::from_str(json)?;
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let spec = &object["spec"];
        let is_root = resource.group.ends_with("istio.io") && text("namespace") == ISTIO_ROOT;
        let own = ["podSelector", "selector", "workloadSelector"].map(|it| (&spec[it], is_root));
        let from = items(&spec["ingress"]).flat_map(|rule| items(&rule["from"]));
        let to = items(&spec["egress"]).flat_map(|rule| items(&rule["to"]));
        let peers = (from.chain(to))
            .map(|peer| (&peer["podSelector"], !peer["namespaceSelector"].is_null()));
        let written = peers.chain(own).filter(|(selector, _)| !selector.is_null());
        let selectors = written.map(|(selector, reaches)| {
            let selector: LabelSelector = serde_json::from_value(match selector.get("labels") {
                Some(labels) => json!({"matchLabels": labels}),
                None => selector.clone(),
            })?;
            let selector = Selector::try_from(selector).map_err(serde::de::Error::custom)?;
            Ok((selector, reaches))
        });
        Ok(Self {
            kind: resource.kind,
            key: Key::new(text("namespace"), text("name")),
            selectors: selectors.collect::<serde_json::Result<_>>()?,
        })
    }

    pub fn tells_apart(&self, namespace: &str, before: &Labels, after: &Labels) -> bool {
        self.selectors.iter().any(|(selector, reaches)| {
            (*reaches || *self.key.namespace == *namespace)
                && selector.matches(before) != selector.matches(after)
        })
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        (self.selectors.iter()).any(|(selector, _)| selector.matches(labels))
    }
}

impl Policies {
    pub async fn read(api: &Api, namespace: &str) -> anyhow::Result<Self> {
        // A rule in another namespace can select these pods too.
        let kinds = || [NETWORK].into_iter().chain(MESH);
        let rules = kinds().map(|kind| async move {
            match list(api, kind, "").await? {
                None => list(api, kind, namespace).await,
                all => Ok(all),
            }
        });
        let (rules, budgets) = tokio::try_join!(try_join_all(rules), list(api, BUDGET, namespace))?;
        let unread = kinds().zip(&rules).filter(|(_, found)| found.is_none());
        Ok(Self {
            unread: unread.map(|(resource, _)| resource.kind).collect(),
            rules: rules.into_iter().flatten().flatten().collect(),
            budgets: budgets.unwrap_or_default(),
        })
    }
}

/// `None` for a user who may not.
async fn list(api: &Api, kind: Resource, namespace: &str) -> anyhow::Result<Option<Vec<Policy>>> {
    let decode = |json: &str| Policy::decode(kind, json);
    match api.list_with(kind, namespace, None, decode).await {
        Err(error) if error.is_not_found() => Ok(Some(Vec::new())),
        Err(error) if live::is_forbidden(&error) => Ok(None),
        result => (result.map(Some).map_err(live::cause))
            .with_context(|| format!("cannot list {}", kind.plural)),
    }
}
