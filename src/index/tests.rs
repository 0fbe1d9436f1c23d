use serde_json::{Value, json};

use super::*;
use crate::app::fixtures::*;
use crate::app::model::names::GROUP;

fn put(index: &mut Index, pod: &Value) {
    let pod = read::<Pod>(pod);
    index.apply(Change::Pod(pod.key.clone(), Some(pod)));
}

fn names<'a>(pods: impl Iterator<Item = &'a Pod>) -> Vec<String> {
    let mut names: Vec<_> = pods.map(|pod| pod.key.to_string()).collect();
    names.sort_unstable();
    names
}

fn placed(number: u8, labels: Value, node: &str) -> Value {
    with(
        pod(number),
        json!({"metadata": {"labels": labels}, "spec": {"nodeName": node}}),
    )
}

#[test]
fn a_pod_is_found_by_its_present_labels_node_and_group_and_leaves_nothing_behind() {
    let (mut index, web) = (Index::default(), read::<Service>(&service("web", &[])));
    let found = |index: &Index| {
        [
            names(index.selected(&web)),
            names(index.pods_on("a")),
            names(index.members(&key("g"))),
        ]
    };
    put(
        &mut index,
        &with(pod(2), json!({"metadata": {"namespace": "zoo"}})),
    );
    put(&mut index, &placed(1, json!({GROUP: "g"}), "a"));
    assert_eq!(found(&index), [["shop/web-1"]; 3]);
    assert_eq!(index.group_keys_in(&"shop".into()).count(), 1);
    assert_eq!(index.group_keys_in(&"sh".into()).count(), 0);

    put(&mut index, &placed(1, json!({"app": "other"}), "b"));
    assert_eq!(found(&index), [[""; 0]; 3]);
    put(&mut index, &placed(1, json!({GROUP: "g"}), "a"));
    index.apply(Change::Pod(key("web-1"), None));
    // The next pod takes the place that it had.
    put(&mut index, &placed(3, json!({"app": "other"}), "b"));
    let before = index.visits();
    assert_eq!(found(&index), [[""; 0]; 3]);
    assert_eq!(
        (
            index.visits(),
            index.pods().len(),
            index.group_keys().count()
        ),
        (before, 2, 0)
    );
}

#[test]
fn a_selector_visits_only_the_pods_with_its_rarest_label() {
    let mut index = Index::default();
    for number in 1..=200 {
        put(
            &mut index,
            &placed(
                number,
                json!({"track": if number <= 3 { "canary" } else { "stable" }}),
                "a",
            ),
        );
    }
    let canary = read::<Service>(&with(
        service("web", &[]),
        json!({"spec": {"selector": {"track": "canary"}}}),
    ));
    let before = index.visits();
    assert_eq!(
        (index.selected(&canary).count(), index.visits() - before),
        (3, 3)
    );
}

#[test]
fn the_pods_of_a_workload_share_their_text() {
    let mut index = Index::default();
    put(&mut index, &pod(1));
    put(&mut index, &pod(2));
    let [one, two] = ["web-1", "web-2"].map(|name| index.pod(&key(name)).unwrap());
    assert!(
        Arc::ptr_eq(&one.key.namespace, &two.key.namespace)
            && Arc::ptr_eq(&one.gates[0].name, &two.gates[0].name)
    );
    assert!(std::ptr::eq(
        one.labels.get("app").unwrap(),
        two.labels.get("app").unwrap()
    ));
}

#[test]
fn a_pod_is_stranded_on_a_node_that_is_not_ready_or_not_there() {
    let mut index = Index::default();
    let scheduled = read::<Pod>(&placed(1, json!({}), "a"));
    assert!(index.is_stranded(&scheduled) && !index.is_stranded(&read::<Pod>(&pod(1))));
    for not_ready in [false, true] {
        index.apply(Change::Node(
            Key::new("", "a"),
            Some(Arc::new(Node {
                not_ready,
                ..Node::default()
            })),
        ));
        assert_eq!(index.is_stranded(&scheduled), not_ready);
    }
}

#[test]
fn the_version_seen_never_falls() {
    let mut index = Index::default();
    let newer = with(pod(1), json!({"metadata": {"resourceVersion": "9"}}));
    put(&mut index, &newer);
    put(&mut index, &pod(1));
    assert_eq!(index.seen.pods, 9);
}
