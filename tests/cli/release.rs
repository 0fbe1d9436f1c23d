//! `readygate release`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::support::commands::{group_reason, hopeless_service, lone_member};
use crate::support::*;

#[test]
fn release_opens_what_it_is_asked_to_and_the_controller_lets_it_stand() {
    let lab = Lab::shared();
    let (ns, other) = (lab.namespace("release"), lab.namespace("release-other"));
    hopeless_service(&ns, "web", "web");
    hopeless_service(&other, "web", "web");
    other.run_pod(&Workload::new("web"));
    ns.wait_for_injection(&Workload::new("web"));
    lone_member(&ns, "web");
    ns.wait_for_gate("web", "web", "WaitingForGroup");
    let release = |words: &[&str]| readygate(&[&["release", "-n", &ns.name], words].concat()).ok();

    assert!(release(&["--dry-run"]).stdout.contains("(dry run)"));
    assert!(!ns.pod("web").gate("web").unwrap().open);

    let said = release(&["web"]).stdout;
    assert!(said.contains("still held by readygate.io/group"), "{said}");
    let pod = ns.pod("web");
    assert_eq!(pod.gate("web").unwrap().reason, "Released");
    assert_eq!(group_reason(&pod), "GroupIncomplete");

    let released = &release(&["-o", "json"]).json()["released"];
    assert_eq!(released[0]["gates"], json!(["readygate.io/group"]));
    ns.wait_for_pod("web", "Ready", Pod::is_ready);
    stays("the group gate is open", seconds(2), || {
        group_reason(&ns.pod("web")) == "Released"
    });
    assert!(!other.wait_for_gate("web", "web", "Unhealthy").open);
    assert_eq!(release(&[]).stdout, "");
}

#[test]
fn release_needs_no_controller_and_outlasts_conflicts() {
    let lab = Lab::without_readygate();
    let spaces = [lab.namespace("by-hand"), lab.namespace("by-hand")];
    let gates = json!([{"conditionType": "service.readygate.io/web"}, {"conditionType": "example.com/theirs"}]);
    let pod = |name: &str| {
        let unscheduled = Workload::new(name).unscheduled();
        unscheduled.spec("readinessGates", gates.clone()).pod()
    };
    // The last pod is written well after the list, and has changed by then.
    for number in 0..40 {
        spaces[0].apply(&pod(&format!("a{number}")));
    }
    spaces[1].apply(&pod("busy"));
    let done = AtomicBool::new(false);
    let output = thread::scope(|scope| {
        scope.spawn(|| {
            for turn in (0..2000).take_while(|_| !done.load(Ordering::Relaxed)) {
                let last = spaces[0].pod("a9");
                if last.gate("web").is_some() {
                    break;
                }
                let change = json!({"metadata": {"annotations": {"turn": turn.to_string()}}});
                spaces[1].patch("pods", "busy", change);
            }
        });
        let output = readygate(&["release", "-A"]);
        done.store(true, Ordering::Relaxed);
        output
    });
    output.ok();
    for pod in spaces.iter().flat_map(|ns| ns.pods("")) {
        let gate = pod.gate("web").unwrap();
        assert!(gate.open && gate.reason == "Released", "{pod:?}");
        assert_eq!(pod.condition("example.com/theirs"), None);
    }
}
