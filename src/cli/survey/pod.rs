//! A pod as the commands know it: whose it is, what it lacks, and what holds it while it terminates.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::hook::Delivery;
use crate::app::admission::audit::{self, Audit};
use crate::app::clock;
use crate::app::model::drain::Drain;
use crate::app::model::gate::Reason;
use crate::app::model::key::{Key, Name};
use crate::app::model::names::ARGO_HASH;
use crate::app::model::pod::Pod;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::Wire;
use crate::app::wire::json::{Object, Owner};

/// The label by which a Deployment's ReplicaSet owns a pod.
pub const TEMPLATE_HASH: &str = "pod-template-hash";
/// The annotation of a pod that `protect` has taken from its ReplicaSet. It holds a [`Mark`].
pub const MARK: &str = "protect.readygate.io/replacing";

#[derive(Debug)]
pub struct LivePod {
    pub pod: Arc<Pod>,
    pub workload: Workload,
    /// The name of the object that controls it.
    pub controller: Option<Name>,
    pub audit: Audit,
    /// What the webhook says of its labels and annotations.
    pub warnings: Vec<String>,
    pub delivery: Delivery,
    pub mark: Option<Mark>,
    pub hold: Option<Hold>,
}

/// What makes a pod, as its author knows it. A pod that nothing controls is its own workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    pub key: Key,
    pub kind: String,
}

/// All that a later run of `protect` needs to go on with a pod.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    pub deployment: Name,
    pub replica_set: Name,
    /// The label that was removed.
    pub hash: String,
    pub services: Vec<Name>,
    pub drain_seconds: u64,
}

/// Why a terminating pod is still there.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub reason: String,
    pub message: String,
    /// Since its deletion. It is not known of a pod with no hook.
    pub seconds: Option<u64>,
}

impl LivePod {
    pub fn decode(json: &str, catalog: &Catalog, now: Timestamp) -> serde_json::Result<Self> {
        let pod = Pod::decode(json)?;
        let metadata = serde_json::from_str::<Object>(json)?.metadata;
        let owner = metadata.controller();
        // A mark that was copied into a template is on pods that their ReplicaSet still owns.
        let mark = (metadata.annotation(MARK))
            .filter(|_| pod.labels.get(TEMPLATE_HASH).is_none())
            .and_then(|mark| serde_json::from_str::<Mark>(mark).ok());
        let namespace = &pod.key.namespace;
        Ok(Self {
            workload: Workload::of(&pod, owner, mark.as_ref()),
            controller: owner.map(|owner| (*owner.name).into()),
            audit: Audit::of(&pod, json, catalog)?,
            warnings: audit::other_warnings(json, namespace, catalog),
            delivery: Delivery::of(json)?,
            mark,
            hold: (pod.terminating).then(|| Hold::of(pod.drain.as_deref(), now)),
            pod: Arc::new(pod),
        })
    }

    /// `protect` began to replace it, and it still runs.
    pub fn is_stray(&self) -> bool {
        self.mark.is_some() && !self.pod.is_leaving()
    }

    /// Each gate that was opened with no verdict, and its reason.
    pub fn given_up(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pod.gates.iter().filter_map(|gate| {
            let reason = &*gate.condition.as_ref()?.reason;
            let reasons = [Reason::TimedOut, Reason::Released].map(Reason::as_str);
            reasons.contains(&reason).then_some((&*gate.name, reason))
        })
    }
}

impl Workload {
    fn of(pod: &Pod, owner: Option<&Owner<'_>>, mark: Option<&Mark>) -> Self {
        let parent = |label| {
            let set = owner.filter(|owner| &*owner.kind == "ReplicaSet")?;
            set.name
                .strip_suffix(pod.labels.get(label)?)?
                .strip_suffix('-')
        };
        let (kind, name) = match (mark, owner) {
            (Some(mark), _) => ("Deployment", &*mark.deployment),
            _ if let Some(name) = parent(TEMPLATE_HASH) => ("Deployment", name),
            _ if let Some(name) = parent(ARGO_HASH) => ("Rollout", name),
            (None, Some(owner)) => (&*owner.kind, &*owner.name),
            (None, None) => ("Pod", &*pod.key.name),
        };
        Self {
            key: pod.key.sibling(name),
            kind: kind.into(),
        }
    }

    /// The command for an ordinary restart of these pods.
    pub fn restart_command(&self, pods: &[&LivePod]) -> String {
        let Key { namespace, name } = &self.key;
        let names = Vec::from_iter(pods.iter().map(|live| &*live.pod.key.name)).join(" ");
        match &*self.kind {
            kind @ ("Deployment" | "StatefulSet" | "DaemonSet") => {
                let kind = kind.to_ascii_lowercase();
                format!("kubectl rollout restart -n {namespace} {kind}/{name}")
            }
            "Rollout" => format!("kubectl argo rollouts restart -n {namespace} {name}"),
            "Pod" => format!("kubectl delete pod -n {namespace} {names}, and create it again"),
            _ => format!("kubectl delete pod -n {namespace} {names}"),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

impl Hold {
    fn of(drain: Option<&Drain>, now: Timestamp) -> Self {
        let passed = drain.map(|drain| clock::between(drain.began, now).as_secs());
        let sleep = drain.map_or(0, |drain| drain.sleep.min(drain.grace).as_secs());
        let left = sleep.saturating_sub(passed.unwrap_or_default());
        let verdict = drain.and_then(|drain| drain.gate.as_ref()?.status.as_ref());
        let (reason, message) = match verdict {
            Some(held) if !held.is_deregistered() => (held.reason.as_str(), held.message.to_string()),
            Some(_) => (
                "Deregistered",
                "no balancer holds it; it stops after the drain's minimum and its requests in flight".into(),
            ),
            None if drain.is_some_and(|drain| drain.gate.is_some()) => {
                ("Drain", "the leader has not said yet whether a balancer holds it".into())
            }
            None if left > 0 => ("Drain", format!("its drain of {sleep}s has {left}s left")),
            None if drain.is_some_and(|drain| drain.has_other_hook) => {
                ("Hook", "a preStop hook runs, or its containers are stopping".into())
            }
            None => ("Stopping", "its containers are stopping".into()),
        };
        Self {
            reason: reason.into(),
            message,
            seconds: passed,
        }
    }
}
