//! Progress needs no second event and no resync.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::targets::WebPool;
use crate::support::wait::PATIENCE;
use crate::support::*;

/// HAProxy keeps no fine timestamps, so this samples it closely.
fn first_seen(what: &str, holds: impl Fn() -> bool) -> Instant {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if holds() {
            return asked;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_pod_that_turns_ready_in_a_quiet_cluster_opens_within_a_second_of_the_verdict() {
    let lab = Lab::exclusive();
    let ns = lab.namespace("late");
    let pool = WebPool::with_service(&ns, "none");
    let pod = ns.run_pod(&Workload::new("web").unready());
    ns.wait_for_gate("web", "web", "ContainersNotReady");
    stays("the pod is not registered", seconds(12), || {
        pool.status(&pod).is_none()
    });

    let watch = ns.watch("pods");
    pod.set("ready", true);
    let registered = first_seen("the registration", || pool.status(&pod).is_some());
    let verdict = first_seen("the verdict", || pool.is_up(&pod));
    let ready = watch.first_pod("ready containers", Pod::containers_are_ready);
    let opened = watch.first_pod("an open gate", |pod| {
        pod.gate("web").is_some_and(|gate| gate.open)
    });

    assert!(
        registered - ready < seconds(1),
        "registered after {:?}",
        registered - ready
    );
    assert!(
        opened - verdict < seconds(1),
        "opened after {:?}",
        opened - verdict
    );
    assert_eq!(ns.pod("web").gate("web").unwrap().reason, "Healthy");
}
