//! Kubernetes Events: best effort, one at a time, and never in the way of a gate.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;

use super::api::{Api, Error};
use crate::model::key::{Key, Name};
use crate::model::names::one_line;
use crate::wire::json::Object;
use crate::wire::{Resource, Wire};

const EVENTS: Resource = Resource::new("events.k8s.io", "v1", "Event", "events");
/// The API server's limit on an Event's note.
const NOTE_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: Resource,
    pub key: Key,
    pub uid: Name,
    pub warning: bool,
    pub reason: &'static str,
    pub note: String,
    /// It is sent only if this StatefulSet starts its pods one at a time.
    pub if_ordered: Option<Key>,
}

impl Event {
    pub fn warning<W: Wire>(
        key: &Key,
        uid: impl Into<Name>,
        reason: &'static str,
        note: String,
    ) -> Self {
        Self {
            kind: W::RESOURCE,
            key: key.clone(),
            uid: uid.into(),
            warning: true,
            reason,
            note,
            if_ordered: None,
        }
    }
}

/// The queue to [`record_all`].
#[derive(Clone, Debug)]
pub struct Recorder(mpsc::Sender<Event>);

impl Recorder {
    pub fn new() -> (Self, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(2048);
        (Self(sender), receiver)
    }

    /// Logs the Event, and queues it unless the API server has fallen far behind.
    pub fn record(&self, event: Event) {
        if event.warning && event.if_ordered.is_none() {
            tracing::warn!(kind = event.kind.kind, object = %event.key, reason = event.reason, "{}", event.note);
        }
        let _ = self.0.try_send(event);
    }
}

pub async fn record_all(api: Api, mut events: mpsc::Receiver<Event>) {
    let instance = std::env::var("HOSTNAME")
        .ok()
        .filter(|name| !name.is_empty());
    let instance = one_line(instance.as_deref().unwrap_or("readygate"), 100);
    while let Some(event) = events.recv().await {
        if let Err(error) = create(&api, &instance, &event).await {
            tracing::info!(object = %event.key, reason = event.reason, %error, "an Event was not recorded");
        }
    }
}

async fn create(api: &Api, instance: &str, event: &Event) -> Result<(), Error> {
    if let Some(set) = &event.if_ordered
        && api.get::<StatefulSet>(set).await? != Some(true)
    {
        return Ok(());
    }
    let Event { kind, key, .. } = event;
    // A Namespace's Events go inside it, where its users look.
    let namespace = if key.namespace.is_empty() {
        &key.name
    } else {
        &key.namespace
    };
    let api_version = if kind.group.is_empty() {
        kind.version.into()
    } else {
        format!("{}/{}", kind.group, kind.version)
    };
    let stem: String = key.name.chars().take(50).collect();
    let object = json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"generateName": format!("{}-", stem.trim_end_matches(['.', '-']))},
        "eventTime": format!("{:.6}", Timestamp::now()),
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "action": "Reconcile",
        "note": event.note[..event.note.floor_char_boundary(NOTE_BYTES)],
        "regarding": {"apiVersion": api_version, "kind": kind.kind, "namespace": namespace, "name": key.name, "uid": event.uid},
        "reportingController": "readygate.io/controller",
        "reportingInstance": instance,
    });
    api.create(EVENTS, namespace, &object).await.map(drop)
}

/// Read as whether it waits for each pod to be Ready before it makes the next.
struct StatefulSet;

impl Wire for StatefulSet {
    type Slim = bool;
    const RESOURCE: Resource = Resource::new("apps", "v1", "StatefulSet", "statefulsets");

    fn decode(json: &str) -> serde_json::Result<bool> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            pod_management_policy: String,
            replicas: i32,
        }
        let spec = serde_json::from_str::<Object<Spec>>(json)?.spec;
        Ok(spec.pod_management_policy == "OrderedReady" && spec.replicas > 1)
    }
}
