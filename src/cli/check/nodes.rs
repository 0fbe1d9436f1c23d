//! The checks that bear on Nodes: draining them, losing one, and mounting the hook's image.

use std::collections::BTreeSet;

use serde_json::Value;

use super::report::Check;
use crate::app::cli::live::{self, items, text};
use crate::app::cli::output::count;
use crate::app::cli::survey::Survey;
use crate::app::cluster::api::Api;
use crate::app::model::drain::hook::Volume;
use crate::app::model::pod::Pod;
use crate::app::model::service::Node;
use crate::app::wire::{Resource, Wire};

const BUDGETS: Resource = Resource::new(
    "policy",
    "v1",
    "PodDisruptionBudget",
    "poddisruptionbudgets",
);
const OWN_PODS: Resource = Resource {
    labels: Some("app.kubernetes.io/name=readygate"),
    ..Pod::RESOURCE
};
/// The first kubelet that has the gate `ImageVolume`, and the first in which it is on by default.
const HAS_GATE: (u32, u32) = (1, 31);
const GATE_IS_ON: (u32, u32) = (1, 35);

/// Each is left out for a user who may not list what it needs.
pub async fn checks(api: &Api, survey: &Survey, scope: Option<&str>) -> anyhow::Result<Vec<Check>> {
    let catalog = &survey.index.catalog;
    let if_enabled = |one: Value| {
        Some(one).filter(|one| catalog.is_enabled(text(&one["metadata"]["namespace"])))
    };
    let found = live::pick_if_allowed(api, BUDGETS, scope, if_enabled).await?;
    let mut checks = vec![budgets(&found.unwrap_or_default())];

    let slim = |mut node: Value| {
        node.get_mut("status")?.as_object_mut()?.remove("images");
        node.get_mut("metadata")?
            .as_object_mut()?
            .remove("managedFields");
        Some(node).filter(|node| node["status"]["nodeInfo"]["operatingSystem"] == "linux")
    };
    let nodes = live::pick_if_allowed(api, Node::RESOURCE, None, slim).await?;
    let nodes = nodes.unwrap_or_default();
    if let Some(installed) = &survey.installed {
        let replicas = live::pick_if_allowed(api, OWN_PODS, Some(&installed.home), Some).await?;
        checks.push(spread(&replicas.unwrap_or_default(), &nodes));
    }
    let wants_hook = |service: &_| catalog.settings(service).hook_range().is_some();
    let is_used = catalog.services().any(|service| wants_hook(service));
    if !survey.is_untold && (is_used || catalog.hook_volume() == Volume::Image) {
        let mounting = (survey.pods.values()).filter(|live| live.delivery.mounts_image);
        let proven = mounting.filter_map(|live| live.pod.node.as_deref());
        checks.push(volume(catalog.hook_volume(), &nodes, &proven.collect()));
    }
    Ok(checks)
}

/// A budget that only waits for a pod to turn Ready is doing its job.
fn budgets(budgets: &[Value]) -> Check {
    let mut check = Check::new("budgets", "every PodDisruptionBudget lets a pod go");
    for budget in budgets {
        let number = |field: &str| budget["status"][field].as_u64().unwrap_or(0) as usize;
        let (pods, kept) = (number("expectedPods"), number("desiredHealthy"));
        check.looked();
        if pods > 0 && kept >= pods {
            let [namespace, name] = ["namespace", "name"].map(|it| text(&budget["metadata"][it]));
            check.warn(
                format!(
                    "PodDisruptionBudget {namespace}/{name} keeps {kept} of {}, so kubectl drain waits for ever",
                    count(pods, "pod")
                ),
                "set maxUnavailable: 1 in it, or run more replicas than its minAvailable",
            );
        }
    }
    check
}

fn spread(replicas: &[Value], nodes: &[Value]) -> Check {
    let mut check = Check::new("spread", "no Node has all of readygate's replicas");
    let placed = Vec::from_iter(replicas.iter().filter(|pod| {
        pod["spec"]["nodeName"].is_string()
            && pod["metadata"]["deletionTimestamp"].is_null()
            && !matches!(text(&pod["status"]["phase"]), "Failed" | "Succeeded")
    }));
    let [first, .., last] = placed[..] else {
        return check;
    };
    let home = &first["spec"]["nodeName"];
    if placed.iter().any(|pod| pod["spec"]["nodeName"] != *home) {
        check.looked();
    } else if (nodes.iter()).any(|node| node["metadata"]["name"] != *home && takes(node, last)) {
        let [namespace, name] = ["namespace", "name"].map(|it| text(&last["metadata"][it]));
        check.warn(
            format!("Node {} has them all, so if it dies no gate opens, and a namespace with inject=required gets no pods", text(home)),
            format!("kubectl delete pod -n {namespace} {name}"),
        );
    }
    check
}

/// By the Node's state, its taints and the pod's `nodeSelector`.
fn takes(node: &Value, pod: &Value) -> bool {
    let tolerates = |taint: &Value| {
        items(&pod["spec"]["tolerations"]).any(|one| {
            let fits = |field: &str| text(&one[field]).is_empty() || one[field] == taint[field];
            let has_value =
                one["operator"] == "Exists" || text(&one["value"]) == text(&taint["value"]);
            fits("key") && fits("effect") && has_value
        })
    };
    let mut selector = pod["spec"]["nodeSelector"]
        .as_object()
        .into_iter()
        .flatten();
    let is_ready = |one: &Value| one["type"] == "Ready" && one["status"] == "True";
    node["spec"]["unschedulable"] != true
        && items(&node["status"]["conditions"]).any(is_ready)
        && items(&node["spec"]["taints"])
            .all(|taint| taint["effect"] == "PreferNoSchedule" || tolerates(taint))
        && selector.all(|(key, value)| node["metadata"]["labels"][key] == *value)
}

