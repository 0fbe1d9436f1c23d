//! Objects that are large cost a replica the memory of one of them, not of all.

use crate::support::outside::Replica;
use crate::support::*;

const PODS: usize = 40;
/// Go writes each `<` as six bytes, so the pods together are 36 MB of JSON.
const VALUE: usize = 150_000;

fn peak_mib(replica: &Replica) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", replica.process.id())).unwrap();
    let mut words = status
        .split_whitespace()
        .skip_while(|word| *word != "VmHWM:");
    words.nth(1).unwrap().parse::<usize>().unwrap() / 1024
}

#[test]
fn large_pods_are_held_one_at_a_time_in_a_watch_and_in_a_list() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let watching = outside.start().leading();
    let ns = lab.namespace("large");
    ns.apply(&service("web", &[("balancer", "probe")]));
    ns.wait_for_injection(&Workload::new("web"));
    let empty = peak_mib(&watching);

    for number in 0..PODS {
        let pod = Workload::new(&format!("large-{number}"))
            .label("app", "web")
            .container("env", json!([{"name": "A", "value": "<".repeat(VALUE)}]));
        ns.apply(&pod.unscheduled().pod());
    }
    // Its gate opens only after the watch has passed all the others.
    ns.run_pod(&Workload::new("web"));
    ns.wait_for_ready("workload=web", 1);
    let listing = outside.start_another();

    for (how, replica) in [("watching", &watching), ("listing", &listing)] {
        let peak = peak_mib(replica);
        assert!(
            peak < empty + 20,
            "{how} took {peak} MiB, and {empty} with no pods"
        );
    }
}
