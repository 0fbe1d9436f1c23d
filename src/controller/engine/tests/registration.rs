use serde_json::json;

use super::*;
use crate::app::model::pool::contents::{Contents, Integrity};
use crate::app::model::pool::listing::Failure;
use crate::app::model::pool::order::{Joining, Order};
use crate::app::model::pool::record::{Entry, Record, Stage};

fn order(rig: &Rig) -> Order {
    rig.polls
        .get(&PollId::Pool(pool()))
        .and_then(|poll| poll.1.order.as_deref().cloned())
        .unwrap_or_default()
}

fn being_saved(rig: &Rig) -> Option<(Contents, Option<u64>)> {
    match rig.write(&Subject::Pool(pool()))? {
        Write::Record {
            contents, version, ..
        } => Some((Contents::clone(contents), *version)),
        other => panic!("{other:?}"),
    }
}

fn save(rig: &mut Rig) -> Contents {
    rig.pass(1);
    let (contents, version) = being_saved(rig).unwrap();
    rig.finish(
        Subject::Pool(pool()),
        Outcome::RecordSaved(Some(version.unwrap_or(0) + 1)),
    );
    contents
}

fn registered(pod: Value) -> (Rig, Found) {
    let mut rig = Rig::new(&balancer(), &[pod]);
    rig.load(vec![]);
    rig.poll(&[]);
    let stored = Found {
        id: Some(pool()),
        version: 1,
        contents: save(&mut rig),
        integrity: Integrity::Whole,
        unreadable: None,
    };
    (rig, stored)
}

#[test]
fn nothing_is_registered_before_it_is_recorded() {
    let mut rig = Rig::new(&balancer(), &[pod(1)]);
    assert_eq!(being_saved(&rig), None);
    rig.load(vec![]);
    rig.poll(&[]);
    rig.pod(&pod(2));
    assert_eq!(order(&rig), Order::default());
    save(&mut rig);
    assert_eq!(order(&rig).join, [(address(1), Joining::New)].into());
}

#[test]
fn a_target_leaves_without_waiting_for_the_api_server_and_is_forgotten_only_after_that_order() {
    let (mut rig, _) = registered(pod(1));
    let from_before = rig.answer(&[]);
    rig.pod(&terminating(pod(1)));
    assert_eq!(
        order(&rig),
        Order {
            leave: [address(1)].into(),
            ..Order::default()
        }
    );
    save(&mut rig);
    rig.deliver(from_before);
    rig.poll(&[(1, State::Draining)]);
    rig.pass(1);
    assert_eq!(being_saved(&rig), None);
    rig.poll(&[(9, State::Healthy)]);
    assert_eq!(save(&mut rig).record, Record::default());
    assert_eq!(order(&rig), Order::default());
}

#[test]
fn only_a_pod_that_has_served_goes_back_in_as_up() {
    let ready = condition(pod(1), "service.readygate.io/web", true);
    let (mut rig, stored) = registered(pod(1));
    assert_eq!(order(&rig).join[&address(1)], Joining::New);
    rig.pod(&ready);
    assert_eq!(
        order(&rig).join[&address(1)],
        Joining::New,
        "a gate can open with no verdict"
    );
    rig.poll(&[(1, State::Healthy)]);
    rig.poll(&[]);
    assert_eq!(order(&rig).join[&address(1)], Joining::Serving);

    let mut successor = Rig::new(&balancer(), &[ready]);
    successor.load(vec![stored]);
    assert_eq!(order(&successor).join[&address(1)], Joining::Serving);
}

#[test]
fn a_new_leader_cleans_up_after_a_deleted_service_unless_the_balancer_is_gone_too() {
    let (_, stored) = registered(pod(1));
    let mut rig = Rig::new(&balancer(), &[pod(1)]);
    rig.change(Change::Service(key("web"), None));
    rig.change(Change::Balancer(Key::new("", "edge"), None));
    rig.load(vec![stored.clone()]);
    // Only the registration ends.
    assert_eq!(
        (order(&rig), save(&mut rig).record),
        (Order::default(), stored.contents.record)
    );
    rig.change(Change::Balancer(
        Key::new("", "edge"),
        Some(read::<Balancer>(&balancer())),
    ));
    rig.finish(Subject::Pool(pool()), Outcome::Verified);
    assert_eq!(order(&rig).leave, [address(1)].into());
}

#[test]
fn a_failed_save_reads_the_record_again_and_keeps_the_pool_meanwhile() {
    let (mut rig, stored) = registered(pod(1));
    rig.pod(&pod(2));
    rig.pass(1);
    rig.finish(Subject::Pool(pool()), Outcome::Failed);
    rig.pass(5);
    assert_eq!(order(&rig).join.len(), 1);
    assert!(matches!(
        rig.read(&Subject::Pool(pool())),
        Some(Read::Record(_))
    ));
    let again = Found {
        version: 7,
        ..stored
    };
    rig.finish(Subject::Pool(pool()), Outcome::Record(Some(again)));
    assert_eq!(being_saved(&rig).unwrap().1, Some(7));
    save(&mut rig);
    assert_eq!(order(&rig).join.len(), 2);
}

