//! What a node's death leaves behind: pods that only look fit, and a leader that cannot confirm what it sees.

use serde_json::json;

use super::world::{Flavour, HOME, Kind, World};
use crate::app::controller::protocol::{Read, Request};
use crate::app::fixtures::{address, condition};

#[test]
fn a_pod_that_returns_from_a_dead_node_passes_the_checks_first() {
    let mut world = World::new(Flavour::Haproxy, 2);
    world.set_node(1, false);
    let stale = condition(world.pod(1).unwrap().clone(), "Ready", false);
    world.api.put(Kind::Pod, stale);
    world.sick.insert(address(1));
    world.run(5);
    assert_eq!(world.listed(HOME), [2]);

    world.set_node(1, true);
    world.run_with(5, |world| assert_eq!(world.serving(HOME), [2]));
    assert_eq!(world.listed(HOME), [1, 2]);

    world.sick.clear();
    world.run(5);
    assert_eq!(world.serving(HOME), [1, 2]);
}

/// Runs for so many seconds, in which every live read of a pod fails.
fn run_unconfirmed(world: &mut World, seconds: u32) {
    for _ in 0..seconds {
        for _ in 0..20 {
            while world.deliver(Kind::Pod) || world.deliver(Kind::Record) {}
            world.think();
            let next = world.requests.front();
            let fails = matches!(next, Some((_, Request::Read(Read::Verify(_)))));
            world.answer(!fails, true);
            world.poll();
        }
        world.pass(std::time::Duration::from_secs(1));
    }
}

#[test]
fn while_a_new_leaders_live_reads_fail_only_removals_wait() {
    let mut world = World::new(Flavour::Haproxy, 3);
    let taken_out = json!({"metadata": {"labels": {"app": "other"}}});
    world.patch(Kind::Pod, "web-1", taken_out);
    world.restart();
    world.start_pod(4, 4, "web");
    run_unconfirmed(&mut world, 10);
    assert_eq!(world.serving(HOME), [1, 2, 3, 4]);

    world.sick.insert(address(1));
    world.reload_balancers();
    world.joined_as_up.clear();
    run_unconfirmed(&mut world, 5);
    assert_eq!(world.serving(HOME), [2, 3, 4]);
    assert!(!world.joined_as_up.contains(&(HOME, address(1))));
    let recorded = world.api.records().remove(0).contents.record.staying();
    assert!(recorded.contains(&address(1)));

    world.run(5);
    assert_eq!(world.listed(HOME), [2, 3, 4]);
}

#[test]
fn writes_that_fail_do_not_keep_the_live_reads_from_their_turn() {
    let mut world = World::new(Flavour::Haproxy, 2);
    world.api.delete(Kind::Pod, "web-1");
    world.api.refuses_records = true;
    world.restart();
    world.start_pod(3, 3, "web");
    run_unconfirmed(&mut world, 5);
    assert_eq!(world.listed(HOME), [1, 2]);
    world.run(10);
    assert_eq!(world.listed(HOME), [2]);
}
