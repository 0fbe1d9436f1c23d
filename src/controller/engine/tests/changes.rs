//! Changes to Nodes and to bindings reach the pods and pools that depend on them.

use serde_json::json;

use super::world::{Flavour, HOME, Kind, World};
use super::*;
use crate::app::model::settings::catalog::Cloud;
use crate::app::wire::TargetGroupBinding;

#[test]
fn a_nodes_pods_leave_with_it_unless_they_are_the_last() {
    let mut world = World::new(Flavour::Haproxy, 2);
    world.set_node(1, false);
    world.run(0);
    assert_eq!((world.listed(HOME), world.early()), (vec![2], vec![2]));
    world.api.delete(Kind::Node, "node-0");
    world.run(0);
    assert_eq!(
        (world.listed(HOME), world.early()),
        (vec![1, 2], vec![1, 2])
    );
    world.set_node(1, true);
    world.run(0);
    assert_eq!((world.listed(HOME), world.early()), (vec![1], vec![1]));
}

#[test]
fn a_pod_on_a_dead_node_becomes_a_target_when_the_last_other_goes() {
    let mut world = World::new(Flavour::Haproxy, 0);
    world.set_node(1, false);
    world.start_pod(2, 2, "web");
    world.start_pod(1, 1, "web");
    world.run(3);
    assert_eq!(
        (world.gate(1), world.gate(2)),
        ("NotRegistered".into(), "Healthy".into())
    );
    world.api.delete(Kind::Pod, "web-2");
    world.run(1);
    assert_eq!(world.gate(1), "Healthy");
}

#[test]
fn a_waiting_pod_is_judged_by_its_services_present_binding() {
    let aws = json!({"spec": {"mode": "Observe", "haproxy": null, "aws": {"region": "r"}, "allow": [{"namespaces": ["*"], "pools": ["*"]}]}});
    let mut rig = Rig::new(&with(balancer(), aws), &[pod(1)]);
    rig.load(vec![]);
    let mut polled_after = |binding: Option<(&str, &str)>| {
        let binding = binding.map(|(service, group)| {
            let spec =
                json!({"serviceRef": {"name": service, "port": 80}, "targetGroupName": group});
            read::<TargetGroupBinding>(
                &json!({"metadata": {"name": "b", "namespace": "shop"}, "spec": spec}),
            )
        });
        rig.change(Change::Binding(Cloud::Aws, key("b"), binding));
        let pools = rig.polls.keys().filter_map(|id| match id {
            PollId::Pool(id) => Some(id.pool.to_string()),
            _ => None,
        });
        pools.collect::<String>()
    };
    assert_eq!(polled_after(Some(("web", "first"))), "first");
    assert_eq!(polled_after(Some(("web", "second"))), "second");
    assert_eq!(polled_after(Some(("api", "second"))), "");
    assert_eq!(polled_after(Some(("web", "third"))), "third");
    assert_eq!(polled_after(None), "");
}

#[test]
fn the_count_of_pods_that_missed_their_gate_follows_pods_and_services() {
    let ungated = |number| with(pod(number), json!({"spec": {"readinessGates": null}}));
    let mut rig = Rig::new(&balancer(), &[pod(1), ungated(2)]);
    let missed = |rig: &Rig| {
        rig.engine
            .census(at(0))
            .missed
            .iter()
            .map(|missed| missed.2)
            .sum::<usize>()
    };
    assert_eq!(missed(&rig), 1);
    rig.pod(&ungated(3));
    rig.pod(&condition(ungated(3), "Ready", true));
    assert_eq!(missed(&rig), 2);
    rig.pod(&terminating(ungated(2)));
    assert_eq!(missed(&rig), 1);
    rig.change(Change::Service(
        key("web"),
        Some(read::<Service>(&service("web", &[]))),
    ));
    assert_eq!(missed(&rig), 0);
}

#[test]
fn a_hooked_pod_that_an_argo_promotion_selects_is_not_counted_as_missed() {
    let hash = json!({crate::app::model::names::ARGO_HASH: "green"});
    let green = json!({"metadata": {"labels": hash}, "spec": {"readinessGates": null}});
    let slept = json!([{"name": "app", "lifecycle": {"preStop": {"sleep": {"seconds": 15}}}}]);
    let bare = |number| with(pod(number), green.clone());
    let hooked = |number| with(bare(number), json!({"spec": {"containers": slept}}));
    let mut rig = Rig::new(&balancer(), &[hooked(1), bare(2)]);
    let missed = |rig: &Rig| rig.engine.census(at(0)).missed[0].2;
    assert_eq!(missed(&rig), 2);
    let web = service("web", &[("balancer", "edge")]);
    let promoted = read::<Service>(&with(web, json!({"spec": {"selector": hash}})));
    rig.change(Change::Service(key("web"), Some(promoted)));
    assert_eq!(missed(&rig), 1);
    rig.pod(&hooked(3));
    assert_eq!(missed(&rig), 1);
}

#[test]
fn a_group_is_warned_only_of_a_stateful_set_that_withholds_its_pods() {
    use crate::app::api::group::ReadinessGroup;
    use crate::app::model::group::Startup;
    use crate::app::model::names::{GROUP, GROUP_SIZE};

    for (ordered, replicas, warnings) in [(true, 2, 2), (true, 1, 0), (false, 2, 0)] {
        let owner = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "set"}]);
        let metadata = json!({"labels": {GROUP: "g"}, "annotations": {GROUP_SIZE: "2"}, "ownerReferences": owner});
        let member = with(
            pod(1),
            json!({"metadata": metadata, "spec": {"readinessGates": [{"conditionType": GROUP}]}}),
        );
        let (mut rig, group) = (Rig::new(&balancer(), &[member]), Subject::Group(key("g")));
        let Some(Write::Group { wanted, .. }) = rig.write(&group).cloned() else {
            panic!("no group")
        };
        rig.change(Change::Group(
            key("g"),
            Some(Arc::<ReadinessGroup>::from(wanted)),
        ));
        rig.finish(group.clone(), Outcome::Written(None));

        rig.pass(3);
        assert!(matches!(rig.read(&group), Some(Read::StatefulSet(set)) if *set == key("set")));
        let startup = Outcome::StatefulSet(Some(Startup { ordered, replicas }));
        rig.finish(group.clone(), startup);
        rig.pass(1);
        let events = rig.events.iter();
        let warned = events.filter(|reason| **reason == "GroupCannotComplete");
        assert_eq!(warned.count(), warnings);
        assert!(rig.request(&group).is_none());
    }
}