#[test]
fn a_new_leader_whose_cache_is_behind_removes_nothing() {
    let (_, stored) = registered(pod(2));
    let mut rig = Rig::new(&balancer(), &[pod(1)]);
    rig.load(vec![stored]);
    let Some(Read::Verify(beliefs)) = rig.read(&Subject::Pool(pool())) else {
        panic!("no live read")
    };
    assert!(
        matches!(beliefs.last(), Some(Change::Pod(unheard_of, None)) if *unheard_of == key("web-2"))
    );
    rig.finish(Subject::Pool(pool()), Outcome::Failed);
    let kept = Order {
        join: [(address(2), Joining::New)].into(),
        ..Order::default()
    };
    assert_eq!(order(&rig), kept);

    rig.pod(&pod(2));
    rig.change(Change::Pod(key("web-1"), None));
    assert_eq!(order(&rig).join, kept.join);
    assert!(!order(&rig).leave.contains(&address(2)));
}

#[test]
fn a_pod_that_comes_back_before_its_removal_was_stored_is_registered_again() {
    let mut rig = Rig::new(&balancer(), &[pod(1), pod(2)]);
    rig.load(vec![]);
    rig.poll(&[]);
    save(&mut rig);
    rig.pod(&condition(pod(1), "ContainersReady", false));
    rig.poll(&[]);
    assert_eq!(being_saved(&rig), None, "removals are stored at leisure");
    rig.pod(&pod(1));
    save(&mut rig);
    assert_eq!(order(&rig).join.len(), 2);
}

#[test]
fn removals_are_kept_for_a_silent_instance_but_not_without_bound() {
    let left = |count: u16| {
        let (_, mut stored) = registered(pod(1));
        let mut maps = stored.contents.record.to_maps();
        let entries = maps.get_mut(&key("web")).unwrap();
        let leaving = Entry {
            stage: Stage::Leaving,
            ..entries[&address(1)].clone()
        };
        entries.extend((1..=count).map(|port| (([10, 9, 9, 9], port).into(), leaving.clone())));
        stored.contents.record = maps.into();
        let mut rig = Rig::new(&balancer(), &[pod(1)]);
        rig.load(vec![stored]);
        let mut report = rig.answer(&[]);
        report.readings.push((
            "silent".into(),
            Some(Arc::new(Reading::new(
                None,
                at(0),
                Err(Failure::Unreachable("refused".into())),
            ))),
        ));
        rig.deliver(report);
        order(&rig).leave.len()
    };
    assert_eq!((left(2000), left(2001)), (2000, 0));
}

#[test]
fn a_record_that_stays_unwritable_gets_one_event() {
    let mut rig = Rig::new(&balancer(), &[pod(1)]);
    rig.load(vec![]);
    rig.poll(&[]);
    for failures in 1..10 {
        rig.pass(5);
        rig.finish(Subject::Pool(pool()), Outcome::Failed);
        rig.pass(5);
        rig.finish(Subject::Pool(pool()), Outcome::Record(None));
        let events = rig
            .events
            .iter()
            .filter(|reason| **reason == "RecordNotSaved");
        assert_eq!(events.count(), usize::from(failures >= 5));
    }
}

#[test]
fn targets_pass_to_an_alias_with_their_overlap_and_are_in_a_stored_record_throughout() {
    let (mut rig, _) = registered(pod(1));
    let green = json!({"app": "green"});
    rig.pod(&with(pod(2), json!({"metadata": {"labels": green}})));
    let twin = with(balancer(), json!({"metadata": {"name": "twin"}}));
    rig.change(Change::Balancer(
        Key::new("", "twin"),
        Some(read::<Balancer>(&twin)),
    ));
    let moved = with(
        service("web", &[("balancer", "twin")]),
        json!({"spec": {"selector": green}}),
    );
    rig.change(Change::Service(key("web"), Some(read::<Service>(&moved))));
    let heir = PoolId {
        balancer: "twin".into(),
        ..pool()
    };
    rig.deliver(rig.answer_of(heir.clone(), &[]));
    rig.pass(5);
    assert_eq!((order(&rig), being_saved(&rig)), (Order::default(), None));

    let heir = Subject::Pool(heir);
    let Some(Write::Record { contents, .. }) = rig.write(&heir).cloned() else {
        panic!("the heir saves nothing")
    };
    assert_eq!(contents.record.staying(), [address(1), address(2)].into());
    rig.finish(heir, Outcome::RecordSaved(Some(1)));
    assert_eq!(save(&mut rig).record, Record::default());
}
