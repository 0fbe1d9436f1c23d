//! Where each kind of workload keeps its pods, and which labels its controller adds to them.

use std::collections::BTreeSet;

use super::manifest::Manifest;
use crate::app::model::settings::catalog::Catalog;

const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";
const LWS: &str = "leaderworkerset.sigs.k8s.io";

#[derive(Debug)]
pub struct Template {
    /// Where it is in the manifest.
    pub path: &'static str,
    /// Which of the workload's pods, if not all.
    pub part: Option<String>,
    pub labels: Vec<(String, String)>,
}

impl Template {
    fn at(path: &'static str) -> Self {
        Self {
            path,
            part: None,
            labels: Vec::new(),
        }
    }

    fn label(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.labels.push((key.into(), value.to_string()));
        self
    }

    fn part(self, part: impl Into<String>) -> Self {
        let part = Some(part.into());
        Self { part, ..self }
    }
}

/// A manifest's pod templates, unless it is no workload. What only a cluster would know goes to `assume`.
pub fn of(
    manifest: &Manifest,
    catalog: &Catalog,
    mut assume: impl FnMut(String),
) -> Option<Vec<Template>> {
    let Manifest {
        root, key, kind, ..
    } = manifest;
    let usual = Template::at("spec.template");
    Some(match (&*manifest.group, &**kind) {
        ("", "Pod") => vec![Template::at("")],
        ("", "ReplicationController") | ("apps", "Deployment" | "DaemonSet" | "ReplicaSet") => {
            vec![usual]
        }
        ("apps", "StatefulSet") => {
            let own = singled_out(manifest, catalog).into_iter().map(|index| {
                let name = format!("{}-{index}", key.name);
                let pod = Template::at(usual.path).label(POD_INDEX, index);
                pod.label(POD_NAME, &name).part(format!("pod {name}"))
            });
            let own: Vec<_> = own.collect();
            let others = if own.is_empty() {
                usual
            } else {
                usual.part("any other pod")
            };
            own.into_iter().chain([others]).collect()
        }
        ("batch", "Job") => {
            let job = usual.label("job-name", &key.name);
            vec![job.label("batch.kubernetes.io/job-name", &key.name)]
        }
        ("batch", "CronJob") => vec![Template::at("spec.jobTemplate.spec.template")],
        ("argoproj.io", "Rollout") => {
            for field in [
                "blueGreen.activeService",
                "blueGreen.previewService",
                "canary.stableService",
                "canary.canaryService",
            ] {
                if let Some(service) = root.text(&format!("spec.strategy.{field}")) {
                    assume(format!(
                        "Service {service} selects the new pods of Rollout {key}. While Argo Rollouts points it at another revision, they get its drain but not its gate."
                    ));
                }
            }
            match root.text("spec.workloadRef.name") {
                Some(name) => {
                    assume(format!(
                        "Rollout {key} makes the pods of the workload {name} that it refers to."
                    ));
                    Vec::new()
                }
                None => vec![usual],
            }
        }
        ("leaderworkerset.x-k8s.io", "LeaderWorkerSet") => leader_and_workers(manifest),
        _ => return None,
    })
}

/// The ordinals of the StatefulSet's pods that some Service selects one by one.
fn singled_out(set: &Manifest, catalog: &Catalog) -> BTreeSet<u32> {
    let prefix = format!("{}-", set.key.name);
    let services = catalog.services_in(&set.key.namespace);
    let ordinals = services.filter_map(|service| match service.selector.get(POD_NAME) {
        Some(name) => name.strip_prefix(&prefix)?.parse().ok(),
        None => service.selector.get(POD_INDEX)?.parse().ok(),
    });
    ordinals.collect()
}

fn leader_and_workers(set: &Manifest) -> Vec<Template> {
    const LEADER: &str = "spec.leaderWorkerTemplate.leaderTemplate";
    const WORKER: &str = "spec.leaderWorkerTemplate.workerTemplate";
    let member = |path, part, index| {
        (Template::at(path).part(part))
            .label(format!("{LWS}/name"), &set.key.name)
            .label(format!("{LWS}/worker-index"), index)
            .label(format!("{LWS}/group-index"), 0)
            .label(format!("{LWS}/group-key"), "<group-key>")
    };
    let leader = set.root.at(LEADER).map_or(WORKER, |_| LEADER);
    let size = set.root.text("spec.leaderWorkerTemplate.size");
    let mut members = vec![member(leader, "leader", 0)];
    members.extend((size.unwrap_or("1") != "1").then(|| member(WORKER, "workers", 1)));
    members
}
