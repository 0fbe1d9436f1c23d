//! Kubernetes Events.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Resource, Wire};
use crate::app::model::key::{Key, Name};
use crate::app::model::names::{REQUESTS_SAVED, derived};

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
        }
    }

    /// Where it is stored. A Namespace's Events go inside it, where its users look.
    pub(crate) fn namespace(&self) -> &Name {
        if self.key.namespace.is_empty() {
            &self.key.name
        } else {
            &self.key.namespace
        }
    }

    /// `instance` names the replica that reports it.
    pub(crate) fn encode(&self, instance: &str, now: Timestamp) -> Value {
        let Self { kind, key, .. } = self;
        let api_version = if kind.group.is_empty() {
            kind.version.into()
        } else {
            format!("{}/{}", kind.group, kind.version)
        };
        let stem: String = key.name.chars().take(50).collect();
        let metadata = match self.reason {
            // Any replica may have news of this. With one name a minute, the API server takes only the first.
            REQUESTS_SAVED => {
                json!({"name": derived(&format!("{stem} {} {}", now.as_second() / 60, self.uid))})
            }
            _ => json!({"generateName": format!("{}-", stem.trim_end_matches(['.', '-']))}),
        };
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": metadata,
            "eventTime": format!("{:.6}", now),
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "action": "Reconcile",
            "note": self.note[..self.note.floor_char_boundary(NOTE_BYTES)],
            "regarding": {"apiVersion": api_version, "kind": kind.kind, "namespace": self.namespace(), "name": key.name, "uid": self.uid},
            "reportingController": "readygate.io/controller",
            "reportingInstance": instance,
        })
    }
}
