//! Services that tolerate unready pods.

use std::net::SocketAddr;

use crate::support::targets::WebPool;
use crate::support::*;

const OLD: &str = "service.alpha.kubernetes.io/tolerate-unready-endpoints";

fn with_old_annotation(mut service: Value) -> Value {
    service["metadata"]["annotations"][OLD] = json!("true");
    service
}

fn with_field(mut service: Value) -> Value {
    service["spec"]["publishNotReadyAddresses"] = json!(true);
    service
}

fn has_field(ns: &Namespace) -> bool {
    ns.get("services", "web").unwrap()["spec"]["publishNotReadyAddresses"] == true
}

/// Whether the pod `web` answers at a Service's cluster address, which is kube-proxy's work.
fn reachable(ns: &Namespace, service: &str) -> bool {
    let service = ns.get("services", service).unwrap();
    let address = SocketAddr::new(
        service["spec"]["clusterIP"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap(),
        80,
    );
    http::get_within(address, "/", seconds(2)).is_ok_and(|reply| reply.body.trim() == "web")
}

/// The start of Kubernetes' own scenario: a pod that is never ready, and is slow to go.
fn start_scenario(ns: &Namespace) {
    ns.kubectl_apply(&with_old_annotation(service("web", &[])).to_string())
        .ok();
    let pod = Workload::new("web")
        .unready()
        .container(
            "lifecycle",
            json!({"preStop": {"exec": {"command": ["sleep", "600"]}}}),
        )
        .spec("terminationGracePeriodSeconds", json!(600));
    ns.apply(&pod.pod());
}

#[test]
fn the_old_annotation_passes_its_own_kubernetes_scenario() {
    let lab = Lab::shared();
    let ns = lab.namespace("old");
    start_scenario(&ns);
    wait_until("the unready pod to be reachable", || reachable(&ns, "web"));

    ns.delete("pods", "web");
    eventually(
        "a terminating endpoint",
        || ns.list("endpointslices", ""),
        |slices| {
            slices
                .iter()
                .any(|slice| slice["endpoints"][0]["conditions"]["terminating"] == true)
        },
    );
    stays("the deleted pod is reachable", seconds(3), || {
        reachable(&ns, "web")
    });

    let annotate = |value| {
        ns.kubectl(&[
            "annotate",
            "--overwrite",
            "service/web",
            &format!("{OLD}={value}"),
        ])
        .ok()
    };
    annotate("false");
    wait_until("the pod to be unreachable", || !reachable(&ns, "web"));
    assert!(!has_field(&ns) && ns.pod("web").serves("/"));
    annotate("true");
    wait_until("the pod to be reachable again", || reachable(&ns, "web"));
    assert!(!ns.pod("web").containers_are_ready());
}

#[test]
fn the_old_annotation_does_nothing_without_readygate() {
    let lab = Lab::without_readygate();
    let ns = lab.namespace("old");
    start_scenario(&ns);
    let mut control = with_field(service("control", &[]));
    control["spec"]["selector"] = json!({"app": "web"});
    ns.apply(&control);

    wait_until("kube-proxy to know the pod", || reachable(&ns, "control"));
    stays("the pod is unreachable", seconds(3), || {
        !reachable(&ns, "web")
    });
}

#[test]
fn moving_from_the_old_annotation_to_the_field_keeps_the_field() {
    let lab = Lab::shared();
    let ns = lab.namespace("migrate");
    let warning = ns
        .kubectl_apply(&with_old_annotation(service("web", &[])).to_string())
        .ok()
        .stderr;
    assert!(warning.contains("publishNotReadyAddresses"), "{warning}");
    assert!(has_field(&ns));

    ns.kubectl_apply(&with_field(service("web", &[])).to_string())
        .ok();
    assert!(ns.get("services", "web").unwrap()["metadata"]["annotations"][OLD].is_null());
    assert!(has_field(&ns));

    ns.kubectl(&["annotate", "service/web", &format!("{OLD}=false")])
        .ok();
    assert!(has_field(&ns), "only a change from true to false clears it");
}

#[test]
fn a_tolerant_pool_holds_unready_and_terminating_pods_but_no_finished_one() {
    let lab = Lab::shared();
    let ns = lab.namespace("tolerant");
    let pool = WebPool::without_service(&ns);
    ns.apply(&with_field(service("web", &[("balancer", &ns.name)])));
    let member = |name| {
        let workload = Workload::new(name)
            .label("app", "web")
            .spec("restartPolicy", json!("Never"));
        workload
            .ignoring_sigterm()
            .spec("terminationGracePeriodSeconds", json!(600))
    };
    let unready = ns.run_pod(&member("unready").unready());
    let [terminating, succeeded, failed] =
        ["terminating", "succeeded", "failed"].map(|name| ns.run_pod(&member(name)));
    assert!(
        unready.0["spec"]["containers"][0]["lifecycle"].is_null(),
        "it asks for no drain"
    );
    pool.wait_until_up(&[
        unready.clone(),
        terminating.clone(),
        succeeded.clone(),
        failed.clone(),
    ]);

    ns.delete("pods", "terminating");
    wait_until("SIGTERM", || terminating.serves("/sigterm"));
    succeeded.serves("/cgi-bin/exit?0");
    failed.serves("/cgi-bin/exit?1");
    pool.wait_for_exactly([&unready, &terminating]);
    assert!(pool.holds(&unready) && pool.holds(&terminating));
    ns.wait_for_pod("succeeded", "Succeeded", |pod| pod.phase() == "Succeeded");
    ns.wait_for_pod("failed", "Failed", |pod| {
        pod.phase() == "Failed" && !pod.is_terminating()
    });

    terminating.serves("/cgi-bin/exit?0");
    pool.wait_for_exactly([&unready]);
}

#[test]
fn a_stateful_set_with_a_peer_service_and_a_gated_one_starts_from_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("peers");
    let pool = WebPool::without_service(&ns);
    // The hardest case: the peer Service has a gate of its own, on a port that is not open yet.
    let mut peers = with_field(service("web-peers", &[("balancer", "probe")]));
    peers["spec"]["clusterIP"] = json!("None");
    peers["spec"]["selector"] = json!({"app": "web"});
    peers["spec"]["ports"] = json!([{"port": 7000}]);
    ns.apply(&peers);
    ns.apply(&service("web", &[("balancer", &ns.name)]));
    let web = Workload::new("web").replicas(3).unready();
    ns.wait_for_gates(&web, 2);
    ns.apply(&web.stateful_set());

    // Each member turns ready only once its peers can find it, and the next starts only after that.
    for name in ["web-0", "web-1", "web-2"] {
        eventually(
            name,
            || ns.list("endpointslices", "kubernetes.io/service-name=web-peers"),
            |slices| {
                let mut endpoints = slices
                    .iter()
                    .filter_map(|slice| slice["endpoints"].as_array())
                    .flatten();
                endpoints.any(|endpoint| {
                    endpoint["hostname"] == name && endpoint["conditions"]["ready"] == true
                })
            },
        );
        ns.pod(name).set("ready", true);
    }
    for pod in ns.wait_for_ready("app=web", 3) {
        assert_eq!(pod.gate("web-peers").unwrap().reason, "ToleratesUnready");
        assert_eq!(pod.gate("web").unwrap().reason, "Healthy");
        assert!(pool.is_up(&pod));
    }
}
