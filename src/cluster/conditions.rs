//! Writes gates' conditions, and makes the live reads that a release rests on.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use kube::api::Patch;
use serde_json::{Value, json};

use super::api::{Api, Error, Stored};
use crate::app::clock::in_seconds;
use crate::app::model::drain::departure;
use crate::app::model::gate::{self, Decision, Facts, Reason};
use crate::app::model::key::{Key, Name};
use crate::app::model::names;
use crate::app::model::pod::Pod;
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::service::{Namespace, Service};
use crate::app::model::settings::annotations::Choice;
use crate::app::model::settings::catalog::{Catalog, Cloud};
use crate::app::model::settings::plan::Plan;
use crate::app::wire::{AutoModeBinding, NetworkEndpointGroup, TargetGroupBinding, Wire};

/// The strategic merge patch that sets these gates, by condition type, and touches no other condition.
///
/// The UID keeps it off a namesake. Anything but a plain opening also carries the pod's version: a
/// stale cache must not close a gate that is open, nor release a pod by labels that it no longer has.
pub fn patch(pod: &Pod, decisions: &[(Name, Decision)], now: Timestamp) -> Value {
    let condition = |(gate, decision): &(Name, Decision)| {
        let open = decision.reason.opens();
        let current = pod
            .gates
            .iter()
            .find(|known| known.name == *gate)
            .and_then(|known| known.condition.as_ref());
        let since = current
            .filter(|current| current.open == open)
            .and_then(|current| current.since);
        json!({
            "type": gate,
            "status": if open { "True" } else { "False" },
            "reason": decision.reason.as_str(),
            "message": decision.message,
            "lastTransitionTime": in_seconds(since.unwrap_or(now)),
        })
    };
    let mut metadata = json!({"uid": pod.uid});
    if decisions
        .iter()
        .any(|(_, decision)| !decision.reason.opens() || decision.reason == Reason::Released)
    {
        metadata["resourceVersion"] = pod.version.to_string().into();
    }
    json!({"metadata": metadata, "status": {"conditions": decisions.iter().map(condition).collect::<Vec<_>>()}})
}

/// As [`patch`], for a terminating pod. A stale cache must not take back a release.
pub(crate) fn departure_patch(pod: &Pod, status: &departure::Status, now: Timestamp) -> Value {
    let mut metadata = json!({"uid": pod.uid});
    if !status.is_deregistered() {
        metadata["resourceVersion"] = pod.version.to_string().into();
    }
    let condition = |name: &str, holds: bool| {
        let status = if holds { "True" } else { "False" };
        json!({"type": name, "status": status, "lastTransitionTime": in_seconds(now)})
    };
    let mut release = condition(names::DEREGISTERED, status.is_deregistered());
    (release["reason"], release["message"]) =
        (status.reason.as_str().into(), (*status.message).into());
    let before = pod.drain.as_ref().and_then(|drain| drain.status());
    let is_news = status.is_last != before.is_some_and(|before| before.is_last);
    let last_pod = is_news.then(|| condition(names::LAST_POD, status.is_last));
    let conditions = Vec::from_iter([release].into_iter().chain(last_pod));
    json!({"metadata": metadata, "status": {"conditions": conditions}})
}

pub async fn write(api: &Api, pod: &Pod, decisions: &[(Name, Decision)]) -> Result<Stored, Error> {
    api.patch_status(
        Pod::RESOURCE,
        &pod.key,
        &Patch::Strategic(patch(pod, decisions, Timestamp::now())),
    )
    .await
}

/// What has been read live for the releases of one pod. What its gates share is read once.
pub(crate) struct Live<'a> {
    api: &'a Api,
    pod: &'a Pod,
    catalog: Catalog,
    has_namespace: bool,
    has_bindings: bool,
    balancers: BTreeSet<Name>,
}

impl<'a> Live<'a> {
    pub fn new(api: &'a Api, home: &str, pod: &'a Pod) -> Self {
        Self {
            api,
            pod,
            catalog: Catalog::new(home),
            has_namespace: false,
            has_bindings: false,
            balancers: BTreeSet::new(),
        }
    }

    /// Whether the API server, asked now, bears out the release of `gate`.
    pub async fn confirms(&mut self, gate: &str, release: &Decision) -> Result<bool, Error> {
        let (pod, namespace) = (self.pod, &self.pod.key.namespace);
        if !self.has_namespace {
            let key = Key::new("", namespace.clone());
            self.catalog
                .set_namespace(&key, self.api.get::<Namespace>(&key).await?.map(Arc::new));
            self.has_namespace = true;
        }
        let enabled = self.catalog.is_enabled(namespace);
        let Some(name) = gate.strip_prefix(names::SERVICE_GATE) else {
            // Leaving a group is a change to the pod, which the write's version checks.
            let kueue_groups = self.catalog.kueue_groups(namespace);
            let group = pod.group.as_ref();
            return Ok(!enabled
                || !group.is_some_and(|group| group.size.is_some() && group.counts(kueue_groups)));
        };
        // Outside an enabled namespace every gate is released, whatever its Service says.
        let plan = match enabled && names::is_object_name(name) {
            true => self.plan(&pod.key.sibling(name)).await?,
            false => None,
        };
        Ok(gate::confirms(
            &Facts::new(pod, name, enabled, plan.as_ref()),
            release,
        ))
    }

    async fn plan(&mut self, key: &Key) -> Result<Option<Plan>, Error> {
        let (api, catalog) = (self.api, &mut self.catalog);
        let Some(service) = api.get::<Service>(key).await?.map(Arc::new) else {
            return Ok(None);
        };
        if let Choice::Balancer(name) = catalog.settings(&service).balancer
            && names::is_object_name(&name)
            && !self.balancers.contains(&name)
        {
            let key = Key::new("", name.clone());
            catalog.set_balancer(&key, api.get::<Balancer>(&key).await?.map(Arc::new));
            self.balancers.insert(name);
        }
        let discovers = service.annotations.pool.is_none()
            && catalog.balancers().any(|balancer| balancer.is_cloud());
        if discovers && !self.has_bindings {
            let mut aws = api.list::<TargetGroupBinding>(&key.namespace).await?;
            aws.extend(api.list::<AutoModeBinding>(&key.namespace).await?);
            let gcp = api.list::<NetworkEndpointGroup>(&key.namespace).await?;
            for (cloud, bindings) in [(Cloud::Aws, aws), (Cloud::Gcp, gcp)] {
                for binding in bindings {
                    catalog.set_binding(cloud, &binding.key.clone(), Some(Arc::new(binding)));
                }
            }
            self.has_bindings = true;
        }
        Ok(Some(Plan::new(catalog, &service)))
    }
}
