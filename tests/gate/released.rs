//! No gate waits for something that is gone.

use crate::support::targets::empty_adapter;
use crate::support::*;

/// The pod `web`, waiting for a Service `web` whose balancer does not list it.
fn waiting_pod(ns: &Namespace) -> Server {
    let adapter = empty_adapter(ns);
    ns.apply(&service(
        "web",
        &[("balancer", &ns.name), ("drain", "none")],
    ));
    ns.run_pod(&Workload::new("web"));
    ns.wait_for_gate("web", "web", "NotRegistered");
    adapter
}

/// More waiting pods, which cost the node nothing because they are never scheduled.
fn pending_pods(ns: &Namespace, app: &str, count: usize) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|number| format!("{app}-{number}")).collect();
    for name in &names {
        let workload = Workload::new(name).label("app", app).unscheduled();
        ns.wait_for_injection(&workload);
        ns.apply(&workload.pod());
    }
    for name in &names {
        ns.wait_for_gate(name, app, "ContainersNotReady");
    }
    names
}

fn is_closed(ns: &Namespace) -> bool {
    ns.pod("web").gate("web").is_some_and(|gate| !gate.open)
}

#[test]
fn deleting_a_service_releases_its_pods_while_some_vanish_and_spares_a_namesake() {
    let lab = Lab::shared();
    let (ns, other) = (lab.namespace("deleted"), lab.namespace("namesake"));
    let _adapters = [waiting_pod(&ns), waiting_pod(&other)];
    let pending = pending_pods(&ns, "web", 12);

    ns.delete("services", "web");
    for name in pending.iter().step_by(2) {
        ns.delete("pods", name);
    }

    for name in pending.iter().skip(1).step_by(2) {
        assert!(ns.wait_for_gate(name, "web", "Released").open);
    }
    ns.wait_for_gate("web", "web", "Released");
    ns.wait_for_pod("web", "Ready", Pod::is_ready);
    assert!(is_closed(&other));
}

#[test]
fn a_service_deleted_while_readygate_is_down_releases_its_pods_afterwards() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let readygate = outside.start();
    let (ns, other) = (lab.namespace("deleted"), lab.namespace("namesake"));
    let _adapters = [waiting_pod(&ns), waiting_pod(&other)];
    let pending = pending_pods(&ns, "web", 2);

    drop(readygate);
    ns.delete("services", "web");
    ns.delete("pods", &pending[0]);
    // Otherwise the next process would wait for the dead one's Lease to run out.
    api::delete_all(&outside.namespace, "leases", 0);
    assert!(is_closed(&ns));

    let _readygate = outside.start();
    ns.wait_for_gate(&pending[1], "web", "Released");
    ns.wait_for_gate("web", "web", "Released");
    ns.wait_for_pod("web", "Ready", Pod::is_ready);
    assert!(is_closed(&other));
}

#[test]
fn a_service_that_lets_go_of_a_pod_releases_it() {
    let lab = Lab::shared();
    let ns = lab.namespace("let-go");
    let _adapter = empty_adapter(&ns);
    let changes = [
        (
            "selector",
            json!({"spec": {"selector": {"app": "other"}}}),
            "no longer selects",
        ),
        (
            "opt-out",
            json!({"metadata": {"annotations": {"readygate.io/balancer": "none"}}}),
            "no balancer",
        ),
        (
            "port",
            json!({"spec": {"ports": [{"port": 80, "targetPort": "absent"}]}}),
            "no port",
        ),
    ];
    for (name, change, words) in changes {
        ns.apply(&service(name, &[("balancer", &ns.name)]));
        let pod = pending_pods(&ns, name, 1).remove(0);
        ns.patch("services", name, change);
        let gate = ns.wait_for_gate(&pod, name, "Released");
        assert!(gate.open && gate.message.contains(words), "{gate:?}");
    }
}

#[test]
fn a_namespace_that_loses_its_label_releases_its_pods() {
    let lab = Lab::shared();
    let ns = lab.namespace("unlabelled");
    let _adapter = waiting_pod(&ns);
    ns.kubectl(&["label", "namespace", &ns.name, "readygate.io/inject-"])
        .ok();
    assert!(
        ns.wait_for_gate("web", "web", "Released")
            .message
            .contains("readygate.io/inject")
    );
}

#[test]
fn a_missing_balancer_or_default_pool_is_waited_for_30_seconds_and_a_named_pool_for_ever() {
    let lab = Lab::shared();
    let ns = lab.namespace("missing");
    let adapter = empty_adapter(&ns);
    adapter.always(Reply::text(404, ""));
    ns.annotate("namespaces", &ns.name, "balancer", Some(&ns.name));
    let (watch, start) = (ns.watch("pods"), std::time::Instant::now());
    for (name, settings) in [
        (
            "named-pool",
            &[("balancer", ns.name.as_str()), ("pool", "absent")][..],
        ),
        ("no-balancer", &[("balancer", "absent")]),
        ("default-pool", &[]),
    ] {
        ns.apply(&service(name, settings));
        ns.run_pod(&Workload::new(name));
        assert!(!ns.wait_for_gate(name, name, "Misconfigured").open);
    }

    for name in ["no-balancer", "default-pool"] {
        let opened = watch.first_pod(name, |pod| pod.gate(name).is_some_and(|gate| gate.open));
        assert!(
            opened - start >= seconds(30),
            "{name} opened after {:?}",
            opened - start
        );
        ns.wait_for_gate(name, name, "Released");
        ns.wait_for_warning(name, "Released", "");
    }
    assert_eq!(
        ns.pod("named-pool").gate("named-pool").unwrap().reason,
        "Misconfigured"
    );
}
