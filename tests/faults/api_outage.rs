//! The API server goes away, and comes back with a history that a watch cannot resume.

use crate::support::faults::*;
use crate::support::*;

#[test]
fn deletions_that_a_watch_missed_are_found_after_the_api_server_restarts() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let (to_api, kubeconfig) = outside.relayed();
    let mut replica = outside.start_with(|serve| serve.env("KUBECONFIG", kubeconfig));
    let ns = lab.namespace("outage");
    let pool = ns.pool("web");
    let haproxy = Haproxy::start(&[&ns.pool("doomed"), &pool]);
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "4s");
    let serving = ns.pods("workload=web");
    ns.apply(&service(
        "doomed",
        &[("balancer", &ns.name), ("drain", "none")],
    ));
    ns.run_pod(&Workload::new("doomed").unhealthy());
    let sick = ns.run_pod(&Workload::new("sick").label("app", "web").unhealthy());
    wait_until("the sick pod's target", || {
        haproxy.status(&pool, sick.address()).is_some()
    });
    ns.wait_for_gate("doomed", "doomed", "Unhealthy");

    to_api.cut();
    ns.kubectl(&["delete", "pod/sick", "service/doomed", "--force"])
        .ok();
    // A restarted API server remembers no change from before, so the deletions are in no stream.
    lab.restart_api_server();
    to_api.take_sent();
    to_api.restore();

    ns.wait_for_gate("doomed", "doomed", "Released");
    haproxy.wait_for_members(&pool, &addresses(&serving));
    haproxy.wait_for_members(&ns.pool("doomed"), &[]);
    let sent = to_api.take_sent();
    for resource in ["pods", "services"] {
        let lists = |line: &str| {
            line.contains(&format!("GET /api/v1/{resource}?")) && !line.contains("watch=")
        };
        assert!(sent.lines().any(lists), "{resource} were not listed again");
    }

    finish_rollout(&ns, &begin_rollout(&ns));
    load.assert_none_lost();
    assert!(replica.process.is_running());
}
