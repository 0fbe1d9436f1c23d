//! The decisions of `protect`, history by history.

mod simulation;
mod world;

use std::time::Duration;

use serde_json::{Value, json};

use self::world::{DRAIN, Fate, Pod, TIMEOUT, World};
use super::decide::{Step, decide, why_late};
use super::view::{Member, Place, Pools};
use crate::app::cli::survey::pod::{MARK, TEMPLATE_HASH, Workload};
use crate::app::fixtures::{at, key, with};
use crate::app::model::settings::catalog::Catalog;

const LONG: i64 = 1000;

/// A pod of the Deployment `web`.
pub fn member(pod: &Value, catalog: &Catalog) -> Option<Member> {
    let workload = Workload {
        key: key("web"),
        kind: "Deployment".into(),
    };
    Member::decode(&pod.to_string(), &workload, catalog, at(0)).unwrap()
}

/// One replica, which a run that was killed has freed, and its name.
fn half_done(replacement: Fate) -> (World, String) {
    let mut world = World::new(1, 1);
    let write = world.read(&mut world.run()).unwrap();
    assert!(write.what == "free" && world.write(&write));
    world.next_fate = replacement;
    world.reconcile();
    (world, write.pod)
}

fn replacement(world: &World) -> String {
    let is_owned = |pod: &Pod| pod.place() == Some(Place::Owned);
    world.names(is_owned).pop().unwrap()
}

#[test]
fn pods_are_replaced_as_many_at_a_time_as_the_surge_allows() {
    let mut world = World::new(3, 2);
    assert_eq!(
        world.play(&mut world.run(), LONG),
        "free, take out, free, take out, delete, delete, free, take out, delete, done"
    );
    assert_eq!(world.names(|pod| pod.serves() && pod.has_hook()).len(), 3);
}

#[test]
fn a_second_run_does_not_take_a_pod_that_the_first_gave_back() {
    let (mut world, old) = half_done(Fate::NeverReady);
    let (mut first, mut second) = (world.run(), world.run());
    assert_eq!(world.play(&mut first, 10), "wait");
    assert_eq!(world.play(&mut second, 0), "wait");
    assert_eq!(world.play(&mut first, LONG), "doom, give back, stop");
    assert_eq!(world.play(&mut second, LONG), "stop");
    assert_eq!(world.names(Pod::serves), [old]);
}

#[test]
fn two_runs_that_see_the_pool_differently_spend_one_replacement_once() {
    let mut world = World::new(2, 2);
    world.next_fate = Fate::NeverReady;
    let old = world.names(Pod::serves);
    assert_eq!(world.play(&mut world.run(), 0), "free, free, wait");
    world.set_ready(&replacement(&world), true);
    world.pods.get_mut(&old[1]).unwrap().in_pool = false;
    let first = world.read(&mut world.run());
    world.pods.get_mut(&old[1]).unwrap().in_pool = true;
    let second = world.read(&mut world.run());
    for write in [first, second].into_iter().flatten() {
        world.write(&write);
    }
    assert_eq!(world.serving(), 2);
}

#[test]
fn an_evicted_pod_keeps_its_labels_and_its_replacement_is_still_awaited() {
    let (mut world, old) = half_done(Fate::NeverReady);
    let mut run = world.run();
    assert_eq!(world.play(&mut run, 1), "wait");
    world.evict(&old);
    assert_eq!(world.play(&mut run, 5), "wait");
    world.set_ready(&replacement(&world), true);
    assert_eq!(world.play(&mut run, 0), "done");
    assert_eq!(world.pods[&old].left, None);
}

#[test]
fn a_pod_whose_service_is_missing_still_waits_for_its_replacement() {
    let (mut world, old) = half_done(Fate::NeverReady);
    world.delete_the_service();
    assert_eq!(world.play(&mut world.run(), LONG), "stop");
    assert!(world.pods[&old].serves());
    world.set_ready(&replacement(&world), true);
    assert_eq!(world.play(&mut world.run(), LONG), "delete, done");
}

