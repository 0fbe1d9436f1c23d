//! The merge patch for each step. Each names the version of the pod that it was decided on.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::view::Member;
use super::workload::ReplicaSet;
use crate::app::cli::survey::pod::{MARK, Mark, TEMPLATE_HASH};
use crate::app::model::key::Name;

/// Argo CD prunes a pod that has its label and no owner, and calls the application out of sync.
const KEEP: [(&str, &str); 2] = [
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
];
/// The values that [`KEEP`] replaced, as a JSON object.
const RESTORE: &str = "protect.readygate.io/restore";
const RECOUNT: &str = "protect.readygate.io/recount";
const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const LOWEST_COST: &str = "-2147483648";

pub fn is_written(annotation: &str) -> bool {
    [RESTORE, COST, KEEP[0].0, KEEP[1].0].contains(&annotation)
}

fn of(pod: &Member, labels: Value, annotations: Map<String, Value>) -> Value {
    json!({"metadata": {
        "uid": pod.pod.uid, "resourceVersion": pod.pod.version.to_string(),
        "labels": labels, "annotations": annotations,
    }})
}

fn keep(pod: &Member) -> Map<String, Value> {
    let before = BTreeMap::from(KEEP.map(|(key, _)| (key, pod.annotations.get(key))));
    let mut annotations = Map::from_iter(KEEP.map(|(key, option)| (key.into(), json!(option))));
    annotations.insert(RESTORE.into(), json!(json!(before).to_string()));
    annotations
}

pub fn free(pod: &Member, deployment: &Name) -> Value {
    let mark = Mark {
        deployment: deployment.clone(),
        replica_set: pod.set.clone().unwrap_or_default(),
        hash: pod.pod.labels.get(TEMPLATE_HASH).unwrap_or_default().into(),
        services: pod.services.iter().cloned().collect(),
        drain_seconds: pod.drain,
    };
    let mut annotations = keep(pod);
    annotations.insert(MARK.into(), json!(json!(mark).to_string()));
    of(pod, json!({TEMPLATE_HASH: null}), annotations)
}

pub fn take_out(pod: &Member, labels: &[String]) -> Value {
    let labels = labels.iter().map(|key| (key.clone(), Value::Null));
    // An earlier release freed a pod without them.
    let is_kept = pod.annotations.contains_key(RESTORE);
    let annotations = if is_kept { Map::new() } else { keep(pod) };
    of(pod, Value::Object(labels.collect()), annotations)
}

pub fn give_back(pod: &Member, set: &ReplicaSet) -> Value {
    let before = pod.annotations.get(RESTORE);
    let before = before.and_then(|json| serde_json::from_str(json).ok());
    let mut annotations: Map<String, Value> = before.unwrap_or_default();
    annotations.retain(|key, _| KEEP.iter().any(|kept| kept.0 == key));
    annotations.extend([MARK, RESTORE].map(|key| (key.into(), Value::Null)));
    let hash = &set.template["metadata"]["labels"][TEMPLATE_HASH];
    of(pod, json!({TEMPLATE_HASH: hash}), annotations)
}

pub fn doom(pod: &Member) -> Value {
    let cost = (COST.into(), json!(LOWEST_COST));
    of(pod, json!({}), Map::from_iter([cost]))
}

pub fn is_doomed(pod: &Member) -> bool {
    (pod.annotations.get(COST)).is_some_and(|cost| cost == LOWEST_COST)
}

/// A change and its undoing. They decide nothing, so any version will do.
pub fn poke(pod: &Member) -> [Value; 2] {
    [json!("now"), Value::Null]
        .map(|value| json!({"metadata": {"uid": pod.pod.uid, "annotations": {RECOUNT: value}}}))
}

/// Each state that an owned pod would pass through, as a patch of its present one, for a dry run.
pub fn rehearsal(pod: &Member, deployment: &Name, labels: &[String]) -> [Value; 3] {
    let mut freed = free(pod, deployment);
    freed["metadata"]["resourceVersion"].take();
    // The ReplicaSet does this, and makes no replacement while it is refused.
    let mut released = freed.clone();
    released["metadata"]["ownerReferences"] = Value::Null;
    let mut out = released.clone();
    for key in labels {
        out["metadata"]["labels"][key] = Value::Null;
    }
    [freed, released, out]
}
