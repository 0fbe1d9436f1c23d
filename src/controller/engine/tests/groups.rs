use serde_json::json;

use super::*;
use crate::app::model::names::{GROUP, GROUP_SIZE};

fn member(number: u8, size: Option<&str>, phase: &str) -> Value {
    let pod = with(
        pod(number),
        json!({"metadata": {"labels": {GROUP: "g"}, "annotations": {GROUP_SIZE: size}}, "status": {"phase": phase}}),
    );
    condition(pod, "ContainersReady", false)
}

/// The size and ready count that are written after these changes arrive together.
fn written_after(before: &[Value], gone: &[&str], new: &[Value]) -> (u32, u32) {
    let (mut rig, group) = (Rig::new(&balancer(), before), Subject::Group(key("g")));
    for name in gone {
        rig.engine.apply(Change::Pod(key(name), None));
    }
    for pod in new {
        rig.pod(pod);
    }
    rig.finish(group.clone(), Outcome::Failed);
    rig.pass(1);
    match rig.write(&group) {
        Some(Write::Group { wanted, .. }) => {
            (wanted.spec.size, wanted.status.as_ref().unwrap().ready)
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_group_keeps_its_size_and_memory_while_the_only_member_with_a_size_is_replaced() {
    let before = [
        member(1, Some("3"), "Running"),
        member(2, None, "Succeeded"),
        member(3, None, "Running"),
    ];
    assert_eq!(written_after(&before, &["web-1", "web-2"], &[]), (3, 1));
}

#[test]
fn a_new_group_of_the_same_name_inherits_no_successes() {
    assert_eq!(
        written_after(
            &[member(1, Some("1"), "Succeeded")],
            &["web-1"],
            &[member(2, Some("1"), "Pending")]
        ),
        (1, 0)
    );
}