#[test]
fn a_replacement_that_only_seems_ready_takes_no_place_in_any_later_run() {
    for (fate, words) in [
        (Fate::Bare, "was created without its gate or drain too"),
        (
            Fate::BareAndLacking,
            "was created without its gate or drain too",
        ),
        (Fate::TimedOut, "opened as TimedOut"),
    ] {
        let (mut world, old) = half_done(fate);
        world.start_pods();
        let mut run = world.run();
        assert_eq!(world.play(&mut run, LONG), "stop", "{fate:?}");
        assert!(why_late(&world.view(), &run, world.now()).contains(words));
        assert!(world.pods[&old].serves());

        // As the message advises.
        world.next_fate = Fate::Sound;
        world.evict(&replacement(&world));
        assert_eq!(world.play(&mut world.run(), LONG), "take out, delete, done");
    }
}

#[test]
fn a_protected_pod_counts_only_while_its_pool_has_it() {
    let (mut world, _) = half_done(Fate::Sound);
    let (new, mut run) = (replacement(&world), world.run());
    world.pods.get_mut(&new).unwrap().in_pool = false;
    assert_eq!(world.play(&mut run, 10), "wait");
    world.pods.get_mut(&new).unwrap().in_pool = true;
    assert_eq!(world.play(&mut run, LONG), "take out, delete, done");
}

#[test]
fn a_gate_that_timed_out_counts_once_the_pool_has_been_seen_to_take_the_pod() {
    let (mut world, _) = half_done(Fate::TimedOut);
    world.pods.get_mut(&replacement(&world)).unwrap().in_pool = true;
    world.start_pods();
    assert_eq!(world.read(&mut world.run()), Err("wait"));
    world.second += 10;
    let mut unasked = world.view();
    unasked.pools = Pools::default();
    assert!(matches!(
        decide(&unasked, &world.run(), world.now()),
        Step::Wait
    ));
    assert_eq!(world.play(&mut world.run(), LONG), "take out, delete, done");
}

#[test]
fn the_timeout_does_not_cut_min_ready_seconds_short() {
    let (mut world, _) = half_done(Fate::Sound);
    world.min_ready = 60;
    let mut run = world.run();
    assert_eq!(world.play(&mut run, 60), "wait");
    assert_eq!(world.play(&mut run, LONG), "take out, delete, done");
}

#[test]
fn a_replacement_that_turns_ready_as_the_old_pod_returns_is_the_one_to_go() {
    let (mut world, old) = half_done(Fate::NeverReady);
    let (new, mut run) = (replacement(&world), world.run());
    assert_eq!(world.play(&mut run, TIMEOUT), "wait");
    world.second += 1;
    for what in ["doom", "give back"] {
        let write = world.read(&mut run).unwrap();
        assert!(write.what == what && world.write(&write));
    }
    world.set_ready(&new, true);
    assert_eq!(world.reconcile(), [new]);
    assert!(world.pods[&old].serves());
}

#[test]
fn no_pod_is_given_back_that_its_replica_set_would_delete() {
    let ailing: fn(&mut World, &str) = |world, old| world.set_ready(old, false);
    for change in [ailing, |world, _| world.hash += 1] {
        let (mut world, old) = half_done(Fate::NeverReady);
        change(&mut world, &old);
        assert_eq!(world.play(&mut world.run(), LONG), "stop");
        assert!(world.pods[&old].is_in_service());
    }
}

/// The simulation found the first half.
#[test]
fn a_replica_set_that_lacks_a_pod_gets_the_old_one_back_only_if_it_can_make_none() {
    let (mut world, _) = half_done(Fate::NeverReady);
    let mut run = world.run();
    assert_eq!(world.play(&mut run, TIMEOUT), "wait");
    world.second += 1;
    world.evict(&replacement(&world));
    assert_eq!(world.read(&mut run.clone()), Err("stop"));
    world.next_fate = Fate::Refused;
    assert_eq!(world.play(&mut run, 0), "give back, stop");
}

#[test]
fn pods_that_a_replica_set_is_about_to_delete_are_no_cover() {
    let mut world = World::new(3, 2);
    world.next_fate = Fate::NeverReady;
    assert_eq!(world.play(&mut world.run(), 0), "free, free, wait");
    world.set_ready(&replacement(&world), true);
    world.play(&mut world.run(), 0);
    // It still owns an old pod, a Ready new one and an unready one, and may delete any of them.
    world.replicas = 2;
    assert_eq!(world.read(&mut world.run()), Err("wait"));
    world.reconcile();
    assert_eq!(world.read(&mut world.run()).unwrap().what, "take out");
}

