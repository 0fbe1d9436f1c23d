//! One namespace cannot harm another. Work is counted in steps, look-ups of pods, requests and polls.

use std::sync::Arc;

use serde_json::{Value, json};

use super::world::{Flavour, HOME, Kind, World};
use crate::app::controller::protocol::{Command, PollId, Request, Subject, Write};
use crate::app::fixtures::{address, condition, namespace, pod, read, service, with};
use crate::app::index::Change;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::service::{Namespace, Node, Service};
use crate::app::wire::Wire;

fn in_noisy(object: Value) -> Value {
    with(object, json!({"metadata": {"namespace": "noisy"}}))
}

/// Two pods serve in `shop`. Beside it is the namespace `noisy`, with this Service and copies of this pod.
fn beside(service: Value, pod: Value, copies: u32) -> World {
    let mut world = World::new(Flavour::Haproxy, 2);
    world.put_balancer(
        "other",
        json!({"allow": [{"namespaces": ["noisy"], "pools": ["*"]}]}),
    );
    world.run(0);
    let noisy = read::<Namespace>(&with(
        namespace(&[]),
        json!({"metadata": {"name": "noisy"}}),
    ));
    world
        .engine
        .apply(Change::Namespace(noisy.key.clone(), Some(noisy)));
    let service = read::<Service>(&in_noisy(service));
    world
        .engine
        .apply(Change::Service(service.key.clone(), Some(service)));
    let template = Pod::decode(&in_noisy(pod).to_string()).unwrap().bounded();
    for number in 0..copies {
        let key = Key::new("noisy", format!("noise-{number}"));
        let ips = [std::net::Ipv4Addr::from(0x0a01_0000 + number).into()].into();
        let pod = Pod {
            key: key.clone(),
            uid: key.name.clone(),
            ips,
            ..template.clone()
        };
        world.engine.apply(Change::Pod(key, Some(Arc::new(pod))));
    }
    world
}

fn set_noisy_node(world: &mut World, not_ready: bool) {
    let node = Node {
        not_ready,
        ..Node::default()
    };
    world
        .engine
        .apply(Change::Node(Key::new("", "crowded"), Some(Arc::new(node))));
}

/// How many look-ups it takes the engine to come to rest.
fn work(world: &mut World) -> u64 {
    let before = world.engine.index.visits();
    world.think();
    world.engine.index.visits() - before
}

/// A pod of `shop` is evicted, and the very next step orders its removal.
fn assert_removal_is_prompt(world: &mut World) {
    world.evict(1);
    while world.deliver(Kind::Pod) {}
    let removes = |command: &Command| matches!(command, Command::Poll(_, Some(spec)) if spec.demand.order.as_ref().is_some_and(|order| order.leave.contains(&address(1))));
    let steps = (1..100).find(|_| world.engine.step(world.now).iter().any(removes));
    assert!(matches!(steps, Some(1..=3)), "it took {steps:?} steps");
}

#[test]
fn waiting_pods_on_a_dead_node_cost_work_in_proportion_and_then_none() {
    const PODS: u32 = 2000;
    let crowded = with(pod(1), json!({"spec": {"nodeName": "crowded"}}));
    let mut world = beside(
        service("web", &[("balancer", "other"), ("pool", "alt")]),
        crowded,
        PODS,
    );
    set_noisy_node(&mut world, false);
    world.think();
    for not_ready in [true, false, true] {
        set_noisy_node(&mut world, not_ready);
        assert!(work(&mut world) < 20 * u64::from(PODS));
    }
    world.now += std::time::Duration::from_secs(40);
    world.think();
    world.now += std::time::Duration::from_secs(40);
    assert!(
        work(&mut world) < 10,
        "nothing is looked at again and again"
    );

    set_noisy_node(&mut world, false);
    assert_removal_is_prompt(&mut world);
    assert!(!world.engine.is_idle(), "the backlog is still there");
}

#[test]
fn a_nodes_change_looks_only_at_its_own_pods() {
    let mut world = beside(
        service("web", &[]),
        condition(pod(1), "service.readygate.io/web", true),
        1000,
    );
    world.think();
    world.set_node(1, false);
    world.deliver(Kind::Node);
    assert!(work(&mut world) < 20);
}

#[test]
fn pods_with_a_thousand_gates_hold_only_their_own_share_of_the_writes() {
    let gates: Vec<_> = (0..1000)
        .map(|number| json!({"conditionType": format!("service.readygate.io/s{number}")}))
        .collect();
    let mut world = beside(
        service("web", &[]),
        with(pod(1), json!({"spec": {"readinessGates": gates}})),
        40,
    );
    world.think();
    let stuck = std::mem::take(&mut world.requests);
    let sizes = stuck.iter().map(|(_, request)| match request {
        Request::Write(Write::Gates(_, decisions)) => decisions.len(),
        other => panic!("{other:?}"),
    });
    assert_eq!(sizes.collect::<Vec<_>>(), [100; 16]);

    world.start_pod(3, 3, "web");
    world.evict(1);
    world.run(1);
    assert_eq!(
        (world.gate(3), world.listed(HOME), world.early()),
        ("Healthy".into(), vec![2, 3], vec![2, 3])
    );
}

