//! The Lease changes hands: after a kill, after a SIGTERM, and behind a frozen leader's back.

use std::time::{Duration, Instant};

use crate::support::faults::*;
use crate::support::relay::Relay;
use crate::support::watch::Watch;
use crate::support::*;

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

/// Signals the leader in the middle of a rollout, and returns how soon another replica led.
fn takeover_after(signal: &str, drain: &str) -> Duration {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let leader = outside.start_another().leading();
    let follower = outside.start();
    let ns = lab.namespace("failover");
    let haproxy = Haproxy::start(&[&ns.pool("web")]);
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), drain);
    let first = api::get("readygate", "leases", "readygate").unwrap();
    let leases = Watch::start("readygate", "leases");

    let old = begin_rollout(&ns);
    assert!(leader.leads() && !follower.leads());
    let signalled = Instant::now();
    leader.process.signal(signal);
    // The worst case: a pod begins to stop just when nobody can take it out of the pool.
    ns.delete("pods", old[0].name());

    let taken = wait_for("another leader", || {
        let mut changes = leases.changes().into_iter();
        changes.find(|change| !["", holder(&first)].contains(&holder(&change.object)))
    });
    let new = finish_rollout(&ns, &old);
    haproxy.wait_for_members(&ns.pool("web"), &addresses(&new));
    load.assert_none_lost();
    let took = taken.at - signalled;
    println!("another replica led {took:?} after SIG{signal}");
    took
}

#[test]
fn a_killed_leader_is_replaced_within_20_s_and_within_the_default_drain() {
    assert!(takeover_after("KILL", "15s") < seconds(20));
}

#[test]
fn a_terminated_leader_is_replaced_within_2_s() {
    assert!(takeover_after("TERM", "4s") < seconds(2));
}

#[test]
fn a_leader_frozen_past_its_lease_writes_nothing_when_it_wakes() {
    let api_writes = |sent: String| -> Vec<String> {
        let verbs = ["POST /", "PUT /", "PATCH /", "DELETE /"];
        let writes = sent
            .lines()
            .filter(|line| verbs.iter().any(|verb| line.contains(verb)));
        writes.map(str::to_owned).collect()
    };
    let pool_writes = |sent: String| -> Vec<String> {
        sent.lines()
            .filter(|line| line.contains(" server "))
            .map(str::to_owned)
            .collect()
    };

    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let (to_api, kubeconfig) = outside.relayed();
    let webhook = unique_address();
    let sleeper = outside
        .spawn(webhook, |serve| serve.env("KUBECONFIG", kubeconfig))
        .ready()
        .leading();
    let successor = outside.start();
    let ns = lab.namespace("frozen");
    let pool = ns.pool("web");
    let haproxy = Haproxy::start(&[&pool]);
    let to_haproxy = Relay::to(haproxy.api);
    let mut spec = haproxy.spec("Register");
    spec["haproxy"]["addresses"] = json!([to_haproxy.address]);
    let load = serve_web(&ns, &haproxy, spec, "4s");
    assert!(
        !api_writes(to_api.take_sent()).is_empty()
            && !pool_writes(to_haproxy.take_sent()).is_empty()
    );

    sleeper.process.signal("STOP");
    let old = begin_rollout(&ns);
    let new = finish_rollout(&ns, &old);
    haproxy.wait_for_members(&pool, &addresses(&new));

    // The sleeper remembers pods that are gone, and is about to hear of one that wants registering.
    // With the successor paused as well, any write is the sleeper's.
    ns.run_pod(&Workload::new("late").label("app", "web").unready());
    ns.wait_for_gate("late", "web", "ContainersNotReady");
    successor.process.signal("STOP");
    ns.pod("late").set("ready", true);
    ns.wait_for_pod("late", "ready containers", Pod::containers_are_ready);
    to_api.take_sent();
    to_haproxy.take_sent();
    sleeper.process.signal("CONT");
    stays("the sleeper writes nothing", seconds(3), || {
        let writes = [
            api_writes(to_api.take_sent()),
            pool_writes(to_haproxy.take_sent()),
        ]
        .concat();
        for write in &writes {
            println!("it sent {write}");
        }
        writes.is_empty()
    });
    assert!(sleeper.ask("/healthz").0 != 0 && !sleeper.leads());

    successor.process.signal("CONT");
    ns.wait_for_gate("late", "web", "Healthy");
    load.assert_none_lost();
}

#[test]
fn shutdown_fails_readyz_and_hands_over_while_reviews_are_still_answered() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let mut leaving = outside
        .start_with(|serve| serve.arg("--shutdown-delay=600"))
        .leading();
    let staying = outside.start_another();
    let ns = lab.namespace("shutdown");
    ns.apply(&service("web", &[("balancer", "probe")]));
    ns.wait_for_injection(&Workload::new("web"));
    let closes_connections = || {
        let url = format!("https://{}/mutate/pods", leaving.webhook);
        let arguments = ["-sSi", "--insecure", "--http1.1", "--data", "{}", &url];
        let reply = process::run(std::process::Command::new("curl").args(arguments), "").ok();
        reply.stdout.contains("connection: close")
    };
    assert!(!closes_connections());

    while_creating_pods(&ns, || {
        leaving.process.signal("TERM");
        wait_until("the handover", || staying.leads());
        assert!(!leaving.leads());
        let (status, text) = leaving.ask("/readyz");
        assert!(status == 503 && text.contains("[-]shutdown"), "{text}");
        assert_eq!(leaving.ask("/healthz").0, 200);
        assert!(closes_connections());
    });

    leaving.process.signal("TERM");
    assert!(leaving.process.wait().success());
    for line in leaving.process.log().lines() {
        assert!(
            serde_json::from_str::<Value>(line).is_ok_and(|line| line["message"].is_string()),
            "{line}"
        );
    }
}
