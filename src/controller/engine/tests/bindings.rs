//! Beside the AWS controller: which address a pod is judged by, and when a binding is nudged.

use std::net::SocketAddr;

use serde_json::json;

use super::*;
use crate::app::model::gate::Reason;
use crate::app::model::settings::catalog::Cloud;
use crate::app::wire::TargetGroupBinding;

const ARN: &str = "arn:aws:elasticloadbalancing:r:111:targetgroup/web/1";
const IPV6: &str = "[fd00::1]:8080";

/// A dual-stack pod waits for the group `web`, which the binding `b` fills and which lists `targets`.
fn waiting(families: &[&str], pool: Option<&str>, targets: &[(SocketAddr, State)]) -> Rig {
    let aws = json!({"spec": {"mode": "Observe", "haproxy": null, "aws": {"region": "r"}, "allow": [{"namespaces": ["*"], "pools": ["*"]}]}});
    let mut rig = Rig::new(&with(balancer(), aws), &[]);
    rig.load(vec![]);
    let web = with(
        service("web", &[("balancer", "edge")]),
        json!({"metadata": {"annotations": {"readygate.io/pool": pool}}, "spec": {"ipFamilies": families}}),
    );
    rig.change(Change::Service(key("web"), Some(read::<Service>(&web))));
    let spec = json!({"serviceRef": {"name": "web", "port": 80}, "targetGroupARN": ARN, "ipAddressType": "ipv6"});
    let binding = json!({"metadata": {"name": "b", "namespace": "shop"}, "spec": spec});
    let binding = read::<TargetGroupBinding>(&binding);
    rig.change(Change::Binding(Cloud::Aws, key("b"), Some(binding)));
    let ips = json!({"status": {"podIPs": [{"ip": address(1).ip()}, {"ip": "fd00::1"}]}});
    rig.pod(&with(pod(1), ips));

    let mut listing = Listing::default();
    for (address, state) in targets {
        listing.add(*address, *state, "");
    }
    let is_pool = |poll: &(&PollId, _)| matches!(poll.0, PollId::Pool(_));
    let (id, (started, demand)) = rig.polls.iter().find(is_pool).unwrap();
    let reading = Arc::new(Reading::new(None, at(0), Ok(listing)));
    rig.deliver(Report {
        id: id.clone(),
        started: *started,
        carried_out: demand.serial,
        readings: vec![("r".into(), Some(reading))],
    });
    rig.pass(1);
    rig
}

/// The gate's reason, and whether the binding is nudged.
fn outcome(rig: &Rig) -> (Reason, bool) {
    let Some(Write::Gates(_, decisions)) = rig.write(&Subject::Pod(key("web-1"))) else {
        panic!("no gate is written")
    };
    let nudge = rig.write(&Subject::Nudge(key("b")));
    (decisions[0].1.reason, nudge.is_some())
}

#[test]
fn a_dual_stack_pod_is_judged_by_the_address_that_its_pool_has() {
    let (v4, v6, both) = (address(1), IPV6.parse().unwrap(), ["IPv4", "IPv6"]);
    for (families, targets, expected) in [
        (
            &both[..],
            &[(v6, State::Healthy)][..],
            (Reason::Healthy, false),
        ),
        (&both, &[(v6, State::Unhealthy)], (Reason::Unhealthy, false)),
        (&both, &[(v6, State::Draining)], (Reason::Unhealthy, true)),
        (
            &both,
            &[(v4, State::Initial), (v6, State::Healthy)],
            (Reason::Waiting, false),
        ),
        (&both, &[], (Reason::NotRegistered, true)),
        (
            &both[..1],
            &[(v6, State::Healthy)],
            (Reason::NotRegistered, true),
        ),
    ] {
        let rig = waiting(families, None, targets);
        assert_eq!(outcome(&rig), expected, "{families:?} {targets:?}");
    }
}

#[test]
fn a_binding_is_nudged_only_for_a_pool_that_it_fills() {
    for (pool, is_nudged) in [("web", true), (ARN, true), ("other", false)] {
        let rig = waiting(&["IPv4"], Some(pool), &[]);
        assert_eq!(outcome(&rig), (Reason::NotRegistered, is_nudged), "{pool}");
    }
}
