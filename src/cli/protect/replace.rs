//! Replaces some pods of one Deployment.
//!
//! An old pod is freed from its ReplicaSet, and serves on. Once the Deployment can spare it, it is taken
//! out of its Services, and after the drain it is deleted. Each step is one write that shows on the pod,
//! so a later run goes on from wherever this one stops.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::core::Selector;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::labels::{self, Policy};
use super::workload::{Deployment, ReplicaSet};
use crate::app::cli::live;
use crate::app::cli::output::{count, plain};
use crate::app::cli::survey::pod::{LivePod, MARK, Mark, TEMPLATE_HASH, Workload};
use crate::app::cli::survey::{self, Survey};
use crate::app::cluster::api::{Api, api_resource};
use crate::app::model::duration;
use crate::app::model::gate::Reason;
use crate::app::model::key::Name;
use crate::app::model::names;
use crate::app::model::pod::Pod;
use crate::app::wire::Wire;

const POLL: Duration = Duration::from_secs(1);
const REMIND: Duration = Duration::from_secs(20);
/// Even where no drain is asked for, the endpoints need a moment to reach every node.
const SHORTEST_DRAIN: Duration = Duration::from_secs(2);

pub struct Replacement<'a> {
    pub api: &'a Api,
    pub survey: &'a Survey,
    pub policies: &'a [Policy],
    pub workload: &'a Workload,
    /// How long a replacement may take to turn Ready.
    pub timeout: Duration,
    /// In place of the drain that the Services ask for.
    pub drain: Option<Duration>,
}

/// A pod that is out of its ReplicaSet.
#[derive(Clone)]
pub struct Freed {
    pub pod: Pod,
    pub mark: Mark,
}

