//! The little that `protect` reads of a Deployment and a ReplicaSet.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use super::view::Member;
use crate::app::cli::survey::pod::TEMPLATE_HASH;
use crate::app::wire::json::{NumberOrName, Object};
use crate::app::wire::{Resource, Wire};

#[derive(Debug)]
pub struct Deployment {
    pub replicas: usize,
    pub selector: LabelSelector,
    /// How many pods it may have beyond `replicas`. `None` with the strategy `Recreate`.
    pub surge: Option<usize>,
    pub min_ready: Duration,
    /// It has pods of more than one template, or its controller has not seen its latest spec.
    pub is_rolling: bool,
}

#[derive(Debug)]
pub struct ReplicaSet {
    pub replicas: usize,
    pub uid: String,
    pub template: Value,
    /// The API server refuses its new pods, as over a quota.
    pub is_refused: bool,
}

impl ReplicaSet {
    /// Once the pod has its hash again.
    pub fn would_adopt(&self, member: &Member) -> bool {
        let mut labels = self.template["metadata"]["labels"]
            .as_object()
            .into_iter()
            .flatten();
        labels.all(|(key, value)| {
            key == TEMPLATE_HASH || member.pod.labels.get(key) == value.as_str()
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: usize,
    selector: LabelSelector,
    template: Value,
    strategy: Strategy,
    min_ready_seconds: u64,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Strategy {
    rolling_update: Option<RollingUpdate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: NumberOrName,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
    replicas: usize,
    updated_replicas: usize,
}

impl Wire for Deployment {
    type Slim = Self;
    const RESOURCE: Resource = Resource::new("apps", "v1", "Deployment", "deployments");

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Object {
            metadata,
            spec,
            status,
        } = serde_json::from_str::<Object<Spec, Status>>(json)?;
        // Kubernetes rounds a percentage up.
        let surge = spec
            .strategy
            .rolling_update
            .map(|rolling| match rolling.max_surge {
                NumberOrName::Number(pods) => pods.try_into().unwrap_or(0),
                NumberOrName::Name(text) => {
                    let percent: usize = text.trim_end_matches('%').parse().unwrap_or(0);
                    percent.saturating_mul(spec.replicas).div_ceil(100)
                }
            });
        Ok(Self {
            replicas: spec.replicas,
            selector: spec.selector,
            surge,
            min_ready: Duration::from_secs(spec.min_ready_seconds),
            is_rolling: status.observed_generation < metadata.generation
                || status.updated_replicas < status.replicas,
        })
    }
}

impl Wire for ReplicaSet {
    type Slim = Self;
    const RESOURCE: Resource = Resource::new("apps", "v1", "ReplicaSet", "replicasets");

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Object {
            metadata,
            spec,
            status,
        } = serde_json::from_str::<Object<Spec, Value>>(json)?;
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        Ok(Self {
            is_refused: conditions
                .any(|one| one["reason"] == "FailedCreate" && one["status"] == "True"),
            uid: metadata.uid.to_string(),
            replicas: spec.replicas,
            template: spec.template,
        })
    }
}
