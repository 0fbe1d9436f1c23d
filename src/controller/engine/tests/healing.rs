//! Records heal, and those of the first release are taken over.

use serde_json::{Value, json};

use super::world::{Flavour, HOME, Kind, World};
use crate::app::controller::protocol::{Read, Request};
use crate::app::model::pool::contents::Integrity;
use crate::app::model::pool::record::PoolId;

fn name() -> String {
    PoolId {
        balancer: "edge".into(),
        pool: "web".into(),
    }
    .record_name()
}

/// Each way to damage the record. `None` deletes it.
pub fn damages() -> [Option<Value>; 7] {
    [
        None,
        Some(json!({"metadata": {"labels": null}})),
        Some(json!({"data": {"targets": "{"}})),
        Some(json!({"data": {"targets": "{}"}})),
        Some(json!({"data": {"registrations": "[]"}})),
        Some(json!({"data": {"pool": "x", "format": "one"}})),
        Some(json!({"data": null})),
    ]
}

pub fn damage(world: &mut World, name: &str, patch: Option<Value>) {
    match patch {
        Some(patch) => world.patch(Kind::Record, name, patch),
        None => world.api.delete(Kind::Record, name),
    }
}

#[test]
fn a_damaged_record_is_written_again_at_once_by_this_leader_or_the_next() {
    for (patch, restarts) in damages()
        .into_iter()
        .flat_map(|patch| [(patch.clone(), false), (patch, true)])
    {
        let mut world = World::new(Flavour::Haproxy, 2);
        let before = world.api.records().remove(0).contents;
        damage(&mut world, &name(), patch.clone());
        if restarts {
            world.restart();
        }
        world.run(u64::from(restarts));
        let after = world.api.records().remove(0);
        assert_eq!(
            (after.integrity, after.contents),
            (Integrity::Whole, before),
            "{patch:?}"
        );

        world.api.delete(Kind::Pod, "web-1");
        world.restart();
        world.run(0);
        assert_eq!(world.listed(HOME), [2]);
    }
}

#[test]
fn while_a_record_cannot_be_written_pods_that_have_served_are_put_back_and_no_others_join() {
    for restarts in [false, true] {
        let mut world = World::new(Flavour::Haproxy, 2);
        world.api.refuses_records = true;
        damage(&mut world, &name(), None);
        if restarts {
            world.restart();
        }
        world.start_pod(3, 3, "web");
        world.run(10);
        world.reload_balancers();
        world.run(1);
        assert_eq!(
            (world.listed(HOME), world.serving(HOME)),
            (vec![1, 2], vec![1, 2])
        );
        assert_eq!(
            world
                .events
                .iter()
                .filter(|event| event.reason == "RecordNotSaved")
                .count(),
            1
        );

        let lists = world
            .performed
            .iter()
            .filter(|request| matches!(request, Request::Read(Read::Records)));
        assert_eq!(
            lists.count(),
            1 + usize::from(restarts),
            "only a new leader lists the records"
        );
    }
}

#[test]
fn a_record_of_a_later_format_and_its_pool_are_left_alone() {
    for restarts in [false, true] {
        let mut world = World::new(Flavour::Haproxy, 2);
        let sound = world.api.get(Kind::Record, &name()).unwrap().clone();
        damage(&mut world, &name(), Some(json!({"data": {"format": "2"}})));
        let later = world.api.get(Kind::Record, &name()).cloned();
        if restarts {
            world.restart();
        }
        world.run(1);
        world.api.delete(Kind::Pod, "web-1");
        world.run(10);
        assert_eq!(
            (world.api.get(Kind::Record, &name()), world.listed(HOME)),
            (later.as_ref(), vec![1, 2])
        );
        assert!(
            world
                .warnings("web")
                .iter()
                .any(|note| note.contains("later release"))
        );

        world.api.put(Kind::Record, sound);
        world.run(1);
        assert_eq!(world.listed(HOME), [2]);
    }
}

#[test]
fn a_record_without_registrations_gives_its_service_one_even_in_the_middle_of_a_mistake() {
    let mut world = World::new(Flavour::Haproxy, 2);
    let targets = r#"{"shop/web":{"10.0.0.1:8080":{"pod":"web-1","labels":1},"10.0.0.2:8080":{"pod":"web-2","labels":1}}}"#;
    world.api.delete(Kind::Record, &name());
    let record = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "pool-edge-web-95b551bfae2745a7", "labels": {"readygate.io/record": "pool"}},
        "data": {"format": "1", "balancer": "edge", "pool": "web", "targets": targets},
    });
    world.api.put(Kind::Record, record);
    world.annotate(&[("balancr", "edge")]);
    world.api.delete(Kind::Pod, "web-1");
    world.start_pod(3, 3, "web");
    world.restart();
    world.run(40);
    assert_eq!(
        (world.serving(HOME), world.gate(3).as_str()),
        (vec![2, 3], "Misconfigured")
    );
    assert_eq!(world.api.records()[0].integrity, Integrity::Whole);
}

#[test]
fn such_a_record_of_a_pool_that_never_existed_makes_no_registration() {
    let mut world = World::new(Flavour::Haproxy, 0);
    world.annotate(&[("balancer", "none")]);
    world.run(3);
    let allow = json!({"allow": [{"namespaces": ["shop"], "pools": ["*"]}]});
    world.put_balancer("edge", allow);
    world.set_defaults(&[("balancer", "edge")]);
    world.annotate(&[]);
    world.start_pod(1, 1, "web");
    let id = PoolId {
        balancer: "edge".into(),
        pool: "shop_web".into(),
    };
    let targets = r#"{"shop/web":{"10.0.0.1:8080":{"pod":"web-1","labels":1}}}"#;
    let record = json!({
        "metadata": {"name": id.record_name(), "labels": {"readygate.io/record": "pool"}},
        "data": {"format": "1", "balancer": "edge", "pool": "shop_web", "targets": targets},
    });
    world.api.put(Kind::Record, record);
    world.restart();
    world.run(40);
    assert_eq!(world.gate(1), "Released");
    assert!(world.api.records().is_empty());
}

#[test]
fn no_gate_is_released_before_the_records_are_read() {
    let mut world = World::new(Flavour::Haproxy, 1);
    world.annotate(&[("balancr", "edge")]);
    world.start_pod(2, 2, "web");
    world.restart();
    world.think();
    let load = world
        .requests
        .iter()
        .position(|(_, request)| matches!(request, Request::Read(Read::Records)));
    let load = world.requests.remove(load.unwrap()).unwrap();
    world.run(5);
    world.requests.push_back(load);
    world.run(5);
    assert_eq!(world.gate(2), "Misconfigured");
}