impl Replacement<'_> {
    pub fn say(&self, what: &str) -> anyhow::Result<()> {
        crate::app::cli::print(format!("{}: {}\n", self.workload, plain(what)))
    }

    pub async fn deployment(&self) -> anyhow::Result<Option<Deployment>> {
        let found = self.api.get::<Deployment>(&self.workload.key).await;
        found.map_err(live::cause)
    }

    /// `None` if the pod has gone meanwhile.
    pub async fn free(&self, live: &LivePod) -> anyhow::Result<Option<Freed>> {
        let (pod, catalog) = (&*live.pod, &self.survey.index.catalog);
        let services = catalog.selecting(&pod.key.namespace, &pod.labels);
        let timed_out = (self.survey.pods.values())
            .filter(|one| one.workload == *self.workload && self.timed_out(one).is_some());
        let mark = Mark {
            deployment: self.workload.key.name.clone(),
            replica_set: live.controller.clone().context("a pod has no owner")?,
            hash: pod.labels.get(TEMPLATE_HASH).unwrap_or_default().into(),
            services: services.map(|service| service.key.name.clone()).collect(),
            drain_seconds: live.audit.asked_drain,
            timed_out: timed_out.map(|one| one.pod.uid.clone()).collect(),
        };
        let labels = json!({TEMPLATE_HASH: null});
        if !self
            .patch(pod, labels, json!({MARK: serde_json::to_string(&mark)?}))
            .await?
        {
            return Ok(None);
        }
        self.say(&format!(
            "pod {} serves on while its replacement starts",
            pod.key.name
        ))?;
        let pod = pod.clone();
        Ok(Some(Freed { pod, mark }))
    }

    /// Takes freed pods to their end. Those that the Deployment cannot spare in time are given back to it.
    pub async fn finish(&self, mut freed: Vec<Freed>) -> anyhow::Result<()> {
        let (mut give_up, mut ready_since) = (Instant::now() + self.timeout, HashMap::new());
        let mut next_word = Instant::now() + REMIND;
        loop {
            let deployment = self.deployment().await?;
            let pods = self.pods(deployment.as_ref()).await?;
            let spare = self.spare(&freed, &pods, deployment.as_ref(), &mut ready_since);
            let done: Vec<_> = freed
                .extract_if(.., |one| spare.contains(&one.pod.uid))
                .collect();
            if !done.is_empty() {
                self.retire(&done).await?;
                give_up = Instant::now() + self.timeout;
            } else if Instant::now() >= give_up {
                return self.give_back(&freed, &pods).await;
            } else if Instant::now() >= next_word {
                self.say(&format!("still waiting: {}", self.why_late(&freed, &pods)))?;
                next_word = Instant::now() + REMIND;
            }
            if freed.is_empty() {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    /// The Deployment's pods as they are now, with the freed ones that it still selects.
    async fn pods(&self, deployment: Option<&Deployment>) -> anyhow::Result<Vec<LivePod>> {
        let Some(deployment) = deployment else {
            return Ok(Vec::new());
        };
        let labels = Selector::try_from(deployment.selector.clone())?.to_string();
        let namespace = &self.workload.key.namespace;
        let mut pods =
            survey::list_pods(self.api, &self.survey.index, Some(namespace), Some(labels)).await?;
        pods.retain(|live| live.workload == *self.workload && !live.pod.is_leaving());
        Ok(pods)
    }

    /// The UIDs of the freed pods that can go: those that are out of their Services, and one for each
    /// replacement that is available. One that is unready goes first, but no sooner: it may recover.
    fn spare(
        &self,
        freed: &[Freed],
        pods: &[LivePod],
        deployment: Option<&Deployment>,
        ready_since: &mut HashMap<Name, Instant>,
    ) -> BTreeSet<Name> {
        let catalog = &self.survey.index.catalog;
        let (replicas, min_ready) =
            deployment.map_or((0, Duration::ZERO), |one| (one.replicas, one.min_ready));
        let (old, new): (Vec<_>, Vec<_>) = pods.iter().partition(|live| live.mark.is_some());
        let (ready, unready): (Vec<&LivePod>, _) = new.into_iter().partition(|live| live.pod.ready);
        ready_since.retain(|uid, _| ready.iter().any(|live| live.pod.uid == *uid));
        let mut available = 0;
        for live in ready {
            let since = ready_since
                .entry(live.pod.uid.clone())
                .or_insert_with(Instant::now);
            available += usize::from(self.is_trusted(live, freed) && since.elapsed() >= min_ready);
        }
        let mut serving = Vec::from_iter(old.iter().map(|live| &live.pod));
        serving.retain(|pod| {
            catalog
                .selecting(&pod.key.namespace, &pod.labels)
                .next()
                .is_some()
        });
        serving.sort_by_key(|pod| !pod.ready);
        // An unready pod does not stand in for another that waits for its own turn.
        let missing = replicas.saturating_sub(available);
        let waiting = unready.iter().filter(|live| self.is_old(live)).count();
        let needed = (serving.iter().enumerate())
            .filter(|(place, pod)| place + if pod.ready { 0 } else { waiting } < missing);
        let needed = BTreeSet::from_iter(needed.map(|(_, pod)| &pod.uid));
        let uids = freed.iter().map(|one| &one.pod.uid);
        uids.filter(|uid| !needed.contains(uid)).cloned().collect()
    }

    /// Whether being Ready shows that it gets traffic. It does not for a pod that has just been made
    /// without its gate, nor for a replacement that the balancer never took.
    fn is_trusted(&self, live: &LivePod, freed: &[Freed]) -> bool {
        let is_earlier = |one: &Freed| one.mark.timed_out.contains(&live.pod.uid);
        (!live.audit.replacing_helps || self.is_old(live))
            && (self.timed_out(live).is_none() || freed.iter().any(is_earlier))
    }

    /// It needs replacing, and was there when the command began.
    fn is_old(&self, live: &LivePod) -> bool {
        let earlier = self.survey.pods.get(&live.pod.key);
        live.audit.replacing_helps && earlier.is_some_and(|earlier| earlier.pod.uid == live.pod.uid)
    }

    /// A gate that a Service still asks for, and that opened as `TimedOut`.
    fn timed_out<'a>(&self, live: &'a LivePod) -> Option<&'a str> {
        let (pod, catalog) = (&live.pod, &self.survey.index.catalog);
        let wanted = catalog.wants(&pod.key.namespace, &pod.labels).gates;
        let (gate, _) = live.given_up().find(|(gate, reason)| {
            *reason == Reason::TimedOut.as_str()
                && wanted.iter().any(|one| names::service_gate(one) == *gate)
        })?;
        Some(gate)
    }

    async fn retire(&self, freed: &[Freed]) -> anyhow::Result<()> {
        let drain = freed.iter().map(|one| one.mark.drain_seconds);
        let asked = Duration::from_secs(drain.max().unwrap_or_default());
        let drain = self.drain.unwrap_or(asked).max(SHORTEST_DRAIN);
        for Freed { pod, .. } in freed {
            let gone = labels::to_remove(pod, &self.survey.index.catalog, self.policies);
            let gone = gone.map_err(|why| anyhow!("pod {}: {why}", pod.key.name))?;
            let labels = gone.into_iter().map(|key| (key, Value::Null));
            if self
                .patch(pod, Value::Object(labels.collect()), json!({}))
                .await?
            {
                let (name, drain) = (&pod.key.name, duration::show(drain));
                self.say(&format!(
                    "pod {name} is out of its Services, and drains for {drain}"
                ))?;
            }
        }
        sleep(drain).await;
        for Freed { pod, .. } in freed {
            let params = DeleteParams::default().preconditions(Preconditions {
                uid: Some(pod.uid.to_string()),
                resource_version: None,
            });
            match self
                .api
                .delete_with(&api_resource(Pod::RESOURCE), &pod.key, &params)
                .await
            {
                Err(error) if !error.is_stale() => return Err(live::cause(error)),
                _ => self.say(&format!("pod {} is deleted", pod.key.name))?,
            }
        }
        Ok(())
    }

    /// Always an error. The ReplicaSet adopts the pods again, and deletes the unready ones that it made for them.
    async fn give_back(&self, freed: &[Freed], pods: &[LivePod]) -> anyhow::Result<()> {
        let only_seems_ready =
            |live: &LivePod| live.mark.is_none() && live.pod.ready && !self.is_trusted(live, freed);
        for Freed { pod, mark } in freed {
            let (name, key) = (&pod.key.name, pod.key.sibling(mark.replica_set.clone()));
            let set = self
                .api
                .get::<ReplicaSet>(&key)
                .await
                .map_err(live::cause)?;
            // One that a rollout has scaled down would delete the pod at once, and so might one
            // that has to choose between Ready pods.
            if set.is_none_or(|set| set.replicas == 0) || pods.iter().any(only_seems_ready) {
                self.say(&format!(
                    "pod {name} serves on, out of its ReplicaSet, until this is run again"
                ))?;
            } else if self
                .patch(pod, json!({TEMPLATE_HASH: mark.hash}), json!({MARK: null}))
                .await?
            {
                self.say(&format!(
                    "pod {name} serves on, and is back in its ReplicaSet"
                ))?;
            }
        }
        bail!(
            "{} had no Ready replacement within {}: {}",
            count(freed.len(), "pod"),
            duration::show(self.timeout),
            self.why_late(freed, pods)
        )
    }

    fn why_late(&self, freed: &[Freed], pods: &[LivePod]) -> String {
        let is_late = |live: &&LivePod| {
            live.mark.is_none() && !(live.pod.ready && self.is_trusted(live, freed))
        };
        let none = "none was made, or minReadySeconds has not passed";
        let Some(late) = pods.iter().find(is_late) else {
            return none.into();
        };
        match self.timed_out(late).filter(|_| late.pod.ready) {
            Some(gate) => format!(
                "pod {}'s gate {gate} opened as TimedOut, so it may get no traffic; mend the cause, and delete that pod",
                late.pod.key.name
            ),
            None => what_holds(late),
        }
    }

    /// Whether the pod was still there.
    async fn patch(&self, pod: &Pod, labels: Value, annotations: Value) -> anyhow::Result<bool> {
        let metadata = json!({"uid": pod.uid, "labels": labels, "annotations": annotations});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        match self.api.patch(Pod::RESOURCE, &pod.key, &patch).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_stale() && !error.is_conflict() => Ok(false),
            Err(error) => Err(live::cause(error).context(format!("cannot change pod {}", pod.key))),
        }
    }
}

fn what_holds(live: &LivePod) -> String {
    let (pod, name) = (&live.pod, &live.pod.key.name);
    let closed = pod.gates.iter().find(|gate| !gate.is_open());
    match closed.and_then(|gate| gate.condition.as_ref()) {
        _ if pod.ready => format!("pod {name} was created without its gate or drain too"),
        _ if pod.node.is_none() => format!("pod {name} was not scheduled"),
        Some(held) => format!("pod {name} was {}: {}", held.reason, held.message),
        None => format!("pod {name} was not Ready"),
    }
}
