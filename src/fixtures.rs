//! Objects for unit tests, written as Kubernetes' JSON and read by the real decoders.

use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::app::model::key::Key;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::service::{Namespace, Service};
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::Wire;

/// So many seconds into the test.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn read<W: Wire>(object: &Value) -> Arc<W::Slim> {
    Arc::new(W::decode(&object.to_string()).unwrap())
}

/// `object` after a JSON merge patch.
pub fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub fn key(name: &str) -> Key {
    Key::new("shop", name)
}

/// Where pod `number` serves.
pub fn address(number: u8) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, number], 8080))
}

fn settings(pairs: &[(&str, &str)]) -> Value {
    pairs
        .iter()
        .map(|(key, value)| (format!("readygate.io/{key}"), *value))
        .collect()
}

/// The enabled namespace `shop`.
pub fn namespace(defaults: &[(&str, &str)]) -> Value {
    json!({"metadata": {"name": "shop", "labels": {"readygate.io/inject": "enabled"}, "annotations": settings(defaults)}})
}

/// A one-port Service for the pods with `app=web`.
pub fn service(name: &str, annotations: &[(&str, &str)]) -> Value {
    json!({
        "metadata": {"name": name, "namespace": "shop", "uid": name, "annotations": settings(annotations)},
        "spec": {"selector": {"app": "web"}, "ipFamilies": ["IPv4"], "ports": [{"name": "http", "port": 80, "targetPort": "http"}]},
    })
}

/// The Balancer `edge`, an HAProxy in Register mode.
pub fn balancer() -> Value {
    json!({
        "metadata": {"name": "edge"},
        "spec": {"mode": "Register", "allow": [{"namespaces": ["sh*"], "pools": ["{namespace}_*"]}], "haproxy": {"addresses": ["lb:9999"]}},
    })
}

/// The pod `web-NUMBER`, with the gate of `web` and containers that turned ready at second 0.
pub fn pod(number: u8) -> Value {
    json!({
        "metadata": {"name": format!("web-{number}"), "namespace": "shop", "uid": format!("uid-{number}"), "resourceVersion": "1", "labels": {"app": "web"}},
        "spec": {
            "readinessGates": [{"conditionType": "service.readygate.io/web"}],
            "containers": [{"name": "app", "ports": [{"name": "http", "containerPort": 8080}]}],
        },
        "status": {
            "phase": "Running", "podIP": address(number).ip(),
            "conditions": [{"type": "ContainersReady", "status": "True", "lastTransitionTime": at(0)}],
        },
    })
}

/// `pod` with one more condition, or another in place of its own.
pub fn condition(mut pod: Value, name: &str, holds: bool) -> Value {
    let conditions = pod["status"]["conditions"].as_array_mut().unwrap();
    conditions.retain(|condition| condition["type"] != name);
    conditions.push(json!({"type": name, "status": if holds { "True" } else { "False" }, "lastTransitionTime": at(0)}));
    pod
}

pub fn terminating(pod: Value) -> Value {
    with(pod, json!({"metadata": {"deletionTimestamp": at(0)}}))
}

pub fn catalog(namespace: &Value, balancer: Option<&Value>, services: &[Value]) -> Catalog {
    let mut catalog = Catalog::new("readygate");
    let namespace = read::<Namespace>(namespace);
    catalog.set_namespace(&namespace.key, Some(namespace.clone()));
    catalog.set_balancer(&Key::new("", "edge"), balancer.map(read::<Balancer>));
    for service in services.iter().map(read::<Service>) {
        catalog.set_service(&service.key, Some(service.clone()));
    }
    catalog
}