/// `proven` are the Nodes on which a pod runs with the image mounted.
fn volume(chosen: Volume, nodes: &[Value], proven: &BTreeSet<&str>) -> Check {
    let mut check = Check::new(
        "hook-volume",
        "the hook reaches pods in the best way that the Nodes allow",
    );
    let mut all_can = !nodes.is_empty();
    for node in nodes {
        let (name, info) = (text(&node["metadata"]["name"]), &node["status"]["nodeInfo"]);
        let [runtime, kubelet] =
            ["containerRuntimeVersion", "kubeletVersion"].map(|it| text(&info[it]));
        let has_runtime = match runtime.split_once("://") {
            Some(("containerd", number)) => version(number) >= Some((2, 1)),
            Some(("cri-o", number)) => version(number) >= Some((1, 31)),
            _ => false,
        };
        let can = has_runtime && version(kubelet) >= Some(GATE_IS_ON);
        all_can &= can;
        if chosen == Volume::Copy {
            continue;
        }
        let node = format!("Node {name}, with {runtime} and kubelet {kubelet},");
        if can || proven.contains(name) {
            check.looked();
        } else if has_runtime && version(kubelet) >= Some(HAS_GATE) {
            check.skip(format!("{node} mounts an image only if its gate ImageVolume was turned on, and no pod here shows that"));
        } else {
            check.fail(
                format!("{node} cannot mount the hook's image, so pods with drain: auto do not start there"),
                "install readygate with --hook-volume copy, or hookVolume: copy",
            );
        }
    }
    if chosen == Volume::Copy && all_can {
        check.warn(
            "every Linux Node can mount the hook's image, which spares pods an init container, and kubectl drain its --delete-emptydir-data",
            "install readygate with --hook-volume image, or hookVolume: image",
        );
    }
    check
}

/// Of `v1.35.2-eks-1` and the like.
fn version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = (text.trim_start_matches('v')).split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::report::Grade::*;
    use super::*;
    use crate::app::fixtures::with;

    fn node(name: &str, runtime: &str, kubelet: &str) -> Value {
        let info = json!({"containerRuntimeVersion": runtime, "kubeletVersion": kubelet});
        json!({
            "metadata": {"name": name, "labels": {"os": "linux"}},
            "status": {"nodeInfo": info, "conditions": [{"type": "Ready", "status": "True"}]},
        })
    }

    #[test]
    fn the_image_is_advised_where_every_node_can_mount_it_and_fails_where_one_cannot() {
        for (runtime, kubelet, copy, image) in [
            ("containerd://2.1.4", "v1.35.0-eks-1", Warning, Passed),
            ("cri-o://1.35.1", "v1.35.0", Warning, Passed),
            ("containerd://2.0.6", "v1.36.0", Passed, Failed),
            ("cri-o://1.30.1", "v1.35.0", Passed, Failed),
            ("docker://27.1.0", "v1.36.0", Passed, Failed),
            ("containerd://2.1.4", "v1.30.9", Passed, Failed),
            ("containerd://2.1.4", "v1.34.3", Passed, Skipped),
        ] {
            let good = node("a", "containerd://2.10.0", "v1.36.1");
            let nodes = [good, node("b", runtime, kubelet)];
            let grade = |chosen, proven| volume(chosen, &nodes, &BTreeSet::from([proven])).result;
            assert_eq!(grade(Volume::Copy, "a"), copy, "{runtime} {kubelet}");
            assert_eq!(grade(Volume::Image, "a"), image, "{runtime} {kubelet}");
            assert_eq!(grade(Volume::Image, "b"), Passed);
        }
        assert_eq!(volume(Volume::Copy, &[], &BTreeSet::new()).result, Passed);
    }

    #[test]
    fn a_node_with_every_replica_is_named_only_if_another_would_take_one() {
        let replica = |node: &str| json!({"spec": {"nodeName": node, "nodeSelector": {"os": "linux"}, "tolerations": [{"key": "ours", "operator": "Exists"}]}});
        let taint = |key, effect| json!({"spec": {"taints": [{"key": key, "effect": effect}]}});
        for (change, grade) in [
            (json!({}), Warning),
            (taint("ours", "NoSchedule"), Warning),
            (taint("gpu", "PreferNoSchedule"), Warning),
            (taint("gpu", "NoSchedule"), Passed),
            (json!({"spec": {"unschedulable": true}}), Passed),
            (json!({"status": {"conditions": []}}), Passed),
            (json!({"metadata": {"labels": null}}), Passed),
        ] {
            let nodes = [node("a", "", ""), with(node("b", "", ""), change)];
            let of = |homes: &[&str]| {
                spread(&Vec::from_iter(homes.iter().map(|it| replica(it))), &nodes).result
            };
            assert_eq!(of(&["a", "a"]), grade, "{}", nodes[1]);
            assert_eq!([of(&["a", "b"]), of(&["a"])], [Passed; 2]);
        }
    }
}
