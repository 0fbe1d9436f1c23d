//! Whether an old pod and its replacement can safely run side by side, and the replacement would be better.

use anyhow::Context;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::labels::{self, Policy};
use super::workload::{Deployment, ReplicaSet};
use crate::app::cli::live;
use crate::app::cli::survey::Survey;
use crate::app::cli::survey::pod::{LivePod, Workload};
use crate::app::cli::survey::service::LiveService;
use crate::app::cluster::api::Api;
use crate::app::model::key::Key;
use crate::app::model::pod::Pod;
use crate::app::wire::{Resource, Wire};

/// The volumes that are a disk, which is attached to one node at a time.
const DISKS: [&str; 10] = [
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "fc",
    "gcePersistentDisk",
    "iscsi",
    "photonPersistentDisk",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
];

/// Why pods are left alone.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    /// An ordinary restart would protect them.
    #[error("{0}")]
    Unsafe(String),
    /// Something must change before any new pod is protected.
    #[error("{0}")]
    Premature(String),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

/// What can be told from the kind alone.
pub fn of_kind(workload: &Workload) -> Result<(), Obstacle> {
    Err(Obstacle::Unsafe(match &*workload.kind {
        "Deployment" => return Ok(()),
        "StatefulSet" => "a StatefulSet cannot run a pod beside its replacement".into(),
        "DaemonSet" => "a DaemonSet runs one pod on a node".into(),
        "Pod" => "nothing would make another pod".into(),
        "Job" => {
            return Err(Obstacle::Premature(
                "to stop its pods could fail it, so let it finish".into(),
            ));
        }
        kind => format!("only a Deployment's pods can be replaced this way, and not a {kind}'s"),
    }))
}

/// The command for an ordinary restart.
pub fn restart_command(workload: &Workload, pods: &[&LivePod]) -> String {
    let Key { namespace, name } = &workload.key;
    let names = Vec::from_iter(pods.iter().map(|live| &*live.pod.key.name)).join(" ");
    match &*workload.kind {
        kind @ ("Deployment" | "StatefulSet" | "DaemonSet") => {
            let kind = kind.to_ascii_lowercase();
            format!("kubectl rollout restart -n {namespace} {kind}/{name}")
        }
        "Rollout" => format!("kubectl argo rollouts restart -n {namespace} {name}"),
        "Pod" => format!("kubectl delete pod -n {namespace} {names}, and create it again"),
        _ => format!("kubectl delete pod -n {namespace} {names}"),
    }
}

/// Returns how many of a Deployment's pods may be replaced at once.
pub async fn of_deployment(
    api: &Api,
    survey: &Survey,
    policies: Option<&[Policy]>,
    deployment: &Deployment,
    pods: &[&LivePod],
) -> Result<usize, Obstacle> {
    let unsafe_as = |why: &str| Err(Obstacle::Unsafe(why.into()));
    let surge = match deployment.surge {
        None => {
            return unsafe_as(
                "its strategy is Recreate, so old and new pods must not run together",
            );
        }
        Some(0) => return unsafe_as("its maxSurge is 0, which allows no extra pod"),
        Some(surge) => surge,
    };
    if deployment.is_rolling {
        return Err(Obstacle::Premature(
            "a rollout is under way; run this again when it has ended".into(),
        ));
    }
    let Some(policies) = policies else {
        return unsafe_as(
            "you may not list NetworkPolicies, and one may select by a label that an old pod would lose",
        );
    };
    let catalog = &survey.index.catalog;
    for LivePod { pod, .. } in pods {
        if pod.group.is_some() {
            return unsafe_as("its pods are in a group, whose gates a change of members can close");
        }
        labels::to_remove(pod, catalog, policies).map_err(Obstacle::Unsafe)?;
        for service in catalog.selecting(&pod.key.namespace, &pod.labels) {
            let live = LiveService::of(service, survey);
            if let Some(fault) = live.plan.fault().filter(|_| !live.is_in_doubt) {
                let (name, why) = (&service.key.name, &fault.message);
                return Err(Obstacle::Premature(format!(
                    "Service {name} is misconfigured: {why}"
                )));
            }
        }
    }
    if let Some(old) = pods.first() {
        let new = trial_pod(api, survey, old, pods).await?;
        of_pod(api, &old.pod.key, &new["spec"]).await?;
    }
    Ok(surge)
}

