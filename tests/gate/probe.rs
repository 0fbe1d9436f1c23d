//! The built-in `probe` balancer.

use crate::support::*;

#[test]
fn a_pod_that_accepts_connections_opens() {
    let lab = Lab::shared();
    let ns = lab.namespace("probe");
    ns.apply(&service("web", &[("balancer", "probe")]));
    let pod = ns.run_pod(&Workload::new("web"));
    assert_eq!(pod.gates(), ["service.readygate.io/web"]);
    assert!(ns.wait_for_gate("web", "web", "Healthy").open);
    ns.wait_for_pod("web", "Ready", Pod::is_ready);
}

#[test]
fn a_wrong_target_port_holds_the_pod_until_it_is_corrected() {
    let lab = Lab::shared();
    let ns = lab.namespace("probe-port");
    let with_target_port = |port: Value| {
        let mut service = service("web", &[("balancer", "probe")]);
        service["spec"]["ports"][0]["targetPort"] = port;
        ns.apply(&service)
    };
    with_target_port(json!(9999));
    ns.run_pod(&Workload::new("web"));
    let gate = ns.wait_for_gate("web", "web", "Unhealthy");
    assert!(
        !gate.open && gate.message.contains("9999") && gate.message.contains("refused"),
        "{gate:?}"
    );

    with_target_port(json!("http"));
    ns.wait_for_gate("web", "web", "Healthy");
}

#[test]
fn a_probe_path_must_answer_with_success() {
    let lab = Lab::shared();
    let ns = lab.namespace("probe-path");
    ns.apply(&service(
        "web",
        &[("balancer", "probe"), ("probe-path", "/health")],
    ));
    let pod = ns.run_pod(&Workload::new("web").unhealthy().probed());
    let gate = ns.wait_for_gate("web", "web", "Unhealthy");
    assert!(
        gate.message.contains("/health") && gate.message.contains("404"),
        "{gate:?}"
    );

    pod.set("health", true);
    ns.wait_for_gate("web", "web", "Healthy");
}

#[test]
fn a_port_that_nothing_listens_on_can_be_left_out() {
    let lab = Lab::shared();
    let ns = lab.namespace("probe-ports");
    let mut web = service("web", &[("balancer", "probe")]);
    let ports = web["spec"]["ports"].as_array_mut().unwrap();
    ports.push(json!({"name": "debug", "port": 9999}));
    ns.apply(&web);
    ns.run_pod(&Workload::new("web"));
    ns.wait_for_words("web", "web", "Unhealthy", ":9999");

    ns.annotate("services", "web", "probe-ports", Some("htp"));
    ns.wait_for_words("web", "web", "Misconfigured", "no such TCP port");
    ns.annotate("services", "web", "probe-ports", Some("http"));
    ns.wait_for_gate("web", "web", "Healthy");
}
