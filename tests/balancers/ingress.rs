//! Gates behind a real Traefik and a real Envoy, set up as `docs/examples/` shows.

use crate::support::ingress::{Envoy, Traefik};
use crate::support::targets::wait_for_reachable;
use crate::support::*;

const HOST: &str = "www.example.com";
/// Well beyond the two seconds for which Traefik may put off a change, as the machine may be busy.
const SHORT_DRAIN: (&str, &str) = ("drain: 15s", "drain: 8s");

fn route_through(ns: &Namespace, traefiks: &[&Traefik], more: &[(&str, &str)]) {
    let urls: Vec<_> = traefiks.iter().map(|traefik| traefik.url()).collect();
    let urls = json!(urls).to_string();
    let lab = [
        (r#"["dns+http://traefik-api.traefik.svc:8080"]"#, &*urls),
        SHORT_DRAIN,
    ];
    ns.apply_example("traefik.yaml", &[&lab, more].concat());
}

/// Without a readiness probe, Traefik would load a pod before its server listens.
fn member(name: &str) -> Workload {
    Workload::new(name).label("app", "web").probed()
}

#[test]
fn three_rollouts_behind_traefik_lose_nothing() {
    roll_behind_traefik(&[]);
}

#[test]
fn nor_do_they_behind_traefik_with_auto() {
    roll_behind_traefik(&[(SHORT_DRAIN.1, "drain: auto")]);
}

fn roll_behind_traefik(changes: &[(&str, &str)]) {
    let lab = Lab::shared();
    let ns = lab.namespace("traefik");
    let mut traefik = Traefik::new(&ns);
    traefik.start("1s");
    route_through(&ns, &[&traefik], changes);
    ns.deploy(&member("web").replicas(2));
    ns.wait_for_ready("app=web", 2);

    wait_for_reachable(&ns.name, "True", &[]);

    let load = Load::start_for_host(traefik.web, HOST);
    for _ in 0..3 {
        ns.roll("deployments", "web");
        for pod in ns.pods("app=web") {
            assert_eq!(pod.gate("web").unwrap().reason, "Healthy");
        }
    }
    assert_eq!(load.assert_none_lost().answered_by.len(), 8);
}

#[test]
fn while_traefik_is_stopped_new_pods_stay_closed_and_say_why() {
    let lab = Lab::shared();
    let ns = lab.namespace("traefik");
    let mut traefik = Traefik::new(&ns);
    traefik.start("1s");
    route_through(&ns, &[&traefik], &[]);
    ns.run_pod(&member("old"));
    ns.wait_for_gate("old", "web", "Healthy");
    ns.wait_for_pod("old", "Ready", Pod::is_ready);

    traefik.stop();
    ns.run_pod(&member("new"));
    let gate = ns.wait_for_gate("new", "web", "BalancerUnreachable");
    assert!(gate.message.contains(&traefik.url()), "{gate:?}");
    assert!(gate.message.contains("refused"), "{gate:?}");
    stays("only the old pod is ready", seconds(2), || {
        ns.pod("old").is_ready() && !ns.pod("new").is_ready()
    });

    traefik.start("1s");
    ns.wait_for_gate("new", "web", "Healthy");
}

#[test]
fn a_pod_waits_for_both_traefiks() {
    let lab = Lab::shared();
    let ns = lab.namespace("traefik");
    let (mut quick, mut late) = (Traefik::new(&ns), Traefik::new(&ns));
    quick.start("1s");
    route_through(&ns, &[&quick, &late], &[]);
    let first = ns.run_pod(&member("first"));
    wait_until("the first pod", || quick.has(first.address()));
    // It loads what is there now, and then nothing for an hour.
    late.start("1h");
    ns.wait_for_gate("first", "web", "Healthy");

    let second = ns.run_pod(&member("second"));
    wait_until("the second pod", || quick.has(second.address()));
    ns.wait_for_pod("second", "the late Traefik to be named", |pod| {
        let gate = pod.gate("web");
        gate.is_some_and(|gate| {
            gate.reason == "NotRegistered" && gate.message.contains(&late.url())
        })
    });
    stays("closed", seconds(2), || !ns.pod("second").is_ready());

    late.start("1s");
    ns.wait_for_gate("second", "web", "Healthy");
    assert!(late.has(second.address()));
}

#[test]
fn without_early_endpoints_the_gate_points_to_them() {
    let lab = Lab::shared();
    let ns = lab.namespace("traefik");
    let mut traefik = Traefik::new(&ns);
    traefik.start("1s");
    let direct = [
        ("{name: web-early, port", "{name: web, port"),
        ("shop-web-early-80", "shop-web-80"),
    ];
    route_through(&ns, &[&traefik], &direct);
    let points_to_them = |reason: &str| {
        let gate = ns.wait_for_gate("gated", "web", reason);
        assert!(gate.message.contains("early endpoints"), "{gate:?}");
        assert!(gate.message.contains("readygate.io/targets-of"), "{gate:?}");
    };

    // With no ready pod at all, Traefik does not even have the service.
    ns.run_pod(&member("gated"));
    points_to_them("Misconfigured");
    ns.apply(&member("old").label("readygate.io/inject", "disabled").pod());
    points_to_them("NotRegistered");
}

fn behind_envoy(ns: &Namespace, drain: &str) -> Envoy {
    let envoy = Envoy::start(ns, "web-early");
    let url = format!("http://{}", envoy.admin);
    let lab = [
        ("dns+http://envoy-admin.envoy.svc:9901", &*url),
        (SHORT_DRAIN.0, drain),
    ];
    ns.apply_example("envoy.yaml", &lab);
    envoy
}

#[test]
fn a_pod_opens_only_after_envoys_own_check_passes() {
    let lab = Lab::shared();
    let ns = lab.namespace("envoy");
    let envoy = behind_envoy(&ns, SHORT_DRAIN.1);
    let pod = ns.run_pod(&member("web").unhealthy());

    let gate = ns.wait_for_gate("web", "web", "Unhealthy");
    assert!(gate.message.contains("failed_active_health_check"));
    wait_until("three failed checks", || {
        envoy.counter("health_check.failure") >= 3
    });
    assert!(!ns.pod("web").gate("web").unwrap().open);

    pod.set("health", true);
    ns.wait_for_gate("web", "web", "Healthy");
    assert!(envoy.counter("health_check.success") >= 1);
    assert_eq!(http::get(envoy.web, "/").unwrap().body.trim(), "web");
    wait_for_reachable(&ns.name, "True", &[]);
}

#[test]
fn a_rollout_behind_envoy_loses_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("envoy");
    let envoy = behind_envoy(&ns, SHORT_DRAIN.1);
    ns.deploy(&Workload::new("web").replicas(2));
    ns.wait_for_ready("app=web", 2);

    let load = Load::start(envoy.web);
    ns.roll("deployments", "web");
    assert_eq!(load.assert_none_lost().answered_by.len(), 4);
}