#[test]
fn a_step_takes_few_pods_of_a_service_with_a_hundred_pools() {
    let pools: String = (0..100).map(|number| format!("80=p{number},")).collect();
    let many = service("web", &[("balancer", "other"), ("pool", &pools)]);
    let mut world = beside(many, pod(1), 400);
    let mut steps = 0;
    while !world.engine.is_idle() {
        world.engine.step(world.now);
        steps += 1;
    }
    let pools_of_pods = 400 * 100;
    assert!(steps > pools_of_pods / 2048, "{steps} steps");
}

#[test]
fn a_service_with_thousands_of_unknown_keys_gets_ten_events() {
    let keys: Vec<_> = (0..2000).map(|number| format!("k{number}")).collect();
    let annotations: Vec<_> = keys.iter().map(|key| (key.as_str(), "")).collect();
    let labels: Value = keys
        .iter()
        .map(|key| (format!("readygate.io/{key}"), ""))
        .collect();
    let service = with(
        service("keys", &annotations),
        json!({"metadata": {"labels": labels}}),
    );
    assert_eq!(read::<Service>(&service).annotations.problems.len(), 10);
    let mut world = beside(service, pod(1), 0);
    world.think();
    assert_eq!(world.warnings("keys").len(), 10);
}

#[test]
fn unknown_pools_get_ten_events_in_whatever_order_they_are_found() {
    let mut world = World::new(Flavour::Haproxy, 2);
    for first in [20, 10] {
        let pools: String = (first..30).map(|n| format!("80=w{n},")).collect();
        world.annotate(&[("balancer", "edge"), ("pool", &pools)]);
        world.run(5);
        assert_eq!(world.warnings("web").len(), 10);
    }
}

#[test]
fn a_pool_that_is_named_again_and_again_is_one_route() {
    let pools = "http=alt,80=alt, HTTP = alt,".repeat(8000);
    let mut world = beside(
        service("web", &[("balancer", "other"), ("pool", &pools)]),
        pod(1),
        1,
    );
    world.think();
    let leader = world.engine.leader.as_ref().unwrap();
    assert_eq!(
        leader
            .services
            .get(&Key::new("noisy", "web"))
            .unwrap()
            .plan
            .routes()
            .count(),
        1
    );
}

#[test]
fn pools_that_the_balancer_lacks_get_no_record_and_more_than_a_hundred_are_refused() {
    for (count, says) in [
        (100, "does not exist"),
        (101, "101 distinct pools; expected at most 100"),
    ] {
        let pools: String = (0..count).map(|number| format!("80=p{number},")).collect();
        let mut world = beside(
            service("many", &[("balancer", "other"), ("pool", &pools)]),
            with(pod(1), json!({"spec": {"readinessGates": null}})),
            5,
        );
        world.performed.clear();
        world.run(5);
        assert!(
            !world
                .performed
                .iter()
                .any(|request| matches!(request, Request::Write(Write::Record { .. })))
        );
        let warnings = world.warnings("many");
        assert!(
            (1..=10).contains(&warnings.len()) && warnings[0].contains(says),
            "{warnings:?}"
        );
        assert_eq!(
            world
                .polls
                .values()
                .filter(|poll| &*poll.spec.namespace == "noisy")
                .count(),
            if count == 100 { 100 } else { 0 }
        );
        assert_removal_is_prompt(&mut world);
    }
}

#[test]
fn probe_tries_eight_ports_at_a_time_and_opens_the_gate_after_the_last() {
    use crate::app::controller::protocol::Reply;
    use crate::app::model::pool::listing::{Listing, State};

    let ports: Vec<_> = (1..=300)
        .map(|port| json!({"name": format!("p{port}"), "port": port}))
        .collect();
    let mut world = beside(
        with(
            service("web", &[("balancer", "probe")]),
            json!({"spec": {"ports": ports}}),
        ),
        pod(1),
        1,
    );
    let mut tried = Vec::new();
    loop {
        world.think();
        if world
            .requests
            .iter()
            .any(|(subject, _)| matches!(subject, Subject::Pod(_)))
        {
            break;
        }
        let before = tried.len();
        for (id, poller) in &mut world.polls {
            if let PollId::Probe { address, .. } = id {
                tried.push(address.port());
                let mut listing = Listing::default();
                listing.add(*address, State::Healthy, "");
                let report = poller.answer(id, Ok(listing), world.now).unwrap();
                world.engine.handle(Reply::Report(report), world.now);
            }
        }
        assert!((1..=8).contains(&(tried.len() - before)));
    }
    assert_eq!(tried, Vec::from_iter(1..=300));
}
