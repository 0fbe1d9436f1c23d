//! The patch of `drain: auto`.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::any_pod::{grace, items, object, one_of, unknown};
use super::{Admitted, admit};
use crate::app::fixtures::*;
use crate::app::model::drain::hook::{Source, Volume};
use crate::app::model::key::Key;
use crate::app::model::names::{DRAIN_ADDED, HOOK, OWN_GRACE, OWN_SLEEP};
use crate::app::model::service::Service;
use crate::app::model::settings::catalog::Catalog;

pub const NAME: &str = "readygate-hook";
pub const PROGRAM: &str = "/.readygate/readygate-hook";

pub fn source() -> Source {
    Source {
        volume: Default::default(),
        image: Some("gate:1".into()),
        address: Some("10.96.0.9:8081".parse().unwrap()),
    }
}

pub fn shop_with(drain: &str) -> Catalog {
    let mut catalog = catalog(
        &namespace(&[]),
        None,
        &[service("web", &[("drain", drain)])],
    );
    catalog.set_hook_source(source());
    catalog
}

pub fn shop() -> Catalog {
    shop_with("5s..1m")
}

pub fn new_pod(container: Value, spec: Value) -> Value {
    let ports = json!([{"name": "http", "containerPort": 8080}]);
    let container = with(json!({"name": "app", "ports": ports}), container);
    json!({"metadata": {"labels": {"app": "web"}}, "spec": with(json!({"containers": [container]}), spec)})
}

pub fn command(container: &Value) -> Vec<Value> {
    items(&container["lifecycle"]["preStop"]["exec"]["command"])
}

/// Each kind of own hook, and the words that run it; null for one that must stay as it is.
fn own_hooks() -> Value {
    let headers = json!([{"name": "Host", "value": "a: b"}]);
    json!([
        [{"exec": {"command": ["sh", "-c", "a \"b\" $(C)\n", "", "--min=1"]}}, ["exec", "sh", "-c", "a \"b\" $(C)\n", "", "--min=1"]],
        [{"sleep": {"seconds": 1}}, ["sleep", "1"]],
        [{"httpGet": {"port": 90, "path": "a?b=%20", "httpHeaders": headers}}, ["get", "90", "/a?b=%20", "Host:a: b"]],
        [{"httpGet": {"port": "http", "scheme": "HTTP"}}, ["get", "8080", "/"]],
        [{"httpGet": {"port": "absent"}}, null],
        [{"httpGet": {"port": 90, "scheme": "HTTPS"}}, null],
        [{"httpGet": {"port": 90, "host": "other"}}, null],
        [{"httpGet": {"port": 90, "path": "/a b"}}, null],
        [{"httpGet": {"port": 90, "httpHeaders": [{"name": "A", "value": "b\r\nC: d"}]}}, null],
        [{"tcpSocket": {"port": 90}}, null],
        [{"exec": {"command": []}}, null],
        [{"exec": {"command": ["a"]}, "sleep": {"seconds": 1}}, null],
    ])
}

