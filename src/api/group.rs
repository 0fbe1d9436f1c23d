//! `ReadinessGroup`: the state of one pod group. Only readygate writes it.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A group of pods that become Ready together. Every member owns it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "readygate.io", version = "v1alpha1", kind = "ReadinessGroup")]
#[kube(namespaced, status = "ReadinessGroupStatus")]
#[kube(printcolumn = r#"{"name": "Size", "type": "integer", "jsonPath": ".spec.size"}"#)]
#[kube(printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.ready"}"#)]
#[kube(
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct ReadinessGroupSpec {
    /// The group's name as its pods give it, which need not be a valid object name.
    pub group: String,
    /// The largest size that a member asks for.
    pub size: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ReadinessGroupStatus {
    /// How many members are ready or have succeeded.
    pub ready: u32,
    /// Who is missing.
    pub message: String,
    /// The members that succeeded. They count even when their pods are gone.
    #[serde(default)]
    pub succeeded: Vec<Succeeded>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub struct Succeeded {
    /// The pod's name.
    pub name: String,
    /// The pod's UID.
    pub uid: String,
}

impl ReadinessGroup {
    /// The `resourceVersion`; 0 before it is stored.
    pub fn version(&self) -> u64 {
        let version = self.metadata.resource_version.as_deref();
        version
            .and_then(|version| version.parse().ok())
            .unwrap_or_default()
    }
}
