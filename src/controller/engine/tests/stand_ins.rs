//! Stand-ins, under `externalTrafficPolicy: Local`. Odd pods are on one Node, and even pods on another.

use serde_json::json;

use super::departures::{MAX, delete_gated, is_held, said};
use super::world::{DRAIN, Flavour, Kind, World};

/// So many pods, which have settled.
fn local(pods: u8, more: &[(&str, &str)]) -> World {
    let mut world = World::new(Flavour::Haproxy, 0);
    world.annotate(&[&[("drain", "auto")], more].concat());
    let policy = json!({"spec": {"externalTrafficPolicy": "Local"}});
    world.patch(Kind::Service, "web", policy);
    for number in 1..=pods {
        world.start_pod(number, number, "web");
    }
    world.run(60);
    world
}

/// The only pod is evicted, and the next is starting on the other Node.
fn moving() -> World {
    let mut world = local(1, &[]);
    delete_gated(&mut world, 1, "ReplicaSet");
    world.start_pod(2, 2, "web");
    world.set_ready(2, false);
    world.run(0);
    assert_eq!(world.stand_ins(), [1]);
    world
}

#[track_caller]
fn stands_in(world: &mut World, seconds: u64) {
    world.run(0);
    world.run_with(seconds - 1, |world| {
        is_held(world);
        assert_eq!(world.stand_ins(), [1]);
    });
    world.run(1);
    assert!(world.stand_ins().is_empty());
}

#[test]
fn it_stays_until_another_node_has_settled_and_the_pod_15_s_longer() {
    for (settle, seconds, restarts) in [(&[][..], 30, false), (&[("node-settle", "45s")], 45, true)]
    {
        let mut world = local(1, settle);
        world.start_pod(2, 2, "web");
        delete_gated(&mut world, 1, "ReplicaSet");
        world.run(5);
        assert!(said(&world, 1).1.contains("stand-in"));
        if restarts {
            world.restart();
        }
        stands_in(&mut world, seconds - 5);
        world.run_with(DRAIN - 1, is_held);
        world.run(1);
        assert_eq!(said(&world, 1).0, "Deregistered");
    }
}

#[test]
fn there_is_none_where_the_balancer_has_a_node_or_it_is_turned_off() {
    let cluster = json!({"spec": {"externalTrafficPolicy": "Cluster"}});
    let mut worlds = [
        local(2, &[]),
        local(1, &[]),
        local(1, &[("node-settle", "0s")]),
        local(1, &[]),
    ];
    worlds[1].start_pod(3, 3, "web");
    worlds[3].patch(Kind::Service, "web", cluster);
    for mut world in worlds {
        delete_gated(&mut world, 1, "ReplicaSet");
        world.run_with(3, |world| assert!(world.stand_ins().is_empty()));
    }
}

#[test]
fn it_goes_in_time_for_max_or_when_no_pod_is_on_its_way() {
    stands_in(&mut moving(), MAX - DRAIN - 1);
    let mut world = moving();
    world.api.delete(Kind::Pod, "web-2");
    stands_in(&mut world, DRAIN);
}

#[test]
fn it_goes_with_its_pods_serving_whichever_leader_made_it() {
    let ends: [fn(&mut World); 5] = [
        |world| world.set_ready(1, false),
        |world| world.set_node(1, false),
        |world| world.api.delete(Kind::Pod, "web-1"),
        |world| world.api.delete(Kind::Service, "web"),
        |world| world.annotate(&[("drain", "auto"), ("node-settle", "0")]),
    ];
    for (end, restarts) in ends.into_iter().flat_map(|end| [(end, false), (end, true)]) {
        let mut world = moving();
        end(&mut world);
        if restarts {
            world.restart();
        }
        world.run(1);
        assert!(world.stand_ins().is_empty());
    }
}

#[test]
fn a_pod_beside_a_ready_one_is_held_while_the_rollout_may_take_that_one_too() {
    let mut world = local(1, &[]);
    world.start_pod(3, 3, "web");
    world.run(5);
    delete_gated(&mut world, 1, "ReplicaSet");
    world.start_pod(2, 2, "web");
    world.set_ready(2, false);
    world.run(3);
    world.run_with(30, is_held);
    assert!(world.stand_ins().is_empty());
    world.set_ready(2, true);
    world.run_with(DRAIN - 1, is_held);
    world.run(2);
    assert_eq!(said(&world, 1).0, "Deregistered");
}