#[test]
fn argo_cd_is_kept_from_a_freed_pod_until_that_is_given_back() {
    let mut world = World::new(1, 1);
    let old = replacement(&world);
    let own = json!({"argocd.argoproj.io/sync-options": "Replace=true"});
    world.change(&old, &json!({"metadata": {"annotations": own}}));
    let metadata = |world: &World| {
        with(
            world.pods[&old].json["metadata"].clone(),
            json!({"resourceVersion": null}),
        )
    };
    let (before, mut run) = (metadata(&world), world.run());
    world.next_fate = Fate::NeverReady;
    assert_eq!(world.play(&mut run, 0), "free, wait");
    let annotations = &metadata(&world)["annotations"];
    assert_eq!(
        annotations["argocd.argoproj.io/sync-options"],
        "Prune=false"
    );
    assert_eq!(
        annotations["argocd.argoproj.io/compare-options"],
        "IgnoreExtraneous"
    );
    assert_eq!(world.play(&mut run, LONG), "doom, give back, stop");
    assert_eq!(metadata(&world), before);
}

#[test]
fn a_drain_counts_only_from_when_this_run_sees_it_and_while_readygate_works() {
    let (mut world, _) = half_done(Fate::Sound);
    assert_eq!(world.play(&mut world.run(), DRAIN - 1), "take out, wait");
    let mut run = world.run();
    assert_eq!(world.play(&mut run, DRAIN - 1), "wait");
    world.doubt = Some("no replica of readygate leads".into());
    assert_eq!(world.play(&mut run, LONG), "stop");
    world.doubt = None;
    assert_eq!(world.play(&mut run, DRAIN - 1), "wait");
    assert_eq!(world.play(&mut run, 1), "delete, done");
}

#[test]
fn what_the_first_release_left_half_done_is_finished_safely() {
    for (labels, fate, steps) in [
        (json!({}), Fate::Sound, "take out, delete, done"),
        (json!({"app": null}), Fate::Sound, "delete, done"),
        (json!({}), Fate::NeverReady, "doom, give back, stop"),
        // Its mark vouches for the replacement.
        (json!({}), Fate::TimedOut, "stop"),
    ] {
        let mut world = World::new(1, 1);
        let old = replacement(&world);
        let labels = with(json!({"app": "web", TEMPLATE_HASH: "1"}), labels);
        let freed = json!({"app": labels["app"], TEMPLATE_HASH: null});
        world.change(&old, &json!({"metadata": {"labels": freed}}));
        world.next_fate = fate;
        world.reconcile();
        let mark = json!({
            "deployment": "web", "replicaSet": "web-1", "hash": "1", "services": ["web"], "drainSeconds": 1,
            "timedOut": [replacement(&world)],
        });
        world.change(
            &old,
            &json!({"metadata": {"annotations": {MARK: mark.to_string()}}}),
        );
        assert_eq!(world.play(&mut world.run(), LONG), steps);
        let pod = &world.pods[&old];
        assert!(
            pod.left
                .map_or(pod.serves(), |left| world.second - left >= DRAIN)
        );
    }
}

#[test]
fn a_list_of_lacking_pods_that_is_cut_short_or_absent_is_a_doubt() {
    for (lacking, is_doubted) in [
        (json!(["a", "b"]), false),
        (json!(["a"]), true),
        (Value::Null, true),
    ] {
        let pool =
            json!({"name": "p", "state": "Lacking", "ready": 3, "healthy": 1, "message": ""});
        let findings = json!({"pools": [with(pool, json!({"lacking": lacking}))]});
        let mut pools = Pools::default();
        pools.add(&"web".into(), &serde_json::from_value(findings).unwrap());
        assert_eq!(pools.doubt.is_some(), is_doubted);
    }
}

#[test]
fn thirty_deployments_take_as_long_as_one() {
    let drains = |count| std::iter::repeat_n(Duration::from_secs(120), count);
    assert_eq!(super::in_all(drains(30)).as_secs(), 120);
    assert_eq!(
        super::in_all(drains(super::SIDE_BY_SIDE + 1)).as_secs(),
        240
    );
}
