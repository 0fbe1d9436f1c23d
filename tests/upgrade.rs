//! readygate's own pods are replaced while it is needed.

use crate::support::faults::*;
use crate::support::*;

#[test]
fn no_pod_misses_its_gate_while_readygate_is_upgraded() {
    let lab = Lab::exclusive();
    let ns = lab.namespace("upgrade");
    let haproxy = Haproxy::start(&[&ns.pool("web")]);
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "5s");
    let before = install::pods();
    assert_eq!(before.len(), 2);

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
        let is_new = |pod: &Pod| before.iter().all(|old| old.uid() != pod.uid());
        eventually("readygate's new pods", install::pods, |pods| {
            pods.len() == 2 && pods.iter().all(|pod| pod.is_ready() && is_new(pod))
        });
        finish_rollout(&ns, &old);
    });
    load.assert_none_lost();
}
