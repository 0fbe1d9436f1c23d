//! A Service's last pods serve until the next is Ready, unless they are in its way.

use std::thread::sleep;

use crate::support::drain::*;
use crate::support::*;

fn new_pods(ns: &Namespace, old: &[Pod], count: usize) -> Vec<Pod> {
    let new = || {
        let pods = ns.pods("app=web").into_iter();
        Vec::from_iter(pods.filter(|pod| !pod.is_among(old) && pod.ip().is_some()))
    };
    eventually("new pods", new, |pods| pods.len() == count)
}

#[test]
fn all_replicas_go_together_and_the_next_are_made_late_and_start_slowly() {
    let lab = Lab::shared();
    let ns = lab.namespace("together");
    ns.apply(&service("web", &[("drain", "2s..2m")]));
    ns.deploy(&Workload::new("web").replicas(3).unready());
    for pod in new_pods(&ns, &[], 3) {
        pod.set("ready", true);
    }
    let old = ns.wait_for_ready("app=web", 3);
    // The first is released, and a request keeps it from stopping before the others go.
    let _request = kinds::slow_request(old[0].address(), 15);
    let load = Load::start(ns.cluster_ip("web"));
    assert_eq!(ns.evict(old[0].name(), "").status, 201);
    ns.wait_for_hold(old[0].name(), "Deregistered", "");

    let scale = |replicas| {
        ns.patch(
            "deployments",
            "web",
            json!({"spec": {"replicas": replicas}}),
        )
    };
    scale(0);
    for pod in &old {
        ns.wait_for_hold(pod.name(), "LastTarget", "last serving pod");
    }
    sleep(seconds(3));
    scale(1);
    let vigils = Vec::from_iter(old.iter().map(Vigil::over));
    stays("all three serve", seconds(20), || {
        vigils.iter().all(Vigil::goes_on)
    });
    let next = wait_for("the next pod", || {
        let mut pods = ns.pods("app=web").into_iter();
        pods.find(|pod| !pod.is_terminating() && pod.ip().is_some())
    });
    next.set("ready", true);
    ns.wait_for_ready("app=web", 1);
    load.assert_none_lost();
}

#[test]
fn a_pod_whose_place_its_replacement_needs_stops_after_15_s_and_says_so() {
    let lab = Lab::shared();
    let ns = lab.namespace("in-the-way");
    ns.apply(&service("web", &[("drain", "auto")]));
    let apart = json!([{"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let affinity =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    ns.deploy(&Workload::new("web").probed().spec("affinity", affinity));
    let old = ns.wait_for_ready("app=web", 1);
    // With no other pod, kube-proxy sends to this one for as long as it lasts.
    let _load = Load::start(ns.cluster_ip("web"));
    let took = ns.time_to_stop(&old[0]);
    assert!(AS_THE_SLEEP.contains(&took), "{took:?}");
    ns.wait_for_warning("web", "DrainTooShort", "cannot start beside this one");
    ns.wait_for_replacements("app=web", &old);
}
