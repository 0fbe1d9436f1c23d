//! How long a Service's last pods wait for the next, and what is said if it does not come.

use serde_json::{Value, json};

use super::departures::{MAX, delete_gated, delete_sleeping, is_held, said, too_short};
use super::world::{DRAIN, Flavour, HOME, Kind, World};
use crate::app::fixtures::{read, with};
use crate::app::model::drain::hooked_pod::{HookedPod, Stage};
use crate::app::model::pod::Pod;

fn stage(world: &World, number: u8) -> Stage {
    let pod = read::<Pod>(world.pod(number).unwrap());
    HookedPod::of(&pod).unwrap().stage
}

/// The pod `web-9`, which has not started.
fn pending(world: &mut World, patch: Value) {
    world.start_pod(9, 9, "web");
    let pod = world.pod(9).unwrap().clone();
    let waiting = json!({"status": {"phase": "Pending", "podIP": null, "conditions": []}});
    world.api.put(Kind::Pod, with(with(pod, waiting), patch));
}

fn unschedulable() -> Value {
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    json!({"spec": {"nodeName": null}, "status": {"conditions": [condition]}})
}

/// The only pod is held and in its pool for so many seconds, and then goes with none to follow.
#[track_caller]
fn waits(world: &mut World, seconds: u64) {
    world.run_with(seconds - 1, |world| {
        is_held(world);
        assert_eq!(world.serving(HOME), [1]);
    });
    world.run(2);
    assert_eq!(stage(world, 1), Stage::Last);
}

#[test]
fn a_replacement_has_15_s_to_appear_and_scaling_to_zero_is_no_warning() {
    let mut world = World::new(Flavour::Haproxy, 1);
    delete_gated(&mut world, 1, "ReplicaSet");
    waits(&mut world, DRAIN);
    assert_eq!(too_short(&world), []);

    let mut world = World::new(Flavour::Haproxy, 1);
    delete_gated(&mut world, 1, "ReplicaSet");
    world.run_with(DRAIN - 1, is_held);
    pending(&mut world, json!({}));
    world.run_with(60, is_held);
}

#[test]
fn a_pod_that_no_other_can_replace_while_it_runs_waits_for_none() {
    let preempted = json!([
        {"type": "ContainersReady", "status": "True"},
        {"type": "service.readygate.io/web", "status": "True"},
        {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"},
    ]);
    for (owner, patch) in [
        ("StatefulSet", json!({})),
        ("ReplicaSet", json!({"status": {"conditions": preempted}})),
    ] {
        let mut world = World::new(Flavour::Haproxy, 1);
        world.patch(Kind::Pod, "web-1", patch);
        delete_gated(&mut world, 1, owner);
        pending(&mut world, json!({}));
        waits(&mut world, 1);
    }
}

#[test]
fn a_replacement_that_the_old_pod_may_block_gets_15_s_and_a_warning() {
    let claim = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}});
    for obstacle in [unschedulable(), claim] {
        let mut world = World::new(Flavour::Haproxy, 1);
        delete_gated(&mut world, 1, "ReplicaSet");
        pending(&mut world, obstacle);
        waits(&mut world, DRAIN);
        assert!(
            too_short(&world)[0]
                .1
                .contains("cannot start beside this one")
        );
    }
}

#[test]
fn on_a_node_that_is_being_removed_it_blocks_nothing_and_waits_until_max() {
    let taint = json!({"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]});
    for spec in [json!({"unschedulable": true}), taint] {
        let mut world = World::new(Flavour::Haproxy, 1);
        delete_gated(&mut world, 1, "ReplicaSet");
        pending(&mut world, unschedulable());
        world.run(1);
        world.patch(Kind::Node, "node-1", json!({"spec": spec}));
        world.run_with(MAX - 3, |world| assert_eq!(world.serving(HOME), [1]));
        assert_eq!(too_short(&world), []);
        world.run(1);
        assert!(world.serving(HOME).is_empty());
        let warned = too_short(&world);
        assert_eq!(
            Vec::from_iter(warned.iter().map(|it| it.0)),
            ["web-1", "web"]
        );
        assert!(
            warned[0].1.contains("with no other Ready. Find out why"),
            "{warned:?}"
        );
    }
}

#[test]
fn a_fixed_drain_that_leaves_the_pool_dark_says_so() {
    let mut world = World::new(Flavour::Haproxy, 1);
    delete_sleeping(&mut world, 1, 45);
    pending(&mut world, json!({}));
    world.run(30);
    let warned = too_short(&world);
    assert!(
        warned.len() == 2 && warned[0].1.contains("to auto"),
        "{warned:?}"
    );
}

#[test]
fn a_release_is_taken_back_when_the_other_pods_go_too() {
    for restarts in [false, true] {
        let mut world = World::new(Flavour::Haproxy, 3);
        for number in [1, 2] {
            delete_gated(&mut world, number, "ReplicaSet");
            world.run(1);
            assert_eq!(stage(&world, number), Stage::Released);
        }
        if restarts {
            world.restart();
        }
        delete_gated(&mut world, 3, "ReplicaSet");
        pending(&mut world, json!({}));
        world.run(0);
        let stages = |world: &World| [1, 2, 3].map(|number| stage(world, number));
        world.run_with(40, |world| assert_eq!(stages(world), [Stage::Held; 3]));
        assert_eq!(said(&world, 1).0, "LastTarget");
        world.start_pod(9, 9, "web");
        world.run(5);
        assert_eq!(
            (stages(&world), too_short(&world)),
            ([Stage::Released; 3], vec![])
        );
    }
}

#[test]
fn a_silent_balancer_takes_no_release_back() {
    let mut world = World::new(Flavour::Haproxy, 2);
    delete_gated(&mut world, 1, "ReplicaSet");
    world.run(2);
    world.balancers_answer = false;
    world.restart();
    world.run_with(10, |world| assert_eq!(stage(world, 1), Stage::Released));
}
