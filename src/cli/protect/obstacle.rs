//! Whether an old pod and its replacement can safely run side by side, and the replacement would be better.

use anyhow::Context;
use jiff::Timestamp;
use kube::api::DeleteParams;
use serde_json::{Value, json};

use super::look::Looker;
use super::policy::Policies;
use super::view::{Member, View};
use super::workload::ReplicaSet;
use super::{labels, patch};
use crate::app::cli::live;
use crate::app::cli::survey::pod::{LivePod, Workload};
use crate::app::cluster::api::{Api, api_resource};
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

/// Whether these pods of the Deployment can be replaced. It changes nothing.
pub async fn of_deployment(
    looker: &Looker<'_>,
    view: &View,
    pods: &[&Member],
) -> Result<(), Obstacle> {
    let (api, catalog) = (looker.api, &looker.catalog);
    let deployment = (view.deployment.as_ref()).context("there is no such Deployment")?;
    let unsafe_as = |why: &str| Err(Obstacle::Unsafe(why.into()));
    match deployment.surge {
        None => {
            return unsafe_as(
                "its strategy is Recreate, so old and new pods must not run together",
            );
        }
        Some(0) => return unsafe_as("its maxSurge is 0, which allows no extra pod"),
        Some(_) => {}
    }
    if deployment.is_rolling {
        return Err(Obstacle::Premature(
            "a rollout is under way; run this again when it has ended".into(),
        ));
    }
    let policies = Policies::read(api, &looker.workload.key.namespace).await?;
    let mut to_lose = Vec::new();
    for member in pods {
        if member.pod.group.is_some() {
            return unsafe_as("its pods are in a group, whose gates a change of members can close");
        }
        if let Some(service) = catalog.local_service_of(&member.pod) {
            return unsafe_as(&format!(
                "Service {} has externalTrafficPolicy: Local, so a Node would drop requests once its last pod left the Service",
                service.key.name
            ));
        }
        to_lose.push(labels::to_remove(member, catalog, &policies).map_err(Obstacle::Unsafe)?);
        if let Some(why) = member.services.iter().find_map(|name| looker.fault(name)) {
            return Err(Obstacle::Premature(why));
        }
    }
    if let Some((old, labels)) = pods.first().zip(to_lose.first()) {
        let new = trial_pod(looker, old, pods).await?;
        of_pod(api, &old.pod.key, &new["spec"]).await?;
        rehearse(looker, old, labels).await?;
    }
    (view.pools.doubt.clone()).map_or(Ok(()), |doubt| Err(Obstacle::Premature(doubt)))
}

/// Tries each write to an old pod by a dry run, so that no admission policy strands it halfway.
async fn rehearse(looker: &Looker<'_>, old: &Member, labels: &[String]) -> Result<(), Obstacle> {
    let (api, key) = (looker.api, &old.pod.key);
    let refused =
        |what: &str, why: String| Err(Obstacle::Unsafe(format!("{what} would be refused: {why}")));
    for patch in patch::rehearsal(old, &looker.workload.key.name, labels) {
        let trial = api.try_patch(Pod::RESOURCE, key, &patch).await;
        match trial.map_err(live::cause)? {
            trial if matches!(trial.code, 404 | 409) => {}
            trial => trial
                .result
                .map(drop)
                .or_else(|why| refused("a change to an old pod", why))?,
        }
    }
    let params = DeleteParams::default().dry_run();
    match api
        .delete_with(&api_resource(Pod::RESOURCE), key, &params)
        .await
    {
        Err(error) if !error.is_stale() => {
            refused("deleting an old pod", live::cause(error).to_string())
        }
        _ => Ok(()),
    }
}

/// The pod that the ReplicaSet would make now, by a dry run. It is an obstacle if that is no better.
async fn trial_pod(looker: &Looker<'_>, old: &Member, all: &[&Member]) -> Result<Value, Obstacle> {
    let (api, catalog) = (looker.api, &looker.catalog);
    let key = (old.pod.key).sibling(old.set.clone().context("a pod has no owner")?);
    let set = api.get::<ReplicaSet>(&key).await.map_err(live::cause)?;
    let set = set.with_context(|| format!("there is no ReplicaSet {key}"))?;
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": key.name, "uid": set.uid, "controller": true});
    let metadata =
        json!({"name": null, "generateName": format!("{}-", key.name), "ownerReferences": [owner]});
    let mut pod = set.template;
    json_patch::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}),
    );
    let trial = api.try_create(Pod::RESOURCE, &key.namespace, &pod).await;
    let trial = trial.map_err(live::cause)?;
    let pod = (trial.result)
        .map_err(|why| Obstacle::Premature(format!("one more pod would be refused: {why}")))?;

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
