use serde_json::json;

use super::*;
use crate::app::model::early::{Edit, Slice};
use crate::app::wire::slice::encode;

#[test]
fn a_new_leader_reads_live_before_it_drops_an_inherited_endpoint() {
    let mirror = read::<Service>(&with(
        service("early", &[("targets-of", "web")]),
        json!({"spec": {"selector": null}}),
    ));
    let (mut rig, subject) = (
        Rig::new(&balancer(), &[pod(1)]),
        Subject::Slices(key("early")),
    );
    rig.change(Change::Service(key("early"), Some(mirror.clone())));
    let Some(Write::Slices(_, edits)) = rig.write(&subject) else {
        panic!("no slice")
    };
    let Edit::Create(shape, endpoints) = &edits[0] else {
        panic!("{edits:?}")
    };
    let slice = read::<Slice>(&encode(&mirror, shape, endpoints));

    rig.engine.set_leading(false);
    rig.requests.clear();
    rig.change(Change::Slice(key("early-abc"), Some(slice)));
    rig.change(Change::Pod(key("web-1"), None));
    rig.engine.set_leading(true);
    rig.pass(0);
    assert!(matches!(rig.read(&subject), Some(Read::Verify(_))));
    rig.finish(subject.clone(), Outcome::Verified);
    assert!(
        matches!(rig.write(&subject), Some(Write::Slices(_, edits)) if matches!(edits[..], [Edit::Delete(_)]))
    );
}
