//! A cluster's upgrade, and a node that is slow to hear of a rollout.

use super::workers::*;
use crate::support::*;

#[test]
fn draining_each_node_in_turn_loses_nothing() {
    let lab = Lab::exclusive();
    let _workers = Workers(&lab);
    let ns = lab.namespace("upgrade");
    let apps = [
        ("one", 1),
        ("one-budget", 1),
        ("three", 3),
        ("three-budget", 3),
    ];
    let pools = apps.map(|(app, _)| ns.pool(app));
    let haproxy = Haproxy::start(&pools.each_ref().map(String::as_str));
    let balancer = ns.balancer(haproxy.spec("Register"));
    for (app, replicas) in apps {
        ns.apply(&service(app, &[("balancer", &balancer), ("drain", "auto")]));
        ns.deploy(&slow(app).replicas(replicas));
        if app.ends_with("budget") {
            let selector = format!("--selector=app={app}");
            ns.kubectl(&["create", "pdb", app, &selector, "--max-unavailable=1"])
                .ok();
        }
    }
    let at_rest = || apps.map(|(app, count)| ns.wait_for_ready(&format!("app={app}"), count));
    let (old, first_leader) = (at_rest().concat(), leader());
    let loads =
        apps.map(|(app, _)| [haproxy.frontend(&ns.pool(app)), ns.cluster_ip(app)].map(Load::start));

    for worker in WORKERS {
        kubectl(&["drain", worker, "--delete-emptydir-data", "--timeout=4m"]).ok();
        kubectl(&["uncordon", worker]).ok();
        at_rest();
    }
    assert!(at_rest().concat().iter().all(|pod| !pod.is_among(&old)));
    assert_ne!(leader().uid(), first_leader.uid());
    for ((app, replicas), loads) in apps.into_iter().zip(loads) {
        for (path, load) in ["HAProxy", "the ClusterIP"].into_iter().zip(loads) {
            println!("{app} through {path}: {} requests", load.tally().sent);
            assert!(load.assert_none_lost().answered_by.len() >= 2 * replicas);
        }
    }
}

#[test]
fn a_kube_proxy_that_is_35_s_late_loses_nothing() {
    let lab = Lab::exclusive();
    let workers = Workers(&lab);
    let ns = lab.namespace("late-proxy");
    let mut web = service("web", &[("drain", "auto")]);
    web["spec"]["type"] = json!("NodePort");
    let late = address("worker-3", &ns.apply(&web)["spec"]["ports"][0]["nodePort"]);
    place(&ns, &["worker-1", "worker-2"]);
    ns.deploy(&placed(&ns, Workload::new("web").probed()));
    let old = ns.wait_for_ready("app=web", 1);
    wait_until("kube-proxy", || http::get(late, "/").is_ok());
    let load = Load::start(late);

    workers.order("worker-3", "stop-proxy");
    ns.restart("deployments", "web");
    ns.wait_for_pod(old[0].name(), "its end to begin", Pod::is_terminating);
    stays("only the old pod answers", seconds(35), || {
        load.tally().answered_by.len() == 1
    });
    workers.order("worker-3", "start-proxy");
    ns.wait_for_replacements("app=web", &old);
    assert_eq!(load.assert_none_lost().answered_by.len(), 2);
}
