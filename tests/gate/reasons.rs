//! The reasons of a Service's gate, with a scripted balancer of the `http` kind.

use std::time::Instant;

use crate::support::targets::{empty_adapter, listing};
use crate::support::*;

fn apply_service(ns: &Namespace, settings: &[(&str, &str)]) {
    ns.apply(&service(
        "web",
        &[&[("balancer", ns.name.as_str())], settings].concat(),
    ));
}

#[track_caller]
fn wait_for_closed(ns: &Namespace, reason: &str, words: &str) {
    let pod = ns.wait_for_pod("web", &format!("{reason}: {words}"), |pod| {
        pod.gate("web")
            .is_some_and(|gate| gate.open || gate.reason == reason && gate.message.contains(words))
    });
    assert!(
        !pod.gate("web").unwrap().open && !pod.is_ready(),
        "not {reason}: {pod:?}"
    );
}

#[test]
fn a_closed_gate_says_what_it_waits_for_and_an_open_one_never_closes() {
    let lab = Lab::shared();
    let ns = lab.namespace("reasons");
    let adapter = empty_adapter(&ns);
    apply_service(&ns, &[]);
    let pod = ns.run_pod(&Workload::new("web").unready());
    adapter.always(listing(&[&pod], "healthy"));
    wait_for_closed(&ns, "ContainersNotReady", "");

    adapter.always(listing(&[], ""));
    pod.set("ready", true);
    wait_for_closed(&ns, "NotRegistered", &ns.pool("web"));
    for (reply, reason, words) in [
        (Reply::text(500, ""), "BalancerUnreachable", "500"),
        (Reply::text(404, ""), "Misconfigured", "404"),
        (
            listing(&[&pod], "unhealthy"),
            "Unhealthy",
            "unhealthy: as scripted",
        ),
        (
            listing(&[&pod], "initial"),
            "Waiting",
            "initial: as scripted",
        ),
        (
            listing(&[&pod], "draining"),
            "Unhealthy",
            "draining: as scripted",
        ),
    ] {
        adapter.always(reply);
        wait_for_closed(&ns, reason, words);
    }

    adapter.always(listing(&[&pod], "healthy"));
    let open = ns.wait_for_gate("web", "web", "Healthy");
    ns.wait_for_pod("web", "Ready", Pod::is_ready);

    adapter.always(listing(&[&pod], "unhealthy"));
    pod.set("ready", false);
    ns.wait_for_pod("web", "unready containers", |pod| {
        !pod.containers_are_ready()
    });
    pod.set("ready", true);
    assert_eq!(
        ns.wait_for_pod("web", "Ready again", Pod::is_ready)
            .gate("web"),
        Some(open)
    );
}

#[test]
fn an_oversized_slow_or_malformed_reply_is_never_a_verdict() {
    let lab = Lab::shared();
    let ns = lab.namespace("bad-reply");
    let adapter = empty_adapter(&ns);
    apply_service(&ns, &[]);
    let pod = ns.run_pod(&Workload::new("web"));
    let Reply::Http { body: healthy, .. } = listing(&[&pod], "healthy") else {
        unreachable!()
    };
    let elsewhere = Server::start({
        let healthy = healthy.clone();
        move |_| Reply::text(200, &healthy)
    });

    for (name, reply) in [
        (
            "oversized",
            Reply::text(200, format!("{healthy}{}", " ".repeat(17 << 20))),
        ),
        ("slow", Reply::Trickle),
        ("cut short", Reply::text(200, healthy.trim_end_matches('}'))),
        ("an unknown state", listing(&[&pod], "fine")),
        ("not HTTP", Reply::Raw(healthy.clone().into())),
        (
            "a redirect",
            Reply::text(302, &healthy).header("Location", &elsewhere.url()),
        ),
    ] {
        println!("{name}");
        wait_for_closed(&ns, "NotRegistered", "");
        adapter.always(reply);
        wait_for_closed(&ns, "BalancerUnreachable", "");
        adapter.always(listing(&[], ""));
    }
    assert!(elsewhere.requests().is_empty());

    adapter.always(Reply::text(200, healthy));
    ns.wait_for_gate("web", "web", "Healthy");
}

