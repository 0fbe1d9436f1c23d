//! Pods that stop serving without being deleted. The test plays the kubelet of its own Nodes.

use crate::support::targets::WebPool;
use crate::support::*;

/// A pod with ready containers, on a Node of its own.
fn pod_on_own_node<'a>(ns: &'a Namespace, name: &str, number: u16) -> (Pod, PaperNode<'a>) {
    let node = PaperNode::named(ns, &format!("{}-{name}", ns.name));
    (node.pod("web", name, paper::address(number)), node)
}

#[test]
fn pods_on_a_dead_node_leave_the_pool_unless_they_are_its_last() {
    let lab = Lab::shared();
    let ns = lab.namespace("nodes");
    let pool = WebPool::with_service(&ns, "none");
    let (a, node_a) = pod_on_own_node(&ns, "a", 1);
    let (b, node_b) = pod_on_own_node(&ns, "b", 2);
    pool.wait_for_exactly([&a, &b]);

    node_a.set_ready("Unknown");
    pool.wait_for_exactly([&b]);
    assert!(ns.pod("a").containers_are_ready());

    node_b.set_ready("False");
    stays("the last pod is in the pool", seconds(3), || pool.holds(&b));

    node_a.set_ready("True");
    pool.wait_for_exactly([&a]);
}

#[test]
fn a_pod_that_fails_without_being_deleted_leaves_the_pool() {
    let lab = Lab::shared();
    let ns = lab.namespace("shutdown");
    let pool = WebPool::with_service(&ns, "none");
    let (pod, _) = pod_on_own_node(&ns, "a", 1);
    pool.wait_for_exactly([&pod]);

    // A graceful node shutdown, with the conditions as stale as they can be.
    let status =
        json!({"phase": "Failed", "conditions": [{"type": "DisruptionTarget", "status": "True"}]});
    let failed = Pod(api::patch_status(&ns.name, "pods", "a", &status));
    assert!(failed.containers_are_ready() && !failed.is_terminating());
    pool.wait_for_exactly([]);
}
