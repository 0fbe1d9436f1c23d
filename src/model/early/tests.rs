use std::sync::Arc;

use serde_json::{Value, json};

use crate::app::fixtures::*;
use crate::app::model::early::{Edit, Slice, Wanted, edits, wanted};
use crate::app::model::pod::Pod;
use crate::app::model::service::Service;
use crate::app::wire::slice::encode;

fn mirror(spec: Value) -> Arc<Service> {
    let spec = with(
        json!({"ipFamilies": ["IPv4"], "ports": [{"name": "web", "port": 8000}]}),
        spec,
    );
    read::<Service>(
        &json!({"metadata": {"name": "early", "namespace": "shop", "uid": "early"}, "spec": spec}),
    )
}

fn endpoints(mirror: &Service, pods: impl IntoIterator<Item = Value>) -> Wanted {
    let pods: Vec<_> = pods.into_iter().map(|pod| read::<Pod>(&pod)).collect();
    wanted(
        mirror,
        &read::<Service>(&service("web", &[])),
        pods.iter().map(|pod| (&**pod, None, false)),
        |_| false,
    )
}

/// The slices that the API server would hand back after creating them.
fn created(mirror: &Service, wanted: Wanted) -> Vec<Arc<Slice>> {
    let create = |edit| match edit {
        Edit::Create(shape, endpoints) => read::<Slice>(&encode(mirror, &shape, &endpoints)),
        other => panic!("{other:?}"),
    };
    edits("early", [].iter(), wanted)
        .into_iter()
        .map(create)
        .collect()
}

#[test]
fn one_pods_change_rewrites_one_slice() {
    let mirror = mirror(json!({}));
    let slices = created(&mirror, endpoints(&mirror, (1..=250).map(pod)));
    assert_eq!(
        slices
            .iter()
            .map(|slice| slice.endpoints.len())
            .collect::<Vec<_>>(),
        [100, 100, 50]
    );
    let changes = |pods: Vec<Value>| edits("early", slices.iter(), endpoints(&mirror, pods));
    assert_eq!(changes((1..=250).map(pod).collect()), []);
    for pods in [
        (1..=251).map(pod).collect(),
        (2..=250).map(pod).collect(),
        (2..=251).map(pod).collect(),
        (2..=250).map(pod).chain([terminating(pod(1))]).collect(),
    ] {
        assert!(matches!(changes(pods)[..], [Edit::Replace(..)]));
    }
    assert!(matches!(
        changes(vec![])[..],
        [Edit::Delete(_), Edit::Delete(_), Edit::Delete(_)]
    ));
}

#[test]
fn each_family_gets_its_slice_with_the_mirrors_port_name_and_the_sources_target_port() {
    let mirror = mirror(json!({"ipFamilies": ["IPv4", "IPv6"]}));
    let dual = with(
        pod(1),
        json!({"status": {"podIPs": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}]}}),
    );
    let slices = created(&mirror, endpoints(&mirror, [dual]));
    let show = |slice: &Arc<Slice>| {
        format!(
            "{} {}={}",
            slice.endpoints[0].ip, slice.shape.ports[0].name, slice.shape.ports[0].port
        )
    };
    assert_eq!(
        slices.iter().map(show).collect::<Vec<_>>(),
        ["10.0.0.1 web=8080", "fd00::1 web=8080"]
    );
}

#[test]
fn a_terminating_pod_is_marked_and_an_unready_one_is_left_out() {
    let wanted = endpoints(
        &mirror(json!({})),
        [
            pod(1),
            terminating(pod(2)),
            condition(pod(3), "ContainersReady", false),
        ],
    );
    let marks = wanted
        .values()
        .flat_map(|endpoints| endpoints.values())
        .map(|endpoint| (endpoint.ready, endpoint.serving, endpoint.terminating));
    assert_eq!(
        marks.collect::<Vec<_>>(),
        [(true, true, false), (false, true, true)]
    );
}
