//! The Kubernetes API as an administrator, through the lab's `kubectl proxy`.
//!
//! A kubectl process for each poll would take the CPU that the cluster needs. A resource is named
//! by its plural (`pods`) or its kind (`Pod`). The namespace of a cluster-scoped one is ignored.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use crate::support::http::{self, Response};
use crate::support::process::kubectl;
use crate::support::wait::{eventually, seconds, wait_for};

pub const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8001);

struct Resource {
    plural: String,
    kind: String,
    version: String,
    namespaced: bool,
}

fn discover() -> Vec<Resource> {
    let table = kubectl(&["api-resources", "--no-headers"]).stdout;
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [plural, .., version, namespaced, kind] => Some(Resource {
            plural: plural.into(),
            kind: kind.into(),
            version: version.into(),
            namespaced: namespaced == "true",
        }),
        _ => None,
    };
    table.lines().filter_map(row).collect()
}

/// The path of a collection. An empty namespace means all of them.
#[track_caller]
pub fn path(namespace: &str, resource: &str) -> String {
    static KNOWN: Mutex<Vec<Resource>> = Mutex::new(Vec::new());
    let named = |known: &Resource| known.plural == resource || known.kind == resource;
    wait_for(&format!("the API to serve {resource}"), || {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.iter().any(named) {
            known.extend(discover());
        }
        let Resource {
            plural,
            version,
            namespaced,
            ..
        } = known.iter().find(|known| named(known))?;
        let root = if version == "v1" { "api" } else { "apis" };
        Some(if *namespaced && !namespace.is_empty() {
            format!("/{root}/{version}/namespaces/{namespace}/{plural}")
        } else {
            format!("/{root}/{version}/{plural}")
        })
    })
}

#[track_caller]
pub fn call(method: &str, path: &str, content_type: &str, body: &Value) -> Response {
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    let headers = [("Content-Type", content_type)];
    let sent = http::send(PROXY, method, path, &headers, body.as_bytes(), seconds(60));
    match sent.and_then(http::receive) {
        Ok(response) => response,
        Err(error) => panic!("{method} {path}: {error}"),
    }
}

#[track_caller]
fn accepted(response: Response) -> Value {
    assert!(
        response.status < 300,
        "the API answered {}: {}",
        response.status,
        response.body
    );
    serde_json::from_str(&response.body).unwrap()
}

#[track_caller]
fn read(path: &str) -> Option<Value> {
    let response = call("GET", path, "application/json", &Value::Null);
    (response.status != 404).then_some(response).map(accepted)
}

#[track_caller]
pub fn get(namespace: &str, resource: &str, name: &str) -> Option<Value> {
    read(&format!("{}/{name}", path(namespace, resource)))
}

/// The objects that match a label selector, which may be empty.
#[track_caller]
pub fn list(namespace: &str, resource: &str, selector: &str) -> Vec<Value> {
    let list = read(&format!(
        "{}?labelSelector={selector}",
        path(namespace, resource)
    ));
    list.and_then(|list| list["items"].as_array().cloned())
        .unwrap_or_default()
}

#[track_caller]
fn collection_of(namespace: &str, object: &Value) -> String {
    path(
        namespace,
        object["kind"].as_str().expect("an object has a kind"),
    )
}

/// Server-side apply. Returns the object as it was stored.
#[track_caller]
pub fn apply(namespace: &str, object: &Value) -> Value {
    let name = object["metadata"]["name"]
        .as_str()
        .expect("an object has a name");
    let path = format!(
        "{}/{name}?fieldManager=test&force=true",
        collection_of(namespace, object)
    );
    // A definition that was just created is not served at once.
    let attempt = || call("PATCH", &path, "application/apply-patch+yaml", object);
    accepted(eventually(&path, attempt, |response| {
        response.status != 404
    }))
}

/// What admission makes of an object, with nothing stored.
#[track_caller]
pub fn dry_run(namespace: &str, object: &Value) -> Value {
    let path = format!("{}?dryRun=All", collection_of(namespace, object));
    accepted(call("POST", &path, "application/json", object))
}

/// A JSON merge patch. `name` may end in a subresource, as in `web-0/status`.
#[track_caller]
pub fn patch(namespace: &str, resource: &str, name: &str, patch: &Value) -> Value {
    let path = format!("{}/{name}", path(namespace, resource));
    accepted(call("PATCH", &path, "application/merge-patch+json", patch))
}

/// A strategic merge patch of the status, which keeps the conditions that it does not name.
#[track_caller]
pub fn patch_status(namespace: &str, resource: &str, name: &str, status: &Value) -> Value {
    let path = format!("{}/{name}/status", path(namespace, resource));
    let patch = serde_json::json!({ "status": status });
    accepted(call(
        "PATCH",
        &path,
        "application/strategic-merge-patch+json",
        &patch,
    ))
}

/// Starts a deletion, and does not wait for it. An object that is gone already is fine.
#[track_caller]
pub fn delete(namespace: &str, resource: &str, name: &str) {
    remove(&format!("{}/{name}", path(namespace, resource)));
}

/// Starts the deletion of a whole collection, with this grace period.
#[track_caller]
pub fn delete_all(namespace: &str, resource: &str, grace: u32) {
    remove(&format!(
        "{}?gracePeriodSeconds={grace}",
        path(namespace, resource)
    ));
}

#[track_caller]
fn remove(path: &str) {
    let response = call("DELETE", path, "application/json", &Value::Null);
    if response.status != 404 {
        accepted(response);
    }
}
