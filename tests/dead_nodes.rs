//! Pods that stop serving without being deleted. The test plays the kubelet of its own Nodes.

use crate::support::targets::WebPool;
use crate::support::*;

fn set_node(ns: &Namespace, name: &str, ready: &str) {
    let node = format!("{}-{name}", ns.name);
    ns.apply_cluster_scoped(&json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "spec": {"unschedulable": true},
    }));
    api::patch_status(
        "",
        "nodes",
        &node,
        &json!({"conditions": [{"type": "Ready", "status": ready}]}),
    );
}

/// A pod with ready containers, on a Node of the same name. The lab has no route to its address.
fn pod_on_own_node(ns: &Namespace, name: &str, ip: &str) -> Pod {
    set_node(ns, name, "True");
    let node = format!("{}-{name}", ns.name);
    ns.apply(
        &Workload::new(name)
            .label("app", "web")
            .spec("nodeName", json!(node))
            .pod(),
    );
    let status = json!({
        "phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}],
        "conditions": [{"type": "ContainersReady", "status": "True"}],
    });
    Pod(api::patch_status(&ns.name, "pods", name, &status))
}

#[test]
fn pods_on_a_dead_node_leave_the_pool_unless_they_are_its_last() {
    let lab = Lab::shared();
    let ns = lab.namespace("nodes");
    let pool = WebPool::with_service(&ns, "none");
    let (a, b) = (
        pod_on_own_node(&ns, "a", "10.244.1.1"),
        pod_on_own_node(&ns, "b", "10.244.1.2"),
    );
    pool.wait_for_exactly([&a, &b]);

    set_node(&ns, "a", "Unknown");
    pool.wait_for_exactly([&b]);
    assert!(ns.pod("a").containers_are_ready());

    set_node(&ns, "b", "False");
    stays("the last pod is in the pool", seconds(3), || pool.holds(&b));

    set_node(&ns, "a", "True");
    pool.wait_for_exactly([&a]);
}

#[test]
fn a_pod_that_fails_without_being_deleted_leaves_the_pool() {
    let lab = Lab::shared();
    let ns = lab.namespace("shutdown");
    let pool = WebPool::with_service(&ns, "none");
    let pod = pod_on_own_node(&ns, "a", "10.244.1.3");
    pool.wait_for_exactly([&pod]);

    // A graceful node shutdown, with the conditions as stale as they can be.
    let status =
        json!({"phase": "Failed", "conditions": [{"type": "DisruptionTarget", "status": "True"}]});
    let failed = Pod(api::patch_status(&ns.name, "pods", "a", &status));
    assert!(failed.containers_are_ready() && !failed.is_terminating());
    pool.wait_for_exactly([]);
}
