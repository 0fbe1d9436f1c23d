use serde_json::{Value, json};

use crate::app::fixtures::*;
use crate::app::model::settings::catalog::{Catalog, Cloud};
use crate::app::model::settings::plan::{Fault, Judge, Missing, Plan};
use crate::app::wire::{NetworkEndpointGroup, TargetGroupBinding};

/// `PORT=POOL ZONE...` for each route.
fn routes(catalog: &Catalog) -> Result<Vec<String>, Fault> {
    match Plan::new(catalog, catalog.service(&key("web")).unwrap()).judge {
        Judge::Pools { routes, .. } => {
            let zones = |zones: &std::collections::BTreeSet<String>| {
                zones
                    .iter()
                    .map(|zone| format!(" {zone}"))
                    .collect::<String>()
            };
            Ok(routes
                .iter()
                .map(|route| {
                    format!(
                        "{}={}{}",
                        route.port.number,
                        route.pool,
                        zones(&route.zones)
                    )
                })
                .collect())
        }
        Judge::Misconfigured(fault) => Err(fault),
        other => panic!("{other:?}"),
    }
}

fn two_ports(pool: &str) -> Result<Vec<String>, Fault> {
    let ports =
        json!({"spec": {"ports": [{"name": "http", "port": 80}, {"name": "tls", "port": 443}]}});
    routes(&catalog(
        &namespace(&[]),
        Some(&balancer()),
        &[with(
            service("web", &[("balancer", "edge"), ("pool", pool)]),
            ports,
        )],
    ))
}

fn cloud(kind: Value, web: Value) -> Catalog {
    let spec = with(
        json!({"allow": [{"namespaces": ["shop"], "pools": ["shop-*"]}]}),
        kind,
    );
    catalog(
        &namespace(&[("balancer", "edge")]),
        Some(&json!({"metadata": {"name": "edge"}, "spec": spec})),
        &[web],
    )
}

#[test]
fn pools_go_by_port_name_or_number_and_a_port_may_repeat() {
    assert_eq!(
        two_ports("http=shop_a,80=shop_b,tls=shop_c").unwrap(),
        ["80=shop_a", "80=shop_b", "443=shop_c"]
    );
}

#[test]
fn a_pool_that_is_ambiguous_foreign_or_unsafe_is_a_fault_that_never_expires() {
    let cases = [
        ("shop_a", "ambiguous"),
        ("81=shop_a", "no such port"),
        ("http=bank_a", "use shop_*"),
        ("http=shop_a;del server", "a backend's name"),
    ];
    for (pool, words) in cases {
        let fault = two_ports(pool).unwrap_err();
        assert!(
            fault.message.contains(words) && fault.missing.is_none(),
            "{fault:?}"
        );
    }
}

#[test]
fn a_binding_gives_the_pool_and_allow_still_applies() {
    let mut catalog = cloud(json!({"aws": {"region": "r"}}), service("web", &[]));
    assert_eq!(
        routes(&catalog).unwrap_err().missing,
        Some(Missing::DiscoveredPool)
    );
    let mut bind = |patch| {
        let spec = json!({"serviceRef": {"name": "web", "port": 80}, "targetType": "ip", "targetGroupName": "shop-web"});
        let binding = with(
            json!({"metadata": {"name": "b", "namespace": "shop"}, "spec": spec}),
            patch,
        );
        catalog.set_binding(
            Cloud::Aws,
            &key("b"),
            Some(read::<TargetGroupBinding>(&binding)),
        );
        routes(&catalog)
    };
    assert_eq!(bind(json!({})).unwrap(), ["80=shop-web"]);
    assert!(
        bind(json!({"spec": {"targetGroupName": "bank-web"}}))
            .unwrap_err()
            .message
            .contains("not allowed")
    );
    assert!(
        bind(json!({"spec": {"targetType": "instance"}}))
            .unwrap_err()
            .message
            .contains("instance targets")
    );
    assert_eq!(
        bind(json!({"spec": {"serviceRef": {"name": "other"}}}))
            .unwrap_err()
            .missing,
        Some(Missing::DiscoveredPool)
    );
    assert_eq!(
        bind(json!({"metadata": {"deletionTimestamp": at(0)}}))
            .unwrap_err()
            .missing,
        Some(Missing::DiscoveredPool)
    );
}

#[test]
fn gkes_own_object_outranks_its_annotation() {
    let status = r#"{"network_endpoint_groups": {"80": "shop-old"}, "zones": ["a"]}"#;
    let web = with(
        service("web", &[]),
        json!({"metadata": {"annotations": {"cloud.google.com/neg-status": status}}}),
    );
    let mut catalog = cloud(json!({"gcp": {"project": "p"}}), web);
    assert_eq!(routes(&catalog).unwrap(), ["80=shop-old a"]);

    let link = |zone| json!({"selfLink": format!("https://example.test/projects/p/zones/{zone}/networkEndpointGroups/shop-new")});
    let labels =
        json!({"networking.gke.io/service-name": "web", "networking.gke.io/service-port": "80"});
    let group = json!({"metadata": {"name": "shop-new", "namespace": "shop", "labels": labels}, "status": {"networkEndpointGroups": [link("b"), link("c")]}});
    catalog.set_binding(
        Cloud::Gcp,
        &key("shop-new"),
        Some(read::<NetworkEndpointGroup>(&group)),
    );
    assert_eq!(routes(&catalog).unwrap(), ["80=shop-new b c"]);
}

#[test]
fn the_clusters_drain_comes_last_and_skips_what_a_namespaces_default_skips() {
    use crate::app::model::drain::setting::DrainSetting;

    let (enabled, web) = (namespace(&[]), service("web", &[]));
    let spec = |spec| with(web.clone(), json!({"spec": spec}));
    let disabled = with(namespace(&[]), json!({"metadata": {"labels": null}}));
    for (namespace, service, drain) in [
        (&enabled, web.clone(), "auto"),
        (&enabled, service("web", &[("balancer", "probe")]), "auto"),
        (&enabled, service("web", &[("drain", "none")]), "none"),
        (&namespace(&[("drain", "7s")]), web.clone(), "7s"),
        (&disabled, web.clone(), "none"),
        (&enabled, spec(json!({"clusterIP": "None"})), "none"),
        (&enabled, spec(json!({"selector": null})), "none"),
        (
            &enabled,
            spec(json!({"publishNotReadyAddresses": true})),
            "none",
        ),
    ] {
        let mut catalog = catalog(namespace, None, std::slice::from_ref(&service));
        catalog.set_default_drain(Some(DrainSetting::Auto));
        let plan = Plan::new(&catalog, catalog.service(&key("web")).unwrap());
        assert_eq!(
            Some(plan.settings.drain),
            DrainSetting::parse(drain),
            "{service}"
        );
    }
}
