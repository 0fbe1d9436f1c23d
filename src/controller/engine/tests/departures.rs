//! The termination gate's condition, and drains that run out.

use std::time::Duration;

use serde_json::{Value, json};

use super::world::{DRAIN, Flavour, HOME, Kind, World};
use crate::app::controller::protocol::{PollId, Request, Write};
use crate::app::fixtures::{address, key};
use crate::app::model::names::DEREGISTERED;
use crate::app::model::pool::listing::State;

pub const MAX: u64 = 120;

/// Deletes a pod that has a termination gate of `2s..120s`, and a controller of the kind `owner`.
pub fn delete_gated(world: &mut World, number: u8, owner: &str) {
    let metadata = json!({
        "annotations": {"readygate.io/hook": format!("2s..{MAX}s")},
        "ownerReferences": [{"kind": owner, "controller": true}],
        "deletionTimestamp": world.now + Duration::from_secs(MAX + 30),
        "deletionGracePeriodSeconds": MAX + 30,
    });
    let mut pod = world.pod(number).unwrap().clone();
    pod["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"exec": {}}});
    world.api.put(
        Kind::Pod,
        crate::app::fixtures::with(pod, json!({"metadata": metadata})),
    );
}

/// The condition's reason and message; empty until it is written.
pub fn said(world: &World, number: u8) -> (String, String) {
    let mut conditions = world.pod(number).unwrap()["status"]["conditions"]
        .as_array()
        .unwrap()
        .iter();
    let found = conditions
        .find(|one| one["type"] == DEREGISTERED)
        .unwrap_or(&Value::Null);
    let text = |field: &str| found[field].as_str().unwrap_or_default().to_owned();
    assert_eq!(text("status") == "True", text("reason") == "Deregistered");
    (text("reason"), text("message"))
}

pub fn is_held(world: &World) {
    assert_ne!(said(world, 1).0, "Deregistered", "at {}", world.now);
}

/// Two pods in a pool that something else fills.
fn observed() -> World {
    let mut world = World::new(Flavour::Haproxy, 2);
    world.put_balancer("edge", json!({"mode": "Observe"}));
    world.run(1);
    assert_eq!(world.serving(HOME), [1, 2]);
    world
}

fn unlist(world: &mut World, number: u8) {
    world.pools.get_mut(&HOME).unwrap().remove(&address(number));
}

fn polls_of_pools(world: &World) -> usize {
    let polls = world.polls.keys();
    polls.filter(|id| matches!(id, PollId::Pool(_))).count()
}

#[test]
fn a_registered_pod_is_deregistered_with_one_write_once_it_has_left_the_pool() {
    for flavour in [Flavour::Haproxy, Flavour::Aws] {
        let mut world = World::new(flavour, 2);
        delete_gated(&mut world, 1, "ReplicaSet");
        world.run_with(0, is_held);
        assert_eq!(world.pools[&HOME][&address(1)], State::Draining);
        world.run(5);
        assert_eq!(said(&world, 1).0, "Deregistered");
        assert_eq!(world.early(), [2]);
        let writes = world
            .performed
            .iter()
            .filter(|request| matches!(request, Request::Write(Write::Departure(..))));
        assert!(flavour == Flavour::Aws || writes.count() == 1);
    }
}

#[test]
fn it_is_held_while_listed_through_errors_and_across_a_change_of_leader() {
    let mut world = observed();
    delete_gated(&mut world, 1, "ReplicaSet");
    world.run_with(20, is_held);
    let sending = format!("pool web of Balancer edge still sends to {}", address(1));
    assert_eq!(said(&world, 1), ("InPool".into(), sending));

    world.balancers_answer = false;
    unlist(&mut world, 1);
    world.run_with(20, is_held);
    assert!(said(&world, 1).1.ends_with("refused"));
    world.restart();
    world.run_with(20, is_held);
    world.balancers_answer = true;
    world.run(0);
    assert_eq!(said(&world, 1).0, "Deregistered");
    assert_eq!(polls_of_pools(&world), 0);
}

#[test]
fn an_answer_from_before_the_deletion_does_not_count() {
    let mut world = observed();
    world.start_pod(3, 3, "web");
    unlist(&mut world, 1);
    world.run(1);
    world.pass(Duration::from_millis(1));
    world
        .pools
        .get_mut(&HOME)
        .unwrap()
        .insert(address(1), State::Healthy);
    delete_gated(&mut world, 1, "ReplicaSet");
    world.run_with(3, is_held);
}

#[test]
fn where_nobody_can_say_it_is_held_as_long_as_by_the_usual_sleep() {
    let slips: [fn(&mut World); 6] = [
        |world| world.annotate(&[("balancr", "edge")]),
        |world| world.annotate(&[("balancer", "")]),
        |world| world.api.delete(Kind::Service, "web"),
        |world| world.annotate(&[("balancer", "egde"), ("pool", "web")]),
        |world| world.annotate(&[("balancer", "edge"), ("pool", "wbe")]),
        |world| world.api.delete(Kind::Balancer, "edge"),
    ];
    for (slip, registers) in slips
        .into_iter()
        .flat_map(|slip| [(slip, false), (slip, true)])
    {
        let mut world = if registers {
            World::new(Flavour::Haproxy, 2)
        } else {
            observed()
        };
        slip(&mut world);
        world.run(1);
        delete_gated(&mut world, 1, "ReplicaSet");
        world.run_with(DRAIN - 1, is_held);
        assert!(said(&world, 1).1.starts_with("it is held for 15s"));
        world.run(1);
        assert_eq!(said(&world, 1).0, "Deregistered");
    }
}

#[test]
fn a_pool_in_which_a_mistaken_service_is_still_registered_has_to_let_go_too() {
    let mut world = World::new(Flavour::Haproxy, 2);
    world.annotate(&[("balancer", "egde"), ("pool", "web")]);
    world.run(1);
    world.balancers_answer = false;
    delete_gated(&mut world, 1, "ReplicaSet");
    world.restart();
    world.run_with(30, is_held);
    world.balancers_answer = true;
    world.run(1);
    assert_eq!(said(&world, 1).0, "Deregistered");
}

#[test]
fn with_probe_or_a_service_that_tolerates_unready_pods_it_is_deregistered_at_once() {
    let changes: [fn(&mut World); 2] = [
        |world| world.annotate(&[("balancer", "probe")]),
        |world| {
            world.patch(
                Kind::Service,
                "web",
                json!({"spec": {"publishNotReadyAddresses": true}}),
            )
        },
    ];
    for change in changes {
        let mut world = observed();
        change(&mut world);
        delete_gated(&mut world, 1, "ReplicaSet");
        world.run(0);
        assert_eq!(said(&world, 1).0, "Deregistered");
    }
}

#[test]
fn the_last_serving_pod_waits_for_its_replacement_and_then_for_the_traffic_to_move() {
    for (has_pool, restarts) in [(true, false), (true, true), (false, false), (false, true)] {
        let mut world = World::new(Flavour::Haproxy, 1);
        if !has_pool {
            world.annotate(&[("drain", "15")]);
        }
        delete_gated(&mut world, 1, "ReplicaSet");
        world.run_with(1, is_held);
        world.start_pod(2, 2, "web");
        world.set_ready(2, false);
        world.run_with(60, |world| {
            is_held(world);
            assert!(world.early() == [1] && (!has_pool || world.serving(HOME) == [1]));
        });
        assert_eq!(said(&world, 1).0, "LastTarget");
        world.set_ready(2, true);
        if restarts {
            world.restart();
        }
        world.run_with(1 + u64::from(has_pool), is_held);
        world.run(1);
        assert_eq!(said(&world, 1).0, "Deregistered");
        assert_eq!(
            (world.early(), world.listed(HOME).contains(&1)),
            (vec![2], false)
        );
    }
}

#[test]
fn a_replacement_that_never_serves_holds_the_pod_until_just_before_max() {
    let mut world = World::new(Flavour::Haproxy, 1);
    delete_gated(&mut world, 1, "ReplicaSet");
    world.start_pod(2, 2, "web");
    world.sick.insert(address(2));
    world.run_with(MAX - 2, is_held);
    world.run(1);
    assert!(!world.listed(HOME).contains(&1));
}

#[test]
fn a_statefulsets_pod_does_not_wait_for_an_unready_sibling() {
    let mut world = World::new(Flavour::Haproxy, 2);
    world.set_ready(2, false);
    world.run(2);
    delete_gated(&mut world, 1, "StatefulSet");
    world.run(3);
    assert_eq!(said(&world, 1).0, "Deregistered");
}

#[test]
fn a_pool_holds_a_pod_that_its_service_no_longer_selects() {
    let mut world = observed();
    let green = json!({"spec": {"selector": {"app": "green"}}});
    world.patch(Kind::Service, "web", green);
    world.run(1);
    delete_gated(&mut world, 1, "ReplicaSet");
    world.run_with(20, is_held);
    unlist(&mut world, 1);
    world.run(1);
    assert_eq!(said(&world, 1).0, "Deregistered");
}

#[test]
fn an_address_that_a_new_pod_has_taken_over_holds_nothing() {
    let mut world = observed();
    delete_gated(&mut world, 1, "ReplicaSet");
    world.run_with(3, is_held);
    world.start_pod(3, 1, "web");
    world.run(0);
    assert_eq!(said(&world, 1).0, "Deregistered");
}

pub fn too_short(world: &World) -> Vec<(&str, &str)> {
    let events = world
        .events
        .iter()
        .filter(|event| event.reason == "DrainTooShort");
    events
        .map(|event| (&*event.key.name, &*event.note))
        .collect()
}

/// Starts a fixed drain, in a grace period of so many seconds.
pub fn delete_sleeping(world: &mut World, number: u8, grace: u64) {
    let metadata = json!({"deletionTimestamp": world.now + Duration::from_secs(grace), "deletionGracePeriodSeconds": grace});
    world.patch(
        Kind::Pod,
        &format!("web-{number}"),
        json!({"metadata": metadata}),
    );
}

#[test]
fn a_fixed_drain_that_ends_while_the_balancer_sends_warns_each_pod_and_its_service_once() {
    let mut world = observed();
    for number in [1, 2] {
        delete_sleeping(&mut world, number, 45);
    }
    world.run_with(DRAIN - 3, |world| assert_eq!(polls_of_pools(world), 0));
    world.run(2);
    assert_eq!(too_short(&world), []);
    world.run(10);
    let warned = too_short(&world);
    assert_eq!(
        warned.iter().map(|one| one.0).collect::<Vec<_>>(),
        ["web-1", "web", "web-2"]
    );
    let note = format!(
        "the drain ended after 15s, and pool web of Balancer edge still sends to {}. Lengthen readygate.io/drain, or set it to auto",
        address(1)
    );
    assert_eq!((warned[0].1, polls_of_pools(&world)), (&*note, 0));
    world.restart();
    world.run(5);
    assert_eq!(too_short(&world).len(), 3);
    assert_eq!(world.slept, [key("web"), key("web")]);
}

#[test]
fn a_drain_that_was_long_enough_warns_nobody() {
    let mut late = observed();
    delete_sleeping(&mut late, 1, 45);
    late.run(DRAIN - 1);
    unlist(&mut late, 1);
    let mut only = World::new(Flavour::Haproxy, 1);
    delete_sleeping(&mut only, 1, 45);
    for mut world in [late, only] {
        world.run(30);
        assert_eq!(too_short(&world), []);
    }
}

#[test]
fn a_termination_gate_that_reaches_max_says_what_to_change() {
    let mut world = observed();
    delete_gated(&mut world, 1, "ReplicaSet");
    world.run(MAX - 1);
    assert_eq!(too_short(&world), []);
    world.run(1);
    assert!(
        too_short(&world)[0].1.contains("after 2m")
            && too_short(&world)[0].1.contains("Raise the MAX")
    );
}

#[test]
fn the_work_for_pods_that_leave_one_by_one_grows_with_their_number() {
    let visits = |pods: u8, is_local: bool| {
        let mut world = World::new(Flavour::Haproxy, pods);
        world.api.delete(Kind::Service, "early");
        world.put_balancer("edge", json!({"mode": "Observe"}));
        world.annotate(&[("balancer", "edge"), ("pool", "web"), ("drain", "auto")]);
        let policy = json!({"externalTrafficPolicy": is_local.then_some("Local")});
        world.patch(Kind::Service, "web", json!({"spec": policy}));
        world.run(40);
        let before = world.engine.index.visits();
        for number in 1..pods {
            delete_gated(&mut world, number, "ReplicaSet");
            world.run(0);
        }
        world.pools.get_mut(&HOME).unwrap().clear();
        world.run(2);
        assert_eq!(said(&world, pods - 1).0, "Deregistered");
        world.engine.index.visits() - before
    };
    for is_local in [false, true] {
        let (few, many) = (visits(10, is_local), visits(100, is_local));
        assert!(many <= few * 12, "{few} {many}");
    }
}

#[test]
fn a_pool_is_asked_about_the_second_ip_family_too() {
    let mut world = observed();
    let families = json!({"spec": {"ipFamilies": ["IPv4", "IPv6"]}});
    world.patch(Kind::Service, "web", families);
    let ips = json!([{"ip": "10.0.0.1"}, {"ip": "fd00::1"}]);
    world.patch(Kind::Pod, "web-1", json!({"status": {"podIPs": ips}}));
    unlist(&mut world, 1);
    let pool = world.pools.get_mut(&HOME).unwrap();
    pool.insert("[fd00::1]:8080".parse().unwrap(), State::Healthy);
    delete_gated(&mut world, 1, "ReplicaSet");
    world.run_with(20, is_held);
    assert!(said(&world, 1).1.contains("[fd00::1]:8080"));
}

#[test]
fn an_early_endpoint_stays_serving_unless_the_balancer_would_hold_the_pod_for_it() {
    for (mut world, stays) in [(World::new(Flavour::Haproxy, 2), true), (observed(), false)] {
        delete_gated(&mut world, 1, "ReplicaSet");
        world.run(1);
        let slice = world.api.all(Kind::Slice).next().unwrap();
        let mut endpoints = slice["endpoints"].as_array().unwrap().iter();
        let own = endpoints.find(|it| it["targetRef"]["name"] == "web-1");
        let serving = json!({"ready": false, "serving": true, "terminating": true});
        assert_eq!(own.map(|it| &it["conditions"]), stays.then_some(&serving));
    }
}