fn any_pod() -> impl Strategy<Value = Value> {
    let hooks = items(&own_hooks()).into_iter().map(|row| row[0].clone());
    let lifecycle = object(vec![
        ("preStop", one_of(hooks.collect())),
        ("postStart", unknown()),
    ]);
    let resources =
        json!([{}, {"limits": {"cpu": "1", "a/b": 2}}, {"requests": {"memory": "8Mi"}}]);
    let probe = one_of(json!([{"exec": {}}, {"terminationGracePeriodSeconds": 7}]));
    let container = object(vec![
        ("lifecycle", lifecycle),
        ("livenessProbe", probe.clone()),
        ("startupProbe", probe.clone()),
        ("readinessProbe", probe),
        (
            "volumeMounts",
            one_of(json!([[], [{"name": "a", "mountPath": "/.readygate2"}]])),
        ),
        ("resources", one_of(resources)),
        (
            "securityContext",
            one_of(json!([{}, {"runAsUser": 7, "privileged": true}])),
        ),
        ("future", unknown()),
    ]);
    let ports = json!([{"name": "http", "containerPort": 8080}]);
    let sidecar = container
        .clone()
        .prop_map(move |it| with(json!({"restartPolicy": "Always", "ports": ports}), it));
    let init = prop_oneof![Just(json!({"name": "init"})), sidecar];
    let spec = object(vec![
        (
            "terminationGracePeriodSeconds",
            one_of(json!([1, 30, 600, i64::MAX])),
        ),
        (
            "initContainers",
            prop::collection::vec(init, 0..3)
                .prop_map(Value::from)
                .boxed(),
        ),
        ("volumes", one_of(json!([[], [{"name": "a"}]]))),
        ("future", unknown()),
    ]);
    let annotations = object(vec![
        (DRAIN_ADDED, one_of(json!(["60", "-5", "x"]))),
        (OWN_GRACE, one_of(json!(["900", "x"]))),
        (OWN_SLEEP, one_of(json!(["9"]))),
        (HOOK, one_of(json!(["5s..60s", "x"]))),
    ]);
    let metadata = object(vec![("annotations", annotations), ("future", unknown())]);
    let containers = prop::collection::vec(container, 1..4);
    (metadata, spec, containers).prop_map(|(mut metadata, mut spec, mut containers)| {
        for container in &mut containers {
            container["name"] = "app".into();
            container["ports"] = json!([{"name": "http", "containerPort": 8080}]);
        }
        (metadata["labels"], spec["containers"]) = (json!({"app": "web"}), containers.into());
        json!({"metadata": metadata, "spec": spec})
    })
}

