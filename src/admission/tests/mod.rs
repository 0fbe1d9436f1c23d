//! Reviews go in as JSON, and their patches are applied by a real JSON Patch implementation.

mod any_pod;
mod cases;
mod hook;
mod hook_fit;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Route, review};
use crate::app::model::settings::catalog::Catalog;

fn request(kind: &str, object: &Value, old: Option<&Value>) -> Vec<u8> {
    let operation = if old.is_some() { "UPDATE" } else { "CREATE" };
    let request = json!({"uid": "u\"1", "kind": {"kind": kind}, "namespace": "shop", "operation": operation, "object": object, "oldObject": old});
    json!({"request": request}).to_string().into_bytes()
}

struct Admitted {
    object: Value,
    patched: bool,
    warnings: String,
}

fn admit(kind: &str, object: &Value, old: Option<&Value>, catalog: &Catalog) -> Admitted {
    let route = if kind == "Pod" {
        Route::Pods
    } else {
        Route::Services
    };
    let answer = review(route, &request(kind, object, old), catalog).unwrap();
    let response = serde_json::from_slice::<Value>(&answer.body).unwrap()["response"].take();
    assert_eq!(
        (&response["uid"], &response["allowed"]),
        (&json!("u\"1"), &json!(true))
    );
    let mut object = object.clone();
    if let Some(patch) = response["patch"].as_str() {
        let patch: json_patch::Patch =
            serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
        json_patch::patch(&mut object, &patch).unwrap();
    }
    let warnings = response["warnings"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect();
    Admitted {
        object,
        patched: answer.patched,
        warnings,
    }
}
