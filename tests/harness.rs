//! The harness itself: a load generator that missed losses would make every other test pass.

use crate::support::*;

#[test]
fn the_load_counts_each_kind_of_failure() {
    let _lab = Lab::without_readygate();
    let server = Server::start(|_| Reply::text(200, "a"));
    let load = Load::start(server.address);
    assert_eq!(load.tally().lost, []);

    for (reply, sign) in [
        (Reply::text(503, ""), "status 503"),
        (Reply::Raw(Vec::new()), "not an HTTP reply"),
    ] {
        server.always(reply);
        wait_until(sign, || {
            load.tally().lost.iter().any(|(_, why)| why.contains(sign))
        });
    }
    drop(server);
    wait_until("a refusal", || {
        load.tally()
            .lost
            .iter()
            .any(|(_, why)| why.contains("refused"))
    });
}

#[test]
fn the_workload_obeys_its_test() {
    let lab = Lab::without_readygate();
    let ns = lab.namespace("harness");
    let watch = ns.watch("pods");
    ns.apply(&service("web", &[]));
    ns.apply(&Workload::new("web").unready().unhealthy().pod());
    let pod = ns.wait_for_pod("web", "an address", |pod| pod.ip().is_some());
    wait_until("the server", || pod.serves("/"));
    assert!(!pod.serves("/ready") && !pod.serves("/health"));

    let haproxy = Haproxy::start(&["web"]);
    haproxy.add("web", "one", pod.address());
    pod.set("ready", true);
    pod.set("health", true);
    watch.first_pod("readiness", Pod::is_ready);
    wait_until("UP", || {
        haproxy
            .status("web", pod.address())
            .is_some_and(|status| status == "UP")
    });

    let load = Load::start(haproxy.frontend("web"));
    lab.restart_api_server();
    assert_eq!(
        load.assert_none_lost().answered_by,
        ["web".to_owned()].into()
    );

    ns.delete("pods", "web");
    wait_until("the pod to go", || ns.pods("").is_empty());
}
