//! One namespace cannot harm another. The benchmark has the same at full size.

use crate::support::targets::WebPool;
use crate::support::*;

fn pools(names: impl Iterator<Item = String>) -> String {
    Vec::from_iter(names.map(|name| format!("80={name}"))).join(",")
}

#[test]
fn excess_is_bounded_or_refused_clearly_and_a_neighbour_is_served_beside_it() {
    let lab = Lab::shared();
    let (ns, neighbour) = (lab.namespace("excess"), lab.namespace("neighbour"));
    let node = PaperNode::new(&ns);
    let (own, theirs) = (
        WebPool::without_service(&ns),
        WebPool::with_service(&neighbour, "none"),
    );
    let apply = |name, settings: &[(&str, &str)]| {
        let applied = ns.kubectl_apply(&service(name, settings).to_string());
        applied.ok().stderr
    };

    let keys = Vec::from_iter((0..500).map(|number| format!("typo{number:03}")));
    let typos = apply(
        "typos",
        &Vec::from_iter(keys.iter().map(|key| (key.as_str(), "x"))),
    );
    let repeated = pools((0..2000).map(|_| own.name.clone()));
    apply("web", &[("balancer", &ns.name), ("pool", &repeated)]);
    let web = node.pod("web", "web", paper::address(1));
    let distinct = pools((0..101).map(|number| format!("pool-{number}")));
    let refusal = apply("wide", &[("balancer", &ns.name), ("pool", &distinct)]);
    node.pod("wide", "wide", paper::address(2));
    let gate = |number| json!({"conditionType": format!("service.readygate.io/absent-{number}")});
    let gates = Workload::new("gates").spec("readinessGates", (0..200).map(gate).collect());
    ns.apply(&gates.unscheduled().pod());

    neighbour.run_pod(&Workload::new("web"));
    neighbour.wait_for_gate("web", "web", "Healthy");
    neighbour.delete("pods", "web");
    theirs.wait_for_exactly([]);

    own.wait_for_exactly([&web]);
    assert!(
        refusal.contains("readygate.io/pool") && refusal.contains(" 100"),
        "{refusal}"
    );
    ns.wait_for_words("wide", "wide", "Misconfigured", " 100");
    ns.wait_for_warning("typos", "Misconfigured", "typo");
    let events = json!(ns.events("Misconfigured")).to_string();
    for report in [typos, events] {
        let named = keys.iter().filter(|key| report.contains(*key)).count();
        assert!((1..=10).contains(&named), "{named} keys in {report}");
    }
}