#[test]
fn three_rollouts_behind_envoy_lose_nothing_with_auto() {
    let lab = Lab::shared();
    let ns = lab.namespace("envoy");
    let envoy = behind_envoy(&ns, "drain: auto");
    ns.deploy(&Workload::new("web").replicas(2));
    ns.wait_for_ready("app=web", 2);

    let load = Load::start(envoy.web);
    for _ in 0..3 {
        ns.roll("deployments", "web");
    }
    assert_eq!(load.assert_none_lost().answered_by.len(), 8);
}

#[test]
fn envoy_finds_a_cluster_by_its_exact_name() {
    let lab = Lab::shared();
    let ns = lab.namespace("envoy");
    let envoy = Envoy::start(&ns, "none");
    let balancer = ns.balancer(json!({"envoy": {"urls": [format!("http://{}", envoy.admin)]}}));
    let use_pool = |pool| ns.apply(&service("web", &[("balancer", &balancer), ("pool", pool)]));
    use_pool(Envoy::EMPTY_CLUSTER);
    ns.run_pod(&Workload::new("web"));
    let gate = ns.wait_for_gate("web", "web", "NotRegistered");
    assert!(gate.message.contains("early endpoints"), "{gate:?}");

    use_pool(".*");
    let gate = ns.wait_for_gate("web", "web", "Misconfigured");
    assert!(gate.message.contains("no such cluster"), "{gate:?}");
}
