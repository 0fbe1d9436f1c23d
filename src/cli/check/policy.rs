//! Whether the cluster admits each workload's pods once readygate has changed them.

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::report::Check;
use crate::app::cli::live::{self, items, text};
use crate::app::cli::survey::pod::Workload;
use crate::app::cluster::api::Api;
use crate::app::model::key::Key;
use crate::app::model::names::INJECT;
use crate::app::model::pod::Pod;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::{Resource, Wire};

const TRIALS_AT_ONCE: usize = 4;

/// A workload whose pods are refused may have none to find it by, so these are listed.
const KINDS: [Resource; 4] = [
    Resource::new("apps", "v1", "Deployment", "deployments"),
    Resource::new("apps", "v1", "StatefulSet", "statefulsets"),
    Resource::new("apps", "v1", "DaemonSet", "daemonsets"),
    Resource::new("argoproj.io", "v1alpha1", "Rollout", "rollouts"),
];

enum Outcome {
    Admitted,
    /// In the policy's words.
    Refused(String),
    Unknown(String),
}

pub async fn check(api: &Api, catalog: &Catalog, scope: Option<&str>) -> anyhow::Result<Check> {
    let mut check = Check::new("policy", "no policy refuses what readygate adds to a pod");
    let mut templates = Vec::new();
    for kind in KINDS {
        let changed = |object: Value| changed_pod(kind.kind, &object, catalog);
        match live::pick_if_allowed(api, kind, scope, changed).await? {
            Some(found) => templates.extend(found),
            // Nobody has a right to a kind that is not installed.
            None if kind.group != "apps" => {}
            None => check.skip(format!("you may not list {}s", kind.kind)),
        }
    }
    let trials = stream::iter(templates).map(|(workload, pod)| async move {
        let outcome = try_both_ways(api, &workload.key.namespace, pod).await;
        (workload, outcome)
    });
    for (workload, outcome) in trials.buffered(TRIALS_AT_ONCE).collect::<Vec<_>>().await {
        match outcome {
            Outcome::Admitted => check.looked(),
            Outcome::Refused(words) => check.fail(
                format!("{workload} gets no new pods, and would without readygate: {words}"),
                "let the policy admit that, or ask for less: a fixed readygate.io/drain such as 15s adds no container, no volume and less grace period",
            ),
            Outcome::Unknown(why) => check.skip(why),
        }
    }
    Ok(check)
}

/// The pod that a workload would make, if readygate would change it.
fn changed_pod(kind: &str, object: &Value, catalog: &Catalog) -> Option<(Workload, Value)> {
    let metadata = &object["metadata"];
    let key = Key::new(text(&metadata["namespace"]), text(&metadata["name"]));
    let mut pod = object["spec"]["template"].clone();
    let head = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": null, "namespace": null, "generateName": format!("{}-", key.name)},
    });
    json_patch::merge(&mut pod, &head);
    let claims = items(&object["spec"]["volumeClaimTemplates"]).map(|claim| {
        let name = &claim["metadata"]["name"];
        json!({"name": name, "persistentVolumeClaim": {"claimName": name}})
    });
    let volumes = Vec::from_iter(items(&pod["spec"]["volumes"]).cloned().chain(claims));
    json_patch::merge(&mut pod, &json!({"spec": {"volumes": volumes}}));

    let slim = Pod::decode(&pod.to_string()).ok()?;
    let wants = catalog.wants(&key.namespace, &slim.labels);
    let is_wanted = wants.drain > 0 || !wants.gates.is_empty() || slim.group.is_some();
    let is_changed = is_wanted && !slim.exempt && catalog.is_enabled(&key.namespace);
    let kind = kind.into();
    is_changed.then_some((Workload { key, kind }, pod))
}

/// A refusal is readygate's doing only if the same pod gets in when it is exempt.
async fn try_both_ways(api: &Api, namespace: &str, mut pod: Value) -> Outcome {
    let refusal = async |pod: &Value| {
        let trial = api.try_create(Pod::RESOURCE, namespace, pod).await;
        let unknown = |error| format!("a dry run failed: {}", live::cause(error));
        trial.map(|trial| trial.result.err()).map_err(unknown)
    };
    let words = match refusal(&pod).await {
        Ok(None) => return Outcome::Admitted,
        Ok(Some(words)) if words.contains("cannot create") => {
            return Outcome::Unknown(format!("you may not create pods in namespace {namespace}"));
        }
        Ok(Some(words)) => words,
        Err(why) => return Outcome::Unknown(why),
    };
    let exempt = json!({"metadata": {"labels": {INJECT: "disabled"}}});
    json_patch::merge(&mut pod, &exempt);
    match refusal(&pod).await {
        Ok(None) => Outcome::Refused(words),
        Ok(Some(_)) => Outcome::Unknown(format!(
            "a pod in namespace {namespace} is refused without readygate too: {words}"
        )),
        Err(why) => Outcome::Unknown(why),
    }
}
