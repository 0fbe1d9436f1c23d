//! `dns+` against a headless Service, through CoreDNS.

use crate::support::process::kubectl_with_input;
use crate::support::targets::wait_for_reachable;
use crate::support::*;

/// An adapter that serves whatever the test puts in its pod.
fn adapter(name: &str) -> Workload {
    Workload::new(name).label("app", "lb")
}

fn call_healthy(ns: &Namespace, adapter: &str, pod: &Pod) {
    let target = json!({"address": pod.ip(), "port": workload::PORT, "state": "healthy"});
    let listing = json!({"targets": [target]}).to_string();
    let write = [
        "exec",
        "-i",
        "-n",
        &ns.name,
        adapter,
        "--",
        "tee",
        "/tmp/www/web",
    ];
    eventually(
        "the listing",
        || kubectl_with_input(&write, &listing),
        Output::succeeded,
    );
}

#[test]
fn each_pod_of_a_headless_service_is_an_instance() {
    let lab = Lab::without_readygate();
    let _dns = lab.start_dns();
    let manifests = readygate(&["manifests", "--image", &install::image()]).ok();
    for mut object in serde_saphyr::from_multiple::<Value>(&manifests.stdout).unwrap() {
        if object["kind"] == "Deployment" {
            object["spec"]["replicas"] = json!(1);
            // What the kubelet gives a pod where there is cluster DNS.
            let pod = &mut object["spec"]["template"]["spec"];
            pod["dnsPolicy"] = json!("None");
            pod["dnsConfig"] = json!({
                "nameservers": [NODE_IP], "options": [{"name": "ndots", "value": "5"}],
                "searches": ["readygate.svc.cluster.local", "svc.cluster.local", "cluster.local"],
            });
        }
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("");
        api::apply(namespace, &object);
    }
    let ns = lab.namespace("headless");
    let mut headless = service("lb", &[]);
    headless["spec"]["clusterIP"] = json!("None");
    ns.apply(&headless);
    ns.apply(&adapter("first").pod());
    lab.scale_readygate(1);
    let url = format!("dns+http://lb.{}.svc:{}/{{pool}}", ns.name, workload::PORT);
    let balancer = ns.balancer(json!({"http": {"urls": [url]}}));
    wait_for_reachable(&balancer, "True", &["1 of 1 instances"]);
    ns.apply(&adapter("second").pod());
    wait_for_reachable(&balancer, "True", &["2 of 2 instances"]);

    ns.apply(&service("web", &[("balancer", &balancer), ("pool", "web")]));
    let pod = ns.run_pod(&Workload::new("web"));
    call_healthy(&ns, "first", &pod);
    let holdout = format!("({})", ns.pod("second").ip().unwrap());
    assert!(
        !ns.wait_for_words("web", "web", "Misconfigured", &holdout)
            .open
    );

    ns.delete("pods", "second");
    ns.wait_for_gate("web", "web", "Healthy");
    wait_for_reachable(&balancer, "True", &["1 of 1 instances"]);
}
