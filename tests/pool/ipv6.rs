//! Real IPv6 pods. They need a cluster of their own: `LAB_IPV6=1 lab/test ipv6::`.

use std::net::SocketAddr;

use crate::support::targets::WebPool;
use crate::support::*;

fn ipv6_address(pod: &Pod) -> SocketAddr {
    let ip = pod.0["status"]["podIPs"][1]["ip"].as_str();
    let ip = ip.expect("the pod has no IPv6 address: set LAB_IPV6=1");
    SocketAddr::new(ip.parse().unwrap(), workload::PORT)
}

fn with_families(mut service: Value, families: &[&str]) -> Value {
    service["spec"]["ipFamilies"] = json!(families);
    if families.len() > 1 {
        service["spec"]["ipFamilyPolicy"] = json!("RequireDualStack");
    }
    service
}

#[test]
fn a_rollout_of_an_ipv6_service_loses_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("ipv6");
    let pool = WebPool::without_service(&ns);
    let web = service("web", &[("balancer", &ns.name), ("drain", "4s")]);
    ns.apply(&with_families(web, &["IPv6"]));
    ns.deploy(&Workload::new("web").replicas(2).probed());
    ns.wait_for_ready("app=web", 2);

    let load = pool.load();
    ns.roll("deployments", "web");
    let pods = ns.wait_for_ready("app=web", 2);
    eventually(
        "answers from the new pods",
        || load.tally().answered_by,
        |names| pods.iter().all(|pod| names.contains(pod.name())),
    );
    load.assert_none_lost();
    let addresses: Vec<_> = pods.iter().map(ipv6_address).collect();
    pool.haproxy.wait_for_members(&pool.name, &addresses);
}

#[test]
fn the_probe_and_an_observed_pool_judge_a_pod_by_its_ipv6_address() {
    let lab = Lab::shared();
    let ns = lab.namespace("dual-stack");
    let haproxy = Haproxy::start(&[&ns.pool("web")]);
    let observed = service(
        "web",
        &[("balancer", &ns.balancer(haproxy.spec("Observe")))],
    );
    ns.apply(&with_families(observed, &["IPv4", "IPv6"]));
    let mut probed = service("probed", &[("balancer", "probe")]);
    probed["spec"]["selector"] = json!({"app": "web"});
    ns.apply(&with_families(probed, &["IPv6"]));
    ns.wait_for_gates(&Workload::new("web"), 2);
    let address = ipv6_address(&ns.run_pod(&Workload::new("web")));

    ns.wait_for_words("web", "probed", "Healthy", &address.to_string());
    ns.wait_for_words("web", "web", "NotRegistered", &address.to_string());
    haproxy.add(&ns.pool("web"), "web", address);
    ns.wait_for_words("web", "web", "Healthy", &address.to_string());
    ns.wait_for_ready("app=web", 1);
    commands::wait_for_check(&["-n", &ns.name], "pools", "passed", "");
}
