//! One read of a Deployment, its pods and their pools, from which a step is decided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::patch;
use super::workload::{Deployment, ReplicaSet};
use crate::app::cli::survey::pod::{LivePod, Mark, TEMPLATE_HASH, Workload};
use crate::app::model::gate::Reason;
use crate::app::model::key::Name;
use crate::app::model::names;
use crate::app::model::pod::Pod;
use crate::app::model::settings::catalog::Catalog;
use crate::app::wire::findings::Findings;
use crate::app::wire::json::{Condition, Object, or_default};

/// The annotations by which Istio and Linkerd show that they carry a pod's traffic.
const MESHED: [&str; 3] = [
    "sidecar.istio.io/status",
    "ambient.istio.io/redirection",
    "linkerd.io/proxy-version",
];

#[derive(Debug)]
pub struct View {
    /// `None` if it has been deleted.
    pub deployment: Option<Deployment>,
    /// The ReplicaSets that freed pods came from.
    pub sets: BTreeMap<Name, ReplicaSet>,
    /// None of them is terminating or finished.
    pub pods: Vec<Member>,
    pub pools: Pools,
}

/// What readygate said of the pools of the pods' Services.
#[derive(Debug, Default)]
pub struct Pools {
    pub asked: Timestamp,
    /// The Services whose pools were read.
    pub read: BTreeSet<Name>,
    /// The Ready pods that one of those sends no traffic to.
    pub lacking: BTreeSet<Name>,
    /// Why it is not known whether the pools follow the pods.
    pub doubt: Option<String>,
}

/// An old pod's way leads through these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In its ReplicaSet.
    Owned,
    /// Out of that, and still in a Service.
    Freed,
    /// In no Service either.
    Out,
}

/// A pod of the Deployment, or one that was.
#[derive(Clone, Debug)]
pub struct Member {
    pub pod: Arc<Pod>,
    pub place: Place,
    /// The ReplicaSet that controls it, or that it was taken from.
    pub set: Option<Name>,
    pub mark: Option<Mark>,
    /// A new pod would be no better.
    pub is_protected: bool,
    pub is_meshed: bool,
    pub ready_since: Option<Timestamp>,
    pub services: BTreeSet<Name>,
    /// The Services that ask for a gate, and whose gate opened as `TimedOut`.
    pub timed_out: Vec<Name>,
    /// A gate was opened with no verdict.
    pub was_waved_in: bool,
    /// The most seconds that its Services ask for, now or when it was freed.
    pub drain: u64,
    /// Those that `protect` writes.
    pub annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Condition<'a>>,
}

impl Member {
    /// `None` for a pod that is leaving, which is never touched or counted, and for another workload's.
    pub fn decode(
        json: &str,
        workload: &Workload,
        catalog: &Catalog,
        now: Timestamp,
    ) -> serde_json::Result<Option<Self>> {
        let live = LivePod::decode(json, catalog, now)?;
        let pod = &live.pod;
        // One that was just given back has no owner until the ReplicaSet adopts it.
        let is_orphan = live.controller.is_none() && pod.labels.get(TEMPLATE_HASH).is_some();
        if pod.is_leaving() || !(live.workload == *workload || is_orphan) {
            return Ok(None);
        }
        let Object {
            metadata, status, ..
        } = serde_json::from_str::<Object<IgnoredAny, Status>>(json)?;
        let ready = (status.conditions.iter()).find(|one| &*one.name == "Ready" && one.is_true());
        let selecting = catalog.selecting(&pod.key.namespace, &pod.labels);
        let services = BTreeSet::from_iter(selecting.map(|service| service.key.name.clone()));
        let has_timed_out = |service: &&Name| {
            let gate = names::service_gate(service);
            (live.given_up()).any(|one| one == (gate.as_str(), Reason::TimedOut.as_str()))
        };
        let wants = catalog.wants(&pod.key.namespace, &pod.labels);
        let mark = live.mark.as_ref();
        let written = (metadata.annotation_pairs()).filter(|(key, _)| patch::is_written(key));
        Ok(Some(Self {
            place: match mark {
                None => Place::Owned,
                Some(_) if services.is_empty() => Place::Out,
                Some(_) => Place::Freed,
            },
            set: (mark.map(|mark| mark.replica_set.clone())).or(live.controller.clone()),
            is_protected: !live.audit.replacing_helps,
            is_meshed: MESHED.iter().any(|key| metadata.annotation(key).is_some()),
            ready_since: ready.map(|one| one.last_transition_time.unwrap_or(pod.created)),
            services,
            timed_out: wants.gates.iter().filter(has_timed_out).cloned().collect(),
            was_waved_in: live.given_up().next().is_some(),
            drain: (live.audit.asked_drain).max(mark.map_or(0, |mark| mark.drain_seconds)),
            annotations: written.map(|(k, v)| (k.into(), v.into())).collect(),
            mark: live.mark.clone(),
            pod: live.pod.clone(),
        }))
    }

    pub fn name(&self) -> &Name {
        &self.pod.key.name
    }
}

impl View {
    pub fn at(&self, place: Place) -> impl Iterator<Item = &Member> + Clone {
        self.pods.iter().filter(move |one| one.place == place)
    }

    pub fn replicas(&self) -> usize {
        self.deployment.as_ref().map_or(0, |one| one.replicas)
    }
}

impl Pools {
    pub fn add(&mut self, service: &Name, findings: &Findings) {
        if findings.has_leader == Some(false) {
            self.doubt = Some("no replica of readygate leads".into());
        }
        for pool in &findings.pools {
            self.read.insert(service.clone());
            self.lacking.extend(pool.lacking.iter().cloned());
            // The list is capped, and an earlier release sends none.
            if pool.healthy + pool.lacking.len() < pool.ready {
                self.doubt = Some(format!("Service {service}: {}", pool.message));
            }
        }
    }
}