/// The pod that the ReplicaSet would make now, by a dry run. It is an obstacle if that is no better.
async fn trial_pod(
    api: &Api,
    survey: &Survey,
    old: &LivePod,
    all: &[&LivePod],
) -> Result<Value, Obstacle> {
    let key = old
        .pod
        .key
        .sibling(old.controller.clone().context("a pod has no owner")?);
    let set = api.get::<ReplicaSet>(&key).await.map_err(live::cause)?;
    let mut pod = set
        .with_context(|| format!("there is no ReplicaSet {key}"))?
        .template;
    let more = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": null, "generateName": format!("{}-", key.name)}});
    json_patch::merge(&mut pod, &more);
    let trial = api.try_create(Pod::RESOURCE, &key.namespace, &pod).await;
    let trial = trial.map_err(live::cause)?;
    let pod = (trial.result)
        .map_err(|why| Obstacle::Premature(format!("one more pod would be refused: {why}")))?;

    let catalog = &survey.index.catalog;
    let new = LivePod::decode(&pod.to_string(), catalog, Timestamp::now());
    let new = new.context("cannot read the new pod")?;
    let mut services =
        (all.iter()).flat_map(|old| catalog.selecting(&key.namespace, &old.pod.labels));
    if let Some(service) = services.find(|service| !service.selects(&new.pod)) {
        return Err(Obstacle::Premature(format!(
            "Service {} selects by a label that is on the pods but not in their template, so it would not get the new ones",
            service.key.name
        )));
    }
    if new.audit.replacing_helps {
        let said: String = trial
            .warnings
            .iter()
            .map(|warning| format!(" ({warning})"))
            .collect();
        return Err(Obstacle::Premature(format!(
            "a new pod would lack the same{said}; readygate check -n {} looks for the cause",
            key.namespace
        )));
    }
    Ok(pod)
}

/// What two pods with this spec could not both have.
async fn of_pod(api: &Api, pod: &Key, spec: &Value) -> Result<(), Obstacle> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let containers = items(&spec["containers"]).chain(items(&spec["initContainers"]));
    let mut ports = containers.flat_map(|container| items(&container["ports"]));
    if spec["hostNetwork"] == true || ports.any(|port| port["hostPort"].as_u64() > Some(0)) {
        return Err(Obstacle::Unsafe(
            "its pods use a port of the host, which only one pod can have".into(),
        ));
    }
    for volume in items(&spec["volumes"]) {
        let is_shared = match volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(claim) => {
                let found = api.get::<SharedClaim>(&pod.sibling(claim)).await;
                found.map_err(live::cause)? == Some(true)
            }
            None => DISKS.iter().all(|disk| volume[disk].is_null()),
        };
        if !is_shared {
            let name = volume["name"].as_str().unwrap_or_default();
            return Err(Obstacle::Unsafe(format!(
                "its volume {name} is not one that several pods can hold"
            )));
        }
    }
    Ok(())
}

/// Whether a PersistentVolumeClaim can be mounted on several nodes at once.
struct SharedClaim;

impl Wire for SharedClaim {
    type Slim = bool;
    const RESOURCE: Resource =
        Resource::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");

    fn decode(json: &str) -> serde_json::Result<bool> {
        let claim: Value = serde_json::from_str(json)?;
        let mut modes = claim["spec"]["accessModes"]
            .as_array()
            .into_iter()
            .flatten();
        Ok(modes.any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany"))
    }
}
