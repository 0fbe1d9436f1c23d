use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::app::fixtures::*;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::model::pool::contents::Found;
use crate::app::model::pool::record::{Claim, Present, Record, Stage};
use crate::app::model::service::Service;

/// Pods by number: which exist, are on a dead Node, are healthy, and have been removed.
#[derive(Default)]
struct World {
    pods: Vec<Arc<Pod>>,
    stranded: Vec<u8>,
    healthy: Vec<u8>,
    removed: Vec<u8>,
}

fn has(numbers: &[u8], wanted: SocketAddr) -> bool {
    numbers.iter().any(|number| address(*number) == wanted)
}

impl Present for World {
    fn pod(&self, key: &Key) -> Option<&Pod> {
        self.pods
            .iter()
            .find(|pod| pod.key == *key)
            .map(|pod| &**pod)
    }

    fn is_stranded(&self, pod: &Pod) -> bool {
        has(&self.stranded, SocketAddr::new(pod.ips[0], 8080))
    }

    fn is_healthy(&self, address: SocketAddr) -> bool {
        has(&self.healthy, address)
    }

    fn is_removed(&self, address: SocketAddr) -> bool {
        has(&self.removed, address)
    }
}

impl World {
    fn of(pods: &[Value]) -> Self {
        Self {
            pods: pods.iter().map(read::<Pod>).collect(),
            ..Self::default()
        }
    }

    /// The record once each named Service has these targets, or with `None` is Misconfigured.
    fn advance(&self, record: &Record, claims: &[(&str, Option<&[u8]>)], second: i64) -> Record {
        let service = read::<Service>(&service("web", &[]));
        let target = |number: &u8| {
            (
                address(*number),
                self.pod(&key(&format!("web-{number}"))).unwrap(),
            )
        };
        let claim = |numbers: &[u8]| Claim::Targets {
            service: &service,
            targets: numbers.iter().map(target).collect(),
        };
        let claims: BTreeMap<_, _> = claims
            .iter()
            .map(|(name, numbers)| (key(name), numbers.map_or(Claim::Frozen, claim)))
            .collect();
        record.next(&claims, self, at(second))
    }

    fn web(&self, record: &Record, targets: &[u8], second: i64) -> Record {
        self.advance(record, &[("web", Some(targets))], second)
    }
}

fn stages(record: &Record) -> Vec<Stage> {
    record.entries().map(|entry| entry.2.stage).collect()
}

fn blue() -> Record {
    World::of(&[pod(1)]).web(&Record::default(), &[1], 0)
}

#[test]
fn an_address_stays_recorded_until_every_instance_has_removed_it() {
    let mut world = World::of(&[terminating(pod(1))]);
    let leaving = world.web(&blue(), &[], 1);
    assert_eq!(stages(&world.web(&leaving, &[], 2)), [Stage::Leaving]);
    world.removed = vec![1];
    assert_eq!(world.web(&leaving, &[], 2), Record::default());
}

#[test]
fn dropped_pods_stay_until_the_new_targets_are_healthy_or_two_minutes_have_passed() {
    let mut world = World::of(&[pod(1), pod(2)]);
    let switched = world.web(&blue(), &[2], 10);
    assert_eq!(
        stages(&world.web(&switched, &[2], 129)),
        [Stage::KeptSince(at(10)), Stage::Target]
    );
    assert_eq!(
        stages(&world.web(&switched, &[2], 130)),
        [Stage::Leaving, Stage::Target]
    );
    assert_eq!(
        stages(&world.web(&blue(), &[], 10)),
        [Stage::KeptSince(at(10))]
    );

    world.healthy = vec![2];
    let replaced = world.web(&switched, &[2], 11);
    world.healthy = vec![];
    assert_eq!(
        stages(&world.web(&replaced, &[2], 12)),
        [Stage::Leaving, Stage::Target]
    );
}

#[test]
fn a_pod_that_was_relabelled_or_fell_unready_gets_no_overlap() {
    for dropped in [
        with(
            pod(1),
            json!({"metadata": {"labels": {"app": "quarantine"}}}),
        ),
        condition(pod(1), "ContainersReady", false),
    ] {
        assert_eq!(
            stages(&World::of(&[dropped, pod(2)]).web(&blue(), &[2], 1)),
            [Stage::Leaving, Stage::Target]
        );
    }
}

#[test]
fn a_misconfigured_service_keeps_its_living_pods_and_a_deleted_one_none() {
    assert_eq!(
        World::of(&[pod(1)]).advance(&blue(), &[("web", None)], 3600),
        blue()
    );
    assert_eq!(
        stages(&World::of(&[]).advance(&blue(), &[("web", None)], 1)),
        [Stage::Leaving]
    );
    assert_eq!(
        stages(&World::of(&[pod(1)]).advance(&blue(), &[], 1)),
        [Stage::Leaving]
    );
}

#[test]
fn a_pool_is_the_union_of_its_services() {
    let world = World::of(&[pod(1)]);
    let both = world.advance(&blue(), &[("web", Some(&[1])), ("api", Some(&[1]))], 1);
    assert_eq!(
        stages(&world.advance(&both, &[("api", Some(&[1]))], 2)),
        [Stage::Target]
    );
}

#[test]
fn a_dead_node_never_takes_a_pools_last_targets() {
    let world = World {
        stranded: vec![1],
        ..World::of(&[pod(1), pod(2)])
    };
    assert_eq!(world.web(&blue(), &[1], 1), blue());
    assert_eq!(
        world
            .advance(&blue(), &[("web", Some(&[1])), ("api", Some(&[2]))], 1)
            .staying(),
        [address(2)].into()
    );
}

#[test]
fn a_stored_record_of_format_1_opens_whole_and_a_later_format_is_refused() {
    let targets = r#"{"shop/web": {"10.0.0.1:8080": {"pod": "a", "labels": 1},
        "10.0.0.2:8080": {"pod": "b", "labels": 2, "stage": {"keptSince": "2027-01-15T08:00:00Z"}},
        "[fd00::3]:8080": {"pod": "c", "labels": 3, "stage": "leaving"}}}"#;
    let data = json!({"format": "1", "balancer": "edge", "pool": "shop_web", "targets": targets});
    let map = json!({"metadata": {"name": "pool-edge-shop-web-7c55ef13afaddcab"}, "data": data});
    let found = |map: &Value| Option::clone(&read::<Found>(map)).unwrap();
    let (stored, id) = (found(&map), found(&map).id.clone().unwrap());
    assert_eq!((&*id.balancer, &*id.pool), ("edge", "shop_web"));
    assert_eq!(
        stages(&stored.contents.record),
        [Stage::Target, Stage::KeptSince(at(0)), Stage::Leaving]
    );
    assert_eq!(stored.unreadable, None);

    let later = found(&with(map, json!({"data": {"format": "2"}})));
    assert!(later.contents.is_empty());
    assert!((later.unreadable.as_ref().unwrap()).contains("its format is \"2\""));
}
