//! The findings about Namespaces, Services, routes and pools.

use super::{early_endpoints, finding, require};
use crate::support::targets::{self, WebPool};
use crate::support::*;

#[test]
fn the_advice_about_a_namespace_and_its_services_works() {
    let lab = Lab::shared();
    let ns = lab.plain_namespace("advice");
    let warning = |id, words| finding(&ns, id, "warning", words);
    let annotate = |name, key, value| ns.annotate("services", name, key, value);
    let set_default = |value| ns.annotate("namespaces", &ns.name, "drain", value);
    finding(&ns, "namespace", "failed", "lacks the label").obey();
    ns.apply(&service("web", &[("balancer", "none")]));
    warning("coverage", "nothing is protected").follow("Namespace readygate.io/drain=auto", || {
        set_default(Some("auto"))
    });
    set_default(Some("soon"));
    finding(&ns, "namespace", "failed", "soon")
        .follow("correct the Namespace's", || set_default(None));
    annotate("web", "balancer", None);
    warning("coverage", "web asks for nothing").obey();

    let unlabel = json!({"metadata": {"labels": {"readygate.io/inject": null}}});
    ns.patch("namespaces", &ns.name, unlabel);
    finding(&ns, "settings", "failed", "get no gate and no drain").obey();
    annotate("web", "balancer", Some("egde"));
    finding(&ns, "settings", "failed", "no such Balancer").follow("correct the annotation", || {
        annotate("web", "balancer", None)
    });

    ns.apply(&Workload::new("db").pod());
    let select_db = json!({"spec": {"selector": {"app": "db"}}});
    warning("coverage", "web selects no pod")
        .follow("its selector", || ns.patch("services", "web", select_db));
    let tolerant = json!({"spec": {"publishNotReadyAddresses": true}});
    ns.patch("services", "web", tolerant);
    annotate("web", "balancer", Some("probe"));
    annotate("web", "drain", None);
    warning("coverage", "web publishes unready pods")
        .follow("none says", || annotate("web", "drain", Some("none")));
    let local = json!({"type": "NodePort", "externalTrafficPolicy": "Local", "publishNotReadyAddresses": false});
    ns.patch("services", "web", json!({"spec": local}));
    annotate("web", "drain", Some("15s"));
    warning("local", "web lacks drain: auto").obey();
    ns.delete("services", "web");

    let mut peers = service("db", &[]);
    peers["spec"]["clusterIP"] = json!("None");
    ns.apply(&peers);
    set_default(Some("auto"));
    warning("coverage", "/db has only the headless Service db").obey();

    ns.apply(&Workload::new("one").unscheduled().deployment());
    ns.apply(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "one"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "one"}}},
    }));
    let looser = json!({"spec": {"minAvailable": null, "maxUnavailable": 1}});
    warning("budgets", "/one keeps 1 of 1 pod").follow("maxUnavailable: 1", || {
        ns.patch("poddisruptionbudgets", "one", looser)
    });
}

#[test]
fn the_advice_about_a_balancer_and_its_pools_works() {
    let lab = Lab::shared();
    let ns = lab.namespace("pools");
    let mut pool = WebPool::with_service(&ns, "5s");
    let pod = ns.run_pod(&Workload::new("web"));
    ns.wait_for_ready("app=web", 1);
    finding(&ns, "required", "warning", "Register mode").obey();

    ns.apply(&service("other", &[("balancer", &ns.name)]));
    finding(&ns, "pools", "failed", "no such backend").follow("balancer=none", || {
        ns.annotate("services", "other", "balancer", Some("none"));
    });
    pod.set("health", false);
    finding(&ns, "pools", "failed", "traffic reaches 0 of 1 Ready pod")
        .follow("health check", || pod.set("health", true));
    finding(&ns, "backup", "warning", &pool.name).follow("NODE:NODE_PORT backup", || {
        let text = std::fs::read_to_string(&pool.haproxy.config).unwrap();
        let text = format!("{text}  server fallback {} backup\n", unique_address());
        std::fs::write(&pool.haproxy.config, text).unwrap();
        pool.haproxy.restart();
    });
    pool.haproxy.process.kill();
    finding(&ns, "reachable", "failed", "refused")
        .follow("may reach it", || pool.haproxy.restart());
}

#[test]
fn the_advice_about_an_observed_pool_and_its_routes_works() {
    let lab = Lab::shared();
    let ns = lab.namespace("routes");
    require(&ns);
    let adapter = targets::empty_adapter(&ns);
    ns.apply(&service("web", &[("balancer", &ns.name)]));
    let pod = ns.run_pod(&Workload::new("web"));
    let list = |pods: &[&Pod], state| {
        adapter.always(targets::listing(pods, state));
    };
    list(&[&pod], "healthy");
    ns.wait_for_ready("app=web", 1);
    list(&[], "");
    finding(&ns, "pools", "failed", "traffic reaches 0")
        .follow("whatever registers", || list(&[&pod], "healthy"));
    list(&[&pod], "initial");
    finding(&ns, "pools", "warning", "traffic reaches 0")
        .follow("checks have ended", || list(&[&pod], "healthy"));

    let ingress = |service: &str| {
        ns.apply(&json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "old"},
            "spec": {"ingressClassName": "nobody", "defaultBackend": {"service": {"name": service, "port": {"number": 80}}}},
        }))
    };
    ingress("web");
    let text = readygate(&["check", "-n", &ns.name]).stdout;
    assert!(
        text.contains("every pool") && !text.contains("stall"),
        "{text}"
    );
    ns.apply(&early_endpoints());
    let of_ingress = format!("Ingress {}/old points at", ns.name);
    finding(&ns, "routes", "warning", &of_ingress).follow("Service early", || ingress("early"));
}

#[test]
fn the_advice_about_an_http_route_to_traefik_works() {
    // The kind is the whole cluster's.
    let lab = Lab::exclusive();
    let ns = lab.namespace("http-route");
    // Only what `check` reads of the kind.
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {
            "name": "httproutes.gateway.networking.k8s.io",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        },
        "spec": {
            "group": "gateway.networking.k8s.io", "scope": "Namespaced",
            "names": {"plural": "httproutes", "kind": "HTTPRoute"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {
                "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            }}],
        },
    });
    let name = definition["metadata"]["name"].as_str().unwrap();
    if api::get("", "customresourcedefinitions", name).is_none() {
        ns.apply_cluster_scoped(&definition);
    }
    let route = |service: &str| {
        ns.apply(&json!({
            "apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": "new"},
            "spec": {"rules": [{"backendRefs": [{"name": service, "port": 80}]}]},
        }))
    };
    let traefik = Server::start(|_| Reply::text(404, ""));
    ns.balancer(json!({"traefik": {"urls": [traefik.url()]}}));
    ns.apply(&service(
        "web",
        &[("balancer", &ns.name), ("pool", "web@kubernetesgateway")],
    ));
    route("web");
    finding(&ns, "routes", "warning", "HTTPRoute").follow("targets-of=web", || {
        ns.apply(&early_endpoints());
        route("early")
    });
}
