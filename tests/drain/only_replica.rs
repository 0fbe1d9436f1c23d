//! A Service with one pod, which is evicted or falters.

use std::time::Instant;

use crate::support::drain::{AS_THE_SLEEP, Vigil};
use crate::support::targets::WebPool;
use crate::support::*;

#[test]
fn an_evicted_only_replica_serves_until_the_next_is_healthy() {
    let lab = Lab::shared();
    let ns = lab.namespace("last");
    let pool = WebPool::with_service(&ns, "10m");
    ns.deploy(&Workload::new("web"));
    let old = ns.wait_for_ready("app=web", 1).remove(0);
    let load = pool.load();

    assert_eq!(ns.evict(old.name(), "").status, 201);
    let new = wait_for("a Ready replacement", || {
        let mut pods = ns.pods("app=web").into_iter();
        pods.find(|pod| pod.uid() != old.uid() && pod.is_ready())
    });
    pool.wait_for_exactly([&new]);
    assert!(old.serves("/"), "it left only when its drain ended");
    assert_eq!(load.assert_none_lost().answered_by.len(), 2);
}

#[test]
fn an_only_replica_that_is_ready_again_has_traffic_within_a_second() {
    let lab = Lab::shared();
    let ns = lab.namespace("falter");
    let mut pool = WebPool::with_service(&ns, "none");
    pool.haproxy.server_options = "check inter 2s rise 3 fall 3";
    ns.balancer(pool.haproxy.spec("Register"));
    ns.run_pod(&Workload::new("web").probed());
    let pod = ns.wait_for_pod("web", "Ready", Pod::is_ready);

    pod.set("ready", false);
    ns.wait_for_pod("web", "not Ready", |pod| !pod.is_ready());
    pool.wait_for_exactly([]);
    let (watch, started, load) = (ns.watch("pods"), Instant::now(), pool.load());
    pod.set("ready", true);
    let ready = watch.first_pod("Ready again", Pod::is_ready) - started;
    wait_until("an answer", || !load.tally().answered_by.is_empty());

    let last_lost = load.stop().lost.into_iter().map(|(at, _)| at).max();
    let late = last_lost.unwrap().saturating_sub(ready);
    assert!(late < seconds(1), "503 until {late:?} after it was Ready");
}

#[test]
fn with_auto_it_serves_however_slow_its_replacement_and_scaling_to_zero_waits_only_as_the_sleep() {
    let lab = Lab::shared();
    let ns = lab.namespace("slow-next");
    let pool = WebPool::with_service(&ns, "auto");
    ns.deploy(&Workload::new("web").unready());
    let next_pod = |old: &[Pod]| {
        let is_next = |pod: &Pod| !pod.is_among(old) && pod.ip().is_some();
        wait_for("a new pod", || ns.pods("app=web").into_iter().find(is_next))
    };
    next_pod(&[]).set("ready", true);
    let old = ns.wait_for_ready("app=web", 1);
    let loads = [pool.load(), Load::start(ns.cluster_ip("web"))];

    assert_eq!(ns.evict(old[0].name(), "").status, 201);
    ns.wait_for_hold(old[0].name(), "LastTarget", "last serving pod");
    let new = next_pod(&old);
    stays("the old pod serves", seconds(25), || old[0].serves("/"));
    new.set("ready", true);
    ns.wait_for_replacements("app=web", &old);
    for load in loads {
        assert_eq!(load.assert_none_lost().answered_by.len(), 2);
    }

    let took = Vigil::over(&new).after(|| {
        ns.patch("deployments", "web", json!({"spec": {"replicas": 0}}));
    });
    assert!(AS_THE_SLEEP.contains(&took), "{took:?}");
}
