//! A real Traefik that reads Gateway API, set up as `docs/examples/gateway.yaml` shows.

use crate::support::ingress::Traefik;
use crate::support::*;

const GROUP: &str = "gateway.networking.k8s.io";

/// The kinds that Traefik watches. Unlike the real definitions, these check nothing and set no default.
fn define_gateway_api() {
    let version = |name| {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        json!({
            "name": name, "served": true, "storage": name == "v1",
            "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema},
        })
    };
    for (kind, plural, scope) in [
        ("BackendTLSPolicy", "backendtlspolicies", "Namespaced"),
        ("GRPCRoute", "grpcroutes", "Namespaced"),
        ("Gateway", "gateways", "Namespaced"),
        ("HTTPRoute", "httproutes", "Namespaced"),
        ("ReferenceGrant", "referencegrants", "Namespaced"),
        ("TLSRoute", "tlsroutes", "Namespaced"),
        ("GatewayClass", "gatewayclasses", "Cluster"),
    ] {
        let annotations = json!({"api-approved.kubernetes.io": "unapproved, for a test"});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": annotations},
            "spec": {
                "group": GROUP, "scope": scope, "names": {"kind": kind, "plural": plural},
                "versions": [version("v1"), version("v1beta1")],
            },
        });
        api::apply("", &definition);
    }
}

#[test]
fn behind_an_http_route_an_only_replica_is_rolled_and_evicted_and_loses_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("gateway");
    define_gateway_api();
    ns.apply_cluster_scoped(&json!({
        "apiVersion": format!("{GROUP}/v1"), "kind": "GatewayClass", "metadata": {"name": "traefik"},
        "spec": {"controllerName": "traefik.io/gateway-controller"},
    }));
    let mut traefik = Traefik::new(&ns);
    traefik.provider = "kubernetesGateway";
    traefik.start("1s");
    let (url, port) = (traefik.url(), traefik.web.port().to_string());
    let in_lab = [
        ("dns+http://traefik-api.traefik.svc:8080", &*url),
        ("8000", &port),
    ];
    ns.apply_example("gateway.yaml", &in_lab);
    ns.deploy(&Workload::new("web").probed());
    ns.wait_for_ready("app=web", 1);

    let load = Load::start_for_host(traefik.web, "www.example.com");
    ns.roll("deployments", "web");
    let old = ns.pods("app=web");
    assert_eq!(old[0].gate("web").unwrap().reason, "Healthy");
    assert_eq!(ns.evict(old[0].name(), "").status, 201);
    ns.wait_for_replacements("app=web", &old);
    assert_eq!(load.assert_none_lost().answered_by.len(), 3);
}
