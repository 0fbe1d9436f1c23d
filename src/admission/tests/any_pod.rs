use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::{Route, admit, request, review};
use crate::app::admission::decide;
use crate::app::admission::skim::{UNREAD, skim};
use crate::app::fixtures::*;
use crate::app::model::names::{DRAIN_ADDED, GROUP, GROUP_SIZE};
use crate::app::model::settings::catalog::Catalog;

/// The longest that `shop` asks for.
const DRAIN: i64 = 20;

fn shop() -> Catalog {
    let services = [
        service("web", &[("balancer", "probe")]),
        service("api", &[("balancer", "edge"), ("drain", "20")]),
        service("plain", &[]),
    ];
    catalog(&namespace(&[]), None, &services)
}

/// An object with each of these fields absent, null, or one of its values.
pub fn object(fields: Vec<(&'static str, BoxedStrategy<Value>)>) -> BoxedStrategy<Value> {
    let field = |(name, value): (&'static str, BoxedStrategy<Value>)| prop_oneof![2 => Just(None), 1 => Just(Some((name, Value::Null))), 4 => value.prop_map(move |value| Some((name, value)))];
    fields
        .into_iter()
        .map(field)
        .collect::<Vec<_>>()
        .prop_map(|fields| fields.into_iter().flatten().collect())
        .boxed()
}

pub fn one_of(values: Value) -> BoxedStrategy<Value> {
    select(values.as_array().unwrap().clone()).boxed()
}

pub fn unknown() -> BoxedStrategy<Value> {
    "(?s).{0,12}"
        .prop_map(|text| json!({"a/b~c": [text, 1.5, {"lifecycle": null}]}))
        .boxed()
}

fn any_pod() -> impl Strategy<Value = Value> {
    any_shape().prop_filter("a sleep longer than the grace period is invalid", |pod| {
        let sleep =
            |container: &Value| container["lifecycle"]["preStop"]["sleep"]["seconds"].as_i64();
        items(&pod["spec"]["containers"])
            .iter()
            .map(sleep)
            .max()
            .flatten()
            <= Some(grace(pod))
    })
}

fn any_shape() -> impl Strategy<Value = Value> {
    let hooks = json!([{"exec": {"command": ["stop"]}}, {"sleep": {"seconds": 1}}, {"sleep": {"seconds": DRAIN}}]);
    let lifecycle = object(vec![("preStop", one_of(hooks)), ("postStart", unknown())]);
    let container = object(vec![
        ("name", "(?s).{0,6}".prop_map(Value::from).boxed()),
        ("lifecycle", lifecycle),
        ("future", unknown()),
    ]);
    let gate = one_of(
        json!([{"conditionType": "example.test/other"}, {"conditionType": "service.readygate.io/web"}, {"conditionType": GROUP}]),
    );
    let spec = object(vec![
        (
            "readinessGates",
            prop::collection::vec(gate, 0..3)
                .prop_map(Value::from)
                .boxed(),
        ),
        (
            "terminationGracePeriodSeconds",
            one_of(json!([0, 1, 30, 600, i64::MAX])),
        ),
        ("initContainers", Just(json!([{"name": "init"}])).boxed()),
        ("future", unknown()),
    ]);
    let annotations = object(vec![
        (GROUP_SIZE, one_of(json!(["2", "none"]))),
        (DRAIN_ADDED, one_of(json!(["20", "1", "-5", "x"]))),
    ]);
    let metadata = object(vec![
        ("annotations", annotations),
        ("name", Just(json!("a")).boxed()),
        ("future", unknown()),
    ]);
    let labels = one_of(
        json!([{"app": "web"}, {"app": "web", GROUP: "g"}, {"app": "other", GROUP: "g"}, null]),
    );
    (
        metadata,
        labels,
        spec,
        prop::collection::vec(container, 1..4),
    )
        .prop_map(|(mut metadata, labels, mut spec, containers)| {
            (metadata["labels"], spec["containers"]) = (labels, containers.into());
            json!({"metadata": metadata, "spec": spec})
        })
}

pub fn items(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

pub fn grace(pod: &Value) -> i64 {
    pod["spec"]["terminationGracePeriodSeconds"]
        .as_i64()
        .unwrap_or(30)
}

/// Puts each key that skimming empties into every object: with text among labels, annotations and
/// selectors, and elsewhere with fields that a rule would read if they stood one level higher.
fn with_bulk(value: &mut Value, holds_text: bool, text: &str) {
    match value {
        Value::Array(items) => {
            for item in items {
                with_bulk(item, false, text);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields.iter_mut() {
                with_bulk(
                    field,
                    ["labels", "annotations", "selector"].contains(&&**key),
                    text,
                );
            }
            for key in UNREAD {
                let bulk = json!([{"name": text, "lifecycle": {"preStop": {}}}]);
                fields
                    .entry(key)
                    .or_insert(if holds_text { text.into() } else { bulk });
            }
        }
        _ => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn skimming_changes_no_answer(pod in any_pod(), text in r#"(\\|"|\{|\}|\[|\]|,|:|"env":|é|5s){0,8}"#) {
        let settings = [("drain", &*text), ("balancer", "edge")];
        for (route, kind, mut object) in [
            (Route::Pods, "Pod", pod),
            (Route::Services, "Service", service("web", &settings)),
            (Route::Services, "Namespace", namespace(&settings)),
        ] {
            with_bulk(&mut object, false, &text);
            let body = String::from_utf8(request(kind, &object, None)).unwrap();
            prop_assert!(skim(&body).unwrap().len() < body.len());
            let skimmed = review(route, body.as_bytes(), &shop()).unwrap();
            prop_assert_eq!(skimmed.body, decide(route, &body, &body, &shop()).unwrap().body);
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_patch_applies_changes_nothing_else_and_is_empty_the_second_time(pod in any_pod()) {
        let catalog = shop();
        let admitted = admit("Pod", &pod, None, &catalog).object;
        prop_assert!(!admit("Pod", &admitted, None, &catalog).patched);

        // What the contract allows, made from the original by hand.
        let mut expected = pod.clone();
        let selected = pod["metadata"]["labels"]["app"] == "web";
        let grouped = pod["metadata"]["labels"][GROUP] == "g" && pod["metadata"]["annotations"][GROUP_SIZE] == "2";
        for (wanted, name) in [(selected, "service.readygate.io/api"), (selected, "service.readygate.io/web"), (grouped, GROUP)] {
            let (mut gates, gate) = (items(&expected["spec"]["readinessGates"]), json!({"conditionType": name}));
            if wanted && !gates.contains(&gate) {
                gates.push(gate);
                expected["spec"]["readinessGates"] = gates.into();
            }
        }
        let containers = items(&pod["spec"]["containers"]);
        let mark = pod["metadata"]["annotations"][DRAIN_ADDED].as_str().and_then(|mark| mark.parse::<i64>().ok());
        let earlier = mark.filter(|mark| containers.iter().any(|container| container["lifecycle"]["preStop"]["sleep"]["seconds"] == *mark));
        for (position, container) in containers.iter().enumerate() {
            if selected && grace(&pod) > 0 && container["lifecycle"]["preStop"].is_null() {
                expected["spec"]["containers"][position]["lifecycle"]["preStop"] = json!({"sleep": {"seconds": DRAIN}});
                prop_assert!(grace(&admitted) >= DRAIN, "a sleep longer than the grace period is invalid");
                if earlier != Some(DRAIN) {
                    expected["spec"]["terminationGracePeriodSeconds"] = grace(&pod).saturating_add(DRAIN - earlier.unwrap_or(0)).into();
                    expected["metadata"]["annotations"][DRAIN_ADDED] = "20".into();
                }
            }
        }
        prop_assert_eq!(admitted, expected);
    }

    #[test]
    fn a_container_added_between_two_calls_gets_its_hook_and_no_more_grace(pod in any_pod()) {
        let catalog = shop();
        let mut first = admit("Pod", &pod, None, &catalog).object;
        if grace(&first) > grace(&pod) {
            first["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({"name": "mesh"}));
            let second = admit("Pod", &first, None, &catalog).object;
            prop_assert_eq!(&second["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"], DRAIN);
            prop_assert_eq!(grace(&second), grace(&first));
        }
    }

    #[test]
    fn a_damaged_review_is_refused_or_allowed_and_never_denied(pod in any_pod(), place in any::<prop::sample::Index>(), byte in any::<u8>()) {
        let mut body = request("Pod", &pod, None);
        *place.get_mut(&mut body) = byte;
        for route in [Route::Pods, Route::Services] {
            if let Ok(answer) = review(route, &body, &shop()) {
                prop_assert_eq!(&serde_json::from_slice::<Value>(&answer.body).unwrap()["response"]["allowed"], true);
            }
        }
    }
}
