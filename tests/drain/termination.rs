//! Every way in which a pod leaves, behind a real HAProxy.

use std::time::Instant;

use crate::support::registrar::with_registrar;
use crate::support::targets::WebPool;
use crate::support::*;

fn apply_budget(ns: &Namespace, min_available: u32, allowed: u32) {
    ns.apply(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"},
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": "web"}}},
    }));
    eventually(
        "the budget's status",
        || ns.get("poddisruptionbudgets", "web").unwrap(),
        |budget| {
            let status = &budget["status"];
            status["desiredHealthy"] == min_available && status["disruptionsAllowed"] == allowed
        },
    );
}

/// Runs a scenario under load from two HAProxys, each with its own Service for the same pods.
/// readygate fills one, whose tally is returned. The other has a late registrar, so only the drain
/// saves its requests.
fn assert_none_lost(
    ns: &Namespace,
    workload: &Workload,
    controller: Value,
    scenario: impl FnOnce(),
) -> load::Tally {
    let pool = WebPool::with_service(ns, "5s");
    let late = Haproxy::start(&[&pool.name]);
    let observer = ns.named_balancer(&format!("{}-late", ns.name), late.spec("Observe"));
    let mut observed = service(
        "late",
        &[
            ("balancer", &observer),
            ("pool", &pool.name),
            ("drain", "5s"),
        ],
    );
    observed["spec"]["selector"] = json!({"app": "web"});
    ns.apply(&observed);
    ns.wait_for_gates(workload, 2);
    ns.apply(&controller);

    with_registrar(ns, &late, "web", seconds(1), || {
        ns.wait_for_ready(
            "app=web",
            controller["spec"]["replicas"].as_u64().unwrap() as usize,
        );
        let loads = [pool.load(), Load::start(late.frontend(&pool.name))];
        scenario();
        pool.wait_for_exactly(&ns.pods("app=web"));
        let [registered, _] = loads.map(Load::assert_none_lost);
        registered
    })
}

#[test]
fn a_scale_down_a_deletion_and_an_eviction_lose_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("leave");
    let web = Workload::new("web").replicas(3);
    let tally = assert_none_lost(&ns, &web, web.deployment(), || {
        ns.kubectl(&["scale", "deployment/web", "--replicas=2"])
            .ok();
        let pods = ns.wait_for_ready("app=web", 2);

        ns.kubectl(&["delete", "pod", pods[0].name(), "--wait=false"])
            .ok();
        let pods = ns.wait_for_ready("app=web", 2);

        apply_budget(&ns, 1, 1);
        assert_eq!(ns.evict(pods[0].name(), "").status, 201);
        ns.wait_for_ready("app=web", 2);
    });
    assert_eq!(tally.answered_by.len(), 5);
}

#[test]
fn a_stateful_set_update_loses_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("stateful");
    let web = Workload::new("web").replicas(2);
    assert_none_lost(&ns, &web, web.stateful_set(), || {
        ns.roll("statefulsets", "web")
    });
}

#[test]
fn a_request_in_flight_completes() {
    let lab = Lab::shared();
    let ns = lab.namespace("in-flight");
    let pool = WebPool::with_service(&ns, "10s");
    let pod = ns.run_pod(&Workload::new("web"));
    ns.wait_for_gate("web", "web", "Healthy");
    // A pool's last target would stay in it.
    let next = ns.run_pod(&Workload::new("next").label("app", "web").unhealthy());

    let request = http::send(
        pool.frontend(),
        "GET",
        "/cgi-bin/slow?6",
        &[],
        b"",
        seconds(30),
    )
    .unwrap();
    wait_until("the request to reach the pod", || {
        pool.haproxy
            .command("show sess")
            .contains(&format!("be={}", pool.name))
    });
    next.set("health", true);
    ns.delete("pods", "web");
    wait_until("the pod to leave the pool", || !pool.holds(&pod));

    let reply = http::receive(request).unwrap();
    assert_eq!((reply.status, reply.body.trim()), (200, "web"));
    pool.wait_for_exactly([&next]);
}

#[test]
fn a_refused_or_dry_run_eviction_changes_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("refused");
    let pool = WebPool::with_service(&ns, "4s");
    ns.run_pod(&Workload::new("web"));
    let pod = ns.wait_for_pod("web", "Ready", Pod::is_ready);
    let load = pool.load();

    assert_eq!(ns.evict(pod.name(), "?dryRun=All").status, 201);
    apply_budget(&ns, 1, 0);
    assert_eq!(ns.evict(pod.name(), "").status, 429);

    stays("the pod is in the pool", seconds(2), || pool.is_up(&pod));
    let after = ns.pod("web");
    assert!(
        after.is_ready() && !after.is_terminating() && after.gate("web") == pod.gate("web"),
        "{after:?}"
    );
    load.assert_none_lost();
}

#[test]
fn a_terminating_pod_leaves_the_pool_then_gets_sigterm_then_its_whole_grace() {
    const DRAIN: u64 = 6;
    const GRACE: u64 = 7;
    let lab = Lab::shared();
    let ns = lab.namespace("sigterm");
    let pool = WebPool::with_service(&ns, &DRAIN.to_string());
    let slow = |name| {
        Workload::new(name)
            .label("app", "web")
            .ignoring_sigterm()
            .spec("terminationGracePeriodSeconds", json!(GRACE))
    };
    let pods = [
        ns.run_pod(&slow("open")),
        ns.run_pod(&slow("closed").unhealthy().probed()),
    ];
    let gates = [
        ns.wait_for_gate("open", "web", "Healthy"),
        ns.wait_for_gate("closed", "web", "Unhealthy"),
    ];
    assert_eq!(
        pods[0].0["metadata"]["annotations"]["readygate.io/drain-added"],
        DRAIN.to_string()
    );
    let watch = ns.watch("pods");

    let deleted = Instant::now();
    for pod in &pods {
        ns.delete("pods", pod.name());
    }
    pool.wait_for_exactly([&pods[0]]);
    // As the pool's last target, it stays until just before its drain ends.
    wait_until("the last target to leave", || !pool.holds(&pods[0]));
    assert!(deleted.elapsed() >= seconds(DRAIN / 2));
    assert!(
        pods[0].serves("/") && !pods[0].serves("/sigterm"),
        "SIGTERM came while the pod was in the pool"
    );
    pool.wait_for_exactly([]);
    // A gate that was still being decided would now be `Released`.
    ns.delete("services", "web");

    wait_until("SIGTERM", || pods[0].serves("/sigterm"));
    assert!(
        deleted.elapsed() >= seconds(DRAIN),
        "SIGTERM after {:?}",
        deleted.elapsed()
    );
    let killed = watch.first_pod("the end", |pod| {
        pod.name() == "open" && pod.phase() == "Failed"
    });
    assert!(
        killed - deleted >= seconds(DRAIN + GRACE),
        "killed after {:?}",
        killed - deleted
    );

    for (pod, gate) in pods.iter().zip(gates) {
        let states = watch.changes().into_iter().map(|change| Pod(change.object));
        let mut seen: Vec<_> = states
            .filter(|state| state.uid() == pod.uid() && state.is_terminating())
            .map(|state| state.gate("web"))
            .collect();
        seen.dedup();
        assert!(
            matches!(&seen[..], [Some(only)] if only.reason == gate.reason),
            "{seen:?}"
        );
    }
}