#[test]
fn settle_starts_again_when_the_pod_falters() {
    let lab = Lab::shared();
    let ns = lab.namespace("settle");
    let adapter = empty_adapter(&ns);
    apply_service(&ns, &[("settle", "8s")]);
    let pod = ns.run_pod(&Workload::new("web"));
    let watch = ns.watch("pods");

    adapter.always(listing(&[&pod], "healthy"));
    wait_for_closed(&ns, "Waiting", "8s");
    adapter.always(listing(&[&pod], "unhealthy"));
    wait_for_closed(&ns, "Unhealthy", "");
    let healthy = Instant::now();
    adapter.always(listing(&[&pod], "healthy"));

    let opened = watch.first_pod("Healthy", |pod| {
        pod.gate("web").is_some_and(|gate| gate.reason == "Healthy")
    });
    assert!(
        opened - healthy >= seconds(8),
        "opened after {:?}",
        opened - healthy
    );
}

#[test]
fn a_pod_needs_every_pool_and_one_that_checks_nothing_is_named_so() {
    let lab = Lab::shared();
    let ns = lab.namespace("pools");
    let adapter = empty_adapter(&ns);
    apply_service(&ns, &[("pool", "http=inner,80=outer")]);
    let pod = ns.run_pod(&Workload::new("web"));
    let outer_says = |state| {
        let (inner, outer) = (listing(&[&pod], "healthy"), listing(&[&pod], state));
        adapter.script(move |request| {
            if request.path == "/pools/outer" {
                &outer
            } else {
                &inner
            }
            .clone()
        });
    };

    outer_says("unhealthy");
    wait_for_closed(&ns, "Unhealthy", "outer");
    outer_says("unchecked");
    assert!(ns.wait_for_gate("web", "web", "NotHealthChecked").open);
}

#[test]
fn timeout_opens_the_gate_with_a_warning_and_pauses_for_the_group() {
    let lab = Lab::shared();
    let ns = lab.namespace("timeout");
    let _adapter = empty_adapter(&ns);
    apply_service(&ns, &[("timeout", "3")]);
    let member = |name| {
        Workload::new(name)
            .label("readygate.io/group", "pair")
            .annotation("readygate.io/group-size", "2")
    };
    ns.wait_for_injection(&Workload::new("web"));
    ns.run_pod(&member("web"));
    wait_for_closed(&ns, "WaitingForGroup", "");
    stays("the timeout pauses", seconds(4), || {
        !ns.pod("web").gate("web").unwrap().open
    });

    let (watch, start) = (ns.watch("pods"), Instant::now());
    ns.apply(&member("worker").pod());
    let opened = watch.first_pod("an open gate", |pod| {
        pod.gate("web").is_some_and(|gate| gate.open)
    });
    // Conditions keep their times in whole seconds.
    assert!(
        opened - start >= seconds(2),
        "opened after {:?}",
        opened - start
    );
    ns.wait_for_gate("web", "web", "TimedOut");
    let event = wait_for("an Event", || ns.events("TimedOut").pop());
    assert_eq!(event["type"], "Warning");
}

#[test]
fn a_pool_that_is_not_allowed_or_ambiguous_is_misconfigured_and_never_asked_for() {
    let lab = Lab::shared();
    let ns = lab.namespace("allow");
    let adapter = empty_adapter(&ns);
    let allow = json!([{"namespaces": ["*"], "pools": ["{namespace}_*"]}]);
    ns.patch("balancers", &ns.name, json!({"spec": {"allow": allow}}));
    apply_service(&ns, &[("pool", "payments_web")]);
    let pod = ns.run_pod(&Workload::new("web"));
    adapter.always(listing(&[&pod], "healthy"));
    wait_for_closed(&ns, "Misconfigured", "payments_web");
    assert!(
        adapter
            .requests()
            .iter()
            .all(|request| !request.path.contains("payments"))
    );

    let mut two_ports = service("web", &[("balancer", &ns.name), ("pool", &ns.pool("web"))]);
    two_ports["spec"]["ports"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "admin", "port": 81}));
    ns.apply(&two_ports);
    wait_for_closed(&ns, "Misconfigured", "PORT=POOL");

    apply_service(&ns, &[]);
    ns.wait_for_gate("web", "web", "Healthy");
}
