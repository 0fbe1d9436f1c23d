//! A Service whose selector moves from one set of pods to another.

use crate::support::targets::WebPool;
use crate::support::*;

#[test]
fn switching_the_selector_loses_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("switch");
    let pool = WebPool::without_service(&ns);
    let select = |colour: &str| {
        let mut service = service("web", &[("balancer", &ns.name)]);
        service["spec"]["selector"] = json!({"app": colour});
        ns.apply(&service)
    };
    select("blue");
    ns.deploy(&Workload::new("blue").replicas(2));
    ns.apply(
        &Workload::new("green")
            .replicas(2)
            .probed()
            .unhealthy()
            .deployment(),
    );
    let (blue, green) = (
        ns.wait_for_ready("app=blue", 2),
        ns.wait_for_ready("app=green", 2),
    );
    let load = pool.load();

    select("green");
    wait_until("green to be registered", || {
        green.iter().all(|pod| pool.status(pod).is_some())
    });
    stays("blue serves while green is unhealthy", seconds(3), || {
        blue.iter().all(|pod| pool.is_up(pod))
    });

    for pod in &green {
        pod.set("health", true);
    }
    pool.wait_for_exactly(&green);
    assert_eq!(load.assert_none_lost().answered_by.len(), 4);
}
