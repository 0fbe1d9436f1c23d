use serde_json::json;

use super::*;
use crate::app::cluster::conditions;
use crate::app::model::gate::{Decision, Reason};
use crate::app::model::names::GROUP;

fn observing(pods: &[Value]) -> Rig {
    let mut rig = Rig::new(
        &with(balancer(), json!({"spec": {"mode": "Observe"}})),
        pods,
    );
    rig.load(vec![]);
    rig
}

fn first() -> Subject {
    Subject::Pod(key("web-1"))
}

fn being_written(rig: &Rig) -> Option<Reason> {
    match rig.write(&first())? {
        Write::Gates(_, decisions) => Some(decisions[0].1.reason),
        other => panic!("{other:?}"),
    }
}

#[test]
fn one_poll_serves_all_of_a_pools_pods_and_ends_with_the_last() {
    let mut rig = observing(&[pod(1), pod(2)]);
    let pools = |rig: &Rig| {
        rig.polls
            .keys()
            .filter(|id| matches!(id, PollId::Pool(_)))
            .count()
    };
    assert_eq!(pools(&rig), 1);
    rig.pod(&condition(pod(1), "service.readygate.io/web", true));
    assert_eq!(pools(&rig), 1);
    rig.change(Change::Pod(key("web-2"), None));
    assert_eq!(pools(&rig), 0);
}

#[test]
fn a_namesake_at_the_same_address_inherits_no_verdict() {
    let mut rig = observing(&[pod(1), pod(2)]);
    let late = rig.answer(&[(1, State::Healthy)]);
    rig.pass(1);
    rig.pod(&with(pod(1), json!({"metadata": {"uid": "another"}})));
    rig.deliver(late);
    assert_eq!(being_written(&rig), None);
    rig.poll(&[(1, State::Healthy)]);
    assert_eq!(being_written(&rig), Some(Reason::Healthy));
}

#[test]
fn an_answer_from_a_balancers_old_spec_is_dropped() {
    let mut rig = observing(&[pod(1)]);
    let late = rig.answer(&[(1, State::Healthy)]);
    let moved = with(
        balancer(),
        json!({"spec": {"mode": "Observe", "haproxy": {"addresses": ["other:9999"]}}}),
    );
    rig.change(Change::Balancer(
        Key::new("", "edge"),
        Some(read::<Balancer>(&moved)),
    ));
    rig.deliver(late);
    assert_eq!(being_written(&rig), None);
}

#[test]
fn a_gate_that_was_just_opened_is_not_closed_from_a_stale_cache() {
    let mut rig = observing(&[pod(1)]);
    rig.poll(&[(1, State::Healthy)]);
    rig.finish(first(), Outcome::Written(Some(2)));
    rig.poll(&[(1, State::Unhealthy)]);
    rig.pass(3);
    assert_eq!(being_written(&rig), None);

    // Should the watch stay behind, the API server refuses the write for its version.
    let metadata = |reason| {
        conditions::patch(
            &read::<Pod>(&pod(1)),
            &[("gate".into(), Decision::new(reason, ""))],
            at(0),
        )["metadata"]
            .take()
    };
    assert_eq!(
        metadata(Reason::Unhealthy),
        json!({"uid": "uid-1", "resourceVersion": "1"})
    );
    assert_eq!(metadata(Reason::Healthy), json!({"uid": "uid-1"}));
}

#[test]
fn a_failed_write_is_tried_again_with_no_other_event() {
    let mut rig = observing(&[pod(1)]);
    rig.poll(&[(1, State::Healthy)]);
    rig.finish(first(), Outcome::Failed);
    assert_eq!(being_written(&rig), None);
    rig.pass(1);
    assert_eq!(being_written(&rig), Some(Reason::Healthy));
}

#[test]
fn a_passing_reason_is_not_written_and_a_lasting_one_only_once() {
    let mut rig = observing(&[pod(1)]);
    rig.poll(&[]);
    rig.poll(&[(1, State::Initial)]);
    rig.pass(1);
    let Some(Write::Gates(cached, decisions)) = rig.write(&first()).cloned() else {
        panic!("no write")
    };
    assert_eq!(decisions[0].1.reason, Reason::Waiting);

    let mut echoed = with(pod(1), json!({"metadata": {"resourceVersion": "2"}}));
    let written = conditions::patch(&cached, &decisions, at(1))["status"]["conditions"][0].take();
    echoed["status"]["conditions"]
        .as_array_mut()
        .unwrap()
        .push(written);
    rig.finish(first(), Outcome::Written(Some(2)));
    rig.pod(&echoed);
    rig.pass(3600);
    assert_eq!(being_written(&rig), None);
}

#[test]
fn timeout_goes_on_from_where_the_group_gate_paused_it() {
    let grouped = |open: bool, second| {
        let mut pod = pod(1);
        pod["spec"]["readinessGates"]
            .as_array_mut()
            .unwrap()
            .push(json!({"conditionType": GROUP}));
        let gate = json!({"type": GROUP, "status": if open { "True" } else { "False" }, "reason": "Released", "lastTransitionTime": at(second)});
        pod["status"]["conditions"]
            .as_array_mut()
            .unwrap()
            .push(gate);
        pod
    };
    let mut rig = observing(&[grouped(true, 0)]);
    rig.change(Change::Service(
        key("web"),
        Some(read::<Service>(&service(
            "web",
            &[("balancer", "edge"), ("timeout", "10")],
        ))),
    ));
    rig.pass(7);
    rig.pod(&grouped(false, 7));
    rig.pass(93);
    rig.pod(&grouped(true, 100));
    rig.finish(first(), Outcome::Failed);
    rig.pass(3);
    assert_eq!(being_written(&rig), Some(Reason::TimedOut));
}
