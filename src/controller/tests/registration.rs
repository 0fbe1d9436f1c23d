use super::*;
use crate::balancer::{Joining, Order};
use crate::model::record::Record;

fn order(rig: &Rig) -> Order {
    rig.polls
        .get(&PollId::Pool(pool()))
        .and_then(|poll| poll.1.order.as_deref().cloned())
        .unwrap_or_default()
}

fn being_saved(rig: &Rig) -> Option<(Record, Option<u64>)> {
    match rig.write(&Subject::Pool(pool()))? {
        Write::Record {
            record, version, ..
        } => Some((record.clone(), *version)),
        other => panic!("{other:?}"),
    }
}

fn save(rig: &mut Rig) -> Record {
    let (record, version) = being_saved(rig).unwrap();
    rig.finish(
        Subject::Pool(pool()),
        Outcome::RecordSaved(record.clone(), Some(version.unwrap_or(0) + 1)),
    );
    record
}

fn registered(pod: Value) -> (Rig, StoredRecord) {
    let mut rig = Rig::new(&balancer(), &[pod]);
    rig.load(vec![]);
    let record = save(&mut rig);
    (
        rig,
        StoredRecord {
            id: pool(),
            record,
            version: 1,
        },
    )
}

#[test]
fn nothing_is_registered_before_it_is_recorded() {
    let mut rig = Rig::new(&balancer(), &[pod(1)]);
    assert_eq!(being_saved(&rig), None);
    rig.load(vec![]);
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
    assert_eq!(being_saved(&rig), None);
    rig.poll(&[(9, State::Healthy)]);
    assert_eq!(save(&mut rig), Record::default());
    assert_eq!(order(&rig), Order::default());
}

#[test]
fn only_a_ready_pod_that_has_served_goes_back_in_as_up() {
    let ready = condition(pod(1), "Ready", true);
    let (mut rig, stored) = registered(ready.clone());
    assert_eq!(order(&rig).join[&address(1)], Joining::New);
    rig.poll(&[(1, State::Healthy)]);
    rig.poll(&[]);
    assert_eq!(order(&rig).join[&address(1)], Joining::Serving);

    let mut successor = Rig::new(&balancer(), &[ready]);
    successor.load(vec![stored]);
    assert_eq!(
        (order(&successor).join[&address(1)], being_saved(&successor)),
        (Joining::Serving, None)
    );
}

#[test]
fn a_new_leader_cleans_up_after_a_deleted_service_unless_the_balancer_is_gone_too() {
    let (_, stored) = registered(pod(1));
    let mut rig = Rig::new(&balancer(), &[pod(1)]);
    rig.change(Change::Service(key("web"), None));
    rig.change(Change::Balancer(Key::new("", "edge"), None));
    rig.load(vec![stored]);
    assert_eq!((order(&rig), being_saved(&rig)), (Order::default(), None));
    rig.change(Change::Balancer(
        Key::new("", "edge"),
        Some(read::<Balancer>(&balancer())),
    ));
    assert_eq!(order(&rig).leave, [address(1)].into());
}

#[test]
fn a_failed_save_reads_the_record_again_and_keeps_the_pool_meanwhile() {
    let (mut rig, stored) = registered(pod(1));
    rig.pod(&pod(2));
    rig.finish(Subject::Pool(pool()), Outcome::Failed);
    rig.pass(5);
    assert_eq!((order(&rig).join.len(), being_saved(&rig)), (1, None));
    rig.load(vec![StoredRecord {
        version: 7,
        ..stored
    }]);
    assert_eq!(being_saved(&rig).unwrap().1, Some(7));
    save(&mut rig);
    assert_eq!(order(&rig).join.len(), 2);
}
