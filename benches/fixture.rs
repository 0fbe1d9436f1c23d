//! The cluster's contents, all made from the pod in `review.json`, which a real API server sent.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use serde_json::{Value, json};

pub const REVIEW: &str = include_str!("review.json");
/// The review's namespace, and the Service that selects its pod.
pub const NAMESPACE: &str = "shop";
pub const CHECKOUT: &str = "checkout";
pub const BALANCER: &str = "edge";
pub const PODS_ON_A_NODE: usize = 100;

const NAME: &str = "app.kubernetes.io/name";
const TIME: &str = "2026-01-01T00:00:00Z";

static POD: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str::<Value>(REVIEW).unwrap()["request"]["object"].take());

pub fn gate(service: &str) -> String {
    format!("service.readygate.io/{service}")
}

pub fn service_name(number: usize) -> String {
    format!("service-{number}")
}

pub fn pod_name(number: usize) -> String {
    format!("checkout-d775d8848-{number:06}")
}

pub fn node_name(number: usize) -> String {
    format!("worker-{number}.eu-west-1.compute.example.test")
}

pub fn address(pod: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 128, 0, 1).to_bits() + pod as u32)
}

pub fn namespace(enabled: bool) -> Value {
    let inject = if enabled { "enabled" } else { "disabled" };
    json!({
        "apiVersion": "v1", "kind": "Namespace",
        "metadata": {"name": NAMESPACE, "labels": {"readygate.io/inject": inject}},
    })
}

pub fn balancer(mut spec: Value) -> Value {
    spec["allow"] = json!([{"namespaces": [NAMESPACE], "pools": ["*"]}]);
    json!({
        "apiVersion": "readygate.io/v1alpha1", "kind": "Balancer",
        "metadata": {"name": BALANCER}, "spec": spec,
    })
}

/// Half of every selector matches every pod, so no index can tell them apart by that half.
pub fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {
            "name": name, "namespace": NAMESPACE,
            "annotations": {"readygate.io/balancer": BALANCER},
        },
        "spec": {
            "selector": {NAME: name, "app.kubernetes.io/part-of": NAMESPACE},
            "ports": [{"name": "http", "port": 80, "targetPort": "http"}],
        },
    })
}

pub fn node(number: usize) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": node_name(number)},
        "spec": {"unschedulable": true},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// The review's pod, as the webhook and the scheduler leave it.
pub fn pod(number: usize, service: &str) -> Value {
    let mut pod = POD.clone();
    pod["metadata"]["name"] = json!(pod_name(number));
    pod["metadata"]["labels"][NAME] = json!(service);
    pod["spec"]["nodeName"] = json!(node_name(number / PODS_ON_A_NODE));
    pod["spec"]["readinessGates"] = json!([{"conditionType": gate(service)}]);
    pod["spec"]["terminationGracePeriodSeconds"] = json!(45);
    for container in pod["spec"]["containers"].as_array_mut().unwrap() {
        container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 15}}});
    }
    pod
}

/// What a kubelet and readygate report of a pod that serves.
pub fn status(number: usize, service: &str) -> Value {
    let holds = |name| json!({"type": name, "status": "True", "lastTransitionTime": TIME});
    let running = |container: &Value| {
        let (name, image) = (&container["name"], container["image"].as_str().unwrap());
        json!({
            "name": name, "image": image, "imageID": format!("{image}@sha256:{:064}", 0),
            "containerID": format!("containerd://{number:064}"),
            "ready": true, "started": true, "restartCount": 0,
            "state": {"running": {"startedAt": TIME}},
        })
    };
    let containers = POD["spec"]["containers"].as_array().unwrap();
    json!({
        "phase": "Running", "startTime": TIME, "hostIP": "10.0.0.1",
        "podIP": address(number), "podIPs": [{"ip": address(number)}],
        "conditions": [
            holds("PodReadyToStartContainers"), holds("Initialized"), holds("Ready"),
            holds("ContainersReady"), holds("PodScheduled"), condition(service, true),
        ],
        "containerStatuses": containers.iter().map(running).collect::<Value>(),
    })
}

pub fn condition(service: &str, open: bool) -> Value {
    let (status, reason) = if open {
        ("True", "Healthy")
    } else {
        ("False", "Unhealthy")
    };
    json!({
        "type": gate(service), "status": status, "reason": reason, "lastTransitionTime": TIME,
        "message": format!("pool {NAMESPACE}_{service} of Balancer {BALANCER} says so"),
    })
}
