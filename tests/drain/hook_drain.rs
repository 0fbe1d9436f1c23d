//! `drain: auto` waits for the balancer and for requests, and for nothing else.

use crate::support::cloud::Controller;
use crate::support::cloud::compute::{self, Compute, endpoint};
use crate::support::cloud::elb::{self, DRAINING, Elb, HEALTHY};
use crate::support::commands::row;
use crate::support::drain::*;
use crate::support::targets::{empty_adapter, listing};
use crate::support::*;

#[test]
fn an_idle_pod_stops_early_and_busy_ones_finish_requests_of_45_s() {
    let lab = Lab::shared();
    let ns = lab.namespace("requests");
    let pool = ns.pool("web");
    let haproxy = Haproxy::start_with(&[&pool], "  timeout server 90s");
    let balancer = ns.balancer(haproxy.spec("Register"));
    ns.apply(&service(
        "web",
        &[("balancer", &balancer), ("drain", "auto")],
    ));
    let run = |name| ns.run_hooked(&Workload::new(name).label("app", "web").probed());
    let ask = |address| http::send(address, "GET", "/cgi-bin/slow?45", &[], b"", seconds(90));

    // While it is the only pod, so that HAProxy has no choice.
    run("proxied");
    let through_haproxy = ask(haproxy.frontend(&pool)).unwrap();
    let (direct, idle) = (run("direct"), run("idle"));
    let straight = ask(direct.address()).unwrap();
    ns.delete("pods", "proxied");
    ns.delete("pods", "direct");
    let took = ns.time_to_stop(&idle);
    assert!((seconds(2)..EARLY).contains(&took), "{took:?}");

    ns.wait_for_hold("proxied", "InPool", "still has connections");
    ns.wait_for_hold("direct", "Deregistered", "");
    let status = readygate(&["status", "-n", &ns.name]).ok().stdout;
    assert_eq!(row(&status, "proxied")[3..5], ["Leaving", "InPool"]);
    assert_eq!(row(&status, "web")[3], "2s..120s");
    for (request, pod) in [(through_haproxy, "proxied"), (straight, "direct")] {
        assert_eq!(http::receive(request).unwrap().body.trim(), pod);
    }
    wait_until("the pods to go", || ns.pods("").is_empty());
    assert_eq!(ns.events("DrainTooShort"), [Value::Null; 0]);
}

#[test]
fn it_waits_while_aws_gcp_or_an_adapter_lists_the_pod_or_fails() {
    let lab = Lab::without_readygate();
    let (aws, google) = (Elb::start(), Compute::start());
    let controller = Controller::start_with(&lab, &aws.url(), with_hook);
    controller.set_aws_key("AKIABASE");
    let ns = lab.namespace("scripted");
    let adapter = empty_adapter(&ns);
    let zone = "europe-west1-b";
    let balancers = [
        ns.named_balancer("scripted-aws", json!({"aws": {"region": "eu-west-1"}})),
        ns.named_balancer("scripted-gcp", google.spec()),
        ns.name.clone(),
    ];
    let mut pods = Vec::new();
    for (name, balancer) in ["aws", "gcp", "http"].into_iter().zip(&balancers) {
        let settings = [
            ("balancer", &**balancer),
            ("pool", "web"),
            ("drain", "auto"),
        ];
        ns.apply(&service(name, &settings));
        pods.push(ns.run_pod(&Workload::new(name)));
    }
    let list = |health, in_google, in_adapter| {
        aws.set("web", pods[0].address(), health);
        google.set(zone, "web", [endpoint(pods[1].address(), &[in_google])]);
        adapter.always(listing(&[&pods[2]], in_adapter));
    };
    let all_are_held = |words| {
        for pod in &pods {
            ns.wait_for_hold(pod.name(), "InPool", words);
        }
    };
    list(HEALTHY, "HEALTHY", "healthy");
    for pod in ns.wait_for_ready("", 3) {
        ns.delete("pods", pod.name());
    }
    all_are_held("still sends to");
    list(DRAINING, "DRAINING", "draining");
    all_are_held("still lists");

    aws.object(|_| Some(elb::error(500, "InternalFailure", "broken")));
    google.object(|_| Some(compute::error(503, "backendError", "broken")));
    adapter.always(Reply::text(500, "broken"));
    all_are_held("gives no answer");
    let vigils = Vec::from_iter(pods.iter().map(Vigil::over));
    stays("longer than a sleep would", seconds(12), || {
        vigils.iter().all(Vigil::goes_on)
    });

    aws.account()
        .groups
        .insert("web".into(), Default::default());
    aws.object(|_| None);
    google.set(zone, "web", []);
    google.object(|_| None);
    adapter.always(listing(&[], ""));
    let drained = "readygate_drain_duration_seconds_count{end=\"drained\"} 3\n";
    let metrics = || controller.replica.ask("/metrics").1;
    eventually("three drains", metrics, |text| text.contains(drained));
    wait_until("the pods to go", || ns.pods("").is_empty());
}

#[test]
fn a_drain_that_a_short_grace_period_cuts_is_reported() {
    let lab = Lab::shared();
    let ns = lab.namespace("capped");
    ns.apply(&service("web", &[("drain", "1s..1m")]));
    let pod = ns.run_hooked(&Workload::new("web").probed());
    let _request = http::send(
        pod.address(),
        "GET",
        "/cgi-bin/slow?50",
        &[],
        b"",
        seconds(60),
    );
    ns.kubectl(&["delete", "pod", "web", "--grace-period=8", "--wait=false"])
        .ok();
    ns.wait_for_warning("web", "DrainTooShort", "grace period of 8s");
}
