//! Which labels an old pod must lose, and whether anything else depends on them.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::core::{Selector, SelectorExt};

use crate::app::cli::survey::pod::TEMPLATE_HASH;
use crate::app::cluster::api::resource_of;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::{Resource, Wire};

type Labels = BTreeMap<String, String>;

/// The ways in which a NetworkPolicy selects pods.
#[derive(Debug)]
pub struct Policy {
    key: Key,
    /// Each with whether it can reach into other namespaces.
    selectors: Vec<(Selector, bool)>,
}

impl Wire for Policy {
    type Slim = Self;
    const RESOURCE: Resource = resource_of::<NetworkPolicy>();

    fn decode(json: &str) -> serde_json::Result<Self> {
        let NetworkPolicy { metadata, spec } = serde_json::from_str(json)?;
        let spec = spec.unwrap_or_default();
        let from = spec
            .ingress
            .into_iter()
            .flatten()
            .filter_map(|rule| rule.from);
        let to = spec.egress.into_iter().flatten().filter_map(|rule| rule.to);
        let peers = (from.chain(to).flatten())
            .filter_map(|peer| Some((peer.pod_selector?, peer.namespace_selector.is_some())));
        let own = spec.pod_selector.map(|own| (own, false));
        let selectors = peers.chain(own).map(|(selector, reaches)| {
            let selector = Selector::try_from(selector).map_err(serde::de::Error::custom)?;
            Ok((selector, reaches))
        });
        Ok(Self {
            selectors: selectors.collect::<serde_json::Result<_>>()?,
            key: Key::new(
                metadata.namespace.unwrap_or_default(),
                metadata.name.unwrap_or_default(),
            ),
        })
    }
}

impl Policy {
    fn tells_apart(&self, namespace: &str, before: &Labels, after: &Labels) -> bool {
        self.selectors.iter().any(|(selector, reaches)| {
            (*reaches || *self.key.namespace == *namespace)
                && selector.matches(before) != selector.matches(after)
        })
    }
}

/// The labels whose removal takes a pod out of all its Services, once it has lost its template's hash.
/// The error says why there are none that can safely go.
pub fn to_remove(pod: &Pod, catalog: &Catalog, policies: &[Policy]) -> Result<Vec<String>, String> {
    let namespace = &pod.key.namespace;
    let before: Labels = pod
        .labels
        .iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    // The labels without `key` as well, unless a policy would notice.
    let without = |labels: &Labels, key: &str| {
        let mut after = labels.clone();
        after.remove(key);
        match policies
            .iter()
            .find(|policy| policy.tells_apart(namespace, &before, &after))
        {
            Some(policy) => Err(format!(
                "NetworkPolicy {} selects by the label {key}, which an old pod would lose while it still serves",
                policy.key
            )),
            None => Ok(after),
        }
    };
    let mut left = without(&before, TEMPLATE_HASH)?;
    let mut services: Vec<_> = catalog.selecting(namespace, &pod.labels).collect();
    services.sort_by_key(|service| &service.key);
    for service in services {
        let keys = || service.selector.iter().map(|(key, _)| key);
        if keys().any(|key| key == TEMPLATE_HASH) {
            let name = &service.key.name;
            return Err(format!(
                "Service {name} selects by {TEMPLATE_HASH}, so an old pod would leave it too early"
            ));
        }
        if keys().all(|key| left.contains_key(key)) {
            let tries = keys().map(|key| without(&left, key));
            left = tries
                .min_by_key(Result::is_err)
                .unwrap_or_else(|| Ok(left.clone()))?;
        }
    }
    let gone = before
        .into_keys()
        .filter(|key| !left.contains_key(key) && key != TEMPLATE_HASH);
    Ok(gone.collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::app::fixtures::{catalog, namespace, pod, read, service, with};

    #[test]
    fn a_label_goes_only_if_no_policy_would_notice() {
        let labels = json!({"app": "web", "tier": "front", TEMPLATE_HASH: "1"});
        let pod = read::<Pod>(&with(pod(1), json!({"metadata": {"labels": labels}})));
        let removed = |selector: Value, policy_in: &str, spec: &Value| {
            let web = with(service("web", &[]), json!({"spec": {"selector": selector}}));
            let catalog = catalog(&namespace(&[]), None, &[web]);
            let spec = with(json!({"podSelector": {}}), spec.clone());
            let policy = json!({"metadata": {"name": "p", "namespace": policy_in}, "spec": spec});
            let policy = Policy::decode(&policy.to_string()).unwrap();
            to_remove(&pod, &catalog, &[policy]).map(|labels| labels.join(","))
        };
        let by = |key: &str, value: &str| json!({"podSelector": {"matchLabels": {key: value}}});
        let (web, none) = (by("app", "web"), json!({}));
        let near = json!({"ingress": [{"from": [web]}]});
        let far =
            json!({"egress": [{"to": [with(web.clone(), json!({"namespaceSelector": {}}))]}]});
        let absent = json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}});

        for (namespace, spec) in [
            ("shop", &none),
            ("shop", &by("app", "db")),
            ("zoo", &web),
            ("zoo", &near),
        ] {
            assert_eq!(
                removed(json!({}), namespace, spec),
                Ok("app".into()),
                "{spec}"
            );
        }
        for (namespace, spec) in [
            ("shop", &web),
            ("shop", &near),
            ("zoo", &far),
            ("shop", &absent),
            ("shop", &by(TEMPLATE_HASH, "1")),
        ] {
            let why = removed(json!({}), namespace, spec).unwrap_err();
            assert!(why.starts_with("NetworkPolicy"), "{why}");
        }
        assert_eq!(
            removed(json!({"tier": "front"}), "shop", &web),
            Ok("tier".into())
        );
        let why = removed(json!({TEMPLATE_HASH: "1"}), "shop", &none).unwrap_err();
        assert!(why.starts_with("Service web selects by"), "{why}");
    }
}
