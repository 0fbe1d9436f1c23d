//! The released names still do their jobs. These tests use no other name, but for the fixtures' JSON.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::app::fixtures::{address, at, balancer, key, namespace, pod, read, service, with};
use crate::cluster::index::{Change, Index};
use crate::cluster::write::{Outcome, Write};
use crate::controller::desk::{Action, Message};
use crate::controller::engine::Engine;
use crate::model::balancer::Balancer;
use crate::model::early::{Edit, Slice};
use crate::model::gate::{self, Facts, Reason};
use crate::model::key::Key;
use crate::model::plan::Plan;
use crate::model::pod::Pod;
use crate::model::record::{Claim, Present, Record, Stage, StoredRecord};
use crate::model::service::{Namespace, Service};

fn shop(web: &[(&str, &str)], one: &Value) -> [Change; 4] {
    [
        Change::Namespace(
            Key::new("", "shop"),
            Some(read::<Namespace>(&namespace(&[]))),
        ),
        Change::Balancer(Key::new("", "edge"), Some(read::<Balancer>(&balancer()))),
        Change::Service(key("web"), Some(read::<Service>(&service("web", web)))),
        Change::Pod(key("web-1"), Some(read::<Pod>(one))),
    ]
}

fn leading(changes: impl IntoIterator<Item = Change>) -> Engine {
    let mut engine = Engine::new("readygate");
    changes.into_iter().for_each(|change| engine.apply(change));
    engine.set_leading(true);
    engine
}

/// Every write succeeds, and no poll is answered.
fn settle(engine: &mut Engine, second: i64) -> Vec<Action> {
    let mut actions = Vec::new();
    loop {
        for action in engine.turn(at(second)) {
            if let Action::Write(subject, write) = action.clone() {
                let outcome = match write {
                    Write::LoadRecords => Outcome::RecordsLoaded(Vec::new()),
                    Write::Record { record, .. } => Outcome::RecordSaved(record, Some(1)),
                    _ => Outcome::Written(2),
                };
                engine.receive(Message::Done(subject, outcome), at(second));
            }
            actions.push(action);
        }
        if engine.is_idle() {
            return actions;
        }
    }
}

#[test]
fn the_engine_registers_a_pod_though_no_poll_is_answered_and_opens_no_gate() {
    let mut engine = leading(shop(&[("balancer", "edge")], &pod(1)));
    let (mut joins, mut reasons) = (Vec::new(), Vec::new());
    for action in (0..4).flat_map(|second| settle(&mut engine, second)) {
        match &action {
            Action::Poll(_, Some(demand)) if let Some(order) = &demand.order => {
                joins = order.join.keys().copied().collect();
            }
            Action::Write(_, Write::Gates(_, all)) => reasons.push(all[0].1.reason),
            _ => {}
        }
    }
    assert_eq!((joins, reasons), (vec![address(1)], vec![Reason::Waiting]));
}

#[test]
fn the_engine_writes_a_slice_once_though_a_released_slice_names_no_source() {
    let early = service("early", &[("targets-of", "web")]);
    let early = read::<Service>(&with(early, json!({"spec": {"selector": null}})));
    let mut engine = leading(shop(&[], &pod(1)));
    engine.apply(Change::Service(key("early"), Some(early.clone())));
    let edits = |actions: Vec<Action>| {
        actions.into_iter().find_map(|action| match action {
            Action::Write(_, Write::Slices(_, edits)) => Some(edits),
            _ => None,
        })
    };
    let Some([Edit::Create(shape, endpoints)]) = &edits(settle(&mut engine, 0))
        .as_deref()
        .map(|it| [it[0].clone()])
    else {
        panic!("no slice");
    };
    let stored =
        json!({"metadata": {"name": "early-a", "namespace": "shop", "resourceVersion": "2"}});
    let stored = with(crate::wire::slice::encode(&early, shape, endpoints), stored);
    engine.apply(Change::Slice(key("early-a"), Some(read::<Slice>(&stored))));
    assert_eq!(edits(settle(&mut engine, 60)), None);
}

