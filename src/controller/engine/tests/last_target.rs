//! The last target, a pod that returns, and pods that share an address.

use serde_json::json;

use super::world::{DRAIN, Flavour, HOME, Kind, World};
use crate::app::fixtures::address;

#[test]
fn an_only_replica_stays_until_another_is_healthy() {
    for (flavour, restarts) in [
        (Flavour::Haproxy, false),
        (Flavour::Haproxy, true),
        (Flavour::Aws, true),
    ] {
        let mut world = World::new(flavour, 1);
        world.evict(1);
        world.run(3);
        if restarts {
            world.restart();
        }
        world.start_pod(2, 2, "web");
        world.sick.insert(address(2));
        world.run_with(5, |world| assert_eq!(world.serving(HOME), [1]));
        assert_eq!(world.early(), [1, 2]);
        world.sick.clear();
        world.run(1);
        assert_eq!((world.listed(HOME), world.early()), (vec![2], vec![2]));
    }
}

#[test]
fn it_leaves_just_before_its_drain_ends() {
    for hook in [
        json!({"sleep": {"seconds": DRAIN}}),
        json!({"exec": {"command": ["own"]}}),
    ] {
        let mut world = World::new(Flavour::Haproxy, 1);
        world.evict(1);
        let mut pod = world.pod(1).unwrap().clone();
        pod["spec"]["containers"][0]["lifecycle"]["preStop"] = hook;
        world.api.put(Kind::Pod, pod);
        world.run(DRAIN - 2);
        assert_eq!((world.serving(HOME), world.early()), (vec![1], vec![1]));
        world.run(1);
        assert!(
            world.pod(1).is_some() && world.listed(HOME).is_empty() && world.early().is_empty()
        );
    }
}

#[test]
fn a_terminating_pod_leaves_at_once_if_another_is_healthy_or_it_cannot_serve() {
    type Change = fn(&mut World);
    let cases: [(u8, Change); 5] = [
        (2, |_| {}),
        (2, |world| world.restart()),
        (1, |world| world.set_ready(1, false)),
        (1, |world| world.set_node(1, false)),
        (1, |world| {
            world.patch(Kind::Pod, "web-1", json!({"spec": {"containers": [{"ports": [{"name": "http", "containerPort": 8080}]}]}}))
        }),
    ];
    for (pods, change) in cases {
        let mut world = World::new(Flavour::Haproxy, pods);
        world.evict(1);
        change(&mut world);
        world.run(0);
        assert!(!world.listed(HOME).contains(&1) && !world.early().contains(&1));
    }
    let mut world = World::new(Flavour::Haproxy, 1);
    world.evict(1);
    world.sick.insert(address(1));
    world.run(1);
    assert!(world.listed(HOME).is_empty());
}

#[test]
fn a_pod_whose_gate_is_open_goes_back_in_as_up_and_a_new_one_at_its_address_does_not() {
    let ways: [fn(&mut World, bool); 3] = [
        |world, back| world.set_ready(1, back),
        |world, back| world.set_node(1, back),
        |world, back| {
            world.patch(
                Kind::Pod,
                "web-1",
                json!({"metadata": {"labels": {"app": if back { "web" } else { "out" }}}}),
            )
        },
    ];
    for way in ways {
        let mut world = World::new(Flavour::Haproxy, 2);
        way(&mut world, false);
        world.run(3);
        assert_eq!(world.listed(HOME), [2]);
        world.restart();
        way(&mut world, true);
        world.run(0);
        assert_eq!(world.serving(HOME), [1, 2]);
    }
    let mut world = World::new(Flavour::Haproxy, 2);
    world.api.delete(Kind::Pod, "web-1");
    world.run(0);
    world.start_pod(1, 1, "web");
    world.run(1);
    world.reload_balancers();
    world.api.delete(Kind::Pod, "web-1");
    world.start_pod(1, 1, "web");
    world.run(0);
    assert_eq!(
        (world.listed(HOME), world.serving(HOME)),
        (vec![1, 2], vec![2])
    );
}

#[test]
fn a_new_target_port_has_to_pass_its_checks() {
    let mut world = World::new(Flavour::Haproxy, 1);
    world.patch(
        Kind::Service,
        "web",
        json!({"spec": {"ports": [{"name": "http", "port": 80, "targetPort": 9}]}}),
    );
    world.run_with(2, |world| assert_eq!(world.serving(HOME), [1]));
    assert_eq!(world.listed(HOME), [1, 1]);
}

#[test]
fn pods_that_share_an_address_get_one_entry_with_the_best_state() {
    for (old, new) in [(1, 2), (2, 1)] {
        let mut world = World::new(Flavour::Haproxy, 0);
        world.annotate(&[("balancer", "edge"), ("pool", "web"), ("settle", "1h")]);
        world.start_pod(old, 7, "web");
        let mut pod = world.pod(old).unwrap().clone();
        pod = crate::app::fixtures::condition(pod, "service.readygate.io/web", true);
        world.api.put(Kind::Pod, pod);
        world.run(2);
        world.evict(old);
        world.start_pod(new, 7, "web");
        world.run(1);
        world.reload_balancers();
        world.change_leader();
        world.run(0);
        assert_eq!((world.serving(HOME), world.early()), (vec![7], vec![7]));
        assert_eq!(
            world.api.all(Kind::Slice).next().unwrap()["endpoints"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
    }
}

#[test]
fn a_pod_that_its_service_dropped_leaves_as_soon_as_it_terminates() {
    let mut world = World::new(Flavour::Haproxy, 2);
    world.patch(
        Kind::Service,
        "web",
        json!({"spec": {"selector": {"app": "green"}}}),
    );
    world.run(1);
    world.evict(1);
    world.run(0);
    assert_eq!(world.listed(HOME), [2]);
}
