//! Nodes that die with readygate's replicas on them.

use std::time::Instant;

use super::workers::*;
use crate::support::faults::while_creating_pods;
use crate::support::pod::are_ready;
use crate::support::targets::WebPool;
use crate::support::*;

#[test]
fn a_dead_leader_gets_no_reviews_and_its_nodes_reboot_loses_nothing() {
    let lab = Lab::exclusive();
    let workers = Workers(&lab);
    let ns = lab.namespace("reboot");
    let pool = WebPool::with_service(&ns, "auto");
    let old = leader();
    let dead = node_of(&old);
    let alive = WORKERS.into_iter().find(|it| *it != dead).unwrap();
    let [survivor, _] = [("survivor", alive), ("victim", dead)].map(|(name, node)| {
        ns.run_pod(&slow(name).label("app", "web").spec("nodeName", json!(node)))
    });
    ns.wait_for_ready("app=web", 2);

    let (replicas, died) = (
        watch::Watch::start(install::NAMESPACE, "pods"),
        Instant::now(),
    );
    workers.order(dead, "kill");
    let marked = replicas.first_pod("the old leader to be marked", |pod| {
        let ready = pod.condition("Ready");
        pod.uid() == old.uid() && ready.is_some_and(|it| it.reason == "LeaderUnreachable")
    });
    println!("the old leader was unready after {:?}", marked - died);
    ns.wait_for_gates(&Workload::new("next").label("app", "web"), 1);
    while_creating_pods(&ns, || {});

    pool.wait_for_exactly([&survivor]);
    ns.wait_for_pod("victim", "to be unready", |pod| !pod.is_ready());
    let load = pool.load();
    workers.order(dead, "revive");
    wait_until("both pods to answer", || {
        load.tally().answered_by.len() == 2
    });
    load.assert_none_lost();
}

#[test]
fn replicas_that_share_a_lost_node_are_soon_replaced() {
    let lab = Lab::exclusive();
    let workers = Workers(&lab);
    let ns = lab.namespace("packed");
    ns.apply(&service("web", &[("balancer", "probe")]));
    let required = json!({"metadata": {"labels": {"readygate.io/inject": "required"}}});
    api::patch("", "namespaces", &ns.name, &required);
    kubectl(&["cordon", "worker-2", "worker-3"]).ok();
    api::delete_all(install::NAMESPACE, "pods", 1);
    eventually("both replicas on one node", install::pods, |pods| {
        are_ready(pods, 2) && pods.iter().all(|pod| node_of(pod) == "worker-1")
    });
    kubectl(&["uncordon", "worker-2", "worker-3"]).ok();
    let pod = Workload::new("web").unscheduled().pod().to_string();
    let create = || {
        let arguments = ["create", "-n", &ns.name, "--dry-run=server", "-f", "-"];
        process::kubectl_with_input(&arguments, &pod)
    };
    eventually("a pod to be admitted", create, Output::succeeded);

    let lost = Instant::now();
    workers.order("worker-1", "cut");
    let refusal = create();
    assert!(refusal.stderr.contains("calling webhook"), "{refusal:?}");
    wait_until("the node to be tainted", || !takes_pods("worker-1"));
    // By default Kubernetes would wait 300 s from here, far longer than these waits do.
    eventually("a replica elsewhere", install::pods, |pods| {
        (pods.iter()).any(|pod| pod.is_ready() && node_of(pod) != "worker-1")
    });
    eventually("a pod to be admitted", create, Output::succeeded);
    println!("no pod was admitted for {:?}", lost.elapsed());
}
