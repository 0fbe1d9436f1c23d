//! readygate's own pods are replaced while it is needed.

use jiff::Timestamp;

use crate::support::faults::*;
use crate::support::watch::Watch;
use crate::support::*;

#[test]
fn no_pod_misses_its_gate_while_readygate_is_upgraded() {
    let lab = Lab::exclusive();
    let ns = lab.namespace("upgrade");
    let haproxy = Haproxy::start(&[&ns.pool("web")]);
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "5s");
    let before = install::pods();
    assert_eq!(before.len(), 2);
    let own_pods = Watch::start("readygate", "pods");

    while_creating_pods(&ns, || {
        install::apply_manifests(&["--image", &install::image()]);
        kubectl(&[
            "rollout",
            "restart",
            "-n",
            "readygate",
            "deployment/readygate",
        ])
        .ok();
        let old = begin_rollout(&ns);
        eventually("readygate's new pods", install::pods, |pods| {
            pods.len() == 2
                && pods
                    .iter()
                    .all(|pod| pod.is_ready() && !pod.is_among(&before))
        });
        finish_rollout(&ns, &old);
    });
    load.assert_none_lost();

    // Here the API server hears of a leaving replica at once. Elsewhere it needs the delay.
    let second = |time: &Value| {
        time.as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
            .as_second()
    };
    for pod in &before {
        let mut changes = own_pods
            .changes()
            .into_iter()
            .map(|change| Pod(change.object))
            .filter(|seen| seen.uid() == pod.uid() && seen.is_terminating());
        let asked = &changes.next().unwrap().0["metadata"];
        let asked = second(&asked["deletionTimestamp"])
            - asked["deletionGracePeriodSeconds"].as_i64().unwrap();
        let ended = &changes.next_back().unwrap().0["status"]["containerStatuses"][0]["state"]["terminated"];
        assert_eq!(ended["exitCode"], 0, "{ended}");
        assert!(second(&ended["finishedAt"]) - asked >= 5, "{ended}");
    }
}
