//! Rolling updates under load, behind a real HAProxy.

use std::net::SocketAddr;

use crate::support::load::Tally;
use crate::support::registrar::with_registrar;
use crate::support::targets::WebPool;
use crate::support::*;

const REPLICAS: usize = 2;

fn web() -> Workload {
    Workload::new("web").replicas(REPLICAS).probed()
}

/// Rolls the Deployment three times under load, and checks that the load met each generation.
fn roll_three_times(ns: &Namespace, haproxy: &Haproxy) -> Tally {
    roll_three_times_under(ns, haproxy, Load::start)
}

fn roll_three_times_under(
    ns: &Namespace,
    haproxy: &Haproxy,
    load: fn(SocketAddr) -> Load,
) -> Tally {
    let pool = ns.pool("web");
    haproxy.wait_until_up(&pool, &ns.wait_for_ready("app=web", REPLICAS));

    // All at once, so that no old pod covers for a new one that turned Ready too early.
    let strategy = json!({"rollingUpdate": {"maxSurge": "100%"}});
    ns.patch(
        "deployments",
        "web",
        json!({"spec": {"strategy": strategy}}),
    );

    let load = load(haproxy.frontend(&pool));
    for _ in 0..3 {
        ns.roll("deployments", "web");
        let pods = ns.pods("app=web");
        eventually(
            "answers from the new pods",
            || load.tally().answered_by,
            |names| pods.iter().all(|pod| names.contains(pod.name())),
        );
    }
    load.stop()
}

#[test]
fn three_rollouts_lose_nothing_when_readygate_registers_the_pods() {
    let lab = Lab::shared();
    let ns = lab.namespace("register");
    let mut pool = WebPool::with_service(&ns, "4s");
    // Slower to rise than a pod is to turn Ready, even on a busy machine.
    pool.haproxy.server_options = "check inter 500ms rise 10 fall 3";
    ns.balancer(pool.haproxy.spec("Register"));
    ns.deploy(&web());

    assert_eq!(roll_three_times(&ns, &pool.haproxy).lost, []);
    let pods = ns.pods("app=web");
    assert!(
        pods.iter()
            .all(|pod| pod.gate("web").unwrap().reason == "Healthy"),
        "{pods:#?}"
    );
    pool.wait_for_exactly(&pods);
}

#[test]
fn three_rollouts_lose_nothing_behind_a_late_registrar() {
    let lab = Lab::shared();
    let ns = lab.namespace("observe");
    let haproxy = Haproxy::start(&[&ns.pool("web")]);
    let balancer = ns.balancer(haproxy.spec("Observe"));
    ns.apply(&service("web", &[("balancer", &balancer), ("drain", "5s")]));
    ns.deploy(&web());

    let tally = with_registrar(&ns, &haproxy, "web", seconds(1), || {
        roll_three_times(&ns, &haproxy)
    });
    assert_eq!(tally.lost, []);
}

#[test]
fn three_rollouts_lose_nothing_with_auto() {
    let lab = Lab::shared();
    let ns = lab.namespace("auto");
    let pool = WebPool::with_service(&ns, "auto");
    ns.deploy(&web());
    let load = |address| Load::start(address).with_slow_requests(address, 6, seconds(1));
    assert_eq!(roll_three_times_under(&ns, &pool.haproxy, load).lost, []);
    assert_eq!(ns.events("DrainTooShort"), [Value::Null; 0]);
}

fn behind_a_very_late_registrar(drain: &str, test: impl FnOnce(&Namespace, &Haproxy)) {
    let lab = Lab::shared();
    let ns = lab.namespace("very-late");
    let haproxy = Haproxy::start(&[&ns.pool("web")]);
    let balancer = ns.balancer(haproxy.spec("Observe"));
    ns.apply(&service(
        "web",
        &[("balancer", &balancer), ("drain", drain)],
    ));
    ns.deploy(&web());
    with_registrar(&ns, &haproxy, "web", seconds(20), || test(&ns, &haproxy));
}

#[test]
fn auto_outlasts_a_registrar_that_is_20_s_late() {
    behind_a_very_late_registrar("auto", |ns, haproxy| {
        assert_eq!(roll_three_times(ns, haproxy).lost, []);
    });
}

#[test]
fn a_fixed_drain_does_not_and_says_so() {
    behind_a_very_late_registrar("15s", |ns, haproxy| {
        let pod = ns.wait_for_ready("app=web", REPLICAS).remove(0);
        let load = Load::start(haproxy.frontend(&ns.pool("web")));
        ns.delete("pods", pod.name());
        for object in [pod.name(), "web"] {
            ns.wait_for_warning(object, "DrainTooShort", "still sends to");
        }
        wait_until("a lost request", || !load.tally().lost.is_empty());
    });
}

#[test]
fn three_rollouts_lose_requests_without_readygate() {
    let lab = Lab::without_readygate();
    let ns = lab.namespace("unprotected");
    let haproxy = Haproxy::start(&[&ns.pool("web")]);
    ns.apply(&service("web", &[("balancer", "edge"), ("drain", "5s")]));
    ns.apply(&web().deployment());

    let tally = with_registrar(&ns, &haproxy, "web", seconds(1), || {
        roll_three_times(&ns, &haproxy)
    });
    assert!(!tally.lost.is_empty(), "none of {} was lost", tally.sent);
}

#[test]
fn a_pod_that_is_never_healthy_holds_its_rollout_and_says_why() {
    let lab = Lab::shared();
    let ns = lab.namespace("held");
    let pool = WebPool::with_service(&ns, "4s");
    ns.deploy(&web());
    let old = ns.wait_for_ready("app=web", REPLICAS);

    let load = pool.load();
    ns.apply(&web().unhealthy().label("version", "broken").deployment());
    let new = wait_for("a new pod", || ns.pods("version=broken").pop());
    // The first check may come before the server listens.
    let gate = ns.wait_for_words(new.name(), "web", "Unhealthy", "404");
    assert!(!gate.open && gate.message.contains(&pool.name), "{gate:?}");

    let describe = || ns.kubectl(&["describe", "pod", new.name()]).ok().stdout;
    let says_why = |line: &str| {
        ["Unhealthy", &pool.name, "404"]
            .iter()
            .all(|word| line.contains(word))
    };
    eventually("the cause", describe, |text| text.lines().any(says_why));

    let new = ns.pod(new.name());
    assert!(new.containers_are_ready() && !new.is_ready(), "{new:?}");
    assert!(
        old.iter()
            .map(|pod| ns.pod(pod.name()))
            .all(|pod| pod.is_ready() && !pod.is_terminating())
    );
    assert_eq!(
        load.assert_none_lost().answered_by,
        old.iter().map(|pod| pod.name().to_owned()).collect()
    );
}