fn push(list: &mut Value, item: Value) {
    *list = items(list).into_iter().chain([item]).collect();
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_patch_applies_changes_nothing_else_and_is_empty_the_second_time(pod in any_pod(), volume in prop::sample::select(&[Volume::Copy, Volume::Image][..])) {
        let mut catalog = shop();
        catalog.set_hook_source(Source { volume, ..source() });
        let admitted = admit("Pod", &pod, None, &catalog);
        prop_assert!(!admit("Pod", &admitted.object, None, &catalog).patched);
        prop_assert!(!admit("Pod", &admitted.object, None, &shop()).patched, "it keeps the volume that it has");

        // What the contract allows, made from the original by hand.
        let (mut expected, mut kept, mut hooked, mut slept) = (pod.clone(), 0, 0, false);
        let head = json!([PROGRAM, "drain", "--min=5", "--max=60", "--ask=10.96.0.9:8081", "--ports=8080"]);
        let mut first_sidecar = None;
        for list in ["containers", "initContainers"] {
            let containers = expected["spec"].get_mut(list).and_then(Value::as_array_mut);
            for (position, container) in containers.into_iter().flatten().enumerate() {
                for probe in ["livenessProbe", "startupProbe"] {
                    if container.get(probe).is_some_and(|it| it["exec"].is_object()) {
                        container[probe]["terminationGracePeriodSeconds"] = grace(&pod).into();
                    }
                }
                let own = container.pointer("/lifecycle/preStop").cloned().unwrap_or_default();
                if list == "initContainers" {
                    if own.is_null() {
                        continue;
                    }
                    first_sidecar.get_or_insert(position);
                }
                let mut words = items(&own_hooks()).into_iter().find(|row| row[0] == own).map_or(json!([]), |row| row[1].clone());
                if words.is_null() {
                    kept += 1;
                    continue;
                }
                if words[0] == "sleep" {
                    (words, slept) = (json!([]), true);
                }
                hooked += 1;
                container["lifecycle"]["preStop"] = json!({"exec": {"command": ([items(&head), items(&words)].concat())}});
                push(&mut container["volumeMounts"], json!({"name": NAME, "mountPath": "/.readygate", "readOnly": true}));
                if volume == Volume::Image {
                    push(&mut container["volumeMounts"], json!({"name": "readygate-hook-pod", "mountPath": "/.readygate-pod", "readOnly": true}));
                }
            }
        }
        let mut init = items(&expected["spec"]["initContainers"]);
        if volume == Volume::Image {
            push(&mut expected["spec"]["volumes"], json!({"name": NAME, "image": {"reference": "gate:1", "pullPolicy": "IfNotPresent"}}));
            let uid = json!({"path": "uid", "fieldRef": {"fieldPath": "metadata.uid"}});
            push(&mut expected["spec"]["volumes"], json!({"name": "readygate-hook-pod", "downwardAPI": {"items": [uid]}}));
        } else if hooked > 0 {
            let position = first_sidecar.unwrap_or(init.len());
            let installer = admitted.object["spec"]["initContainers"][position].clone();
            let first = &pod["spec"]["containers"][0];
            for field in ["/resources/limits", "/resources/requests", "/securityContext/runAsUser", "/securityContext/runAsGroup"] {
                prop_assert_eq!(installer.pointer(field), first.pointer(field));
            }
            prop_assert!(installer["image"] == "gate:1" && installer["securityContext"]["privileged"].is_null());
            if init.is_empty() && pod["spec"]["containers"][1].is_null() {
                expected["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] = "app".into();
            }
            init.insert(position, installer);
            expected["spec"]["initContainers"] = init.into();
            push(&mut expected["spec"]["volumes"], json!({"name": NAME, "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}}));
        }
        expected["spec"]["terminationGracePeriodSeconds"] = grace(&pod).saturating_add(60).into();
        let marks = &mut expected["metadata"]["annotations"];
        (marks[HOOK], marks[DRAIN_ADDED]) = ("5s..60s".into(), "60".into());
        marks[OWN_GRACE] = grace(&pod).to_string().into();
        if slept || pod["metadata"]["annotations"].get(OWN_SLEEP).is_some() {
            marks[OWN_SLEEP] = u8::from(slept).to_string().into();
        }
        let expected = if hooked > 0 { expected } else { pod };
        prop_assert_eq!(admitted.object, expected);
        prop_assert_eq!(admitted.warnings.matches("keeps its own preStop hook").count(), kept);
    }

    #[test]
    fn a_container_added_between_two_calls_gets_the_hook_and_all_hooks_watch_its_port(pod in any_pod()) {
        let mut first = admit("Pod", &pod, None, &shop()).object;
        if first != pod {
            let mesh = json!({"name": "mesh", "ports": [{"name": "http", "containerPort": 15000}], "lifecycle": {"preStop": {"exec": {"command": ["quit"]}}}});
            first["spec"]["containers"].as_array_mut().unwrap().insert(0, mesh);
            let second = admit("Pod", &first, None, &shop()).object;
            let hooks = Vec::from_iter(items(&second["spec"]["containers"]).iter().map(command));
            prop_assert_eq!(&hooks[0][5..], ["--ports=15000", "exec", "quit"]);
            for (before, after) in items(&first["spec"]["containers"]).iter().map(command).zip(&hooks) {
                if before.first().is_some_and(|word| word == PROGRAM) {
                    prop_assert_eq!((&after[..6], &after[6..]), (&hooks[0][..6], &before[6..]));
                }
            }
            prop_assert_eq!(items(&second["spec"]["initContainers"]).len(), items(&first["spec"]["initContainers"]).len());
            for field in ["terminationGracePeriodSeconds", "volumes"] {
                prop_assert_eq!(&second["spec"][field], &first["spec"][field]);
            }
        }
    }
}

#[test]
fn a_pod_that_cannot_take_the_hook_gets_the_sleep_and_is_told_why() {
    let gets_the_sleep = |pod: &Value, catalog: &Catalog, why: &str| {
        let Admitted {
            object, warnings, ..
        } = admit("Pod", pod, None, catalog);
        let hook = &object["spec"]["containers"][0]["lifecycle"]["preStop"];
        assert_eq!(hook, &json!({"sleep": {"seconds": 15}}), "{why}");
        assert!(object["metadata"]["annotations"][HOOK].is_null());
        assert!(
            warnings.contains("fixed drain of 15s in place of 5s..60s") && warnings.contains(why),
            "{warnings}"
        );
    };
    let (none, large) = (json!({}), "x".repeat(600_000));
    for (container, spec, why) in [
        (&none, &json!({"os": {"name": "windows"}}), "Windows"),
        (
            &none,
            &json!({"nodeSelector": {"kubernetes.io/os": "windows"}}),
            "Windows",
        ),
        (&none, &json!({"volumes": [{"name": NAME}]}), "name"),
        (&none, &json!({"initContainers": [{"name": NAME}]}), "name"),
        (&json!({"name": NAME}), &none, "name"),
        (
            &json!({"volumeMounts": [{"mountPath": "/.readygate/a"}]}),
            &none,
            "path",
        ),
        (
            &json!({"volumeDevices": [{"devicePath": "/.readygate"}]}),
            &none,
            "path",
        ),
        (&json!({"args": [large]}), &none, "larger"),
        (
            &none,
            &json!({"containers": vec![&none; 101]}),
            "100 containers",
        ),
    ] {
        gets_the_sleep(&new_pod(container.clone(), spec.clone()), &shop(), why);
    }
    let pod = new_pod(json!({}), json!({}));
    let full = json!({"metadata": {"annotations": {"a": "x".repeat(256 * 1024 - 50)}}});
    gets_the_sleep(&with(pod.clone(), full), &shop(), "annotations");
    for (source, why) in [
        (
            Source {
                image: None,
                ..source()
            },
            "--hook-image",
        ),
        (
            Source {
                address: None,
                ..source()
            },
            "--hook-addr",
        ),
    ] {
        let mut catalog = shop();
        catalog.set_hook_source(source);
        gets_the_sleep(&pod, &catalog, why);
    }
}

#[test]
fn hooks_ask_readygates_own_service_where_it_has_a_port_for_them() {
    let own = |name: &str| {
        let ports = json!([{"name": "admin", "port": 1}, {"name": "hook", "port": 2}]);
        let service =
            json!({"metadata": {"name": name}, "spec": {"clusterIP": "fd00::1", "ports": ports}});
        read::<Service>(&service)
    };
    assert_eq!(own("other").hook_address, None);
    let mut catalog = shop();
    let mut asked = |namespace: &str| {
        catalog.set_service(&Key::new(namespace, "readygate"), Some(own("readygate")));
        let pod = admit("Pod", &new_pod(json!({}), json!({})), None, &catalog).object;
        command(&pod["spec"]["containers"][0]).swap_remove(4)
    };
    assert_eq!(asked("shop"), "--ask=10.96.0.9:8081");
    assert_eq!(asked("readygate"), "--ask=[fd00::1]:2");
}

#[test]
fn a_later_call_follows_what_changed_since_the_first() {
    let resources = |cpu| json!({"requests": {"cpu": cpu}});
    let pod = new_pod(json!({"resources": resources("2")}), json!({}));
    let slept = admit("Pod", &pod, None, &shop_with("20s")).object;
    let mut hooked = admit("Pod", &slept, None, &shop()).object;
    assert_eq!(hooked, admit("Pod", &pod, None, &shop()).object);

    hooked["spec"]["containers"][0]["resources"] = resources("1");
    let again = admit("Pod", &hooked, None, &shop()).object;
    assert_eq!(
        again["spec"]["initContainers"][0]["resources"],
        resources("1")
    );
    let longer = admit("Pod", &again, None, &shop_with("5s..2m")).object;
    assert_eq!(grace(&longer), 150);
}

#[test]
fn a_pod_with_no_grace_period_gets_no_hook() {
    let pod = new_pod(json!({}), json!({"terminationGracePeriodSeconds": 0}));
    assert!(!admit("Pod", &pod, None, &shop()).patched);
}

#[test]
fn a_port_that_says_it_carries_tls_or_http_2_is_marked() {
    let ports = json!([
        {"name": "http", "port": 1}, {"name": "grpc-web", "port": 2},
        {"name": "a", "port": 3, "appProtocol": "kubernetes.io/h2c"}, {"name": "b", "port": 443},
    ]);
    let web = with(
        service("web", &[("drain", "auto")]),
        json!({"spec": {"ports": ports}}),
    );
    let mut catalog = catalog(&namespace(&[]), None, &[web]);
    catalog.set_hook_source(source());
    let pod = admit("Pod", &new_pod(json!({}), json!({})), None, &catalog).object;
    assert_eq!(
        command(&pod["spec"]["containers"][0])[5],
        "--ports=1,2+,3+,443+"
    );
}