#[test]
fn a_groups_warning_carries_its_stateful_set_as_a_condition() {
    let owner = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "set"}]);
    let member = json!({
        "metadata": {"labels": {"readygate.io/group": "g"}, "annotations": {"readygate.io/group-size": "2"}, "ownerReferences": owner},
        "spec": {"readinessGates": [{"conditionType": "readygate.io/group"}]},
    });
    let mut engine = leading(shop(&[], &with(pod(1), member)));
    let mut conditions = Vec::new();
    for second in 0..5 {
        for action in settle(&mut engine, second) {
            match action {
                Action::Write(
                    _,
                    Write::Group {
                        key, mut wanted, ..
                    },
                ) => {
                    wanted.metadata.resource_version = Some("2".into());
                    engine.apply(Change::Group(key, Some(wanted.into())));
                }
                Action::Announce(event) => conditions.extend(event.if_ordered),
                _ => {}
            }
        }
    }
    assert_eq!(conditions, [key("set"), key("set")]);
}

#[test]
fn settings_keep_their_released_shapes_and_still_decide() {
    let written = [
        ("balancer", "probe"),
        ("drain", "20s..5m"),
        ("probe-path", "/up"),
        ("probe-ports", "http"),
    ];
    let mut index = Index::new("readygate");
    (shop(&written, &pod(1)).into_iter()).for_each(|change| index.apply(change));
    let web = index.catalog.service(&key("web")).unwrap();
    assert_eq!(web.annotations.drain, Some(Duration::from_secs(20)));
    assert_eq!(web.annotations.probe_path, Some(Ok("/up#http".into())));

    let plan = Plan::new(&index.catalog, web);
    assert_eq!(plan.settings.drain, 20);
    assert_eq!(plan.settings.probe_path, Some(Ok("/up".into())));
    let one = index.selected(web).next().unwrap();
    assert_eq!(web.address_of(one, &web.ports[0]), Some(address(1)));
    assert_eq!(
        gate::screen(&Facts::new(one, "web", true, Some(&plan))),
        Ok(&plan)
    );
    let released = gate::decide(&Facts::new(one, "web", false, Some(&plan)), at(0));
    assert_eq!(released.unwrap().reason, Reason::Released);
}

#[test]
fn a_record_advances_and_a_stored_one_opens() {
    struct Only(Arc<Pod>);
    impl Present for Only {
        fn pod(&self, key: &Key) -> Option<&Pod> {
            Some(&*self.0).filter(|pod| pod.key == *key)
        }
        fn is_stranded(&self, _: &Pod) -> bool {
            false
        }
        fn is_healthy(&self, _: SocketAddr) -> bool {
            false
        }
        fn is_removed(&self, _: SocketAddr) -> bool {
            false
        }
    }
    let (present, web) = (
        Only(read::<Pod>(&pod(1))),
        read::<Service>(&service("web", &[])),
    );
    let claim = |targets| {
        BTreeMap::from([(
            key("web"),
            Claim::Targets {
                service: &web,
                targets,
            },
        )])
    };
    let first = Record::default().advance(&claim(vec![(address(1), &*present.0)]), &present, at(0));
    let second = first.advance(&claim(Vec::new()), &present, at(1));
    assert_eq!(
        second.0[&key("web")][&address(1)].stage,
        Stage::KeptSince(at(1))
    );

    let targets = json!({"shop/web": first.0[&key("web")]}).to_string();
    let data = json!({"format": "1", "balancer": "edge", "pool": "shop_web", "targets": targets});
    let map = json!({"metadata": {"name": "pool-edge-shop-web-7c55ef13afaddcab"}, "data": data});
    let open = |map| Result::clone(&read::<StoredRecord>(&map)).map(|stored| stored.record);
    assert_eq!(open(map.clone()), Ok(first));
    let later = open(with(map, json!({"data": {"format": "2"}})));
    assert!(later.unwrap_err().contains("its format is \"2\""));
}
