use serde_json::{Value, json};

use crate::app::api::group::Succeeded;
use crate::app::fixtures::*;
use crate::app::model::group::{Membership, Tally};
use crate::app::model::names::{GROUP, GROUP_BY, GROUP_SIZE, KUEUE_GROUP, KUEUE_SIZE};
use crate::app::model::pod::Pod;

fn membership(labels: Value, annotations: Value) -> Membership {
    *read::<Pod>(&json!({"metadata": {"labels": labels, "annotations": annotations}}))
        .group
        .clone()
        .unwrap()
}

fn member(number: u8, size: &str) -> Value {
    with(
        pod(number),
        json!({"metadata": {"labels": {GROUP: "g"}, "annotations": {GROUP_SIZE: size}}}),
    )
}

fn succeeded(pod: Value) -> Value {
    with(
        condition(pod, "ContainersReady", false),
        json!({"status": {"phase": "Succeeded"}}),
    )
}

fn tally(pods: &[Value], remembered: &[Succeeded]) -> Tally {
    let pods: Vec<_> = pods.iter().map(read::<Pod>).collect();
    Tally::count(
        &pods
            .iter()
            .map(|pod| (&**pod, pod.node.is_some()))
            .collect::<Vec<_>>(),
        remembered,
        None,
    )
    .unwrap()
}

#[test]
fn a_group_is_named_by_its_label_by_another_or_by_kueue() {
    let by_other = membership(
        json!({"key": "b", GROUP: "a"}),
        json!({GROUP_SIZE: " 2 ", GROUP_BY: "key"}),
    );
    assert_eq!(
        (
            by_other.object.as_deref().unwrap(),
            by_other.size,
            by_other.counts(false)
        ),
        ("b", Some(2), true)
    );
    let by_kueue = membership(
        json!({KUEUE_GROUP: "label"}),
        json!({KUEUE_GROUP: "annotation", KUEUE_SIZE: "3"}),
    );
    assert_eq!(
        (
            by_kueue.object.as_deref().unwrap(),
            by_kueue.size,
            by_kueue.counts(false)
        ),
        ("annotation", Some(3), false)
    );
    let object = |name| membership(json!({GROUP: name}), json!({})).object;
    assert_ne!(object("My_Group"), object("my_group"));
}

#[test]
fn a_bad_size_or_no_name_gives_a_problem_and_no_size() {
    for (labels, size) in [
        (json!({GROUP: "g"}), "0"),
        (json!({GROUP: "g"}), "-2"),
        (json!({GROUP: "g"}), "3.5"),
        (json!({GROUP: "g"}), "99999999999"),
        (json!({}), "3"),
    ] {
        let membership = membership(labels, json!({GROUP_SIZE: size}));
        assert!(membership.size.is_none() && membership.problem.unwrap().contains(size));
    }
}

#[test]
fn the_largest_size_wins_and_the_message_names_who_is_missing() {
    let on_dead_node = with(member(4, "2"), json!({"spec": {"nodeName": "dead"}}));
    let tally = tally(
        &[
            member(1, "2"),
            condition(member(2, "5"), "ContainersReady", false),
            terminating(member(3, "2")),
            on_dead_node,
        ],
        &[],
    );
    let missing = "web-2 (containers not ready), web-3 (terminating), web-4 (its Node is NotReady), 1 that does not exist yet";
    assert_eq!(
        tally.message,
        format!("group g has 1 of 5 members ready; missing: {missing}")
    );
}

#[test]
fn a_member_that_succeeded_counts_after_it_is_gone_but_never_twice() {
    let remembered = tally(&[succeeded(member(1, "2")), member(2, "2")], &[]).succeeded;
    assert!(tally(&[member(2, "2")], &remembered).is_complete());
    assert!(
        tally(
            &[terminating(succeeded(member(1, "2"))), member(2, "2")],
            &remembered
        )
        .is_complete()
    );
    let namesake = with(member(1, "2"), json!({"metadata": {"uid": "another"}}));
    assert_eq!(tally(&[namesake], &remembered).ready, 1);
    let many: Vec<_> = (1..9)
        .map(|number| succeeded(member(number, "2")))
        .collect();
    assert_eq!(tally(&many, &[]).succeeded.len(), 2);
}

#[test]
fn a_member_that_was_stopped_and_exited_with_zero_has_not_succeeded() {
    for stopped in [
        terminating(succeeded(member(1, "2"))),
        condition(succeeded(member(1, "2")), "DisruptionTarget", true),
    ] {
        assert_eq!(tally(&[stopped, member(2, "2")], &[]).ready, 1);
    }
}

#[test]
fn a_member_that_failed_or_is_being_deleted_has_no_say_in_the_size() {
    let failed = with(member(3, "4"), json!({"status": {"phase": "Failed"}}));
    assert!(tally(&[member(1, "1"), terminating(member(2, "4")), failed], &[]).is_complete());
}

#[test]
fn kueues_keys_do_not_take_a_member_without_a_size_out_of_its_group() {
    let worker = membership(
        json!({GROUP: "g", KUEUE_GROUP: "other"}),
        json!({KUEUE_SIZE: "3"}),
    );
    assert_eq!(
        (worker.object.as_deref().unwrap(), worker.counts(false)),
        ("g", true)
    );
}
