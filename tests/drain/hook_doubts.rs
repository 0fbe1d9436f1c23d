//! The hook when readygate is cut off, behind, changing its leader or down.

use std::time::Instant;

use crate::support::drain::*;
use crate::support::targets::{WebPool, empty_adapter, listing};
use crate::support::*;

/// The sleep, and what stopping a container may take on a busy machine.
const AS_THE_SLEEP: std::ops::Range<std::time::Duration> = seconds(15)..seconds(25);

#[test]
fn behind_a_firewall_it_waits_as_the_sleep_would_and_loses_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("walled");
    let pool = WebPool::with_service(&ns, "auto");
    let run = |name| ns.run_hooked(&Workload::new(name).label("app", "web"));
    let (walled, _other) = (run("walled"), run("other"));
    let rule = format!("PREROUTING -s {} -p tcp --dport 8081", walled.ip().unwrap());
    let (_firewall, load) = (Firewall::block(&rule), pool.load());
    let took = ns.time_to_stop(&walled);
    assert!(AS_THE_SLEEP.contains(&took), "{took:?}");
    load.assert_none_lost();
}

#[test]
fn neither_a_stale_cache_nor_a_killed_leader_ends_it_early_and_with_no_replica_it_sleeps() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let mut leader = outside.start_another().leading();
    let (to_api, kubeconfig) = outside.relayed();
    let mut asked = outside.start_with(|serve| with_hook(serve).env("KUBECONFIG", kubeconfig));
    let ns = lab.namespace("doubts");
    let adapter = empty_adapter(&ns);
    ns.apply(&service(
        "web",
        &[("balancer", &ns.name), ("drain", "auto")],
    ));
    let run = |name| ns.run_pod(&Workload::new(name).label("app", "web"));
    let (held, alone) = (run("held"), run("alone"));
    adapter.always(listing(&[&held, &alone], "healthy"));
    ns.wait_for_ready("app=web", 2);

    to_api.stall_watch("pods");
    ns.delete("pods", "held");
    stays("with a stale cache", seconds(17), || held.serves("/"));
    to_api.resume();
    leader.process.kill();
    let killed = Instant::now();
    wait_until("another leader, and longer than the sleep", || {
        assert!(held.serves("/"));
        asked.leads() && killed.elapsed() > seconds(17)
    });
    let took = Vigil::over(&held).after(|| adapter.always(listing(&[&alone], "healthy")));
    assert!(took < EARLY, "{took:?}");

    asked.process.kill();
    let took = ns.time_to_stop(&alone);
    assert!(AS_THE_SLEEP.contains(&took), "{took:?}");
}
