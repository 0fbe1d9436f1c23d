//! Which labels an old pod must lose, and whether anything else depends on them.

use super::policy::{Labels, NETWORK, Policies};
use super::view::Member;
use crate::app::cli::survey::pod::TEMPLATE_HASH;
use crate::app::model::settings::catalog::Catalog;

/// The labels whose removal takes a pod out of all its Services and budgets, once it has lost its
/// template's hash. The error says why there are none that can safely go.
pub fn to_remove(
    member: &Member,
    catalog: &Catalog,
    policies: &Policies,
) -> Result<Vec<String>, String> {
    let matters = |kind: &&&str| **kind == NETWORK.kind || member.is_meshed;
    if let Some(kind) = policies.unread.iter().find(matters) {
        return Err(format!(
            "you may not list the kind {kind}, and one may select by a label that an old pod would lose"
        ));
    }
    let (pod, namespace) = (&member.pod, &member.pod.key.namespace);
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
            .rules
            .iter()
            .find(|policy| policy.tells_apart(namespace, &before, &after))
        {
            Some(policy) => Err(format!(
                "{} {} selects by the label {key}, which an old pod would lose while it still serves",
                policy.kind, policy.key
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
    // A budget would count a pod that gets no traffic. One that no label can escape counts it until it is deleted.
    for budget in &policies.budgets {
        let mut tries = left.keys().filter_map(|key| without(&left, key).ok());
        if budget.selects(&left)
            && let Some(fewer) = tries.find(|after| !budget.selects(after))
        {
            left = fewer;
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

    use super::super::policy::{BUDGET, MESH, Policy};
    use super::super::tests::member;
    use super::*;
    use crate::app::fixtures::{catalog, namespace, pod, service, with};
    use crate::app::wire::Resource;

    fn policy(kind: Resource, namespace: &str, spec: Value) -> Policy {
        let policy = json!({"metadata": {"name": "p", "namespace": namespace}, "spec": spec});
        Policy::decode(kind, &policy.to_string()).unwrap()
    }

    fn removed_under(
        selector: Value,
        annotations: Value,
        policies: &Policies,
    ) -> Result<String, String> {
        let labels = json!({"app": "web", "tier": "front", TEMPLATE_HASH: "1"});
        let pod = with(
            pod(1),
            json!({"metadata": {"labels": labels, "annotations": annotations}}),
        );
        let web = with(service("web", &[]), json!({"spec": {"selector": selector}}));
        let catalog = catalog(&namespace(&[]), None, &[web]);
        let member = member(&pod, &catalog).unwrap();
        to_remove(&member, &catalog, policies).map(|labels| labels.join(","))
    }

    #[test]
    fn a_mesh_that_selects_by_a_label_keeps_it_on_the_pod() {
        let by_app = json!({"matchLabels": {"app": "web"}});
        for (kind, namespace, spec, is_refused) in [
            (MESH[0], "shop", json!({"selector": by_app}), true),
            (MESH[1], "istio-system", json!({"selector": by_app}), true),
            (
                MESH[3],
                "shop",
                json!({"workloadSelector": {"labels": {"app": "web"}}}),
                true,
            ),
            (MESH[4], "shop", json!({"workloadSelector": by_app}), true),
            (MESH[8], "shop", json!({"podSelector": by_app}), true),
            (MESH[0], "zoo", json!({"selector": by_app}), false),
            (MESH[1], "shop", json!({"mtls": {"mode": "STRICT"}}), false),
        ] {
            let policies = Policies {
                rules: vec![policy(kind, namespace, spec)],
                ..Policies::default()
            };
            let why = removed_under(json!({}), json!({}), &policies).err();
            let words = format!("{} {namespace}/p selects by the label app", kind.kind);
            assert_eq!(
                why.map(|why| why.starts_with(&words)),
                is_refused.then_some(true),
                "{words}"
            );
        }

        let meshed = json!({"linkerd.io/proxy-version": "2"});
        for (kind, annotations, is_refused) in [
            ("Server", meshed, true),
            ("Server", json!({}), false),
            (NETWORK.kind, json!({}), true),
        ] {
            let policies = Policies {
                unread: vec![kind],
                ..Policies::default()
            };
            assert_eq!(
                removed_under(json!({}), annotations, &policies).is_err(),
                is_refused,
                "{kind}"
            );
        }
    }

    #[test]
    fn a_label_that_a_budget_selects_by_goes_too_unless_a_policy_would_notice() {
        let by_tier = json!({"matchLabels": {"tier": "front"}});
        let removed = |selector: &Value, rules| {
            let budgets = vec![policy(BUDGET, "shop", json!({"selector": selector}))];
            let policies = Policies {
                rules,
                budgets,
                unread: Vec::new(),
            };
            removed_under(json!({}), json!({}), &policies).unwrap()
        };
        assert_eq!(removed(&by_tier, Vec::new()), "app,tier");
        assert_eq!(removed(&json!({}), Vec::new()), "app");
        let rule = policy(NETWORK, "shop", json!({"podSelector": by_tier}));
        assert_eq!(removed(&by_tier, vec![rule]), "app");
    }

    #[test]
    fn a_label_goes_only_if_no_policy_would_notice() {
        let removed = |selector: Value, policy_in: &str, spec: &Value| {
            let spec = with(json!({"podSelector": {}}), spec.clone());
            let policies = Policies {
                rules: vec![policy(NETWORK, policy_in, spec)],
                ..Policies::default()
            };
            removed_under(selector, json!({}), &policies)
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
